"""A result as plain text."""

import textwrap
from collections.abc import Iterable, Iterator

from rich.cells import cell_len, chop_cells, set_cell_size

from itrplatform.presentation.formatting import shorten_text
from itrplatform.presentation.table import Table
from itrplatform.report.headline import (
    build_headline,
    describe_verdict,
    list_other_verdicts,
    list_questions,
    list_surrogate_rules,
)
from itrplatform.report.impact import build_plans_table
from itrplatform.report.report_data import ReportData, ResultView
from itrplatform.report.tables import build_policy_table, build_study_table

_WIDTH = 100
_MAX_NAME_WIDTH = 38
_MAX_HEADING_LENGTH = 40
_MAX_PARAGRAPH_LENGTH = 2000
_COLUMN_GAP = "   "


def render_text(result: ResultView) -> str:
    """Return the recommendation, who gets what, the verdict behind it, and then the statistics."""
    data = ReportData(result)
    headline = build_headline(data)
    plans = build_plans_table(data)
    metric_tables = [
        table
        for metric, rows in data.metric_rows.items()
        if data.get_view(metric).section != "policy" or rows.policy.isna().all()
        for table in data.get_view(metric).build_tables(rows, data.context)
    ]
    other_verdicts = list_other_verdicts(data)
    blocks = [
        _wrap_paragraphs(headline),
        *(
            _wrap_paragraphs([heading, *(f"- {rule}" for rule in rules)])
            for heading, rules in list_surrogate_rules(data)
        ),
        *_render_table(plans),
        _wrap_paragraphs([plans.caption] if plans.cells else []),
        _wrap_paragraphs([] if data.verdict.text in headline else [describe_verdict(data)]),
        _wrap_paragraphs(list_questions(data)),
        _wrap_paragraphs([f"{result.about['name']}: {data.description}. {data.units_sentence}"]),
        *_render_table(build_policy_table(data)),
        *_render_table(build_study_table(data)),
        *(
            block
            for table in metric_tables
            for block in (*_render_table(table), _wrap_paragraphs([table.caption]))
        ),
        _wrap_paragraphs(
            ["For comparison only, at other budgets:", *other_verdicts] if other_verdicts else []
        ),
        _wrap_paragraphs(f"{kind}: {text}" for kind, text in data.remarks),
    ]
    return "\n\n".join(filter(None, blocks))


def _render_table(table: Table) -> Iterator[str]:
    """Yield a block with as many columns as fit, and then the same rows with the next columns."""
    rows = table.rows
    if not rows:
        return
    names = [shorten_text(f"  {label.name}" if label.section else label.name, _WIDTH) for label, _ in rows]
    name_width = min(max(map(cell_len, names)), _MAX_NAME_WIDTH)
    blocks: list[list[list[str]]] = [[]]
    for index, heading in enumerate(table.columns):
        column = [
            shorten_text(heading, _MAX_HEADING_LENGTH),
            *(shorten_text(cells[index], _WIDTH) for _, cells in rows),
        ]
        width = max(map(cell_len, column))
        used_width = name_width + sum(len(_COLUMN_GAP) + cell_len(each[0]) for each in blocks[-1])
        if blocks[-1] and used_width + len(_COLUMN_GAP) + width > _WIDTH:
            blocks.append([])
        blocks[-1].append([set_cell_size(cell, width) for cell in column])
    for block in blocks:
        header, *row_texts = (_COLUMN_GAP + _COLUMN_GAP.join(cells) for cells in zip(*block, strict=True))
        lines = [" " * name_width + header]
        section = ""
        for (label, _), name, row_text in zip(rows, names, row_texts, strict=True):
            if not row_text.strip():
                continue
            if label.section != section:
                section = label.section
                lines.append(shorten_text(section, 2 * _WIDTH))
            is_too_long = cell_len(name) > name_width
            if is_too_long:
                lines.append(name)
            lines.append(set_cell_size("" if is_too_long else name, name_width) + row_text)
        yield "\n".join(
            piece.rstrip() for line in lines if line.strip() for piece in chop_cells(line.rstrip(), _WIDTH)
        )


def _wrap_paragraphs(texts: Iterable[str]) -> str:
    wrap = textwrap.TextWrapper(_WIDTH, subsequent_indent="  ", break_on_hyphens=False).wrap
    lines = (line for text in texts for line in wrap(shorten_text(text, _MAX_PARAGRAPH_LENGTH)))
    # Wrapping counts characters, and some take two cells.
    return "\n".join(piece for line in lines for piece in chop_cells(line, _WIDTH))
