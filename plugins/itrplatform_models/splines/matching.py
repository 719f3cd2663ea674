"""How well terms match the residuals. This is the only sum that the search takes over every row."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from itrplatform import Floats

from ..fitted import blocks, multiply_ramps
from .terms import Term, TermArrays


def match_products(columns: Floats, parents: TermArrays, ramps: Floats, errors: Floats) -> Floats:
    """The sum of errors times each ramp: alone in the first row, and then times each parent.

    A ramp is `min(x, high) - min(x, low) + low - zero`, and many share their ends. So only those minima are
    computed, and one product of matrices pairs them with the parents.
    """
    column, low, high, zero = ramps.T
    knots, at = np.unique(np.r_[column + 1j * low, column + 1j * high], return_inverse=True)
    source, ends = knots.real.astype(int), knots.imag.astype(np.float32)[:, None]
    sums, totals = np.zeros((1 + len(parents.orders), len(knots))), np.zeros(1 + len(parents.orders))
    for rows in blocks(len(errors)):
        block = columns[:, rows]
        weighted = np.vstack([errors[rows], multiply_ramps(block, parents.ramps, parents.orders)])
        weighted[1:] *= errors[rows]
        minima = block[source]
        sums += weighted @ np.minimum(minima, ends, out=minima).T
        totals += weighted.sum(axis=1)
    return np.asarray(sums[:, at[len(low) :]] - sums[:, at[: len(low)]] + np.outer(totals, low - zero))


def match_terms(columns: Floats, terms: Sequence[Term], errors: Floats) -> Floats:
    """The sum of errors times each term. With the rarest factor last, most terms share a parent."""
    uses = Counter(chain.from_iterable(terms))
    ordered = [term if len(term) == 1 else sorted(term, key=uses.__getitem__, reverse=True) for term in terms]
    parents: dict[Term, int] = {(): 0}
    parent = [parents.setdefault(tuple(term[:-1]), len(parents)) for term in ordered]
    last = TermArrays.of([(term[-1],) for term in ordered]).ramps
    matches = match_products(columns, TermArrays.of(list(parents)[1:]), last, errors)
    return np.asarray(matches[parent, np.arange(len(terms))])
