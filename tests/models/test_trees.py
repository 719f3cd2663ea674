import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from itrplatform_models.fitted import Sum, _bins
from itrplatform_models.leaves import tabulate
from tests.models.helpers import examples_of, model_of


def mixed(rng, rows):
    x = np.c_[rng.normal(size=(rows, 2)), rng.integers(40, size=rows), rng.integers(3, size=rows)]
    x[:, 1:3][rng.random((rows, 2)) < 0.1] = np.nan
    return x, x[:, 0] * x[:, 3] + np.nan_to_num(x[:, 1], nan=2) + np.nan_to_num(x[:, 2] % 3) + rng.normal(
        size=rows
    )


@pytest.mark.parametrize(("leaves", "trees"), [(2, 5), (8, 140), (31, 20), (64, 5), (200, 40)])
def test_tables_of_bits_predict_what_lightgbm_does(leaves, trees):
    rng = np.random.default_rng(leaves)
    settings = {"num_leaves": leaves, "min_data_in_leaf": 2, "num_threads": 1, "verbosity": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(*mixed(rng, 2000), categorical_feature=[2]), trees)
    new = mixed(rng, 3000)[0]
    new[:10, 2], new[10:20, 0] = 77, np.nan
    tables = Sum(0.0, tuple(tabulate(booster.model_to_string(), 1.0, np.zeros(4))))
    np.testing.assert_allclose(tables.predict(new), booster.predict(new, num_threads=1), atol=1e-10)


@given(st.lists(st.integers(0, 300), min_size=1, max_size=3), st.sampled_from([np.float32, np.float64]))
def test_values_fall_in_the_bins_that_numpy_finds(counts, precision):
    rng = np.random.default_rng(counts)
    cuts = tuple(np.append(np.sort(rng.normal(size=count)), np.inf) for count in counts)
    columns = np.array([np.r_[rng.choice(own, 20), rng.normal(size=20), np.nan, -np.inf] for own in cuts])
    columns = columns.astype(precision)
    for own, values, found in zip(cuts, columns, _bins(columns, cuts), strict=True):
        assert np.array_equal(np.minimum(found, len(own)), own.searchsorted(values))


def test_a_fixed_number_of_trees_is_lightgbm_at_its_defaults():
    x, y = mixed(np.random.default_rng(0), 2000)
    theirs = lightgbm.LGBMRegressor(n_estimators=30, n_jobs=1, verbose=-1).fit(x, y).predict(x)
    ours = model_of({"name": "lightgbm", "trees": 30}).fit(examples_of(x, y), 0).predict(x)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("name", ["lightgbm", "splines", "lasso"])
def test_tuning_is_not_fooled_by_features_that_name_the_cluster(name):
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(40), 50)
    x, y = rng.normal(size=(40, 5))[cluster], rng.normal(size=40)[cluster] + 0.3 * rng.normal(size=2000)
    spread = [model_of(name).fit(examples_of(x, y, clusters=c), 0).predict(x).std() for c in (cluster, None)]
    assert spread[0] < 0.6 * spread[1]
