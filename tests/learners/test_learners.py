"""Meta-learners and `auto`, against known effects."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import itrplatform as itr
from itrplatform_learners.meta import DRLearner
from itrplatform_learners.outliers import winsorized
from tests.learners.helpers import ROLES, error, simulated

LEARNERS = ["auto", "transformed_outcome", "s", "t", "x", "r", "dr"]


def trial(rng, rows, features=4):
    x = rng.normal(size=(rows, features))
    return x.T, pd.DataFrame(x).add_prefix("x"), rng.integers(2, size=rows)


def effects(learner, features, arm, y, **options):
    frame = features.assign(arm=arm, y=y, **options)
    study = itr.Study(
        frame, features=list(features), design="randomized", **ROLES, **{name: name for name in options}
    )
    return itr.fit(study, learner=learner, seed=0).effects(features).to_numpy().ravel()


def rmse(estimated, truth):
    return np.sqrt(np.mean((estimated - truth) ** 2))


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_of_three_arms_gets_its_own_effect(learner):
    assert error(learner, *simulated(arms=3)) < (0.3 if learner == "transformed_outcome" else 0.12)


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_confounder_that_modifies_the_effect_is_averaged_over(learner):
    assert error(learner, *simulated(confounded=True)) < (0.4 if learner == "transformed_outcome" else 0.2)


@pytest.mark.parametrize("learner", ["auto", "r", "dr"])
def test_only_the_probability_of_the_arm_received_is_needed(learner):
    rng = np.random.default_rng(1)
    a, hidden = rng.normal(size=(2, 4000))
    chances = np.where(hidden[:, None] > 0, [0.2, 0.7, 0.1], [0.3, 0.1, 0.6])
    arm = (rng.random((4000, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    y = hidden + (arm == 1) * a + 0.3 * rng.normal(size=4000)
    frame = pd.DataFrame({"a": a, "arm": arm, "y": y, "p": chances[np.arange(4000), arm]})
    options = ROLES | {"features": ["a"], "design": "randomized", "probabilities": "p"}
    assert error(learner, frame, np.c_[a, 0 * a], options) < 0.15


@pytest.mark.parametrize("learner", LEARNERS)
def test_without_features_the_effect_is_the_difference_in_means(learner):
    frame, _, options = simulated(rows=1000)
    difference = frame.y[frame.arm == 1].mean() - frame.y[frame.arm == 0].mean()
    found = error(learner, frame, difference, options | {"features": []})
    assert found < 0.01 or (learner == "s" and found < 0.05)


@pytest.mark.parametrize("learner", LEARNERS)
def test_twenty_rows_with_useless_columns_are_enough(learner):
    rng = np.random.default_rng(0)
    features = pd.DataFrame(
        {"same": 1.0, "sparse": [1.0, *[np.nan] * 19], "x": rng.normal(size=20), "text": list("abcde") * 4}
    )
    assert np.isfinite(effects(learner, features, np.arange(20) % 2, rng.normal(size=20))).all()


@pytest.mark.parametrize("learner", ["auto", "t", "r", "dr"])
def test_weights_choose_whose_effect_is_learned(learner):
    rng = np.random.default_rng(0)
    x, features, arm = trial(rng, 1500, 2)
    heavy = rng.random(1500) < 0.5
    y = arm * np.where(heavy, x[0], -x[0]) + 0.3 * rng.normal(size=1500)
    assert rmse(effects(learner, features, arm, y, weights=np.where(heavy, 9.0, 1.0)), 0.8 * x[0]) < 0.2


def test_a_classifier_gives_differences_of_probabilities():
    rng = np.random.default_rng(0)
    x, features, arm = trial(rng, 3000, 2)
    y = rng.random(3000) < expit(arm * x[0])
    found = effects({"name": "t", "model": LogisticRegression()}, features, arm, y)
    assert rmse(found, expit(x[0]) - 0.5) < 0.05
    with pytest.raises(itr.ItrError, match="is a classifier"):
        effects({"name": "dr", "model": LogisticRegression()}, features, arm, y)


def test_auto_shrinks_differences_to_almost_nothing_where_there_is_no_signal():
    spreads = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, features, arm = trial(rng, 1000, 8)
        spreads.append(np.ptp(effects("auto", features, arm, x[0] + 0.3 * arm + rng.normal(size=1000))))
    # The average effect's standard error is 0.06.
    assert np.median(spreads) < 0.003
    assert np.count_nonzero(spreads) >= 4


def test_auto_finds_an_effect_that_follows_the_baseline():
    rng = np.random.default_rng(0)
    _, features, arm = trial(rng, 2000, 15)
    baseline = features.sum(axis=1) / 15**0.5
    found = effects("auto", features, arm, baseline * (1 + 0.3 * arm) + rng.normal(size=2000))
    assert np.corrcoef(found, baseline)[0, 1] > 0.9


def test_auto_learns_a_factor_on_a_skewed_outcome_whichever_way_it_leans():
    rng = np.random.default_rng(0)
    x, features, arm = trial(rng, 3000)
    y = np.exp(x[0] + 0.3 * arm * x[1] + rng.normal(size=3000))
    found, mirrored = (effects("auto", features, arm, sign * y) for sign in (1, -1))
    truth = np.exp(x[0] + 0.5) * np.expm1(0.3 * x[1])
    assert np.mean((found > 0) == (truth > 0)) > 0.88
    assert np.corrcoef(found, -mirrored)[0, 1] > 0.95


def test_auto_finds_a_sharp_subgroup():
    rng = np.random.default_rng(0)
    x, features, arm = trial(rng, 3000, 6)
    inside = (x[0] > 0.2) & (x[1] < 0.7)
    found = effects("auto", features, arm, x[2] + arm * (1.5 * inside - 0.5) + rng.normal(size=3000))
    assert np.mean((found > 0) == inside) > 0.97


def test_auto_withstands_heavy_tails():
    rng = np.random.default_rng(0)
    x, features, arm = trial(rng, 3000)
    assert (
        rmse(effects("auto", features, arm, arm * 0.5 * x[0] + rng.standard_t(2, size=3000)), 0.5 * x[0])
        < 0.2
    )


def test_only_symmetric_heavy_tails_are_clipped():
    rng = np.random.default_rng(0)
    heavy = rng.standard_t(2.5, size=5000)
    assert winsorized(heavy, heavy).var() < 0.6 * heavy.var()
    for kept in rng.normal(size=5000), rng.lognormal(size=5000), heavy * (rng.random(5000) < 0.2):
        residual = kept - kept.mean()
        assert winsorized(residual, kept) is residual


def test_a_learner_gets_at_most_its_rows():
    sizes = []

    class Counting(DRLearner):
        def fit(self, decision, seed):
            sizes.append(len(decision.arm))
            return super().fit(decision, seed)

    itr.fit(itr.datasets.trial(2_000).study(), Counting(model="linear", max_rows=500), outcome_model="linear")
    assert sizes == [pytest.approx(500, abs=60)]
