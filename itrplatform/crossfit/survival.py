"""Times to an event: models of the event and of censoring, and the outcome that they complete.

Time is cut into short steps. With `Q[j]` the expected outcome of a unit that has come through `j` steps, and
`G[j]` its chance of being followed into the next one, the completed outcome is

    Q[0] + sum over the steps j in which it was followed of (M[j] - Q[j]) / G[j]

where `M[j]` is its outcome if the event came in that step, and else `Q[j + 1]`. That is unbiased if either
model is right (Rubin and van der Laan, 2007). With no censoring it is the outcome itself, and with no
features its mean is Kaplan and Meier's. A competing event is a second way for a step to end, with the outcome
of a unit that never has the event. The mean is then Aalen and Johansen's.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.crossfit.models import MIN_OBSERVATION_PROBABILITY, Predict, fit_lines_by_arm, fit_outcome
from itrplatform.errors import ItrError
from itrplatform.learn.model import ArmPredictor, Examples, Model, sample_rows
from itrplatform.study.outcomes import OutcomeKey
from itrplatform.study.sample import Sample
from itrplatform.study.survival import AccruedOutcome, TimeToEvent
from itrplatform.table.encoder import Column, Features

_MAX_STEPS = 80
_MAX_STEPS_WITHOUT_FEATURES = 1_000
_MAX_STEP_CELLS = 1_000_000
_MOST_PERIODS, _EVENTS_A_PERIOD, _FEWEST_EVENTS = 3, 300, 30
_MOST_UNITS, _UNITS_AT_ONCE = 300_000, 8_000


class _Exposure(NamedTuple):
    """For how many steps each unit was at risk of something, and whether it happened in the last of them."""

    steps: Ints
    happened: Flags


@dataclass(frozen=True)
class _Hazard:
    """Each arm's own hazard in every step, scaled by a unit's relative risk in a few longer periods."""

    risk: ArmPredictor | None
    period: Ints
    """Of each step."""
    rates: Floats
    """Steps by arms: the cumulative hazard that a step adds, for each unit of risk."""

    @classmethod
    def fit(cls, model: Model, sample: Sample, exposure: _Exposure, steps: int, seed: int) -> Self:
        stage, (exposed, happened) = sample.stages[0], exposure
        periods = int(np.clip(happened.sum() // _EVENTS_A_PERIOD, 1, min(_MOST_PERIODS, steps)))
        period = np.arange(steps) * periods // steps
        learns = stage.adjustment.columns and happened.sum() >= _FEWEST_EVENTS
        hazard = cls(
            _fit_risk(model, sample, exposure, period, seed) if learns else None, period, np.zeros(0)
        )
        risks = hazard.risks(stage.adjustment.values, stage.arms)[:, np.arange(len(sample)), stage.arm]

        def by_last_step(values: Floats) -> Floats:
            cells = np.bincount(
                exposed * stage.arms + stage.arm, sample.weights * values, (steps + 1) * stage.arms
            )
            return np.asarray(cells.reshape(-1, stage.arms)[1:])

        units, *by_period = (
            by_last_step(each)[::-1].cumsum(axis=0)[::-1] + 1e-300 for each in (np.ones(1), *risks)
        )
        share = np.minimum(by_last_step(1.0 * happened) / units, 1 - 1e-9)
        return cls(
            hazard.risk, period, -np.log1p(-share) * units / np.array(by_period)[period, np.arange(steps)]
        )

    def risks(self, values: Floats, arms: int) -> Floats:
        """Periods by units by arms."""
        periods = range(self.period[-1] + 1)
        if self.risk is None:
            return np.ones((len(periods), len(values), arms))
        chances = [self.risk.predict(np.insert(values, 0, each, axis=1)) for each in periods]
        return np.asarray(-np.log1p(-np.clip(chances, 1e-4, 0.999)))

    def passing(self, values: Floats) -> Floats:
        """The chance of coming through each step: steps by units by arms."""
        return np.asarray(np.exp(-self.risks(values, self.rates.shape[1])[self.period] * self.rates[:, None]))


class CensoredPredictions(NamedTuple):
    """What the model of a censored outcome gives for each unit. Cross-fitting stores it as one matrix."""

    expected: Floats
    """A column for each arm."""
    follow_up_probability: Floats
    completed: Floats

    @classmethod
    def from_matrix(cls, matrix: Floats) -> Self:
        *_, follow_up_probability, completed = matrix.T
        return cls(matrix[:, :-2], follow_up_probability, completed)

    def to_matrix(self) -> Floats:
        return np.column_stack(self)


class _Exposures(NamedTuple):
    """Within a step, censoring comes first, then the event, and then the competing event."""

    censoring: _Exposure
    event: _Exposure
    competing: _Exposure


@dataclass(frozen=True)
class _SurvivalModel:
    ends: Floats
    """The time at which each step ends."""
    event_values: Floats
    """The outcome if the event comes in each step."""
    censoring: _Hazard
    event: _Hazard
    competing: _Hazard | None

    @classmethod
    def fit(cls, model: Model, sample: Sample, training: Flags, seed: int) -> Self:
        rows = np.flatnonzero(training)
        sample = sample.take(rows[sample_rows(len(rows), _MOST_UNITS, seed)])
        outcome = _get_time_to_event(sample)
        max_steps = _MAX_STEPS
        if not sample.stages[0].adjustment.columns:
            max_steps = int(np.clip(_MAX_STEP_CELLS // len(sample), _MAX_STEPS, _MAX_STEPS_WITHOUT_FEATURES))
        ends = _choose_step_ends(outcome, max_steps)
        censoring, event, competing = _compute_exposures(outcome, ends)
        # A step's events are taken to come when they did on average.
        step = event.steps[event.happened] - 1
        weights = sample.weights[event.happened]
        totals = np.bincount(step, weights * outcome.values[event.happened], len(ends))
        event_times = (totals + 1e-9 * ends) / (np.bincount(step, weights, len(ends)) + 1e-9)
        return cls(
            ends,
            outcome.compute_event_value(event_times),
            _Hazard.fit(model, _drop_ignorable_columns(sample), censoring, len(ends), seed),
            _Hazard.fit(model, sample, event, len(ends), seed),
            _Hazard.fit(model, sample, competing, len(ends), seed) if competing.happened.any() else None,
        )

    def predict(self, sample: Sample) -> tuple[CensoredPredictions, Floats]:
        """Return the predictions, and each complete unit's inverse probability of being uncensored."""
        outcome = _get_time_to_event(sample)
        stage = sample.stages[0]
        units = np.arange(len(sample))
        _, event, competing = _compute_exposures(outcome, self.ends)
        passing = self.event.passing(stage.adjustment.values)
        continuing = (
            self.competing.passing(stage.adjustment.values) if self.competing else np.ones(len(self.ends))
        )
        no_event = outcome.value_without_event
        expected = np.full((len(self.ends) + 1, *passing.shape[1:]), no_event)
        for step in reversed(range(len(self.ends))):
            later = no_event + continuing[step] * (expected[step + 1] - no_event)
            expected[step] = self.event_values[step] + passing[step] * (later - self.event_values[step])
        censoring_values = _drop_ignorable_columns(sample).stages[0].adjustment.values
        followed = self.censoring.passing(censoring_values)[:, units, stage.arm].cumprod(axis=0)
        inverse_probability = 1 / np.maximum(followed, MIN_OBSERVATION_PROBABILITY)
        path = expected[:, units, stage.arm]
        steps = np.arange(1, len(self.ends) + 1)[:, None]
        has_ended = event.happened | competing.happened
        final_value = np.where(event.happened, outcome.compute_event_value(outcome.values), no_event)
        after = np.where(has_ended & (steps == event.steps), final_value, path[1:])
        completed = path[0] + ((steps <= event.steps) * (after - path[:-1]) * inverse_probability).sum(axis=0)
        is_complete = has_ended | (event.steps == len(self.ends))
        weights = is_complete * inverse_probability[event.steps - 1, units]
        return CensoredPredictions(expected[0], followed[-1], completed), weights


def fit_survival(model: Model, sample: Sample, training: Flags, seed: int) -> Predict:
    """Fit the main outcome, a time to an event. The predictions are `CensoredPredictions` of utility."""
    survival = _SurvivalModel.fit(model, sample, training, seed)

    def predict(units: Sample) -> CensoredPredictions:
        expected, follow_up_probability, completed = survival.predict(units)[0]
        value = units.outcome_value
        return CensoredPredictions(value * expected, follow_up_probability, value * completed)

    return lambda units, new: _map_batches(lambda batch: predict(batch).to_matrix(), units, new)


def fit_accrual(model: Model, key: OutcomeKey, sample: Sample, training: Flags, seed: int) -> Predict:
    """Fit an amount that grows during follow-up. The predictions are `CensoredPredictions`.

    The amount is a rate by arm times the restricted time, plus a remainder. The time is completed as above,
    and the remainder by weighting the complete units (Bang and Tsiatis, 2000).
    """
    outcome = sample.outcomes[key]
    assert isinstance(outcome, AccruedOutcome)
    sample = replace(sample, outcomes={None: outcome.follow_up.to_duration()})
    survival = _SurvivalModel.fit(model, sample, training, seed)

    def predict_time(units: Sample) -> Floats:
        predictions, weights = survival.predict(units)
        return np.column_stack([weights, predictions.to_matrix()])

    stage = sample.stages[0]
    units = np.arange(len(sample))
    matrix = _map_batches(predict_time, sample, units)
    time = CensoredPredictions.from_matrix(matrix[:, 1:])
    is_complete = matrix[:, 0] > 0
    is_usable = is_complete & ~np.isnan(outcome.values)
    counts = [np.bincount(stage.arm, training & each, stage.arms) for each in (is_complete, is_usable)]
    if counts[1].min() < 2:
        raise ItrError(
            f"Some arm has under two uncensored units with a value of {outcome.name!r}. Shorten the horizon."
        )
    weights = is_usable * matrix[:, 0] * (counts[0] / counts[1])[stage.arm]
    restricted_time = np.minimum(outcome.follow_up.values, outcome.follow_up.horizon)
    amount = np.nan_to_num(outcome.values)
    rates = fit_lines_by_arm(amount, [restricted_time], stage.arm, training * weights * sample.weights)[:, 1]
    remainder = amount - rates[stage.arm] * restricted_time
    weighted = replace(sample, weights=sample.weights * weights)
    expected = fit_outcome(model, 0, remainder, weighted, training & is_usable, seed, apart=True)(
        sample, units
    )
    own = expected[units, stage.arm]
    predictions = CensoredPredictions(
        expected + rates * time.expected,
        time.follow_up_probability,
        own + weights * (remainder - own) + rates[stage.arm] * time.completed,
    ).to_matrix()
    return lambda _, new: predictions[new]


def _map_batches(function: Callable[[Sample], Floats], sample: Sample, rows: Ints) -> Floats:
    batches = np.array_split(rows, len(rows) // _UNITS_AT_ONCE + 1)
    return np.concatenate([function(sample.take(batch)) for batch in batches])


def _get_time_to_event(sample: Sample) -> TimeToEvent:
    outcome = sample.outcomes[None]
    assert isinstance(outcome, TimeToEvent)
    return outcome


def _drop_ignorable_columns(sample: Sample) -> Sample:
    ignorable = _get_time_to_event(sample).ignorable_columns
    adjustment = sample.stages[0].adjustment
    kept = [index for index, each in enumerate(adjustment.columns) if each.name not in ignorable]
    if len(kept) == len(adjustment.columns):
        return sample
    features = Features(adjustment.values[:, kept], tuple(adjustment.columns[index] for index in kept))
    return replace(sample, stages=(replace(sample.stages[0], adjustment=features),))


def _choose_step_ends(outcome: TimeToEvent, max_steps: int) -> Floats:
    """Return every distinct time or, of too many, their quantiles. A heavily tied time is its own step."""
    times = np.minimum(outcome.values, outcome.horizon)
    distinct = np.union1d(times, [outcome.horizon])
    if len(distinct) <= max_steps + 1:
        return distinct
    quantiles = np.quantile(
        times[times < outcome.horizon], np.arange(1, max_steps) / max_steps, method="lower"
    )
    has_ended = (outcome.has_event | outcome.has_competing_event) & (outcome.values <= outcome.horizon)
    event_times, counts = np.unique(times[has_ended], return_counts=True)
    tied = distinct.searchsorted(event_times[counts > max(counts.sum() / max_steps, 1)])
    return np.unique(
        np.concatenate([quantiles, distinct[tied], distinct[(tied - 1).clip(0)], [outcome.horizon]])
    )


def _compute_exposures(outcome: TimeToEvent, ends: Floats) -> _Exposures:
    """A censored unit counts as followed to the nearest end of a step, so that rounding errors cancel."""
    time = outcome.values
    has_event = outcome.has_event & (time <= ends[-1])
    has_competing_event = outcome.has_competing_event & (time <= ends[-1])
    has_ended = has_event | has_competing_event
    middles = (np.append(0.0, ends[:-1]) + ends) / 2
    passed = np.where(has_ended, ends.searchsorted(time), middles.searchsorted(time, side="right"))
    return _Exposures(
        censoring=_Exposure(np.minimum(passed + 1, len(ends)), ~has_ended & (passed < len(ends))),
        event=_Exposure(passed + has_ended, has_event),
        competing=_Exposure(passed + has_competing_event, has_competing_event),
    )


def _fit_risk(model: Model, sample: Sample, exposure: _Exposure, period: Ints, seed: int) -> ArmPredictor:
    """The chance that it happens within a period, from a row for each period that a unit entered."""
    stage, lengths = sample.stages[0], np.bincount(period)
    part = (exposure.steps[:, None] - (lengths.cumsum() - lengths)) / lengths
    unit, when = np.nonzero(part > 0)
    happened = exposure.happened[unit] & (part[unit, when] <= 1)
    features = Features(
        np.insert(stage.adjustment.values[unit], 0, when, axis=1),
        (Column(name="(period)"), *stage.adjustment.columns),
    )
    weights = sample.weights[unit] * np.where(happened, 1.0, np.minimum(part[unit, when], 1.0))
    examples = Examples(
        features, 1.0 * happened, weights, None if sample.clusters is None else sample.clusters[unit]
    )
    return model.fit_by_arm(examples, stage.arm[unit], stage.arms, seed)
