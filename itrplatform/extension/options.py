"""Checked options, and components, which are behaviour whose fields are its options."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator

from itrplatform.errors import ItrError, quoted


class Options(BaseModel):
    """A frozen set of options whose mistakes surface as an `ItrError`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        validate_default=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def from_arguments(
        cls, arguments: Mapping[str, Any], others: Mapping[str, Any], context: Any = None
    ) -> Self:
        """From the arguments of a function that spells these options out. None stands for the default.

        Parameters
        ----------
        arguments
            The function's `locals()`.
        others
            Its unknown keyword arguments, which are refused.
        context
            The registry that resolves names.

        Returns
        -------
        Options
        """
        given = {
            key: value for key, value in arguments.items() if key in cls.model_fields and value is not None
        }
        return cls.model_validate(given | dict(others), context=context)

    @model_validator(mode="wrap")
    @classmethod
    def _explain_mistakes(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        title = cls.model_config.get("title") or getattr(cls, "name", cls.__name__)
        try:
            return validate(given)
        except ValidationError as error:
            problems = error.errors()
        for problem in problems:
            if problem["type"] == "extra_forbidden":
                raise ItrError.unknown(f"{title} option", problem["loc"][-1], cls.model_fields)
        option = problems[0]["loc"][0] if problems[0]["loc"] else "options"
        if problems[0]["type"] == "missing" and len(problems[0]["loc"]) == 1:
            about = cls.model_fields[str(option)].description or ""
            raise ItrError(f"The {title} needs `{option}`. {about}".strip())
        reasons = dict.fromkeys(p["msg"] for p in problems if p["loc"][:1] == problems[0]["loc"][:1])
        value = quoted(problems[0]["input"])
        raise ItrError(f"Bad value {value} for `{option}` of the {title}: {'; or '.join(reasons)}.")


class Component(Options):
    """A named piece of behaviour whose fields are its options.

    Attributes
    ----------
    kind
        What sort of component it is.
    name
        What users call it; by default the class's name.
    """

    kind: ClassVar[str]
    name: ClassVar[str]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "name" not in cls.__dict__:
            cls.name = cls.__name__

    def spec(self) -> dict[str, Any]:
        """The component as a study file spells it. Objects that have no such form appear as their `repr`.

        Returns
        -------
        dict
        """
        return {"name": self.name} | {option: plain(value) for option, value in self}


def plain(value: object) -> Any:
    """A value as a study file spells it."""
    match value:
        case Component():
            return value.spec()
        case Options():
            return plain(value.model_dump(exclude_defaults=True))
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case None | bool() | int() | float() | str():
            return value
    return repr(value)
