"""The functions of bare arrays."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import itrplatform as itr
import itrplatform_metrics as metrics


def trial(units=400, seed=0):
    rng = np.random.default_rng(seed)
    treatment, score = (rng.permutation(units) % 3 == 0).astype(int), rng.normal(size=units)
    return treatment, score, 5 + treatment * (1 + score) + rng.normal(size=units)


def test_treating_everyone_is_the_treated_arms_mean():
    treatment, _, outcome = trial()
    estimate, treated = metrics.pav(treatment, np.ones(400, bool), outcome), outcome[treatment == 1]
    assert estimate.value == pytest.approx(treated.mean())
    assert estimate.std_error == pytest.approx(treated.std(ddof=1) / len(treated) ** 0.5, rel=0.01)
    low, high = estimate.interval()
    assert low < estimate.interval(0.8)[0] < estimate.value < high


@pytest.mark.parametrize("inference", ["influence", "neyman"])
@given(seed=st.integers(0, 99), decimals=st.sampled_from([0, 1, 9]), shift=st.floats(-1e4, 1e4))
def test_row_order_and_a_constant_change_nothing(inference, seed, decimals, shift):
    treatment, score, outcome = trial(seed=seed)
    score, order = score.round(decimals), np.lexsort([outcome, treatment])

    def everything(treatment, score, outcome):
        arrays, options = (treatment, score, outcome), {"inference": inference}
        estimates = [
            metrics.pav(*arrays, **options),
            metrics.pape(*arrays, **options),
            metrics.pape(*arrays, 0.23, **options),
            metrics.papd(treatment, score, score**2, outcome, 0.23, **options),
            metrics.aupec(*arrays, **options),
            *metrics.gates(*arrays, **options),
        ]
        return np.array([(estimate.value, estimate.std_error) for estimate in estimates])

    moved = everything(treatment[order], score[order], outcome[order] + shift)
    moved[0, 0] -= shift
    np.testing.assert_allclose(moved, everything(treatment, score, outcome), atol=1e-8)


@pytest.mark.parametrize(
    "change", [lambda s: s, np.exp, np.round, lambda s: s.round(4), lambda s: -(s**2), np.ones_like]
)
def test_the_area_does_not_depend_on_how_many_blocks_are_taken_at_once(change, monkeypatch):
    treatment, score, outcome = trial(5000)
    whole = metrics.aupec(treatment, change(score), outcome)
    monkeypatch.setattr("itrplatform.evaluation.ranking._BLOCKS_AT_ONCE", 7)
    pieces = metrics.aupec(treatment, change(score), outcome)
    np.testing.assert_allclose(
        [pieces.value, *pieces.interval()], [whole.value, *whole.interval()], rtol=1e-9
    )


def test_no_positive_score_still_has_an_interval():
    treatment, score, outcome = trial()
    estimate = metrics.aupec(treatment, -np.abs(score), outcome)
    assert estimate.value == pytest.approx(
        (outcome[treatment == 0].mean() - outcome[treatment == 1].mean()) / 2
    )
    assert estimate.std_error > 0.03


def test_folds_take_their_own_column():
    treatment, score, outcome = trial()
    folds = np.array(["b", "a"] * 200)
    both = metrics.pav(treatment, np.column_stack([score, -score]), outcome, folds=folds)
    fixed = metrics.pav(treatment, np.where(folds == "a", score, -score), outcome)
    assert both.value == pytest.approx(fixed.value)
    assert both.std_error > fixed.std_error


def test_series_are_aligned_by_index_or_refused():
    treatment, score, outcome = map(pd.Series, trial())
    assert metrics.aupec(treatment, score[::-1], outcome) == metrics.aupec(treatment, score, outcome)
    for arguments in [(score.set_axis(score.index + 1), outcome), (score[::-1], outcome.to_numpy())]:
        with pytest.raises(itr.ItrError, match="indexes of `treatment` and `score` differ"):
            metrics.aupec(treatment, *arguments)


def test_a_top_with_one_arm_is_named():
    treatment, score, outcome = trial()
    with pytest.warns(itr.ItrWarning, match="At budget 0.05, no top unit of 'score' received arm 0"):
        assert metrics.pape(treatment, score + 9 * treatment, outcome, 0.05).std_error > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"treatment": np.arange(400) % 2 * 2 - 1}, "`treatment` is neither 0 nor 1 in 200"),
        ({"treatment": ["a", "b"] * 200}, "`treatment` is neither 0 nor 1"),
        ({"treatment": pd.array([True, False, None, True] * 100)}, "first at position 2, 6, 10"),
        ({"treatment": np.ones(400)}, "0 of the control arm"),
        ({"score": np.ones(399)}, "`score` 399"),
        ({"score": None}, "`score` is None"),
        ({"score": np.ones((400, 2))}, "pass `folds`"),
        ({"outcome": np.append(np.ones(399), np.nan)}, "`outcome` is missing or infinite in 1 row"),
        ({"outcome": ["high"] * 400}, "`outcome` must hold numbers"),
        ({"folds": np.arange(400) % 4}, "a column for each of the 4 folds"),
        ({"budget": 20}, "Bad budget 20"),
        ({"inference": "nayman"}, "Did you mean 'neyman'"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = dict(zip(["treatment", "score", "outcome"], trial(), strict=True))
    with pytest.raises(itr.ItrError, match=message):
        metrics.pape(**arguments | change)


def test_loading_the_plugin_does_not_import_them():
    code = (
        "import sys, itrplatform as i; i.Registry(); assert 'itrplatform_metrics.arrays' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
