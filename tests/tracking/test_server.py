"""Against MLflow's real server, as `itr ui` starts it."""

import shlex
import shutil
import socket
import time
from pathlib import Path

import mlflow
import pytest

import itrplatform as itr
from examples.local_stack import Server
from itrplatform.cli import main
from tests.saving.tables import HOSTILE_ARMS, LINEAR, customers, study_of
from tests.tracking.proxy import gateway, limiting


@pytest.fixture(scope="module")
def server(empty_database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    shutil.copy(empty_database, folder)
    with Server(["itr", "ui", "--port", "PORT"], folder) as server:
        yield server


def test_the_ui_shows_the_runs_the_metrics_and_the_report(server, quick_run):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import expect, sync_playwright

    study = study_of(customers(arms=HOSTILE_ARMS), control=HOSTILE_ARMS[1], name="Spring offers")
    learners = [LINEAR | {"label": "*bold* <i>x</i>"}, {"name": "transformed_outcome", "model": "linear"}]
    store = server.folder / "mlflow.db"
    result = quick_run(
        study, learners, budgets=0.2, tracking={"uri": store, "run_name": "first try", "register": "seen"}
    )
    client = mlflow.MlflowClient(server.url)
    experiment = client.get_run(result.run_id).info.experiment_id
    runs = f"{server.url}/#/experiments/{experiment}/runs"
    expect.set_options(timeout=40_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 2600, "height": 900}
        )
        page.set_default_timeout(90_000)
        # Nothing leaves the server under test; MLflow's assistant would look for other local services.
        page.route(
            lambda url: "/assistant/" in url or not url.removeprefix("blob:").startswith(server.url),
            lambda route: route.abort(),
        )
        page.goto(server.url)
        page.get_by_role("link", name="Spring offers").first.click()
        expect(page.get_by_role("link", name="first try")).to_be_visible()
        page.goto(f"{server.url}/{page.get_by_role('link', name='ranked by gain').get_attribute('href')}")
        for text in ("gain_ci_low", "seed", "verdict", "helps", "*bold* <i>x</i>", "transformed_outcome"):
            expect(page.get_by_text(text).first).to_be_visible()
        page.get_by_role("link", name="first try").click()
        for text in (result.shipping_verdict.text, "pape/budget_0.2_ci_low", "transformed_outcome"):
            expect(page.get_by_text(text).first).to_be_attached()
        page.goto(f"{server.url}/#/models/seen/versions/1")
        for text in ("Inputs (5)", result.verdict.at(0.2).text):
            expect(page.get_by_text(text).first).to_be_attached()
        page.goto(
            f"{runs.removesuffix('runs')}models/{client.get_model_version('seen', '1').tags['model_id']}"
        )
        for text in ("for Spring offers", result.shipping_verdict.text, "gain_ci_low", "seen"):
            expect(page.get_by_text(text).first).to_be_attached()
        ours = []
        page.on(
            "console",
            lambda it: it.type == "error" and "blob:" in it.location["url"] and ours.append(it.text),
        )
        page.goto(f"{runs}/{result.run_id}/artifacts/report.html")
        expect(page.frame_locator("iframe").get_by_text(result.shipping_verdict.text).first).to_be_visible()
    assert not ours


def test_rate_limiting_loses_nothing(server, quick_run):
    with gateway(server.url, limiting(9, after="model-versions/create")) as url:
        result = quick_run(tracking={"uri": url, "register": "limited", "alias": "champion"})
    assert itr.load_policy("models:/limited@champion", tracking=server.url).version == result.policy().version


def test_a_server_with_no_logged_models_keeps_the_policy_as_artifacts(server, quick_run):
    with gateway(
        server.url, lambda path: 404 if "logged-models" in path or "runs/outputs" in path else None
    ) as url:
        result = quick_run(tracking={"uri": url, "register": "older", "alias": "champion"})
        assert "gain" in mlflow.MlflowClient(url).get_run(result.run_id).data.metrics
        for address in ("models:/older@champion", f"runs:/{result.run_id}/policy"):
            assert itr.load_policy(address, tracking=url).version == result.policy().version


def test_a_server_that_dies_mid_run_loses_nothing(server, quick_run, capsys):
    tracking = {"uri": server.url, "experiment": "remote", "register": "offers", "alias": "champion"}
    began = time.monotonic()
    with pytest.warns(itr.ItrWarning, match="The result is saved"):
        result = quick_run(tracking=tracking, progress=lambda *_: server.process.poll() or server.kill())
    assert time.monotonic() - began < 20
    assert result.run_id is None
    command = shlex.split(result.notes[-1].partition("run: ")[2])
    assert itr.load_result(command[2]).table().equals(result.table())

    server.start()
    with pytest.raises(SystemExit) as stop:
        main(command[1:])
    assert stop.value.code == 0
    assert capsys.readouterr().out.splitlines() == [
        f"Logged as run {Path(command[2]).name}.",
        "Policy dr is registered as models:/offers/1, with the alias champion.",
    ]
    client = mlflow.MlflowClient(server.url)
    runs = client.search_runs([client.get_experiment_by_name("remote").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    rows = customers(seed=1)
    policy = itr.load_policy("models:/offers@champion", tracking=server.url)
    assert policy.assign(rows).equals(result.policy().assign(rows))
    assert list(Path().iterdir()) == [Path("itr-unlogged")]


def test_the_ui_command_says_why_it_cannot_start(client, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for store, message in (("mlflow.db", "Give another with --port"), ("other.db", "no such file")):
            with pytest.raises(SystemExit) as stop:
                main(["ui", "--port", str(taken.getsockname()[1]), "--uri", store])
            assert (stop.value.code, message in capsys.readouterr().err) == (2, True)
