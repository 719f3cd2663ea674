import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import pytest
from mlflow.utils import autologging_utils
from sklearn.linear_model import Ridge

import itrplatform as itr
from tests.saving.tables import customers, study_of
from tests.tracking.versions import LOWEST, STRAY

SKLEARN = {"name": "dr", "model": Ridge()}
HOST = """
import gc, json, logging, os, random, sys
import numpy as np
import itrplatform as itr

def state():
    loggers = [logging.getLogger(name) for name in ("", "mlflow", "alembic", "sqlalchemy.engine")]
    streams = [[h for h in each.handlers if not isinstance(h, logging.NullHandler)] for each in loggers]
    return [
        {name: value for name, value in os.environ.items() if "MLFLOW" in name},
        [(each.level, each.propagate) for each in loggers], streams,
        random.getstate(), str(np.random.get_state()), gc.get_threshold(),
    ]

logging.basicConfig(level=logging.INFO)
study = itr.datasets.trial(300).study()
options = {"learners": {"name": "dr", "model": "linear"}, "outcome_model": "linear", "folds": 2}
before = state()
itr.run(study, tracking=False, **options)
assert "mlflow" not in sys.modules
itr.run(study, tracking={"register": "offers"}, **options)
itr.load_policy("models:/offers/1")
assert state() == before

# As after `rm mlflow.db` in a notebook.
os.remove("mlflow.db")
assert itr.run(study, **options).run_id

if not sys.modules["mlflow"].__version__.startswith("3.1."):
    from mlflow.telemetry import get_telemetry_client
    assert get_telemetry_client() is None
"""


@pytest.fixture
def autologging(client):
    mlflow.set_tracking_uri(client.tracking_uri)
    mlflow.sklearn.autolog(log_models=False, log_datasets=False, silent=True)
    yield
    mlflow.sklearn.autolog(disable=True)
    mlflow.set_tracking_uri(None)


def test_a_new_process_is_left_as_it_was_and_hears_nothing(tmp_path):
    # MLflow turns its telemetry off by itself under pytest and in CI, so the host must not look like either.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "OMP_NUM_THREADS": "1"}
    host = subprocess.run([sys.executable, "-c", HOST], env=environment, capture_output=True, text=True)
    # MLflow 3.1's migrations set their own level of logging.
    heard = [line for line in host.stderr.splitlines() if not (LOWEST and line.startswith("INFO:"))]
    heard = [line for line in heard if not line.startswith("INFO:itrplatform:Phase")]
    assert (host.returncode, host.stdout, heard) == (0, "", [])
    assert {file.name for file in Path().iterdir() if file.suffix != ".lock"} == {
        "mlartifacts",
        "mlflow.db",
        *STRAY,
    }


def test_the_hosts_run_and_autologging_are_left_alone(client, quick_run, autologging):
    with mlflow.start_run(run_name="host") as host:
        environment = dict(os.environ)
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(lambda seed: quick_run(learners=SKLEARN, seed=seed, n_jobs=2), (0, 1)))
        untracked = quick_run(learners=SKLEARN, seed=1, tracking=False)
        itr.fit(study_of(customers()), SKLEARN, outcome_model="linear")
        assert mlflow.active_run().info.run_id == host.info.run_id
        assert (mlflow.get_tracking_uri(), dict(os.environ)) == (client.tracking_uri, environment)
        assert not client.get_run(host.info.run_id).data.params
        Ridge(alpha=3).fit([[0], [1]], [0, 1])
    assert client.get_run(host.info.run_id).data.params["alpha"] == "3"
    assert results[1].table().equals(untracked.table())
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert [run.info.status for run in runs] == ["FINISHED"] * 5
    for seed, result in enumerate(results):
        assert client.get_run(result.run_id).data.params["seed"] == json.dumps(seed)


def test_autologging_that_the_host_has_paused_stays_paused(quick_run):
    with autologging_utils.disable_autologging():
        quick_run(tracking=False)
        assert autologging_utils._AUTOLOGGING_GLOBALLY_DISABLED


def test_the_hosts_store_and_experiment_are_used(client, quick_run, monkeypatch):
    experiment = client.create_experiment("theirs", Path("theirs").resolve().as_uri())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert client.get_run(quick_run().run_id).info.experiment_id == experiment
    assert not any(Path().iterdir())
