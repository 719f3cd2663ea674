"""Fits each kind of nuisance model on some units of a sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from itrplatform import defaults
from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.errors import ItrError
from itrplatform.learn.model import Assignments, Examples, Model, PropensityModel, PropensityPredictor
from itrplatform.study.design import check_positivity
from itrplatform.study.missingness import list_auxiliary_outcomes
from itrplatform.study.outcomes import OutcomeKey
from itrplatform.study.sample import Sample, StageSample
from itrplatform.table.encoder import Column, Features

MIN_OBSERVATION_PROBABILITY = 0.02
_MOST_ROWS_OF_AN_ARM = 1_000_000
_MOST_IN_A_TRIAL = 100_000
"""More rows no longer narrow an interval, and an outcome model's error never biases a trial."""
_ROWS_AT_ONCE = 200_000
_MIN_UNITS_FOR_OWN_MODEL = 50

type Predict = Callable[[Sample, Ints], Floats]
"""A fitted nuisance model. It gives a row for each of some units of a sample."""
type Nuisance = Callable[[Sample, Flags, int], Predict]
"""Fits a model on the flagged units of a sample, with a seed."""


def fit_outcome(
    model: Model, number: int, target: Floats, sample: Sample, training: Flags, seed: int, apart: bool = False
) -> Predict:
    """The mean of `target` under each arm of stage `number`.

    With `apart`, each arm has a model of its own.
    """
    stage = sample.stages[number]
    most = _MOST_IN_A_TRIAL if sample.design.by_lottery else _MOST_ROWS_OF_AN_ARM
    rows = _at_most_per_arm(np.flatnonzero(training & stage.uncensored & (stage.arm >= 0)), stage, most, seed)
    own, weights = target[rows], sample.weights[rows]
    # An arm that is closed may have no units. It borrows another's predictions, which nothing uses.
    column = np.maximum((np.bincount(stage.arm[rows], minlength=stage.arms) > 0).cumsum() - 1, 0)
    arm = column.astype(stage.arm.dtype)[stage.arm[rows]]
    if not stage.adjustment.columns or np.ptp(own) == 0:
        means = np.bincount(arm, weights * own) / np.bincount(arm, weights)
        return lambda _, new: np.tile(means[column], (len(new), 1))
    # Any two values become 0 and 1, so that shifting or negating the outcome changes nothing.
    low, high = two_values(own) or (0.0, 1.0)
    clusters = None if sample.clusters is None else sample.clusters[rows]
    examples = Examples(stage.adjustment.take(rows), (own - low) / (high - low), weights, clusters)
    predictor = (Model if apart else type(model)).fit_by_arm(model, examples, arm, int(column[-1]) + 1, seed)
    # Single precision saves memory, but would round away an outcome that varies little beside its mean.
    precision = stage.adjustment.values.dtype if np.abs(own).max() < 1e3 * own.std() else float

    def predict(units: Sample, new: Ints) -> Floats:
        values, batches = (
            units.stages[number].adjustment.values,
            np.array_split(new, len(new) // _ROWS_AT_ONCE + 1),
        )
        expected = np.concatenate([np.asarray(predictor.predict(values[each]), float) for each in batches])
        if not np.isfinite(expected).all():
            raise ItrError(f"The outcome model {model.name!r} predicted values that are not finite.")
        return np.asarray(low + (high - low) * expected[:, column], precision)

    return predict


def fit_propensity(
    model: PropensityModel, number: int, sample: Sample, training: Flags, seed: int
) -> Predict:
    """The probability of each arm of stage `number`."""
    fitted = model.fit(_assignments(sample, number).take(training & (sample.stages[number].arm >= 0)), seed)
    return lambda units, new: _checked_probabilities(model, fitted, _assignments(units, number).take(new))


def fit_dropout(model: PropensityModel, number: int, sample: Sample, training: Flags, seed: int) -> Predict:
    """Fit the probability of staying in the study after stage `number`, which is not the last.

    A second column has the probability of showing the next stage's history, as some do before they leave.
    """
    stage, after = sample.stages[number : number + 2]
    fit = partial(_fit_probability, model, sample, training, seed)
    is_due = (after.arm >= 0) | (after.history_seen & ~after.at_risk)
    seen = fit(after.history_seen, _get_history(stage), stage.at_risk)
    probabilities = np.column_stack([seen * fit(after.at_risk, after.adjustment, is_due), seen])
    return lambda _, new: probabilities[new]


def fit_observation(
    model: PropensityModel, key: OutcomeKey, sample: Sample, training: Flags, seed: int
) -> Predict:
    """Fit the probability that the outcome `key` is recorded, given the history and the complete outcomes."""
    stage = sample.for_outcome(key).stages[-1]
    history = _get_history(stage)
    auxiliaries = list_auxiliary_outcomes(sample, key)
    columns = (Column(name=f"(outcome {index})") for index in range(len(auxiliaries)))
    history = Features(np.column_stack([history.values, *auxiliaries]), (*history.columns, *columns))
    fit = partial(_fit_probability, model, sample, training, seed, stage.uncensored, history)
    # An arm with enough missing and observed units gets its own model. The others share one.
    counts = [
        np.bincount(stage.arm + 1, training & stage.at_risk & each)
        for each in (stage.uncensored, ~stage.uncensored)
    ]
    has_own_model = np.minimum(*counts) >= _MIN_UNITS_FOR_OWN_MODEL
    group = np.where(has_own_model[stage.arm + 1], stage.arm + 1, -1)
    probability = np.prod(
        [fit(stage.at_risk & (group == each)) for each in np.unique(group[stage.at_risk])], axis=0
    )
    odds = 1 / np.maximum(probability, MIN_OBSERVATION_PROBABILITY) - 1
    # The odds are scaled so that the observed units of each arm represent exactly its missing ones.
    weights = sample.weights * (training & stage.at_risk)
    totals = [
        np.bincount(stage.arm + 1, weights * each, stage.arms + 1)
        for each in (~stage.uncensored, stage.uncensored * odds)
    ]
    scale = np.divide(totals[0], totals[1], out=np.zeros(stage.arms + 1), where=totals[1] > 0)
    stabilized = 1 / (1 + odds * scale[stage.arm + 1])
    return lambda _, new: stabilized[new, None]


def _get_history(stage: StageSample) -> Features:
    """Return the stage's adjustment columns, followed by its arm."""
    received = Column(name="arm", kind="category", levels=tuple(map(str, range(stage.arms + 1))))
    values = np.column_stack([stage.adjustment.values, stage.arm + 1.0]).astype(float)
    return Features(values, (*stage.adjustment.columns, received))


def _fit_probability(
    model: PropensityModel,
    sample: Sample,
    training: Flags,
    seed: int,
    event: Flags,
    history: Features,
    at_risk: Flags,
) -> Floats:
    """Return each unit's probability of `event` given its `history`; 1 unless it is `at_risk`."""
    share = event[training & at_risk].mean() if (training & at_risk).any() else 1.0
    if share in (0, 1):
        return np.ones(len(sample))
    overall = np.broadcast_to([1 - share, share], (len(sample), 2))
    units = Assignments(history, event.astype(int), overall, sample.weights, sample.clusters)
    estimated = _checked_probabilities(model, model.fit(units.take(training & at_risk), seed), units)
    return np.where(at_risk, estimated[:, 1], 1.0)


def fit_lines_by_arm(target: Floats, predictors: Sequence[Floats], arm: Ints, weights: Floats) -> Floats:
    """Return a row for each arm: the intercept and slopes of a weighted least-squares fit of `target`."""
    matrix = np.column_stack(predictors)
    lines = np.zeros((arm.max() + 1, 1 + len(predictors)))
    for index in np.unique(arm[(weights > 0) & (arm >= 0)]):
        rows = (arm == index) & (weights > 0)
        means = np.average(matrix[rows], axis=0, weights=weights[rows])
        mean = np.average(target[rows], weights=weights[rows])
        root = np.sqrt(weights[rows])
        centred = (matrix[rows] - means) * (np.ptp(matrix[rows], axis=0) > 0)
        slopes = np.linalg.lstsq(root[:, None] * centred, root * (target[rows] - mean))[0]
        lines[index] = [mean - means @ slopes, *slopes]
    return lines


def two_values(target: Floats) -> tuple[float, float] | None:
    """The low and high value of a target that has exactly two."""
    low, high = float(target.min()), float(target.max())
    return (low, high) if low < high and np.all((target == low) | (target == high)) else None


def _assignments(sample: Sample, number: int) -> Assignments:
    stage = sample.stages[number]
    return Assignments(stage.adjustment, stage.arm, stage.probabilities, sample.weights, sample.clusters)


def with_known_probabilities(sample: Sample, models: Sequence[PropensityModel], seed: int) -> Sample:
    """The sample, with the probabilities of each model that knows them in place of the design's."""
    stages = list(sample.stages)
    for number, (stage, model) in enumerate(zip(sample.stages, models, strict=True)):
        if model.estimated or model.name == defaults.KNOWN_PROPENSITY:
            continue
        deciding, known = stage.arm >= 0, np.array(stage.probabilities)
        known[deciding] = fit_propensity(model, number, sample, deciding, seed)(
            sample, np.flatnonzero(deciding)
        )
        problem = f"has probability 0 under {model.name!r} for some units. Correct it, or use `allowed`."
        check_positivity(known, stage.arm, stage.allowed, stage.schema.arms, lambda _: problem)  # noqa: B023
        stages[number] = replace(stage, probabilities=known, stated=True)
    return replace(sample, stages=tuple(stages))


def _checked_probabilities(model: PropensityModel, fitted: PropensityPredictor, new: Assignments) -> Floats:
    estimated = np.asarray(fitted.probabilities(new), float)
    shaped = estimated.shape == new.design.shape
    if not (shaped and (estimated >= 0).all() and np.allclose(estimated.sum(axis=1), 1, atol=1e-3)):
        raise ItrError(
            f"The propensity model {model.name!r} must give an array of shape {new.design.shape} "
            "whose rows sum to 1, with no negative entry."
        )
    return estimated


def _at_most_per_arm(rows: Ints, stage: StageSample, most: int, seed: int) -> Ints:
    counts = np.bincount(stage.arm[rows])
    if counts.max() <= most:
        return rows
    draws = np.random.default_rng(seed).random(len(rows))
    return rows[draws * counts[stage.arm[rows]] < most]
