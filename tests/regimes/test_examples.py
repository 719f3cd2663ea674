"""The examples, the staged study file, and a regime's way through MLflow."""

import json
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

import itrplatform as itr
from itrplatform.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch, capsys, one_draw):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name)), capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", ["pham", "honours"])
def test_a_simulated_example_draws_its_picture(example, name):
    _, printed = example(f"{name}.py", "--rows", 500)
    assert printed.count("RMSE") == 4
    assert Path(f"{name}.png").stat().st_size > 10_000


def test_the_real_trial_gets_a_cautious_verdict(example, real_data):
    names, printed = example("ctn0030.py", real_data / "ctn0094")
    paths = names["patients"].fillna({"treatment_2": "none"}).value_counts(["treatment_1", "treatment_2"])
    assert paths.sort_index().tolist() == [87, 84, 158, 93, 96, 135]
    assert "not shown to help" in printed


def test_star_has_imai_and_lis_rows_for_each_subject(example, real_data):
    table = example("star.py", real_data / "star.csv")[0]["table"]
    assert table.groupby("subject").size().tolist() == [7, 7, 7]
    assert table.query("metric == 'pape' and budget == 0.2").std_error.between(0.3, 2).all()


def test_a_study_file_with_stages_is_run_tracked_and_used(school, capsys):
    def command(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
        return capsys.readouterr().out

    file = yaml.safe_load((EXAMPLES / "honours.yaml").read_text())
    file |= {"learners": [{"name": "dr", "model": "linear"}], "outcome_model": "linear", "n_jobs": 1}
    Path("study.yaml").write_text(yaml.safe_dump(file))
    school.frame.to_csv("honours.csv", index=False)
    answer = json.loads(command("run", "study.yaml", "--json", "--save-policy", "policy"))
    assert answer["verdict"]["personalize"]
    assert {row["stage"] for row in answer["table"] if row["metric"] == "matching_loss"} == {0, 1}

    address = f"runs:/{answer['run_id']}/policy"
    expected = itr.load_policy("policy").assign(school.frame, stage=1)
    pd.testing.assert_series_equal(itr.load_policy(address).assign(school.frame, stage=1), expected)
    command("assign", "policy", "honours.csv", "--stage", "1", "--output", "arms.csv")
    assert pd.read_csv("arms.csv").assigned_arm.tolist() == expected.tolist()
