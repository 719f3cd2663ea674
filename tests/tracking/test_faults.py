import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import mlflow
import pytest
from sqlalchemy import Engine, event

import itrplatform as itr
from examples.local_stack import free_port
from itrplatform_mlflow import log_result

STUDY = """
import itrplatform as itr
itr.run(
    itr.datasets.trial(300).study(), {"name": "dr", "model": "linear"},
    outcome_model="linear", folds=2, n_jobs=1, tracking={"register": "offers"},
)
"""


def test_four_processes_finish_on_a_store_whose_creation_was_killed():
    with subprocess.Popen([sys.executable, "-c", STUDY]) as first:
        draft = Path("mlflow.db.draft")
        while first.poll() is None and not (draft.exists() and draft.stat().st_size > 200_000):
            time.sleep(0.002)
        first.kill()
    assert draft.exists()
    assert not Path("mlflow.db").exists()

    processes = [
        subprocess.Popen([sys.executable, "-W", "error::UserWarning", "-c", STUDY]) for _ in range(4)
    ]
    assert [process.wait() for process in processes] == [0] * 4
    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}")
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert [run.info.status for run in runs] == ["FINISHED"] * 8
    assert sorted(int(version.version) for version in client.search_model_versions()) == [1, 2, 3, 4]


def test_runs_that_log_the_same_dataset_at_the_same_moment_both_finish(client, quick_run):
    result, together, waited = quick_run(tracking=False), threading.Barrier(2, timeout=60), set()

    def meet(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO datasets") and threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            together.wait()

    event.listen(Engine, "before_cursor_execute", meet)
    try:
        with ThreadPoolExecutor(2) as pool:
            run_ids = list(pool.map(log_result, [replace(result), replace(result)]))
    finally:
        event.remove(Engine, "before_cursor_execute", meet)
    assert len(waited) == 2
    assert [client.get_run(run_id).info.status for run_id in run_ids] == ["FINISHED"] * 2


def refused_in_time(quick_run, uri, why):
    fits, began = [], time.monotonic()
    with pytest.raises(itr.ItrError, match=f"Cannot use the MLflow store .*127.0.0.1.*{why}") as error:
        quick_run(tracking=uri, progress=lambda *step: fits.append(step))
    assert time.monotonic() - began < 10
    assert not fits
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("scheme", ["http", "postgresql+psycopg"])
def test_a_store_that_is_down_is_reported_before_fitting(quick_run, scheme):
    refused_in_time(quick_run, f"{scheme}://ada:hunter2@127.0.0.1:{free_port()}/runs", "refused")


def test_a_server_that_never_answers_is_reported_too(quick_run):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        refused_in_time(quick_run, f"http://127.0.0.1:{silent.getsockname()[1]}", "no answer")


def test_a_run_whose_logging_broke_half_way_is_completed_later(client, quick_run):
    obstacle = Path("mlartifacts/itrplatform/models")
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()
    with pytest.warns(itr.ItrWarning, match="itr log"):
        quick_run(tracking={"register": "offers"})
    [folder] = Path("itr-unlogged").iterdir()
    assert client.get_run(folder.name).info.status == "FAILED"
    assert not client.search_registered_models()
    obstacle.unlink()
    assert log_result(folder) == folder.name
    runs = client.search_runs([client.get_run(folder.name).info.experiment_id])
    assert [(run.info.status, "error" in run.data.tags) for run in runs] == [("FINISHED", False)] * 2


def test_an_interrupted_run_is_marked_killed(client, quick_run):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick_run(progress=interrupt)
    [run] = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert run.info.status == "KILLED"
