"""Small simulated studies with the awkward parts that a saved or served policy must keep."""

import threading

import numpy as np
import pandas as pd

import itrplatform as itr

LINEAR = {"name": "dr", "model": "linear"}
QUICK = {"outcome_model": "linear", "n_jobs": 1}
HOSTILE_ARMS = ("a'b", "<script>", "=1+1", "50% (new)")


def customers(n=600, seed=0, arms=("none", "mail")):
    """Every kind of feature, each with gaps and each with a say in the best arm."""
    random = np.random.default_rng(seed)
    spend, days = random.normal(size=n), random.integers(0, 700, n)
    zone, member = random.choice(["01", "1", "zone_of_ada"], n), random.random(n) < 0.5
    arm = random.integers(len(arms), size=n)
    effect = spend + 2 * (zone == "01") - (days - 350) / 200 - member
    frame = pd.DataFrame({
        "spend": spend,
        "zone": pd.Categorical(zone),
        "member": pd.array(member, "boolean"),
        "joined": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D"),
    })  # fmt: skip
    return frame.mask(random.random(frame.shape) < 0.1).assign(
        customer=[f"customer-{seed}-{number}" for number in range(n)],
        offer=[arms[position] for position in arm],
        sales=(arm > 0) * (-1.0) ** (arm + 1) * effect + random.normal(0, 0.5, n),
    )


def study_of(frame, control="none", **options):
    roles = {"treatment": "offer", "outcome": "sales", "features": ["spend", "zone", "member", "joined"]}
    return itr.Study(frame, control=control, design="randomized", **roles | {"id": "customer"} | options)


def patients(n=600, seed=0):
    """Two stages, the second only for some."""
    random = np.random.default_rng(seed)
    age, first, second = random.normal(size=n), random.integers(2, size=n), random.integers(2, size=n)
    response = random.normal(size=n)
    unwell = response < 0.8
    return pd.DataFrame({
        "age": age, "first": first, "response": response, "unwell": unwell,
        "second": pd.Series(second, dtype="Int64").where(unwell),
        "health": first * age + unwell * second * (response + first) + random.normal(0, 0.3, n),
    })  # fmt: skip


def staged_study_of(frame):
    stages = [
        itr.Stage(treatment="first", control=0, features=["age"]),
        itr.Stage(treatment="second", control=0, features=["response"], eligible="unwell"),
    ]
    return itr.Study(frame, stages=stages, outcome="health", design="randomized")


class Homemade(itr.Learner):
    lock: bool = False

    def fit(self, decision, seed):
        class Rule:
            def effects(self, values):
                return (values[:, 0] > 0) - 0.5

        rule = Rule()
        rule.lock = threading.Lock() if self.lock else None
        return rule
