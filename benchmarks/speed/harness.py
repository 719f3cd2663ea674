"""Simulated tables, and a clock that gives each piece of work a process of its own."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import itrplatform as itr

RESULTS = Path(__file__).parents[1] / "results"
FEATURES = [f"x{number}" for number in range(20)]
ROLES = {"treatment": "t", "control": 0, "outcome": "y", "features": FEATURES, "design": "randomized"}
HUNDRED_TREES = {"name": "lightgbm", "trees": 100}


def simulate(rows, seed=0):
    """A two-arm trial with 20 correlated features, built a column at a time to need no second copy."""
    rng = np.random.default_rng(seed)
    shared = 0.3**0.5 * rng.normal(size=rows)
    x = {name: rng.normal(shared, 0.7**0.5) for name in FEATURES}
    treated = rng.integers(2, size=rows)
    effect = 0.5 * x["x0"] + 0.5 * (x["x1"] > 0.5) - 0.1
    outcome = np.sin(x["x2"]) + x["x3"] * x["x4"] / 2 + x["x0"] / 2 + treated * effect + rng.normal(size=rows)
    return pd.DataFrame(x | {"t": treated, "y": outcome}, copy=False)


def study(data, **options):
    return itr.Study(data, **ROLES | options)


def measure(prepare, rows, *arguments, rehearse=False):
    """`prepare(rows, ...)` sets up, untimed, and returns the work. The peak covers the whole process.

    A rehearsal on a small table keeps first-use imports out of the time.
    """
    return _apart(_timed, prepare, rows, arguments, rehearse)


def set_up(prepare, rows):
    _apart(_prepared, prepare, rows)


def _apart(function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lightgbm", "itrplatform.pipeline.api", __name__])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()


def _prepared(prepare, rows):
    prepare(rows)


def _timed(prepare, rows, arguments, rehearse):
    if rehearse:
        prepare(1_000, *arguments)()
    work = prepare(rows, *arguments)
    wall, processor = time.perf_counter(), time.process_time()
    work()
    seconds, cpu_seconds = time.perf_counter() - wall, time.process_time() - processor
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_mb": peak / 1024}


def publish(name, rows):
    table = pd.DataFrame(rows)
    table.to_csv(RESULTS / f"{name}.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="{:.4g}".format))
    return table
