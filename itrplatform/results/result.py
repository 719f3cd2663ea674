"""The result of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.diagnostics.checks import Diagnostics
from itrplatform.diagnostics.drivers import Drivers
from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import PUBLIC_TABLE_COLUMNS, Findings, Verdict, at_budget, best_policy
from itrplatform.evaluation.held_out import PredictedEffect
from itrplatform.evaluation.kernel import Bandwidth, kernel_variances
from itrplatform.evaluation.matching import MATCHING_DRAWS
from itrplatform.evaluation.metric import Metric
from itrplatform.evaluation.sample_size import SampleSize, plan_experiment
from itrplatform.evaluation.sensitivity import sensitivity
from itrplatform.extension.registry import default_registry
from itrplatform.policy.budget import Budget
from itrplatform.policy.constant import ConstantPolicy
from itrplatform.policy.policy import Policy
from itrplatform.policy.spec import PolicySpec
from itrplatform.policy.threshold import Threshold, ThresholdSample
from itrplatform.presentation.view import MetricView
from itrplatform.recommendation.gate import GateResult
from itrplatform.recommendation.recommendation import Recommendation
from itrplatform.report.impact import compute_impact
from itrplatform.report.page import notebook_view, render_page
from itrplatform.report.plots import Plots
from itrplatform.report.report_data import ReportData
from itrplatform.report.text import render_text
from itrplatform.results.rows import HeldOutRows
from itrplatform.results.saving import load_fields, save_fields
from itrplatform.table.columns import label_arms


@dataclass(repr=False, eq=False)
class Result:
    """The recommendation, the estimates behind it, and the policies.

    Attributes
    ----------
    findings
        The tables and the verdict.
    recommendation
        What to deploy. Every other output follows it.
    diagnostics
        The checks of the design.
    drivers
        What `importance` and `profile` show.
    policies
        Each learner's policy, by name.
    thresholds
        Each policy's threshold at each budget of the run.
    settings
        The study file that repeats this run.
    about
        `job`, `name`, `units`, `held_out`, `population`, `budget` (the recommendation's), `repeats`,
        `arms` (a list a stage), `features` (how each was read), `dropped`, `fingerprint`, `versions`.
    rows
        Row-level data. A loaded result has them only if they were saved.
    gate
        Whether the gates were met, if the run had any.
    run_id
        The tracker's name for the run.
    notes
        What the reader should know besides: rows dropped, trouble with tracking.
    blank
        If nothing was learned, what a constant policy is built on.
    errors
        Requested actions that failed after the evaluation, such as registration. They are not saved.
    views
        Each metric's tables and charts, by name. A loaded result has those of the installed metrics.
    """

    findings: Findings
    recommendation: Recommendation
    diagnostics: Diagnostics
    drivers: Drivers
    policies: dict[str, Policy]
    thresholds: dict[str, tuple[Threshold, ...]]
    settings: dict[str, Any]
    about: dict[str, Any]
    rows: HeldOutRows | None = None
    gate: GateResult | None = None
    run_id: str | None = None
    notes: list[str] = field(default_factory=list)
    blank: PolicySpec | None = None
    errors: list[str] = field(default_factory=list)
    views: dict[str, MetricView] = field(default_factory=dict)

    @property
    def verdict(self) -> Verdict:
        """What to do with no budget. Its `by_budget` has the same for each budget."""
        return self.findings.verdict

    @property
    def budget(self) -> Budget | None:
        """The recommendation's budget: the gates', or else the study's if it has exactly one."""
        return self.recommendation.budget

    @property
    def ships(self) -> str:
        """The recommendation's `policy_name`; if it is withheld, the name of the best policy."""
        return self.recommendation.policy_name or self.shipping_verdict.policy

    @property
    def shipping_verdict(self) -> Verdict:
        """The verdict at the recommendation's `budget`."""
        return self.verdict.at(self.recommendation.budget_label)

    def impact(self) -> pd.DataFrame:
        """What each plan is worth to the study's `population`, the recommended one first.

        Returns
        -------
        pandas.DataFrame
            A row for the action at each budget, each arm for all and each baseline. `treated`, `spend` and
            `gain` over the control, with `ci_low` and `ci_high`, are totals. They are NaN for a population
            that has no size. `outcome` is the mean outcome, `lift` its relative change from the control's,
            and `gain_per_unit` the gain on the average unit.
        """
        return compute_impact(ReportData(self))

    def plan(
        self,
        power: float = 0.8,
        gain: float | None = None,
        versus: str | None = None,
        budget: object = None,
        *,
        units: int | None = None,
    ) -> SampleSize:
        """How large a new experiment must be to show that the best policy gains, or what one can show.

        Parameters
        ----------
        power
            The wanted chance of showing a gain.
        gain
            The policy's true gain on the average unit. By default the estimate, adjusted for selecting
            the policy, and no less than the run's `min_gain`.
        versus
            A baseline to beat; by default every one-for-all choice.
        budget
            One of the run's budgets; by default the recommendation's.
        units
            The experiment's size, to find the gain that it can show or, with `gain`, its power.

        Returns
        -------
        SampleSize
            With `units`, `gain` and `power`.
        """
        label, margins = self._label(budget), self.findings.margins
        rows = at_budget(margins, label)
        rows = rows[rows.versus.isna() if versus is None else rows.versus == versus]
        if self.verdict.withheld:
            raise ItrError(f"There is nothing to plan with. {self.verdict}")
        best_policy(self.verdict)
        if rows.empty:
            wanted = ("" if versus is None else f" for the baseline {versus!r}") + (
                "" if label is None else f" at budget {label}"
            )
            raise ItrError(
                f"This result has no figures to plan with{wanted}. Check its `baselines` and "
                "`budgets`, and run it again."
            )
        return replace(plan_experiment(rows, self.findings.confidence, power, gain, units), budget=label)

    def table(self) -> pd.DataFrame:
        """Every estimate, one a row.

        Returns
        -------
        pandas.DataFrame
        """
        return self.findings.table[list(PUBLIC_TABLE_COLUMNS)].copy()

    def curve(self) -> pd.DataFrame:
        """Each policy's value by budget, with a simultaneous band and the random baseline.

        Returns
        -------
        pandas.DataFrame
        """
        return self.findings.curves.copy()

    def importance(self) -> pd.DataFrame:
        """How much each learned policy leans on each feature, on held-out units.

        Returns
        -------
        pandas.DataFrame
        """
        return self.drivers.importance.copy()

    def moderators(self, policy: str | None = None) -> pd.DataFrame:
        """Which features change the effect, the largest first. One is shown to if its `ci_low` is above 0.

        Parameters
        ----------
        policy
            Whose predicted effects to use; by default those that explain most.

        Returns
        -------
        pandas.DataFrame
            `feature` and `importance`, with intervals that hold for all features at once. The importance is
            the covariance of predicted and true effects that is lost without the feature.
        """
        rows = self.findings.table[self.findings.table.metric == "moderator"]
        if policy is None and len(rows):
            policy = str(rows.groupby("policy", sort=False).estimate.sum().idxmax())
        rows = rows[rows.policy == (policy and self._known(policy))]
        if rows.empty:
            raise ItrError(
                "Moderators need the metric `moderator`, a run in memory, and a policy for one decision that "
                "predicts effects from features, such as the default learner's."
            )
        rows = rows.rename(columns={"group": "feature", "estimate": "importance"})
        return rows[["feature", "importance", "std_error", "ci_low", "ci_high"]].reset_index(drop=True)

    def projection(self, features: Sequence[str] | None = None) -> pd.DataFrame:
        """The best linear projection of each arm's effect on some features, with robust errors.

        Parameters
        ----------
        features
            Some of the study's features or confounders; by default those of the run's `projection`.

        Returns
        -------
        pandas.DataFrame
            A row for each `arm` and `term`, the intercept first.
        """
        table = self.findings.table[self.findings.table.metric == "projection"]
        if features is not None:
            metric = default_registry().resolve(Metric, {"name": "projection", "features": features})
            table = self._rows("projection(features)").measure(metric)
        if table.empty:
            raise ItrError("This run had no `projection`. Name the features to project on.")
        columns = ["arm", "group", "estimate", "std_error", "ci_low", "ci_high", "p_value"]
        return table[columns].rename(columns={"group": "term"}).reset_index(drop=True)

    def sensitivity(self, outcome: float | None = None, treatment: float | None = None) -> pd.DataFrame:
        """How strong an unmeasured confounder would have to be to undo each average effect and gain.

        Parameters
        ----------
        outcome
            For the bounds, the share of the outcome's remaining variance that a confounder explains; by
            default that of the strongest measured one.
        treatment
            The same for the weights that balance the arms.

        Returns
        -------
        pandas.DataFrame
            `robustness` is the share of both that would bring the estimate to 0, and `robustness_of_bound`
            its one-sided bound. `low` and `high` bound the estimate under a confounder with `outcome_share`
            and `treatment_share`, and `ci_low` and `ci_high` add sampling error, each one-sided.
        """
        table = pd.concat([self.findings.table, self.findings.actions])
        return sensitivity(table, self.findings.confidence, outcome, treatment)

    def scores(self) -> pd.DataFrame:
        """Each held-out row's doubly robust scores, for an analysis of your own.

        Returns
        -------
        pandas.DataFrame
            `arm`, `outcome` and `weight`; and for each arm, `score_ARM`, `expected_ARM` and
            `probability_ARM`.
            A score's weighted mean is the mean outcome under that arm. With stages, each sequence has a
            score.
        """
        return self._rows("scores()").scores_by_row()

    def profile(self, budget: object = None) -> pd.DataFrame:
        """Who gets each arm from each policy, as it would be deployed.

        Parameters
        ----------
        budget
            One of the run's first six budgets; by default the recommendation's.

        Returns
        -------
        pandas.DataFrame
        """
        return (
            at_budget(self.drivers.profile, self._label(budget)).drop(columns="budget").reset_index(drop=True)
        )

    def compare(self, policy: str, versus: str, budget: object = None) -> pd.Series:
        """The gain of one policy over another on the same units, as a row of the table.

        Parameters
        ----------
        policy
            A policy's name.
        versus
            Another's.
        budget
            One of the run's budgets.

        Returns
        -------
        pandas.Series
        """
        rows = self.findings.comparisons
        rows = rows[(rows.policy == self._known(policy)) & (rows.versus == self._known(versus))]
        label = None if budget is None else Budget.of(budget).label
        rows = at_budget(rows, label)
        if rows.empty:
            at = "" if label is None else f" at budget {label}"
            raise ItrError(f"The run did not compare {policy!r} with {versus!r}{at}. Check its `budgets`.")
        return rows[list(PUBLIC_TABLE_COLUMNS)].iloc[0]

    def policy(self, name: str | None = None, budget: object = None) -> Policy:
        """Return the recommended policy, or a learner's own, refitted on all rows.

        Parameters
        ----------
        name
            A policy's name. Without it, a recommendation that is not approved raises an `ItrError`.
        budget
            A share, {"count": n} or {"spend": x}, stored as a threshold. With no `name`, it defaults to the
            recommendation's budget, and another of the run's budgets gives that budget's verdict's action.

        Returns
        -------
        Policy
        """
        limit = (None if name else self.budget) if budget is None else Budget.of(budget)
        verdict = self.verdict.at(limit.label if limit else None)
        name = name or self._get_recommended_name(verdict)
        for each in (verdict, self.shipping_verdict):
            if each.is_one_for_all and name == each.recommended:
                return self._build_constant_policy(each, limit)
        if self._known(name) not in self.policies:
            raise ItrError(
                f"{name!r} is a fixed score or rule, not a policy. Learn one with itr.run or itr.fit."
            )
        policy = self.policies[name]
        return (
            policy.with_threshold(self._stored(name, limit) or self._sample(name, limit).threshold(limit))
            if limit
            else policy
        )

    def held_out(self, name: str | None = None, *, stage: int = 0) -> pd.DataFrame:
        """Each held-out row's fold, score and arm under a policy.

        Parameters
        ----------
        name
            A policy's name; by default the best one.
        stage
            Which decision, from 0.

        Returns
        -------
        pandas.DataFrame
        """
        rows = self._rows("held_out()")
        choice = rows.choice(self._known(name), stage)
        if choice.net is not None:
            score = choice.net[:, 1:].max(axis=1)
        elif choice.effects is not None:
            score = (choice.effects * rows.scores.outcome_value).max(axis=1)
        else:
            score = np.full(len(choice.arm), np.nan)
        columns = {
            "fold": pd.Index(rows.fold_labels).take(rows.scores.folds),
            "score": score,
            "arm": label_arms(pd.Index(rows.schemas[stage].arms), choice.arm),
        }
        return rows.in_users_order(columns)

    def effect_variance(
        self,
        rows: object,
        policy: str | None = None,
        *,
        stage: int = 0,
        bandwidth: Bandwidth = None,
        draws: int = MATCHING_DRAWS,
    ) -> pd.DataFrame:
        """Pham's kernel variance at each row, with a column for each arm but the control.

        It estimates the sum of the outcome's variances under the arm and the control, plus the squared error
        of the policy's effect. It is never a standard error. `bandwidth` is cross-validated unless given.

        Parameters
        ----------
        rows
            A data frame, a path or a connector. Columns are matched by name.
        policy
            A policy's name; by default the best one.
        stage
            Which decision, from 0.
        bandwidth
            The kernel's bandwidth; by default it is cross-validated.
        draws
            The most matched pairs to use.

        Returns
        -------
        pandas.DataFrame
        """
        kept, name = self._rows("effect_variance()"), self._known(policy)
        effects = kept.choice(name, stage).effects
        if effects is None:
            raise ItrError(f"{name!r} predicts no effects by stage. Name another, or use itr.regime_effect.")
        arms = kept.schemas[stage].arms
        predicted = [
            PredictedEffect(effects[:, arm - 1], stage, (arm, 0), (arms[arm], arms[0]))
            for arm in range(1, len(arms))
        ]
        return kernel_variances(rows, kept.schemas[: stage + 1], kept.scores, predicted, bandwidth, draws)

    @property
    def plot(self) -> Plots:
        """The report's figures, on Matplotlib axes."""
        return Plots(self)

    def report(self, path: str | PathLike[str] | None = None) -> str:
        """One self-contained HTML page.

        Parameters
        ----------
        path
            A file to write it to.

        Returns
        -------
        str
            The page.
        """
        return render_page(self, path)

    def save(self, path: str | PathLike[str], *, rows: bool = False) -> None:
        """Write a folder that `itr.load_result` opens.

        Parameters
        ----------
        path
            The folder.
        rows
            Whether to keep row-level data, which `held_out` and new budgets need.
        """
        if rows and self.rows is None:
            raise ItrError("This result has no row-level data to save. Leave out rows=True.")
        skipped = {"policies", "errors", "views", *([] if rows else ["rows"])}
        kept = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in skipped}
        save_fields(kept, self.policies, path)

    def __repr__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        return notebook_view(self)

    def _get_recommended_name(self, verdict: Verdict) -> str:
        """Return the name of the policy to deploy at the budget of `verdict`."""
        recommendation = self.recommendation
        if not recommendation.is_approved or recommendation.policy_name is None:
            usage = "result.policy(NAME), or --policy NAME"
            if self.budget:
                usage = "result.policy(NAME, budget=result.budget), or --policy NAME with --budget"
            raise ItrError(
                f"This result recommends no policy. {recommendation} To use one anyway, name it: {usage}."
            )
        is_named_by_gate = recommendation.policy_name != self.shipping_verdict.recommended
        return recommendation.policy_name if is_named_by_gate else verdict.recommended

    def _build_constant_policy(self, verdict: Verdict, limit: Budget | None) -> Policy:
        assert verdict.arm is not None
        base = Policy.blank(self.blank) if self.blank else self.policies[verdict.policy]
        policy = ConstantPolicy.from_policy(base, verdict.arm, verdict.recommended)
        if limit is None or verdict.action == "control":
            return policy
        stored, arm = self._stored(policy.name, limit), policy.spec.everyone[0][0]
        return policy.with_threshold(
            stored or self._sample(base.name, limit).to_constant(arm).threshold(limit)
        )

    def _stored(self, name: str, limit: Budget) -> Threshold | None:
        return next((each for each in self.thresholds.get(name, ()) if each.budget == limit), None)

    def _sample(self, name: str, limit: Budget) -> ThresholdSample:
        if self.rows is None or name not in self.rows.threshold_samples:
            raise ItrError(
                f"This result has no threshold for {name!r} at budget {limit.label}. "
                "Add that budget to the run, or call assign(rows, budget=...)."
            )
        return self.rows.threshold_samples[name]

    def _label(self, budget: object) -> float | str | None:
        limit = self.budget if budget is None else Budget.of(budget)
        return limit.label if limit else None

    def _known(self, name: str | None) -> str:
        if name is None:
            return best_policy(self.verdict)
        names = self.findings.table.policy.dropna().unique()
        if name not in names:
            raise ItrError.unknown("policy", name, names)
        return name

    def _rows(self, needed_by: str) -> HeldOutRows:
        if self.rows is None:
            raise ItrError(
                f"{needed_by} needs row-level data, which this result lacks. Run the study in memory, not by "
                "partition, and save it with save(rows=True)."
            )
        return self.rows


def load_result(path: str | PathLike[str], *, allow_pickle: bool = False) -> Result:
    """Open what `Result.save` wrote.

    Parameters
    ----------
    path
        The folder.
    allow_pickle
        Whether code that came with the policy may run.

    Returns
    -------
    Result
    """
    return Result(**load_fields(path, allow_pickle))
