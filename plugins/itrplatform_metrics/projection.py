"""How effects go with some chosen features: a linear projection, and the features' means by GATES group."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from itrplatform import (
    ByArm,
    Flags,
    Floats,
    HeldOut,
    HeldOutDecision,
    ItrError,
    JobTraits,
    Metric,
    Row,
    Scores,
)
from itrplatform_metrics.groups import Grouped
from itrplatform_metrics.heterogeneity_views import GatesMeanView, ProjectionView

_FEWEST_UNITS, _MOST_LEVELS = 20, 50
"""Rarer levels join the commonest, which has no term."""
_MOST_LEVERAGE = 0.95


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


Names = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(max_length=200)]


class Projection(Metric):
    """Least squares of the effect's scores on some features, with leave-one-out (HC3) errors."""

    name = "projection"
    view = ProjectionView()
    direction = "none"
    title = "Linear projection"
    meaning = (
        "How much the effect changes with one unit of a feature, the others in the projection held fixed."
    )
    scope = "study"
    supports_regimes = True

    features: Names = ()
    """Features or confounders; by default all features."""

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return bool(job.projection)

    @classmethod
    def get_default_options(cls, job: JobTraits) -> dict[str, Any]:
        return {"features": job.projection}

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        units, scores = held_out.units, held_out.scores
        terms = {"(intercept)": np.ones(len(units)), **dict(terms_of(scores, self.features))}
        every = np.column_stack(list(terms.values()))
        if not (usable := _independent(every, units.weights)).all():
            name = list(terms)[usable.argmin()]
            raise ItrError(f"{name!r} is constant, or follows from the terms before it. Leave it out.")
        for arm, effect in enumerate(units.effects.T, start=1):
            if not (may := scores.allowed[:, arm]).any():
                continue
            # Among the units that are allowed the arm, some terms may not vary.
            weights = units.weights * may / units.total
            kept = usable if may.all() else _independent(every, weights)
            values = every[:, kept]
            sway = values @ _inverse_products(values, weights)
            coefficients = (weights * effect) @ sway
            leverage = np.minimum(weights * np.vecdot(sway, values), _MOST_LEVERAGE)
            residuals = may * (effect - values @ coefficients) / (1 - leverage)
            for index, term in enumerate(compress(terms, kept)):
                coefficient = held_out.quantity(coefficients[index], sway[:, index] * residuals)
                yield Row(
                    coefficient, scores.arms[arm], scores.arms[0], term, keys={"is_intercept": index == 0}
                )


class GatesMean(Grouped):
    """The mean of some features in each GATES group. A row's `group` reads "1: age" for the lowest scores."""

    name = "gates_mean"
    view = GatesMeanView()
    direction = "none"
    title = "Mean by score group"
    meaning = "What the units are like in each group, from the lowest scores to the highest."
    supports_summaries = False

    features: Names = ()
    """Features or confounders; by default all features."""

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return bool(job.projection)

    @classmethod
    def get_default_options(cls, job: JobTraits) -> dict[str, Any]:
        return {"features": job.projection}

    def measure(self, held_out: HeldOutDecision) -> Iterator[Row]:
        units, edges = held_out.units, self.edges(held_out)
        for term, values in terms_of(held_out.scores, self.features):
            if_treated = ByArm(units, units.treated.matrix * units.take(values)[:, None])
            tops = [held_out.ranking.top(if_treated, edge) for edge in reversed(edges)]
            for group, (with_it, above) in enumerate(pairwise(tops), start=1):
                yield Row(
                    (with_it - above) / edges[1],
                    group=f"{group}: {term}",
                    keys={"score_group": group, "term": term},
                )


def terms_of(scores: Scores, names: Sequence[str]) -> Iterator[tuple[str, Floats]]:
    """Numbers as they are, with their mean in any gap; and a flag for common gaps and for each level."""
    first = scores.stages[0]
    # The strata come last, and may share a feature's name.
    columns = {column.name: at for at, column in reversed(list(enumerate(first.adjustment.columns)))}
    for name in dict.fromkeys(names or [column.name for column in first.features.columns]):
        if name not in columns:
            raise ItrError.unknown("feature", name, columns)
        column, values = (
            first.adjustment.columns[columns[name]],
            first.adjustment.values[:, columns[name]].astype(float),
        )
        gaps = np.isnan(values)
        if column.categorical:
            counts = np.bincount(values[~gaps].astype(int), minlength=1)
            common = np.argsort(-counts, kind="stable")[1:_MOST_LEVELS]
            for code in np.sort(common[counts[common] >= _FEWEST_UNITS]):
                yield f"{name}={column.levels[code]}", (values == code).astype(float)
        elif not gaps.all():
            yield name, np.where(gaps, np.average(values[~gaps], weights=scores.weights[~gaps]), values)
        if _FEWEST_UNITS <= gaps.sum() < len(gaps):
            yield f"{name}=(missing)", gaps.astype(float)


def _standardized(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The matrix that centres and scales the terms, which keeps a date's large numbers harmless.

    And the weighted sums of products of what it gives. The first term is the intercept.
    """
    change = np.eye(values.shape[1])
    change[0, 1:] = -(weights @ values)[1:] / weights.sum()
    change /= np.sqrt(weights @ (values @ change) ** 2 + 1e-18 * (weights @ values**2) + 1e-200)
    changed = values @ change
    return change, (changed.T * weights) @ changed


def _independent(values: Floats, weights: Floats) -> Flags:
    """Whether each term adds anything to those before it."""
    left, kept = _standardized(values, weights)[1], np.zeros(values.shape[1], bool)
    for term in range(len(kept)):
        if left[term, term] > 1e-9:
            kept[term] = True
            left = left - np.outer(left[term], left[term]) / left[term, term]
    return kept


def _inverse_products(values: Floats, weights: Floats) -> Floats:
    change, products = _standardized(values, weights)
    return np.asarray(change @ np.linalg.inv(products) @ change.T)
