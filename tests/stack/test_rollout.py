"""Exploration, the columns that a policy needs, and drift."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import itrplatform as itr
from itrplatform.cli import main
from itrplatform.policy.constant import ConstantPolicy

LINE, QUICK = {"name": "dr", "model": "linear"}, {"outcome_model": "linear", "n_jobs": 1}
FEATURES = ["basket", "spend", "noise", "channel", "member"]


def customers(count, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({
        "customer": np.arange(count) + 10**7 * seed,
        "basket": rng.normal(0, 1, count),
        "spend": rng.exponential(50, count) * (rng.random(count) < 0.1),
        "noise": np.where(rng.random(count) < 0.2, np.nan, rng.random(count)),
        "channel": rng.choice(["web", "shop", "phone"], count, p=[0.6, 0.39, 0.01]),
        "member": rng.random(count) < 0.3,
        "offer": rng.choice(["none", "mail", "call"], count),
    })  # fmt: skip
    effect = (rows.offer == "mail") * 2 * np.sign(rows.basket - 0.5) - (rows.offer == "call")
    return rows.assign(y=effect + rng.normal(size=count))


def study(**options):
    roles = {"treatment": "offer", "control": "none", "outcome": "y", "features": FEATURES}
    return itr.Study(customers(3_000, 0), design="randomized", **roles | options)


@pytest.fixture(scope="module")
def policy():
    return itr.fit(study(id="customer", value=2, costs={"call": 1}), LINE, **QUICK)


NEW = customers(6_000, 1)


def test_each_arm_comes_with_its_true_probability(policy):
    answer, planned = policy.assign(NEW, explore=0.3, details=True), policy.assign(NEW)
    assert list(answer) == ["arm", "probability", "score", "version"]
    np.testing.assert_allclose(answer.probability, np.where(answer.arm == planned, 0.8, 0.1))
    for arm in policy.arms():
        assert ((answer.arm == arm) / answer.probability).mean() == pytest.approx(1, abs=0.12)
    np.testing.assert_allclose(
        answer.score, (2 * policy.effects(NEW) - pd.Series({"call": 1, "mail": 0})).max(axis=1)
    )


def test_an_id_keeps_its_arm_and_a_row_without_one_draws_afresh(policy):
    whole = policy.assign(NEW, explore=0.5)
    assert policy.assign(NEW[::-7], explore=0.5).equals(whole[::-7])
    assert not policy.assign(NEW, explore=0.5, seed=1).equals(whole)
    anonymous = NEW.drop(columns="customer")
    assert {policy.assign(anonymous[:1], explore=1).item() for _ in range(60)} == set(policy.arms())
    assert policy.assign(anonymous, explore=0.5, seed=1).equals(policy.assign(anonymous, explore=0.5, seed=1))


def test_a_hard_cap_covers_the_explorers_and_the_command_agrees(policy):
    arms = policy.assign(NEW, explore=0.1, budget={"count": 1_000})
    assert (arms != "none").sum() == 1_000
    policy.save("policy")
    NEW.to_parquet("new.parquet")
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "assign",
                "policy",
                "new.parquet",
                "--explore",
                "0.1",
                "--budget",
                "count=1000",
                "-o",
                "arms.parquet",
            ]
        )
    assert pd.read_parquet("arms.parquet").assigned_arm.tolist() == arms.tolist()


@pytest.mark.parametrize("share", [-0.1, 10, "0.1", True, float("nan")])
def test_a_bad_share_is_refused(policy, share):
    with pytest.raises(itr.ItrError, match="`explore`"):
        policy.assign(NEW, explore=share)


def test_a_version_survives_saving_and_tells_policies_apart(policy):
    policy.save("policy")
    assert itr.load_policy("policy").version == policy.version
    others = [
        itr.fit(study(), LINE, **QUICK | own) for own in ({}, {"budget": 0.1}, {"outcome_model": "lasso"})
    ]
    assert len({each.version for each in (policy, *others)}) == 4


def test_a_policy_needs_only_the_columns_that_it_reads(policy):
    tree = itr.fit(study(), {"name": "policy_tree", "depth": 1}, **QUICK)
    assert tree.columns() == ("basket",)
    for rows in (NEW[["basket"]], NEW.assign(noise="broken", member=None)):
        assert tree.assign(rows).equals(tree.assign(NEW))
        assert tree.effects(rows).equals(tree.effects(NEW))
    everyone = ConstantPolicy.from_policy(policy, "mail", "mail for all")
    assert set(everyone.assign(NEW[[]])) == {"mail"}
    with pytest.raises(itr.ItrError, match="basket"):
        everyone.assign(NEW[["customer"]], budget=0.1)


@pytest.mark.parametrize(
    "learner", ["auto", "s", "x", {"name": "dr", "model": "lasso"}, {"name": "t", "model": "mlp"}]
)
def test_what_a_learner_says_it_does_not_read_changes_nothing(learner):
    fitted = itr.fit(own := study(), learner, **QUICK).rules[0]
    values = own.sample.stages[0].features.values
    np.testing.assert_array_equal(
        fitted.gains(np.where(fitted.reads(5), values, np.nan)), fitted.gains(values)
    )


def test_clean_batches_pass(policy):
    sizes = [100] * 60 + [1_000] * 20 + [200_000]
    assert sum(not policy.check(customers(size, seed + 1)).passed for seed, size in enumerate(sizes)) <= 1


CHANGES = {
    "basket": (lambda rows: 2.2 * rows.basket, "distribution"),
    "spend": (lambda rows: 100 * rows.spend, "out of range"),
    "member": (lambda rows: rows.member.astype(object).mask(rows.index % 10 == 0), "empty"),
    "channel": (lambda rows: rows.channel.mask(rows.index % 10 == 0, "app"), "new categories"),
}


@pytest.mark.parametrize("size", [100, 50_000])
@pytest.mark.parametrize("column", CHANGES)
def test_a_change_is_named(policy, column, size):
    change, check = CHANGES[column]
    drift = policy.check(customers(size, 2).assign(**{column: change}))
    assert (column, check) in set(zip(drift.findings.column, drift.findings.check, strict=True))
    assert repr(column) in str(drift)


def test_the_command_exits_with_3_when_a_budget_is_passed(capsys):
    itr.fit(study(), LINE, budget=0.1, **QUICK).save("policy")
    for rows, code in ((NEW, "0"), (NEW.assign(basket=3 * NEW.basket), "3")):
        rows.to_csv("new.csv", index=False)
        with pytest.raises(SystemExit, match=code):
            main(["check", "policy", "new.csv", "--json"])
    share = json.loads(capsys.readouterr().out.splitlines()[-1])["findings"][-1]
    assert (share["column"], share["expected"]) == ("mail", pytest.approx(0.1, abs=0.01))
    assert share["found"] > 0.2


def trial_of(rows, **options):
    roles = {"treatment": "offer", "control": "none", "outcome": "y", "design": "randomized"}
    return itr.Study(rows[rows.offer != "call"], **roles | {"features": FEATURES} | options)


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_that_overfits_raises_no_alarm(seed):
    rows = customers(2_000, seed)
    rows["y"] += (rows.offer == "mail") * (0.9 + 0.3 * rows.basket - 2 * np.sign(rows.basket - 0.5))
    policy = itr.fit(trial_of(rows), {"name": "dr", "model": RandomForestRegressor(30)}, **QUICK)
    assert policy.check(customers(5_000, 9)).passed


@pytest.mark.parametrize("factor", [0.01, 0.4, 3])
def test_changed_units_are_seen_in_a_column_that_is_mostly_zero(factor):
    policy, rows = itr.fit(trial_of(customers(4_000, 0)), LINE, **QUICK), customers(5_000, 9)
    assert policy.check(rows).passed
    assert "spend" in set(policy.check(rows.assign(spend=factor * rows.spend)).findings.column)


def test_exploring_keeps_the_guard_of_a_stored_count():
    policy = itr.fit(trial_of(customers(2_000, 0)), LINE, budget={"count": 200}, **QUICK)
    with pytest.raises(itr.ItrError, match="stores its budget as a rate"):
        policy.assign(customers(10_000, 9), explore=0.001)


def test_drift_that_breaks_a_pipeline_is_reported():
    pipeline = make_pipeline(make_column_transformer((StandardScaler(), ["basket"])), Ridge())
    policy = itr.fit(trial_of(customers(2_000, 0)), {"name": "dr", "model": pipeline}, **QUICK)
    rows = customers(1_000, 9).assign(basket=lambda rows: rows.basket.mask(rows.index % 5 == 0))
    assert "empty" in set(policy.check(rows).findings.check)
    with pytest.raises(itr.ItrError, match="Add an imputer"):
        policy.assign(rows)
