"""The `tracking` option."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self
from urllib.parse import quote

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from itrplatform import ItrError, Label, Options, mask_passwords

from .names import is_key

CHAMPIONS = "champions"
"""In a result's `about`: for each alias that its gate named, a digest of the model that then had it."""
VERSIONS = "model_versions"
"""In a result's `about`: the version that each alias in the study stood for."""

Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=250),
    AfterValidator(mask_passwords),
]
# The password runs to the last @ before the options.
_ADDRESS = re.compile(
    r"(?P<user>[\w+.-]+://[^:/\[]*:)(?P<password>.*?)(?P<host>@[^@?]*(\?\w+=.*)?)", re.DOTALL
)


def escape_password(uri: str) -> str:
    """The address as every driver reads it alike. Else one takes part of the password for the host."""
    if "://" not in uri and re.match(r"[^/\\:]+:(?![/\\]).*@", uri):
        raise ItrError(
            "The tracking address has a password but no scheme. Start it with one, such as https://"
        )
    if not (parts := _ADDRESS.fullmatch(uri)):
        return uri
    if uri.lower().startswith("http") and re.match(r"\d+[/?#]", parts["password"]):
        raise ItrError(
            "The tracking address could have either a port or a password. Write / as %2F, ? as %3F and "
            "# as %23 in a password, and @ as %40 in a path."
        )
    return parts["user"] + quote(parts["password"], safe="%") + parts["host"]


def _as_text(given: Any) -> Any:
    if not isinstance(given, str | os.PathLike | None):
        raise ItrError(f"The tracking `uri` is text or a path, not a value of type {type(given).__name__}.")
    return given and os.fspath(given)


class Tracking(Options):
    model_config = ConfigDict(title="tracking", coerce_numbers_to_str=True)

    uri: Annotated[str | None, BeforeValidator(_as_text)] = Field(None, repr=False)
    """A server, a database or a `.db` file. By default MLflow's own setting, or else `mlflow.db` here."""
    experiment: Text | None = None
    """By default MLflow's own setting, or else the study's name."""
    run_name: Text | None = None
    tags: dict[str, Label] = Field(default_factory=dict)
    # Every pydantic model already has an attribute called `register`.
    model: Text | None = Field(None, alias="register")
    """The registered model of which the policy becomes a new version, unless it is held back."""
    alias: Text | None = None
    """The alias to move to that version."""

    @classmethod
    def of(cls, given: object) -> Self:
        if isinstance(given, str | os.PathLike):
            given = {"uri": given}
        elif given is None or isinstance(given, bool):
            given = {}
        if not isinstance(given, Mapping):
            kind = type(given).__name__
            raise ItrError(
                f"`tracking` takes False, a URI or a mapping of settings, not a value of type {kind}."
            )
        options = [field.alias or name for name, field in cls.model_fields.items()]
        for option in given:
            if option not in options:
                raise ItrError.unknown("tracking option", option, options)
        return cls.model_validate(given)

    @model_validator(mode="after")
    def _check_what_mlflow_would_refuse_after_fitting(self) -> Self:
        if self.alias and not self.model:
            raise ItrError(f"The alias {self.alias!r} needs `register`: the name of the model it belongs to.")
        if self.model and re.search(r"[/:@?#]|^\.", self.model):
            raise ItrError(
                f"MLflow cannot register {self.model!r}. Give a name with none of / : @ ? # and no dot first."
            )
        if self.alias and not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]+", self.alias, re.IGNORECASE):
            raise ItrError(
                f"MLflow refuses the alias {self.alias!r}. Use letters, digits, _ and -, "
                "and neither `latest` nor a version such as `v1`."
            )
        for key in self.tags:
            if not is_key(key):
                raise ItrError(f"MLflow refuses the tag {key!r}. Name it with letters, digits and _ - . /")
        return self
