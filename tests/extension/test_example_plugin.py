"""The example plugin, installed with pip into a folder of its own and used from new processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import itrplatform as itr

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
ITR = Path(sys.executable).with_name("itr")
RELOAD = """
import sys, mlflow, pandas as pd, itrplatform as itr
rows, address = pd.read_feather("trial.feather"), f"runs:/{sys.argv[1]}/policy"
arms = itr.load_policy(address).assign(rows)
mlflow.set_tracking_uri("sqlite:///mlflow.db")
served = mlflow.pyfunc.load_model(address).predict(rows)
assert pd.DataFrame(served).iloc[:, 0].tolist() == arms.tolist()
print(arms.tolist())
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs a command with the plugin installed, and gives what it printed."""
    target = tmp_path_factory.mktemp("site")
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--target", target, *offline, EXAMPLE], check=True
    )

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(target)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_its_components_are_listed(installed):
    listing = installed(ITR, "plugins")
    assert all(name in listing for name in ("segments", "cells", "gain_per_treated", "feather"))
    assert "segments" not in itr.Registry().components("learner")


def test_it_passes_its_own_contract_tests(installed):
    shutil.copytree(EXAMPLE / "tests", "tests")
    assert "4 passed" in installed(sys.executable, "-m", "pytest", "tests")


def test_it_runs_from_a_study_file_and_reloads_from_mlflow(installed):
    simulation = itr.datasets.trial(confounding=0.5)
    simulation.frame.to_feather("trial.feather")
    shutil.copy(EXAMPLE / "study.yaml", ".")
    output = json.loads(installed(ITR, "run", "study.yaml", "--json"))
    table = pd.DataFrame(output["table"]).query("policy == 'segments' and budget == 0.2")
    (own,) = table.query("metric == 'gain_per_treated'").itertuples()
    (gain,) = table.query("metric == 'gain' and arm == 0").estimate
    assert own.ci_low < own.estimate == pytest.approx(gain / 0.2, rel=0.02)

    arms = json.loads(installed(sys.executable, "-c", RELOAD, output["run_id"]))
    assert sum(arms) == pytest.approx(0.2 * len(arms), rel=0.1)
    assert (simulation.effects()[1][pd.Series(arms) == 1] > 0).mean() > 0.8
