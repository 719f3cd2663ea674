"""The figures about the data's design. Each raises an `ItrError` if there is nothing to show."""

import numpy as np

from itrplatform.arrays import Label
from itrplatform.errors import ItrError
from itrplatform.presentation.chart import COLORS, GREY, Axis, Chart, Mark
from itrplatform.presentation.formatting import format_arm
from itrplatform.report.report_data import ReportData, require_rows

_FEATURES_SHOWN = 12
_SMALL_DIFFERENCE = 0.1


def build_overlap_chart(data: ReportData, stage: int = 0, arm: Label | None = None) -> Chart:
    """With no arm named, the treatment whose units stand least well for everyone."""
    diagnostics, arms = data.result.diagnostics, data.result.about["arms"][stage]
    bins = require_rows(diagnostics.overlap[diagnostics.overlap.stage == stage], "propensities")
    if arm is None:
        sizes = diagnostics.checks[diagnostics.checks.check == "effective_size"]
        sizes = sizes[(sizes.stage == stage) & (sizes.arm != arms[0])]
        arm = arms[-1] if sizes.empty else arms[arms.index(sizes.arm.iloc[sizes.value.argmin()])]
    if arm not in arms:
        raise ItrError.unknown("arm", arm, arms)
    bins = bins[bins.arm == arm]
    low, high = bins.low, bins.high
    middle, gap = (low + high) / 2, (high - low) / 12
    received, others = (bins[group] / max(bins[group].sum(), 1) for group in ("received", "others"))
    return Chart(
        f"Overlap{data.context.format_stage_suffix(stage)}",
        "The arms can be compared where both colours appear; a pile at 0% or 100% has no counterpart.",
        Axis(
            f"{'Estimated chance' if data.is_observational else 'Chance'} of {format_arm(arm)}",
            percent=True,
            span=(0, 1),
        ),
        Axis("Share of the group", percent=True, span=(0, 1.05 * max(*received, *others) or 1)),
        [
            Mark.from_rectangles((low + gap, middle), (0, received), COLORS[0], f"Got {format_arm(arm)}"),
            Mark.from_rectangles((middle, high - gap), (0, others), COLORS[1], "Did not"),
        ],
    )


def build_balance_chart(data: ReportData, stage: int = 0) -> Chart:
    """The least balanced features, each at the arm where it differs most."""
    rows = data.result.diagnostics.balance
    rows = require_rows(rows[rows.stage == stage].dropna(subset=["raw", "weighted"]), "features to balance")
    largest = rows[["raw", "weighted"]].abs().max(axis=1).to_numpy(float)
    rows = rows.iloc[np.argsort(-largest, kind="stable")].drop_duplicates("feature")
    shown = rows.head(_FEATURES_SHOWN)
    at = np.arange(len(shown), dtype=float)
    cut = f" (the worst {len(shown)} of {len(rows):,} features)" if len(rows) > len(shown) else ""
    return Chart(
        f"Balance{data.context.format_stage_suffix(stage)}{cut}",
        "Filled dots between the outer lines mean that, after weighting, the arms are alike.",
        Axis("Difference from the control, in standard deviations"),
        Axis(categories=tuple(shown.feature)),
        [
            Mark("rings", shown.raw, at, GREY, "As observed"),
            Mark("dots", shown.weighted, at, label="Weighted"),
        ],
        x_guides=(-_SMALL_DIFFERENCE, 0, _SMALL_DIFFERENCE),
    )
