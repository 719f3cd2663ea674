"""The part of a policy that is plain values."""

import hashlib
from typing import Any, Literal

from itrplatform.extension.options import Options
from itrplatform.policy.background import Background
from itrplatform.policy.drift import Profile
from itrplatform.policy.threshold import Threshold
from itrplatform.study.schema import (
    FixedSequence,
    StageSchema,
)
from itrplatform.study.sequences import every_sequence
from itrplatform.study.sketch import Sketch


class PolicySpec(Options):
    """All of a policy but its fitted rules."""

    name: str
    learner: dict[str, Any]
    stages: tuple[StageSchema, ...]
    regime: Literal["dynamic", "static"] = "dynamic"
    outcome: str
    outcome_value: float
    id: str | None = None
    threshold: Threshold | None = None
    everyone: FixedSequence = ()
    """The arms of each stage of a `ConstantPolicy`; empty for any other policy."""
    sequences: tuple[FixedSequence, ...] = ()
    """With stages, the fixed sequences that a static regime picks among, unless that is all of them."""
    spent: tuple[float, ...] = ()
    """If nothing was learned, what each arm added to `spent` on average."""
    seed: int
    fingerprint: str
    """Of the rows that it was trained on, so that it is never evaluated on them."""
    sketch: Sketch | None = None
    """Shows whether another table has some of those rows."""
    backgrounds: tuple[Background, ...] = ()
    """For each stage, typical values of its features, which explanations start from."""
    profiles: tuple[Profile, ...] = ()
    """For each stage, what `check` compares a batch with."""
    fit: str = ""
    """A digest of its predictions in training, which tells apart policies of the same study."""
    exact_ties: bool = False
    """Format 1 broke ties by every bit of the features. Its policies still do, so nobody's arm changes."""

    def compute_version(self) -> str:
        """Return a digest of the fields and their names.

        It seeds exploration, so renaming a field changes the arms of any policy without a stored version.
        """
        derived_fields = {"threshold": {"usage", "uniform_usage"}}
        text = self.model_dump_json(exclude_defaults=True, exclude=derived_fields)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    @property
    def is_static(self) -> bool:
        return self.regime == "static"

    @property
    def fixed_sequences(self) -> tuple[FixedSequence, ...]:
        return self.sequences or every_sequence([len(each.arms) for each in self.stages])
