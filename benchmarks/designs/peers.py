"""Censored times and spend budgets beside grf, and bandit logs beside plain weighting.

`python -m benchmarks.designs.peers survival|spend|bandit|complier`. All run at their defaults, on one thread.
"""

import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import itrplatform as itr
from benchmarks.decision.trials import STUDIES
from benchmarks.guards import DATA
from benchmarks.learners.methods import RSCRIPT
from benchmarks.speed.harness import publish

NAMES, NEW_UNITS, HORIZON = [f"x{at}" for at in range(10)], 5_000, 1.5
ROLES = {"treatment": "arm", "control": 0, "outcome": "y", "features": NAMES, "design": "randomized"}
LIFETIMES = {
    "proportional": (
        1.0,
        lambda x: 0.5 * x[1],
        lambda x: 0.1 + 0.4 * x[0] - 0.3 * x[2],
        lambda x: 0.5 * x[1],
    ),
    "segment": (
        1.5,
        lambda x: 0.4 * np.abs(x[1]) - 0.3,
        lambda x: np.where(x[0] > 0.3, 0.5, -0.2),
        lambda x: 0 * x[0],
    ),
    "interaction": (
        2.0,
        lambda x: 0.3 * np.sin(2 * x[3]),
        lambda x: 0.5 * np.tanh(x[0] * (x[1] > 0)) - 0.1,
        lambda x: 0.6 * x[0],
    ),
    "early churn": (
        0.7,
        lambda x: 0.3 * x[1:5].sum(axis=0),
        lambda x: 0.6 - 0.6 * x[0] ** 2,
        lambda x: 0.4 * x[2] - 0.5,
    ),
}
"""A Weibull shape; and the logs of the control's time, of the arm's factor on it, and of the follow-up."""
COUPONS = {
    "loyal cost most": (lambda x: 1.2 * x[1] - 1, lambda x: 1.6 * expit(2 * x[0]), lambda x: 4 + 0 * x[0]),
    "percent off": (lambda x: 0.5 * x[1] - 0.5, lambda x: 0.7 + 0.3 * x[2], lambda x: 3 * np.exp(0.5 * x[3])),
    "segment": (
        lambda x: x[1] * (x[4] > 0) - 1.5,
        lambda x: 0.2 + 1.2 * (x[0] > 0.5),
        lambda x: 2 + 4 * ndtr(x[2]),
    ),
}
"""The log odds of a purchase, the coupon's effect on them, and what the coupon costs if it is used."""
MARGIN, BUDGETS = 30.0, (0.1, 0.3)
"""A budget is a part of what a coupon for everyone would cost."""


def table(x, **columns):
    return pd.DataFrame(dict(zip(NAMES, x, strict=True)) | columns)


def side_by_side(rows, new, task, **options):
    """Our policy and its processor seconds; then grf's predictions and seconds."""
    start = time.process_time()
    policy = itr.fit(itr.Study(rows, **ROLES, **options), n_jobs=1)
    seconds = time.process_time() - start
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder, "train.csv"), index=False)
        table(new).to_csv(Path(folder, "test.csv"), index=False)
        printed = subprocess.check_output([RSCRIPT, Path(__file__).with_name("grf.R"), folder, str(task)])
    numbers = np.array(printed.split(), float)
    return policy, seconds, numbers[1:].reshape(-1, NEW_UNITS), numbers[0]


def survival():
    for (name, (shape, level, effect, followed)), units, seed in product(
        LIFETIMES.items(), (2_000, 5_000), (0, 1)
    ):
        rng = np.random.default_rng([seed, units])
        x, new, arm = (
            rng.standard_normal((10, units)),
            rng.standard_normal((10, NEW_UNITS)),
            rng.integers(2, size=units),
        )
        event = np.exp(level(x) + arm * effect(x)) * rng.weibull(shape, units)
        lost = 3 * np.exp(followed(x)) * rng.exponential(size=units)
        rows = table(x, arm=arm, y=np.minimum(event, lost), event=1 * (event <= lost))
        grid = (np.arange(300)[:, None] + 0.5) * HORIZON / 300
        control, treated = (
            HORIZON * np.exp(-((grid / np.exp(level(new) + each * effect(new))) ** shape)).mean(axis=0)
            for each in (0, 1)
        )
        policy, seconds, (theirs,), their_seconds = side_by_side(
            rows, new, HORIZON, event="event", horizon=HORIZON
        )
        true = treated - control
        regret, grf_regret = (
            (true.clip(0).mean() - np.mean(true * rule)) / (true.clip(0).mean() - max(true.mean(), 0))
            for rule in (policy.assign(table(new)), theirs > 0)
        )
        yield {"study": name, "units": units, "seed": seed, "regret": regret, "grf regret": grf_regret,
               "seconds": seconds, "grf seconds": their_seconds}  # fmt: skip


def spend():
    """Both rankings are followed until they have truly spent the budget, or predict no more gain."""
    for (name, (level, effect, price)), units, seed in product(COUPONS.items(), (2_000, 8_000), (0, 1)):
        rng = np.random.default_rng([seed, units])
        x, new, arm = (
            rng.standard_normal((10, units)),
            rng.standard_normal((10, NEW_UNITS)),
            rng.integers(2, size=units),
        )
        bought = 1 * (rng.random(units) < expit(level(x) + arm * effect(x)))
        rows = table(x, arm=arm, y=bought, spent=arm * bought * price(x))
        policy, _, (their_effect, their_cost), _ = side_by_side(
            rows, new, "spend", spent="spent", value=MARGIN
        )
        buys = expit(level(new) + effect(new))
        cost, ours = buys * price(new), policy.decider().net_gains(table(new))
        net = MARGIN * (buys - expit(level(new))) - cost
        returns = {
            "value": ours.net[:, 1] / ours.costs[:, 1],
            "grf value": MARGIN * their_effect / np.maximum(their_cost, 1e-9) - 1,
            "best value": net / cost,
        }
        for budget in BUDGETS:
            found = {"study": name, "units": units, "seed": seed, "budget": budget}
            for column, ratio in returns.items():
                order = np.argsort(-ratio)[: np.count_nonzero(ratio > 0)]
                found[column] = net[order][cost[order].cumsum() <= budget * cost.sum()].sum() / NEW_UNITS
            yield found


def bandit(studies=200):
    rules = {
        "by x1": lambda rows: 1 * (rows.x1 > 0),
        "by x3": lambda rows: 1 * (rows.x3 > 0),
        "control": lambda rows: 0 * (rows.x1 > 0),
    }
    for arms, effect in ((2, 1.0), (2, 0.0), (3, 0.3)):
        errors, world = [], itr.datasets.bandit(200, arms=arms, effect=effect)
        truths = {name: world.value(rule) for name, rule in rules.items()}
        for seed in range(5_000, 5_000 + studies):
            logs = itr.datasets.bandit(3_000, seed, arms=arms, effect=effect)
            found = itr.evaluate(logs.study(), rules=rules, metrics=[], tracking=False, n_jobs=1).table()
            ours, rows = found.query("metric == 'pav'").set_index("policy").estimate, logs.frame
            for name, rule in rules.items():
                weighted = np.mean((rule(rows) == rows.treated) * rows.y / rows.probability)
                errors.append((name, (ours[name] - truths[name]) ** 2, (weighted - truths[name]) ** 2))
        for name, own in (
            pd.DataFrame(errors, columns=["rule", "squared error", "weighting"])
            .groupby("rule")
            .mean()
            .iterrows()
        ):
            yield {"arms": arms, "effect": effect, "rule": name, **own}


def complier():
    """The effect of joining a 401(k) plan, each with its own models."""
    import doubleml

    rows, features = (
        pd.read_stata(DATA / "sipp1991.dta").astype(float),
        STUDIES["sipp1991.dta"]["features"].split(),
    )
    roles = {
        "treatment": "e401",
        "control": 0,
        "outcome": "net_tfa",
        "received": "p401",
        "features": features,
    }
    ours = itr.evaluate(itr.Study(rows, design="observational", **roles), tracking=False).table()
    yield {
        "by": "itrplatform",
        **ours.query("metric == 'complier_effect'")[["estimate", "std_error"]].iloc[0],
    }
    forest = {"min_samples_leaf": 7, "max_depth": 7, "max_features": 3, "random_state": 0}
    theirs = doubleml.DoubleMLIIVM(
        doubleml.DoubleMLData(rows, "net_tfa", "p401", features, "e401"),
        RandomForestRegressor(**forest),
        RandomForestClassifier(**forest),
        RandomForestClassifier(**forest),
        subgroups={"always_takers": False, "never_takers": True},
        draw_sample_splitting=False,
    )
    theirs.set_sample_splitting(list(KFold(5, shuffle=True, random_state=0).split(rows))).fit()
    yield {"by": "DoubleML", "estimate": theirs.coef.item(), "std_error": theirs.se.item()}


if __name__ == "__main__":
    with threadpool_limits(1):
        tasks = {task.__name__: task for task in (survival, spend, bandit, complier)}
        for name in sys.argv[1:]:
            publish(f"designs_{name}", list(tasks[name]()))
