"""What the runs and the model say of themselves, and where they go."""

import subprocess
import sys
import zipfile
from pathlib import Path

import mlflow
import pytest
import yaml

import itrplatform as itr
from itrplatform_mlflow.settings import Tracking
from itrplatform_mlflow.store import Store
from tests.saving.tables import LINEAR, Homemade, customers, study_of
from tests.tracking.versions import LOWEST

PROMOTE = {"register": "offers", "alias": "champion"}


def test_a_child_has_its_own_verdict_and_gate(client, quick_run):
    result = quick_run(learners=[LINEAR, {"name": "s", "model": "linear"}], gate={"above": 100}, seed=7)
    parent = client.get_run(result.run_id)
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{result.run_id}'")
    assert {
        (each.data.params["seed"], *map(each.data.tags.get, ("learner", "verdict", "gate")))
        for each in children
    } == {
        ("7", "dr", "helps", "failed"),
        ("7", "s", "not shown to help", "not judged"),
    }
    assert (parent.data.tags["verdict"], parent.data.tags["gate"]) == ("gate_failed", "failed")


def test_unnamed_studies_on_other_data_are_kept_apart(client, quick_run):
    runs = [quick_run(study_of(customers(seed=seed))).run_id for seed in (0, 0, 1)]
    first, again, other = (client.get_run(each).info.experiment_id for each in runs)
    assert first == again != other


def test_a_later_set_experiment_beats_the_environments_name(client, quick_run, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "earlier")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", later := client.create_experiment("later"))
    assert client.get_run(quick_run().run_id).info.experiment_id == later


def test_sqlite_keeps_its_options():
    assert Store.locate(Tracking.of("sqlite:///runs.db?timeout=60")).uri.endswith("/runs.db?timeout=60")


def test_databricks_names_are_checked_without_a_request():
    store = Store.locate(Tracking.of("databricks://profile"))
    assert store.registry_uri == "databricks-uc://profile"
    with pytest.raises(itr.ItrError, match="path in the workspace"):
        store.experiment_id(Tracking.of({"experiment": "offers"}), "offers")


def test_the_model_describes_itself_and_carries_our_code(client, quick_run):
    result = quick_run(study_of(customers(), name="Spring"), tracking=PROMOTE)
    model = client.get_logged_model(client.get_model_version("offers", "1").tags["model_id"])
    assert (model.name, model.tags["policy_version"]) == ("dr for Spring", result.policy().version)
    assert "Personalizing helps" in model.tags["mlflow.note.content"]
    assert LOWEST or {each.key: each.value for each in model.metrics}["gain"] == pytest.approx(
        result.verdict.gain
    )
    folder = Path(mlflow.artifacts.download_artifacts(model.artifact_location, dst_path="model"))
    assert mlflow.models.Model.load(folder).signature.inputs.required_input_names() == list(
        result.policy().columns()
    )
    (ours,) = (line for line in (folder / "requirements.txt").read_text().split() if "itrplatform" in line)
    zipfile.ZipFile(folder / ours).extractall("site")
    code = "import sys; sys.path[:0] = ['site']; import itrplatform; print(itrplatform.__file__)"
    code += f"; print(itrplatform.load_policy('{folder}/data/policy').version)"
    place, version = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (Path(place).is_relative_to(Path("site").resolve()), version) == (True, result.policy().version)


def test_the_models_environment_is_written_as_mlflow_would(client, quick_run):
    quick_run(tracking=PROMOTE)
    location = client.get_model_version_download_uri("offers", "1")
    ours, theirs = Path(mlflow.artifacts.download_artifacts(location, dst_path="ours")), Path("theirs")
    mlflow.pyfunc.save_model(
        theirs, "itrplatform_mlflow.pyfunc", ours / "data/policy", conda_env=str(ours / "conda.yaml")
    )

    def described(folder):
        model = mlflow.models.Model.load(folder)
        flavor = {key: value for key, value in model.flavors["python_function"].items() if value}
        virtualenv = yaml.safe_load((folder / "python_env.yaml").read_text())
        tools = [pin.partition("==")[0] for pin in virtualenv.pop("build_dependencies")]
        texts = [(folder / name).read_text() for name in ("requirements.txt", "conda.yaml")]
        return flavor, model.model_size_bytes, virtualenv, tools, texts

    assert described(ours) == described(theirs)


def test_a_childs_policy_is_saved_once_and_each_model_names_its_run(client, quick_run, monkeypatch):
    save, saved = itr.Policy.save, []
    monkeypatch.setattr(itr.Policy, "save", lambda policy, path: saved.append(policy) or save(policy, path))
    parent = client.get_run(quick_run().run_id)
    models = client.search_logged_models([parent.info.experiment_id])
    assert (len(saved), len({model.source_run_id for model in models})) == (1, 2)
    for model in models:
        written = mlflow.models.Model.load(model.artifact_location.removeprefix("file://"))
        assert (written.run_id, written.model_id) == (model.source_run_id, model.model_id)


def test_a_pickle_is_named_before_it_is_registered(client, quick_run):
    with pytest.warns(itr.ItrWarning, match=r"tables.*saved with pickle"):
        result = quick_run(learners=Homemade(), tracking=PROMOTE)
    assert "saved with pickle" in result.notes[-2]
    assert "tables" in client.get_model_version("offers", "1").tags["pickled"]
