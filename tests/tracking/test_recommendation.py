"""MLflow, the command and Python agree on the recommendation."""

import html
import json
import math
import shutil
import sqlite3
from contextlib import chdir, closing
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import mlflow
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import itrplatform as itr
from itrplatform.extension.registry import Registry
from itrplatform.presentation import format_number
from tests.recommendation.trials import (
    HARM_GATE,
    build_study,
    get_headline,
    run_command,
    run_study,
    simulate_trial,
    unwrap_text,
    write_study_file,
)

TRACKING = {"register": "offers", "alias": "champion"}
CHAMPION = "models:/offers@champion"
GATES = [None, True, HARM_GATE, {"versus": 0}, {"metric": "qini"}, {"versus": 0, "policy": "policy_tree"}]


class Scenario(NamedTuple):
    effect: float = 0.0
    slope: float = 0.0
    harm: float = 0.0
    arm_count: int = 2
    budgets: tuple = ()
    gate: object = None
    is_contradicted: bool = False
    seed: int = 0


SCENARIOS = st.builds(
    Scenario,
    effect=st.sampled_from([0.0, 0.6, -0.3]),
    slope=st.sampled_from([1.0, 0.0]),
    harm=st.sampled_from([0.0, 0.2]),
    arm_count=st.integers(2, 3),
    budgets=st.sampled_from([(), (0.3,), ({"count": 200},), (0.2, 0.5)]),
    gate=st.sampled_from(GATES),
    is_contradicted=st.sampled_from([False, False, False, True]),
    seed=st.integers(0, 1000),
)


@settings(max_examples=8)
@given(SCENARIOS)
@example(Scenario(slope=1, effect=0.6, budgets=(0.3,), gate=True))
@example(Scenario(effect=0.6, harm=0.2))
@example(Scenario(slope=1, harm=0.2, gate=HARM_GATE))
@example(Scenario(slope=1, gate=True, is_contradicted=True))
def test_outputs_agree_on_status_policy_and_gain(empty_database, scenario):
    with chdir(mkdtemp(dir=Path.cwd())):
        client = mlflow.MlflowClient(f"sqlite:///{shutil.copy(empty_database, Path.cwd())}")
        frame = simulate_trial(
            1000,
            effect=scenario.effect,
            slope=scenario.slope,
            harm=scenario.harm,
            arm_count=scenario.arm_count,
            seed=scenario.seed,
        )
        shares = dict.fromkeys(range(1, scenario.arm_count), 0.2) if scenario.is_contradicted else None
        keys = {"budgets": list(scenario.budgets), "gate": scenario.gate, "probabilities": shares}
        keys = {key: value for key, value in keys.items() if value}
        study_file = write_study_file(frame, guardrails=["harm"], folds=2, tracking=TRACKING, **keys)
        outputs = ["--output", "result", "--report", "report.html", "--save-policy", "policy"]
        completed = run_command("run", study_file, "--json", *outputs)
        result = itr.load_result("result")
        recommendation = result.recommendation

        assert (recommendation.status == "withheld") == scenario.is_contradicted
        assert json.loads(completed.stdout)["recommendation"] == recommendation.model_dump(mode="json")
        terminal = run_command("run", study_file, "--no-tracking")
        assert completed.exit_code == terminal.exit_code == (0 if recommendation.is_approved else 3)
        for text in (terminal.stdout, html.unescape(Path("report.html").read_text())):
            assert_text_agrees(unwrap_text(text), recommendation)
        assert_run_agrees(client.get_run(result.run_id), recommendation)
        if recommendation.is_approved:
            assert_deployments_agree(result, frame)
        else:
            assert_nothing_deploys(result, client)


def assert_text_agrees(text, recommendation):
    name = recommendation.policy_name
    instructions = {
        "withheld": ["The recommendation is withheld."],
        "gate_failed": [f"Do not deploy {name!r}", "No policy is approved"],
        "personalize": [f"Personalize with {name!r}", f"Deploy {name!r}"],
        "one_arm": [f"Give everyone arm {recommendation.arm}", f"Give arm {recommendation.arm} to"],
        "control": ["Keep the control"],
    }
    found = {key for key, phrases in instructions.items() if any(phrase in text for phrase in phrases)}
    assert found == {recommendation.action if recommendation.is_approved else recommendation.status}
    if recommendation.is_approved and recommendation.gain:
        margin = (recommendation.ci_high - recommendation.ci_low) / 2
        assert f"{format_number(recommendation.gain, margin)} [" in text


def assert_run_agrees(run, recommendation):
    tags = run.data.tags
    assert tags["status"] == recommendation.status
    assert tags["policy"] == (recommendation.policy_name or "none")
    assert tags["verdict"] == (recommendation.action if recommendation.is_approved else recommendation.status)
    assert (tags["personalize"] == "true") == (tags["verdict"] == "personalize")
    assert tags.get("budget") == (recommendation.budget and str(recommendation.budget.label))
    gain = run.data.metrics["gain"]
    assert math.isnan(gain) if recommendation.gain is None else gain == recommendation.gain
    assert len(run.outputs.model_outputs) == int(recommendation.is_approved)


def assert_deployments_agree(result, frame):
    recommendation = result.recommendation
    policy = result.policy()
    arms = policy.assign(frame).tolist()
    assert policy.name == recommendation.policy_name
    assert sum(arm > 0 for arm in arms) == pytest.approx(result.impact().treated[0], abs=50)
    for address in ("policy", CHAMPION, f"runs:/{result.run_id}/policy"):
        assert itr.load_policy(address).version == policy.version
    assert run_command("assign", "result", "trial.csv", "-o", "arms.csv").exit_code == 0
    assert pd.read_csv("arms.csv").assigned_arm.tolist() == arms
    completed = run_command("sql", "result", "--dialect", "sqlite")
    if recommendation.budget and recommendation.action != "control":
        assert "stored budget" in completed.stderr
        return
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("units", database)
        assert [arm for (arm,) in database.execute(f"SELECT {completed.stdout} FROM units")] == arms


def assert_nothing_deploys(result, client):
    with pytest.raises(itr.ItrError, match="recommends no policy"):
        result.policy()
    assert not Path("policy").exists()
    assert not client.search_registered_models()
    assert run_command("assign", "result", "trial.csv", "-o", "arms.csv").exit_code == 2
    assert run_command("sql", "result").exit_code == 2


def test_budgeted_run_logs_figures_and_name_of_deployed_policy(client):
    result = run_study(build_study(simulate_trial(3000, effect=3, slope=1)), budgets=0.2, tracking=True)
    run = client.get_run(result.run_id)
    assert (
        run.data.metrics["pav"] == result.table().query("metric == 'pav' and budget == 0.2").estimate.item()
    )
    assert run.data.metrics["gain"] == result.shipping_verdict.gain != result.verdict.gain
    assert (run.data.tags["personalize"], run.data.tags["verdict"]) == ("true", "personalize")
    deployed = client.get_logged_model(run.outputs.model_outputs[0].model_id)
    names = [model.name for model in client.search_logged_models([run.info.experiment_id])]
    assert len(set(names)) == len(names) == 2
    assert "budget" in deployed.name


def test_plugin_objection_prevents_registration(client):
    class Reviewer:
        @itr.hookimpl
        def validate_result(self, result):
            return "The fairness review is missing."

    registry = Registry()
    registry.add_plugin(Reviewer())
    result = run_study(build_study(simulate_trial(slope=1)), tracking=TRACKING, registry=registry)
    assert "fairness review" in get_headline(result)
    assert client.get_run(result.run_id).data.tags["status"] == "withheld"
    assert not client.search_registered_models()


def test_failed_registration_exits_1(client):
    with closing(sqlite3.connect("mlflow.db")) as database:
        database.execute(
            "CREATE TRIGGER deny BEFORE INSERT ON model_versions BEGIN SELECT RAISE(ABORT, 'denied'); END"
        )
    completed = run_command("run", write_study_file(simulate_trial(slope=1), tracking=TRACKING), "--json")
    document = json.loads(completed.stdout)
    assert (completed.exit_code, document["recommendation"]["status"]) == (1, "approved")
    assert "no version of offers was registered" in document["error"]["message"]
