"""Intervals are about as narrow as the textbook's, where that is valid."""

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from tests.designs.studies import row
from tests.recommendation.trials import build_study, evaluate_study, run_study, simulate_trial


def get_width(estimate):
    return estimate.ci_high - estimate.ci_low


def compute_wald_width(frame):
    groups = frame.groupby("arm").y
    return 2 * 1.96 * np.sqrt((groups.var() / groups.size()).sum())


@pytest.mark.parametrize(("block_count", "block_size"), [(300, 20), (300, 22), (60, 60), (8, 20)])
def test_blocks_of_any_size_get_blocked_precision(block_count, block_size):
    row_count = block_count * block_size
    frame = simulate_trial(row_count).assign(
        block=np.arange(row_count) // block_size, arm=np.arange(row_count) % 2
    )
    frame["y"] += np.random.default_rng(1).normal(0, 3, block_count)[frame.block] - frame.z
    effect = row(evaluate_study(build_study(frame, strata="block", features=[])), "ate")
    assert effect.std_error == pytest.approx(2 / np.sqrt(row_count), rel=0.1 if row_count > 200 else 0.25)


@pytest.mark.parametrize("option", ["folds", "test"])
def test_column_that_splits_pairs_is_rejected(option):
    frame = simulate_trial(400).assign(pair=np.arange(400) // 2, arm=np.arange(400) % 2)
    frame["side"] = np.random.default_rng(1).random(400) < 0.5
    with pytest.raises(itr.ItrError, match=r"splits block \d+"):
        run_study(build_study(frame, strata="pair"), **{option: "side"})


@pytest.mark.parametrize(("rate", "deviation"), [(0.004, 0.0), (0.03, 0.8)])
def test_rare_outcome_with_small_control_is_near_wald(rate, deviation):
    ratios = []
    for seed in range(7):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"arm": (np.arange(40_000) >= 4000).astype(int)})
        frame["y"] = (rng.random(40_000) < rate * (1 + frame.arm)) * rng.lognormal(0, deviation, 40_000)
        effect = row(evaluate_study(build_study(frame, features=[]), metrics=[]), "ate")
        ratios.append(get_width(effect) / compute_wald_width(frame))
    assert 1 <= np.median(ratios) < 1.1


def test_adjusting_does_not_widen_interval_of_hillstrom_spend(real_data):
    features = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
    roles = {"treatment": "segment", "control": "No E-Mail", "outcome": "spend", "features": features}
    result = itr.evaluate(build_study(real_data / "hillstrom.csv.gz", **roles), tracking=False)
    for arm in ("Mens E-Mail", "Womens E-Mail"):
        assert get_width(row(result, "ate", arm=arm)) < 1.002 * get_width(
            row(result, "unadjusted_effect", arm=arm)
        )
