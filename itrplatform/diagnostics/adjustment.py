"""Finding a feature that the arm changed. Adjusting for one removes part of the effect, or invents one.

The adjusted effect is the raw one less the imbalance, between the arms, of what the features predict. Under
a lottery that imbalance is chance, of a size that the design tells.
"""

import numpy as np
from scipy.special import stdtr

from itrplatform.arrays import Floats, Ints, runs
from itrplatform.scores.scorer import Step
from itrplatform.table.encoder import Features

_BINS = 10
_ROWS_AT_ONCE = 100_000


def shift_sums(step: Step, centre: Floats) -> Floats:
    """For each arm but the control, the sums that `shift_test` needs. Those of several partitions add up.

    `centre` is about the mean prediction for each arm, and the same in all partitions.
    """
    sample, sums = step.scorer.sample, []
    propensity = step.scorer.nuisances.propensity(step.number)
    for arm in range(1, step.stage.arms):
        rows = _compared(step, arm, propensity)
        terms, errors, by_design = np.empty(len(rows)), np.empty(len(rows)), 0.0
        for batch in runs(len(rows), _ROWS_AT_ONCE):
            own = rows[batch]
            weights, predicted, inverse, chance = _contrast(step, arm, centre, propensity, own)
            residuals = np.nan_to_num(step.uncensored[own, None] - step.expected[own][:, [arm, 0]])
            terms[batch] = weights * (((1 - inverse) * predicted) @ [1, -1])
            errors[batch] = weights * ((inverse * residuals) @ [1, -1])
            by_design += float(
                weights**2 @ ((predicted**2 / chance).sum(axis=1) - (predicted @ [1, -1]) ** 2)
            )
        if sample.clusters is not None:
            terms, errors = np.array([np.bincount(sample.clusters[rows], each) for each in (terms, errors)])
        total = sample.weights[rows].sum()
        sums.append([total, terms.sum(), terms @ terms, by_design, errors @ errors, np.count_nonzero(terms)])
    return np.array(sums)


def shift_test(sums: Floats, tests: int) -> tuple[float, float, float]:
    """How far adjusting moves an effect, its p-value among `tests`, and the effect's standard error."""
    total, shift, squares, by_design, errors, draws = sums
    # A small arm may by luck lack the largest predictions. The design's own variance does not.
    if (variance := max(squares, by_design)) <= 0:
        return 0.0, 1.0, 0.0
    p_value = 2 * tests * stdtr(max(draws, 1), -abs(shift) / np.sqrt(variance))
    return shift / total, min(p_value, 1.0), np.sqrt(errors) / total


def likeliest_cause(step: Step, arm: int, shift: float, features: Features) -> str:
    """The feature whose own part of the predictions gives the largest shift in the same direction."""
    propensity = step.scorer.nuisances.propensity(step.number)
    rows = _compared(step, arm, propensity)
    weights, predicted, inverse, _ = _contrast(step, arm, mean_prediction(step), propensity, rows)
    imbalance = weights[:, None] * (1 - inverse) * [1, -1]

    def shift_from(position: int) -> float:
        values = features.values[rows, position]
        # Categories and common values, such as the 0 of a count, get bins of their own.
        quantiles = np.nanquantile(np.append(values, 0), np.linspace(0, 1, _BINS))
        edges = np.unique(values if features.columns[position].categorical else quantiles)
        bins = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
        sizes = np.bincount(bins) + _BINS  # shrinks the means of small bins, which only repeat the rows
        explained = np.column_stack([(np.bincount(bins, each) / sizes)[bins] for each in predicted.T])
        return float(shift * (imbalance * explained).sum())

    return features.columns[max(range(len(features.columns)), key=shift_from)].name


def mean_prediction(step: Step) -> Floats:
    weights = step.scorer.sample.weights * (rows := step.stage.arm >= 0)
    return np.array([weights @ np.where(rows, each, 0.0) for each in step.expected.T]) / weights.sum()


def _compared(step: Step, arm: int, propensity: Floats) -> Ints:
    """The units that had a chance of both the arm and the control."""
    return np.flatnonzero((step.stage.arm >= 0) & (propensity[:, arm] > 0) & (propensity[:, 0] > 0))


def _contrast(
    step: Step, arm: int, centre: Floats, propensity: Floats, rows: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """Some units' weights. Then, for the arm and the control in turn: the centred predictions, the inverse
    probability if it was received, and the probability.
    """
    pair = [arm, 0]
    chance = propensity[rows][:, pair]
    inverse = (step.stage.arm[rows, None] == pair) / chance
    return step.scorer.sample.weights[rows], step.expected[rows][:, pair] - centre[pair], inverse, chance
