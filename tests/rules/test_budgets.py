import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import itrplatform as itr
from itrplatform.policy.budget import Ladder

ARMS = ["none", "mail", "call"]
LEARNERS = ["policy_tree", {"name": "t", "model": "linear"}]


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.integers(2, 5), st.booleans(), st.floats(0, 1))
def test_within_one_units_gain_of_the_linear_programme(seed, arms, tied, share):
    random, n = np.random.default_rng(seed), 30
    net, prices = random.normal(0.5, 1, (n, arms)), random.uniform(0, 3, (n, arms))
    if tied:
        net, prices = net.round(), prices.round()
    allowed = random.random((n, arms)) < 0.8
    net[:, 0], prices[:, 0], allowed[:, 0] = 0, 0, True
    cap = share * n
    ladder = Ladder.build(np.where(allowed, net, -np.inf), prices)
    chosen = np.arange(n), ladder.arms(ladder.within(cap, random.random(n)))
    optimum = -linprog(
        -net.ravel(), A_ub=[prices.ravel()], b_ub=[cap], A_eq=np.kron(np.eye(n), np.ones(arms)),
        b_eq=np.ones(n), bounds=[(0, int(each)) for each in allowed.ravel()],
    ).fun  # fmt: skip
    assert allowed[chosen].all()
    assert prices[chosen].sum() <= cap + 1e-9
    assert optimum - net[allowed].max() - 1e-6 <= net[chosen].sum() <= optimum + 1e-6


def customers(seed, n=3000):
    """A call is worth more than a mail to those with positive `x`, and costs more."""
    random = np.random.default_rng(seed)
    x, arm = random.normal(size=n), random.integers(3, size=n)
    effect = np.choose(arm, [0, 1, 1 + 2 * x])
    return pd.DataFrame(
        {
            "x": x, "arm": np.array(ARMS)[arm], "y": effect + random.normal(0, 0.3, n),
            "fee": random.uniform(0.4, 0.8, n), "may_call": random.random(n) < 0.7,
        }
    )  # fmt: skip


def spend(rows, arms):
    return 0.1 * (arms == "mail").sum() + rows.fee[arms == "call"].sum()


@pytest.fixture(scope="module")
def study():
    return itr.Study(
        customers(0), treatment="arm", control="none", outcome="y", features=["x"], design="randomized",
        costs={"mail": 0.1, "call": "fee"}, value=1, allowed={"call": "may_call"},
    )  # fmt: skip


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_hard_cap_holds_even_among_identical_rows(study, learner):
    policy = itr.fit(study, learner, outcome_model="linear")
    for rows in (customers(1, 100), customers(1, 100).assign(x=2.0, fee=0.5, may_call=True)):
        for budget, most in ((0, 0), (0.29, 29), ({"count": 7}, 7)):
            assert (policy.assign(rows, budget=budget) != "none").sum() == most
        arms = policy.assign(rows, budget={"spend": 5})
        assert 5 - 0.8 < spend(rows, arms) <= 5 + 1e-9
        assert rows.may_call[arms == "call"].all()


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("budget", [0.3, {"spend": 200}])
def test_a_stored_threshold_works_row_by_row_and_meets_the_budget(study, learner, budget):
    policy, rows = itr.fit(study, learner, budget=budget, outcome_model="linear"), customers(2, 30_000)
    arms = pd.concat(policy.assign(rows[at : at + 3000]) for at in range(0, 30_000, 3000))
    assert [policy.assign(rows.iloc[[row]]).item() for row in range(40)] == arms[:40].tolist()
    used = (arms != "none").mean() / 0.3 if budget == 0.3 else spend(rows, arms) / 2000
    assert used == pytest.approx(1, abs=0.1)
    assert rows.may_call[arms == "call"].all()


def test_allowed_binds_evaluation_and_values_are_net_of_cost(study):
    result, rows = itr.run(study, LEARNERS[1:], outcome_model="linear", tracking=False), study.frame
    assert rows.may_call[result.held_out().arm == "call"].all()
    best = np.maximum(0.9, np.where(rows.may_call, 1 + 2 * rows.x - rows.fee, 0)).mean()
    assert result.table().query("metric == 'pav' and policy == 't'").estimate.item() == pytest.approx(
        best, abs=0.04
    )
