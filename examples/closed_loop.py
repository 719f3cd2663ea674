"""Once round the loop: a Delta table, a run, a gate, a served policy that explores, and its challenger.

The customers are simulated, and `local_stack.py` stands in for the company's services.
"""

import json
import os

import numpy as np
import pandas as pd
import requests
from deltalake import write_deltalake
from local_stack import company, model_server

import itrplatform as itr

CHAMPION = "models:/coupons@champion"
PROMOTE = {"experiment": "coupons", "register": "coupons", "alias": "champion"}
ROLES = {"id": "customer", "treatment": "arm", "control": "none", "outcome": "spend", "design": "randomized"}
LEARNING = {"learners": "dr", "folds": 3, "repeats": 1}
rng = np.random.default_rng(0)


def customers(month, count=6_000):
    ids = month * count + np.arange(count)
    return pd.DataFrame({"customer": ids, "basket": rng.gamma(4, 10, count), "visits": rng.poisson(3, count)})


def with_spend(rows):
    """The coupon helps with small baskets and rare visitors."""
    effect = (40 - rows.basket) / 8 + 2 * (3 - rows.visits)
    return rows.assign(spend=rows.basket + (rows.arm == "coupon") * effect + rng.normal(0, 8, len(rows)))


def main(folder):
    # January: a plain experiment. Nobody has thought of `visits` yet.
    january = customers(0).assign(arm=rng.choice(["none", "coupon"], 6_000))
    write_deltalake("s3://lake/experiment", with_spend(january))
    first = itr.run(
        itr.Study("s3://lake/experiment", features=["basket"], **ROLES),
        **LEARNING,
        gate=True,
        tracking=PROMOTE,
    )
    print(first.gate, *first.notes)

    # February: the champion is served, and a fifth of the customers get a random arm.
    february = customers(1)
    with model_server(CHAMPION, os.environ["MLFLOW_TRACKING_URI"], folder) as server:
        request = {
            "dataframe_records": json.loads(february.to_json(orient="records")),
            "params": {"explore": 0.2},
        }
        answers = pd.DataFrame(
            requests.post(f"{server.url}/invocations", json=request, timeout=60).json()["predictions"]
        )
    write_deltalake("s3://lake/answers", february.join(answers))

    # March: the outcomes are in, and the logged probabilities make February an experiment.
    write_deltalake(
        "s3://lake/answers", with_spend(february.join(answers)), mode="overwrite", schema_mode="overwrite"
    )
    rollout = itr.Study(
        "s3://lake/answers", features=["basket", "visits"], probabilities="probability", **ROLES
    )
    monitored = itr.evaluate(rollout, rules={"champion": CHAMPION}, tracking={"experiment": "coupons"})
    print(monitored.verdict)

    champion, march = itr.load_policy(CHAMPION), customers(2)
    as_before, in_cents = champion.check(march), champion.check(march.assign(basket=100 * march.basket))
    print(as_before, in_cents, sep="\n")

    second = itr.run(rollout, **LEARNING, gate={"versus": CHAMPION}, tracking=PROMOTE)
    second.save("s3://lake/results/march")
    print(second.gate, *second.notes)
    return first, answers, monitored, as_before, in_cents, second


if __name__ == "__main__":
    with company() as scratch:
        main(scratch)
