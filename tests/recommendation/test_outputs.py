"""Every output follows `result.recommendation`, which a gate or a plugin can only approve or reject."""

import json
import logging
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from itrplatform.extension.registry import Registry
from tests.recommendation.trials import (
    HARM_GATE,
    TREE,
    build_study,
    evaluate_study,
    get_headline,
    run_command,
    run_study,
    simulate_trial,
    unwrap_text,
    write_study_file,
)


@pytest.fixture(scope="module")
def rejected():
    """Personalizing helps, and the treatment causes harm."""
    return run_study(
        build_study(simulate_trial(slope=1, harm=0.3), guardrails=["harm"]), TREE, gate=HARM_GATE
    )


def test_sql_command_under_control_verdict_treats_nobody():
    frame = simulate_trial(effect=0.03)
    result = run_study(build_study(frame), TREE)
    assert result.recommendation.action == "control"
    assert result.policy("policy_tree").assign(frame).mean() > 0.3
    result.save("result")
    expression = run_command("sql", "result", "--dialect", "sqlite").stdout
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("units", database)
        assert database.execute(f"SELECT MAX({expression}) FROM units").fetchone() == (0,)


def test_sql_command_with_stored_budget_does_not_print_unbudgeted_rule():
    run_study(build_study(simulate_trial(effect=0.8, slope=1)), TREE, budgets=0.1).save("result")
    completed = run_command("sql", "result")
    assert (completed.exit_code, completed.stdout) == (2, "")
    assert "stored budget" in completed.stderr


def test_policy_after_failed_gate_requires_name(rejected):
    assert (rejected.recommendation.status, rejected.recommendation.action) == ("gate_failed", "personalize")
    with pytest.raises(itr.ItrError, match=r"gate failed.*name it"):
        rejected.policy()
    assert rejected.policy("policy_tree").name == "policy_tree"


@pytest.mark.parametrize("arguments", [("assign", "result", "rows.csv", "-o", "arms.csv"), ("sql", "result")])
def test_command_after_failed_gate_requires_name(rejected, arguments):
    rejected.save("result")
    simulate_trial(50).to_csv("rows.csv", index=False)
    completed = run_command(*arguments)
    assert completed.exit_code == 2
    assert "gate failed" in completed.stderr
    assert not Path("arms.csv").exists()
    assert run_command(*arguments, "--policy", "policy_tree").exit_code == 0


def test_headline_after_failed_gate_starts_with_failure(rejected):
    assert get_headline(rejected).startswith("Do not deploy 'policy_tree': its gate failed.")
    assert "Personalize with" not in str(rejected) + rejected.report()


def test_ranking_gate_approves_constant_policy_without_replacing_it():
    frame = simulate_trial(3000, effect=1.5, slope=0.4)
    result = run_study(build_study(frame), gate={"metric": "qini"})
    assert (result.recommendation.status, result.recommendation.action) == ("approved", "one_arm")
    assert (result.policy().assign(frame) == 1).all()


def test_gate_that_names_policy_replaces_recommendation():
    study = build_study(simulate_trial(3000, effect=1.5, slope=0.4))
    result = run_study(study, gate={"metric": "qini", "policy": "dr"})
    assert result.verdict.action == "one_arm"
    assert result.recommendation.policy_name == result.policy().name == "dr"
    assert result.impact().plan[0] == "dr"


def test_readout_gated_on_average_effect_recommends_arm():
    frame = simulate_trial(effect=0.5)
    result = evaluate_study(build_study(frame), gate={"metric": "ate"})
    assert get_headline(result).startswith("Give everyone arm 1.")
    assert "(no rule)" not in str(result)
    assert (result.policy().assign(frame) == 1).all()


def test_gate_over_control_uses_bound_of_recommendation():
    study = build_study(simulate_trial(4000, effect=0.3, arm_count=4))
    bound = run_study(study).recommendation.lower_bound
    statuses = [
        run_study(study, gate={"versus": 0, "above": bound + offset}).recommendation.status
        for offset in (-1e-9, 1e-9)
    ]
    assert statuses == ["approved", "gate_failed"]


def test_failed_gate_on_constant_policy_gives_no_instruction():
    result = run_study(build_study(simulate_trial(effect=0.5)), gate=True)
    assert get_headline(result).startswith("No policy is approved: the gate failed.")
    assert f"Not approved, and for information only: {result.verdict.text}" in unwrap_text(result)


@pytest.mark.parametrize(("below", "expected"), [(0.25, True), (0.15, False)])
def test_share_gate_tests_treated_share(below, expected):
    study = build_study(simulate_trial(slope=1, arm_count=3))
    assert run_study(study, budgets=0.2, gate={"metric": "share", "below": below}).gate.passed is expected


def test_gate_on_ratio_that_is_undefined_under_control_fails():
    frame = simulate_trial(slope=1).assign(orders=lambda rows: rows.arm * (1 + (rows.z > 0)))
    frame["revenue"] = frame.orders * np.random.default_rng(1).uniform(5, 6, len(frame))
    study = build_study(frame, guardrails=[{"name": "basket", "ratio": ["revenue", "orders"]}])
    assert not run_study(study, gate={"outcome": "basket", "above": -1}).gate.passed


def test_headline_names_baseline_that_is_better():
    frame = simulate_trial(3000, slope=1)
    result = run_study(build_study(frame, features=["z"]), baselines={"today": frame.x > 0})
    assert "The baseline 'today' is not a candidate, but is shown to be better" in get_headline(result)


def test_named_policy_warns_that_it_has_no_budget():
    run_study(build_study(simulate_trial(slope=1)), TREE, budgets=0.2).save("result")
    assert "does not store the run's budget" in run_command("sql", "result", "--policy", "policy_tree").stderr


def test_guardrail_gate_without_direction_is_rejected():
    study = build_study(simulate_trial(effect=0.5, harm=0.2), guardrails=["harm"])
    with pytest.raises(itr.ItrError, match=r"`above`.*`below`|`below`.*`above`"):
        run_study(study, gate={"outcome": "harm", "versus": 0})


@pytest.mark.parametrize("slope", [0, 1])
def test_headline_names_only_guardrails_that_change(slope):
    frame = simulate_trial(3000, effect=0.5, slope=slope, harm=0.25)
    frame["noise"] = np.random.default_rng(2).normal(size=3000)
    result = run_study(build_study(frame, guardrails=["harm", "noise"]))
    (change,) = result.recommendation.guardrail_changes
    assert change.change == pytest.approx(0.25 * result.policy().assign(frame).mean(), abs=0.04)
    assert "shown to raise the guardrail 'harm'" in get_headline(result)
    assert "noise" not in get_headline(result)


def test_report_leads_only_with_verdict_at_deployed_budget():
    result = run_study(build_study(simulate_trial(3000, effect=3, slope=1)), budgets=0.2)
    assert (result.verdict.personalize, result.shipping_verdict.personalize) == (False, True)
    for output in (unwrap_text(result), result.report()):
        leading, separator, comparison = output.partition("For comparison only")
        assert separator
        assert "not shown to help" not in leading
        assert "not shown to help" in comparison


def test_comparison_without_winner_has_no_policy():
    frame = simulate_trial(effect=0.0)
    frame["new"] = (frame.x > 0).astype(int)
    frame["old"] = (frame.x > 1).astype(int)
    frame["arm"] = np.where(frame.arm == 1, frame.new, frame.old)
    frame["probability"] = (frame.new + frame.old) / 2
    result = evaluate_study(build_study(frame, probabilities={1: "probability"}), rules=["new", "old"])
    assert (result.verdict.action, result.recommendation.status) == (None, "withheld")
    with pytest.raises(itr.ItrError, match="recommends no policy"):
        result.policy()


def test_run_command_with_withheld_verdict_exits_3():
    study_file = write_study_file(simulate_trial(effect=0.5), probabilities={1: 0.7})
    completed = run_command("run", study_file, "--json", "--save-policy", "policy")
    document = json.loads(completed.stdout)
    assert (completed.exit_code, document["recommendation"]["status"]) == (3, "withheld")
    assert "Sample ratio mismatch" in document["diagnostics"]["contradictions"][0]
    assert not Path("policy").exists()


@pytest.mark.filterwarnings("ignore::itrplatform.ItrWarning")
@pytest.mark.parametrize(
    ("objection", "expected"),
    [("Not reviewed.", "Not reviewed."), (["A.", "B."], "A. B."), (KeyError("secret"), "KeyError")],
)
def test_validate_result_withholds_recommendation(objection, expected):
    statuses = []

    class Reviewer:
        @itr.hookimpl
        def validate_result(self, result):
            statuses.append(result.recommendation.status)
            if isinstance(objection, Exception):
                raise objection
            return objection

        @itr.hookimpl
        def on_run_end(self, result):
            statuses.append(result.recommendation.status)

    registry = Registry()
    registry.add_plugin(Reviewer())
    result = run_study(build_study(simulate_trial(slope=1)), gate=True, registry=registry)
    assert statuses == ["approved", "withheld"]
    assert not result.gate.passed
    assert expected in get_headline(result)
    assert "secret" not in str(result)
    result.save("result")
    with pytest.raises(itr.ItrError, match=expected):
        itr.load_result("result").policy()


def test_json_has_impact_and_notes():
    frame = simulate_trial(effect=0.5)
    frame.loc[:9, "y"] = np.nan
    completed = run_command("run", write_study_file(frame, missing="drop"), "--json", "--output", "result")
    document = json.loads(completed.stdout)
    result = itr.load_result("result")
    assert document["notes"] == result.notes != []
    assert pd.DataFrame(document["impact"]).gain.tolist() == result.impact().gain.tolist()


def test_json_has_error_of_bad_input():
    completed = run_command("run", write_study_file(simulate_trial(200), outcome="revenue"), "--json")
    error = json.loads(completed.stdout)["error"]
    assert (completed.exit_code, error["type"]) == (2, "ItrError")
    assert "'revenue'" in error["message"]


def test_run_logs_each_phase(caplog):
    with caplog.at_level(logging.INFO, "itrplatform"):
        run_study(build_study(simulate_trial(300)))
    phases = [record.phase for record in caplog.records if hasattr(record, "seconds")]
    assert phases == ["prepare", "cross_fit", "build_policies", "evaluate", "recommend", "build_result"]
