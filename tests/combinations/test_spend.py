"""A spend budget caps the total, and the intervals describe the threshold that is deployed."""

import numpy as np
import pytest
from scipy.special import expit

import itrplatform as itr
from tests.designs.studies import near, row
from tests.recommendation.trials import build_study, fit_policy, run_study, simulate_trial

BUDGET = {"spend": 3000}


def compute_purchase_probability(frame, arm):
    return 0.15 + 0.4 * arm * expit(2 * frame.x)


def compute_spend(frame, arm):
    return (compute_purchase_probability(frame, arm) * (2 + 3 * arm)).sum()


def simulate_coupons(row_count, seed=0):
    """A purchase costs 2 under the control, and 5 with the coupon."""
    frame = simulate_trial(row_count, seed=seed)
    draws = np.random.default_rng([1, seed]).random(row_count)
    frame["y"] = (draws < compute_purchase_probability(frame, frame.arm)).astype(int)
    return frame.assign(paid=frame.y * (2.0 + 3 * frame.arm), redeemed=frame.y * frame.arm)


@pytest.fixture(scope="module")
def study():
    return build_study(
        simulate_coupons(20_000), value=30, spent="paid", guardrails=["redeemed"], population=5000
    )


@pytest.fixture(scope="module")
def result(study):
    return run_study(study, budgets=BUDGET, folds=3)


def test_stored_budget_includes_spend_of_control(result, study):
    audience = simulate_coupons(5000, seed=1)
    for policy in (result.policy(), fit_policy(study, budget=BUDGET)):
        assert compute_spend(audience, policy.assign(audience)) == pytest.approx(3000, rel=0.08)
    explored = result.policy().assign(audience, explore=0.1, seed=0)
    assert compute_spend(audience, explored) == pytest.approx(3000, rel=0.08)
    plans = result.impact().set_index("plan")
    assert plans.spend.iloc[0] == pytest.approx(3000, rel=0.01)
    assert plans.spend["arm 0 for all"] == pytest.approx(1500, rel=0.08)


def test_hard_cap_includes_spend_of_control(result):
    audience = simulate_coupons(5000, seed=1)
    policy = result.policy("dr")
    assert compute_spend(audience, policy.assign(audience, budget={"spend": 2000})) == pytest.approx(
        2000, rel=0.08
    )
    with pytest.raises(itr.ItrError, match=r"control alone is expected to spend 1,\d\d\d"):
        policy.assign(audience, budget={"spend": 1000})


def test_known_cost_of_control_counts_against_budget():
    frame = simulate_trial(2000, effect=3, slope=1)
    result = run_study(build_study(frame, value=1, costs={0: 0.5, 1: 1.5}), budgets={"spend": 1400})
    assert result.policy().assign(frame).sum() == pytest.approx(400, abs=1)
    assert result.impact().spend[0] == pytest.approx(1400)


def test_guardrail_and_spend_intervals_describe_deployed_threshold(result):
    population = simulate_coupons(100_000, seed=2)
    arm = np.concatenate(
        [result.policy().assign(population[start : start + 5000]) for start in range(0, 100_000, 5000)]
    )
    guardrail = row(result, "pav", outcome="redeemed", budget="spend 3000")
    assert near(guardrail, np.mean(compute_purchase_probability(population, arm) * arm))
    assert near(row(result, "cost", budget="spend 3000"), compute_spend(population, arm) / 100_000)
    # At a fixed threshold, the guardrail is the mean of 2 * redeemed among the treated.
    assert guardrail.std_error > 0.8 * np.sqrt(guardrail.estimate / 20_000)


def test_arm_cheaper_than_control_is_reported_as_deployed():
    frame = simulate_trial(3000, arm_count=3)
    frame["y"] += np.choose(frame.arm, [0, 0.2, 1 + 4 * frame.x])
    result = run_study(build_study(frame, value=1, costs={0: 1, 1: 0.2, 2: 2}), budgets={"spend": 3400})
    arm = result.policy().assign(frame)
    assert result.impact().spend[0] == pytest.approx(np.array([1, 0.2, 2])[arm].sum(), rel=0.01)
