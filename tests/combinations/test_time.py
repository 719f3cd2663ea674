"""Splits that change over time, with clusters, strata and bandits."""

import datetime

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from tests.designs.studies import near, row
from tests.recommendation.trials import build_study, evaluate_study, run_study, simulate_trial, unwrap_text

ADAPTIVE = {"design": "adaptive", "time": "batch", "probabilities": {1: "probability"}}


def simulate_ramp(row_count, shares=(0.01, 0.1, 0.5), seed=0):
    rng = np.random.default_rng([1, seed])
    frame = simulate_trial(row_count, seed=seed).assign(day=rng.integers(30, size=row_count))
    frame["arm"] = (rng.random(row_count) < np.array(shares)[frame.day // 10]).astype(int)
    return frame.assign(y=frame.y + frame.day / 5 + 0.2 * frame.arm)


def simulate_rollout(cluster_count, rows_per_day):
    """Clusters switch to the treatment one after another, and every day has both arms."""
    cluster, day, _ = np.indices((cluster_count, 7, rows_per_day)).reshape(3, -1)
    frame = simulate_trial(len(day)).assign(cluster=cluster, day=day, arm=(cluster % 8 <= day).astype(int))
    return frame.assign(
        y=frame.y + np.sin(day) + np.random.default_rng(1).normal(size=cluster_count)[cluster] / 3
    )


@pytest.mark.parametrize(("cluster_count", "rows_per_day"), [(1200, 1), (48, 30)])
def test_rollout_with_many_clusters_is_compared_within_periods(cluster_count, rows_per_day):
    result = evaluate_study(
        build_study(simulate_rollout(cluster_count, rows_per_day), cluster="cluster", time="day")
    )
    assert result.recommendation.action == "control"
    assert near(row(result, "ate"), 0)


def test_stepped_wedge_with_few_clusters_is_rejected():
    with pytest.raises(itr.ItrError, match="stepped wedge of 8 clusters"):
        build_study(simulate_rollout(8, 30), cluster="cluster", time="day")


def test_ramp_with_small_sites_is_accepted():
    frame = simulate_ramp(4000, shares=(0.05, 0.5, 0.5))
    frame["site"] = np.random.default_rng(2).choice(
        20, 4000, p=(weights := 1 / np.arange(1, 21)) / weights.sum()
    )
    assert frame[frame.day < 10].groupby("site").arm.max().min() == 0
    assert near(row(evaluate_study(build_study(frame, time="day", strata="site")), "ate"), 0.2)


@pytest.mark.parametrize(
    "starts", [["2026-01-11", "2026-01-21"], [datetime.date(2026, 1, 21), pd.Timestamp("2026-01-11")]]
)
def test_stated_periods_are_strata(starts):
    frame = simulate_ramp(900, shares=(0.4, 0.45, 0.5))
    frame = frame.assign(
        date=pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.day, "D"), period=frame.day // 10
    )
    result = evaluate_study(build_study(frame, time="date", periods=starts))
    stratified = evaluate_study(build_study(frame, confounders=["date"], strata="period"))
    assert row(result, "ate").estimate == pytest.approx(row(stratified, "ate").estimate, abs=1e-3)
    assert "3 periods" in unwrap_text(result)
    result.save("result")


@pytest.mark.parametrize("as_text", [False, True])
def test_period_start_is_in_time_zone_of_column(as_text):
    times = pd.Series(pd.date_range("2026-01-01", periods=480, freq="12min", tz="Asia/Tokyo"))
    frame = simulate_trial(480).assign(date=times.astype(str) if as_text else times)
    assert np.bincount(build_study(frame, time="date", periods="2026-01-02").sample.periods).tolist() == [
        120,
        360,
    ]


def test_period_outside_time_is_rejected():
    with pytest.raises(itr.ItrError, match="does not divide the `time`"):
        build_study(simulate_ramp(600), time="day", periods=[40])


def test_overlap_target_in_ramp_is_as_precise_as_fixed_effects():
    frame = simulate_ramp(20_000)
    default = evaluate_study(build_study(frame, time="day"))
    overlap = evaluate_study(build_study(frame, time="day", target="overlap"))
    matrix = np.column_stack([frame.arm, frame.z, pd.get_dummies(frame.day)]).astype(float)
    coefficients, (squares,), *_ = np.linalg.lstsq(matrix, frame.y)
    std_error = np.sqrt(squares / len(frame) * np.linalg.inv(matrix.T @ matrix)[0, 0])
    assert row(overlap, "ate").estimate == pytest.approx(coefficients[0], abs=std_error / 4)
    assert row(overlap, "ate").std_error < 1.1 * std_error < row(default, "ate").std_error / 1.5
    assert 'target="overlap"' in unwrap_text(default)
    assert not any("overlap" in note for note in overlap.notes)


def test_placeholder_probability_in_bandit_log_is_withheld():
    frame = simulate_trial(4000).assign(batch=np.arange(4000) // 200, probability=0.5)
    frame["arm"] = (np.random.default_rng(1).random(4000) < np.where(frame.z > 0, 0.85, 0.15)).astype(int)
    assert evaluate_study(build_study(frame, **ADAPTIVE)).recommendation.status == "withheld"


@pytest.fixture(scope="module")
def falling_rewards():
    """Arm 1 is better by 0.3. The bandit turns to it while rewards fall, and `x` drifts upward."""
    batch = np.arange(9000) // 300
    frame = simulate_trial(9000).assign(batch=batch, probability=np.where(batch < 5, 0.5, 0.97))
    frame["arm"] = (np.random.default_rng(1).random(9000) < frame.probability).astype(int)
    return frame.assign(y=frame.y + 0.3 * frame.arm - batch / 10, x=frame.x + batch / 10 - 1.5)


def test_bandit_values_share_their_weights(falling_rewards):
    result = evaluate_study(build_study(falling_rewards, **ADAPTIVE), rules={"all": 1, "none": 0})
    difference = row(result, "pav", policy="all").estimate - row(result, "pav", policy="none").estimate
    assert difference == pytest.approx(row(result, "ate").estimate)


def test_bandit_counts_have_no_weights(falling_rewards):
    is_treated = falling_rewards.x > 0
    result = evaluate_study(
        build_study(falling_rewards, **ADAPTIVE), rules={"all": 1}, baselines={"by x": is_treated}
    )
    assert result.impact().set_index("plan").treated["by x"] == pytest.approx(is_treated.sum())
    assert row(result, "share", policy="by x", arm=1).estimate == pytest.approx(is_treated.mean())


@pytest.mark.parametrize("seed", range(3))
def test_bandit_that_settles_after_one_batch_gets_verdict(seed):
    simulation = itr.datasets.bandit(3000, seed, effect=2.0)
    result = run_study(simulation.study(), metrics=[])
    assert result.recommendation.status == "approved"
    assert near(row(result, "ate"), simulation.value(1) - simulation.value(0))
