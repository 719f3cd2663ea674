"""Finding the few hundred terms, among all possible ones, that match what the current fit leaves."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, product

import numpy as np

from itrplatform import Flags, Floats, Ints

from ..fitted import multiply_ramps
from ..sketch import Sketch
from .matching import match_products
from .terms import Dictionary, Ramp, Term, TermArrays

# A round's time grows with the square of its candidates, so each kind is capped.
_SINGLES, _PAIRS, _TRIPLES = 50, 24, 8
"""How many of the best matches with one, two and three factors become candidates."""
_PARENT_COLUMNS, _UNUSED_PARENTS, _PARENT_ARMS = 16, 2, 4
"""How many columns, how many of them not yet in use, and how many arms are tried beside every ramp."""
_PAIRED_COLUMNS = 32
"""How many are tried beside every line. That costs far less, and finds features that act only together."""


class TermSearch:
    def __init__(self, columns: Floats, feature: Ints, arm_columns: Ints) -> None:
        self.columns = columns
        self.dictionary = Dictionary(columns, feature)
        self.arms = [self.dictionary.lines[column] for column in arm_columns[:_PARENT_ARMS]]
        self.ramps = [ramp for ramps in self.dictionary.by_column for ramp in ramps]
        self.table = TermArrays.of([(ramp,) for ramp in self.ramps])
        self.column = self.table.field("column").astype(int)
        self.lines = TermArrays.of([(line,) for line in self.dictionary.lines])
        self.firsts = np.flatnonzero(np.diff(self.column, prepend=-1))
        """Where each column's ramps start, with its line."""
        self.strength: Floats | None = None
        """How well each column's best ramp matched in the last search."""

    def candidates(
        self, errors: Floats, variances: Floats, sketch: Sketch, used: Sequence[Term]
    ) -> Iterator[Term]:
        """Single ramps, products of a promising parent and a ramp, and variations of the terms in use."""
        in_use = np.isin(np.arange(len(self.columns)), [ramp.column for term in used for ramp in term])
        promising, others = self._parents(in_use, used)
        singles = list(dict.fromkeys([*promising, *others]))
        free = [(ramp,) for ramp in singles] + [
            (arm, ramp) for arm in self.arms for ramp in singles if ramp != arm
        ]
        pairs = [term for term in used if len(term) == 2]
        parents = [*free, *pairs]
        fully = np.array([parent[-1] in promising for parent in free] + [True] * len(pairs), bool)
        scores = np.full((len(parents), len(self.ramps)), -np.inf)
        match = partial(self._scores, errors, variances, sketch)
        alone, scores[fully] = match(list(compress(parents, fully)), self.table)
        if not fully.all():
            scores[np.ix_(~fully, self.firsts)] = match(list(compress(parents, ~fully)), self.lines)[1]
        self.strength = np.maximum.reduceat(alone, self.firsts)

        chosen = in_use[self.column]
        chosen[np.argsort(-alone)[:_SINGLES]] = True
        yield from ((self.ramps[at],) for at in np.flatnonzero(chosen))
        for start, end, count in (0, len(singles), _PAIRS), (len(singles), len(free), _TRIPLES):
            for parent, ramp in self._best(scores[start:end], count):
                yield from product(*(factor.anchored() for factor in (*free[start + parent], ramp)))
        for parent, ramp in self._best(scores[len(free) :], _TRIPLES):
            yield from ((*pairs[parent], factor) for factor in ramp.anchored())
        for term in used:
            yield from self.dictionary.neighbours(term)

    def _parents(self, in_use: Flags, used: Sequence[Term]) -> tuple[list[Ramp], list[Ramp]]:
        """The first factors to try beside every ramp, and those to try beside every line."""
        if self.strength is None:
            return [], []
        ranked = [self.dictionary.lines[column] for column in np.lexsort([-self.strength, ~in_use])]
        best = ranked[: min(int(in_use.sum()) + _UNUSED_PARENTS, _PARENT_COLUMNS)]
        promising = [*self.arms, *best, *(ramp.at(ramp.mean) for term in used for ramp in term)]
        return promising, ranked[:_PAIRED_COLUMNS]

    def _scores(
        self, errors: Floats, variances: Floats, sketch: Sketch, parents: Sequence[Term], among: TermArrays
    ) -> tuple[Floats, Floats]:
        """The approximate log odds of some ramps: alone, and times each parent."""
        table, columns = TermArrays.of(parents), self.columns.take(sketch.rows, axis=1)
        match = match_products(self.columns, table, among.ramps, errors)
        ramps = multiply_ramps(columns, among.ramps, among.orders)
        factors = np.vstack([np.ones_like(columns[0]), multiply_ramps(columns, table.ramps, table.orders)])
        variance = (factors**2 * sketch.weigh(variances)) @ np.square(ramps, out=ramps).T
        # A sketch may miss the few rows that a rare term touches, and so its noise.
        unseen = variances.sum() * (1 / len(sketch.rows) - 1 / len(errors))
        variance += unseen * np.outer(np.mean(factors**2, axis=1) + 1 / len(sketch.rows), among.reach**2)
        scores = match**2 / (2 * variance + 1e-30) + among.field("log_chance")
        return scores[0], scores[1:]

    def _best(self, scores: Floats, count: int) -> Iterator[tuple[int, Ramp]]:
        """The strongest matches of a parent and a ramp, with one ramp for each parent and column."""
        flat = -scores.ravel()
        top = np.argpartition(flat, min(6 * count, len(flat)) - 1)[: 6 * count]
        best: dict[tuple[int, int], Ramp] = {}
        top = top[flat[top] < np.inf]
        for position in top[np.argsort(flat[top])].tolist():
            parent, at = divmod(position, len(self.ramps))
            best.setdefault((parent, self.ramps[at].column), self.ramps[at])
        return ((parent, ramp) for (parent, _), ramp in list(best.items())[:count])
