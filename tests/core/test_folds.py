from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from itrplatform.crossfit.folds import Folds
from itrplatform.learn.model import split_rows


@given(st.integers(0, 99), st.integers(2, 12), st.integers(2, 5))
def test_folds_balance_the_arms(seed, folds, arms):
    arm = np.random.default_rng(seed).integers(arms, size=200)
    counts = np.zeros((arms, folds))
    np.add.at(counts, (arm, split_rows(arm, folds, seed)), 1)
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(axis=0)) <= 1


@given(st.integers(0, 99), st.integers(2, 12), st.booleans(), st.booleans())
def test_no_model_predicts_a_unit_it_saw_or_sees_the_test(seed, folds, holdout, ample):
    clusters = np.random.default_rng(seed).integers(80, size=400)
    sample = SimpleNamespace(sequence=clusters % 2, clusters=clusters)
    folds = 2 if holdout else folds
    fold = split_rows(sample.sequence, folds, seed, clusters)
    plan = Folds.testing(sample, fold, 1 if holdout else folds, seed, ample)

    assert len(set(zip(clusters, plan.part, strict=True))) == len(set(clusters))
    for number, split in enumerate(plan.splits):
        np.testing.assert_array_equal(plan.within(split.test), fold == number)
    for split in (*plan.splits, plan.whole):
        for part, sources in enumerate(split.sources):
            assert sources
            assert all(left_out >= split.test | {part} for left_out in sources)
