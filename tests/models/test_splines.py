from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit

import itrplatform as itr
from itrplatform_models.splines import sampler
from itrplatform_models.splines.matching import match_terms
from itrplatform_models.splines.model import Splines
from itrplatform_models.splines.regression import Regression
from itrplatform_models.splines.terms import Dictionary
from tests.models.helpers import examples_of, model_of, rmse


def test_the_sampler_averages_as_enumerating_all_sums_does():
    rng = np.random.default_rng(0)
    correlation = np.corrcoef(rng.normal(size=(3, 30)) + rng.normal(size=30))
    moments, rates, variance = np.array([2.8, 2.4, -0.5]), np.array([0.3, 0.5, 0.2]), 10.0
    total, mean = 0.0, np.zeros(3)
    for terms in (list(chosen) for size in range(4) for chosen in combinations(range(3), size)):
        precision = correlation[np.ix_(terms, terms)] + np.eye(len(terms)) / variance
        coefficients = np.linalg.solve(precision, moments[terms])
        evidence = np.exp(coefficients @ moments[terms] / 2) / np.sqrt(np.linalg.det(variance * precision))
        total += evidence * rates[terms].prod()
        mean[terms] += evidence * rates[terms].prod() * coefficients

    prior = sampler.Prior(np.log(rates), np.zeros((3, 1)), np.zeros((3, 1)), np.ones(1))
    regression = Regression(correlation, moments, np.ones(3), np.ones(3))
    _, average = sampler.Sampler(regression, prior, np.full(4, variance)).run([], 15_000, rng)
    np.testing.assert_allclose(average, mean / total, atol=0.1)


@pytest.mark.parametrize(
    "truth",
    [
        lambda x: x[:, 0] * x[:, 1],
        lambda x: 2.0 * ((x[:, 0] > 0.3) & (x[:, 1] < 0.5) & (x[:, 2] > -0.6)),
        lambda x: np.sin(2 * x[:, 0]) + np.abs(x[:, 1]),
        lambda x: 0.15 * x.sum(axis=1),
    ],
    ids=["product", "box", "curves", "many small lines"],
)
def test_it_recovers_common_shapes_from_noise(truth):
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 3000, 12))
    fitted = model_of("splines").fit(examples_of(x, truth(x) + rng.normal(size=3000)), 0)
    assert rmse(fitted.predict(new), truth(new)) < 0.2


@pytest.mark.parametrize("name", ["splines", "linear", "lasso"])
def test_a_rare_outcome_that_is_common_in_one_group_does_not_derail_the_fit(name):
    rng = np.random.default_rng(0)
    x = np.c_[rng.random(8000) < 0.02, rng.normal(size=8000)]
    truth = expit(-5.5 + 6 * x[:, 0])
    fitted = model_of(name).fit(examples_of(x, (rng.random(8000) < truth).astype(float)), 0)
    assert rmse(fitted.predict(x), truth) < 0.02


def test_a_category_of_255_levels_is_shrunk_about_as_the_ideal_would():
    rng = np.random.default_rng(0)
    level, effect = rng.integers(255, size=4000), 0.3 * rng.normal(size=255)
    x, y = level[:, None].astype(float), effect[level] + rng.normal(size=4000)
    ideal = np.bincount(level, y) / (np.bincount(level) + 1 / 0.3**2)
    fitted = model_of("splines").fit(examples_of(x, y, categories=[0]), 0)
    assert rmse(fitted.predict(x), effect[level]) < 1.1 * rmse(ideal[level], effect[level])


def test_the_outcome_model_ignores_the_order_of_the_arms():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(900, 3)), rng.integers(3, size=900)
    examples = examples_of(x, x[:, 0] * arm + rng.normal(size=900))
    renamed = np.array([2, 0, 1])
    first, second = (model_of("blend").fit_by_arm(examples, a, 3, 0).predict(x) for a in (arm, renamed[arm]))
    np.testing.assert_array_equal(first, second[:, renamed])
    assert rmse(first, x[:, :1] * np.arange(3)) < 0.25


def normal_examples(rows, width, signal, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, width))
    columns = tuple(itr.Column(name=f"x{at}") for at in range(width))
    return itr.Examples(itr.Features(values, columns), signal(values) + rng.normal(size=rows), np.ones(rows))


def test_matches_are_the_sums_of_terms_times_errors():
    rng = np.random.default_rng(0)
    columns, errors = (
        rng.normal(size=(4, 5_000)).astype(np.float32),
        rng.normal(size=5_000).astype(np.float32),
    )
    ramps = [ramp for own in Dictionary(columns, np.arange(4)).by_column for ramp in own]
    terms = [tuple(ramps[at] for at in rng.choice(len(ramps), rng.integers(1, 4))) for _ in range(60)]
    direct = [
        np.prod([columns[each.column].clip(each.low, each.high) - each.zero for each in term], axis=0)
        @ errors
        for term in terms
    ]
    assert match_terms(columns, terms, errors) == pytest.approx(direct, abs=0.01)


def test_a_sketch_ends_where_least_squares_on_every_row_does():
    examples = normal_examples(60_000, 4, lambda x: 3 * x[:, 0] - 2 * x[:, 1] * x[:, 2])
    x = examples.features.values
    design = np.c_[np.ones(len(x)), x[:, 0], x[:, 1] * x[:, 2]]
    exact = design @ np.linalg.lstsq(design, examples.target)[0]
    assert np.std(Splines().fit(examples, 0).predict(x) - exact) < 0.015


def test_choosing_among_many_features_does_not_fit_their_noise():
    def signal(x):
        return 0.5 * x[:, 7] + np.abs(x[:, 900])

    new = np.random.default_rng(1).normal(size=(1_000, 1_000))
    fitted = Splines(searches=2, draws=40).fit(normal_examples(1_500, 1_000, signal), 0)
    assert np.std(fitted.predict(new) - signal(new)) < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_a_sketch_does_not_lose_a_rare_group(seed):
    rng = np.random.default_rng(seed)
    examples = normal_examples(40_000, 3, lambda x: 0, seed)
    x = examples.features.values
    x[:, 1] = rng.random(len(x)) < 0.001
    truth = x[:, 0] + x[:, 1] * (1 + 2 * x[:, 2])
    fitted = Splines().fit(replace(examples, target=truth + examples.target / 100), seed)
    assert np.abs(fitted.predict(x) - truth).max() < 0.1
