"""Runs a scenario's studies through the public API, and compares their intervals with the true values."""

import warnings

import numpy as np
import pandas as pd

import itrplatform as itr
from benchmarks.combinations.process import Process

LEARNER = {"name": "dr", "model": "linear", "label": "learned"}


def get_options(process):
    options = {"outcome_model": "linear", "n_jobs": 1}
    return options | ({"propensity": "logistic"} if "observational" in process else {})


def compute_true_values(process, policy):
    """Return what `policy` changes from the control, and what it spends, on the target's average unit."""
    units, means = process.population
    rows = np.arange(len(units))
    # A stored spend is a rate, so the population is assigned in batches no larger than the study.
    arm = np.concatenate([policy.assign(units[start : start + 2500]) for start in range(0, len(units), 2500)])
    second_arm = policy.assign(units.assign(arm=arm), stage=1).to_numpy(int) if "stages" in process else 0
    values = {name: matrix[rows, arm, second_arm] for name, matrix in means.items()}
    changes = {name: values[name] - matrix[:, 0, 0] for name, matrix in means.items()}
    by_unit = {
        "gain": units.margin * changes["outcome"] - changes["spend"],
        "guardrail": changes["harm"],
        "spend": values["spend"],
    }
    return {name: np.average(each, weights=process.target_weights) for name, each in by_unit.items()}


def compute_true_effect(process):
    """Return the effect of the last arm, or the last sequence, among the units that are allowed it."""
    units, means = process.population
    outcome = means["outcome"]
    if "stages" in process:
        return np.mean(np.where(units.may_treat, outcome[:, -1, 1], outcome[:, 0, 1]) - outcome[:, 0, 0])
    return np.average(outcome[:, -1, 0] - outcome[:, 0, 0], weights=process.target_weights * units.may_treat)


def list_intervals(process, result, name):
    """Yield the name, row and true value of each quantity. A policy's are those of its deployed form."""
    table = result.table()
    yield "effect", table.query("metric == 'ate' and outcome == 'y'").iloc[-1], compute_true_effect(process)
    true_values = compute_true_values(process, result.policy(name, process.budget))
    rows = table[(table.policy == name) & (table.budget.isna() == (process.budget is None))]
    for quantity, outcome in (("gain", "y"), ("guardrail", "harm")):
        yield (
            quantity,
            rows[(rows.metric == "gain") & (rows.outcome == outcome)].iloc[0],
            true_values[quantity],
        )
    # A known cost has no error beyond the sampling of the features, and none where a budget fixes it.
    if "spent" in process:
        yield "spend", rows[rows.metric == "cost"].iloc[0], true_values["spend"]


def run_studies(switches, seeds):
    """Return a row for each study, rule and quantity. A study without a verdict has no intervals."""
    process = Process(switches)
    null_process = Process(switches, is_null=True)
    options = get_options(process)
    records = []
    with warnings.catch_warnings(action="ignore", category=itr.ItrWarning):
        fixed = itr.fit(process.draw_study(np.random.default_rng(0)), LEARNER, **options)
        metrics = ["ate", "cost"] if process.has_costs else ["ate"]
        options |= {"budgets": process.budget, "metrics": metrics, "tracking": False}
        fixed_option = {"rules" if "stages" in process else "scores": {"fixed": fixed}}
        jobs = {
            "fixed": lambda study: itr.evaluate(study, **fixed_option, **options),
            "learned": lambda study: itr.run(study, LEARNER, repeats=1, **options),
        }
        for seed in seeds:
            for index, (name, job) in enumerate(jobs.items()):
                result = _try_job(job, process, [1, seed])
                records.append((seed, name, "no verdict", result is None, np.nan))
                for quantity, row, true_value in list_intervals(process, result, name) if result else ():
                    is_covered = row.ci_low <= true_value <= row.ci_high
                    records.append(
                        (seed, name, quantity, is_covered, (row.estimate - true_value) / row.std_error)
                    )
                # The two kinds of rule take turns on the studies with no effect.
                if seed % len(jobs) == index:
                    result = _try_job(job, null_process, [2, seed])
                    is_false = result is not None and result.recommendation.action != "control"
                    records.append((seed, "both", "false recommendation", is_false, np.nan))
    return pd.DataFrame(records, columns=["seed", "rule", "quantity", "is_true", "z_score"])


def _try_job(job, process, seed):
    try:
        result = job(process.draw_study(np.random.default_rng(seed)))
    except itr.ItrError:
        return None
    return result if result.recommendation.is_approved else None


def summarize_studies(studies):
    """Return each cell's rate, which for an interval is its coverage, and the moments of its z-scores."""
    return studies.groupby(["rule", "quantity"], as_index=False).agg(
        studies=("is_true", "size"),
        rate=("is_true", "mean"),
        z_mean=("z_score", "mean"),
        z_std=("z_score", "std"),
    )
