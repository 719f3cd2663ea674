"""Outcomes that are censored when follow-up ends: a time to an event, and what was spent until then."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from itrplatform.arrays import Flags, Floats, Ints, Rows
from itrplatform.errors import ItrError
from itrplatform.study.enrolment import Enrolment
from itrplatform.study.outcomes import Outcome, RecordedColumn
from itrplatform.study.periods import PERIOD_COLUMN, read_time
from itrplatform.study.spec import StudySpec
from itrplatform.table.columns import describe_rows, read_filled, read_flags, read_numbers

_MIN_FOLLOW_UP_PROBABILITY = 0.05
_CALENDAR_TREND_ALPHA = 0.002
_MAX_UNFOLLOWED_SHARE = 0.03
_MAX_LATE_SPEND_CORRELATION = 0.3
_MIN_LATE_UNITS = 100


@dataclass(frozen=True, kw_only=True)
class TimeToEvent(Outcome):
    """`values` is the time at which each unit had an event, or was last seen without one."""

    event_name: str
    has_event: Flags
    has_competing_event: Flags
    horizon: float
    measure: str
    ignorable_columns: tuple[str, ...] = ()
    """Adjustment columns that the censoring model omits. See `_find_ignorable_columns`."""

    incomplete_wording: ClassVar[str] = "censored before the horizon"

    @classmethod
    def prepare_table(cls, table: pd.DataFrame, spec: StudySpec) -> pd.DataFrame:
        """Reject a status with no time. With missing="weight", a unit with neither is censored at time 0."""
        assert spec.event
        for name in {spec.event, spec.competing_event} & set(spec.guardrail_columns.values()):
            raise ItrError(
                f"The guardrail {name!r} is censored when follow-up ends, so its mean would be biased. "
                "Remove it, and estimate its incidence in a study that has it as the `event`."
            )
        is_missing = np.isnan(read_numbers(table[spec.outcome]))
        if not is_missing.any():
            return table
        has_status = is_missing & read_filled(table[spec.event])
        if has_status.any() or spec.missing == "refuse":
            rows = describe_rows(table.index, has_status if has_status.any() else is_missing)
            raise ItrError(
                f"The time {spec.outcome!r} is missing in {rows}. For a unit without the event, give the "
                "follow-up time at which it was last seen, or 0 if it was never followed. Removing such "
                "rows would bias the result."
            )
        if spec.missing == "drop":
            return table
        names = filter(None, [spec.outcome, spec.event, spec.competing_event])
        return table.assign(**{name: np.where(is_missing, 0.0, read_numbers(table[name])) for name in names})

    @classmethod
    def from_enrolment(cls, enrolment: Enrolment, spec: StudySpec) -> Self:
        assert spec.event and spec.horizon
        frame = enrolment.frame
        time = enrolment.outcome
        if (time < 0).any():
            rows = describe_rows(frame.index, time < 0)
            raise ItrError(f"The time {spec.outcome!r} is negative in {rows}. Count it from the assignment.")
        has_event = _read_event(frame[spec.event])
        has_competing_event = np.zeros(len(time), bool)
        if spec.competing_event:
            has_competing_event = _read_event(frame[spec.competing_event])
        if (has_both := has_event & has_competing_event).any():
            raise ItrError(
                f"Both {spec.event!r} and {spec.competing_event!r} are true in "
                f"{describe_rows(frame.index, has_both)}. Mark only the event that came first, with its time."
            )
        outcome = cls(
            spec.outcome,
            time,
            event_name=spec.event,
            has_event=has_event,
            has_competing_event=has_competing_event,
            horizon=spec.horizon,
            measure=spec.measure,
        )
        return replace(outcome, ignorable_columns=_find_ignorable_columns(outcome, enrolment, spec))

    def validate(self, enrolment: Enrolment) -> None:
        """Reject a horizon that almost no unit of some arm was followed to, or that precedes every event."""
        stage = enrolment.stages[0]
        has_ended = self.has_event | self.has_competing_event
        for arm, label in enumerate(stage.arms):
            is_in_arm = stage.arm == arm
            times, index = np.unique(self.values[is_in_arm], return_inverse=True)
            censored_counts = np.bincount(index, ~has_ended[is_in_arm])
            event_counts = np.bincount(index, has_ended[is_in_arm])
            at_risk = np.cumsum((censored_counts + event_counts)[::-1])[::-1] - event_counts
            followed = np.cumprod(1 - censored_counts / np.maximum(at_risk, 1))
            max_horizon = times[followed < _MIN_FOLLOW_UP_PROBABILITY].min(initial=np.inf)
            if self.horizon > max_horizon:
                raise ItrError(
                    f"The horizon, {self.horizon:g}, is past the follow-up: in arm {label!r}, hardly any "
                    f"unit was followed beyond {max_horizon:g}. Give a horizon of at most that, in the "
                    "outcome's units."
                )
        if not (self.has_event & (self.values <= self.horizon)).any():
            raise ItrError(
                f"No unit had the event by the horizon, {self.horizon:g}. Check `event`, or look further."
            )

    def build_spend(self, name: str, values: Floats) -> Outcome:
        is_late = (self.values > self.horizon) & (values > 0)
        late = pd.DataFrame({"spend": values[is_late], "time": self.values[is_late]})
        if len(late) >= _MIN_LATE_UNITS and late.corr("spearman").spend["time"] > _MAX_LATE_SPEND_CORRELATION:
            raise ItrError(
                f"The spend {name!r} keeps growing after the horizon, {self.horizon:g}, but its benefit is "
                "counted only up to then. Give `spent` what each unit cost up to the horizon."
            )
        return AccruedOutcome(name, np.where(self.is_complete, values, np.nan_to_num(values)), follow_up=self)

    @property
    def is_complete(self) -> Flags:
        return self.has_event | self.has_competing_event | (self.values >= self.horizon)

    @property
    def is_probability(self) -> bool:
        return self.measure == "survival"

    @property
    def value_without_event(self) -> float:
        """The outcome of a unit that does not have the event by the horizon."""
        return self.horizon if self.measure == "mean_time" else 1.0

    def to_duration(self) -> Self:
        """Return the restricted mean time until either kind of event."""
        has_ended = self.has_event | self.has_competing_event
        return replace(
            self, measure="mean_time", has_event=has_ended, has_competing_event=np.zeros_like(has_ended)
        )

    def compute_event_value(self, time: Floats) -> Floats:
        """Return the outcome of units whose event came at `time`, no later than the horizon."""
        return time if self.measure == "mean_time" else np.zeros_like(time)

    def list_columns(self) -> Iterator[RecordedColumn]:
        # The enrolment date may determine the time of a censored unit.
        yield RecordedColumn(self.name, self.values, self.has_event)
        status = np.where(self.has_competing_event, -1.0, self.has_event)
        yield RecordedColumn(self.event_name, status, ~self.has_competing_event)


@dataclass(frozen=True, kw_only=True)
class AccruedOutcome(Outcome):
    """An amount that may grow until the event or the horizon, so a censored unit's value is partial."""

    follow_up: TimeToEvent

    @property
    def is_complete(self) -> Flags:
        return super().is_complete & self.follow_up.is_complete

    @property
    def is_observed(self) -> Flags:
        return np.ones(len(self.values), bool)

    def take(self, rows: Rows) -> Self:
        return replace(super().take(rows), follow_up=self.follow_up.take(rows))


def get_outcome_type(spec: StudySpec) -> type[Outcome]:
    """Return the type of the main outcome of `spec`."""
    return TimeToEvent if spec.event else Outcome


def _read_event(column: pd.Series) -> Flags:
    try:
        return read_flags(column)
    except ItrError as error:
        raise ItrError(
            f"{error} If the column also codes another event after which this one cannot occur, such as "
            "death, give that its own true/false column as `competing_event`. Do not code it as censoring."
        ) from None


def _find_ignorable_columns(outcome: TimeToEvent, enrolment: Enrolment, spec: StudySpec) -> tuple[str, ...]:
    """Return the calendar columns, unless the event's hazard is shown to depend on the date of entry.

    If follow-up ends on one date, late units have no probability of reaching the horizon given that date.
    Earlier units can represent them only if the hazard is stable.
    """
    stage = spec.decisions[0]
    if not spec.time or spec.time in (*stage.features, *stage.confounders):
        return ()
    entry = read_time(enrolment.frame[spec.time])
    z_score = _compute_trend_z_score(outcome, pd.Series(entry).rank().to_numpy(), enrolment.stages[0].arm)
    if abs(z_score) < -ndtri(_CALENDAR_TREND_ALPHA / 2):
        return spec.time, PERIOD_COLUMN
    followed = np.flatnonzero(outcome.values >= outcome.horizon)
    if len(followed):
        last = followed[entry[followed].argmax()]
        is_late = entry > entry[last]
        if np.mean(is_late & ~outcome.is_complete) > _MAX_UNFOLLOWED_SHARE:
            raise ItrError(
                f"The rate of {spec.event!r} changes over {spec.time!r}, and the {is_late.mean():.0%} of "
                f"units assigned after {enrolment.frame[spec.time].iloc[last]} were never followed to the "
                f"horizon, {outcome.horizon:g}. Earlier units cannot represent them. Shorten the horizon, "
                "or keep only the units assigned until then."
            )
    return ()


def _compute_trend_z_score(outcome: TimeToEvent, covariate: Floats, arm: Ints) -> float:
    """Return the log-rank test for a trend in `covariate`, stratified by `arm`."""
    score = 0.0
    variance = 0.0
    has_event = outcome.has_event & (outcome.values <= outcome.horizon)
    for each in np.unique(arm):
        rows = arm == each
        index = np.unique(outcome.values[rows], return_inverse=True)[1]
        count, total, squares = (
            np.cumsum(np.bincount(index, covariate[rows] ** power)[::-1])[::-1] for power in range(3)
        )
        event_counts = np.bincount(index, has_event[rows])
        score += covariate[rows] @ has_event[rows] - event_counts @ (total / count)
        variance += event_counts @ (squares / count - (total / count) ** 2)
    return score / np.sqrt(variance) if variance > 0 else 0.0
