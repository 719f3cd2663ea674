"""A study as arrays. Arm 0 is the control; matrices have a column for each arm."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints, Rows, take_rows
from itrplatform.study.design import Design
from itrplatform.study.outcomes import SPENT, TAKE_UP, Outcome, OutcomeKey
from itrplatform.study.schema import FixedSequence, StageSchema
from itrplatform.study.target import Target
from itrplatform.table.encoder import Features
from itrplatform.table.hashing import fingerprint


@dataclass(frozen=True)
class StageSample:
    """What is known of each unit at one decision."""

    schema: StageSchema
    arm: Ints
    """-1 for a unit that was not eligible, or had dropped out."""
    features: Features
    adjustment: Features
    """The features, then confounders, then the stratum; the same object as `features` if that is all."""
    probabilities: Floats
    """Each arm's probability by design: as stated, or else its share of the unit's group."""
    stated: bool
    """Whether the user gave the probabilities."""
    costs: Floats
    allowed: Flags
    history_seen: Flags
    """Has this stage's history on record: those present, and those who left just before its decision."""
    at_risk: Flags
    """Still in the study at this stage."""
    uncensored: Flags
    """Still in the study at the next stage or, after the last, has an outcome."""
    value: Floats | None = None
    """Each unit's worth of one outcome unit, if that differs."""
    no_chance: str = ""
    """What to tell a user who asks about an arm that some units had no chance of, if there is one."""

    @property
    def unreachable(self) -> Flags:
        """The arms that a unit is allowed, but had no chance of."""
        if not self.no_chance:
            return np.broadcast_to(False, self.allowed.shape)
        return np.asarray((self.probabilities <= 0) & self.allowed & (self.arm >= 0)[:, None])

    @property
    def arms(self) -> int:
        return len(self.schema.arms)

    @property
    def has_dropout(self) -> bool:
        return bool((self.at_risk & ~self.uncensored).any())

    def take(self, rows: Rows, pick: Callable[[Features, Any], Features] = Features.take) -> Self:
        features = pick(self.features, rows)
        adjustment = features if self.adjustment is self.features else pick(self.adjustment, rows)
        arrays = {
            name: take_rows(value, rows)
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, features=features, adjustment=adjustment, **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Sample:
    """The study's units, in an order that does not depend on how the table was sorted."""

    stages: tuple[StageSample, ...]
    outcomes: dict[OutcomeKey, Outcome]
    """The main outcome first."""
    outcome_value: float
    """The utility of one outcome unit: `value`, negative under `minimize`."""
    design: Design
    weights: Floats
    clusters: Ints | None
    """The groups that stay together in folds and variances: the study's clusters, or its small strata."""
    strata: Ints | None
    """Those that outcome models see, crossed with any periods."""
    position: Ints
    """Where each unit stands in the user's table."""
    sequence: Ints
    """The sequence of arms received, numbered in a way that does not depend on their labels."""
    repeats: Flags
    """Whether the unit is, in all that the study reads, the same as the one before it."""
    target: Target | None = None
    """The population, unless it is all units."""
    ratios: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each ratio guardrail, its two parts among `outcomes`."""
    blocks: Ints | None = None
    """Each unit's pair or small block, or -1 in a larger stratum. None if the study is not blocked."""
    time: Floats | None = None
    periods: Ints | None = None
    """If the split between the arms changed over time, each unit's period."""
    sequences: tuple[FixedSequence, ...] = ()
    """With stages, the fixed sequences that are compared."""

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def outcome(self) -> Floats:
        """The main outcome's values."""
        return self.outcomes[None].values

    @property
    def guardrails(self) -> list[str]:
        """The keys of the guardrails, including the numerator and the denominator of each ratio."""
        return [key for key in self.outcomes if key is not None and key not in (SPENT, TAKE_UP)]

    @property
    def has_missing_outcomes(self) -> bool:
        return any(np.isnan(each.values).any() for each in self.outcomes.values())

    def for_outcome(self, key: OutcomeKey) -> Self:
        """Return this sample with the units that have the outcome `key` as the last stage's `uncensored`."""
        if key is None:
            return self
        last = replace(self.stages[-1], uncensored=self.outcomes[key].is_observed)
        return replace(self, stages=(*self.stages[:-1], last))

    @property
    def cells(self) -> int:
        """The size of its largest matrix."""
        return self.stages[-1].adjustment.values.size

    @property
    def utility(self) -> Floats:
        """The outcome times its value, before costs. Larger is better."""
        return self.outcome if self.outcome_value == 1 else self.outcome_value * self.outcome

    @property
    def other_results(self) -> list[Floats]:
        """All that was observed after treatment, besides the outcome."""
        return [column.values for each in self.outcomes.values() for column in each.list_columns()][1:]

    def take(self, rows: Rows, pick: Callable[[Features, Any], Features] = Features.take) -> Self:
        arrays = {
            name: take_rows(value, rows)
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(
            self,
            stages=tuple(stage.take(rows, pick) for stage in self.stages),
            outcomes={key: each.take(rows) for key, each in self.outcomes.items()},
            **arrays,  # type: ignore[arg-type]
        )

    def fingerprint(self, baseline: Floats | None = None) -> str:
        """Identifies these rows, by their first features (or the `baseline` given), treatment and outcome."""
        first = self.stages[0]
        return fingerprint(
            first.features.values if baseline is None else baseline, first.arm > 0, self.outcome
        )
