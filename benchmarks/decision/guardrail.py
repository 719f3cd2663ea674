"""An unstable learner's guardrail interval beside a fixed rule's.

`python -m benchmarks.decision.guardrail`
"""

import numpy as np

from benchmarks.decision.studies import UNITS, generator, run, trial
from benchmarks.speed.harness import publish

STUDIES = 30


def ratio(shape, number):
    study = trial(shape, generator(shape, number), UNITS, features=["x0", "x1", "x2"], guardrails=["x9"])
    result, _ = run(study, "tree", metrics=[], baselines={"fixed": lambda rows: (rows.x0 > 0).astype(int)})
    rows = result.table().query("outcome == 'x9' and metric in ('pav', 'gain') and versus != 'fixed'")
    widths = (rows.ci_high - rows.ci_low).groupby([rows.policy == "fixed", rows.metric]).max()
    return (widths[False] / widths[True]).max()


if __name__ == "__main__":
    ratios = {shape: [ratio(shape, each) for each in range(STUDIES)] for shape in ("no effect", "line")}
    publish(
        "guardrail", [{"shape": name, "mean": np.mean(own), "most": max(own)} for name, own in ratios.items()]
    )
