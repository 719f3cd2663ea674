"""Times to an event with ties, competing events, late entry and spend."""

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from tests.designs.studies import near, row
from tests.recommendation.trials import build_study, evaluate_study, run_study, simulate_trial


def compute_cumulative_incidence(time, has_event, has_competing_event, horizon):
    """Return the Aalen-Johansen estimate, which without competing events is one less Kaplan-Meier's."""
    survival = 1.0
    incidence = 0.0
    for moment in np.unique(time[time <= horizon]):
        at_risk = np.sum(time >= moment)
        incidence += survival * np.sum(has_event & (time == moment)) / at_risk
        survival *= 1 - np.sum((has_event | has_competing_event) & (time == moment)) / at_risk
    return incidence


def censor(frame, duration, follow_up):
    return frame.assign(y=np.minimum(duration, follow_up), ended=duration <= follow_up)


def get_arm_means(frame, **options):
    study = build_study(frame, **{"features": [], "event": "ended", "measure": "survival"} | options)
    return evaluate_study(study).table().query("metric == 'arm_mean'").estimate.tolist()


@pytest.mark.parametrize("missing", ["refuse", "drop", "weight"])
def test_censored_unit_without_time_is_rejected(missing):
    rng = np.random.default_rng(0)
    frame = censor(simulate_trial(500), rng.exponential(10, 500), rng.uniform(0, 30, 500))
    with pytest.raises(itr.ItrError, match="give the follow-up time"):
        build_study(frame.assign(y=frame.y.where(frame.ended)), event="ended", horizon=12, missing=missing)


@pytest.mark.parametrize("renewal_day", [180, 365])
def test_mass_of_tied_events_matches_kaplan_meier(renewal_day):
    rng = np.random.default_rng(0)
    duration = np.where(rng.random(40_000) < 0.5, renewal_day, np.ceil(rng.exponential(3000, 40_000)))
    frame = censor(simulate_trial(40_000), duration, rng.integers(1, 420, 40_000))
    expected = [
        1 - compute_cumulative_incidence(own.y, own.ended, False, 365) for _, own in frame.groupby("arm")
    ]
    assert get_arm_means(frame, horizon=365) == pytest.approx(expected, abs=0.001)


def test_horizon_after_last_event_gives_difference_in_means():
    frame = simulate_trial(300).assign(y=lambda rows: np.ceil(np.exp(rows.x / 2) + rows.arm), ended=True)
    means = get_arm_means(frame, horizon=100, measure="mean_time")
    assert means == pytest.approx(frame.groupby("arm").y.mean().tolist())


def test_competing_event_matches_aalen_johansen_and_reverses_recommendation():
    """The treatment slightly speeds recovery among survivors, and triples the rate of death."""
    rng = np.random.default_rng(0)
    frame = simulate_trial(4000)
    recovery = np.ceil(rng.exponential(10 - 2 * frame.arm))
    death = np.ceil(rng.exponential(np.where(frame.arm, 10, 30)))
    frame = censor(frame, np.minimum(recovery, death), rng.integers(5, 60, 4000))
    frame = frame.assign(died=frame.ended & (death < recovery), ended=frame.ended & (death >= recovery))
    expected = [
        1 - compute_cumulative_incidence(own.y, own.ended, own.died, 14) for _, own in frame.groupby("arm")
    ]
    assert get_arm_means(frame, horizon=14, competing_event="died") == pytest.approx(expected)
    options = {"event": "ended", "horizon": 14, "measure": "survival", "minimize": True}
    assert evaluate_study(build_study(frame, **options)).recommendation.action == "one_arm"
    result = evaluate_study(build_study(frame, competing_event="died", **options))
    assert result.recommendation.action == "control"
    assert near(row(result, "ate"), expected[1] - expected[0])


def test_event_as_guardrail_is_rejected():
    frame = simulate_trial(300).assign(
        y=np.arange(300.0), ended=np.arange(300) % 3 == 0, died=np.arange(300) % 3 == 1
    )
    with pytest.raises(itr.ItrError, match="guardrail 'died' is censored"):
        build_study(frame, event="ended", competing_event="died", horizon=100, guardrails=["died"])


def test_status_with_three_codes_points_to_competing_event():
    frame = simulate_trial(300).assign(y=np.arange(300.0), status=np.arange(300) % 3)
    with pytest.raises(itr.ItrError, match="`competing_event`"):
        build_study(frame, event="status", horizon=100)


@pytest.mark.parametrize(("horizon", "expected"), [(1825, [0.2823, 0.2844]), (3650, [0.5140, 0.5424])])
def test_pbc_matches_aalen_johansen(real_data, horizon, expected):
    frame = pd.read_csv(real_data / "pbc.csv")
    frame = frame.assign(ended=frame.status == 2, transplanted=frame.status == 1)
    roles = {"treatment": "trt", "control": 2, "outcome": "time", "competing_event": "transplanted"}
    assert 1 - np.array(get_arm_means(frame, horizon=horizon, **roles)) == pytest.approx(expected, abs=5e-5)


@pytest.fixture(scope="module")
def subscribers():
    """A discount of 2 a month halves the rate of churn."""
    rng = np.random.default_rng(0)
    frame = simulate_trial(6000)
    frame = censor(frame, rng.exponential(10 + 10 * frame.arm), rng.uniform(0, 24, 6000))
    return frame.assign(paid=2 * frame.arm * frame.y.clip(upper=12))


@pytest.mark.parametrize("is_partial_spend_recorded", [True, False])
def test_spend_that_stops_with_follow_up_is_completed(subscribers, is_partial_spend_recorded):
    is_known = is_partial_spend_recorded | subscribers.ended | (subscribers.y >= 12)
    frame = subscribers.assign(paid=subscribers.paid.where(is_known))
    study = build_study(frame, event="ended", horizon=12, value=5, spent="paid")
    result = evaluate_study(study, rules={"all": 1})
    assert near(row(result, "cost", policy="all"), 2 * 20 * (1 - np.exp(-12 / 20)))
    assert run_study(study, metrics=[]).recommendation.action == "control"


def test_spend_beyond_horizon_is_rejected(subscribers):
    frame = subscribers.assign(paid=np.exp(subscribers.x / 3) * subscribers.arm * subscribers.y)
    with pytest.raises(itr.ItrError, match="keeps growing after the horizon"):
        build_study(frame, event="ended", horizon=12, value=5, spent="paid")


@pytest.mark.parametrize("late_scale", [10, 5])
def test_late_cohort_is_represented_only_if_hazard_is_stable(late_scale):
    rng = np.random.default_rng(0)
    frame = simulate_trial(6000).assign(month=rng.integers(0, 18, 6000))
    frame = censor(frame, rng.exponential(np.where(frame.month > 8, late_scale, 10)), 20 - frame.month)
    if late_scale == 10:
        assert get_arm_means(frame, horizon=12, time="month") == pytest.approx([np.exp(-1.2)] * 2, abs=0.03)
    else:
        with pytest.raises(itr.ItrError, match="assigned after 8 were never followed to the horizon"):
            get_arm_means(frame, horizon=12, time="month")
