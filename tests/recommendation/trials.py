"""Small trials, and a way to call the command in this process."""

import contextlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml

import itrplatform as itr
from itrplatform.cli import main

LINEAR = {"name": "dr", "model": "linear"}
TREE = {"name": "policy_tree", "depth": 1}
ROLES = {"treatment": "arm", "control": 0, "outcome": "y", "features": ["x", "z"], "design": "randomized"}
FAST_OPTIONS = {"outcome_model": "linear", "tracking": False, "n_jobs": 1}
HARM_GATE = {"metric": "pav", "outcome": "harm", "below": 0.05}


class Completed(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


def simulate_trial(row_count=1500, *, effect=0.0, slope=0.0, harm=0.0, arm_count=2, seed=0):
    """Every arm adds `effect + slope * x` to `y`, and `harm` to the probability of the column `harm`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["x", "z"])
    frame["arm"] = rng.permutation(row_count) % arm_count
    is_treated = frame.arm > 0
    frame["y"] = frame.z + is_treated * (effect + slope * frame.x) + rng.normal(size=row_count)
    frame["harm"] = (rng.random(row_count) < 0.02 + harm * is_treated).astype(int)
    return frame


def build_study(frame, **options):
    return itr.Study(frame, **ROLES | options)


def run_study(study, learners=LINEAR, **options):
    return itr.run(study, learners, **FAST_OPTIONS | {"repeats": 1} | options)


def evaluate_study(study, **options):
    return itr.evaluate(study, **FAST_OPTIONS | options)


def fit_policy(study, learner=LINEAR, **options):
    return itr.fit(study, learner, outcome_model="linear", n_jobs=1, **options)


def write_study_file(frame, **keys):
    frame.to_csv("trial.csv", index=False)
    settings = {"data": "trial.csv", "learners": [TREE], "repeats": 1} | ROLES | FAST_OPTIONS | keys
    Path("study.yaml").write_text(yaml.safe_dump(settings))
    return "study.yaml"


def run_command(*arguments):
    stdout = io.StringIO()
    stderr = io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main(arguments)
        except SystemExit as stop:
            return Completed(stop.code, stdout.getvalue(), stderr.getvalue())
    raise AssertionError("main() returned without an exit code.")


def unwrap_text(text):
    return " ".join(str(text).split())


def get_headline(result):
    return unwrap_text(str(result).partition("\n\n")[0])
