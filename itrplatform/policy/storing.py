"""A policy as an entry of an archive. `loading.py` reads it back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from itrplatform.arrays import Floats
from itrplatform.errors import ItrError
from itrplatform.extension.options import Options
from itrplatform.policy.rule import FittedRule
from itrplatform.storage.archive import Archive
from itrplatform.storage.packing import Packed


@dataclass(frozen=True)
class Unavailable:
    """Stands in for the rule of a result's policy that could not be saved or loaded."""

    reason: str
    packed: Packed | None = None
    """What was saved, so that saving again loses nothing."""

    def effects(self, values: Floats) -> Floats:
        raise ItrError(self.reason)


def describe_policy(spec: Options, fitted: Sequence[FittedRule], version: str) -> dict[str, Any]:
    """All of a policy that is plain values."""
    names = [
        field.name
        for field in fields(FittedRule)
        if field.name not in ("rule", "outcome_model", "spend_model")
    ]
    return {
        "version": version,
        "spec": spec.model_dump(mode="json"),
        "scales": [{name: np.asarray(getattr(rule, name)).tolist() for name in names} for rule in fitted],
    }


def store_rules(name: str, fitted: Sequence[FittedRule], archive: Archive) -> dict[str, Any]:
    """Add the fitted rules to the archive, and say how to find them."""
    rules = [each.rule for each in fitted]
    if not isinstance(rules[0], Unavailable):
        models = [
            *(each.outcome_model for each in fitted),
            *(each.spend_model for each in fitted),
        ]
        packed = Packed.of([*rules, *models], name)
    elif rules[0].packed:
        packed = rules[0].packed
    else:
        raise ItrError(rules[0].reason)
    part = archive.add("rules", packed.encoding, packed.data)
    return {"rules": part, "encoding": packed.encoding, "requires": packed.requires, "unsafe": packed.unsafe}
