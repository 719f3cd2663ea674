"""A result's tables, arrays and records as JSON, exactly, with every label keeping its type."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.diagnostics.checks import Diagnostics
from itrplatform.diagnostics.drivers import Drivers
from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import Findings, Verdict
from itrplatform.evaluation.held_out import Choice
from itrplatform.extension.options import Options
from itrplatform.policy.spec import PolicySpec
from itrplatform.policy.threshold import FoldRankings, NetGains, Threshold, ThresholdSample
from itrplatform.recommendation.gate import GateResult
from itrplatform.recommendation.recommendation import Recommendation
from itrplatform.results.rows import HeldOutRows
from itrplatform.scores.scores import ObservedStage, Scores
from itrplatform.storage.archive import Archive
from itrplatform.study.schema import StageSchema
from itrplatform.table.encoder import Column, Features

_RECORDS: dict[str, Any] = {
    "choice": Choice,
    "column": Column,
    "diagnostics": Diagnostics,
    "drivers": Drivers,
    "features": Features,
    "findings": Findings,
    "fold rankings": FoldRankings,
    "gate": GateResult,
    "net gains": NetGains,
    "observed stage": ObservedStage,
    "policy spec": PolicySpec,
    "recommendation": Recommendation,
    "rows": HeldOutRows,
    "scores": Scores,
    "stage schema": StageSchema,
    "threshold": Threshold,
    "threshold sample": ThresholdSample,
    "verdict": Verdict,
}
"""By the tag that stands for each in a file. Tags and field names change only with a migration."""
_TAGS = {record: tag for tag, record in _RECORDS.items()}
_TAG = "$"


@dataclass(frozen=True)
class Codec:
    """Whatever JSON lacks becomes `{"$": kind, "value": ...}`. Arrays become parts of the archive."""

    archive: Archive

    def encode(self, value: Any) -> Any:
        match value:
            case np.generic():
                return self.encode(value.item())
            case float() if not math.isfinite(value):
                return _tagged("float", str(value))
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return _tagged("tuple", self.encode(list(value)))
            case Mapping() if all(isinstance(key, str) and key != _TAG for key in value):
                return {key: self.encode(item) for key, item in value.items()}
            case Mapping():
                return _tagged("mapping", self.encode([list(pair) for pair in value.items()]))
            case pd.api.typing.NAType():
                return _tagged("missing", None)
            case pd.DataFrame():
                columns = {name: [str(column.dtype), column.tolist()] for name, column in value.items()}
                return _tagged("table", self.encode(columns))
            case pd.Index():
                return self._encode_index(value)
            case np.ndarray():
                buffer = io.BytesIO()
                np.save(buffer, value, allow_pickle=False)
                return _tagged("array", self.archive.add("rows", "npy", buffer.getvalue()))
        if (name := _TAGS.get(type(value))) is None:
            raise ItrError(f"A saved result cannot hold {value!r:.80}. Use numbers or text in its place.")
        if isinstance(value, Options):
            return _tagged(name, self.encode(value.model_dump(mode="json")))
        return _tagged(name, {field.name: self.encode(getattr(value, field.name)) for field in fields(value)})

    def decode(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.decode(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        if _TAG not in stored:
            return {key: self.decode(item) for key, item in stored.items()}
        value = self.decode(stored["value"])
        match stored[_TAG]:
            case "float":
                return float(value)
            case "tuple":
                return tuple(value)
            case "mapping":
                return dict(value)
            case "missing":
                return pd.NA
            case "table":
                return pd.DataFrame({name: pd.Series(cells, dtype=of) for name, (of, cells) in value.items()})
            case "array":
                return np.load(io.BytesIO(self.archive.parts[value]), allow_pickle=False)
            case "level":
                return pd.Index(pd.read_parquet(io.BytesIO(self.archive.parts[value])).iloc[:, 0])
            case "mixed level":
                return pd.Index(value, dtype=object, tupleize_cols=False)
            case "index":
                levels, names = value
                return (
                    pd.MultiIndex.from_arrays(levels, names=names) if levels[1:] else levels[0].rename(*names)
                )
        return _RECORDS[stored[_TAG]](**value)

    def _encode_index(self, index: pd.Index) -> Any:
        levels = []
        for level in map(index.get_level_values, range(index.nlevels)):
            if level.inferred_type.startswith("mixed"):
                levels.append(_tagged("mixed level", self.encode(level.tolist())))
            else:
                data = level.to_frame(index=False, name="label").to_parquet()
                levels.append(_tagged("level", self.archive.add("index", "parquet", data)))
        return _tagged("index", [levels, self.encode(list(index.names))])


def _tagged(kind: str, value: Any) -> dict[str, Any]:
    return {_TAG: kind, "value": value}
