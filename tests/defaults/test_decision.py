"""The verdict, the report and the policy that ships are one decision."""

import json
import sqlite3
from dataclasses import replace
from types import SimpleNamespace

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import itrplatform as itr
from itrplatform.cli import main
from itrplatform.evaluation.assess import assess
from itrplatform.evaluation.measurer import Measurer
from itrplatform.policy.constant import ConstantPolicy
from tests.defaults.trials import LINEAR, QUICK, row, study, trial
from tests.inference.builders import cross_validated, resolve, simulate


def helps_everyone(units=1500, seed=0):
    rows = trial(units, seed, slope=0.15)
    return rows.assign(y=rows.y + rows.arm)


def run(rows, roles=None, **options):
    return itr.run(study(rows, **roles or {}), LINEAR, **QUICK | options)


def test_one_arm_for_all_saves_has_sql_and_keeps_its_effects():
    rows = helps_everyone().assign(may=lambda rows: rows.z > -1)
    result = run(rows, {"allowed": {1: "may"}})
    assert (result.verdict.action, result.verdict.arm) == ("one_arm", 1)
    result.policy().save("policy")
    policy = itr.load_policy("policy")
    assert policy.assign(rows).tolist() == rows.may.astype(int).tolist()
    with sqlite3.connect(":memory:") as database:
        rows.to_sql("units", database)
        by_sql = pd.read_sql(f"SELECT {policy.to_sql('sqlite')} AS arm FROM units", database)
    assert by_sql.arm.tolist() == policy.assign(rows).tolist()
    top = result.policy("dr").effects(rows)[1][rows.may].nlargest(50).index
    assert set(rows.index[policy.assign(rows, budget={"count": 50}) == 1]) == set(top)


def test_a_one_for_all_policy_ranks_predicted_losses_too():
    rows = trial()
    learned = itr.fit(study(rows), LINEAR, outcome_model="linear")
    left_out = ConstantPolicy.from_policy(learned, 1, "all").assign(rows, budget=0.9) == 0
    assert set(rows.index[left_out]) == set(learned.effects(rows)[1].nsmallest(100).index)


def test_useless_arms_that_cost_money_are_not_ordered():
    actions = []
    for seed in range(20):
        rows = trial(400, seed, slope=0).assign(arm=np.arange(400) % 4)
        result = run(rows, {"costs": dict.fromkeys([1, 2, 3], 0.01), "value": 1}, repeats=1, metrics=[])
        actions.append(result.verdict.action)
        assert result.verdict.action != "control" or not result.policy().assign(rows).any()
    assert actions.count("control") >= 18


@pytest.mark.parametrize("rows", [helps_everyone(), trial(1500)], ids=["one arm", "personalize"])
def test_the_only_budget_ships_and_impact_describes_it(rows):
    result = run(
        rows, {"costs": {1: 0.1}, "value": 1, "population": 15_000, "currency": "$"}, budgets={"spend": 300}
    )
    result.save("result")
    arms, first = itr.load_result("result").policy().assign(rows), result.impact().iloc[0]
    assert arms.sum() * 0.1 == pytest.approx(30, rel=0.02)
    assert (first.treated, first.spend) == pytest.approx((3000, 300))
    assert first.ci_low < first.gain < first.ci_high
    assert "spends $300" in " ".join(str(result).split())
    assert result.policy("dr").spec.threshold is None


def test_impact_agrees_with_the_table():
    rows = trial().assign(y=lambda rows: rows.y + 5)
    result = run(rows, {"population": 10**6}, baselines={"today": (rows.z > 0).astype(int)})
    impact = result.impact().set_index("plan")
    assert list(impact.index) == ["dr", "today", "arm 0 for all", "arm 1 for all"]
    gain = row(result, "gain", policy="dr", arm=0)
    assert impact.loc["dr", ["gain", "ci_low"]].tolist() == pytest.approx(
        [1e6 * gain.estimate, 1e6 * gain.ci_low], rel=1e-3
    )
    assert impact.lift["dr"] == pytest.approx(gain.estimate / impact.outcome["arm 0 for all"])
    assert impact.treated["dr"] == pytest.approx(1e6 * result.policy().assign(rows).mean())
    assert "That is better than 'today'" in result.verdict.text


def test_shares_and_profiles_are_of_the_refitted_policy():
    rows = trial(600, slope=0.2)
    result = run(rows, budgets=0.1)
    assert row(result, "share", arm=1).estimate == pytest.approx(result.policy("dr").assign(rows).mean())
    treated = rows[result.policy("dr").assign(rows, budget=0.1) == 1]
    assert result.profile().query("arm == 1 and feature == 'x'").value.item() == pytest.approx(
        treated.x.mean()
    )


def test_plain_rules_agree_as_often_as_they_say():
    rows = trial(3000)
    result = run(rows, repeats=1)
    (rule,) = result.drivers.rules.query("arm == 1").itertuples()
    name, _, cut = rule.rule.partition(" is at least ")
    assert ((rows[name] >= float(cut)) == result.policy().assign(rows)).mean() == pytest.approx(
        rule.agreement, abs=0.02
    )
    assert rule.rule in str(result)


def test_a_gate_judges_and_mlflow_registers_the_action():
    rows = helps_everyone()
    options = {"baselines": {"today": 0}, "gate": {"versus": "today"}, "tracking": {"register": "offers"}}
    result = run(rows, **options)
    assert (result.gate.passed, result.gate.policy) == (True, "arm 1 for all")
    assert itr.load_policy("models:/offers/1").assign(rows).all()
    logged = mlflow.MlflowClient("sqlite:///mlflow.db").get_run(result.run_id).data
    assert (logged.tags["action"], logged.metrics["gain"]) == ("one_arm", result.recommendation.gain)
    assert logged.metrics["gain/vs_today"] == pytest.approx(row(result, "ate").estimate)


def test_the_default_gate_is_the_verdict_at_any_confidence():
    outcomes = set()
    for confidence in (0.6, 0.9999999):
        result = run(trial(slope=0.4), confidence=confidence, gate=True)
        ate = row(result, "ate")
        assert ate.ci_high - ate.estimate == pytest.approx(
            norm.ppf((1 + confidence) / 2) * ate.std_error, rel=0.02
        )
        outcomes.add((result.gate.passed, result.verdict.personalize))
    assert outcomes == {(True, True), (False, False)}


def test_an_evaluation_of_columns_still_hands_over_its_action():
    rows = helps_everyone()
    assert itr.evaluate(study(rows), scores=["z"], **QUICK).policy().assign(rows).all()


def test_the_three_questions_are_told_apart():
    rows = trial(4000, slope=0)
    verdict = run(rows.assign(y=rows.y + rows.arm * (2 + np.tanh(rows.x))), repeats=1).verdict
    assert verdict.effects_differ_p < 1e-6
    assert verdict.best_arm_differs_p is None or verdict.best_arm_differs_p > 0.05
    assert verdict.action == "one_arm"


def test_the_two_tests_equal_a_direct_calculation():
    rows = trial(slope=0.15).assign(score=lambda rows: rows.x + 0.3)
    verdict = itr.evaluate(study(rows, features=[]), scores=["score"], **QUICK).verdict
    means, shares = rows.groupby("arm").y.mean(), rows.arm.value_counts(normalize=True)
    effect = means[1] - means[0] + (2 * rows.arm - 1) * (rows.y - rows.arm.map(means)) / rows.arm.map(shares)

    def p_value(values):
        return norm.sf(values.mean() / values.sem())

    slope = (rows.score - rows.score.mean()) * (effect - effect.mean())
    assert verdict.effects_differ_p == pytest.approx(p_value(slope), rel=0.05)
    weight = rows.score - 2 * effect.sem()
    sides = (weight.clip(lower=0) * effect, weight.clip(upper=0) * effect)
    assert verdict.best_arm_differs_p == pytest.approx(max(map(p_value, sides)), rel=0.05)


def test_a_small_group_that_is_harmed_is_found_beside_a_large_average_effect():
    rows = trial(40_000)
    verdict = run(rows.assign(y=rows.y + 2 * rows.arm), metrics=[]).verdict
    assert verdict.best_arm_differs_p < 1e-3


def test_a_constant_score_is_not_testable():
    result = itr.evaluate(study(trial()), scores={"same": np.ones(1000)}, **QUICK)
    assert result.verdict.effects_differ_p is result.verdict.best_arm_differs_p is None
    assert not {"gates", "heterogeneity"} & set(result.table().metric)
    assert "not testable" in " ".join(result.findings.left_out)


def test_repeats_make_the_seed_matter_less():
    rows = trial(400, slope=0.2)
    once, often = (
        np.std([row(run(rows, repeats=each, seed=seed, metrics=[]), "pav").estimate for seed in range(8)])
        for each in (1, 6)
    )
    assert often < 0.7 * once
    with pytest.raises(itr.ItrError, match="`repeats` with a holdout"):
        run(rows, repeats=2, test=0.5)


@pytest.mark.parametrize("clustered", [False, True])
def test_the_variance_over_repeats_equals_a_direct_calculation(clustered):
    (scores, effects), rng = simulate(600), np.random.default_rng(1)
    draw, policies, influences, bounds = np.arange(600) // (3 if clustered else 1), [], [], []
    for _ in range(2):
        folds = rng.permutation(np.arange(draw.max() + 1) % 5)[draw]
        own = replace(scores, folds=folds, clusters=draw if clustered else None)
        rule = cross_validated("p", own, effects, 0.2)
        policies.append(rule.on(itr.Units(own)))
        values = np.where(rule.by_fold[:, :, 1] > 0, scores.gamma[:, 1], scores.gamma[:, 0])
        influences.append(values[folds, np.arange(600)])
        centred = values - values.mean(axis=1, keepdims=True)
        bounds.append(
            sum((np.bincount(draw, each - centred[folds, np.arange(600)]) ** 2).sum() for each in centred) / 2
        )
    sums = np.bincount(draw, np.mean(influences, axis=0) - np.mean(influences))
    sampling = sums @ sums * len(sums) / (len(sums) - 1)
    measurer = Measurer(policies[0].units, 600, itr.VarianceMethod(), [policies[1].units])
    (found,) = assess(
        measurer, [replace(policies[0], repeats=(policies[1],))], resolve(["pav"])
    ).table.itertuples()
    assert found.estimate == pytest.approx(np.mean(influences))
    assert found.std_error == pytest.approx(np.sqrt(sampling + min(np.mean(bounds), sampling)) / 600)


def test_neymans_verdict_at_a_budget_is_their_pape():
    result = run(helps_everyone(), budgets=0.2, inference="neyman")
    pape, verdict = row(result, "pape", budget=0.2), result.verdict.by_budget[0]
    assert verdict.lower_bound == pytest.approx(pape.estimate - norm.ppf(0.95) * pape.std_error)


def test_a_planned_experiment_has_its_power():
    pilot = itr.evaluate(study(trial(20_000, slope=0.4), features=[]), scores=["x"], **QUICK)
    size = pilot.plan(gain=0.4 * norm.pdf(0))
    assert pilot.plan(units=size.units).gain == pytest.approx(size.gain, rel=0.01)
    shown = [
        itr.evaluate(
            study(trial(size.units, seed, slope=0.4), features=[]), scores=["x"], metrics=[], **QUICK
        ).verdict.personalize
        for seed in range(1, 151)
    ]
    assert np.mean(shown) == pytest.approx(0.8, abs=0.08)


def test_an_inconclusive_verdict_quotes_the_plan_that_the_command_gives(capsys):
    result = run(trial(300, slope=0.1), min_gain=0.05)
    assert result.verdict.conclusive is False
    assert str(result.plan()) in result.verdict.text
    result.save("result")
    with pytest.raises(SystemExit, match="0"):
        main(["plan", "result", "--json"])
    assert json.loads(capsys.readouterr().out)["units"] == result.plan().units
    with pytest.raises(itr.ItrError, match="baseline 'today'"):
        result.plan(versus="today")


def test_one_arm_at_a_budget_ships_what_was_shown_to_beat_the_control():
    ways = set()
    for seed, effect in enumerate((0.25, 0.25, 0.25, 1.5)):
        rows = trial(1000, seed, slope=0).assign(y=lambda rows, effect=effect: rows.y + effect * rows.arm)
        result = run(rows, budgets=0.1, gate={"versus": 0}, repeats=1)
        verdict, treated = result.verdict.by_budget[0], result.policy().assign(rows) == 1
        assert (verdict.action, result.gate.passed, treated.sum()) == ("one_arm", True, 100)
        top = result.policy("dr").effects(rows)[1].nlargest(100).index
        assert (treated[top].mean() > 0.9) == verdict.ranked
        ways.add(verdict.ranked)
    assert ways == {True, False}


@pytest.mark.parametrize("gate", [{"policy": "dr", "versus": 0}, {"policy": "dr", "above": -0.5}])
def test_the_policy_that_passed_a_gate_ships_and_heads_the_report(gate):
    result = run(helps_everyone(), gate=gate)
    assert result.verdict.action == "one_arm"
    assert result.policy().name == result.impact().plan[0] == "dr"
    assert str(result).startswith("Deploy 'dr'")


def test_a_plan_for_a_given_gain_does_not_trust_a_lead_that_is_within_chance():
    """The arms are level, so a new experiment must beat both, each with 89% power."""
    sizes = [
        itr.evaluate(study(trial(2000, seed, slope=0.4), features=[]), scores=["x"], metrics=[], **QUICK)
        .plan(gain=0.1)
        .units
        for seed in range(9)
    ]
    pilot = itr.evaluate(study(trial(50_000, slope=0.4), features=[]), scores=["x"], metrics=[], **QUICK)
    deviation = pilot.findings.margins.deviation.mean()
    assert np.median(sizes) == pytest.approx(((1.645 + norm.ppf(0.8**0.5)) * deviation / 0.1) ** 2, rel=0.08)


def test_the_bound_allows_for_a_refit_that_treats_fewer_than_the_folds_did():
    class Fickle(itr.Learner):
        def fit(self, decision, seed):
            cut = 0.0 if len(decision.arm) == 4000 else -2.0
            return SimpleNamespace(assign=lambda values: (values[:, 0] > cut).astype(int))

    rows = trial(4000, slope=0)
    result = itr.run(study(rows.assign(y=rows.y + rows.arm), features=["x"]), Fickle(), **QUICK)
    assert -0.6 < result.verdict.lower_bound < -0.5 + 0.03 < result.verdict.gain
