import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml

import itrplatform as itr
from itrplatform.cli import main
from itrplatform.pipeline.study_file import FIELDS
from itrplatform_connectors import delimited

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs" / "study-file.schema.json").read_text())
QUICK = {"learners": [{"name": "dr", "model": "linear"}], "outcome_model": "linear", "tracking": False}
ROLES = {
    "treatment": "arm",
    "control": "No",
    "outcome": "y",
    "features": ["x1", "x2"],
    "design": "randomized",
}


@pytest.fixture
def command(capfd):
    def call(*arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        printed = capfd.readouterr()
        assert stop.value.code == code, printed.err
        return printed.out if code in (0, 3) else printed.err

    return call


def trial(seed=0):
    frame = itr.datasets.trial(1_000, seed).frame
    return frame.assign(arm=np.where(frame.pop("treated"), "=1+1", "No"), ok=frame.x3 > -1)


def study_file(**keys):
    Path("study").mkdir(exist_ok=True)
    trial().to_csv("study/trial.csv", index=False)
    text = yaml.safe_dump({"data": "trial.csv"} | ROLES | QUICK | keys)
    Path("study/s.yaml").write_text(text.replace("'No'", "No"))
    return "study/s.yaml"


@pytest.fixture
def policy(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 20_000)
    trial(1).drop(columns="arm").to_csv("new.csv", index=False)
    fitted = itr.fit(
        itr.Study(trial(), **ROLES, allowed={"=1+1": "ok"}), *QUICK["learners"], outcome_model="linear"
    )
    fitted.save("policy")
    return fitted


def test_a_file_gives_the_numbers_of_python_and_its_record_reruns(command):
    printed = json.loads(command("run", study_file(budgets=[0.2]), "--json", "--output", "out"))
    assert set(printed) == {"recommendation", "verdict", "impact", "table", "notes", "diagnostics", "run_id"}
    expected = itr.run(itr.Study(trial(), **ROLES), budgets=[0.2], **QUICK).table().estimate
    np.testing.assert_allclose(pd.DataFrame(printed["table"]).estimate, expected, atol=1e-9)
    settings = itr.load_result("out").settings
    jsonschema.validate(settings, SCHEMA)
    Path("again.yaml").write_text(yaml.safe_dump(settings))
    assert json.loads(command("run", "again.yaml", "--json", "--no-tracking")) == printed


def test_a_failed_gate_exits_with_3_and_saves_no_policy(command):
    assert "gate failed" in command("run", study_file(gate={"above": 99}), "--save-policy", "p", code=3)
    assert not Path("p").exists()


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("outcom: y", "Did you mean 'outcome'"),
        ("seed: 1\nseed: 2", "lines 1 and 2"),
        ("a: [", "not valid YAML"),
        ("a: !!python/name:print", "not valid YAML"),
        ("a: &a [*a]", "alias"),
        (BOMB, "limit is 1,000,000"),
        ("#" * 1_000_001, "limit is 1,000,000"),
        ("", "not a study file"),
        ("budgets: [{spend: 1,000}]", "`budgets` has a number with a comma"),
    ],
    ids=range(9),
)
def test_a_bad_study_file_exits_with_2(command, text, message):
    Path("s.yaml").write_text(text)
    assert message in command("run", "s.yaml", code=2)


@pytest.mark.parametrize("budget", [None, 0.2])
def test_streamed_arms_are_those_of_assign(command, policy, budget):
    command("assign", "policy", "new.csv", "-o", "out.parquet", *(["--budget", budget] if budget else []))
    assert (
        pd.read_parquet("out.parquet").assigned_arm.tolist()
        == policy.assign(trial(1), budget=budget).tolist()
    )


def test_a_late_mistake_leaves_the_old_output(command, policy):
    Path("out.csv").write_text("old")
    trial(1).astype({"x1": str}).assign(x1=["1"] * 999 + ["lots"]).to_csv("new.csv", index=False)
    assert "data row 1000" in command("assign", "policy", "new.csv", "-o", "out.csv", code=2)
    assert Path("out.csv").read_text() == "old"


def test_a_capped_rollout_explores_and_is_the_next_experiment(command, policy):
    printed = command(
        "assign", "policy", "new.csv", "--explore", 0.3, "--budget", "count=300", "--column", "arm"
    )
    assert "'=1+1" in printed and '"=1+1' not in printed
    Path("rollout.csv").write_text(printed)
    rollout = pd.read_csv("rollout.csv")
    treated, chance = rollout.arm != "No", rollout["probability_=1+1"]
    assert treated.sum() == 300 and not treated[~rollout.ok].any()
    assert set(chance) == {0, 0.15, 0.85}
    np.testing.assert_allclose(treated.groupby(chance).mean(), [0, 0.15, 0.85], atol=0.06)
    file = study_file(probabilities={"=1+1": "probability_=1+1"}, allowed={"=1+1": "ok"})
    table = json.loads(command("evaluate", file, "--data", "rollout.csv", "--policy", "policy", "--json"))[
        "table"
    ]
    assert "=1+1" in {row["arm"] for row in table}
    draft = yaml.safe_load(command("init", "rollout.csv"))
    assert draft["probabilities"] == {"No": "probability_No", "=1+1": "probability_=1+1"}


def test_a_draft_runs_only_once_confirmed(command):
    trial().to_csv("trial.csv", index=False)
    command("init", "trial.csv", "-o", "drafts/s.yaml")
    draft = Path("drafts/s.yaml")
    assert "`design`" in command("run", draft, code=2)
    text = draft.read_text().replace("control: ", "control: No").replace("design:", "design: randomized")
    draft.write_text(text.replace("# - x1", "- x1").replace("[auto]", "[{name: dr, model: linear}]"))
    assert json.loads(command("run", draft, "--json", "--no-tracking"))["verdict"]["personalize"]


def test_plugins_and_schema(command):
    assert "policy_tree" in command("plugins") and "delimiter" in command("plugins", "csv")
    assert "Did you mean 'lightgbm'" in command("plugins", "lightgmb", code=2)
    assert json.loads(command("schema")) == SCHEMA, "Run: itr schema > docs/study-file.schema.json"


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "itrplatform", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "assign" in done.stdout and not imported & {"numpy", "pandas", "mlflow", "pydantic"}


@pytest.mark.parametrize(
    ("example", "effect"),
    [("star", 3.65), ("hillstrom", 0.0452), ("hillstrom_spend", 0.770), ("actg175", 67.0)],
)
def test_examples_on_real_trials(command, real_data, example, effect):
    keys = yaml.safe_load((ROOT / "examples" / f"{example}.yaml").read_text())
    jsonschema.validate(keys, SCHEMA)
    Path("s.yaml").write_text(yaml.safe_dump(keys | QUICK | {"folds": 2, "metrics": []}))
    table = json.loads(command("run", "s.yaml", "--data", real_data / keys["data"], "--json"))["table"]
    first = next(row for row in table if row["metric"] == "ate")
    assert first["ci_low"] < effect < first["ci_high"]


def test_a_later_stage(command):
    simulated = itr.datasets.honours(1_000)
    regime = itr.fit(simulated.study(), *QUICK["learners"], outcome_model="linear", propensity="logistic")
    regime.save("regime")
    simulated.frame.to_csv("pupils.csv", index=False)
    command("assign", "regime", "pupils.csv", "--stage", 1, "-o", "out.csv.gz")
    assert pd.read_csv("out.csv.gz").assigned_arm.tolist() == regime.assign(simulated.frame, stage=1).tolist()


def test_a_folder_on_a_cluster(command, policy):
    from distributed import LocalCluster

    Path("folder").mkdir()
    trial(1).to_parquet("folder/0.parquet")
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        command("assign", "policy", "folder", "-o", "out", "--scheduler", cluster.scheduler_address)
    assert pd.read_parquet("out").assigned_arm.tolist() == policy.assign(trial(1)).tolist()


def test_the_manual_names_every_key_of_a_study_file():
    section = (ROOT / "docs" / "command.md").read_text().partition("## The study file")[2]
    assert sorted(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == sorted(["data", *FIELDS])


def test_a_saved_result_gives_its_tree_as_arms_and_as_sql(command):
    command("run", study_file(learners=[*QUICK["learners"], "policy_tree"]), "--output", "out")
    command("assign", "out", "study/trial.csv", "--policy", "policy_tree", "-o", "arms.parquet")
    with closing(sqlite3.connect(":memory:")) as database:
        trial().to_sql("units", database)
        expression = command("sql", "out", "--policy", "policy_tree")
        arms = pd.read_sql(f"SELECT {expression} AS arm FROM units", database).arm
    assert arms.nunique() == 2 and arms.tolist() == pd.read_parquet("arms.parquet").assigned_arm.tolist()
    assert "not a set of rules" in command("sql", "out", "--policy", "dr", code=2)


def test_mistakes_are_explained_in_the_terms_of_the_command(command, policy):
    assert command("assign", "policy", "new.csv", "--budget", "20%").count("'=1+1") == 200
    trial().drop(columns=["x1", "x2"]).to_csv("few.csv", index=False)
    for message, arguments in {
        "count=500": ["assign", "policy", "new.csv", "--budget", 500],
        "itr assign POLICY DATA": ["assign", "new.csv", "policy"],
        "is not one": ["assign", "policy", "new.csv", "--policy", "dr"],
        "Also absent: 'x2'": ["assign", "policy", "few.csv"],
        "Did you mean 'new.csv'?": ["init", "nwe.csv"],
        "End the name with .html": ["run", study_file(), "--report", "report.pdf"],
    }.items():
        assert message in command(*arguments, code=2)


def test_a_draft_points_out_a_misspelt_arm(command):
    trial().assign(arm=["mail", "none"] * 499 + ["mail."] * 2).to_csv("trial.csv", index=False)
    assert "data row 999, 1000): 'mail.'" in command("init", "trial.csv")


def test_the_summary_says_that_a_study_is_clustered(command):
    file = study_file(cluster="school")
    trial().assign(school=np.arange(1_000) // 10).to_csv("study/trial.csv", index=False)
    assert "randomized, clustered by school" in command("run", file)
