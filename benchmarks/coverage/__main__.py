"""Runs every cell, reruns those under the least coverage once, and writes results/coverage.csv."""

import argparse

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.coverage import RESULTS
from benchmarks.coverage.cells import LEAST_COVERAGE, REPETITIONS, REPETITIONS_OF_A_RERUN, SCENARIOS
from benchmarks.coverage.repeat import coverage

TABLE = RESULTS / "coverage.csv"


def study(name):
    scenario = SCENARIOS[name]
    table = coverage(scenario, REPETITIONS, scenario.cells)
    table["first_coverage"] = table["coverage"]
    low = table.index[table["coverage"] < LEAST_COVERAGE]
    if len(low):
        again = coverage(scenario, REPETITIONS_OF_A_RERUN, [scenario.cells[at] for at in low])
        table.update(again.set_axis(low))
    table.insert(0, "scenario", name)
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help="run only these scenarios of cells.py")
    done = (
        dict(list(pd.read_csv(TABLE, dtype={"part": "Int64"}).groupby("scenario"))) if TABLE.exists() else {}
    )
    names = parser.parse_args().scenarios or list(SCENARIOS)
    tables = Parallel(-1, return_as="generator")(map(delayed(study), names))
    for name, table in zip(names, tables, strict=True):
        done[name] = table
        print(
            f"{name}: least {done[name].coverage.min():.1%}, mean {done[name].coverage.mean():.1%}",
            flush=True,
        )
        table = pd.concat(done[each] for each in SCENARIOS if each in done)
        table.round(4).to_csv(TABLE, index=False)
    print(f"{len(table)} cells: least {table.coverage.min():.1%}, mean {table.coverage.mean():.1%}")


if __name__ == "__main__":
    main()
