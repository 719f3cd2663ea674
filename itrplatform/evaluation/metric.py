"""The interfaces of metrics and variance methods, and what a metric may return."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar, Literal

from itrplatform.arrays import Label
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.extension.options import Component
from itrplatform.extension.registry import Registry
from itrplatform.inference.estimate import Estimate, Estimates
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.variance import Measured, pool
from itrplatform.presentation.view import MetricView


@dataclass(frozen=True)
class Row:
    """One row of the result's table. A bare number gets no interval.

    Attributes
    ----------
    value
        What is reported.
    arm
        The arm that it is about.
    versus
        The arm that it is compared with.
    group
        A quantile group, or another label.
    stage
        The decision that it is about.
    outcome
        A guardrail's name; None for the study's outcome.
    p_value
        For a test, whose `value` is its statistic.
    possible
        The interval is cut to this range.
    interval
        Replaces the usual one, as where it must hold jointly with others. `scores.confidence` is its level.
    keys
        Named values that the metric's `view` needs, such as the parts of a compound `group`.
    """

    value: Quantity | Estimate | float
    arm: Label | None = None
    versus: Label | None = None
    group: int | str | None = None
    stage: int | None = None
    outcome: str | None = None
    p_value: float | None = None
    possible: tuple[float, float] = (-inf, inf)
    interval: tuple[float, float] | None = None
    keys: Mapping[str, Label] | None = None


@dataclass(frozen=True)
class Joint:
    """Quantities that are judged together, as in a test.

    Attributes
    ----------
    quantities
        Their covariance is estimated too.
    conclude
        Gets their estimates over all folds. A metric's returns a `Row` or a list of them, or raises an
        `ItrError` to be left out.
    """

    quantities: Sequence[Quantity]
    conclude: Callable[[Estimates], Any]


type Measurement = Quantity | Estimate | float | Row | Joint | Iterable[Row | Joint]


@dataclass(frozen=True)
class JobTraits:
    """The properties of a job that decide which metrics it reports unasked.

    Attributes
    ----------
    uses_default_metrics
        Whether it evaluates a policy, and `metrics` was not given.
    is_readout
        Whether it only compares the arms.
    is_regime
        Whether the study has several stages.
    is_randomized
        Whether the arms were assigned at random.
    policy_count
        The number of policies, including baselines.
    has_costs
        Whether the study has `costs` or `spent`.
    has_take_up
        Whether the study has `received`.
    has_segments
        Whether the job has `segments`.
    projection
        The job's `projection`.
    """

    uses_default_metrics: bool
    is_readout: bool
    is_regime: bool
    is_randomized: bool
    policy_count: int
    has_costs: bool
    has_take_up: bool
    has_segments: bool
    projection: tuple[str, ...]


class Metric(Component):
    """Measures a policy on held-out units. The core adds folds, weights, clusters and intervals.

    Attributes
    ----------
    title
        What reports call it, if not its name.
    meaning
        One plain sentence for the report's glossary.
    view
        Defines its tables and charts.
    direction
        Which values are good: "higher", the same as for the "outcome", or "none". A gate needs `above` or
        `below` unless higher is good.
    scope
        A "pair" metric is reported as the difference between every two policies; a "study" one, once.
    budgets
        Whether it is measured at each budget.
    by_fold
        False: measured once on all units, each under the rule that did not see it, as if that were fixed.
    needs_ranking
        When a bare assignment, which does not say who comes first, is not enough.
    needs_varying_score
        Whether it is left out, as not testable, for a policy that gives every unit the same score.
    describes_deployed
        Whether it gets the rule that was refitted on all rows, and not the folds'. That rule saw the
        outcomes.
    reads_other_arms
        False if it reads only the arms that the policy gives. The others then need not have had a chance.
    supports_several_arms
        Whether it handles more than two arms.
    supports_regimes
        Whether it handles a `HeldOutRegime`.
    supports_constant_policies
        Whether it is also measured for a recommended constant policy.
    supports_summaries
        True if it reads units only through `ByArm` means and the ranking, so that bins can stand for them.
    """

    kind: ClassVar[str] = "metric"
    title: ClassVar[str] = ""
    meaning: ClassVar[str] = ""
    view: ClassVar[MetricView] = MetricView()
    direction: ClassVar[Literal["higher", "outcome", "none"]] = "higher"
    scope: ClassVar[Literal["policy", "pair", "study"]] = "policy"
    budgets: ClassVar[Literal["never", "also", "only"]] = "never"
    by_fold: ClassVar[bool] = True
    needs_ranking: ClassVar[Literal["never", "budgeted", "always"]] = "never"
    needs_varying_score: ClassVar[bool] = False
    describes_deployed: ClassVar[bool] = False
    reads_other_arms: ClassVar[bool] = True
    supports_several_arms: ClassVar[bool] = True
    supports_regimes: ClassVar[bool] = False
    supports_constant_policies: ClassVar[bool] = False
    supports_summaries: ClassVar[bool] = False

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        """Return whether a job reports this metric although `metrics` does not name it.

        Parameters
        ----------
        job
            The job's properties.
        """
        return False

    @classmethod
    def get_default_options(cls, job: JobTraits) -> dict[str, Any]:
        """Return the metric's options in a job whose `metrics` does not name it.

        Parameters
        ----------
        job
            The job's properties.
        """
        return {}

    def is_count(self, policy: HeldOut) -> bool:
        """Return whether the metric reads no outcome. By default that follows `describes_deployed`.

        Parameters
        ----------
        policy
            The policy that is measured.
        """
        return self.describes_deployed

    def subject(self, policy: HeldOut) -> HeldOut:
        """Return the form of a policy that is measured: the deployed rule for a count.

        Parameters
        ----------
        policy
            The policy on all held-out units, under the folds' rules.

        Returns
        -------
        HeldOut
        """
        return (policy.deployed or policy) if self.is_count(policy) else policy

    @abstractmethod
    def measure(self, held_out: Any) -> Measurement:
        """Measure a policy on one fold. To be left out, raise an `ItrError` with the reason.

        Parameters
        ----------
        held_out
            A `HeldOutDecision`, or a `HeldOutRegime`.

        Returns
        -------
        Quantity, float, Row, Joint or several rows
            The same rows for every fold.
        """


class VarianceMethod(Component):
    """How standard errors are found. The base class pools the influence values of all folds.

    Attributes
    ----------
    needs_complete_randomization
        Whether to refuse all but two arms under one lottery.
    supports_repeats
        Whether its formulas hold for an average over several divisions into folds.
    probe_units
        On about how many units the folds' rules are compared.
    """

    kind: ClassVar[str] = "variance method"
    needs_complete_randomization: ClassVar[bool] = False
    supports_repeats: ClassVar[bool] = True
    probe_units: ClassVar[float] = 20_000

    def pool(self, measured: Measured) -> tuple[list[Estimate], list[Estimates]]:
        """Combine the folds' quantities, and find their errors.

        Parameters
        ----------
        measured
            The quantities, on every fold of every repeat.

        Returns
        -------
        tuple of list
            An `Estimate` for each quantity, and `Estimates` for each group of them.
        """
        return pool(measured)

    def closed_form(self, metric: Metric, *held_out: HeldOut) -> list[Row] | None:
        """A metric's rows by a formula of this method's own.

        Parameters
        ----------
        metric
            The metric.
        *held_out
            The policy on all held-out units; for a metric of pairs, both policies.

        Returns
        -------
        list of Row or None
            None keeps the pooled rows.
        """
        return None

    def gain(self, held_out: HeldOut, arm: int) -> Estimate | None:
        """For the verdict, a policy's gain over one arm for all by a formula of this method's own.

        Parameters
        ----------
        held_out
            The policy on all held-out units, at some budget.
        arm
            The arm that everyone gets, or as many as the budget affords.

        Returns
        -------
        Estimate or None
            None keeps the pooled estimate.
        """
        return None


def as_parts(measurement: Measurement) -> list[Row | Joint]:
    if isinstance(measurement, Row | Joint):
        return [measurement]
    return list(measurement) if isinstance(measurement, Iterable) else [Row(measurement)]


def list_metric_types(registry: Registry) -> dict[str, type[Metric]]:
    """Return the metrics of `registry`, by name."""
    components = registry.components(Metric.kind)
    return {name: each for name, each in components.items() if issubclass(each, Metric)}
