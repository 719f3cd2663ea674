"""Writes the saved policies and results that every later release must still read.

Run `python -m tests.saving.make_fixtures` once, when a format version is released. It does not replace the
directory of an existing version.
"""

import json
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import Ridge

import itrplatform as itr
from itrplatform.storage.archive import VERSION
from tests.saving.tables import LINEAR, QUICK, customers, patients, staged_study_of, study_of

_SMALL = {"lightgbm": {"trees": 5}, "random_forest": {"trees": 5}, "sklearn": {"estimator": Ridge()}}
_RUN = {"folds": 2, "tracking": False, **QUICK}


def list_built_in(kind, package):
    components = itr.default_registry().components(kind)
    return {name: each for name, each in components.items() if each.__module__.startswith(package)}


def add_columns(frame):
    """Add a cost, a realized cost, a guardrail, and an outcome that the treatment raises for every unit."""
    rng = np.random.default_rng(len(frame))
    is_treated = frame.offer != "none"
    return frame.assign(
        fee=rng.uniform(0.1, 0.5, len(frame)),
        redeemed=is_treated * rng.uniform(0, 0.6, len(frame)),
        refund=is_treated + rng.normal(size=len(frame)),
        uplifted=5 + is_treated * (3 + frame.sales / 10) + rng.normal(size=len(frame)),
    )


def fit_policies():
    frame = add_columns(customers())
    study = study_of(frame)
    for name in list_built_in("learner", "itrplatform_learners"):
        yield f"learner_{name}", itr.fit(study, name, **QUICK)
    for name in list_built_in("model", "itrplatform_models"):
        model = {"name": name, **_SMALL.get(name, {})}
        yield f"model_{name}", itr.fit(study, {"name": "dr", "model": model}, **QUICK)
    yield "budgeted", itr.fit(study, LINEAR, budget=0.2, **QUICK)
    yield "budgeted_tree", itr.fit(study, "policy_tree", budget=0.2, **QUICK)
    yield "no_id", itr.fit(study_of(frame, id=None), LINEAR, **QUICK)
    priced = study_of(frame, costs={"mail": "fee"}, value=1)
    yield "spend_budget", itr.fit(priced, LINEAR, budget={"spend": 40}, **QUICK)
    yield "realized_costs", itr.fit(study_of(frame, spent="redeemed", value=1), LINEAR, **QUICK)
    three_arms = study_of(customers(arms=("none", "mail", "call")))
    yield "caps", itr.fit(three_arms, LINEAR, budget={"share": {"mail": 0.1, "call": 0.2}}, **QUICK)
    for regime in ("dynamic", "static"):
        yield regime, itr.fit(staged_study_of(patients()), LINEAR, regime=regime, **QUICK)


def run_studies(directory):
    frame = add_columns(customers(300))
    study = study_of(frame, guardrails=["refund"])
    uplifted = study_of(frame, outcome="uplifted")
    yield "gate_passed", itr.run(study, [LINEAR, "policy_tree"], budgets=0.2, gate=True, repeats=1, **_RUN)
    harm_gate = {"metric": "pav", "outcome": "refund", "below": 0}
    yield "gate_failed", itr.run(study, LINEAR, gate=harm_gate, metrics=[], repeats=1, **_RUN)
    named_gate = {"policy": "dr", "versus": "none"}
    yield "gate_named", itr.run(uplifted, LINEAR, gate=named_gate, metrics=[], repeats=1, **_RUN)
    yield "one_arm_ranked", itr.run(uplifted, LINEAR, budgets=0.9, metrics=[], repeats=1, **_RUN)
    yield "readout", itr.evaluate(uplifted, budgets=0.5, **_RUN)
    yield "withheld", itr.run(study_of(frame, probabilities={"mail": 0.2}), LINEAR, metrics=[], **_RUN)
    observational = itr.datasets.trial(400, confounding=0.3).study()
    groups = {"segments": ["x1"], "projection": ["x1", "x2"], "propensity": "logistic", "repeats": 1}
    yield "observational", itr.run(observational, LINEAR, **groups, **_RUN)
    yield "survival", itr.evaluate(itr.datasets.churn(400).study(measure="survival"), **_RUN)
    yield "regime", itr.run(staged_study_of(patients(300)), LINEAR, repeats=1, **_RUN)
    for index in range(2):
        customers(500, seed=index + 2).to_parquet(directory / f"{index}.parquet")
    options = {"train_rows": 400, "metrics": [], "tracking": False, **QUICK}
    yield "partitioned", itr.run(study_of(directory), LINEAR, **options)


def to_json_values(table):
    return json.loads(table.to_json(orient="values", double_precision=15))


def describe_policy(policy, rows):
    """Return the version of `policy`, and for each stage its arms with and without exploration."""
    stages = range(len(policy.spec.stages))
    exploring = (policy.assign(rows, stage=stage, explore=0.2, seed=1, details=True) for stage in stages)
    return {
        "version": policy.version,
        "arms": [to_json_values(policy.assign(rows, stage=stage)) for stage in stages],
        "exploring": [to_json_values(details[["arm", "probability"]]) for details in exploring],
    }


def describe_result(result, rows):
    description = {
        "verdict": result.verdict.text,
        "table": to_json_values(result.table()),
        "impact": to_json_values(result.impact()),
        "versions": {name: policy.version for name, policy in result.policies.items()},
    }
    if not result.verdict.withheld:
        description["policy_name"] = result.policy().name
        description["policy"] = describe_policy(result.policy(), rows)
    return description


def main():
    directory = Path(__file__).with_name(f"version_{VERSION}")
    directory.mkdir()
    rows = add_columns(customers(40, seed=1)).join(patients(40, seed=1))
    rows = rows.join(itr.datasets.trial(40, seed=1).frame)
    rows.to_parquet(directory / "rows.parquet")
    expected = {"policies": {}, "results": {}, "version_1_policies": {}}
    for name, policy in fit_policies():
        policy.save(directory / name)
        expected["policies"][name] = describe_policy(policy, rows)
    with TemporaryDirectory() as partitions:
        for name, result in run_studies(Path(partitions)):
            result.settings["data"] = {"name": "frame"}
            result.save(directory / f"result_{name}", rows=name == "gate_passed")
            expected["results"][name] = describe_result(result, rows)
    for manifest in sorted(directory.with_name("version_1").glob("*/policy.json")):
        policy = itr.load_policy(manifest.parent)
        expected["version_1_policies"][manifest.parent.name] = describe_policy(policy, rows)
    (directory / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
