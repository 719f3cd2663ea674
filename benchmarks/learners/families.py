"""Studies put together from covariates, a random shape of effect and a kind of outcome.

Most shapes do not suit splines. Each seed draws a new one.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from benchmarks.decision.trials import STUDIES

REAL = {
    "pensions": ("sipp1991.dta", pd.read_stata),
    "shoppers": ("hillstrom.csv.gz", pd.read_csv),
    "pupils": ("star.csv", pd.read_csv),
    "voters": ("ggl2008_social_pressure.csv.gz", pd.read_csv),
}


def covariates(source, rng, rows, folder):
    if source in REAL:
        file, read = REAL[source]
        table = read(folder / file)[STUDIES[file]["features"].split()].dropna()
        return table.sample(rows, replace=True, random_state=rng).reset_index(drop=True)
    kind, width = source.split()
    x = rng.normal(size=(rows, int(width)))
    if kind != "independent":
        x += rng.normal(size=(rows, 3)) @ rng.normal(0, 0.55, (3, int(width)))
    if kind == "skewed":
        x[:, ::3], x[:, 1::4] = np.exp(0.7 * x[:, ::3]), x[:, 1::4] > 0.3
    return pd.DataFrame(x).add_prefix("x")


def standard(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def scores(features):
    """Each column as a normal score, so that a shape means the same on any covariates."""
    return standard(ndtri(((features.rank() - 0.5) / len(features)).to_numpy(float)))


def some(rng, z, count):
    return z[:, rng.choice(z.shape[1], min(count, z.shape[1]), replace=False)]


def index(rng, z, count):
    x = some(rng, z, count)
    return standard(x @ (rng.choice([-1, 1], x.shape[1]) * rng.uniform(0.5, 1, x.shape[1])))


def tree(rng, z, depth=4):
    x = some(rng, z, 6)

    def grow(rows, left):
        column = x[:, rng.integers(x.shape[1])]
        if not left or rows.sum() < len(z) / 25:
            return rng.normal()
        low = column <= np.quantile(column[rows], rng.uniform(0.25, 0.75))
        return np.where(low, grow(rows & low, left - 1), grow(rows & ~low, left - 1))

    return grow(np.ones(len(z), bool), depth)


def waves(rng, z, count=4, frequency=0.7):
    """A draw from a Gaussian process."""
    x = some(rng, z, count)
    return np.cos(x @ rng.normal(0, frequency, (x.shape[1], 40)) + rng.uniform(0, 7, 40)) @ rng.normal(
        size=40
    )


def bump(rng, z):
    x = some(rng, z, 3)
    return np.exp(-((x - rng.normal(0, 0.4, 3)) ** 2).sum(axis=1) / 2.5)


def network(rng, z):
    x = some(rng, z, 6)
    for width in 8, 4:
        x = np.maximum(standard(x @ rng.normal(size=(x.shape[1], width))) + rng.normal(0, 0.5, width), 0)
    return x @ rng.normal(size=4)


def personas(rng, z):
    x = some(rng, z, 5)
    centres = x[rng.choice(len(x), 7)]
    return rng.normal(size=7)[((x[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)]


def additive(rng, z):
    return sum(rng.uniform(0.4, 1) * standard(waves(rng, z, 1, 1.0)) for _ in range(4))


SHAPES = {
    "oblique step": lambda rng, z, _: 1.0 * (index(rng, z, 4) > rng.uniform(-0.5, 0.5)),
    "ridge": lambda rng, z, _: np.sin(1.5 * index(rng, z, 3) + rng.uniform(0, 7)),
    "tree": lambda rng, z, _: tree(rng, z),
    "waves": lambda rng, z, _: waves(rng, z),
    "bump": lambda rng, z, _: bump(rng, z),
    "risk": lambda rng, z, baseline: baseline + 0.3 * index(rng, z, 1),
    "many lines": lambda rng, z, _: index(rng, z, 12),
    "additive": lambda rng, z, _: additive(rng, z),
    "one step": lambda rng, z, _: 1.0 * (index(rng, z, 1) > rng.uniform(-0.5, 0.5)),
    # These are only in studies that were set aside.
    "network": lambda rng, z, _: network(rng, z),
    "personas": lambda rng, z, _: personas(rng, z),
    "wedge": lambda rng, z, _: np.minimum(index(rng, z, 3), index(rng, z, 3)),
    "saddle": lambda rng, z, _: np.tanh(index(rng, z, 2) * index(rng, z, 2)),
    "persuadable": lambda rng, z, baseline: np.exp(-(baseline**2)) + 0.15 * index(rng, z, 2),
    "forest": lambda rng, z, _: sum(tree(rng, z, 2) for _ in range(5)),
}


def draw(source, shape, outcome, strength, confounded, rng, rows, folder):
    """Features, arm, outcome and effect. `strength` is the effect's spread on the outcome's link scale."""
    features = covariates(source, rng, rows, folder)
    z = scores(features)
    baseline = standard(index(rng, z, 5) + 0.6 * standard(waves(rng, z, 3)) + 0.4 * standard(tree(rng, z, 2)))
    shift = strength * (standard(SHAPES[shape](rng, z, baseline)) + rng.uniform(-0.3, 0.3))
    chance = 0.1 + 0.8 * expit(baseline + 0.7 * index(rng, z, 2)) if confounded else 0.5
    treated = 1 * (rng.random(rows) < chance)
    link = baseline + np.array([[0], [1]]) * shift
    means = {
        "normal": link,
        "binary": expit(link - 1.2),
        "count": np.exp(0.6 * link),
        "wealth": np.exp(0.8 * link),
        "spend": expit(link - 1) * np.exp(0.5 * baseline),
    }[outcome]
    own = means[treated, np.arange(rows)]
    observed = {
        "normal": lambda: rng.normal(own),
        "binary": lambda: 1.0 * (rng.random(rows) < own),
        "count": lambda: 1.0 * rng.negative_binomial(3, 3 / (3 + own)),
        "wealth": lambda: own * rng.lognormal(-0.32, 0.8, rows),
        "spend": lambda: (
            (rng.random(rows) < own / np.exp(0.5 * baseline)) * rng.lognormal(0.5 * baseline - 0.18, 0.6)
        ),
    }[outcome]()
    return features, treated, observed, means[1] - means[0]


# Covariates, shape, outcome, rows, strength, and whether it is confounded.
TUNING = [
    ("correlated 20", "oblique step", "normal", 5_000, 0.4, False),
    ("independent 10", "ridge", "normal", 3_000, 0.5, False),
    ("correlated 12", "tree", "normal", 6_000, 0.5, False),
    ("skewed 15", "waves", "normal", 4_000, 0.5, True),
    ("correlated 8", "bump", "binary", 10_000, 0.7, False),
    ("correlated 20", "risk", "normal", 2_000, 0.25, False),
    ("correlated 30", "many lines", "normal", 3_000, 0.3, False),
    ("skewed 12", "additive", "count", 5_000, 0.5, False),
    ("independent 15", "one step", "normal", 1_000, 0.4, False),
    ("pensions", "tree", "wealth", 8_000, 0.4, True),
    ("pensions", "risk", "normal", 3_000, 0.3, True),
    ("pensions", "waves", "spend", 10_000, 0.7, False),
    ("shoppers", "oblique step", "binary", 20_000, 0.3, False),
    ("shoppers", "additive", "wealth", 6_000, 0.25, False),
    ("shoppers", "tree", "normal", 1_500, 0.4, False),
    ("correlated 20", "waves", "normal", 50_000, 0.15, False),
]
SET_ASIDE = [
    ("correlated 20", "network", "normal", 5_000, 0.45, False),
    ("correlated 10", "personas", "normal", 4_000, 0.5, True),
    ("independent 12", "wedge", "binary", 8_000, 0.6, False),
    ("skewed 10", "saddle", "normal", 4_000, 0.45, False),
    ("correlated 15", "persuadable", "normal", 3_000, 0.35, False),
    ("skewed 25", "forest", "wealth", 8_000, 0.4, False),
    ("pupils", "network", "normal", 1_500, 0.45, False),
    ("pupils", "wedge", "count", 3_000, 0.5, True),
    ("voters", "personas", "binary", 15_000, 0.45, False),
    ("voters", "forest", "normal", 2_500, 0.35, True),
    ("voters", "persuadable", "spend", 12_000, 0.6, False),
    ("pensions", "saddle", "wealth", 6_000, 0.4, True),
    ("correlated 20", "wedge", "normal", 40_000, 0.15, False),
]
