"""What a plain A/B readout shows besides the average effect."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from itrplatform import Estimates, HeldOut, ItrError, JobTraits, Joint, Label, Metric, Quantity, Row, Scores
from itrplatform_metrics.ratios import fieller, ratio
from itrplatform_metrics.views import ByArmView, LiftView


class ArmMean(Metric):
    """The mean outcome if everyone got one arm, before costs. Units not allowed it keep the control."""

    name = "arm_mean"
    view = ByArmView("Mean of")
    direction = "outcome"
    title = "Mean"
    scope = "study"
    supports_regimes = supports_summaries = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.is_readout or (job.uses_default_metrics and job.is_regime)

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        scores = held_out.scores
        for arm, label in enumerate(scores.arms):
            possible = (0, 1) if None in scores.binary else (-np.inf, np.inf)
            yield Row(_mean_outcome(held_out, arm), arm=label, possible=possible)


class Lift(Metric):
    """Each arm's mean over the control's, less 1, with Fieller's interval."""

    name = "lift"
    view = LiftView("Relative lift in")
    direction = "outcome"
    title = "Relative lift"
    meaning = "An arm's mean over the control's, less 1."
    scope = "study"
    supports_regimes = supports_summaries = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.is_readout

    def measure(self, held_out: HeldOut) -> Iterator[Joint]:
        control = _mean_outcome(held_out, 0)
        for arm, label in enumerate(held_out.scores.arms[1:], start=1):
            yield Joint(
                [_mean_outcome(held_out, arm) - control, control], partial(_lift, held_out.scores, label)
            )


class UnadjustedEffect(Metric):
    """The difference in means. In a trial, each unit is weighted by one over its arm's probability."""

    name = "unadjusted_effect"
    view = ByArmView("Unadjusted effect on")
    direction = "outcome"
    title = "Unadjusted effect"
    meaning = "The plain difference in means, with no use of the features."
    scope = "study"

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.is_readout

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        scores, stage = held_out.scores, held_out.scores.stages[0]
        seen, outcome = ~np.isnan(scores.outcome), np.nan_to_num(scores.outcome)
        # The units' weights include those of any target population, which the plain means must not.
        untargeted = seen / (1.0 if scores.target_weights is None else scores.target_weights)

        def mean(arm: int, among: int) -> Quantity:
            weights = (stage.arm == arm) * untargeted if not scores.by_lottery else stage.following(arm)
            weights = weights * scores.allowed[:, among]
            return held_out.mean(weights * outcome) / held_out.mean(weights)

        for arm, label in enumerate(scores.arms):
            if arm and scores.allowed[:, arm].any():
                yield Row(mean(arm, arm) - mean(0, arm), arm=label, versus=scores.arms[0])


def _mean_outcome(held_out: HeldOut, arm: int) -> Quantity:
    return held_out.units.outcome(lambda by_arm: by_arm.mean(arm))


def _lift(scores: Scores, arm: Label, both: Estimates) -> Row:
    control = both.each[1]
    interval = fieller(both, 0, 1, scores.confidence)
    if not interval or not scores.supports_lift(control.value, control.std_error):
        raise ItrError("It needs an outcome that varies, and a control mean that is clearly above 0.")
    return Row(ratio(both, 0, 1), arm, scores.arms[0], p_value=both.each[0].p_value, interval=interval)
