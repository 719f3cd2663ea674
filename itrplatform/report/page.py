"""A result as one self-contained HTML page. It runs no script, loads nothing, and needs no Matplotlib."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from itrplatform.addresses import locate
from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import NO_RULE
from itrplatform.files import atomic_file
from itrplatform.presentation.chart import Chart
from itrplatform.presentation.formatting import shorten_text
from itrplatform.presentation.table import Table
from itrplatform.report import charts, design_charts, tables
from itrplatform.report.headline import (
    build_headline,
    describe_verdict,
    list_other_verdicts,
    list_questions,
    list_surrogate_rules,
)
from itrplatform.report.impact import build_plans_table
from itrplatform.report.report_data import ReportData, ResultView
from itrplatform.report.svg import Drawing

_MAX_POLICY_STAGES = 20
_MAX_RULE_LINES = 80
_MAX_NARROW_TABLE_ROWS = 12
_MAX_NARROW_TABLE_CHARACTERS = 52
_RIGHT_TO_LEFT = r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_RIGHT_TO_LEFT_RUN = re.compile(rf"({_RIGHT_TO_LEFT}(?:[ \d_.-]*{_RIGHT_TO_LEFT})*)")
_OTHER_FORMATS = (".pdf", ".docx", ".pptx", ".xlsx", ".png", ".csv", ".json")


def render_page(result: ResultView, path: str | PathLike[str] | None = None) -> str:
    """The page, which is also written to `path` if that is given."""
    if path is not None:
        check_report_name(path)
    page = _render("page.html", result)
    if path is not None:
        with atomic_file(path) as draft:
            draft.write_text(page, encoding="utf-8")
    return page


def check_report_name(path: str | PathLike[str]) -> None:
    if Path(path).suffix.lower() in _OTHER_FORMATS:
        raise ItrError(f"The report is a web page, so {path} would not open. End the name with .html.")
    if locate(path).is_dir():
        raise ItrError(f"Cannot write {path}: it is a folder. Give the name of a file.")


def notebook_view(result: ResultView) -> str:
    """The page's body. Its styles apply only inside it."""
    return _render("report.html", result)


@dataclass
class _Section:
    title: str
    is_collapsed: bool = False
    rules: list[str] = field(default_factory=list)
    parts: list[Drawing | Table] = field(default_factory=list)

    def add_chart(self, build: Callable[..., Chart], *arguments: Any) -> None:
        """Add the chart, unless the result has no data for it."""
        with suppress(ItrError):
            self.parts.append(Drawing.of(build(*arguments)))

    def add_tables(self, candidates: Iterable[Table]) -> None:
        self.parts += [table for table in candidates if table.cells]

    def add_metric_figures(self, data: ReportData, section: str, policy: str | None = None) -> None:
        """Add the charts and tables of each metric whose view belongs to `section`."""
        for metric, rows in data.metric_rows.items():
            view = data.get_view(metric)
            is_of_study = view.section == "policy" and rows.policy.isna().all()
            selected = rows if policy is None else rows[rows.policy == policy]
            if ("overview" if is_of_study else view.section) == section and not selected.empty:
                self.parts += map(Drawing.of, view.build_charts(selected, data.context))
                self.add_tables(view.build_tables(selected, data.context))


def _render(template: str, result: ResultView) -> str:
    data = ReportData(result)
    leading = (result.recommendation.policy_name, data.verdict.policy)
    ranked = sorted(
        data.policies,
        key=lambda name: (name not in leading, name != leading[0], not _list_rules(result, name)),
    )
    policies = [
        _build_policy_section(data, name) for name in ranked[: _MAX_POLICY_STAGES // len(data.stages)]
    ]
    heterogeneity = _Section("Who is helped")
    heterogeneity.add_metric_figures(data, "heterogeneity")
    estimates = _Section("The numbers")
    estimates.add_tables(
        build(data)
        for build in (tables.build_policy_table, tables.build_study_table, tables.build_comparison_table)
    )
    sections = [_build_overview(data), heterogeneity, *policies[:1], estimates, *policies[1:]]
    sections.insert(0 if data.verdict.withheld else len(sections), _build_design_section(data))
    glossary = {
        title: text
        for metric, (title, text) in result.findings.glossary.items()
        if metric in data.context.titles and text
    }
    return (
        _create_environment()
        .get_template(template)
        .render(
            result=result,
            data=data,
            headline=build_headline(data),
            rule_lists=list(list_surrogate_rules(data)),
            plans=build_plans_table(data),
            verdict_text=describe_verdict(data),
            is_readout=data.verdict.policy == NO_RULE,
            questions=list_questions(data),
            sections=sections,
            other_verdicts=list_other_verdicts(data),
            glossary=glossary,
            settings=tables.list_settings(data),
        )
    )


def _build_overview(data: ReportData) -> _Section:
    section = _Section("The policies side by side" if data.policies else "The arms side by side")
    for budget in dict.fromkeys((data.budget, None, *data.budgets)):
        section.add_chart(charts.build_gains_chart, data, budget)
    section.add_metric_figures(data, "overview")
    return section


def _build_policy_section(data: ReportData, name: str) -> _Section:
    recommendation = data.result.recommendation
    is_recommended = recommendation.is_approved and name == recommendation.policy_name
    rules = _list_rules(data.result, name)
    section = _Section(
        f"Inside {name!r}, which is {'recommended' if is_recommended else 'not recommended'}",
        is_collapsed=not (is_recommended or name == data.verdict.policy or rules),
        rules=rules,
    )
    section.add_chart(charts.build_budget_curve, data, name)
    section.add_metric_figures(data, "policy", name)
    for stage in data.stages:
        section.add_chart(charts.build_importance_chart, data, name, stage)
        section.add_tables([tables.build_profile_table(data, name, stage)])
    return section


def _list_rules(result: ResultView, name: str) -> list[str]:
    """Return the lines of a policy that consists of explicit rules."""
    rules = str(result.policies.get(name, "")).splitlines()[1:]
    omitted_count = len(rules) - _MAX_RULE_LINES
    return [*rules[:_MAX_RULE_LINES], f"... and {omitted_count:,} more lines"] if omitted_count > 0 else rules


def _build_design_section(data: ReportData) -> _Section:
    section = _Section("Can the arms be compared?")
    for stage in data.stages:
        section.add_chart(design_charts.build_overlap_chart, data, stage)
        section.add_chart(design_charts.build_balance_chart, data, stage)
    section.add_metric_figures(data, "design")
    section.add_tables(tables.build_checks_table(data, stage) for stage in data.stages)
    return section


def _render_text(text: object, max_length: int = 200) -> Markup:
    """Escape `text`, and isolate right-to-left words so that they do not reorder the numbers around them."""
    parts = _RIGHT_TO_LEFT_RUN.split(shorten_text(text, max_length))
    return Markup().join(
        Markup("<bdi>%s</bdi>") % part if index % 2 else escape(part) for index, part in enumerate(parts)
    )


def _is_wide(table: Table) -> bool:
    """Return whether `table` needs more than half of the page."""
    rows = table.rows
    lengths = (max(len(cells[index]) for _, cells in rows) for index in range(len(table.columns)))
    return (
        len(rows) > _MAX_NARROW_TABLE_ROWS
        or sum(max(length, 8) + 2 for length in lengths) > _MAX_NARROW_TABLE_CHARACTERS
    )


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"short": shorten_text, "text": _render_text}
    environment.tests["wide"] = _is_wide
    return environment
