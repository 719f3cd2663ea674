"""The validity checks apply to every entry point and design, and exploration keeps a stored budget."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from tests.recommendation.trials import (
    build_study,
    evaluate_study,
    fit_policy,
    run_command,
    run_study,
    simulate_trial,
    unwrap_text,
)


def estimate_regime_effect(study):
    return itr.regime_effect(study, [1], [0], model="linear", outcome_model="linear", n_jobs=1)


ENTRY_POINTS = [run_study, evaluate_study, fit_policy, estimate_regime_effect]


@pytest.fixture(scope="module")
def mismatched_study():
    """The treated arm has lost 8% of its units with the outcome 0, which is 3% of the expected count."""
    rng = np.random.default_rng(0)
    frame = simulate_trial(60_000).assign(y=(rng.random(60_000) < 0.2).astype(int))
    is_lost = (frame.arm == 1) & (frame.y == 0) & (rng.random(60_000) < 0.08)
    return build_study(frame[~is_lost], probabilities={1: 0.5}, features=["x"])


def test_small_sample_ratio_mismatch_withholds_recommendation(mismatched_study):
    result = evaluate_study(mismatched_study, gate={"metric": "ate"}, folds=2)
    assert result.table().query("metric == 'ate'").ci_low.item() > 0
    assert (result.recommendation.status, result.gate.passed) == ("withheld", False)


@pytest.mark.parametrize("entry_point", [fit_policy, estimate_regime_effect])
def test_sample_ratio_mismatch_raises_where_there_is_no_verdict(mismatched_study, entry_point):
    with pytest.raises(itr.ItrError, match="Sample ratio mismatch"):
        entry_point(mismatched_study)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("design", ["randomized", "observational"])
@pytest.mark.parametrize("row_count", [120, 3000])
def test_outcome_copy_is_rejected(entry_point, design, row_count):
    frame = simulate_trial(row_count, effect=0.3).assign(cents=lambda rows: (100 * rows.y).round())
    with pytest.raises(itr.ItrError, match="'cents' determines 'y'"):
        entry_point(build_study(frame, features=["x", "cents"], design=design))


@pytest.mark.parametrize(
    "transform", [np.exp, lambda y: y.mask(np.arange(len(y)) % 3 == 0), lambda y: -y, np.round]
)
def test_transformed_outcome_copy_is_rejected(transform):
    frame = simulate_trial(500).assign(copied=lambda rows: transform(rows.y))
    with pytest.raises(itr.ItrError, match="'copied' determines 'y'"):
        evaluate_study(build_study(frame, confounders=["copied"]))


@pytest.mark.parametrize(
    "transform",
    [
        lambda y: y + np.random.default_rng(1).normal(0, 0.05, len(y)),
        lambda y: y.mask(np.arange(len(y)) % 40 == 0, 0),
        lambda y: y.round().astype(int).astype(str) + " points",
        lambda y: pd.qcut(y, 4, labels=list("cadb")),
        lambda y: y > 0.3,
    ],
    ids=["noise", "filled", "text", "bands", "flag"],
)
def test_inexact_outcome_copy_in_observational_data_is_rejected(transform):
    frame = simulate_trial(2000, effect=0.2, slope=1).assign(copied=lambda rows: transform(rows.y))
    with pytest.raises(itr.ItrError, match="'copied' determines 'y'"):
        fit_policy(build_study(frame, features=["x", "copied"], design="observational"))


def test_baseline_that_most_units_keep_is_accepted():
    rng = np.random.default_rng(0)
    frame = simulate_trial(3000).assign(x=rng.integers(1, 200, 3000))
    frame["y"] = frame.x + (rng.random(3000) < 0.03 + 0.04 * frame.arm)
    assert evaluate_study(build_study(frame)).recommendation.gain == pytest.approx(0.04, abs=0.025)


@pytest.mark.parametrize(("effect", "weight"), [(1, 100), (0, 40)])
def test_strong_baseline_measurement_is_accepted(effect, weight):
    frame = simulate_trial(2000, effect=effect)
    frame["y"] += weight * frame.x
    assert evaluate_study(build_study(frame)).recommendation.gain == pytest.approx(effect, abs=0.15)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("role", ["features", "confounders"])
def test_empty_column_is_rejected(entry_point, role):
    frame = simulate_trial(300).assign(severity=None)
    with pytest.raises(itr.ItrError, match="'severity' has no values"):
        entry_point(build_study(frame, design="observational", **{role: ["severity"]}))


def test_new_trial_in_stores_with_different_splits_asks_for_strata():
    rng = np.random.default_rng(0)
    customers = simulate_trial(4000).assign(id=range(4000), store=np.arange(4000) % 100)
    probabilities = rng.uniform(0.15, 0.85, 100)[customers.store]

    def simulate_stores():
        arm = (rng.random(4000) < probabilities).astype(int)
        return customers.assign(arm=arm, y=arm * customers.x + rng.normal(size=4000))

    scores = {"earlier": fit_policy(build_study(simulate_stores(), id="id"))}
    frame = simulate_stores()
    with pytest.raises(itr.ItrError, match="`strata`"):
        evaluate_study(build_study(frame, id="id"), scores=scores)
    assert evaluate_study(build_study(frame, id="id", strata="store"), scores=scores).verdict.personalize


def test_whole_number_code_is_drafted_as_category_and_reported():
    frame = simulate_trial(600).assign(merchant_id=np.arange(600) % 12 + 1000)
    result = run_study(build_study(frame, features=["x", "merchant_id"]))
    assert result.about["features"] == {"x": "number", "merchant_id": "number"}
    assert "'merchant_id' was read as a quantity" in unwrap_text(result)
    frame.to_csv("trial.csv", index=False)
    assert run_command("init", "trial.csv", "--output", "study.yaml").exit_code == 0
    assert "categories: [merchant_id]" in Path("study.yaml").read_text()


@pytest.mark.parametrize("budget", [{"spend": 20_000}, {"count": 4000}, 0.2, {"count": {1: 4000}}])
def test_exploration_keeps_stored_budget_and_logs_true_probabilities(budget):
    study = build_study(simulate_trial(4000, effect=2, slope=1), value=10, costs={1: 5}, population=20_000)
    rows = simulate_trial(20_000, seed=1)
    details = fit_policy(study, budget=budget).assign(rows, explore=0.2, seed=1, details=True)
    assert details.arm.mean() == pytest.approx(0.2, abs=0.015)
    assert ((details.arm == 1) / details.probability).mean() == pytest.approx(1, abs=0.06)


def test_exploration_above_stored_budget_is_rejected():
    policy = fit_policy(build_study(simulate_trial(effect=2, slope=1)), budget=0.03)
    with pytest.raises(itr.ItrError, match=r"`explore` below 0\.06"):
        policy.assign(simulate_trial(10), explore=0.1)


def test_assign_command_without_id_draws_afresh_for_each_file():
    fit_policy(build_study(simulate_trial(slope=1))).save("policy")
    simulate_trial(500).to_csv("rows.csv", index=False)

    def assign_arms(*options):
        run_command("assign", "policy", "rows.csv", "--explore", "0.5", "-o", "arms.csv", *options)
        return pd.read_csv("arms.csv").assigned_arm.tolist()

    assert assign_arms() != assign_arms()
    assert assign_arms("--seed", "1") == assign_arms("--seed", "1")
