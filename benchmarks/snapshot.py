"""Compare the tables, verdicts and assignments of a range of studies with those of commit 63e5c0b.

    python -m benchmarks.snapshot

`results/snapshot.json.gz` was written by that commit, and is never regenerated. `EXPECTED_CHANGES` lists the
values that have changed on purpose. The exit code is 1 if any other value differs.
"""

import gzip
import json
import sys
import warnings
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import itrplatform as itr
import itrplatform_metrics
from benchmarks.regimes.worlds import with_dropout

DR, T = ({"name": name, "model": "linear"} for name in ("dr", "t"))
QUICK = {"outcome_model": "linear", "tracking": False}
SNAPSHOT = Path(__file__).parent / "results" / "snapshot.json.gz"
_SELECTION = "The winner's gain is adjusted for selection."
_SUPPORT = "A bound at a small budget allows for an arm with fewer units than expected."
_FLOOR = "The variance floor for few events is quasi-Poisson."
_EXPLORATION = "Exploration stays within a stored budget."
EXPECTED_CHANGES = {
    "*: verdict/gain": _SELECTION,
    "*: impact/gain": _SELECTION,
    "*: impact/ci_low": _SELECTION,
    "*: impact/outcome": _SELECTION,
    "*: impact/lift": "There is no lift for a control mean near 0. Otherwise it follows the adjusted gain.",
    "three learners: verdict/lower_bound": _SUPPORT,
    "neyman: verdict/lower_bound": _SUPPORT,
    "dropout: *": "The weights for missing outcomes are stabilized, and each arm has its own model of them.",
    "weights: table/*": "Predictions use the rest of the stratum, and the rare guardrail has a new floor.",
    "holdout: *": _FLOOR,
    "observed partitions: *": _FLOOR,
    "evaluate: earlier exploring/*": _EXPLORATION,
    "stored budget, exploring/*": _EXPLORATION,
    "partitions: checks/*value": "The sample ratio is that of all partitions, and not of the training rows.",
}
"""The reason for each intended change, by a pattern of the table's name and the column."""


def customers(units=1500, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(units, 3)), columns=["x", "z", "u"])
    rows = rows.assign(
        id=np.arange(units), region=rng.choice(["north", "south", "west"], units),
        shop=rng.integers(40, size=units), arm=rng.choice(["none", "mail", "call"], units),
        w=rng.uniform(0.5, 2, units), fee=rng.uniform(0, 0.4, units), may_call=rng.random(units) < 0.8,
        fold=np.arange(units) % 3, rare=rng.random(units) < 0.03,
    )  # fmt: skip
    effect = (rows.arm == "mail") * (0.2 + rows.x) + (rows.arm == "call") * (rows.region == "west")
    rows["y"] = rows.z + effect + rng.normal(size=units)
    return rows.assign(gappy=rows.y.mask(rng.random(units) < 0.15), chose=rows.u + rng.normal(size=units) > 0)


def study(data=None, **options):
    roles = {"treatment": "arm", "control": "none", "outcome": "y", "design": "randomized"}
    return itr.Study(
        customers() if data is None else data, **roles | {"features": ["x", "z", "region"]} | options
    )


def results(folder):
    two, priced = {"arms": ["mail"]}, {"costs": {"mail": "fee", "call": 0.3}, "value": 2}
    spend, metrics = [0.2, {"spend": 60}], ["pape", "matching_loss", "regime_gain"]
    yield "default", itr.run(study(**two), tracking=False)
    yield "three learners", itr.run(study(id="id", **priced), [DR, T, "policy_tree"], budgets=spend, **QUICK)
    design = {
        "strata": "region",
        "weights": "w",
        "allowed": {"call": "may_call"},
        "guardrails": ["u", "rare"],
    }
    yield "weights", itr.run(study(**design), DR, budgets=0.3, baselines={"all": "mail"}, folds=3, **QUICK)
    yield "clusters", itr.run(study(cluster="shop", minimize=True), DR, metrics=metrics, **QUICK)
    yield "holdout", itr.run(study(outcome="rare"), DR, test=0.4, method="weighting", **QUICK)
    yield "dropout", itr.run(study(outcome="gappy", missing="weight"), DR, train_rows=700, **QUICK)
    chosen = study(treatment="chose", control=False, design="observational", confounders=["u"])
    yield "observational", itr.run(chosen, ["r", DR], propensity="logistic", folds="fold", **QUICK)
    yield "neyman", itr.run(study(**two), [DR, T], budgets=0.2, inference="neyman", **QUICK)
    earlier = itr.fit(
        study(customers(seed=1), id="id", **two), "policy_tree", budget=0.15, outcome_model="linear"
    )
    fixed = {
        "scores": {"x": "x", "earlier": earlier},
        "rules": {"rule": lambda rows: rows.x > 0},
        "budgets": 0.3,
    }
    yield "evaluate", itr.evaluate(study(id="id", **two), **fixed, **QUICK)
    yield "no features", itr.evaluate(study(features=[], **two), scores="x", **QUICK)
    for number in range(3):
        customers(3000, 2 + number).to_parquet(folder / f"{number}.parquet")
    yield "partitions", itr.run(study(folder, **priced), DR, train_rows=1500, budgets=0.2, **QUICK)
    chosen = study(
        folder, treatment="chose", control=False, design="observational", confounders=["u"], outcome="rare"
    )
    yield (
        "observed partitions",
        itr.evaluate(chosen, scores="x", train_rows=2000, propensity="logistic", **QUICK),
    )
    honours = itr.datasets.honours(1500)
    staged = {"regime": "both", "baselines": {"never": ["regular"] * 2}, "propensity": "logistic"}
    yield "regimes", itr.run(honours.study(), [DR, T], **staged, **QUICK)
    yield "regimes with dropout", itr.run(with_dropout(honours, 0), DR, **staged, **QUICK)
    pham = itr.datasets.pham(1000)
    stages = [{**stage, "costs": {1: 0.1}} for stage in pham.options["stages"]]
    yield "priced regimes", itr.run(pham.study(stages=stages, value=1), DR, method="weighting", **QUICK)


def figures(folder):
    new = customers(400, 9)
    for name, result in results(folder):
        verdicts = pd.DataFrame([each.model_dump() for each in (result.verdict, *result.verdict.by_budget)])
        yield (
            f"{name}: verdict",
            verdicts[["personalize", "action", "policy", "arm", "gain", "lower_bound", "upper_bound"]],
        )
        versions = {learner: policy.version for learner, policy in result.policies.items()}
        if result.policies and not result.verdict.withheld and name != "evaluate":
            versions["(recommended)"] = result.policy().version
        yield f"{name}: versions", pd.DataFrame(versions.items(), columns=["policy", "version"])
        for part in ("table", "curve", "importance", "profile", "impact"):
            yield f"{name}: {part}", getattr(result, part)()
        yield f"{name}: checks", result.diagnostics.checks
        if "partitions" not in name:
            yield f"{name}: held out", result.held_out()
        for learner, policy in result.policies.items():
            if "regimes" in name:
                rows = (itr.datasets.pham if "priced" in name else itr.datasets.honours)(300, 5).frame
                yield (
                    f"{name}: {learner}",
                    pd.concat([policy.assign(rows, stage=at) for at in (0, 1)], axis=1),
                )
                continue
            arms = [
                policy.assign(new),
                policy.assign(new, budget=0.1),
                result.policy(learner, 0.2).assign(new),
            ]
            yield f"{name}: {learner}", pd.concat(arms, axis=1)
            yield f"{name}: {learner} exploring", policy.assign(new, explore=0.2, seed=3, details=True)
        if name == "regimes":
            yield "kernel variance", result.effect_variance(itr.datasets.honours(20, 5).frame, "dr")
    policy = itr.fit(study(id="id"), DR, budget=0.2, outcome_model="linear")
    yield "fit", policy.effects(new).assign(arm=policy.assign(new))
    yield "stored budget, exploring", policy.assign(new, explore=0.1, details=True)
    yield "hard cap, exploring", policy.assign(new, budget=0.3, explore=0.1, details=True)
    itr.assign_partitions(policy, folder, folder.with_name("arms"), budget=0.1)
    yield "assigned partitions", pd.read_parquet(folder.with_name("arms"))[["assigned_arm"]]
    for regime in (["honours"] * 2, {"learner": DR}):
        quick = {"model": "linear", "propensity": "logistic", "outcome_model": "linear"}
        effect = itr.regime_effect(itr.datasets.honours(1000).study(), regime, ["regular"] * 2, **quick)
        numbers = {
            "average": effect.average.value,
            "error": effect.average.std_error,
            "loss": effect.matching_loss,
        }
        yield f"effect of {regime}", effect.held_out().assign(**numbers)
    for units in (500, 150_000):
        rows = customers(units)
        arrays = rows.arm == "mail", rows.x.round(3), rows.y
        estimates = [itrplatform_metrics.aupec(*arrays), itrplatform_metrics.pape(*arrays, 0.2)]
        yield f"arrays of {units}", pd.DataFrame([(each.value, each.std_error) for each in estimates])


def compute_snapshot():
    """Return every table as JSON values, by table name and column."""
    with TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        Path(directory, "rows").mkdir()
        return {name: to_columns(table) for name, table in figures(Path(directory, "rows"))}


def to_columns(table):
    columns = {}
    for index, (name, column) in enumerate(table.items()):
        key = f"{name} {index}" if str(name) in columns else str(name)
        columns[key] = column.astype(object).where(column.notna(), None).tolist()
    return json.loads(json.dumps(columns, default=np.generic.item))


def is_close(actual, expected):
    if isinstance(actual, float) and isinstance(expected, float):
        return bool(np.isclose(actual, expected, rtol=1e-6, atol=1e-9))
    return actual == expected


def find_changes(actual, expected):
    """Yield `table/column` for each column of `expected` that differs in `actual`."""
    for name, columns in expected.items():
        for column, expected_values in columns.items():
            values = actual[name][column]
            if len(values) != len(expected_values) or not all(map(is_close, values, expected_values)):
                yield f"{name}/{column}"


def main():
    expected = json.loads(gzip.decompress(SNAPSHOT.read_bytes()))
    unexpected_count = 0
    changes = list(find_changes(compute_snapshot(), expected))
    for change in changes:
        reasons = [reason for pattern, reason in EXPECTED_CHANGES.items() if fnmatch(change, pattern)]
        print(f"{change}: {reasons[0] if reasons else 'UNEXPECTED'}")
        if not reasons:
            unexpected_count += 1
    column_count = sum(map(len, expected.values()))
    print(f"{len(changes)} of {column_count} columns changed, {unexpected_count} unexpectedly.")
    return 1 if unexpected_count else 0


if __name__ == "__main__":
    sys.exit(main())
