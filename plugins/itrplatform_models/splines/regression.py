"""A weighted regression on candidate terms, reduced to sums so that sampling never touches the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from itrplatform import Floats, Ints

from ..fitted import blocks, multiply_ramps
from ..sketch import Sketch
from .terms import TermArrays

# Sums over random groups of clusters have the same expected square as sums over clusters.
_CLUSTER_GROUPS = 509
_ROUNDING = 1e-3
_MOST_SPREADS = 30


@dataclass(frozen=True)
class Regression:
    """Terms are standardized, and the target is in units of its mean's standard error."""

    correlation: Floats
    moments: Floats
    """Each term's z-score against the target."""
    inflation: Floats
    """How much noisier than usual the term's estimate is, through outliers, uneven weights or clusters."""
    spreads: Floats

    @classmethod
    def of(
        cls,
        table: TermArrays,
        columns: Floats,
        sketch: Sketch,
        weights: Floats,
        errors: Floats,
        clusters: Ints | None,
        slopes: Floats,
        matches: Floats,
    ) -> Self:
        """`weights` sum to 1. `errors` are the weighted residuals of a fit with these `slopes`.

        `matches` are the terms' sums of products with the errors.
        """
        count, columns = len(table.orders), columns.take(sketch.rows, axis=1)
        products, squares = np.zeros((count, count)), np.zeros((count, 2))
        sums, by_group = np.zeros((count, 2)), np.zeros((_CLUSTER_GROUPS, count + 1))
        partners = np.array([sketch.weigh(weights), sketch.weigh(errors**2)], np.float32)
        partners[0] /= partners[0].sum()
        of_squares = np.array([partners[1], partners[0] / sketch.counts])
        for rows in blocks(len(sketch.rows)):
            values = multiply_ramps(columns[:, rows], table.ramps, table.orders)
            sums += values @ partners[:, rows].T
            squares += np.square(values) @ of_squares[:, rows].T
            if clusters is not None:
                entries = errors[rows], clusters[rows] % _CLUSTER_GROUPS, np.arange(values.shape[1] + 1)
                grouping = sparse.csc_array(entries, shape=(_CLUSTER_GROUPS, values.shape[1]))
                by_group += np.column_stack([grouping @ values.T, grouping.sum(axis=1)])
            values *= np.sqrt(partners[0, rows])
            products += values @ values.T
        means, noisy_means = sums.T
        variances = np.maximum(np.diag(products) - means**2, _ROUNDING * np.diag(products)) + 1e-60
        # A term that few units touch would otherwise be scaled up, and run wild on a new unit.
        spreads = np.maximum(np.sqrt(variances), table.reach / _MOST_SPREADS)
        noise = squares[:, 0] - 2 * means * noisy_means + means**2 * partners[1].sum(dtype=float)
        if clusters is not None:
            noise = np.maximum(noise, ((by_group[:, :-1] - by_group[:, -1:] * means) ** 2).sum(axis=0))
        unseen = 1 - squares[:, 1] / (np.diag(products) + 1e-60) if len(sketch.rows) < len(errors) else 0
        products -= np.outer(means, means)
        # The sketch may have missed most rows of such a term.
        products.flat[:: count + 1] += unseen * (spreads**2 - variances)
        moments = (products @ slopes + matches) / spreads
        products /= np.outer(spreads, spreads)
        return cls(products, moments, np.maximum(noise / variances, 1), spreads)
