"""Means under a policy as deployed, and under one arm for all."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from itrplatform import ByArm, HeldOut, HeldOutRegime, ItrError, JobTraits, Metric, Quantity, Row
from itrplatform_metrics.views import AverageEffectView, GainView, ShareView, ValueView


class Ate(Metric):
    """Each arm's average effect over the control, before costs, among the units allowed it."""

    name = "ate"
    view = AverageEffectView("Average effect on")
    direction = "outcome"
    scope = "study"
    supports_regimes = supports_summaries = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return not job.is_regime

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        units, scores = held_out.units, held_out.scores
        for arm, label in enumerate(scores.arms):
            if arm and units.receives[arm].mean(arm).value:
                effect = units.outcome(partial(units.effect, arm=arm))
                yield Row(effect, arm=label, versus=scores.arms[0])
                own, control = (
                    units.guardrail_means(partial(_among_allowed, arm, each)) for each in (arm, 0)
                )
                for name, mean in own.items():
                    yield Row(mean - control[name], arm=label, versus=scores.arms[0], outcome=name)


def _among_allowed(among: int, arm: int, by_arm: ByArm) -> Quantity:
    units = by_arm.units
    if not units.restricted:
        return by_arm.mean(arm)
    return units.mean(by_arm.matrix[:, arm] * units.treated.matrix[:, among]) / units.treated.mean(among)


class Pav(Metric):
    """The population average value: `E[Y(f(X))]`, net of costs, in the outcome's direction."""

    name = "pav"
    view = ValueView()
    direction = "outcome"
    supports_constant_policies = True
    title = "Value (PAV)"
    meaning = "The mean outcome if everyone followed the policy, after any costs."
    reads_other_arms = False
    budgets = "also"
    supports_regimes = supports_summaries = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return True

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        scores, value = held_out.scores, held_out.value()
        possible = defaultdict(lambda: (-np.inf, np.inf), dict.fromkeys(scores.binary, (0.0, 1.0)))
        if abs(scores.outcome_value) != 1 or scores.costs.any() or scores.value is not None:
            possible.pop(None, None)
        yield Row(np.sign(scores.outcome_value) * value, possible=possible[None])
        for name, mean in held_out.units.guardrail_means(held_out.under).items():
            yield Row(mean, outcome=name, possible=possible[name])


class Gain(Metric):
    """What the policy gains over giving one arm to everyone or, under a budget, to as many as it affords."""

    name = "gain"
    view = GainView()
    supports_constant_policies = True
    title = "Gain"
    meaning = "How much better the policy does than that alternative. Positive is good."
    budgets = "also"
    supports_regimes = supports_summaries = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return True

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        units = held_out.units

        def means(mean: Callable[[ByArm], Quantity]) -> dict[str | None, Quantity]:
            return dict([(None, mean(units.utility)), *units.guardrail_means(mean).items()])

        rivals = [means(partial(held_out.one_for_all, arm=arm)) for arm in range(len(held_out.scores.arms))]
        for name, value in means(held_out.under).items():
            for label, rival in zip(held_out.scores.arms, rivals, strict=True):
                yield Row(value - rival[name], arm=label, versus=label, outcome=name)


class Share(Metric):
    """The share of units that the policy gives each arm; for a regime, at each stage as observed."""

    name = "share"
    view = ShareView()
    direction = "none"
    supports_constant_policies = True
    title = "Share treated"
    describes_deployed = True
    reads_other_arms = False
    budgets = "also"
    supports_regimes = supports_summaries = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return True

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        if not isinstance(held_out, HeldOutRegime):
            for label, receives in zip(held_out.scores.arms, held_out.units.receives, strict=True):
                yield Row(held_out.under(receives), arm=label, possible=(0, 1))
            return
        for number, (stage, choice) in enumerate(zip(held_out.scores.stages, held_out.choices, strict=True)):
            deciding = held_out.mean(choice.arm >= 0)
            for arm, label in enumerate(stage.arms):
                share = held_out.mean(choice.arm == arm) / deciding if deciding.value else 0.0
                yield Row(share, arm=label, stage=number, possible=(0, 1))


class Cost(Metric):
    """What the policy spends on the average unit."""

    name = "cost"
    direction = "none"
    supports_constant_policies = True
    title = "Cost a unit"
    describes_deployed = True
    reads_other_arms = False
    budgets = "also"
    supports_regimes = supports_summaries = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and job.has_costs

    def is_count(self, policy: HeldOut) -> bool:
        return policy.has_known_costs

    def measure(self, held_out: HeldOut) -> Row:
        if not held_out.scores.costs.any():
            raise ItrError("The study has no costs.")
        return Row(held_out.under(held_out.units.costs), possible=(0, np.inf))
