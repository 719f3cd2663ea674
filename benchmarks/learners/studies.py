"""Studies whose effects are known. Those marked `untouched` play no part in tuning."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from . import families

TEST_ROWS = 5_000


@dataclass(frozen=True)
class Units:
    features: pd.DataFrame
    treated: np.ndarray
    outcome: np.ndarray
    effect: np.ndarray

    def take(self, rows):
        features = self.features.iloc[rows].reset_index(drop=True)
        return Units(features, self.treated[rows], self.outcome[rows], self.effect[rows])


@dataclass(frozen=True)
class Case:
    draw: Callable[[int, Path], tuple[Units, Units]]
    """Training and test units, from a seed and the folder of real data."""
    seeds: int
    randomized: bool = True
    untouched: bool = False


def named(values):
    return pd.DataFrame(values).add_prefix("x")


def correlated(rng, rows, columns, correlation=0.3):
    shared = rng.normal(size=(rows, 1))
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=(rows, columns))


def continuous(rng, features, baseline, effect, propensity=0.5, noise=None):
    treated = (rng.random(len(effect)) < propensity).astype(int)
    noise = rng.normal(size=len(effect)) if noise is None else noise
    return Units(features, treated, baseline + treated * effect + noise, effect)


def binary(rng, features, control_logit, shift):
    treated = rng.integers(2, size=len(shift))
    outcome = rng.random(len(shift)) < expit(control_logit + treated * shift)
    effect = expit(control_logit + shift) - expit(control_logit)
    return Units(features, treated, outcome.astype(float), effect)


def sparse_linear(rng, rows):
    x = correlated(rng, rows, 30)
    effect = 0.1 + 0.4 * x[:, 0] - 0.3 * x[:, 5] + 0.2 * x[:, 11]
    return continuous(rng, named(x), x[:, :4] @ [1, 0.7, -0.5, 0.3], effect)


def dense_linear(rng, rows):
    x = rng.normal(size=(rows, 10))
    effect = x @ (0.18 * np.array([1, -1, 0.8, -0.8, 1.2, 0.6, -0.6, 1, -1.2, 0.5]))
    return continuous(rng, named(x), x[:, 0] + np.abs(x[:, 1]), effect)


def smooth(rng, rows):
    x = rng.random((rows, 10))
    effect = np.sin(np.pi * x[:, 0] * x[:, 1]) + 3 * (x[:, 2] - 0.5) ** 2 - 0.7
    return continuous(rng, named(x), 2 * x[:, 3] + np.cos(4 * x[:, 0]) + x[:, 4] * x[:, 5], effect)


def stepwise(rng, rows):
    x = rng.normal(size=(rows, 10))
    effect = 1.0 * ((x[:, 0] > 0.3) & (x[:, 1] < 0.5)) - 0.5 * (x[:, 2] > 0.8) - 0.2
    return continuous(rng, named(x), x[:, 3] + 1.0 * (x[:, 0] > 0) + 0.5 * x[:, 4] ** 2, effect)


def categorical(rng, rows):
    levels = np.random.default_rng(0).normal(size=(3, 20))
    region, plan, channel = (rng.integers(count, size=rows) for count in (20, 4, 6))
    x = rng.normal(size=(rows, 4))
    effect = 0.35 * levels[0, region] + 0.5 * (plan == 2) * (x[:, 0] > 0) - 0.3 * (plan == 0) + 0.1
    labels = {"region": region, "plan": plan, "channel": channel}
    features = named(x).assign(**{name: [f"{name}{c}" for c in codes] for name, codes in labels.items()})
    return continuous(rng, features, 0.5 * levels[1, region] + levels[2, channel] + x[:, 1], effect)


def rare_binary(rng, rows):
    x = rng.normal(size=(rows, 6))
    logit = -3.9 + 0.6 * x[:, 0] + 0.4 * x[:, 1] - 0.3 * x[:, 2]
    return binary(rng, named(x), logit, 0.5 * x[:, 2] - 0.4 * x[:, 3])


def heavy_tailed(rng, rows):
    x = rng.normal(size=(rows, 10))
    x[:, :3] = np.exp(x[:, :3])
    effect = 0.5 * np.log(x[:, 0]) + 0.6 * np.tanh(2 * x[:, 4]) + 0.1
    noise = rng.standard_t(2.5, size=rows)
    return continuous(rng, named(x), np.sqrt(x[:, 1]) + x[:, 5], effect, noise=noise)


def unbalanced(rng, rows):
    x = correlated(rng, rows, 10)
    effect = 0.6 * np.maximum(x[:, 0], 0) - 0.4 * x[:, 1] - 0.2
    return continuous(rng, named(x), x[:, 2] + np.sin(2 * x[:, 3]) + 0.5 * x[:, 0], effect, propensity=0.1)


def confounded(rng, rows):
    x = rng.normal(size=(rows, 10))
    baseline = 2 * np.logaddexp(0, x[:, 0] + x[:, 1] + x[:, 2])
    propensity = 0.05 + 0.9 * expit(x[:, 1] + x[:, 2] - 0.5)
    return continuous(rng, named(x), baseline, 0.5 * x[:, 0] + 0.4 * (np.abs(x[:, 3]) - 0.8), propensity)


def null(rng, rows):
    x = rng.normal(size=(rows, 15))
    return continuous(rng, named(x), x[:, 0] + x[:, 1] * x[:, 2] + (x[:, 3] > 0), np.full(rows, 0.2))


def confounded_interaction(rng, rows):
    x = rng.uniform(-1, 1, size=(rows, 12))
    baseline = 2 * np.maximum(x[:, 0] + x[:, 1], x[:, 2]) + np.exp(x[:, 3])
    propensity = 0.1 + 0.8 * expit(3 * x[:, 0] * x[:, 2] + 1.5 * x[:, 3])
    return continuous(rng, named(x), baseline, 1.5 * x[:, 0] * x[:, 4] + 0.4 * x[:, 5], propensity)


def binary_segments(rng, rows):
    x = correlated(rng, rows, 7)
    tier = rng.integers(5, size=rows)
    logit = -0.8 + 0.8 * x[:, 0] - 0.4 * x[:, 1] ** 2 + 0.2 * tier
    shift = 0.9 * (x[:, 2] > 0.2) - 0.7 * np.isin(tier, [1, 4]) - 0.1
    return binary(rng, named(x).assign(tier=[f"tier{t}" for t in tier]), logit, shift)


def skewed_spend(rng, rows):
    x = rng.normal(size=(rows, 8))
    treated = rng.integers(2, size=rows)
    buys = expit(-1 + 0.5 * x[:, 0] + np.array([[0], [1]]) * (0.7 * x[:, 1] - 0.4 * (x[:, 2] > 0.5)))
    basket = np.exp(3 + 0.4 * x[:, 3])
    bought = rng.random(rows) < buys[treated, np.arange(rows)]
    spend = bought * basket * rng.lognormal(-0.32, 0.8, rows)
    return Units(named(x), treated, spend, (buys[1] - buys[0]) * basket)


def large_weak(rng, rows):
    x = rng.normal(size=(rows, 4))
    effect = 0.12 * np.sin(1.5 * x[:, 0]) + 0.1 * (x[:, 1] > 0.5) * x[:, 2] + 0.01
    return continuous(rng, named(x), x[:, 0] + np.abs(x[:, 3]) + 0.5 * x[:, 1] * x[:, 2], effect)


def simulate(generator, rows, seed, _folder):
    units = generator(np.random.default_rng([seed, rows]), rows + TEST_ROWS)
    return units.take(slice(rows)), units.take(slice(rows, None))


def composed(recipe, seed, folder):
    source, shape, outcome, rows, *rest = recipe
    rng = np.random.default_rng([seed, *f"{source}{shape}".encode()])
    units = Units(*families.draw(source, shape, outcome, *rest, rng, rows + TEST_ROWS, folder))
    return units.take(slice(rows)), units.take(slice(rows, None))


def hold_out_a_quarter(units, seed):
    order = np.random.default_rng(seed).permutation(len(units.effect))
    return units.take(order[len(order) // 4 :]), units.take(order[: len(order) // 4])


def acic(number, seed, folder):
    table = pd.read_csv(folder / "acic2016" / f"zymu_{number}.csv")
    features = pd.read_csv(folder / "acic2016" / "x.csv")
    outcome = np.where(table.z == 1, table.y1, table.y0)
    units = Units(features, table.z.to_numpy(), outcome, (table.mu1 - table.mu0).to_numpy())
    return hold_out_a_quarter(units, seed)


def ihdp(numbers, seed, folder):
    table = pd.read_csv(folder / "ihdp" / f"ihdp_npci_{numbers[seed % len(numbers)]}.csv")
    columns = table.treatment, table.y_factual, table.mu1 - table.mu0
    return hold_out_a_quarter(Units(table.filter(regex=r"^x\d"), *(c.to_numpy() for c in columns)), seed)


CASES = {
    "sparse_linear": Case(partial(simulate, sparse_linear, 2_000), 4),
    "dense_linear": Case(partial(simulate, dense_linear, 1_000), 5),
    "smooth": Case(partial(simulate, smooth, 4_000), 3),
    "stepwise": Case(partial(simulate, stepwise, 4_000), 3),
    "categorical": Case(partial(simulate, categorical, 4_000), 3),
    "rare_binary": Case(partial(simulate, rare_binary, 20_000), 2),
    "heavy_tailed": Case(partial(simulate, heavy_tailed, 4_000), 3),
    "unbalanced": Case(partial(simulate, unbalanced, 5_000), 3),
    "confounded": Case(partial(simulate, confounded, 3_000), 3, randomized=False),
    "null": Case(partial(simulate, null, 2_000), 4),
    "acic_1": Case(partial(acic, 1), 2, randomized=False),
    "acic_2": Case(partial(acic, 2), 2, randomized=False),
    "acic_4": Case(partial(acic, 4), 2, randomized=False),
    "ihdp_1_to_8": Case(partial(ihdp, range(1, 9)), 8, randomized=False),
    "confounded_interaction": Case(
        partial(simulate, confounded_interaction, 3_000), 3, randomized=False, untouched=True
    ),
    "binary_segments": Case(partial(simulate, binary_segments, 5_000), 3, untouched=True),
    "skewed_spend": Case(partial(simulate, skewed_spend, 6_000), 3, untouched=True),
    "acic_3": Case(partial(acic, 3), 2, randomized=False, untouched=True),
    "acic_5": Case(partial(acic, 5), 2, randomized=False, untouched=True),
    "ihdp_9_and_10": Case(partial(ihdp, (9, 10)), 6, randomized=False, untouched=True),
    "large_weak": Case(partial(simulate, large_weak, 100_000), 1, untouched=True),
}
CASES |= {
    ", ".join(recipe[:3]): Case(partial(composed, recipe), 3, randomized=not recipe[-1], untouched=untouched)
    for recipes, untouched in ((families.TUNING, False), (families.SET_ASIDE, True))
    for recipe in recipes
}
