"""Fit the named methods on the suite, replace their rows in the stored results, and print the comparison."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from .methods import PEERS, installed, ours
from .scoring import by_study, geometric_means, ratios, score
from .studies import CASES

BENCHMARKS = Path(__file__).parents[1]
RESULTS = BENCHMARKS / "results" / "learners.csv"


def fits(methods, studies, data):
    for name in studies:
        case = CASES[name]
        for seed in range(case.seeds):
            try:
                train, test = case.draw(seed, data)
            except FileNotFoundError:
                print(f"Skipping {name}: its data are not in {data}.")
                break
            for method in methods:
                fit = PEERS.get(method) or partial(ours, method)
                estimated, seconds = fit(train, test, case.randomized, seed)
                keys = {"study": name, "method": method, "seed": seed, "rows": len(train.effect)}
                yield keys | score(estimated, test) | {"seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="*", default=["auto"], help=f"our learners, or {', '.join(PEERS)}")
    parser.add_argument("--studies", nargs="+", default=list(CASES), choices=list(CASES), metavar="STUDY")
    parser.add_argument("--data", type=Path, default=BENCHMARKS.parents[1] / "shared" / "data")
    arguments = parser.parse_args()
    absent = [method for method in arguments.methods if method in PEERS and not installed(method)]
    for peer in absent:
        print(f"Skipping {peer}, which is not installed. Its stored results stay.")
    methods = [method for method in arguments.methods if method not in absent]

    warnings.simplefilter("ignore")
    # A first, untimed fit keeps imports out of the times.
    list(fits([method for method in methods if method != "grf"], ["dense_linear"], arguments.data))
    with threadpool_limits(1):
        new = pd.DataFrame(fits(methods, arguments.studies, arguments.data))
    stored = pd.read_csv(RESULTS, keep_default_na=False)
    results = pd.concat([stored, new]).drop_duplicates(["study", "method", "seed"], keep="last")
    results.sort_values(["study", "method", "seed"]).to_csv(RESULTS, index=False, float_format="%.6g")

    studies = by_study(results)
    for measure in "regret", "rmse", "seconds":
        print(f"\n{measure}\n{studies[measure].dropna(how='all').round(3).to_string()}")
    print(f"\ngeometric means (of regret + 0.01)\n{geometric_means(studies).round(3)}")
    print(f"\nauto\n{ratios(studies, 'auto', list(PEERS)).round(2).to_string()}")


main()
