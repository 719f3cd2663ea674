"""The unit and wording of each type of outcome."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class OutcomeWording:
    """Names a numeric or binary outcome. Other outcome types are subclasses.

    Attributes
    ----------
    column
        The outcome's column.
    value
        The study's `value`, if it has one. Gains are then in money.
    minimize
        Whether lower is better.
    """

    column: str
    value: float | str | None = None
    minimize: bool = False

    @property
    def label(self) -> str:
        """The quantity that the arms are compared on, for an axis or a heading."""
        return self.column

    @property
    def phrase(self) -> str:
        """The same quantity, for a sentence."""
        return repr(self.column)

    @property
    def utility_label(self) -> str:
        """The unit of policy values and gains, for an axis or a heading."""
        return "net value" if self.value else self.label

    @property
    def gain_verb(self) -> str:
        """The verb before a gain."""
        return "saves" if self.minimize else "gains"

    @property
    def total_unit(self) -> str:
        """The words that follow a gain that is summed over the population."""
        return f"in {self.column!r}"


@dataclass(frozen=True, kw_only=True)
class _RestrictedMeanTimeWording(OutcomeWording):
    event: str
    horizon: float

    @property
    def label(self) -> str:
        return f"{self.column} without {self.event}, up to {self.horizon:g}"

    @property
    def phrase(self) -> str:
        return f"mean {self.column!r} without {self.event!r} up to {self.horizon:g}"

    @property
    def total_unit(self) -> str:
        return f"{self.column!r} without {self.event!r}"


@dataclass(frozen=True, kw_only=True)
class _SurvivalProbabilityWording(OutcomeWording):
    event: str
    horizon: float

    @property
    def label(self) -> str:
        return f"probability of no {self.event} by time {self.horizon:g}"

    @property
    def phrase(self) -> str:
        return f"the probability of no {self.event!r} by {self.horizon:g} {self.column!r}"

    @property
    def gain_verb(self) -> str:
        return "gains"

    @property
    def total_unit(self) -> str:
        status = repr(self.event) if self.minimize else f"no {self.event!r}"
        return f"units with {status} by {self.horizon:g} {self.column!r}"


def build_outcome_wording(settings: Mapping[str, Any]) -> OutcomeWording:
    """Return the wording for the outcome of a result's `settings`."""
    arguments = (str(settings["outcome"]), settings.get("value"), bool(settings.get("minimize")))
    if not settings.get("event"):
        return OutcomeWording(*arguments)
    is_probability = settings.get("measure") == "survival"
    wording_type = _SurvivalProbabilityWording if is_probability else _RestrictedMeanTimeWording
    return wording_type(*arguments, event=settings["event"], horizon=settings["horizon"])
