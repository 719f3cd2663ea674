"""Simulated studies whose expected outcome under every arm is known."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit, logit

FEATURES = ["x0", "x1", "x2"]


@dataclass(frozen=True)
class Units:
    features: np.ndarray
    expected: np.ndarray
    """The expected outcome, a column an arm."""
    weights: np.ndarray

    @property
    def fixed_scores(self):
        """A score that was not learned here: partly right, and different for each arm."""
        x = self.features
        return np.column_stack([x[:, 0] + x[:, 2] + 0.25, x[:, 2]])[:, : self.expected.shape[1] - 1]


@dataclass(frozen=True)
class World:
    """`x1` explains half of the control outcome's variance, and `x0` moves the effect."""

    size: int
    heterogeneity: float = 0.5
    effect: float = 0.1
    costs = None

    def features(self, rng, size):
        return rng.standard_normal((size, len(FEATURES)))

    def expected(self, x):
        return np.column_stack([x[:, 1], x[:, 1] + self.effect + self.heterogeneity * x[:, 0]])

    def weights(self, x):
        return np.ones(len(x))

    def assign(self, rng, x):
        return rng.permutation(len(x)) % 2

    def observe(self, rng, mean, arm):
        return mean + rng.standard_normal(len(mean))

    def design(self, x):
        """More columns, and the options of the study."""
        return {}, {}

    def population(self, rng, size):
        x = self.features(rng, size)
        return Units(x, self.expected(x), self.weights(x))

    def draw(self, rng):
        units = self.population(rng, self.size)
        arm = self.assign(rng, units.features)
        outcome = self.observe(rng, units.expected[np.arange(self.size), arm], arm)
        columns, options = self.design(units.features)
        frame = pd.DataFrame(
            dict(zip(FEATURES, units.features.T, strict=True), arm=arm, y=outcome, **columns)
        )
        roles = {
            "treatment": "arm",
            "control": 0,
            "outcome": "y",
            "features": FEATURES,
            "design": "randomized",
        }
        return frame, roles | options, units.fixed_scores


class Unbalanced(World):
    def assign(self, rng, x):
        return (rng.permutation(len(x)) % 10 == 0).astype(int)


class Rare(World):
    """A 2% binary outcome."""

    def expected(self, x):
        return expit(-4.15 + 0.5 * super().expected(x))

    def observe(self, rng, mean, arm):
        return (rng.random(len(mean)) < mean).astype(float)


class Spend(World):
    """One unit in ten buys, for a log-normal amount."""

    def expected(self, x):
        return 50 * expit(-2.3 + 0.5 * super().expected(x))

    def observe(self, rng, mean, arm):
        return 50 * (rng.random(len(mean)) < mean / 50) * rng.lognormal(-0.5, 1.0, len(mean))


@dataclass(frozen=True)
class SmallControl(World):
    """A yes/no outcome at about `rate`, and a control of the share `control`."""

    rate: float = 0.01
    control: float = 0.05

    def expected(self, x):
        return expit(logit(self.rate) + 0.5 * super().expected(x))

    def assign(self, rng, x):
        return (rng.permutation(len(x)) >= self.control * len(x)).astype(int)

    def observe(self, rng, mean, arm):
        return (rng.random(len(mean)) < mean).astype(float)


@dataclass(frozen=True)
class SpendWithHoldout(SmallControl):
    """The share `rate` buys, for a log-normal amount with a mean of 50."""

    skew: float = 1.0

    def expected(self, x):
        return 50 * super().expected(x)

    def observe(self, rng, mean, arm):
        amounts = 50 * rng.lognormal(-(self.skew**2) / 2, self.skew, len(mean))
        return super().observe(rng, mean / 50, arm) * amounts


class Tied(World):
    """Features take three values each, so every score has few."""

    def features(self, rng, size):
        return rng.integers(-1, 2, (size, len(FEATURES))).astype(float)


@dataclass(frozen=True)
class Clustered(World):
    """Clusters of unequal size are randomized whole, and share noise in both the level and the effect."""

    clusters: int = 40

    def sizes(self):
        return 1 + np.arange(self.clusters) % 4

    def cluster(self):
        sizes = self.sizes()
        return np.searchsorted(np.cumsum(sizes) / sizes.sum(), (np.arange(self.size) + 0.5) / self.size)

    def assign(self, rng, x):
        return (rng.permutation(self.clusters) % 2)[self.cluster()]

    def observe(self, rng, mean, arm):
        shared = 0.5 * rng.standard_normal((self.clusters, 2))
        return super().observe(rng, mean, arm) + shared[self.cluster(), arm]

    def design(self, x):
        return {"school": self.cluster()}, {"cluster": "school"}


@dataclass(frozen=True)
class OneLargeCluster(Clustered):
    largest: float = 0.8

    def sizes(self):
        return np.r_[self.largest, np.full(self.clusters - 1, (1 - self.largest) / (self.clusters - 1))]


class ZipfClusters(Clustered):
    """The k-th cluster has 1/k of the first one's rows, as cities and shops do."""

    def sizes(self):
        return 1 / np.arange(1, self.clusters + 1)


class Stratified(World):
    """Three strata, which differ in outcome, treat 25%, 50% and 75%."""

    def stratum(self, x):
        return np.digitize(x[:, 1], [-0.5, 0.5])

    def assign(self, rng, x):
        return (rng.random(len(x)) < 0.25 * (1 + self.stratum(x))).astype(int)

    def design(self, x):
        return {"site": self.stratum(x)}, {"strata": "site"}


class Weighted(World):
    """Weights rise with the effect."""

    def weights(self, x):
        return 0.25 + 2 * expit(2 * x[:, 0])

    def design(self, x):
        return {"weight": self.weights(x)}, {"weights": "weight"}


@dataclass(frozen=True)
class ThreeArms(World):
    costs: dict = field(default_factory=lambda: {0: 0.0, 1: 0.05, 2: 0.2})

    def expected(self, x):
        return np.column_stack([super().expected(x), x[:, 1] + 0.3 + self.heterogeneity * x[:, 2]])

    def assign(self, rng, x):
        return rng.permutation(len(x)) % 3

    def design(self, x):
        return {}, {"costs": self.costs, "value": 1.0}


class Confounded(World):
    """Units with better outcomes and larger effects are treated more often."""

    def assign(self, rng, x):
        return (rng.random(len(x)) < expit(0.6 * x[:, 1] + 0.4 * x[:, 0])).astype(int)

    def design(self, x):
        return {}, {"design": "observational"}
