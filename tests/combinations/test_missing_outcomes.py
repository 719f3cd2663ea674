"""Each outcome has its own missing values."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import itrplatform as itr
from tests.designs.studies import near, row
from tests.recommendation.trials import build_study, evaluate_study, simulate_trial


@pytest.fixture(scope="module")
def harmed_dropouts():
    """The treatment raises `harm` by 0.15 and has no other effect. Harm lowers `y` by 3, and hides it."""
    frame = simulate_trial(8000, harm=0.15)
    is_lost = np.random.default_rng(1).random(8000) < np.where(frame.harm, 0.8, 0.03)
    return frame.assign(y=(frame.y - 3 * frame.harm).mask(is_lost), paid=2.0 * frame.harm, took=frame.harm)


def test_complete_outcomes_ignore_missing_main_outcome(harmed_dropouts):
    options = {"guardrails": ["harm"], "spent": "paid", "value": 1, "received": "took", "features": []}
    result = evaluate_study(build_study(harmed_dropouts, missing="weight", **options))
    means = harmed_dropouts.groupby("arm").harm.mean()
    assert row(result, "ate", outcome="harm").estimate == pytest.approx(means[1] - means[0])
    assert row(result, "take_up").estimate == pytest.approx(means[1] - means[0])
    assert result.impact().set_index("plan").spend["arm 1 for all"] == pytest.approx(8000 * 2 * means[1])


def test_recorded_harm_explains_missing_outcome(harmed_dropouts):
    result = evaluate_study(build_study(harmed_dropouts, guardrails=["harm"], missing="weight"))
    assert near(row(result, "ate"), -0.45)
    assert row(result, "ate").ci_high < -0.25


def test_nearly_complete_harm_explains_missing_outcome(harmed_dropouts):
    frame = harmed_dropouts.assign(harm=harmed_dropouts.harm.mask(harmed_dropouts.index < 20))
    assert near(row(evaluate_study(build_study(frame, guardrails=["harm"], missing="weight")), "ate"), -0.45)


def test_outcome_that_never_follows_harm_is_rejected(harmed_dropouts):
    frame = harmed_dropouts.assign(y=harmed_dropouts.y.mask(harmed_dropouts.harm == 1))
    with pytest.raises(itr.ItrError, match="never recorded at some values of 'harm'"):
        evaluate_study(build_study(frame, guardrails=["harm"], missing="weight"))


def test_weighting_allows_dropout_that_differs_by_arm():
    frame = simulate_trial(10_000, slope=2)
    is_lost = np.random.default_rng(1).random(10_000) < expit(frame.x * (2 * frame.arm - 1) - 1.5)
    study = build_study(frame.assign(y=frame.y.mask(is_lost)), missing="weight")
    assert near(row(evaluate_study(study, method="weighting"), "ate"), 0)


def test_dropping_rows_that_depend_only_on_arm_is_accepted():
    frame = simulate_trial(4000, harm=0.3)
    frame["y"] = frame.y.mask(np.random.default_rng(1).random(4000) < 0.05 + 0.2 * frame.arm)
    result = evaluate_study(build_study(frame, guardrails=["harm"], missing="drop"))
    assert near(row(result, "ate", outcome="harm"), 0.3)


def test_dropping_rows_with_different_guardrail_is_rejected(harmed_dropouts):
    with pytest.raises(itr.ItrError, match=r"'harm' is 0\.\d+ in the rows with no 'y'.*missing=\"weight\""):
        build_study(harmed_dropouts, guardrails=["harm"], missing="drop")


def test_guardrail_has_its_own_missing_values():
    frame = simulate_trial(6000, effect=0.5)
    is_lost = np.random.default_rng(1).random(6000) < frame.arm * expit(2 * frame.x - 1.5)
    frame["burden"] = (frame.x + np.random.default_rng(2).normal(size=6000)).mask(is_lost)
    result = evaluate_study(build_study(frame, guardrails=["burden"], missing="weight"))
    assert near(row(result, "ate", outcome="burden"), 0)
    assert row(result, "ate").estimate == pytest.approx(
        row(evaluate_study(build_study(frame)), "ate").estimate, abs=0.005
    )
    with pytest.raises(itr.ItrError, match="guardrail 'burden' is missing"):
        build_study(frame, guardrails=["burden"])


def test_guardrail_that_flags_withdrawal_does_not_narrow_interval():
    frame = simulate_trial(4000, effect=0.5)
    frame["withdrew"] = np.random.default_rng(1).random(4000) < 0.4
    frame["y"] = frame.y.mask(frame.withdrew)
    result = evaluate_study(build_study(frame, guardrails=["withdrew"], missing="weight"))
    assert row(result, "ate").std_error == pytest.approx(2 / np.sqrt(0.6 * 4000), rel=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"strata": "cohort"},
        {"time": "day"},
        {"confounders": ["day"]},
        {"design": "adaptive", "time": "day", "probabilities": {1: 0.5}},
    ],
)
def test_cohort_without_outcomes_is_rejected(options):
    frame = simulate_trial(2000).assign(day=np.arange(2000) // 20)
    frame = frame.assign(cohort=np.where(frame.day < 70, "early", "late"), y=frame.y.mask(frame.day >= 70))
    with pytest.raises(itr.ItrError, match="no probability of being observed"):
        evaluate_study(build_study(frame, missing="weight", **options))


@pytest.mark.parametrize(("treated_scale", "treated_slope"), [(1, 0.5), (1.5, -0.5), (1, -0.5)])
def test_pairs_whose_level_predicts_missingness_are_unbiased(treated_scale, treated_slope):
    rng = np.random.default_rng(0)
    frame = simulate_trial(30_000).assign(pair=np.arange(30_000) // 2, arm=np.arange(30_000) % 2)
    level = rng.normal(0, 3, 15_000)[frame.pair]
    is_lost = rng.random(30_000) < expit(np.where(frame.arm, treated_slope * level - 3.5, 0.5 * level - 1.5))
    frame["y"] = (frame.y + level * np.where(frame.arm, treated_scale, 1)).mask(is_lost)
    effect = row(evaluate_study(build_study(frame, strata="pair", missing="weight")), "ate")
    assert near(effect, 0)
    assert effect.std_error < 0.025


def test_missing_values_in_small_group_do_not_inflate_error():
    frame = simulate_trial(820).assign(clinic=np.where(np.arange(820) < 14, "remote", "main"))
    frame.loc[:13, "y"] *= 3
    complete = row(evaluate_study(build_study(frame, confounders=["clinic"])), "ate")
    frame.loc[[*range(10), 100, 200, 300, 400], "y"] = np.nan
    weighted = row(evaluate_study(build_study(frame, confounders=["clinic"], missing="weight")), "ate")
    assert weighted.std_error < 1.3 * complete.std_error


def test_actg175_treatment_stop_matches_its_complete_column(real_data):
    frame = pd.read_csv(real_data / "actg175.csv")
    roles = {"treatment": "arms", "outcome": "cd496", "features": [], "guardrails": ["offtrt"]}
    table = evaluate_study(build_study(frame, missing="weight", **roles)).table()
    means = frame.groupby("arms").offtrt.mean()
    effects = table.query("metric == 'ate' and outcome == 'offtrt'").estimate
    assert effects.tolist() == pytest.approx((means - means[0]).tolist()[1:])


def test_regime_with_rare_guardrail_has_interval():
    frame = simulate_trial(2000).assign(second=np.random.default_rng(1).integers(2, size=2000))
    stages = [{"treatment": name, "control": 0, "features": ["x"]} for name in ("arm", "second")]
    study = itr.Study(frame, stages=stages, outcome="y", design="randomized", guardrails=["harm"])
    assert near(row(evaluate_study(study, rules={"both": [1, 1]}), "pav", outcome="harm"), 0.02)
