"""scikit-learn pipelines that select their columns from a data frame."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from itrplatform import Column, Features, Floats, ItrError

_ARM = "(arm)"


@dataclass(frozen=True)
class ByName:
    """Gives an estimator the features as the user's own columns."""

    columns: tuple[Column, ...]
    as_text: bool
    """Whether categories are plain text, for an estimator that looks for that type."""

    @classmethod
    def for_estimator(cls, estimator: Any, columns: tuple[Column, ...]) -> Self:
        """This also makes the estimator's transformers keep the arm, which the user could not have named."""
        columns = tuple(
            Column(name=_ARM) if each.kind == "arm" and not each.levels else each for each in columns
        )
        names, selections = [each.name for each in columns], _selections(estimator)
        for transformer in _first_transformers(estimator):
            for wanted in (name for *_, chosen in transformer.transformers for name in _names(chosen)):
                if wanted not in names:
                    raise ItrError.unknown("feature in the pipeline", wanted, names)
            if _ARM in names and transformer.remainder == "drop":
                transformer.transformers = [*transformer.transformers, (_ARM, "passthrough", [_ARM])]
        types = " ".join(
            f"{getattr(each, 'dtype_include', '')} {getattr(each, 'dtype_exclude', '')}"
            for each in selections
        )
        return cls(columns, ("object" in types or "str" in types) and "categor" not in types.lower())

    def __len__(self) -> int:
        return len(self.columns)

    def frame(self, values: Floats) -> pd.DataFrame:
        frame = Features(values, self.columns).to_frame()
        return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object)) if self.as_text else frame


def selects_by_name(estimator: Any) -> bool:
    return any(callable(each) or _names(each) for each in _selections(estimator))


def _selections(estimator: Any) -> list[Any]:
    return [chosen for each in _first_transformers(estimator) for *_, chosen in each.transformers]


def _names(selection: Any) -> list[str]:
    listed = selection if pd.api.types.is_list_like(selection) else [selection]
    return [each for each in listed if isinstance(each, str)]


def _first_transformers(estimator: Any) -> list[Any]:
    """The column transformers that see the features before any other has."""
    from sklearn.compose import ColumnTransformer

    if isinstance(estimator, ColumnTransformer):
        return [estimator]
    if hasattr(estimator, "steps"):
        return next(filter(None, (_first_transformers(step) for _, step in estimator.steps)), [])
    members = [
        each for name in ("estimators", "transformer_list") for _, each in getattr(estimator, name, ())
    ]
    members += filter(
        lambda each: each is not None, (getattr(estimator, name, None) for name in ("estimator", "regressor"))
    )
    return [found for each in members for found in _first_transformers(each)]
