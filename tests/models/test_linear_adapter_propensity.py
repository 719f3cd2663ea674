"""Linear models against scikit-learn, the scikit-learn adapter, and propensity models."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import linear_model
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import itrplatform as itr
from tests.models.helpers import examples_of, model_of, rmse

RNG = np.random.default_rng(0)
X = StandardScaler().fit_transform(RNG.normal(size=(300, 5)) + RNG.normal(size=(300, 1)))
Y = X[:, 0] - X[:, 1] + RNG.normal(size=300)
WEIGHTS = RNG.uniform(0.5, 2, size=300)


def adapted(estimator):
    return model_of({"name": "sklearn", "estimator": estimator})


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("linear", linear_model.Ridge(0.1 * WEIGHTS.sum())), ("lasso", linear_model.Lasso(0.1, tol=1e-10))],
)
def test_a_given_penalty_matches_scikit_learn(name, theirs):
    ours = model_of({"name": name, "penalty": 0.1}).fit(examples_of(X, Y, WEIGHTS), 0)
    np.testing.assert_allclose(ours.predict(X), theirs.fit(X, Y, sample_weight=WEIGHTS).predict(X), atol=1e-3)


def test_a_binary_target_gives_logistic_regression():
    ours = model_of({"name": "linear", "penalty": 1e-9}).fit(examples_of(X, 1.0 * (Y > 0)), 0)
    theirs = linear_model.LogisticRegression(C=1e9, tol=1e-9).fit(X, Y > 0)
    np.testing.assert_allclose(ours.predict(X), theirs.predict_proba(X)[:, 1], atol=1e-3)


def test_an_estimator_is_cloned_seeded_and_held_to_one_thread():
    forest = RandomForestRegressor(5, n_jobs=-1)
    first, second = (adapted(forest).fit(examples_of(X, Y), 1) for _ in range(2))
    np.testing.assert_array_equal(first.predict(X), second.predict(X))
    assert first.estimator.n_jobs == 1
    assert not hasattr(forest, "estimators_")


def test_weights_reach_the_end_of_a_pipeline_or_are_refused():
    examples = examples_of(X, Y, WEIGHTS)
    piped = adapted(make_pipeline(StandardScaler(), linear_model.LinearRegression())).fit(examples, 0)
    direct = linear_model.LinearRegression().fit(X, Y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(piped.predict(X), direct.predict(X))
    with pytest.raises(itr.ItrError, match="KNeighborsRegressor takes no `sample_weight`"):
        adapted(KNeighborsRegressor()).fit(examples, 0)


@pytest.mark.parametrize(("given", "message"), [(LinearSVC(), "no probabilities"), ("Ridge", "an instance")])
def test_what_cannot_be_a_model_is_refused_at_once(given, message):
    with pytest.raises(itr.ItrError, match=message):
        adapted(given)


@pytest.mark.parametrize("name", ["logistic", "random_forest", "lightgbm", "blend"])
@pytest.mark.parametrize(("arms", "strength", "limit"), [(2, 0.0, 0.05), (2, 1.0, 0.07), (3, 0.7, 0.07)])
def test_propensities_are_near_the_truth_on_new_units(name, arms, strength, limit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 5))
    truth = softmax(strength * np.c_[np.zeros(4000), x[:, : arms - 1]], axis=1)
    arm = (rng.random((4000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    everyone = itr.Assignments(
        examples_of(x, arm).features, arm, np.full(truth.shape, 1 / arms), np.ones(4000)
    )
    model = itr.default_registry().resolve(itr.PropensityModel, name)
    estimated = model.probabilities(everyone.take(slice(3000)), everyone.take(slice(3000, None)), 0)
    np.testing.assert_allclose(estimated.sum(axis=1), 1)
    assert rmse(estimated, truth[3000:]) < limit
