"""What a learner returns, and how the core turns it into each arm's net gain."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints, runs
from itrplatform.errors import ItrError
from itrplatform.table.encoder import Features

_ROWS_AT_ONCE = 100_000
_SIGNIFICANT_BITS = 36
_LEAST_PART_OF_SPEND = 0.05


@runtime_checkable
class EffectModel(Protocol):
    """A fitted rule that predicts effects."""

    def effects(self, values: Floats) -> Floats:
        """Each row's effect of every arm over the control: a column for each arm but the control.

        Parameters
        ----------
        values
            A row for each unit and a column for each feature, encoded as in training.

        Returns
        -------
        ndarray
        """


@runtime_checkable
class AssignmentRule(Protocol):
    """A fitted rule that picks arms."""

    def assign(self, values: Floats) -> Ints:
        """Each row's arm, as its position (0 is the control). Effects, if also given, only rank the rows.

        Parameters
        ----------
        values
            A row for each unit and a column for each feature, encoded as in training.

        Returns
        -------
        ndarray
        """


type Rule = EffectModel | AssignmentRule


def features_read(width: int, *fitted: Any) -> Flags:
    """Which features some fitted rules or models depend on. A policy needs no others when it assigns.

    Parameters
    ----------
    width
        How many features they get.
    *fitted
        Each may have a method `reads(width)` that gives such flags. One that has none reads every feature.

    Returns
    -------
    ndarray
        A flag for each feature.
    """
    each = (part.reads(width) if hasattr(part, "reads") else np.ones(width, bool) for part in fitted)
    return np.asarray(np.any([np.zeros(width, bool), *each], axis=0))


@dataclass(frozen=True)
class NoRule:
    """Stands under a one-for-all policy for which nothing was learned."""

    arm: int = 0

    def assign(self, values: Floats) -> Ints:
        return np.full(len(values), self.arm)

    def reads(self, width: int) -> Flags:
        return np.zeros(width, bool)


@dataclass(frozen=True)
class OutcomeModel:
    """The outcome that a rule's effects are added to, on the scale that the rule was learned on."""

    by_arm: Any
    """An `ArmPredictor`, or None if the rule has a method `expected_outcomes` of its own."""
    shares: Floats
    """Of the arms in training. The mean under this mix is what the data pin down best."""
    low: float
    """The utility that the learner saw as 0."""


@dataclass(frozen=True)
class SpendModel:
    """What each arm is expected to cost, as far as that shows only afterwards."""

    by_arm: Any
    """An `ArmPredictor`, or None to expect the means."""
    scale: float
    means: Floats
    """Each arm's mean spend. If the control's is 0, only what the other arms add to it is predicted."""

    def predict(self, values: Floats) -> Floats:
        if self.by_arm is None:
            return np.broadcast_to(self.means, (len(values), len(self.means)))
        return floor_spend(self.scale * np.asarray(self.by_arm.predict(values), float), self.means)


def floor_spend(expected: Floats, means: Floats | None = None) -> Floats:
    """Return `expected` with each arm's addition to the control's spend above a part of its mean addition.

    An addition that is predicted to be 0 by chance would lead every ranking.
    """
    means = expected.mean(axis=0) if means is None else means
    mean_extra = means - means[0]
    extra = expected - expected[:, :1]
    extra = np.where(mean_extra > 0, np.maximum(extra, _LEAST_PART_OF_SPEND * mean_extra), extra)
    return np.asarray(extra + expected[:, :1] if means[0] else extra)


@dataclass(frozen=True)
class FittedRule:
    """A learner's rule, with the scale that it was learned on."""

    rule: Rule
    learner: str
    arms: int
    scale: float
    """The utility of one unit of the outcome as the learner saw it."""
    binary: bool
    outcome_model: OutcomeModel | None = None
    """Only a rule that is deployed has one."""
    spend_model: SpendModel | None = None
    learned: tuple[int, ...] = ()
    """If it is not every arm, the arms that the learner chose among.

    Its arm 0 is each unit's first open one.
    """

    @property
    def ranks(self) -> bool:
        return hasattr(self.rule, "effects")

    def reads(self, width: int) -> Flags:
        spending = self.spend_model and self.spend_model.by_arm
        return features_read(width, self.rule, *([spending] if spending else []))

    def gains(self, values: Floats) -> Floats | None:
        """Each arm's predicted utility over the control, before costs."""
        if not hasattr(self.rule, "effects"):
            return None
        gains = np.empty((len(values), (len(self.learned) or self.arms) - 1))
        for rows in runs(len(values), _ROWS_AT_ONCE):
            batch, effects = gains[rows], np.asarray(self.rule.effects(values[rows]), float)
            effects = effects[:, None] if effects.ndim == 1 else effects
            if effects.shape != batch.shape or not np.isfinite(effects).all():
                raise ItrError(
                    f"Learner {self.learner!r} must give finite effects of shape {batch.shape}, but gave "
                    f"shape {effects.shape} with {np.count_nonzero(~np.isfinite(effects))} not finite."
                )
            batch[:] = self.scale * (effects.clip(-1, 1) if self.binary else effects)
        return self._of_every_arm(np.insert(gains, 0, 0.0, axis=1))[:, 1:] if self.learned else gains

    def costs(self, values: Floats, known: Floats) -> Floats:
        """The costs that are known beforehand, and what is expected to be spent besides."""
        return known if self.spend_model is None else known + self.spend_model.predict(values)

    def _of_every_arm(self, by_learned: Floats) -> Floats:
        return by_learned[
            :, [self.learned.index(arm) if arm in self.learned else 0 for arm in range(self.arms)]
        ]

    def utilities(self, values: Floats, model: OutcomeModel) -> Floats:
        """The expected utility under each arm, before costs. The arms differ by `gains`, if there are any."""
        rule: Any = self.rule
        predict = rule.expected_outcomes if model.by_arm is None else model.by_arm.predict
        expected, shape = np.array(predict(values), float), (len(values), len(model.shares))
        if expected.shape != shape or not np.isfinite(expected).all():
            raise ItrError(f"Learner {self.learner!r} must give finite expected outcomes of shape {shape}.")
        if (gains := self.gains(values)) is not None:
            effects = np.insert(gains / self.scale, 0, 0.0, axis=1)[:, self.learned or slice(None)]
            expected = effects + ((expected - effects) @ model.shares)[:, None]
        if self.binary:
            expected -= np.maximum(expected.max(axis=1, keepdims=True) - 1, 0)
            expected -= np.minimum(expected.min(axis=1, keepdims=True), 0)
            expected = expected.clip(0, 1)
        return np.asarray(
            model.low + self.scale * (self._of_every_arm(expected) if self.learned else expected)
        )

    def leaves(self, features: Features) -> tuple[Ints, dict[str, int]] | None:
        """For a tree, each row's leaf from 0, and each leaf's depth by its conditions."""
        tree: Any = self.rule
        if not hasattr(tree, "paths"):
            return None
        paths = dict(sorted(tree.paths(features.columns).items()))
        depths = {" and ".join(filter(None, path)) or "everyone": len(path) for path in paths.values()}
        return np.searchsorted(list(paths), tree.leaves(features.values)), depths

    def net(
        self, values: Floats, costs: Floats, allowed: Flags, value: Floats | None = None
    ) -> tuple[Floats, Floats | None]:
        """Each arm's gain over the control after costs (-inf where ruled out), and `gains`.

        `costs` come from the method of that name. Where the control is not open, the first open arm stands
        in.
        """
        gains, rows = self.gains(values), np.flatnonzero(~allowed[:, 0])
        net: Floats = np.zeros((len(values), self.arms))
        first = allowed[rows].argmax(axis=1)
        if gains is not None:
            gains[rows, first - 1] = 0.0
            net[:, 1:] = without_rounding_error(gains if value is None else gains * value[:, None]) - (
                costs[:, 1:] - costs[:, :1]
            )
            net[rows] -= net[rows, first][:, None]
        if hasattr(self.rule, "assign") and len(values):
            arm, choices = np.asarray(self.rule.assign(values)), np.array(self.learned or range(self.arms))
            if arm.shape != (len(values),) or not np.isin(arm, np.arange(len(choices))).all():
                raise ItrError(
                    f"Learner {self.learner!r} must assign each row an arm from 0 to {len(choices) - 1}."
                )
            net = favouring(choices[arm.astype(np.intp)], None if gains is None else net, self.arms)
            net[rows, first] = 0.0
        net[~allowed] = -np.inf
        return net, gains


def favouring(arm: Ints, net: Floats | None, arms: int) -> Floats:
    """Net gains whose best arm is `arm`, and that rank the units as `net` does, if given."""
    treated = np.flatnonzero(arm > 0)
    favoured = np.zeros((len(arm), arms)) if net is None else np.minimum(net, 0)
    favoured[treated, 1:] = -np.inf
    favoured[treated, arm[treated]] = 1 if net is None else np.maximum(net[treated, arm[treated]], 1e-100)
    return favoured


def without_rounding_error(scores: Floats, out: Floats | None = None) -> Floats:
    """Scores without their last bits, so that those that differ only by rounding error tie exactly."""
    dropped, given = 53 - _SIGNIFICANT_BITS, np.asarray(scores, np.float64).view(np.int64)
    bits: Ints = np.add(given, 1 << dropped - 1, out=None if out is None else out.view(np.int64))
    bits &= -1 << dropped
    return bits.view(np.float64)
