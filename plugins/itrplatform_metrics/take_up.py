"""An offer that not everyone takes up. A policy decides the offer, so every other metric is about that."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from itrplatform import ByArm, Estimates, HeldOut, ItrError, JobTraits, Joint, Metric, Quantity, Row, Scores
from itrplatform_metrics.ratios import fieller, ratio
from itrplatform_metrics.views import ByArmView

_CLEARLY_ABOVE_ZERO = 10**0.5
"""In standard errors: the usual F of 10."""


class TakeUp(Metric):
    """How much each arm raises the share of units that take the treatment up."""

    name = "take_up"
    view = ByArmView("Extra take-up, for")
    title = "Extra take-up"
    scope = "study"

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.has_take_up

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        arms = held_out.scores.arms
        for arm, effect in _take_up(held_out).items():
            yield Row(effect, arms[arm], arms[0], possible=(-1, 1))


class ComplierEffect(Metric):
    """The offer's effect on the outcome over its effect on take-up, with Fieller's interval.

    It assumes that the offer matters only through take-up, and puts nobody off.
    """

    name = "complier_effect"
    view = ByArmView("Complier effect on")
    direction = "outcome"
    title = "Complier effect"
    meaning = "The effect of taking the treatment, on those who take it only if it is offered."
    scope = "study"

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.has_take_up

    def measure(self, held_out: HeldOut) -> Joint:
        units, take_up = held_out.units, _take_up(held_out)
        effects = [units.outcome(partial(units.effect, arm=arm)) for arm in take_up]
        return Joint([*effects, *take_up.values()], partial(_conclude, held_out.scores, list(take_up)))


def _take_up(held_out: HeldOut) -> dict[int, Quantity]:
    units, scores = held_out.units, held_out.scores
    if scores.take_up is None:
        raise ItrError("It needs `received`.")
    by_arm = ByArm(units, units.take(scores.take_up))
    return {
        arm: units.effect(by_arm, arm) for arm in range(1, len(scores.arms)) if scores.allowed[:, arm].any()
    }


def _conclude(scores: Scores, arms: list[int], both: Estimates) -> list[Row]:
    rows = []
    for top, arm in enumerate(arms):
        bottom = top + len(arms)
        interval, take_up = fieller(both, top, bottom, scores.confidence), both.each[bottom]
        if interval and take_up.value > _CLEARLY_ABOVE_ZERO * np.nan_to_num(take_up.std_error):
            labels = scores.arms[arm], scores.arms[0]
            rows.append(
                Row(ratio(both, top, bottom), *labels, p_value=both.each[top].p_value, interval=interval)
            )
    if not rows:
        raise ItrError("No arm clearly raises take-up, so the ratio could be anything.")
    return rows
