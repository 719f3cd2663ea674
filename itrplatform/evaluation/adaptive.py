"""Measuring policies on a bandit's logs."""

from dataclasses import replace
from functools import cached_property

from itrplatform.arrays import Floats
from itrplatform.evaluation.measurer import FoldsByRepeat, Measurer, Request
from itrplatform.inference.units import Units
from itrplatform.scores.scores import Scores
from itrplatform.study.batches import batch_weights


def apply_batch_weights(scores: Scores, contrast: Floats | float = 1.0) -> Scores:
    """Return `scores` with batch weights for `contrast`. The default suits every comparison of arms.

    With a contrast of 0, all batches have the same weight.
    """
    assert scores.batches is not None
    by_batch = batch_weights(scores.batches, scores.stages[0].propensity, scores.allowed * contrast)
    sampling = scores.weights / (1.0 if scores.batch_weights is None else scores.batch_weights)
    by_batch /= sampling @ by_batch / len(sampling)
    return replace(scores, weights=sampling * by_batch, batch_weights=by_batch)


class AdaptiveMeasurer(Measurer):
    """All values share one set of batch weights, so that a trend over time does not change their order.

    A trend cancels from the gain between two fixed rules, so that has its own weights, which use the late
    batches of rules that agree with the bandit. Counts need no outcomes, and a bandit improves over its log,
    so counts and gains over the logging policy weight all batches equally.
    """

    def folds_of(self, request: Request) -> FoldsByRepeat:
        if request.is_count and not request.cross_validated:
            return ((self._unweighted_units,),)
        is_gain = len(request.policies) == 2 and request.metric and not request.metric.reads_other_arms
        if request.cross_validated or request.budget or not is_gain:
            return super().folds_of(request)
        if any(each.choices[0].logged is not None for each in request.policies):
            return ((self._unweighted_units,),)
        names = tuple(each.name for each in request.policies)
        if names not in self._units_by_pair:
            first, second = (each.choices[0].as_chances(len(each.scores.arms)) for each in request.policies)
            self._units_by_pair[names] = Units(apply_batch_weights(self.units.scores, first - second))
        return ((self._units_by_pair[names],),)

    @cached_property
    def _unweighted_units(self) -> Units:
        return Units(apply_batch_weights(self.units.scores, 0.0))

    @cached_property
    def _units_by_pair(self) -> dict[tuple[str, ...], Units]:
        return {}

    @cached_property
    def _probes(self) -> FoldsByRepeat:
        """A fold's rule learned only from earlier folds, so their errors do not covary."""
        return ((),)
