"""Every piece of work in the speed table. Each function sets up for a number of rows and returns the work.

Peers get the same base models, 100-tree LightGBM, and every core.
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import itrplatform as itr
import itrplatform_metrics as metrics
from benchmarks.speed.harness import FEATURES, HUNDRED_TREES, ROLES, simulate, study

DR = {"name": "dr", "model": HUNDRED_TREES}


@dataclass(frozen=True)
class Case:
    interface: str
    name: str
    ours: Callable
    peer_name: str = ""
    peer: Callable | None = None
    most_rows: int = 1_000_000
    peer_most_rows: int = 1_000_000


def fit(learner, rows):
    frame, outcome_model = simulate(rows), "blend" if learner == "auto" else HUNDRED_TREES
    return lambda: itr.fit(study(frame), learner, outcome_model=outcome_model)


def econml_fit(name, rows):
    from econml import dml, dr, metalearners, policy
    from lightgbm import LGBMRegressor
    from sklearn.dummy import DummyClassifier

    trees, known = LGBMRegressor(verbosity=-1), DummyClassifier()
    residuals = {"model_y": trees, "model_t": known, "discrete_treatment": True}
    scores = {"model_regression": trees, "model_propensity": known}
    estimator = {
        "SLearner": lambda: metalearners.SLearner(overall_model=trees),
        "TLearner": lambda: metalearners.TLearner(models=trees),
        "XLearner": lambda: metalearners.XLearner(models=trees, propensity_model=known),
        "NonParamDML": lambda: dml.NonParamDML(**residuals, model_final=trees),
        "DRLearner": lambda: dr.DRLearner(**scores, model_final=trees),
        "CausalForestDML": lambda: dml.CausalForestDML(**residuals),
        "DRPolicyTree": lambda: policy.DRPolicyTree(**scores, max_depth=2),
    }[name]()
    frame = simulate(rows)
    return lambda: estimator.fit(frame.y.to_numpy(), frame.t.to_numpy(), X=frame[FEATURES].to_numpy())


def on_arrays(name, rows):
    frame, function = simulate(rows), getattr(metrics, name)
    t, score, other, y = (frame[column].to_numpy() for column in ("t", "x0", "x1", "y"))
    return partial(function, t, score, other, y, 0.2) if name == "papd" else partial(function, t, score, y)


def causalml_qini(rows):
    from causalml.metrics import qini_score

    return partial(qini_score, simulate(rows)[["y", "t", "x0"]], outcome_col="y", treatment_col="t")


def evaluate(rows):
    frame = simulate(rows)
    options = {"scores": ["x0", "x1"], "budgets": [0.2], "outcome_model": HUNDRED_TREES, "tracking": False}
    return lambda: itr.evaluate(study(frame), **options)


def run(learner, rows):
    frame, outcome_model = simulate(rows), "blend" if learner == "auto" else HUNDRED_TREES
    return lambda: itr.run(study(frame), learner, outcome_model=outcome_model, tracking=False)


def econml_run(rows):
    """Five-fold cross-validation of a doubly robust learner, its tests, and the final refit."""
    from econml.dr import DRLearner
    from econml.validate import DRTester
    from lightgbm import LGBMRegressor
    from sklearn.dummy import DummyClassifier
    from sklearn.model_selection import KFold

    frame = simulate(rows)
    x, t, y = frame[FEATURES].to_numpy(), frame.t.to_numpy(), frame.y.to_numpy()

    def nuisances():
        return {"model_regression": LGBMRegressor(verbosity=-1), "model_propensity": DummyClassifier()}

    def fit(units):
        learner = DRLearner(**nuisances(), model_final=LGBMRegressor(verbosity=-1), random_state=0)
        return learner.fit(y[units], t[units], X=x[units])

    def work():
        for train, test in KFold(5, shuffle=True, random_state=0).split(x):
            tester = DRTester(**nuisances(), cate=fit(train))
            tester.fit_nuisance(x[test], t[test], y[test], x[train], t[train], y[train])
            tester.evaluate_all(x[test], x[train])
        fit(np.arange(rows))

    return work


def with_options(job, rows, **options):
    """A job with the quickest models, which shows what an option itself costs."""
    frame, linear = simulate(rows), {"outcome_model": "linear", "tracking": False}
    frame["group"] = np.digitize(frame.x1, [-1, 0, 1])
    learners = {"learners": {"name": "dr", "model": "linear"}} if job is itr.run else {}
    return lambda: job(study(frame), **learners | linear | options)


def of_design(name, rows):
    simulation, linear = getattr(itr.datasets, name)(rows), {"name": "dr", "model": "linear"}
    return lambda: itr.run(simulation.study(), linear, outcome_model="linear", tracking=False)


def stored(suffix, rows):
    """A file in the working folder, written once for both readers."""
    path = Path(f"{rows}.{suffix}")
    if not path.exists():
        frame = simulate(rows).round(4)
        {
            "csv": lambda: frame.to_csv(path, index=False),
            "dta": lambda: frame.to_stata(path, write_index=False),
            "xlsx": lambda: frame.to_excel(path, index=False),
        }[suffix]()
    return path


def connector(suffix, rows):
    from itrplatform.table.connector import open_source

    return partial(open_source(stored(suffix, rows), itr.default_registry()).read, [*FEATURES, "t", "y"])


def pandas_reader(suffix, rows):
    return partial({"dta": pd.read_stata, "xlsx": pd.read_excel}[suffix], stored(suffix, rows))


def from_frame(rows):
    return partial(study, simulate(rows))


def saved_policy():
    if not Path("policy").exists():
        itr.fit(study(simulate(20_000, seed=1))).save("policy")
    return itr.load_policy("policy")


def use_policy(method, options, rows):
    return partial(getattr(saved_policy(), method), simulate(rows), **options)


def output(name, rows):
    folder = Path(f"result{rows}")
    if not folder.exists():
        learner = {"name": "dr", "model": "linear"}
        itr.run(study(simulate(rows)), learner, outcome_model="linear", tracking=False).save(
            folder, rows=True
        )
    result = itr.load_result(folder)
    return {
        **{each: getattr(result, each) for each in ("report", "impact", "plan", "scores")},
        "save": partial(result.save, "saved", rows=True),
        "load": partial(itr.load_result, folder),
    }[name]


def command(name, rows):
    data = str(stored("csv", rows))
    settings = {"data": data, **ROLES, "outcome_model": HUNDRED_TREES}
    settings |= {"scores": ["x0", "x1"], "budgets": [0.2]}
    Path("study.yaml").write_text(yaml.safe_dump(settings))
    saved_policy()
    arguments = ["policy", data, "--output", "assigned.csv"] if name == "assign" else ["study.yaml"]
    return partial(
        subprocess.run,
        [sys.executable, "-m", "itrplatform", name, *arguments],
        check=True,
        capture_output=True,
    )


def _learner(name, peer, **limits):
    learner = name if name in ("auto", "policy_tree") else {"name": name, "model": HUNDRED_TREES}
    return Case(
        "itr.fit",
        name,
        partial(fit, learner),
        peer and f"EconML {peer}",
        peer and partial(econml_fit, peer),
        **limits,
    )


CASES = [
    _learner("auto", "CausalForestDML", peer_most_rows=3_000),
    _learner("policy_tree", "DRPolicyTree", most_rows=100_000),
    _learner("s", "SLearner"),
    _learner("t", "TLearner"),
    _learner("x", "XLearner"),
    _learner("r", "NonParamDML"),
    _learner("dr", "DRLearner"),
    *(
        Case(
            "itr.run",
            name,
            partial(run, learner),
            "EconML DRLearner, DRTester",
            econml_run,
            peer_most_rows=10**5,
        )
        for name, learner in {"default": "auto", "dr": DR}.items()
    ),
    Case("itr.run", "linear", partial(with_options, itr.run)),
    Case(
        "itr.run",
        "linear, with segments and budgets",
        partial(with_options, itr.run, segments="group", budgets=[0.1, 0.3]),
    ),
    *(
        Case("itr.run", f"linear, {name}", partial(of_design, name), most_rows=10**5)
        for name in ("churn", "coupons", "ramp", "bandit", "take_up", "pairs", "smart")
    ),
    Case("itr.evaluate", "linear, a readout", partial(with_options, itr.evaluate)),
    Case("itr.evaluate", "two scores, all default metrics", evaluate),
    Case("arrays", "aupec", partial(on_arrays, "aupec"), "CausalML qini_score", causalml_qini),
    *(Case("arrays", name, partial(on_arrays, name)) for name in ("pav", "pape", "papd", "gates")),
    Case("itr.Study", "data frame", from_frame),
    *(
        Case(
            "connector",
            suffix,
            partial(connector, suffix),
            "pandas",
            partial(pandas_reader, suffix),
            most_rows=most,
        )
        for suffix, most in {"dta": 10**6, "xlsx": 10**4}.items()
    ),
    Case("policy", "assign", partial(use_policy, "assign", {})),
    Case("policy", "assign under a cap", partial(use_policy, "assign", {"budget": 0.2})),
    Case("policy", "effects", partial(use_policy, "effects", {})),
    Case("policy", "assign, exploring", partial(use_policy, "assign", {"explore": 0.1, "details": True})),
    *(Case("policy", name, partial(use_policy, name, {})) for name in ("outcomes", "check")),
    Case("policy", "explain", partial(use_policy, "explain", {}), most_rows=3_000),
    *(
        Case("result", name, partial(output, name), most_rows=10**5)
        for name in ("report", "impact", "plan", "scores", "save", "load")
    ),
    Case("command", "itr assign", partial(command, "assign")),
    Case("command", "itr evaluate", partial(command, "evaluate"), most_rows=10**5),
]
