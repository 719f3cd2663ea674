"""The variance of cross-validated PAPE under the default inference, over that under Imai and Li's formulas.

Run with `python -m benchmarks.coverage.narrowness`.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import itrplatform as itr
from benchmarks.coverage import RESULTS
from benchmarks.coverage.parts import LEARNERS
from benchmarks.coverage.repeat import cross_validate, findings_of, true_values
from benchmarks.coverage.worlds import World

REPETITIONS = 400
WORLDS = {"none": World(1000, 0.0), "weak": World(1000, 0.15), "strong": World(1000, 0.5)}
INFERENCES = ("influence", "neyman")
TRIALS = {
    "star.csv": {
        "treatment": "treatment", "control": 0, "outcome": "g3tlangss",
        "features": "gender race birthmonth birthyear SCHLURBN GRDRANGE GKENRMNT GKFRLNCH GKBUSED GKWHITE",
    },
    "actg175.csv": {
        "treatment": "arms", "control": 0, "arms": [0, 1], "outcome": "cd420",
        "features": "age wtkg hemo homo drugs karnof oprior z30 preanti race gender str2 symptom cd40 cd80",
    },
    "hillstrom.csv.gz": {
        "treatment": "segment", "control": "No E-Mail", "arms": ["No E-Mail", "Womens E-Mail"],
        "outcome": "visit", "features": "recency history mens womens zip_code newbie channel",
    },
}  # fmt: skip


def compare(study, rows, part):
    for name, own in rows.groupby(part):
        variance = (own.std_error**2).groupby(own.inference).mean()
        coverage = own.covers.groupby(own.inference).mean().add_suffix("_coverage") if "covers" in own else {}
        yield {
            "study": study,
            "case": name,
            "variance_ratio": variance.influence / variance.neyman,
            **coverage,
        }


def simulated(name, seed):
    tables, learners = [], {each: LEARNERS[each] for each in ("ridge", "tree")}
    for number in range(REPETITIONS):
        rng = np.random.default_rng([seed, number])
        policies, learned = cross_validate(WORLDS[name], rng, learners)
        truth = true_values(WORLDS[name], rng, learned)
        truths = [truth[each, "pape", None, None] for each in learners]
        tables += [
            findings_of(policies, ["pape"], inference=each).table.assign(truth=truths, inference=each)
            for each in INFERENCES
        ]
    rows = pd.concat(tables, ignore_index=True).dropna(subset="std_error")
    # Imai and Li estimate a learner's mean over samples, and the default what the fitted rules are worth.
    truth = rows.truth.where(rows.inference == "influence", rows.groupby("policy").truth.transform("mean"))
    rows["covers"] = truth.between(rows.ci_low, rows.ci_high)
    return compare(f"simulated, {name} heterogeneity", rows, "policy")


def real(path, roles):
    study = itr.Study(path, design="randomized", **roles | {"features": roles["features"].split()})
    learner = {"name": "dr", "model": "linear"}
    run = partial(itr.run, study, [learner], budgets=0.2, metrics=["pape"], repeats=1, tracking=False)
    rows = pd.concat(
        run(inference=each).table().query("metric == 'pape'").assign(inference=each) for each in INFERENCES
    )
    rows["case"] = np.where(rows.budget.isna(), "no budget", "budget 0.2")
    return compare(path.name, rows.reset_index(), "case")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[3] / "shared" / "data")
    folder = parser.parse_args().data
    rows = [row for seed, name in enumerate(WORLDS, start=201) for row in simulated(name, seed)]
    for file, roles in TRIALS.items():
        if (folder / file).exists():
            rows += real(folder / file, roles)
        else:
            print(f"Skipping {file}, which is not in {folder}.")
    table = pd.DataFrame(rows).round(3)
    table.to_csv(RESULTS / "narrowness.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
