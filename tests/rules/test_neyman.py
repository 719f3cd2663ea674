from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from itrplatform import ItrError
from itrplatform_metrics import neyman


def trial(seed, n=200, effect=0.5, noise=1.0):
    random = np.random.default_rng(seed)
    score, treatment = random.normal(size=n), random.permutation(n) % 2
    return treatment, score, treatment * effect + noise * random.normal(size=n)


def everything(treatment, score, other, outcome, folds=None):
    """Values and variances of all the metrics, PAV's first."""
    groups = neyman.gates(treatment, score, outcome, 3, folds=folds)
    return np.concatenate(
        [
            neyman.pav(treatment, score, outcome, folds=folds),
            neyman.pape(treatment, score, outcome, folds=folds),
            neyman.pape(treatment, score, outcome, 0.3, folds=folds),
            neyman.papd(treatment, score, other, outcome, 0.3, folds=folds),
            neyman.aupec(treatment, score, outcome, folds=folds),
            groups.values,
            groups.covariance.ravel(),
        ]
    )


@given(st.integers(0, 10**6), st.booleans())
def test_row_order_and_the_outcomes_zero_do_not_matter(seed, cross_validated):
    random = np.random.default_rng(seed)
    treatment, _, outcome = trial(seed)
    score, other = random.integers(-1, 3, size=(2, 200, 3) if cross_validated else (2, 200)).astype(float)
    folds = random.choice(3, 200, p=[0.5, 0.3, 0.2]) if cross_validated else None
    order = random.permutation(200)
    before = everything(treatment, score, other, outcome, folds)
    shuffled = treatment[order], score[order], other[order], outcome[order] + 100
    after = everything(*shuffled, folds[order] if cross_validated else None)
    before[0] += 100
    np.testing.assert_allclose(after, before, atol=1e-10)
    assert (before[1:10:2] > 0).all()
    assert np.linalg.eigvalsh(before[-9:].reshape(3, 3)).min() > -1e-12


def test_a_tie_is_the_mean_over_all_ways_of_breaking_it():
    treatment, outcome = np.arange(20) % 2, trial(0, 20)[2]
    score = np.r_[np.arange(10.0, 14), [5.0] * 4, -np.arange(12.0)]
    values = [0, 4, 8, 10, 11, 12]
    broken = [
        everything(treatment, score + np.r_[np.zeros(4), order, np.zeros(12)] / 10, -score, outcome)[values]
        for order in permutations(range(4))
    ]
    np.testing.assert_allclose(everything(treatment, score, -score, outcome)[values], np.mean(broken, axis=0))


def test_aupec_is_the_area_under_the_budget_curve():
    treatment, score, outcome = trial(1, 50)
    signed = (outcome - outcome.mean()) * np.where(treatment, 1, -1) / 25
    curve = [signed[[i for i in np.argsort(-score)[:z] if score[i] > 0]].sum() for z in range(1, 51)]
    assert neyman.aupec(treatment, score, outcome).value == pytest.approx(np.mean(curve) - signed.sum() / 2)


def test_aupec_with_no_positive_score_is_half_the_average_effect():
    treatment, score, outcome = trial(2)
    treated, control = outcome[treatment == 1], outcome[treatment == 0]
    expected = (control.mean() - treated.mean()) / 2, (treated.var(ddof=1) + control.var(ddof=1)) / 400
    assert neyman.aupec(treatment, -abs(score), outcome) == pytest.approx(expected)


@pytest.mark.parametrize("levels", [None, 3])
def test_aupec_covers_when_the_effect_dwarfs_the_noise(levels):
    found = []
    for seed in range(300):
        treatment, score, outcome = trial(seed, 1000, effect=3, noise=0.5)
        score = abs(score) if levels is None else 1.0 + np.digitize(score, [-0.5, 0.5])
        found.append(neyman.aupec(treatment, score, outcome))
    value, variance = np.array(found).T
    assert variance.min() > 0
    assert np.mean(abs(value) < 1.96 * np.sqrt(variance)) > 0.92


def test_group_covariance_matches_repeated_trials():
    found = [neyman.gates(*trial(seed, 300, effect=2), groups=3) for seed in range(600)]
    repeated = np.cov([each.values for each in found], rowvar=False)
    stated = np.mean([each.covariance for each in found], axis=0)
    np.testing.assert_allclose(stated, repeated, atol=0.15 * repeated.max())


def test_one_arm_at_the_top_is_named():
    treatment, score, outcome = trial(3)
    with pytest.raises(ItrError, match=r"control arm .* budget 0\.1"):
        neyman.pape(treatment, score + 100 * treatment, outcome, 0.1)
    with pytest.raises(ItrError, match="treated arm is in group 1 of 5"):
        neyman.gates(treatment, score + 100 * treatment, outcome)
    assert neyman.aupec(treatment, score + 100 * treatment, outcome).variance > 0


@pytest.mark.parametrize("budget", [0, 1])
def test_a_budget_that_leaves_no_choice_gains_nothing(budget):
    assert neyman.pape(*trial(4), budget) == (0, 0)
