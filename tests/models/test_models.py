"""What every base model promises."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import Ridge

from tests.models.helpers import examples_of, model_of, rmse

SPECS = [
    "linear",
    "lasso",
    "lightgbm",
    "random_forest",
    "mlp",
    "splines",
    "blend",
    {"name": "sklearn", "estimator": Ridge()},
]


@pytest.fixture(params=SPECS, ids=lambda spec: spec if isinstance(spec, str) else spec["name"])
def model(request):
    return model_of(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_learns_numbers_levels_and_gaps(model, rng, dtype):
    x = np.c_[rng.normal(size=(1500, 2)), rng.integers(6, size=1500)].astype(dtype)
    x[:300, 1] = np.nan
    truth = x[:, 0] + np.isnan(x[:, 1]) + np.isin(x[:, 2], [1, 4])
    fitted = model.fit(examples_of(x, truth + 0.3 * rng.normal(size=1500), categories=[2]), 0)
    assert rmse(fitted.predict(x), truth) < 0.25


def test_gives_probabilities_for_a_binary_target(model, rng):
    x = rng.normal(size=(2000, 3))
    truth = expit(x[:, 0] - 1)
    fitted = model.fit(examples_of(x, (rng.random(2000) < truth).astype(float)), 0)
    assert rmse(fitted.predict(x), truth) < 0.07


def test_follows_the_weights(model, rng):
    x = rng.normal(size=(600, 2))
    heavy = np.arange(600) % 2 == 0
    examples = examples_of(x, np.where(heavy, 1, -1) * x[:, 0], np.where(heavy, 99.0, 1.0))
    assert rmse(model.fit(examples, 0).predict(x), 0.98 * x[:, 0]) < 0.4


def test_a_new_gap_is_read_as_a_typical_value(model, rng):
    x = rng.normal(100, 1, size=(500, 1))
    fitted = model.fit(examples_of(x, x[:, 0] + 0.1 * rng.normal(size=500)), 0)
    assert fitted.predict(np.array([[np.nan]])) == pytest.approx(100, abs=0.5)


def test_one_seed_gives_one_fit_that_moves_with_a_constant(model, rng):
    x = rng.normal(size=(400, 3))
    examples = examples_of(x, np.abs(x[:, 0]) + x[:, 1] + rng.normal(size=400))
    first, second = (model.fit(examples, 3).predict(x) for _ in range(2))
    shifted = model.fit(dataclasses.replace(examples, target=examples.target + 1000), 3).predict(x)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(shifted - 1000, first, atol=1e-3)


@pytest.mark.filterwarnings("error")
@settings(max_examples=30)
@given(
    rows=st.sampled_from([1, 2, 8, 20, 60]),
    kinds=st.lists(st.sampled_from(["number", "constant", "missing", "levels", "rare", "copy"]), max_size=4),
    target=st.sampled_from(["noise", "constant", "one event", "exact", "separated"]),
    clusters=st.sampled_from([None, 1, 2, 5]),
)
def test_awkward_data_gives_finite_predictions(model, rows, kinds, target, clusters, capfd):
    rng = np.random.default_rng(rows)
    line, first = np.linspace(-1, 1, rows), np.arange(rows) == 0
    columns = {
        "number": rng.normal(size=rows),
        "constant": np.full(rows, 0.1),
        "missing": np.full(rows, np.nan),
        "levels": rng.integers(255, size=rows),
        "rare": first,
        "copy": line,
    }
    targets = {"noise": rng.normal(size=rows), "constant": 0 * line, "one event": first, "exact": line}
    x = np.array([columns[kind] for kind in kinds], float).reshape(-1, rows).T
    x.flags.writeable = False
    examples = examples_of(
        x,
        targets.get(target, line > 0).astype(float),
        clusters=clusters and np.arange(rows) % clusters,
        categories=[at for at, kind in enumerate(kinds) if kind == "levels"],
    )
    fitted = model.fit(examples, 0)
    assert np.isfinite(fitted.predict(np.vstack([x, np.full((1, len(kinds)), np.nan)]))).all()
    assert fitted.predict(x[:0]).shape == (0,)
    assert capfd.readouterr() == ("", "")
