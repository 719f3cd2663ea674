"""The metrics on bare arrays, for a completely randomized trial of two arms.

`treatment` is 0 or 1. A score treats where it is positive, so a 0/1 rule is one too. With `folds`, a label a
unit, each score is a matrix: its columns follow the sorted labels, and each is from the rule that did not see
that fold. `inference="neyman"` uses Imai and Li's formulas.
"""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from itrplatform import Estimate, ItrError, measure
from itrplatform_metrics.averages import Pav
from itrplatform_metrics.groups import Gates
from itrplatform_metrics.targeting import Aupec, Papd, Pape

type Inference = Literal["influence", "neyman"]


def pav(
    treatment: ArrayLike,
    rule: ArrayLike,
    outcome: ArrayLike,
    *,
    folds: ArrayLike | None = None,
    inference: Inference = "influence",
) -> Estimate:
    """The mean outcome if everyone followed the rule.

    Parameters
    ----------
    treatment
        Each unit's arm: 1 if treated, else 0.
    rule
        1 to treat a unit and 0 not to. With `folds`, a column for each fold's rule.
    outcome
        Each unit's outcome; larger is better.
    folds
        Each unit's fold, if the scores are cross-validated.
    inference
        "influence", or "neyman" for Imai and Li's formulas.

    Returns
    -------
    Estimate
    """
    _refuse_probabilities(rule)
    return measure(Pav(), treatment, {"rule": rule}, outcome, folds=folds, inference=inference)[0]


def pape(
    treatment: ArrayLike,
    score: ArrayLike,
    outcome: ArrayLike,
    budget: float | None = None,
    *,
    folds: ArrayLike | None = None,
    inference: Inference = "influence",
) -> Estimate:
    """The rule's value over treating the same share at random. A budget treats that share of top scores.

    Parameters
    ----------
    treatment
        Each unit's arm: 1 if treated, else 0.
    score
        Each unit's score. A positive one treats. With `folds`, a column for each fold's rule, in the sorted
        order of their labels.
    outcome
        Each unit's outcome; larger is better.
    budget
        The share of units to treat.
    folds
        Each unit's fold, if the scores are cross-validated.
    inference
        "influence", or "neyman" for Imai and Li's formulas.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> treatment, score = random.integers(2, size=4000), random.normal(size=4000)
    >>> outcome = treatment * score + random.normal(size=4000)
    >>> low, high = pape(treatment, score, outcome, budget=0.2).interval()
    >>> 0 < low < 0.28 < high
    True
    """
    return measure(
        Pape(), treatment, {"score": score}, outcome, budget=budget, folds=folds, inference=inference
    )[0]


def papd(
    treatment: ArrayLike,
    score: ArrayLike,
    other: ArrayLike,
    outcome: ArrayLike,
    budget: float,
    *,
    folds: ArrayLike | None = None,
    inference: Inference = "influence",
) -> Estimate:
    """The value of treating the top share `budget` by `score`, over treating the top by `other`.

    Parameters
    ----------
    treatment
        Each unit's arm: 1 if treated, else 0.
    score
        Each unit's score. A positive one treats. With `folds`, a column for each fold's rule, in the sorted
        order of their labels.
    other
        The score that it is compared with.
    outcome
        Each unit's outcome; larger is better.
    budget
        The share of units to treat.
    folds
        Each unit's fold, if the scores are cross-validated.
    inference
        "influence", or "neyman" for Imai and Li's formulas.

    Returns
    -------
    Estimate
    """
    return measure(
        Papd(),
        treatment,
        {"score": score, "other": other},
        outcome,
        budget=budget,
        folds=folds,
        inference=inference,
    )[0]


def aupec(
    treatment: ArrayLike,
    score: ArrayLike,
    outcome: ArrayLike,
    *,
    folds: ArrayLike | None = None,
    inference: Inference = "influence",
) -> Estimate:
    """The area, over all budgets, between the value of treating by positive score and at random.

    Parameters
    ----------
    treatment
        Each unit's arm: 1 if treated, else 0.
    score
        Each unit's score. A positive one treats. With `folds`, a column for each fold's rule, in the sorted
        order of their labels.
    outcome
        Each unit's outcome; larger is better.
    folds
        Each unit's fold, if the scores are cross-validated.
    inference
        "influence", or "neyman" for Imai and Li's formulas.

    Returns
    -------
    Estimate
    """
    return measure(Aupec(), treatment, {"score": score}, outcome, folds=folds, inference=inference)[0]


def gates(
    treatment: ArrayLike,
    score: ArrayLike,
    outcome: ArrayLike,
    groups: int = 5,
    *,
    folds: ArrayLike | None = None,
    inference: Inference = "influence",
) -> list[Estimate]:
    """The average effect in each quantile group of the score, from the lowest scores to the highest.

    Parameters
    ----------
    treatment
        Each unit's arm: 1 if treated, else 0.
    score
        Each unit's score. A positive one treats. With `folds`, a column for each fold's rule, in the sorted
        order of their labels.
    outcome
        Each unit's outcome; larger is better.
    groups
        How many groups of equal size.
    folds
        Each unit's fold, if the scores are cross-validated.
    inference
        "influence", or "neyman" for Imai and Li's formulas.

    Returns
    -------
    list of Estimate
    """
    return measure(
        Gates(groups=groups), treatment, {"score": score}, outcome, folds=folds, inference=inference
    )


def _refuse_probabilities(rule: Any) -> None:
    """Read as a score, a 10% chance of treatment is positive, and would treat everyone."""
    with suppress(TypeError, ValueError):  # `measure` explains these
        values = np.asarray(rule, float)
        if values.min() >= 0 and values.max() <= 1 and (values != values.round()).any():
            raise ItrError(
                "`rule` lies between 0 and 1, so it may hold probabilities, which `pav` does not take. "
                "Give 1 to treat and 0 not to. For a score that treats where it is positive, pass score > 0."
            )
