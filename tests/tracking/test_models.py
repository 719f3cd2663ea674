import json
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import requests

import itrplatform as itr
from examples.local_stack import model_server
from tests.saving.tables import LINEAR, QUICK, Homemade, customers, patients, staged_study_of, study_of
from tests.tracking.versions import LOWEST

CHAMPION = "models:/offers@champion"
PROMOTE = {"register": "offers", "alias": "champion"}
ROWS = customers(300, seed=9).set_index("customer", drop=False)


@pytest.fixture
def pyfunc(client):
    return lambda: mlflow.pyfunc.load_model(client.get_model_version_download_uri("offers", "1"))


def test_every_kind_of_address_loads_with_no_stray_store(client, quick_run, monkeypatch):
    result = quick_run(tracking=PROMOTE)
    model_id = client.get_model_version("offers", "1").tags["model_id"]
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for address in (
        CHAMPION, "models:/offers/1", "models:/offers/latest", f"models:/{model_id}",
        f"runs:/{result.run_id}/policy",
    ):  # fmt: skip
        policy = itr.load_policy(address, tracking=client.tracking_uri)
        assert policy.assign(ROWS).equals(result.policy().assign(ROWS))
    for address in ("models:/offers@other", "models:/offers/2", "models:/", "runs:/none/policy"):
        with pytest.raises(itr.ItrError, match=f"Cannot load {address}"):
            itr.load_policy(address, tracking=client.tracking_uri)
    with pytest.raises(itr.ItrError, match="no such file"):
        itr.load_policy(CHAMPION)
    assert not any(Path().iterdir())


def test_the_alias_moves_only_when_the_gate_passes(client, quick_run):
    quick_run(study_of(customers(), features=["member"]), tracking=PROMOTE)
    better = quick_run(study_of(customers(seed=1)), gate={"versus": CHAMPION}, tracking=PROMOTE)
    same = quick_run(study_of(customers(seed=2)), gate={"versus": CHAMPION}, tracking=PROMOTE)
    assert (better.gate.passed, same.gate.passed) == (True, False)
    assert "has not moved" in same.notes[-1]
    assert client.get_model_version_by_alias("offers", "champion").run_id == better.run_id
    assert len(client.search_model_versions()) == 2


def test_the_gates_policy_is_registered_at_its_budget(client, quick_run, pyfunc):
    Path("pyproject.toml").write_text("[project]\nname = 'secret'\n")
    Path("uv.lock").write_text("version = 1\n")
    learners = [LINEAR, {"name": "t", "model": "linear"}]
    result = quick_run(learners=learners, gate={"policy": "t", "budget": 0.2}, tracking=PROMOTE)
    policy, model = result.policy("t", 0.2), pyfunc()
    assert model.get_raw_model().spec == policy.spec
    pd.testing.assert_series_equal(
        model.predict(ROWS.iloc[:, ::-1]).arm, policy.assign(ROWS), check_names=False, check_index=not LOWEST
    )
    with pytest.raises(itr.ItrError, match="takes no budget"):
        model.predict(ROWS, params={"budget": 0.1})
    assert not list(Path("mlartifacts").rglob("uv.lock"))


def test_mlflow_loads_a_runs_policy_and_casts_nothing(client, quick_run, monkeypatch):
    result = quick_run()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    model = mlflow.pyfunc.load_model(f"runs:/{result.run_id}/policy")
    assert model.predict(ROWS).arm.tolist() == result.policy().assign(ROWS).tolist()

    assign, seen = itr.Policy.assign, []
    monkeypatch.setattr(
        itr.Policy, "assign", lambda policy, rows, **how: seen.append(rows) or assign(policy, rows, **how)
    )
    cells = {"member": ["false", "true"], "spend": pd.array([2**60 + 1, None], "Int64")}
    rows = ROWS[:2].assign(**cells).reset_index(drop=True)
    model.predict(rows)
    for name in (*cells, "joined"):
        assert seen[0][name].tolist() == rows[name].tolist()


def test_a_regime_is_assigned_by_stage(quick_run, pyfunc):
    policy, rows = quick_run(staged_study_of(patients()), tracking=PROMOTE).policy(), patients(seed=1)
    model = pyfunc()
    assert model.predict(rows[["age"]]).arm.tolist() == policy.assign(rows).tolist()
    later = model.predict(rows, params={"stage": 1}).arm
    assert later.tolist() == json.loads(policy.assign(rows, stage=1).to_json(orient="values"))
    assert set(later) == {0, 1, None}


def test_a_pickled_policy_loads_only_when_allowed(quick_run, pyfunc, monkeypatch):
    result = quick_run(learners=Homemade(), tracking=PROMOTE)
    for load in (pyfunc, lambda: itr.load_policy(CHAMPION)):
        with pytest.raises(itr.ItrError, match="ITR_ALLOW_PICKLE"):
            load()
    monkeypatch.setenv("ITR_ALLOW_PICKLE", "true")
    assert pyfunc().predict(ROWS).arm.tolist() == result.policy().assign(ROWS).tolist()
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    with pytest.raises(itr.ItrError, match="forbids"):
        pyfunc()


def test_a_policy_that_cannot_be_saved_costs_only_its_model(client, quick_run):
    with pytest.warns(itr.ItrWarning, match=r"cannot be saved|no version"):
        result = quick_run(learners=Homemade(lock=True), tracking=PROMOTE)
    run = client.get_run(result.run_id)
    assert (run.info.status, "pav" in run.data.metrics) == ("FINISHED", True)
    assert not client.search_registered_models()


def test_an_evaluation_logs_fixed_rules_and_can_promote_a_policy(client):
    policy = itr.fit(study_of(customers(seed=1)), LINEAR, **QUICK)
    rules = {"new": policy, "all": "mail"}
    result = itr.evaluate(study_of(customers()), rules=rules, gate=True, tracking=PROMOTE, **QUICK)
    assert client.get_run(result.run_id).data.tags["registered"] == "models:/offers/1"
    assert itr.load_policy(CHAMPION).spec == policy.spec


def test_a_served_policy_gives_the_same_arms(client, quick_run, tmp_path):
    """One regime holds it all: gaps, categories, flags, dates, stages and units that are not eligible."""

    def table(seed):
        frame = customers(seed=seed).join(patients(seed=seed + 5))
        return frame.assign(outcome=frame.sales + frame.health)

    stages = [
        itr.Stage(treatment="offer", control="none", features=["spend", "zone", "member", "joined"]),
        itr.Stage(treatment="second", control=0, features=["response"], eligible="unwell"),
    ]
    study = itr.Study(table(0), stages=stages, outcome="outcome", design="randomized")
    policy, rows = quick_run(study, tracking=PROMOTE).policy(), table(1)
    records = json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15))
    split = {"columns": list(rows.columns), "data": [list(record.values()) for record in records]}
    columns = {name: [record[name] for record in records] for name in rows.columns}

    with model_server(CHAMPION, client.tracking_uri, tmp_path) as server:

        def ask(stage=0, **body):
            return requests.post(
                f"{server.url}/invocations", json=body | {"params": {"stage": stage}}, timeout=60
            )

        def arms(response):
            assert response.ok, response.text
            return [row["arm"] for row in response.json(parse_constant=pytest.fail)["predictions"]]

        for stage in (0, 1):
            expected = json.loads(policy.assign(rows, stage=stage).to_json(orient="values"))
            assert len(set(expected)) == 2 + stage
            assert arms(ask(stage, dataframe_records=records)) == expected
            assert arms(ask(stage, dataframe_split=split)) == expected
            assert arms(ask(stage, inputs=records)) == expected
            assert arms(ask(stage, inputs=columns)) == expected
            assert arms(ask(stage, instances=records)) == expected
            assert [arms(ask(stage, dataframe_records=[one]))[0] for one in records[:30]] == expected[:30]
        refused = ask(dataframe_records=[{"spend": 1}])
        assert (refused.status_code, "zone" in refused.text) == (400, True)
        assert ask(inputs="trial.csv").status_code == 400
