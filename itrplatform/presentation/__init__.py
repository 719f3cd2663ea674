"""What a metric needs to define its tables and charts. Plugins import these names from this package."""

from itrplatform.presentation.chart import COLORS, GREY, PALE, Axis, Chart, Mark
from itrplatform.presentation.context import ReportContext
from itrplatform.presentation.formatting import (
    format_arm,
    format_budget,
    format_number,
    format_p_value,
    format_percent,
)
from itrplatform.presentation.outcomes import OutcomeWording
from itrplatform.presentation.table import RowLabel, Table
from itrplatform.presentation.view import MetricView

__all__ = [
    "COLORS", "GREY", "PALE", "Axis", "Chart", "Mark", "MetricView", "OutcomeWording", "ReportContext",
    "RowLabel", "Table", "format_arm", "format_budget", "format_number", "format_p_value", "format_percent",
]  # fmt: skip
