import json
import math
import sqlite3
from pathlib import Path

import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mlflow.utils.validation import _validate_metric_name

import itrplatform as itr
from itrplatform.cli import main
from itrplatform_mlflow import log_result
from itrplatform_mlflow.names import key_word, markdown
from tests.saving.tables import HOSTILE_ARMS, LINEAR, customers, study_of
from tests.tracking.versions import STRAY

TWO = [LINEAR, {"name": "t", "model": "linear"}]


def children(client, run_id):
    experiment = client.get_run(run_id).info.experiment_id
    runs = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{run_id}'")
    return {run.info.run_name: run for run in runs}


def artifact(client, run_id, name):
    return Path(artifact_path(client, run_id, name)).read_text()


def artifact_path(client, run_id, name):
    return f"{client.get_run(run_id).info.artifact_uri.removeprefix('file://')}/{name}"


class Broken(itr.Learner):
    def fit(self, decision, seed):
        raise RuntimeError("lost postgresql://ada:hunter2@warehouse/db")


def test_a_run_has_a_parent_and_comparable_children(client, quick_run):
    result = quick_run(learners=TWO, budgets=[0.2, 0.125], baselines={"all": "mail"}, seed=7)
    parent, runs = client.get_run(result.run_id), children(client, result.run_id)
    assert runs.keys() == {"dr", "t", "all"}
    for run in (parent, *runs.values()):
        assert run.info.status == "FINISHED"
        assert run.data.metrics.keys() == parent.data.metrics.keys()
        assert (run.data.params["seed"], run.data.tags["version.pandas"]) == ("7", pd.__version__)
        assert run.inputs.dataset_inputs[0].dataset.digest == result.about["fingerprint"]
    assert parent.data.tags["mlflow.note.content"].startswith(f"Personalize with {result.verdict.policy!r}")
    assert parent.data.metrics["pav"] == runs[result.verdict.policy].data.metrics["pav"]
    assert parent.data.metrics["gain"] == result.verdict.gain
    assert math.isnan(runs["all"].data.metrics["gain/vs_all"])
    [row] = result.table().query("policy == 't' and metric == 'pape' and budget == 0.2").itertuples()
    logged = [runs["t"].data.metrics[f"pape/budget_0.2{part}"] for part in ("", "_ci_low", "_ci_high")]
    assert logged == [row.estimate, row.ci_low, row.ci_high]
    curve = result.curve().query("policy == 't' and budget != 0.125")
    steps = client.get_metric_history(runs["t"].info.run_id, "by_budget/pav")
    assert {each.step: each.value for each in steps} == dict(
        zip(range(0, 101, 5), curve.estimate, strict=True)
    )
    table = json.loads(artifact(client, result.run_id, "table.json"))
    assert pd.DataFrame(**table).estimate.equals(result.table().estimate)
    assert artifact(client, result.run_id, "report.html") == result.report()


def test_the_logged_study_file_reruns_to_the_same_numbers(client, quick_run, capsys):
    customers(arms=HOSTILE_ARMS).to_parquet("trial.parquet")
    study = study_of("trial.parquet", control=HOSTILE_ARMS[0], costs={"=1+1": 0.1}, value=2)
    result = quick_run(study, budgets=[0.2, {"count": 30}], seed=3, gate=True)
    assert any("50_ _new_" in key for key in client.get_run(result.run_id).data.metrics)
    with pytest.raises(SystemExit) as stop:
        main(["run", artifact_path(client, result.run_id, "study.yaml"), "--json"])
    again = json.loads(capsys.readouterr().out)
    assert stop.value.code == 0
    assert again["run_id"] != result.run_id
    assert artifact(client, again["run_id"], "table.json") == artifact(client, result.run_id, "table.json")


def test_no_row_and_no_password_is_logged(client, quick_run, postgres_url):
    from sqlalchemy import NullPool, create_engine, make_url

    frame = customers()
    frame.to_sql("tracked", create_engine(postgres_url, poolclass=NullPool), if_exists="replace", index=False)
    url = make_url(postgres_url)
    url = url.set(password=url.password or "hunter2")
    source = {"name": "sql", "url": url.render_as_string(hide_password=False), "table": "tracked"}
    result = quick_run(study_of(itr.default_registry().resolve(itr.Connector, source)), budgets=0.2)
    result.save("result")
    assert yaml.safe_load(artifact(client, result.run_id, "study.yaml"))["data"]["table"] == "tracked"
    everything = b"".join(file.read_bytes() for file in Path().rglob("*") if file.is_file())
    for secret in (f":{url.password}@", "customer-0-", *(f"{value:.9f}"[:-1] for value in frame.sales[:50])):
        assert secret.encode() not in everything


def test_a_failed_run_is_marked_with_its_error(client, quick_run):
    with pytest.raises(Exception, match="lost postgresql"):
        quick_run(learners=Broken(), tracking={"experiment": "faults"})
    [run] = client.search_runs([client.get_experiment_by_name("faults").experiment_id])
    assert (run.info.status, run.data.params["outcome"]) == ("FAILED", "sales")
    assert run.data.tags["error"] in artifact(client, run.info.run_id, "error.txt")
    assert "lost postgresql://ada:***@warehouse/db" in artifact(client, run.info.run_id, "error.txt")


@pytest.mark.parametrize(
    ("tracking", "message"),
    [
        ({"experimnt": "a"}, "Did you mean 'experiment'"),
        ({"registr": "a"}, "Did you mean 'register'"),
        ({"alias": "champion"}, "needs `register`"),
        ({"register": "a/b"}, "cannot register 'a/b'"),
        ({"register": "a", "alias": "v1"}, "refuses the alias 'v1'"),
        ({"tags": {"50%": 1}}, "refuses the tag"),
        (3, "takes False"),
        ("carrier://pigeon", "Cannot use the MLflow store carrier://pigeon"),
    ],
)
def test_bad_settings_are_refused_before_fitting_and_leave_nothing(quick_run, tracking, message):
    with pytest.raises(itr.ItrError, match=message):
        quick_run(learners=Broken(), tracking=tracking)
    assert not any(Path().iterdir())


def test_settings_name_the_run_and_artifacts_stay_beside_the_store(client, quick_run, monkeypatch, tmp_path):
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    tracking = {"uri": "../mlflow.db", "experiment": 2025, "run_name": "spring", "tags": {"team": 7}}
    run = client.get_run(quick_run(tracking=tracking).run_id)
    assert (run.info.run_name, run.data.tags["team"]) == ("spring", "7")
    assert client.get_experiment(run.info.experiment_id).name == "2025"
    assert run.info.artifact_uri.startswith((tmp_path / "mlartifacts").as_uri())
    assert {file.name for file in Path().iterdir()} <= STRAY
    client.delete_experiment(run.info.experiment_id)
    with pytest.raises(itr.ItrError, match="'2025' is deleted"):
        quick_run(tracking=tracking)


def test_a_saved_result_can_be_logged_later(client, quick_run):
    result = quick_run(tracking=False)
    assert (result.run_id, len(client.search_experiments())) == (None, 1)
    result.save("result")
    run_id = log_result("result")
    rows = customers(seed=1)
    assert itr.load_policy(f"runs:/{run_id}/policy").assign(rows).equals(result.policy().assign(rows))
    with sqlite3.connect("mlflow.db") as database:
        assert database.execute("select distinct typeof(step) from metrics").fetchall() == [("integer",)]


@given(st.lists(st.text(max_size=300) | st.sampled_from(["..", "a/", "a_", "a%"]), min_size=2, unique=True))
def test_any_labels_make_distinct_valid_keys(labels):
    keys = {f"gain/vs_{key_word(label)}" for label in labels}
    assert len(keys) == len(labels)
    for key in keys:
        _validate_metric_name(key)


@given(
    st.lists(st.sampled_from([*"\\`*_[]()<>&#!~|-+a ", "&lt;", "http://a.b", "<b>"]), min_size=1).map("".join)
)
def test_text_stays_text_in_markdown(text):
    text = " ".join(f"{text} end".split())
    [_, line, _] = MarkdownIt().enable("strikethrough").parse(markdown(text))
    assert [(token.type, token.content) for token in line.children] == [("text", text)]
