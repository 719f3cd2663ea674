"""The learners compared. Each gives its effects for the test units, and the CPU seconds of its fit."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

import itrplatform as itr

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")


def timed(fit, *arguments, **options):
    start = time.process_time()
    fitted = fit(*arguments, **options)
    return fitted, time.process_time() - start


def one_hot(train, test):
    values = pd.get_dummies(pd.concat([train.features, test.features])).to_numpy(float)
    return np.split(values, [len(train.features)])


def trees(seed):
    return LGBMRegressor(n_jobs=1, verbose=-1, random_state=seed)


def ours(learner, train, test, randomized, seed):
    def fit():
        study = itr.Study(
            train.features.assign(treated=train.treated, outcome=train.outcome),
            treatment="treated",
            control=0,
            outcome="outcome",
            features=list(train.features),
            design="randomized" if randomized else "observational",
        )
        return itr.fit(study, learner=learner, seed=seed, n_jobs=1)

    policy, seconds = timed(fit)
    return policy.effects(test.features).to_numpy().ravel(), seconds


def grf(train, test, randomized, seed):
    x, new = one_hot(train, test)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "train.csv"), np.c_[train.outcome, train.treated, x], delimiter=",")
        np.savetxt(Path(folder, "test.csv"), new, delimiter=",")
        known = str(train.treated.mean()) if randomized else "NA"
        command = [RSCRIPT, Path(__file__).with_name("grf.R"), folder, str(seed), known]
        printed = np.array(subprocess.check_output(command, text=True).split(), float)
    return printed[1:], printed[0]


def econml(kind, train, test, randomized, seed):
    from econml.dml import CausalForestDML, LinearDML
    from econml.metalearners import XLearner

    estimator = {
        "forest": CausalForestDML(discrete_treatment=True, n_jobs=1, random_state=seed),
        "linear": LinearDML(discrete_treatment=True, random_state=seed),
        "x": XLearner(models=trees(seed)),
    }[kind]
    x, new = one_hot(train, test)
    _, seconds = timed(estimator.fit, train.outcome, train.treated, X=x)
    return estimator.effect(new).ravel(), seconds


def causalml(kind, train, test, randomized, seed):
    from causalml.inference.meta import BaseRLearner, BaseSRegressor
    from causalml.inference.tree import CausalRandomForestRegressor

    estimator = {
        "forest": CausalRandomForestRegressor(n_jobs=1, random_state=seed),
        "r": BaseRLearner(trees(seed), random_state=seed, cv_n_jobs=1),
        "s": BaseSRegressor(trees(seed)),
    }[kind]
    x, new = one_hot(train, test)
    known = {"p": np.full(len(x), train.treated.mean())} if randomized and kind == "r" else {}
    _, seconds = timed(estimator.fit, X=x, treatment=train.treated, y=train.outcome, **known)
    effects = estimator.predict(new).ravel()
    # The forest gives no estimate in a leaf that lacks an arm; a user would fall back on the average.
    return np.where(np.isnan(effects), np.nanmean(effects), effects), seconds


def bcf(train, test, randomized, seed):
    """stochtree's Bayesian causal forest."""
    from stochtree import BCFModel

    (x, new), model = one_hot(train, test), BCFModel()
    known = {"propensity_train": np.full(len(x), train.treated.mean())} if randomized else {}
    settings = {"random_seed": seed, "num_threads": 1}
    _, seconds = timed(model.sample, x, 1.0 * train.treated, train.outcome, general_params=settings, **known)
    chances = np.full(len(new), train.treated.mean()) if randomized else None
    return model.predict(new, np.ones(len(new)), chances, type="mean", terms="cate").ravel(), seconds


def released(folder, train, test, randomized, seed):
    """`auto` of the release that is unpacked in `folder`, after a fit that makes its imports."""
    script = (
        "import pickle, sys; from benchmarks.learners.methods import ours;"
        "train, *rest = pickle.load(sys.stdin.buffer); ours('auto', train.take(slice(300)), *rest);"
        "pickle.dump(ours('auto', train, *rest), sys.stdout.buffer)"
    )
    environment = os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{folder / 'plugins'}"}
    command, given = [sys.executable, "-Wignore", "-c", script], pickle.dumps((train, test, randomized, seed))
    return pickle.loads(subprocess.check_output(command, input=given, cwd=folder, env=environment))


PEERS = {
    "grf": grf,
    **{f"econml_{kind}": partial(econml, kind) for kind in ("forest", "linear", "x")},
    **{f"causalml_{kind}": partial(causalml, kind) for kind in ("forest", "r", "s")},
}


def installed(peer):
    return bool(RSCRIPT if peer == "grf" else find_spec(peer.partition("_")[0]))
