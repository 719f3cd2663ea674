"""The first rendering of a report in a process, with its imports. `python -m benchmarks.speed.report`"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import itrplatform as itr
from benchmarks.speed.harness import FEATURES, measure, publish, simulate, study

QUICK = {"outcome_model": "linear", "folds": 2, "tracking": False}
LEARNERS = [{"name": name, "model": "linear"} for name in ("dr", "t", "r")]


def results():
    yield "3 learners, 2 arms, 1 budget", itr.run(study(simulate(5_000)), LEARNERS, budgets=[0.2], **QUICK)
    yield "3 learners, 2 stages", itr.run(itr.datasets.pham(2_000).study(), LEARNERS, **QUICK)
    frame = simulate(2_000).assign(t=np.arange(2_000) % 10)
    scores = {name: np.outer(frame[name], np.linspace(-1, 1, 9)) for name in FEATURES[:14]}
    budgets = np.arange(1, 9) / 10
    yield "14 scores, 10 arms, 8 budgets", itr.evaluate(study(frame), scores=scores, budgets=budgets, **QUICK)


def prepare(folder):
    result = itr.load_result(folder)
    return lambda: result.report(folder / "report.html")


if __name__ == "__main__":
    rows = []
    for name, result in results():
        with TemporaryDirectory() as scratch:
            result.save(folder := Path(scratch))
            timing = measure(prepare, folder)
            rows.append(
                {"study": name, **timing, "kilobytes": (folder / "report.html").stat().st_size / 1000}
            )
    publish("report", rows)
