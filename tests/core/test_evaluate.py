import numpy as np
import pandas as pd
import pytest

import itrplatform as itr

LINEAR = {"name": "dr", "model": "linear"}


@pytest.fixture
def two_arms(trial):
    return trial[trial.arm != "call"].copy()


def estimates(result, policy):
    return result.table().query("policy == @policy")[["estimate", "std_error"]].to_numpy(float)


def test_without_features_the_estimates_are_the_textbook_ones(two_arms, study_of, quick):
    table = itr.evaluate(study_of(two_arms, features=[]), rules={"all": "mail"}, **quick).table()
    means = two_arms.groupby("arm").y.mean()
    assert table.query("metric == 'ate'").estimate.item() == pytest.approx(means["mail"] - means["none"])
    assert table.query("metric == 'pav'").estimate.item() == pytest.approx(means["mail"])


def test_every_way_to_give_a_score_agrees(two_arms, study_of, quick):
    two_arms["old"] = two_arms.x - 0.2
    scores = {
        "column": "old",
        "array": two_arms.old.to_numpy(),
        "series": two_arms.old.sample(frac=1, random_state=0),
        "function": lambda rows: rows.old,
        "by arm": {"mail": "old"},
    }
    result = itr.evaluate(study_of(two_arms), scores=scores, metrics=["pape", "aupec"], **quick)
    for name in scores:
        np.testing.assert_allclose(estimates(result, name), estimates(result, "column"), rtol=1e-12)
    assert result.settings["scores"]["array"] == "<ndarray>"


def test_every_way_to_give_a_rule_agrees(two_arms, study_of, quick):
    two_arms["today"] = np.where(two_arms.x > 0, "mail", "none")
    rules = {"column": "today", "flags": two_arms.x > 0, "function": lambda rows: rows.today.str.upper()}
    result = itr.evaluate(study_of(two_arms), rules=rules, metrics=["pape"], **quick)
    for name in rules:
        np.testing.assert_allclose(estimates(result, name), estimates(result, "column"), rtol=1e-12)


def test_identical_rows_with_different_scores_do_not_depend_on_order(two_arms, study_of, quick):
    two_arms["y"] = two_arms.y > 0.5
    tables = [
        itr.evaluate(study_of(frame, features=["region"]), scores="x", budgets=0.3, **quick).table()
        for frame in (two_arms, two_arms.sample(frac=1, random_state=5))
    ]
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda rows: rows.x.reset_index(drop=True), "cannot be aligned"),
        (lambda rows: rows.x.to_numpy()[:-1], "one value for each row"),
        (lambda rows: rows.x.where(rows.x > -1), "is missing in"),
    ],
)
def test_a_score_that_does_not_fit_is_refused(two_arms, study_of, quick, score, message):
    with pytest.raises(itr.ItrError, match=message):
        itr.evaluate(study_of(two_arms), scores={"old": score}, **quick)


def test_a_policy_is_evaluated_as_it_assigns_but_never_on_its_own_rows(trial, study_of, quick):
    old, new = trial[:450], trial[450:]
    policy = itr.fit(study_of(old), LINEAR, budget=0.2, outcome_model="linear")
    rules = {"policy": policy, "arms": policy.assign(new)}
    result = itr.evaluate(study_of(new, features=[]), rules=rules, metrics=[], **quick)
    np.testing.assert_allclose(estimates(result, "policy"), estimates(result, "arms"))
    with pytest.raises(itr.ItrError, match="trained on these very rows"):
        itr.evaluate(study_of(old[::-1], features=["region"]), scores={"policy": policy}, **quick)


@pytest.mark.parametrize(
    ("gate", "passed"),
    [
        (True, True),
        ({"versus": "backwards"}, True),
        ({"versus": "same"}, False),
        ({"above": 5}, False),
        ({"budget": 0.3}, True),
        ([{}, {"outcome": "complaints", "versus": "none", "below": 0.1}], False),
        ([{}, {"outcome": "complaints", "versus": "none", "below": 1.0}], True),
    ],
)
def test_gates(two_arms, study_of, quick, gate, passed):
    two_arms["complaints"] = two_arms.arm == "mail"
    result = itr.evaluate(
        study_of(two_arms, guardrails="complaints"),
        scores={"new": "x"},
        baselines={"backwards": two_arms.x < 0, "same": two_arms.x > 0},
        gate=gate,
        metrics=[],
        **quick,
    )
    assert (result.gate.passed, result.gate.policy) == (passed, "new")
    assert "bound" in result.gate.text


@pytest.mark.parametrize(("versus", "policy", "passed"), [("old", None, True), ("new", "old", False)])
def test_a_gate_compares_two_of_the_policies_tried(two_arms, study_of, quick, versus, policy, passed):
    condition = {"versus": versus, "policy": policy}
    scores = {"new": "x", "old": -two_arms.x}
    gate = itr.evaluate(study_of(two_arms), scores=scores, gate=condition, metrics=[], **quick).gate
    assert (gate.policy, gate.passed) == (policy or "new", passed)
    assert f"lower bound of gain over {versus}" in gate.text


def test_a_gate_reads_the_average_effect_of_numbered_arms(two_arms, study_of, quick):
    study = study_of(two_arms.assign(arm=1.0 * (two_arms.arm == "mail")), control=0.0)
    gate = {"metric": "ate", "versus": 0.0, "above": -1}
    assert itr.evaluate(study, scores="x", gate=gate, metrics=[], **quick).gate.passed


def test_a_gate_that_nothing_could_pass_is_refused(two_arms, study_of, quick):
    study = study_of(two_arms.assign(complaints=1 - two_arms.y), guardrails="complaints")
    gate = {"outcome": "complaints", "versus": "today", "below": 1}
    with pytest.raises(itr.ItrError, match="Name an arm"):
        itr.evaluate(study, scores="x", baselines={"today": "mail"}, gate=gate, **quick)


def test_true_means_treat_even_when_the_control_is_called_one(two_arms, study_of, quick):
    study = study_of(two_arms.assign(arm=1 + (two_arms.arm == "mail")), control=1)
    result = itr.evaluate(study, rules={"all": two_arms.x > -99}, metrics=[], **quick)
    assert set(result.held_out().arm) == {2}


def test_further_arms_do_not_hide_the_training_rows(trial, study_of, quick):
    policy = itr.fit(study_of(trial, arms=["mail"]), LINEAR, outcome_model="linear")
    with pytest.raises(itr.ItrError, match="trained on these very rows"):
        itr.evaluate(study_of(trial), scores={"policy": policy}, **quick)


def test_a_holdout_does_not_depend_on_the_names_of_clusters(two_arms, study_of, quick):
    shop = np.arange(len(two_arms)) % 50
    studies = (study_of(two_arms.assign(shop=names), cluster="shop") for names in (shop, -shop))
    tables = (itr.evaluate(study, scores="x", test=0.4, metrics=[], **quick).table() for study in studies)
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(("later", "message"), [(True, "every row"), (False, "no row")])
def test_a_holdout_needs_rows_on_both_sides(two_arms, study_of, quick, later, message):
    with pytest.raises(itr.ItrError, match=message):
        itr.run(study_of(two_arms.assign(later=later)), LINEAR, test="later", **quick)


def test_the_outcome_is_no_score(two_arms, study_of, quick):
    with pytest.raises(itr.ItrError, match="reads the outcome 'y'"):
        itr.evaluate(study_of(two_arms), scores="y", **quick)


def test_a_metric_may_reuse_its_array_of_arms():
    class Twice(itr.Metric):
        name = "twice"

        def measure(self, held_out):
            arm, utility = np.ones(len(held_out.units), int), held_out.units.utility
            everyone = utility.mean_under(arm)
            arm[:] = 0
            return everyone - utility.mean_under(arm)

    study, options = itr.datasets.trial(500).study(), {"outcome_model": "linear", "tracking": False}
    table = itr.evaluate(study, scores="x1", metrics=[Twice()], **options).table().set_index("metric")
    assert table.std_error["twice"] == pytest.approx(table.std_error["ate"])


def test_readout_with_train_rows_uses_other_rows(two_arms, study_of, quick):
    result = itr.evaluate(study_of(two_arms), train_rows=100, **quick)
    assert result.about["held_out"] == len(two_arms) - 100
