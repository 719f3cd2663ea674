"""What `auto` returns. Saved policies name these classes' fields, which therefore may not be renamed."""

from dataclasses import dataclass

import numpy as np

from itrplatform import Flags, Floats, Predictor, features_read

from .fitted import Differences


def baseline_of(expected: Floats) -> Floats:
    """Each unit's mean expected outcome over the arms, as a table of one feature."""
    return np.asarray(expected.mean(axis=1, keepdims=True, dtype=float))


@dataclass(frozen=True)
class Compression:
    """A scale that is linear within about `width` of `origin`, and logarithmic beyond."""

    origin: float
    width: float
    ratio: float = 1.0
    """Of the compressed outcomes' mean to their compressed mean."""
    largest_unit: float = np.inf

    def of(self, outcomes: Floats) -> Floats:
        return np.asarray(np.arcsinh((outcomes.astype(float) - self.origin) / self.width))

    def unit(self, expected: Floats) -> Floats:
        """How much of the outcome a small step on this scale is worth to each unit."""
        unit = np.hypot(self.width, baseline_of(expected)[:, 0] - self.origin) / self.ratio
        return np.asarray(np.minimum(unit, self.largest_unit))


@dataclass(frozen=True)
class OfFeatures:
    predictor: Predictor
    compression: Compression | None = None
    """The scale of the predictions, if not the outcome's."""

    def effect(self, values: Floats, expected: Floats) -> Floats:
        return self.predictor.predict(values) * (self.compression.unit(expected) if self.compression else 1)


@dataclass(frozen=True)
class OfBaseline:
    predictor: Predictor

    def effect(self, values: Floats, expected: Floats) -> Floats:
        return self.predictor.predict(baseline_of(expected))


@dataclass(frozen=True)
class OfOutcomes:
    arm: int

    def effect(self, values: Floats, expected: Floats) -> Floats:
        return expected[:, self.arm] - expected[:, 0]


type Member = OfFeatures | OfBaseline | OfOutcomes
"""One estimate of an arm's effect, from the features and each arm's expected outcome."""


@dataclass(frozen=True)
class Weighted:
    """One arm's effect."""

    intercept: float
    weights: tuple[float, ...] = ()
    members: tuple[Member, ...] = ()

    @property
    def needs_outcomes(self) -> bool:
        return any(not isinstance(each, OfFeatures) or each.compression for each in self.members)

    def effect(self, values: Floats, expected: Floats) -> Floats:
        total = np.full(len(values), self.intercept)
        for weight, member in zip(self.weights, self.members, strict=True):
            total += weight * member.effect(values, expected)
        return total


@dataclass(frozen=True)
class Ensemble:
    by_arm: tuple[Weighted, ...]
    outcomes: Differences | None
    """If any member needs them."""
    binary: bool

    def effects(self, values: Floats) -> Floats:
        expected = self.outcomes.expected_outcomes(values) if self.outcomes else values[:, :0]
        effects = np.column_stack([each.effect(values, expected) for each in self.by_arm])
        return np.clip(effects, -1, 1) if self.binary else effects

    def reads(self, width: int) -> Flags:
        own = (each.predictor for arm in self.by_arm for each in arm.members if isinstance(each, OfFeatures))
        return features_read(width, *own, *filter(None, [self.outcomes]))
