"""A later stage's options, put as a decision that any learner can solve.

A learner compares arms with the control, which may not be open after some histories. There the unit's first
open arm takes the control's place. An arm that is only ever first, or never open, is then not among the
learner's.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.study.sample import StageSample


@dataclass(frozen=True)
class Menus:
    """Which units a learner sees, and how their open arms map to its own."""

    rows: Flags
    """The units to learn from."""
    learned: tuple[int, ...] = ()
    """The stage's arm behind each of the learner's. Empty if they are simply the same."""
    first: Ints | None = None
    """Each of those units' first open arm."""

    @classmethod
    def of(cls, stage: StageSample, training: Flags, later: bool) -> Self:
        if not later or stage.allowed.all():
            return cls(training)
        rows = training & stage.allowed[np.arange(len(training)), stage.arm]
        arm, first = stage.arm[rows], stage.allowed[rows].argmax(axis=1)
        return cls(rows, (0, *np.unique(arm[arm != first]).tolist()), first)

    def arm(self, received: Ints) -> Ints:
        return (
            np.where(received == self.first, 0, np.searchsorted(self.learned, received))
            if self.learned
            else received
        )

    def columns(self, by_arm: NDArray[Any]) -> NDArray[Any]:
        if not self.learned:
            return by_arm
        return np.column_stack([by_arm[np.arange(len(by_arm)), self.first], by_arm[:, self.learned[1:]]])

    def allowed(self, allowed: Flags) -> Flags:
        if self.first is None:
            return allowed
        return np.asarray(self.columns(allowed) & (self.first[:, None] != [-1, *self.learned[1:]]))

    def propensity(self, propensity: Floats, allowed: Flags) -> Floats:
        if not self.learned:
            return propensity
        open_only = self.columns(propensity) * self.allowed(allowed)
        return np.asarray(open_only / open_only.sum(axis=1, keepdims=True))
