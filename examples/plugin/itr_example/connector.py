from collections.abc import Collection, Sequence
from os import PathLike
from typing import Self

import pandas as pd

import itrplatform as itr


class Feather(itr.Connector):
    """A Feather file. It stores each column's type, so text is never taken for a number."""

    name = "feather"
    path: str
    """Where the file is. In a study file, relative to that file."""

    @classmethod
    def recognize(cls, source: object) -> Self | None:
        is_ours = isinstance(source, str | PathLike) and str(source).endswith(".feather")
        return cls(path=str(source)) if is_ours else None

    def read(self, columns: Sequence[str] | None = None, text: Collection[str] = ()) -> pd.DataFrame:
        try:
            return pd.read_feather(self.path)
        except (OSError, ValueError) as error:
            raise itr.ItrError(f"Cannot read {self.path}: {error}. Give a Feather file's path.") from error
