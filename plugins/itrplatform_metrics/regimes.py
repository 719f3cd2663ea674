"""Pham's measures of a regime, which also apply to a single decision."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from itrplatform import Flags, Floats, HeldOut, Ints, ItrError, JobTraits, Metric, Quantity, Row


class MatchingLoss(Metric):
    """How far predicted effects lie from the differences between matched units. Lower is better.

    It includes the outcome's noise, so it ranks models and does not reach 0.
    """

    name = "matching_loss"
    direction = "none"
    title = "Matching loss"
    meaning = "The error of predicted effects on matched pairs. It includes noise; lower is better."
    supports_regimes = True
    by_fold = False

    draws: int = Field(10_000, ge=1)
    """The most pairs to form for each stage and arm."""

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and job.is_regime

    def measure(self, held_out: HeldOut) -> list[Row]:
        scores, rows = held_out.scores, []
        for effect in held_out.predicted_effects():
            pairs = held_out.matched_pairs(effect, self.draws)
            errors = pairs.difference(scores.outcome) - pairs.midpoint(effect.values)
            loss = float(np.sqrt(np.average(errors**2, weights=pairs.weights)))
            rows.append(Row(loss, *effect.labels, stage=effect.stage if scores.stages[1:] else None))
        if not rows:
            raise ItrError("It needs predicted effects, and an assignment has none.")
        return rows


class RegimeGain(Metric):
    """The gain over the best one-for-all choice, among the units that the policy treats otherwise.

    The group "plug_in" is what the models predict, which is optimistic; "held_out" is what was found.
    """

    name = "regime_gain"
    title = "Regime gain"
    meaning = "The gain among units moved off the best fixed sequence. Trust the held-out figure."
    supports_regimes = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and job.is_regime

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        scores, whole, best = held_out.scores, held_out.whole, held_out.scores.best_arm
        departs, weights = _departures(whole, best)
        if not (departs * weights).any():
            raise ItrError(f"The policy gives every unit {scores.arms[best]!r}, the best one-for-all choice.")
        share = float(np.average(departs, weights=weights * scores.weights))
        gain = (whole.value() - whole.units.utility.mean(best)).value / share
        # The others gain nothing, so this is the overall gain over a share. A fold may have no such unit, so
        # the ratio is taken over all folds, and each gives its first-order part.
        surplus = (departs - share) * weights / np.average(weights, weights=scores.weights)
        overall = held_out.value() - held_out.units.utility.mean(best)
        ratio = (overall - gain * held_out.mean(held_out.units.take(surplus))) / share
        yield Row(ratio, versus=scores.arms[best], group="held_out")
        if (predicted := held_out.predicted_gain(best)) is not None:
            yield Row(held_out.mean(predicted).value / share, versus=scores.arms[best], group="plug_in")


class StageGain(Metric):
    """The same gain for each stage alone, with the histories as observed and the regime followed afterwards.

    It is over the best single arm at that stage or, where options differ, the best of each unit's options.
    The "plug_in" figure is before that stage's costs.
    """

    name = "stage_gain"
    title = "Gain at this stage"
    meaning = "The gain among units moved off the stage's best single arm. Trust the held-out figure."
    supports_regimes = True
    by_fold = False

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and job.is_regime

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        scores, present = held_out.scores, np.ones(len(held_out.units))
        # Each fold's rule learned from the others. That adds at most as much again to the variance.
        widening = 1.0 if held_out.by_fold is None else 2**0.5
        for number, (stage, choice) in enumerate(zip(scores.stages, held_out.choices, strict=True)):
            if (gamma := choice.gamma if scores.stages[1:] else held_out.gamma) is None:
                return  # a static regime decides nothing at its stages
            weights, units = present * (choice.arm >= 0), np.arange(len(present))
            allowed = np.ones(gamma.shape, bool) if stage.allowed is None else stage.allowed
            best = _best_of_options(gamma, allowed, weights * scores.weights)
            moved = held_out.mean(weights * (choice.arm != best))
            # A stage at which nobody is moved gains nothing, in this repeat or another.
            share = moved if moved.value else Quantity(1.0)
            gain = held_out.mean(weights * (gamma[units, choice.arm] - gamma[units, best])) / share
            yield Row(gain.value + widening * (gain - gain.value), group="held_out", stage=number)
            if choice.effects is not None:
                predicted = scores.outcome_value * np.insert(np.nan_to_num(choice.effects), 0, 0.0, axis=1)
                expected = held_out.mean(weights * (predicted[units, choice.arm] - predicted[units, best]))
                yield Row(expected.value / share.value, group="plug_in", stage=number)
            present = present * stage.censoring_weight


def _best_of_options(gamma: Floats, allowed: Flags, weights: Floats) -> Ints:
    """For each unit, the arm with the best mean score among all units that have the same options."""
    menus, menu = np.unique(allowed, axis=0, return_inverse=True)
    totals = np.array([np.bincount(menu, weights * scores) for scores in gamma.T]).T
    return np.asarray(np.where(menus, totals, -np.inf).argmax(axis=1)[menu])


def _departures(whole: HeldOut, best: int) -> tuple[Flags, Floats]:
    """Who is seen to be told otherwise than sequence `best`, and weights by which they stand for everyone.

    That shows only in a unit that had followed the sequence until then.
    """
    scores = whole.scores
    sequence = scores.arms_under(best)
    departs, weights = np.zeros(len(scores.gamma), bool), np.ones(len(scores.gamma))
    for stage, choice, arm in zip(scores.stages, whole.choices, sequence, strict=True):
        departs |= (weights > 0) & (choice.arm >= 0) & (choice.arm != arm)
        if stage is not scores.stages[-1]:
            weights *= np.where(departs, 1.0, stage.following(arm))
    return departs, weights
