"""Average effects within quantile groups of the score, and tests on them."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from pydantic import Field
from scipy.special import fdtrc

from itrplatform import Estimates, Floats, HeldOutDecision, ItrError, JobTraits, Joint, Metric, Quantity, Row
from itrplatform_metrics.heterogeneity_views import GatesView
from itrplatform_metrics.targeting import top_over_random

_NULL_DRAWS = 2000
_MOST_SWEEPS = 200
_NEGLIGIBLE = 1e-9


class Grouped(Metric):
    needs_ranking = "always"
    needs_varying_score = True
    supports_summaries = True

    groups: int = Field(5, ge=2, le=100)
    """How many groups of equal size."""

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and not job.is_regime

    def edges(self, held_out: HeldOutDecision) -> list[Quantity]:
        """The shares of units above each boundary between groups, from the top down."""
        units = held_out.units
        if units.size < 2 * self.groups:
            raise ItrError(f"{units.size} held-out units are too few for {self.groups} groups. Use fewer.")
        reach = held_out.ranking.reach if units.restricted else Quantity(1.0)
        if not reach.value:
            raise ItrError("No held-out unit is allowed any arm but the control.")
        return [reach * (edge / self.groups) for edge in range(self.groups + 1)]


class Gates(Grouped):
    """The average net effect of each unit's best arm, in each group. Group 1 has the lowest scores."""

    name = "gates"
    view = GatesView()

    def measure(self, held_out: HeldOutDecision) -> Iterator[Row]:
        edges = self.edges(held_out)
        tops = [held_out.ranking.top(held_out.units.utility, edge) for edge in reversed(edges)]
        for group, (with_it, above) in enumerate(pairwise(tops), start=1):
            yield Row((with_it - above) / edges[1], group=group)


class GroupTest(Grouped):
    """A test on how the effect rises from each group to the next."""

    def measure(self, held_out: HeldOutDecision) -> Joint:
        # Taking off the arms' average effects keeps a better arm from passing for heterogeneity.
        excess = [top_over_random(held_out, edge) for edge in reversed(self.edges(held_out))]
        effects = [with_it - above for with_it, above in pairwise(excess)]
        return Joint([higher - lower for lower, higher in pairwise(effects)], self.conclude)

    def conclude(self, rises: Estimates) -> Row:
        # Tied scores merge groups, which leaves fewer ways in which they can differ.
        rank = int(np.linalg.matrix_rank(rises.covariance, hermitian=True, rtol=_NEGLIGIBLE))
        if not rank:
            return Row(0.0, p_value=1.0)
        degrees = min(rises.degrees_of_freedom, 1e9)
        return self._test(rises, rank, degrees, max(degrees - rank + 1, 1))

    @abstractmethod
    def _test(self, rises: Estimates, rank: int, degrees: float, left: float) -> Row:
        """As in Hotelling's test, estimating the covariance divides the statistic by chi2(left) / degrees."""


class Heterogeneity(GroupTest):
    """Wald test that all groups have the same effect. A small p-value says that they differ."""

    name = "heterogeneity"
    title = "Heterogeneity test"
    meaning = "A small p-value says that effects differ between score groups."

    def _test(self, rises: Estimates, rank: int, degrees: float, left: float) -> Row:
        precision = np.linalg.pinv(rises.covariance, hermitian=True, rtol=_NEGLIGIBLE)
        statistic = float(rises.values @ precision @ rises.values)
        return Row(statistic, p_value=float(fdtrc(rank, left, statistic * left / (degrees * rank))))


class RankConsistency(GroupTest):
    """Test that effects never fall as scores rise. A small p-value says that the ranking is wrong."""

    name = "rank_consistency"
    title = "Rank consistency test"
    meaning = "A small p-value says that the score ranks units wrongly."

    def _test(self, rises: Estimates, rank: int, degrees: float, left: float) -> Row:
        if (rises.values >= 0).all():
            return Row(0.0, p_value=1.0)
        draws = np.column_stack([rises.values, rises.noise(_NULL_DRAWS)])
        distances = distance_to_rising(draws, rises.covariance)
        statistic, null = float(distances[0]), distances[1:]
        null *= degrees / np.random.default_rng(0).chisquare(left, len(null))
        return Row(statistic, p_value=float((1 + (null >= statistic).sum()) / (1 + len(null))))


def distance_to_rising(rises: Floats, covariance: Floats) -> Floats:
    """Each column's squared Mahalanobis distance to the vectors with no negative entry.

    Coordinate ascent on the dual problem needs no inverse, and serves all columns at once.
    """
    pull = np.zeros_like(rises)
    varying = np.flatnonzero(covariance.diagonal() > 0)
    for _ in range(min(2 * len(rises) ** 2, _MOST_SWEEPS)):
        for at in varying:
            pull[at] = np.maximum(pull[at] - (rises[at] + covariance[at] @ pull) / covariance[at, at], 0)
    distances: Floats = -(pull * (2 * rises + covariance @ pull)).sum(axis=0)
    return distances
