"""What a result claims stays within its evidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri

import itrplatform as itr
from itrplatform.inference.estimate import Estimate
from itrplatform.inference.selection import adjust_for_selection
from tests.recommendation.trials import (
    build_study,
    evaluate_study,
    get_headline,
    run_study,
    simulate_trial,
    unwrap_text,
)


def test_winner_among_equal_arms_has_adjusted_gain():
    adjusted_errors = []
    naive_errors = []
    is_covered = []
    for seed in range(60):
        frame = simulate_trial(1600, effect=0.15, arm_count=8, seed=seed)
        study = build_study(frame.assign(y=frame.y - frame.z), features=[])
        result = evaluate_study(study, metrics=[], folds=2)
        recommendation = result.recommendation
        if recommendation.action == "one_arm":
            assert 0 < recommendation.ci_low <= recommendation.gain == result.impact().gain_per_unit[0]
            adjusted_errors.append(recommendation.gain - 0.15)
            naive_errors.append(result.table().query("metric == 'ate'").estimate.max() - 0.15)
            is_covered.append(recommendation.ci_low <= 0.15 <= recommendation.ci_high)
    assert len(is_covered) >= 15
    assert np.mean(is_covered) >= 0.85
    assert abs(np.mean(adjusted_errors)) < np.mean(naive_errors) / 2


@given(st.floats(0.001, 12), st.floats(0, 2), st.integers(1, 20))
def test_adjusted_interval_excludes_zero_and_contains_gain(excess, bias, candidate_count):
    tail = 0.05 / candidate_count
    estimate = Estimate(excess - ndtri(tail), 1.0)
    gain = adjust_for_selection(estimate, bias, tail, 0.95)
    assert 0 < gain.ci_low <= gain.value <= estimate.value < gain.ci_high


def test_ranked_allocation_of_clear_winner_is_not_shrunk_below_random():
    results = [
        run_study(build_study(simulate_trial(3000, effect=0.4, seed=seed)), budgets=0.1, metrics=[])
        for seed in range(6)
    ]
    gains = [each.recommendation.gain for each in results if each.shipping_verdict.ranked]
    assert len(gains) >= 3
    assert gains == pytest.approx([0.04] * len(gains), abs=0.02)


def test_clear_winner_needs_no_adjustment():
    gain = adjust_for_selection(Estimate(10.0, 1.0), 0.0, 0.05, 0.95)
    assert (gain.value, gain.ci_low, gain.ci_high) == pytest.approx((10, 8.04, 11.96), abs=0.001)


def test_conclusive_without_min_gain_is_none():
    result = run_study(build_study(simulate_trial()))
    assert result.verdict.conclusive is None
    assert "too small" not in str(result)


@pytest.mark.parametrize("control", [0, 1])
@pytest.mark.parametrize(("min_gain", "expected"), [(0.2, True), (0.005, False)])
def test_conclusive_follows_min_gain_for_either_control(control, min_gain, expected):
    study = build_study(simulate_trial(6000, effect=-0.5), control=control)
    result = run_study(study, min_gain=min_gain, metrics=[])
    assert result.verdict.conclusive is expected
    assert "the policies tried" in result.verdict.text
    # A study is never told that it needs fewer units than it has.
    assert (result.plan().units <= 6000) is expected


@pytest.mark.filterwarnings("ignore::itrplatform.ItrWarning")
def test_tiny_budget_with_small_control_gets_no_personalized_verdict():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        frame = simulate_trial(1000, seed=seed)
        frame["arm"] = (rng.random(1000) < 0.9).astype(int)
        frame["y"] += 3 * np.exp(frame.x) * frame.arm
        result = evaluate_study(build_study(frame, features=[]), scores=["x"], budgets=0.01, metrics=[])
        assert result.recommendation.action != "personalize"
        assert "cannot be tested" in result.shipping_verdict.text


@pytest.mark.parametrize("control_mean", [-1.0, 0.02, 0.12])
def test_control_mean_near_zero_has_no_lift(control_mean):
    frame = simulate_trial(effect=0.5)
    frame["y"] += control_mean - frame.y[frame.arm == 0].mean()
    result = evaluate_study(build_study(frame))
    assert result.impact().lift.isna().all()
    assert "lift" not in set(result.table().metric)


def test_positive_control_mean_has_one_lift():
    frame = simulate_trial(effect=1).assign(y=lambda rows: rows.y + 10)
    result = evaluate_study(build_study(frame))
    assert result.impact().lift[0] == pytest.approx(result.table().query("metric == 'lift'").estimate.item())
    assert result.impact().lift[0] == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("options", "expected"), [({}, False), ({"value": 20}, True)])
def test_currency_is_shown_only_with_value(options, expected):
    result = evaluate_study(build_study(simulate_trial(effect=0.5), currency="£", **options))
    assert ("£" in str(result)) is expected


def test_overlap_target_has_no_totals():
    study = itr.datasets.trial(2000, effect=1, confounding=1).study(target="overlap")
    result = evaluate_study(study, propensity="logistic")
    assert result.impact()[["treated", "gain"]].isna().all(axis=None)
    assert result.impact().gain_per_unit[0] == result.recommendation.gain
    assert "2,000 units it treats" not in get_headline(result)


def test_random_rule_has_no_heterogeneity_test():
    frame = simulate_trial(slope=1).assign(constant=1.0)
    result = evaluate_study(build_study(frame), scores=["constant"], budgets=0.5)
    assert result.verdict.effects_differ_p is None
    assert "Do effects differ? Not testable" in unwrap_text(result)


def test_surrogate_rules_under_small_budget_describe_treated_units():
    frame = simulate_trial(6000, slope=1)
    result = run_study(build_study(frame), budgets=0.05, metrics=[])
    rules = result.drivers.rules.query("budget == 0.05")
    (rule,) = rules[rules.arm == 1].itertuples()
    prefix, _, cut = rule.rule.rpartition(" ")
    assert prefix == "x is at least"
    is_treated = result.policy().assign(frame) == 1
    assert rule.agreement == pytest.approx((frame.x[is_treated] >= float(cut)).mean(), abs=0.08)
    assert rule.agreement > 0.75


def test_surrogate_rules_merge_conditions_on_one_feature():
    frame = simulate_trial(4000)
    frame["y"] += frame.arm * np.where(frame.x.abs() < 0.7, 1.5, -1.5)
    result = run_study(build_study(frame), "policy_tree", metrics=[])
    assert "x is from -0.7 to under 0.7" in unwrap_text(result)


@pytest.mark.parametrize("outcome_model", ["linear", "blend", "lightgbm"])
def test_ratio_with_zero_denominator_is_only_omission(outcome_model):
    rng = np.random.default_rng(0)
    frame = simulate_trial(1000, effect=0.5)
    frame["opens"] = frame.arm * rng.poisson(3, 1000)
    frame["replies"] = rng.binomial(frame.opens, 0.2)
    guardrails = ["harm", {"name": "reply_rate", "ratio": ["replies", "opens"]}]
    result = evaluate_study(build_study(frame, guardrails=guardrails), outcome_model=outcome_model, folds=2)
    assert set(result.table().query("metric == 'ate'").outcome) == {"y", "harm"}
    assert any("reply_rate" in " ".join(omission) for omission in result.findings.omissions)
