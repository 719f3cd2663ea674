"""The part of a result that the report shows, limited in size however large the study is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import pandas as pd

from itrplatform import defaults
from itrplatform.diagnostics.checks import Diagnostics
from itrplatform.diagnostics.drivers import Drivers
from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import Findings, Verdict, at_budget
from itrplatform.policy.policy import Policy
from itrplatform.presentation.context import ReportContext
from itrplatform.presentation.formatting import format_count
from itrplatform.presentation.outcomes import OutcomeWording, build_outcome_wording
from itrplatform.presentation.table import RowLabel
from itrplatform.presentation.view import MetricView
from itrplatform.recommendation.gate import GateResult
from itrplatform.recommendation.recommendation import Recommendation
from itrplatform.study.design import DESIGNS
from itrplatform.study.target import TARGETS, Target

MAX_SHOWN = {"policies": 12, "budgets": 6, "arms": 8, "guardrails": 8, "remarks": 40}
_MAX_ROWS_PER_METRIC = 12


class ResultView(Protocol):
    """What a report reads of a `Result`."""

    findings: Findings
    recommendation: Recommendation
    diagnostics: Diagnostics
    drivers: Drivers
    policies: dict[str, Policy]
    settings: dict[str, Any]
    about: dict[str, Any]
    gate: GateResult | None
    run_id: str | None
    notes: list[str]
    views: dict[str, MetricView]


class SummaryCell(NamedTuple):
    """One estimate in a summary table. `policy` is None for a metric of the whole study."""

    label: RowLabel
    policy: str | None
    text: str


class Remark(NamedTuple):
    kind: str
    text: str


@dataclass(frozen=True)
class ReportData:
    """Selects the policies, budgets, arms and guardrails to show, and states what it omits."""

    result: ResultView

    @property
    def verdict(self) -> Verdict:
        """The verdict at the recommendation's budget."""
        return self.result.findings.verdict.at(self.budget)

    @property
    def other_verdicts(self) -> list[Verdict]:
        """The verdicts at the budgets that are not deployed."""
        overall = self.result.findings.verdict
        verdicts = (overall, *(each for each in overall.by_budget if each.budget in self.budgets))
        return [each for each in verdicts if each is not self.verdict and not each.withheld]

    @property
    def budget(self) -> float | str | None:
        """The label of the recommendation's budget."""
        return self.result.recommendation.budget_label

    @cached_property
    def policies(self) -> list[str]:
        best = [each.policy for each in (self.verdict, *self.other_verdicts)]
        return self._select_shown("policies", [self.result.recommendation.policy_name, *best])

    @cached_property
    def budgets(self) -> list[float | str]:
        return self._select_shown("budgets", [self.budget])

    @cached_property
    def arms(self) -> list[Any]:
        """The arms or fixed sequences; of very many, the control and those that are hardest to beat."""
        preferred = [*self._all_labels["arms"][:1], self.result.recommendation.arm, *self._best_arms.values()]
        return self._select_shown("arms", preferred)

    @cached_property
    def outcome(self) -> OutcomeWording:
        return build_outcome_wording(self.result.settings)

    @property
    def stages(self) -> range:
        return range(len(self.result.about["arms"]))

    @property
    def is_observational(self) -> bool:
        return not DESIGNS[self.result.settings["design"]].by_lottery

    @property
    def target(self) -> Target | None:
        return TARGETS[self.result.settings.get("target", "all")]

    @property
    def population(self) -> int | None:
        """The number of units that totals are for. None in format 1, or for a target that has no size."""
        has_size = self.target is None or self.target.has_size or self.result.settings.get("population")
        return self.result.about.get("population") if has_size else None

    @cached_property
    def context(self) -> ReportContext:
        result = self.result
        titles = {name: title for name, (title, _) in result.findings.glossary.items()}
        stages = result.settings["stages"] if len(self.stages) > 1 else []
        is_refitted = result.about["job"] == "run" and not result.settings.get("train_rows")
        return ReportContext(
            table=self._table,
            titles={name: titles.get(name, name) for name in self._table.metric.unique()},
            outcome=self.outcome,
            confidence=result.findings.confidence,
            arms=self.arms,
            arms_by_stage=result.about["arms"],
            stage_names=[stage["treatment"] for stage in stages],
            policies=self.policies,
            best_policies={
                budget: result.findings.verdict.at(budget).policy for budget in (None, *self.budgets)
            },
            best_arms=self._best_arms,
            budget=self.budget,
            in_sample_policies=list(result.policies) if is_refitted else [],
        )

    @cached_property
    def metric_rows(self) -> dict[str, pd.DataFrame]:
        """Each metric's rows on the study's outcome."""
        table = self._table
        table = table[table.outcome.isna() | (table.outcome == self.outcome.column)]
        return {str(name): rows for name, rows in table.groupby("metric", sort=False)}

    def get_view(self, metric: str) -> MetricView:
        return self.result.views.get(metric, MetricView())

    @property
    def summary_cells(self) -> list[SummaryCell]:
        return [cell for cell, rank in self._ranked_cells if rank < _MAX_ROWS_PER_METRIC]

    @property
    def description(self) -> str:
        about = self.result.about
        settings = self.result.settings
        parts = [format_count(about["units"], "unit"), settings["design"]]
        if self.target:
            parts.append(f"for the {settings['target']} population")
        if settings.get("cluster"):
            parts.append(f"clustered by {settings['cluster']}")
        if settings.get("method", "doubly_robust") != "doubly_robust":
            parts.append(f"scored by {settings['method']}")
        parts.append(
            f"{len(self.stages)} stages" if len(self.stages) > 1 else f"{len(about['arms'][0])} arms"
        )
        if about["held_out"] < about["units"]:
            parts.append(f"{about['held_out']:,} held out")
        elif about["job"] == "run":
            parts.append(
                "cross-validated" + (f" {about['repeats']} times" if about.get("repeats", 1) > 1 else "")
            )
        return ", ".join(parts)

    @property
    def units_sentence(self) -> str:
        outcome = self.outcome
        if outcome.value:
            value = outcome.value if isinstance(outcome.value, str) else f"{outcome.value:g}"
            unit = f"net value per unit ({value} x {outcome.phrase}, with costs)"
        else:
            unit = f"{outcome.phrase} per unit"
        direction = (
            " Lower values are better, and a positive gain is a reduction." if outcome.minimize else ""
        )
        return f"Figures are in {unit}, with {self.context.level} intervals.{direction}"

    @property
    def remarks(self) -> list[Remark]:
        """The problems, warnings and notes, the most serious first."""
        result = self.result
        hidden = [
            f"{len(labels) - MAX_SHOWN[kind]:,} of the {len(labels):,} {kind}"
            for kind, labels in self._all_labels.items()
            if len(labels) > MAX_SHOWN[kind]
        ]
        if hidden_row_count := len(self._ranked_cells) - len(self.summary_cells):
            hidden.append(f"{format_count(hidden_row_count, 'row')} of metrics that have many")
        hidden_note = [f"Not shown here, but in result.table(): {', '.join(hidden)}."] if hidden else []
        by_kind = {
            "Problem": [each for each in result.diagnostics.contradictions if each not in self.verdict.text],
            "Warning": list(result.diagnostics.warnings),
            "Note": [*hidden_note, *result.notes],
            "Left out": _merge_omissions(result.findings.omissions),
        }
        remarks = []
        for kind, texts in by_kind.items():
            remarks += [Remark(kind, text) for text in texts[: MAX_SHOWN["remarks"]]]
            if len(texts) > MAX_SHOWN["remarks"]:
                remarks.append(Remark(kind, f"And {len(texts) - MAX_SHOWN['remarks']:,} more."))
        return remarks

    @cached_property
    def _table(self) -> pd.DataFrame:
        """The result's table, in which a winning policy's gains are those that its verdict states."""
        findings = self.result.findings
        table = findings.table.copy()
        is_gain = (table.metric == defaults.GAIN_METRIC) & (table.outcome == self.outcome.column)
        for verdict in (findings.verdict, *findings.verdict.by_budget):
            if not verdict.personalize:
                continue
            rows = at_budget(table[is_gain & (table.policy == verdict.policy)], verdict.budget)
            for bound in to_records(
                at_budget(findings.bounds[findings.bounds.policy == verdict.policy], verdict.budget)
            ):
                index = rows.index[(rows.versus == bound.versus) & rows.ci_low.notna()]
                table.loc[index, ["estimate", "ci_low", "ci_high"]] = [
                    bound.estimate,
                    bound.ci_low,
                    bound.ci_high,
                ]
        return table

    @cached_property
    def _ranked_cells(self) -> list[tuple[SummaryCell, int]]:
        """Each summary cell of the labels that are shown, with its index among its metric's rows."""
        table = self._table
        outcomes = [self.outcome.column, *self._select_shown("guardrails", [])]
        shown: dict[str, list[Any]] = {"policy": self.policies, "budget": self.budgets, "outcome": outcomes}
        for column, labels in shown.items():
            table = table[table[column].isna() | table[column].isin(labels)]
        hidden_arms = [arm for arm in self._all_labels["arms"] if arm not in self.arms]
        table = table[~(table.arm.isin(hidden_arms) & table.stage.isna())]
        if self.budget is not None:
            table = table.sort_values("budget", key=lambda budgets: budgets != self.budget, kind="stable")
        ranks = table.groupby(
            ["policy", "metric", "outcome", "budget", "stage"], dropna=False, sort=False
        ).cumcount()
        cells = []
        for row, rank in zip(to_records(table), ranks, strict=True):
            view = self.get_view(row.metric)
            if label := view.label_row(row, self.context):
                cells.append((SummaryCell(label, row.policy, view.format_row(row)), rank))
        return cells

    @cached_property
    def _best_arms(self) -> dict[float | str | None, Any]:
        findings = self.result.findings
        arms = {}
        for budget in dict.fromkeys((self.budget, None, *self.budgets)):
            gains = findings.gains_at(budget)
            arms[budget] = next(iter(gains.arm[gains.policy == findings.verdict.at(budget).policy]), None)
        return arms

    @cached_property
    def _all_labels(self) -> dict[str, list[Any]]:
        table = self.result.findings.table
        verdict_budgets = [each.budget for each in self.result.findings.verdict.by_budget]
        columns = {
            "policies": table.policy,
            "budgets": pd.Series([*table.budget, *verdict_budgets], dtype=object),
            "arms": table.arm[table.stage.isna()],
            "guardrails": table.outcome[table.outcome != self.outcome.column],
        }
        return {kind: list(column.dropna().unique()) for kind, column in columns.items()}

    def _select_shown(self, kind: str, preferred: list[Any]) -> list[Any]:
        """Return at most `MAX_SHOWN[kind]` labels in the table's order, including the `preferred` ones."""
        labels = self._all_labels[kind]
        selected = list(dict.fromkeys(each for each in (*preferred, *labels) if each in labels))[
            : MAX_SHOWN[kind]
        ]
        return [each for each in labels if each in selected]


def _merge_omissions(omissions: Iterable[tuple[str, str, str]]) -> list[str]:
    """Return one sentence for all the metrics that are omitted for one reason."""
    metrics = defaultdict(list)
    for metric, scope, reason in omissions:
        metrics[f"{scope}. {reason}"].append(metric)
    return [", ".join(names) + reason for reason, names in metrics.items()]


def to_records(frame: pd.DataFrame) -> list[Any]:
    """Return the rows of `frame`, with the columns as attributes."""
    return list(frame.itertuples())


def require_rows(rows: pd.DataFrame, description: str) -> pd.DataFrame:
    """Return `rows`, or raise an `ItrError` that the result has no `description`."""
    if rows.empty:
        raise ItrError(f"This result has no {description}. print(result) shows what it has.")
    return rows
