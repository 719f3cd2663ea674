"""AUPEC with its standard error against CausalML's Qini score and grf's RATE, and all metrics against AUPEC.

Run with `python -m benchmarks.aupec_speed`. Times are the best of several, in processor seconds.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import itrplatform as itr
import itrplatform_metrics
from itrplatform.evaluation.assess import assess
from itrplatform.evaluation.measurer import Measurer
from itrplatform.evaluation.on_arrays import trial_policy, trial_scores

METRICS = (
    "ate", "pav", "gain", "share", "cost", "pape", "papd", "aupec", "qini", "autoc", "gates",
    "heterogeneity", "rank_consistency", "calibration", "moderator", "leaf_effect",
)  # fmt: skip

RESULTS = Path(__file__).parent / "results" / "aupec_speed.csv"
GRF = """
n <- 1e6; set.seed(0); score <- rnorm(n); w <- rbinom(n, 1, 0.5); y <- w * score + rnorm(n)
spent <- system.time(grf::rank_average_treatment_effect.fit(y * (4 * w - 2), score, target = "QINI"))
cat(spent[["user.self"]] + spent[["sys.self"]])
"""


def seconds(work, repeats):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def grf_seconds():
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    done = rscript and subprocess.run([rscript, "-e", GRF], capture_output=True, text=True, check=False)
    if not done or done.returncode:
        print("Skipping grf: set RSCRIPT to an Rscript that has it.")
        return np.nan
    return float(done.stdout)


def contestants(treatment, score, outcome):
    scores = trial_scores(treatment == 1, outcome)

    def engine(**options):
        units = itr.Units(scores)
        measurer = Measurer(units, len(units), itr.VarianceMethod())
        return assess(measurer, [trial_policy("score", units, score)], **options)

    metrics = {name: itr.default_registry().resolve(itr.Metric, name) for name in METRICS}
    budgets = [itr.Budget.of(step / 20) for step in range(1, 11)]
    yield "aupec", partial(itrplatform_metrics.aupec, treatment, score, outcome)
    yield "assess_aupec", partial(engine, metrics=[metrics["aupec"]], budgets=[], curves=False)
    yield "assess_all", partial(engine, metrics=list(metrics.values()), budgets=budgets, curves=False)
    yield "assess_all_and_curve", partial(engine, metrics=list(metrics.values()), budgets=budgets)
    if importlib.util.find_spec("causalml"):
        from causalml.metrics import qini_score

        yield "causalml", partial(qini_score, pd.DataFrame({"y": outcome, "w": treatment, "score": score}))
    else:
        print("Skipping CausalML, which is not installed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-grf", action="store_true", help="it takes a minute")
    rng, rows = np.random.default_rng(0), []
    grf = np.nan if parser.parse_args().without_grf else grf_seconds()
    for units, repeats in ((1_000_000, 7), (10_000_000, 2)):
        treatment, score = rng.integers(2, size=units), rng.standard_normal(units)
        outcome = treatment * score + rng.standard_normal(units)
        for kind, scores in (("half positive", score), ("all positive", np.exp(score))):
            times = {name: seconds(work, repeats) for name, work in contestants(treatment, scores, outcome)}
            rows.append(
                {"rows": units, "scores": kind, **times, "grf": grf if units == 1_000_000 else np.nan}
            )
    table = pd.DataFrame(rows)
    for slower in table.columns.intersection(["causalml", "grf", "assess_all"]):
        table[f"{slower}_over_aupec"] = table[slower] / table.aupec
    table["assess_all_over_assess_aupec"] = table.assess_all / table.assess_aupec
    table.round(4).to_csv(RESULTS, index=False)
    print(table.round(3).T.to_string(header=False))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
