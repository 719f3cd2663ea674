"""Times to an event, against statsmodels' Kaplan-Meier curves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.duration.survfunc import SurvfuncRight

import itrplatform as itr
from tests.designs.studies import evaluate, near, row, run


def kaplan_meier(time, event, horizon, measure):
    curve = SurvfuncRight(time, event)
    early = curve.surv_times <= horizon
    heights = np.r_[1, curve.surv_prob[early]]
    return (
        heights[-1]
        if measure == "survival"
        else heights @ np.diff(np.r_[0, curve.surv_times[early], horizon])
    )


def study_of(frame, treatment, time, event, /, **options):
    roles = {"treatment": treatment, "control": 0, "outcome": time, "event": event, "features": []}
    return itr.Study(frame, design="randomized", **roles | options)


@given(st.integers(0, 1000), st.sampled_from(["mean_time", "survival"]), st.integers(3, 8))
def test_with_no_features_it_is_kaplan_meier(seed, measure, horizon):
    rng = np.random.default_rng(seed)
    death, lost = rng.geometric(0.1, 300), rng.geometric(0.08, 300)
    frame = pd.DataFrame({"arm": np.arange(300) % 2, "time": np.minimum(death, lost), "died": death <= lost})
    result = evaluate(
        study_of(frame.reset_index(), "arm", "time", "died", horizon=horizon, measure=measure, id="index")
    )
    for arm, own in frame.groupby("arm"):
        expected = kaplan_meier(own.time, own.died, horizon, measure)
        assert row(result, "arm_mean", arm=arm).estimate == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("measure", ["mean_time", "survival"])
@pytest.mark.parametrize(
    ("name", "columns", "horizon", "options"),
    [
        ("actg175", ("arms", "days", "cens"), 1000, {}),
        ("retinopathy", ("trt", "futime", "status"), 48, {"strata": "id"}),
    ],
)
def test_real_trials_agree_with_kaplan_meier(real_data, name, columns, horizon, options, measure):
    frame, (treatment, time, event) = pd.read_csv(real_data / f"{name}.csv"), columns
    result = evaluate(study_of(frame, *columns, horizon=horizon, measure=measure, **options))
    for arm, own in frame.groupby(treatment):
        found = row(result, "arm_mean", arm=arm)
        assert (
            abs(found.estimate - kaplan_meier(own[time], own[event], horizon, measure))
            < 0.1 * found.std_error
        )
        if measure == "survival" and not options:
            curve = SurvfuncRight(own[time], own[event])
            assert found.std_error == pytest.approx(
                curve.surv_prob_se[curve.surv_times <= horizon][-1], rel=0.05
            )


def test_censoring_that_depends_on_features_misleads_kaplan_meier_and_not_us():
    churn = itr.datasets.churn(60_000, measure="survival", horizon=18)
    offered, truth = churn.frame.query("offer == 'offer'"), churn.value("offer")
    found = row(evaluate(churn.study()), "arm_mean", arm="offer")
    assert near(found, truth)
    assert kaplan_meier(offered.months, offered.churned, 18, "survival") > truth + 3 * found.std_error


def test_with_no_censoring_it_is_the_capped_time():
    frame = itr.datasets.churn(1_000).frame.assign(
        churned=True, capped=lambda rows: rows.months.clip(upper=6)
    )
    roles = {"treatment": "offer", "control": "none", "features": [], "design": "randomized"}
    timed, plain = (
        row(evaluate(itr.Study(frame.reset_index(), id="index", **roles, **own)), "ate")
        for own in ({"outcome": "months", "event": "churned", "horizon": 6}, {"outcome": "capped"})
    )
    assert (timed.estimate, timed.std_error) == pytest.approx((plain.estimate, plain.std_error), rel=1e-4)


def test_the_verdict_counts_the_censored():
    churn = itr.datasets.churn(1_000)
    censored = (~churn.frame.churned & (churn.frame.months < 12)).mean()
    assert f"{censored:.0%}" in run(churn.study()).verdict.text


def test_follow_up_that_ends_on_one_day():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"day": rng.uniform(0, 20, 3_000), "arm": np.arange(3_000) % 2})
    death = rng.exponential(10, 3_000)
    rows = rows.assign(months=np.minimum(death, 21 - rows.day), died=death <= 21 - rows.day)

    def readout(**options):
        return evaluate(study_of(rows, "arm", "months", "died", horizon=12, measure="survival", **options))

    dated, undated = (row(each, "arm_mean", arm=0) for each in (readout(time="day"), readout()))
    assert dated.std_error == pytest.approx(undated.std_error, rel=0.05)
    assert "Too little follow-up" in readout(features=["day"]).verdict.text
