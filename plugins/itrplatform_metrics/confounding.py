"""How much unmeasured confounding an observational estimate could stand, and how strong measured columns are.

The bias is bounded by the residuals' mean square times that of the weights which balance the arms (the Riesz
representer). `docs/methods.md` has the formulas.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from itrplatform import (
    ByArm,
    Column,
    Confounding,
    Estimate,
    Estimates,
    Floats,
    HeldOutDecision,
    ItrError,
    JobTraits,
    Joint,
    Label,
    Metric,
    Quantity,
    Row,
    Scores,
    sample_rows,
)
from itrplatform_metrics.additive import AdditiveFit
from itrplatform_metrics.confounding_view import SensitivityView
from itrplatform_metrics.views import UnlistedView

_MOST_UNITS, _REPORTED = 20_000, 3


class _Squares(NamedTuple):
    """Each unit's part in the mean square of each arm's weights."""

    debiased: Floats
    plain: Floats


class Sensitivity(Metric):
    """For each average effect: the strength of confounding that would bring it, or its bound, to 0."""

    name = "sensitivity"
    view = SensitivityView()
    title = "Robustness of the effect"
    meaning = (
        "The share of what is left of both outcome and treatment that a confounder must explain to erase it."
    )
    scope = "study"

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return not (job.is_randomized or job.is_regime)

    def measure(self, held_out: HeldOutDecision) -> Iterator[Joint]:
        units, scores = held_out.units, held_out.scores
        noise, squares = _mean_squares(held_out)
        for arm, effect in enumerate(units.effects.T, start=1):
            if (may := scores.allowed[:, arm]).any():
                reach = units.mean(may)
                weights = [units.mean(may * (each[:, arm] + each[:, 0])) / reach / reach for each in squares]
                conclude = partial(_conclude, scores, scores.arms[arm], scores.arms[0], 1.0, False)
                yield Joint([units.mean(may * effect) / reach, noise, *weights], conclude)


class GainSensitivity(Metric):
    """The same for a policy's gain over each one-for-all choice. Where there is no gain, it is 0."""

    name = "gain_sensitivity"
    view = UnlistedView()
    supports_constant_policies = True
    title = "Robustness of the gain"
    meaning = Sensitivity.meaning
    budgets = "also"

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return not (job.is_randomized or job.is_regime)

    def measure(self, held_out: HeldOutDecision) -> Iterator[Joint]:
        units, scores = held_out.units, held_out.scores
        noise, squares = _mean_squares(held_out)
        allowed = units.take(scores.allowed)
        for arm, label in enumerate(scores.arms):
            gain = held_out.value() - held_out.one_for_all(units.utility, arm)
            reach = units.treated.mean(arm).value
            share = allowed[:, arm] * (
                held_out.one_for_all(units.treated, arm).value / reach if reach else 0.0
            )
            rival = np.zeros(allowed.shape)
            rival[:, arm] = share
            rival[:, 0] = 1 - share
            # Under the policy's arm, each arm's weight is scaled by the difference of the two rules' chances.
            by_arm = (each * (1 - 2 * rival) + np.vecdot(rival**2, each)[:, None] for each in squares)
            weights = [held_out.under(ByArm(units, each)) for each in by_arm]
            yield Joint(
                [gain, noise, *weights],
                partial(
                    _conclude, scores, label, label, float(np.sqrt(np.mean(np.square(units.worth)))), True
                ),
            )


class ConfounderStrength(Metric):
    """The shares of the outcome and of the treatment that the strongest columns explain beyond the others.

    They come from additive curves through the fitted outcomes and weights, so a column that acts only in
    interaction with others looks weaker than it is.
    """

    name = "confounder_strength"
    view = UnlistedView()
    direction = "none"
    title = "Strength as a confounder"
    scope = "study"

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return not (job.is_randomized or job.is_regime)

    def measure(self, held_out: HeldOutDecision) -> list[Joint]:
        scores, stage = held_out.scores, held_out.scores.stages[0]
        if not (columns := stage.adjustment.columns):
            return []
        residuals, tilt = _residuals(scores), 1.0 if scores.target_weights is None else scores.target_weights
        rows = np.arange(len(residuals))[sample_rows(len(residuals), _MOST_UNITS, scores.seed)]
        arm, sampling = stage.arm[rows], (scores.weights / tilt)[rows]
        balancing = (tilt / stage.propensity[np.arange(len(residuals)), stage.arm])[rows]
        fitted = np.column_stack([np.asarray(scores.expected)[rows, arm], balancing])
        lost = np.zeros((len(columns), 2))
        for own in (arm == each for each in np.unique(arm)):
            fit = AdditiveFit(stage.adjustment.take(rows[own]), sampling[own], fitted[own])
            left = fit.residuals(fitted[own]) ** 2
            without = fit.residuals_without(dict.fromkeys(fit.columns, fitted[own])) if fit.columns else []
            for at, more in zip(fit.columns, without, strict=True):
                lost[at] += sampling[own] @ (more**2 - left)
        totals = np.array([sampling @ residuals[rows] ** 2, sampling @ balancing**2])
        shares = np.clip(lost / np.maximum(totals, 1e-300), 0, 0.99)
        return [Joint(list(map(Quantity, shares.ravel())), partial(_strongest, columns))]


def _residuals(scores: Scores) -> Floats:
    if scores.expected is None:
        raise ItrError("It needs an outcome model.")
    stage = scores.stages[0]
    residuals = np.nan_to_num(scores.outcome - scores.expected[np.arange(len(stage.arm)), stage.arm])
    return np.asarray(residuals * np.sqrt(stage.censoring_weight))


def _mean_squares(held_out: HeldOutDecision) -> tuple[Quantity, _Squares]:
    """That of the residuals, and those of the weights."""
    units, scores, stage = held_out.units, held_out.scores, held_out.scores.stages[0]
    tilt = np.ones(len(units)) if scores.target_weights is None else units.take(scores.target_weights)
    propensity, received = (
        units.take(stage.propensity),
        units.take(stage.arm)[:, None] == np.arange(len(stage.arms)),
    )
    inverse = np.divide(1, propensity, out=np.zeros(propensity.shape), where=propensity > 0)
    plain = tilt[:, None] * received * inverse**2
    return units.mean(units.take(_residuals(scores)) ** 2 / tilt), _Squares(
        2 * tilt[:, None] * inverse - plain, plain
    )


def _conclude(
    scores: Scores, arm: Label, versus: Label, unit: float, is_gain: bool, found: Estimates
) -> list[Row]:
    # These are the estimate, the residuals' mean square and the two `_Squares`.
    # Very uneven weights can make the debiased mean square negative.
    found = found.take(np.array([0, 1, 2 if found.each[2].value > 0 else 3]))
    estimate, (noise, weights) = found.each[0], np.maximum(found.values[1:], 0)
    size = unit * (noise * weights) ** 0.5
    slopes = np.array([0, size / noise / 2, size / weights / 2]) if size else np.zeros(3)
    scale = Estimate.from_variance(size, float(slopes @ found.covariance @ slopes), found.degrees_of_freedom)
    correlation = float(np.nan_to_num(found.covariance[0] @ slopes / (estimate.std_error * scale.std_error)))
    confounding, has_something = Confounding(estimate, scale, correlation), estimate.value > 0 or not is_gain
    figures: dict[str, Estimate | float] = {
        "robustness": has_something * confounding.robustness(),
        "robustness of bound": has_something * confounding.robustness(1 - scores.confidence),
        "bias scale": scale,
        "correlation": correlation,
        "degrees of freedom": estimate.degrees_of_freedom,
    }
    return [Row(figure, arm, versus, group) for group, figure in figures.items()]


def _strongest(columns: Sequence[Column], found: Estimates) -> list[Row]:
    shares = found.values.reshape(-1, 2)
    order = np.argsort(-shares[:, 0] * shares[:, 1] / (1 - shares[:, 1]), kind="stable")[:_REPORTED]
    return [
        Row(float(share), group=f"{side}: {columns[at].name}", keys={"column": columns[at].name})
        for at in order
        for side, share in zip(("outcome", "treatment"), shares[at], strict=True)
    ]
