"""Folds for a bandit's logs, in order of time."""

import numpy as np

from itrplatform.crossfit.folds import Folds
from itrplatform.errors import ItrError, check_limit
from itrplatform.learn.model import split_rows
from itrplatform.study.batches import batch_weights, batches_of
from itrplatform.study.sample import Sample

_FIRST_UNITS_OF_AN_ARM = 10
_FIRST_SHARE_FOR_MODELS = 0.02
_FIRST_SHARE_FOR_RULES = 0.2


def choose_sequential_folds(
    sample: Sample, folds: int, test: float | None, seed: int, testing: bool
) -> Folds:
    """Later arms depend on earlier outcomes, so nothing may learn from a unit's future."""
    check_limit("folds", folds, "Five or ten are enough.")
    stage = sample.stages[0]
    batches = batches_of(np.asarray(sample.time))
    # Units with one time are exchangeable, so a first batch that did all the exploring can train and test.
    time = np.argsort(np.lexsort([np.random.default_rng(seed).random(len(sample)), np.asarray(sample.time)]))
    ready = max(np.sort(time[stage.arm == arm])[:_FIRST_UNITS_OF_AN_ARM][-1] for arm in range(stage.arms))
    weights = None
    if testing and test is None:
        # Folds of equal weight, or a bandit that settled early would leave nothing to judge rules on.
        shares = np.linspace(_FIRST_SHARE_FOR_RULES, 1, folds + 1)[:-1]
        weights = batch_weights(batches, stage.probabilities, 1.0 * stage.allowed)
    else:
        shares = np.geomspace(_FIRST_SHARE_FOR_MODELS, 1, folds + 1)[: None if test else -1] * (
            1 - (test or 0)
        )
    ends = np.unique(np.maximum(np.quantile(time, shares, method="inverted_cdf", weights=weights), ready))
    part = (ends[ends < time.max()].searchsorted(time) + 1).astype(np.int16)
    if (later := int(part.max()) - 1) < 1:
        raise ItrError(
            "An adaptive experiment is judged on the units that came after every arm had "
            f"{_FIRST_UNITS_OF_AN_ARM}, "
            "and there are none. Check `time`, or leave out the rarest arm's rows."
        )
    part[part == 1] = split_rows(stage.arm[part == 1], 2, seed)
    return Folds.in_sequence(part, 1 if test else later if testing else 0)
