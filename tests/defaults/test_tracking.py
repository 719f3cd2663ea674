"""What MLflow is given, and what it is never given."""

import itertools
import shutil
import traceback
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from sklearn.neighbors import KNeighborsRegressor

import itrplatform as itr
from examples.local_stack import free_port
from itrplatform.cli import main
from itrplatform_mlflow import log_result
from tests.saving.tables import LINEAR, QUICK, customers, study_of

pytestmark = pytest.mark.filterwarnings("ignore::itrplatform.ItrWarning")

CHAMPION, PROMOTE = "models:/offers@champion", {"register": "offers", "alias": "champion"}
PASSWORDS = ["hunter/zebra", "hunter zebra", "hunter@zebra", "hunter#zebra", "hunter?a@b/c:zebra"]


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    file = tmp_path_factory.mktemp("empty") / "mlflow.db"
    mlflow.MlflowClient(f"sqlite:///{file}")
    return file


@pytest.fixture
def client(empty_database, tmp_path):
    return mlflow.MlflowClient(f"sqlite:///{shutil.copy(empty_database, tmp_path)}")


def run(study=None, learners=LINEAR, **options):
    return itr.run(study or study_of(customers()), learners, folds=2, **QUICK | options)


def experiments(client):
    return [each.experiment_id for each in client.search_experiments()]


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(arguments))
    return stop.value.code


def stored():
    return b"".join(file.read_bytes() for file in Path().rglob("*") if file.is_file())


def test_a_withheld_verdict_gives_no_model(client, capsys):
    champion = run(tracking=PROMOTE).run_id
    models = len(client.search_logged_models(experiments(client)))
    rows = customers()
    chosen = rows.spend.fillna(0) + np.random.default_rng(0).normal(0, 1, len(rows)) > 0
    result = run(study_of(rows.assign(offer=np.where(chosen, "mail", "none"))), tracking=PROMOTE)
    assert (result.verdict.withheld, result.gate) == (True, None)
    assert "recommendation is withheld" in result.notes[-1]
    result.save("result")
    log_result("result", PROMOTE)
    assert command("log", "result", "--register", "offers", "--alias", "champion") == 3
    assert "recommendation is withheld" in capsys.readouterr().out
    assert [version.run_id for version in client.search_model_versions()] == [champion]
    assert client.get_model_version_by_alias("offers", "champion").run_id == champion
    assert len(client.search_logged_models(experiments(client))) == models
    with pytest.raises(itr.ItrError, match="withheld"):
        itr.load_policy(f"runs:/{result.run_id}/policy")


def test_a_result_replaces_only_the_champion_that_it_met(client):
    weak = study_of(customers(), features=["member"])
    run(weak, tracking=PROMOTE)
    run(study_of(customers(seed=1)), gate={"versus": CHAMPION}, tracking=False).save("result")
    log_result("result", PROMOTE)
    assert len(client.search_model_versions()) == 2
    latest = run(weak, tracking=PROMOTE).run_id
    with pytest.raises(itr.ItrError, match="never met"):
        log_result("result", PROMOTE)
    assert client.get_model_version_by_alias("offers", "champion").run_id == latest

    def overtake(*_):
        client.set_registered_model_alias("offers", "champion", "2")

    late = run(study_of(customers(seed=2)), gate={"versus": CHAMPION}, tracking=PROMOTE, progress=overtake)
    assert late.gate.passed and "champion changed" in late.notes[-1]
    assert int(client.get_model_version_by_alias("offers", "champion").version) == 2


@pytest.mark.parametrize("password", [*PASSWORDS, "123/hunter-zebra", "hunter" * 20 + "zebra"])
@pytest.mark.parametrize("scheme", ["http://", "postgresql+psycopg://", "carrier://", ""])
def test_no_error_shows_a_password(scheme, password, monkeypatch, capfd, caplog):
    url, study = f"{scheme}ada:{password}@127.0.0.1:{free_port()}/runs", study_of(customers(100))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    for tracking in (url, True, [url], {"url": url}, {"uri": [url]}, {"uri": url.encode()}):
        with pytest.raises(itr.ItrError) as caught:
            run(study, tracking=tracking)
        shown, error = "".join(capfd.readouterr()) + caplog.text, caught.value
        while error:
            shown, error = shown + "".join(traceback.format_exception(error)), error.__context__
        assert "hunter" not in shown and "zebra" not in shown


def test_a_password_needs_no_escaping_and_stays_out_of_the_store(postgres_url):
    engine = sa.create_engine(postgres_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    password = "hunter/ @#zebra"
    url = f"postgresql+psycopg://ada:{password}@127.0.0.1:{engine.url.port}/ada"
    with engine.connect() as server:
        server.exec_driver_sql(f"CREATE ROLE ada LOGIN PASSWORD '{password}'")
        server.exec_driver_sql("CREATE DATABASE ada OWNER ada")

        def lock_out(*_):
            server.exec_driver_sql("ALTER ROLE ada NOLOGIN")

        try:
            result = run(tracking={"uri": url, "tags": {"store": url}}, progress=lock_out)
            assert "itr log" in result.notes[-1]
            with sa.create_engine(engine.url.set(database="ada"), poolclass=sa.NullPool).connect() as store:
                tags = store.exec_driver_sql("SELECT value FROM tags").scalars().all()
            shown = f"{result.notes} {tags} {stored()}"
            assert "hunter" not in shown and "zebra" not in shown
        finally:
            server.exec_driver_sql("DROP DATABASE ada WITH (FORCE)")
            server.exec_driver_sql("DROP ROLE ada")


def with_private_text():
    rows = customers()
    numbers = np.arange(len(rows))
    return rows.assign(
        contact=[f"private{each // 5}@example.org" for each in numbers],
        note=np.where(numbers < 9, "private call 555-0100", np.where(numbers % 2, "new", "old")),
        home=[f"private-home-{each // 2}" for each in numbers],
        shop=[f"private-shop-{each % 70}" for each in numbers],
    ).set_index(pd.Index([f"private-row-{each}" for each in numbers]))


@pytest.mark.parametrize("design", [{"cluster": "home"}, {"strata": "shop"}])
def test_no_cell_reaches_the_store(client, design):
    rows = with_private_text()
    study = study_of(rows, features=["spend", "contact", "note"], **design)
    result = run(study, [LINEAR, "policy_tree"], budgets=[0.2], tracking=PROMOTE)
    assert "is registered" in result.notes[-1]
    itr.evaluate(study, scores={"old": rows.sales * 0 + 1}, rules={"all": rows.offer.tolist()}, **QUICK)
    everything = stored()
    for cell in ("private0", "example.org", "private call", "private-", "customer-0-"):
        assert cell.encode() not in everything
    assert not any(f"{value:.9f}"[:-1].encode() in everything for value in rows.sales[:50])


def test_no_error_takes_a_cell_to_the_store(client):
    rows = customers()

    class Quoting(itr.Learner):
        def fit(self, decision, seed):
            try:
                float(rows.customer[3])
            except ValueError as error:
                raise KeyError(rows.customer[4]) from error

    with pytest.raises(Exception, match="customer-0-4"):
        run(learners=Quoting())
    assert b"customer-0-" not in stored()
    trace = next(Path().rglob("error.txt")).read_text()
    assert all(part in trace for part in ("float(rows.customer[3])", "ValueError", "KeyError"))


def test_a_model_that_holds_rows_is_logged_only_to_be_registered(client):
    learner = {"name": "t", "model": KNeighborsRegressor(20)}
    result = run(learners=learner)
    assert "holds training rows" in result.notes[-1]
    assert not client.search_logged_models(experiments(client))
    log_result(result, PROMOTE)
    assert len(client.search_logged_models(experiments(client))) == len(client.search_model_versions()) == 1


@pytest.mark.parametrize(
    ("call", "turn"),
    [
        ("create_run", 1), ("log_batch", 1), ("create_run", 2), ("create_logged_model", 1), ("log_inputs", 1),
        ("log_artifacts", 2), ("log_artifacts", 5),
    ],
)  # fmt: skip
@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_an_interruption_leaves_nothing_running(client, monkeypatch, call, turn, stop):
    owner = LocalArtifactRepository if call == "log_artifacts" else mlflow.MlflowClient
    original, calls = getattr(owner, call), []
    result = run(tracking=False) if stop is SystemExit else None

    def interrupted(*arguments, **options):
        calls.append(original(*arguments, **options))
        if len(calls) == turn:
            raise stop
        return calls[-1]

    monkeypatch.setattr(owner, call, interrupted)
    with pytest.raises(stop):
        log_result(replace(result), PROMOTE) if result else run(tracking=PROMOTE)
    statuses = {each.info.status for each in client.search_runs(experiments(client))}
    assert statuses - {"FINISHED"} == {"KILLED"}
    assert all(model.status != "PENDING" for model in client.search_logged_models(experiments(client)))
    assert not client.search_registered_models()


@pytest.mark.parametrize("turn", range(3, 150, 21))
def test_an_interruption_in_the_middle_of_a_statement(client, turn):
    result, statements = run(tracking=False), itertools.count()

    def interrupt(*_):
        if next(statements) == turn:
            raise KeyboardInterrupt

    log_result(replace(result))
    sa.event.listen(sa.Engine, "after_cursor_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            log_result(result, PROMOTE)
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", interrupt)
    assert not client.search_runs(experiments(client), "status = 'RUNNING'")
