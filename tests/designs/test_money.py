"""Costs that are seen afterwards, a value for each unit, a cap for each arm, and ratios."""

import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import itrplatform as itr
from itrplatform.policy.caps import within_caps
from tests.designs.studies import LINE, evaluate, near, row, run


@pytest.fixture(scope="module")
def coupons():
    return itr.datasets.coupons(9_000)


def under(by_arm, arm):
    return by_arm.to_numpy()[np.arange(len(arm)), by_arm.columns.get_indexer(arm)]


def test_a_fixed_rule_has_its_true_value_cost_and_ratio(coupons):
    new = itr.datasets.coupons(100_000, seed=1)

    def thrifty(rows):
        return np.where(rows.thrift > 0, "small", "none")

    bought, spent, revenue = (
        under(each, thrifty(new.frame))
        for each in (new.outcomes(), new.expected("redeemed"), new.expected("revenue"))
    )
    result = evaluate(coupons.study(), rules={"thrifty": thrifty})
    assert near(row(result, "pav"), np.mean(bought * new.frame.margin - spent))
    assert near(row(result, "cost"), spent.mean())
    assert near(row(result, "pav", outcome="order size"), revenue.sum() / bought.sum())


def test_a_spend_budget_is_met_on_new_customers_who_have_spent_nothing_yet(coupons):
    policy = itr.fit(coupons.study(population=50_000), LINE, budget={"spend": 25_000}, outcome_model="linear")
    new = itr.datasets.coupons(50_000, seed=1)
    arm = policy.assign(new.frame[list(policy.columns())])
    assert "redeemed" not in policy.columns()
    assert under(new.expected("redeemed"), arm).sum() == pytest.approx(25_000, rel=0.1)


def test_a_larger_value_draws_a_coupon(coupons):
    policy = itr.fit(coupons.study(), LINE, outcome_model="linear")
    poor, rich = ((policy.assign(coupons.frame.assign(margin=each)) != "none").mean() for each in (1, 500))
    assert poor < 0.05 < 0.8 < rich


def test_what_was_spent_is_refused_as_a_cost_with_the_way_on(coupons):
    with pytest.raises(itr.ItrError, match="spent"):
        run(coupons.study(spent=None, costs={"small": "redeemed", "large": "redeemed"}))


def test_each_arm_keeps_its_cap(coupons):
    caps = {"count": {"large": 300, "small": 900}}
    result = run(coupons.study(), budgets=[caps])
    assert row(result, "share", arm="large", budget=itr.Budget.of(caps).label).estimate == pytest.approx(
        1 / 30, abs=0.003
    )
    stored, hard = (
        result.policy("dr", budget=caps).assign(coupons.frame),
        result.policy("dr").assign(coupons.frame, budget=caps),
    )
    assert hard.value_counts()[["large", "small"]].tolist() == [300, 900]
    assert stored.value_counts()[["large", "small"]].tolist() == pytest.approx([300, 900], rel=0.15)


@given(st.integers(0, 1000), st.lists(st.integers(0, 80), min_size=2, max_size=4))
def test_caps_solve_the_linear_programme(seed, caps):
    rng, units = np.random.default_rng(seed), 200
    gains = rng.normal(size=(units, 1)) + rng.normal(size=(units, len(caps)))
    limits = np.vstack([np.kron(np.eye(units), np.ones(len(caps))), np.tile(np.eye(len(caps)), units)])
    best = -linprog(-gains.ravel(), limits, np.r_[np.ones(units), caps]).fun
    net = np.insert(gains, 0, 0, axis=1)
    arm = within_caps(net, np.r_[np.inf, caps], rng.random(units))
    assert (np.bincount(arm, minlength=len(caps) + 1)[1:] <= caps).all()
    assert net[np.arange(units), arm].sum() == pytest.approx(best, rel=0.01)


def test_the_example_goes_from_sql_to_a_policy_that_keeps_its_budget(one_draw):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "churn_coupon.py"), run_name="__main__")
    with closing(sqlite3.connect("warehouse.db")) as database:
        customers = pd.read_sql("select * from assignments", database)
    offered = itr.load_policy("churn-coupon").assign(customers) == "coupon"
    assert customers.price[offered].mean() > 0.7
    assert 0.15 < offered.mean() < 0.3  # $2 a customer, at about $10 a coupon


def test_an_arm_that_saves_money_adds_nothing_to_the_budget():
    trial, rng = itr.datasets.trial(1_500), np.random.default_rng(0)
    rows = trial.frame.assign(
        y=lambda rows: rows.y + 3 * rows.treated, paid=rng.exponential(1 - trial.frame.treated / 2)
    )
    result = run(itr.Study(rows, **trial.options, value=1, spent="paid"), budgets=[{"spend": 1650}])
    assert result.policy().assign(rows).all()
    assert row(result, "pav", budget="spend 1650").estimate == pytest.approx(row(result, "pav").estimate)
