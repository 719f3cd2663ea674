"""Coverage, size and power of default runs. `python -m benchmarks.decision LEARNER [SHAPE ...] --studies N`

`--holdout` also runs each study as a 50/50 holdout of twice the units. `--released` records only how often
the verdict personalizes, and is for running with the last release installed. New figures replace old ones.
"""

import argparse
import importlib

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.coverage import RESULTS
from benchmarks.decision.studies import (
    LEARNERS,
    POPULATION,
    SHAPES,
    UNITS,
    generator,
    population,
    run,
    trial,
    true_gains,
)

TABLE = RESULTS / "decision.csv"


def rejects(p_value):
    return p_value is not None and p_value < 0.05


def one_study(shape, name, number, holdout):
    rng = generator(shape, number)
    result, rules = run(trial(shape, rng, UNITS), name)
    if (verdict := result.verdict).withheld:
        return {"withheld": True}
    x, expected = population(shape, rng, POPULATION)
    shipped, *by_fold = (true_gains(rule, x, expected) for rule in rules)
    rows, truth = result.table().query("metric in ('gain', 'pape')"), np.mean(by_fold, axis=0)
    found = {
        "withheld": False,
        "effects differ": rejects(verdict.effects_differ_p),
        "best arm differs": rejects(verdict.best_arm_differs_p),
        "personalize": verdict.personalize,
        "control": verdict.action == "control",
        "bound too high": verdict.lower_bound > shipped[:-1].min() + 1e-9,
        "errors": (rows.estimate - truth).to_numpy(),
        "std_errors": rows.std_error.to_numpy(),
        "covers": np.where(rows.std_error.isna(), np.nan, (rows.ci_low <= truth) & (truth <= rows.ci_high)),
    }
    if holdout:
        halved, _ = run(trial(shape, rng, 2 * UNITS), name, test=0.5)
        found["holdout of twice the units"] = halved.verdict.personalize
    return found


def personalizes(shape, name, number):
    return run(trial(shape, generator(shape, number), UNITS), name)[0].verdict.personalize


def summarize(studies):
    """Shares of the studies; and the least coverage and greatest excess width, over the gains and PAPE."""
    frame = pd.DataFrame(studies)
    given = frame[~frame.withheld]
    errors, std_errors, covers = (np.stack(given.pop(name)) for name in ("errors", "std_errors", "covers"))
    width = np.sqrt(np.mean(np.nan_to_num(std_errors) ** 2, axis=0) / np.mean(errors**2, axis=0))
    figures = {"coverage": np.nanmean(covers, axis=0).min(), "gain's width over need": width[:-1].max()}
    return {"studies": len(given), **figures, **given.drop(columns="withheld").astype(float).mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learner", choices=LEARNERS)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--holdout", action="store_true")
    parser.add_argument("--released", action="store_true")
    asked = parser.parse_args()
    for shape in asked.shapes:
        cell = [(shape, asked.learner, number) for number in range(asked.studies)]
        if asked.released:
            found = Parallel(-1)(delayed(personalizes)(*each) for each in cell)
            record(asked.learner, shape, {"personalize, released": np.mean(found)})
        else:
            found = Parallel(-1)(delayed(one_study)(*each, asked.holdout) for each in cell)
            record(asked.learner, shape, summarize(found))


def record(learner, shape, figures):
    table = pd.read_csv(TABLE, index_col=["learner", "shape"]).sort_index()
    for name, figure in figures.items():
        table.loc[(learner, shape), name] = round(figure, 3)
    print(table.loc[[(learner, shape)]].to_string(), flush=True)
    table.to_csv(TABLE, float_format="%g")


if __name__ == "__main__":
    # Workers can find these functions only under the module's real name.
    importlib.import_module("benchmarks.decision.__main__").main()
