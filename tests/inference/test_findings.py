"""The table's layout, the verdict, the curves, and what is left out."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

import itrplatform as itr
from itrplatform_metrics.groups import distance_to_rising
from tests.inference.builders import Predicted, cross_validated, findings, pick, policy, simulate


@pytest.fixture
def folded():
    trial, effects = simulate()
    return replace(trial, folds=np.arange(600) % 5), effects


def test_labels_keep_their_types():
    trial, effects = simulate()
    table = findings(trial, policy("p", effects), budgets=[0.2, {"count": 30}]).table
    assert {type(arm) for arm in table.arm} == {int, type(None)}
    assert set(table.budget) == {None, 0.2, "count 30"}
    assert pick(table, "ate").policy is None
    assert pick(table, "gain", arm=1).versus == 1
    assert pick(table, "share", "count 30", arm=1).estimate == pytest.approx(0.05)


def test_baselines_get_gains_and_stay_out_of_the_verdict():
    trial, effects = simulate()
    rules = (
        policy("today", effects, baseline=True),
        policy("p", effects, 2),
        policy("q", effects, 3, seed=2),
    )
    found = findings(trial, *rules, budgets=[0.2])
    gain = pick(found.table, "gain", 0.2, policy="p", versus="today")
    values = [pick(found.table, "pav", 0.2, policy=name).estimate for name in ("p", "today")]
    assert (gain.arm, gain.estimate) == (None, pytest.approx(values[0] - values[1]))
    assert found.verdict.policy != "today"
    assert "q" not in set(found.table[found.table.metric == "gain"].versus)
    assert len(found.comparisons) == 12
    assert pick(found.comparisons, "gain", 0.2, policy="today", versus="p").ci_high == -gain.ci_low


def test_another_policy_changes_no_row(folded):
    trial, effects = folded
    fixed, learned = policy("fixed", effects, 1), cross_validated("learned", trial, effects)
    both = findings(trial, fixed, learned, budgets=[0.2]).table.query("metric != 'papd'")
    for rule in (fixed, learned):
        alone = findings(trial, rule, budgets=[0.2]).table
        own = [table[table.policy == rule.name].reset_index(drop=True) for table in (alone, both)]
        pd.testing.assert_frame_equal(*own, rtol=1e-9)


def test_folds_that_agree_add_no_variance_and_folds_that_differ_do(folded):
    trial, effects = folded
    steady, shaky = (cross_validated(name, trial, effects, noise) for name, noise in [("a", 0), ("b", 1)])
    as_fixed = [replace(each, name=each.name.upper(), by_fold=None) for each in (steady, shaky)]
    table = findings(trial, steady, shaky, *as_fixed, metrics=["pav"]).table.set_index("policy")
    assert table.std_error["a"] == pytest.approx(table.std_error["A"])
    assert table.estimate["b"] == pytest.approx(table.estimate["B"])
    assert table.std_error["b"] > 1.1 * table.std_error["B"]


def test_a_small_probe_gives_about_the_same_errors():
    trial, effects = simulate(40_000)
    trial = replace(trial, folds=np.arange(40_000) % 5)
    errors = [
        findings(
            each, cross_validated("p", each, effects), metrics=["pav", "pape"], curves=False
        ).table.std_error
        for each in (trial, replace(trial, probe=np.arange(2000)))
    ]
    np.testing.assert_allclose(*errors, rtol=0.25)


def test_the_same_rule_has_no_interval():
    trial, effects = simulate()
    found = findings(trial, policy("all", np.ones_like(effects)), budgets=[0.3])
    for row in (pick(found.table, "gain", arm=1), pick(found.table, "pape", 0.3), pick(found.table, "aupec")):
        assert row.estimate == 0
        assert np.isnan([row.std_error, row.ci_low, row.p_value]).all()
    assert "heterogeneity" not in set(found.table.metric)
    assert not found.verdict.personalize
    assert (found.verdict.action, found.verdict.arm) == ("one_arm", 1)
    assert "the policy tried is that same rule" in found.verdict.text
    assert not (found.table.ci_high - found.table.ci_low < 1e-6).any()


def test_the_verdict_allows_for_the_number_of_policies_but_not_for_copies():
    trial, effects = simulate()
    good, others = policy("good", effects), [policy(f"{seed}", effects, 9, seed) for seed in range(5)]
    alone, crowd, copies = (
        findings(trial, good, *company, metrics=[]).verdict
        for company in ([], others, [replace(good, name="copy")])
    )
    gain = pick(findings(trial, good).table, "gain", arm=1)
    assert (alone.personalize, alone.arm, alone.gain) == (True, 1, pytest.approx(gain.estimate))
    assert alone.lower_bound == pytest.approx(
        gain.estimate - 1.645 * gain.std_error, abs=0.02 * gain.std_error
    )
    assert copies.lower_bound == pytest.approx(alone.lower_bound, abs=0.03 * gain.std_error)
    assert (crowd.policy, crowd.lower_bound < alone.lower_bound - 0.5 * gain.std_error) == ("good", True)


def test_the_verdict_states_its_assumptions_or_is_withheld():
    trial, effects = simulate()
    observed = findings(
        replace(trial, assumption=", assuming no unmeasured confounding"), policy("p", effects), metrics=[]
    )
    assert observed.verdict.text.endswith("assuming no unmeasured confounding.")
    verdict = findings(trial, policy("p", effects), budgets=[0.2], contradictions=["Arms differ."]).verdict
    for each in (verdict, *verdict.by_budget):
        assert (each.withheld, each.personalize, each.gain) == (True, False, None)
        assert "Arms differ." in each.text


def test_minimizing_shows_values_in_the_users_direction_and_effects_before_costs():
    trial, effects = simulate(costly=True)
    found = findings(replace(trial, outcome_value=-2.0), policy("p", effects))
    usual = findings(trial, policy("p", effects))
    assert pick(found.table, "pav").estimate == -pick(usual.table, "pav").estimate
    assert pick(found.table, "gain", arm=0).estimate == pick(usual.table, "gain", arm=0).estimate
    gross = (trial.gamma + trial.costs).mean(axis=0)
    assert pick(found.table, "ate").estimate == pytest.approx((gross[1] - gross[0]) / -2)
    np.testing.assert_allclose(found.curves.band_low, -usual.curves.band_high)


def test_guardrails_are_averaged_under_the_same_rule():
    trial, effects = simulate()
    harm = np.random.default_rng(5).normal([0, 1], 1, (600, 2))
    table = findings(replace(trial, guardrails={"harm": harm}), policy("p", effects), budgets=[0.1]).table
    top = np.argsort(-effects[:, 1])[:60]
    gain = pick(table, "gain", 0.1, outcome="harm", arm=0)
    assert gain.estimate == pytest.approx((harm[top, 1] - harm[top, 0]).sum() / 600)


def test_the_curve_passes_through_the_table_with_a_wider_band():
    trial, effects = simulate()
    found = findings(trial, policy("p", effects), budgets=[0.33])
    curve, row = found.curves.set_index("budget"), pick(found.table, "pav", 0.33)
    assert curve.estimate[0.33] == pytest.approx(row.estimate)
    assert curve.band_low[0.33] < row.ci_low < row.ci_high < curve.band_high[0.33]
    assert curve.estimate[0.33] - curve.random[0.33] == pytest.approx(
        pick(found.table, "pape", 0.33).estimate
    )
    assert curve.share[1.0] == pytest.approx((effects[:, 1] > 0).mean())


def test_what_has_no_meaning_is_left_out_with_the_reason():
    trial, effects = simulate()
    found = findings(trial, policy("rule", (effects > 0) * 1.0, ranks=False), policy("p", effects))
    assert "`aupec` is left out for 'rule'. It needs scores that rank" in " ".join(found.left_out)
    assert {"`cost` is left out. The study has no costs.", "`papd` is left out. It needs a budget."} < set(
        found.left_out
    )
    assert set(found.curves.policy) == {"p"}


def test_a_regime_is_judged_against_the_fixed_sequences():
    trial, effects = simulate(arms=4, costly=True)
    values = trial.gamma[np.arange(600), effects.argmax(axis=1)]
    regime = itr.HeldOutRegime(
        name="regime",
        units=itr.Units(trial),
        choices=(),
        values=values,
        spend=np.full(600, 2.0),
    )
    found = findings(trial, regime, metrics=["pav", "gain", "cost", "pape"])
    gains = values - trial.gamma[:, 3]
    row = pick(found.table, "gain", versus=3)
    assert (row.estimate, row.std_error) == pytest.approx((gains.mean(), gains.std(ddof=1) / 600**0.5))
    assert found.verdict.personalize
    assert found.left_out == ("`pape` is left out. It describes a single decision, not a regime.",)


class EffectOnTreated(itr.Metric):
    def measure(self, held_out):
        treated = held_out.arm == 1
        return held_out.mean(treated * (held_out.gamma[:, 1] - held_out.gamma[:, 0])) / held_out.mean(treated)


class TopScore(itr.Metric):
    def measure(self, held_out):
        return held_out.score.max()


def test_a_third_party_gives_a_quantity_or_a_bare_value(folded):
    trial, effects = folded
    learned = cross_validated("learned", trial, effects, 0)
    table = findings(trial, policy("p", effects), learned, metrics=[EffectOnTreated(), TopScore()]).table
    scores = (trial.gamma[:, 1] - trial.gamma[:, 0])[effects[:, 1] > 0]
    row = pick(table, "EffectOnTreated", policy="p")
    assert (row.estimate, row.std_error) == pytest.approx(
        (scores.mean(), scores.std() / len(scores) ** 0.5), 1e-2
    )
    bare = pick(table, "TopScore", policy="learned")
    assert bare.estimate == pytest.approx(effects[:, 1].reshape(-1, 5).max(axis=0).mean())
    assert np.isnan(bare.std_error)


class Broken(itr.Metric):
    def measure(self, held_out):
        return held_out.mean(held_out.score * np.nan)


def test_a_metric_that_gives_no_number_is_named_and_spoils_no_other():
    trial, effects = simulate()
    found = findings(trial, policy("none", -np.abs(effects)), metrics=[Broken(), EffectOnTreated(), "pav"])
    assert [reason.split()[0] for reason in found.left_out] == ["`Broken`", "`EffectOnTreated`"]
    assert pick(found.table, "pav").std_error > 0


def test_the_tests_tell_right_rankings_from_wrong_ones():
    trial, effects = simulate(1500)
    table = findings(trial, policy("right", effects), policy("wrong", -effects)).table
    p_values = table.set_index(["metric", "policy"]).sort_index().p_value
    assert p_values["heterogeneity"].max() < 1e-6
    assert p_values["rank_consistency"].to_dict() == {"right": 1, "wrong": pytest.approx(0, abs=1e-3)}


def test_a_better_arm_is_not_heterogeneity():
    trial, effects = simulate(4000, 3)
    trial.gamma[:] += [0, 0, 3] - effects
    score = np.random.default_rng(3).normal(size=4000)
    net = np.column_stack([np.zeros(4000), score - (score > 0), score - (score <= 0)])
    assert pick(findings(trial, Predicted("p", net)).table, "heterogeneity").p_value > 0.01


def test_the_distance_to_rising_effects_matches_least_squares():
    rng = np.random.default_rng(0)
    root = np.diff(np.diag(rng.uniform(0.7, 1.4, 5)), axis=0)
    covariance, rises = root @ root.T, rng.normal(size=(4, 50))
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    expected = [nnls(whiten, whiten @ each)[1] ** 2 for each in rises.T]
    np.testing.assert_allclose(distance_to_rising(rises, covariance), expected, atol=1e-6)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    units=st.sampled_from([12, 60]),
    arms=st.sampled_from([2, 2, 3, 6]),
    awkward=st.booleans(),
    scale=st.sampled_from([0, 1e-9, 1, 1e9]),
    oddity=st.sampled_from(["no one allowed", "weights of zero", "clusters", "free arms", "no gain", "none"]),
)
def test_odd_studies_give_finite_estimates_and_no_empty_interval(seed, units, arms, awkward, scale, oddity):
    trial, effects = simulate(units, arms, seed, awkward, awkward, costly=True)
    trial = replace(trial, gamma=trial.gamma * scale, folds=np.arange(units) % 3)
    if oddity == "no one allowed":
        trial.allowed[:, 1], trial.gamma[:, 1], effects[:, 1] = False, trial.gamma[:, 0], -np.inf
    trial.weights[::5] *= oddity != "weights of zero"
    trial.costs[::2] *= oddity != "free arms"
    effects -= 99 * (oddity == "no gain")
    trial = replace(trial, clusters=np.arange(units) % 6 if oddity == "clusters" else None)
    rules = policy("p", effects, 1, decimals=0), cross_validated("learned", trial, effects)
    with np.errstate(divide="raise", invalid="raise"):
        found = findings(trial, *rules, budgets=[0, 0.01, 0.5, 1, {"spend": 0}, {"spend": 2}])
    table = found.table[found.table.metric.isin(["ate", "pav", "gain", "pape", "papd", "aupec", "gates"])]
    assert np.isfinite(found.table.estimate).all()
    assert np.isfinite(found.curves.estimate).all()
    assert not (table.std_error <= 1e-9 * scale).any()
    assert all(np.isfinite(verdict.lower_bound) for verdict in (found.verdict, *found.verdict.by_budget))
