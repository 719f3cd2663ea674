"""Experiments that are more than one steady lottery.

All have `x1` to `x3`, the arm `treated` and the outcome `y`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from itrplatform.arrays import Floats, Ints
from itrplatform.datasets.simulation import Simulation
from itrplatform.datasets.world import Columns, World, two_arms
from itrplatform.errors import ItrError
from itrplatform.policy.caps import draw

_BATCH, _POSTERIOR_DRAWS = 100, 500


class _Linear(World):
    treatments = ("treated",)
    results = ("y",)
    features = ("x1", "x2", "x3")

    def baseline(self, uniform: Floats) -> Columns:
        return super().baseline(ndtri(uniform))

    def mean(self, stage: int, units: Columns) -> Floats:
        return np.asarray(units["x2"] + units["treated"] * (0.2 + 0.5 * units["x1"]))


class _Ramp(_Linear):
    title = "Traffic ramp"
    besides = ("day",)

    @property
    def roles(self) -> dict[str, Any]:
        return {"time": "day"}

    def baseline(self, uniform: Floats) -> Columns:
        return super().baseline(uniform) | {"day": np.ceil(28 * uniform[-1]).astype(int)}

    def chances(self, stage: int, units: Columns) -> Floats:
        return two_arms(np.array([0.1, 0.25, 0.5])[np.digitize(units["day"], [8, 15])])

    def mean(self, stage: int, units: Columns) -> Floats:
        return np.asarray(super().mean(stage, units) + units["day"] / 14)


def ramp(n: int = 4_000, seed: int = 0) -> Simulation:
    """A simulated rollout over 28 `day`s: to 10% for a week, to 25% for another, and then to half.

    The outcome rises all the while, so a plain comparison of the arms would triple the effect.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.

    Returns
    -------
    Simulation
    """
    return Simulation.draw(_Ramp(), n, seed)


@dataclass
class _Bandit(_Linear):
    effect: float

    title = "Thompson sampling"
    design = "adaptive"

    @property
    def roles(self) -> dict[str, Any]:
        return {"time": "batch", "probabilities": {arm: f"probability_{arm}" for arm in self.arms}}

    def mean(self, stage: int, units: Columns) -> Floats:
        effects: list[Any] = [0.0, 0.2 + 0.5 * units["x1"], 0.1 - 0.5 * units["x3"]]
        return np.asarray(1 + units["x2"] + self.effect * np.choose(units["treated"], effects))

    def chances(self, stage: int, units: Columns) -> Floats:
        raise ItrError("A bandit's probabilities follow its history. They are columns of `frame`.")

    def simulate(self, uniform: Floats, lottery: np.random.Generator) -> Columns:
        arms, size = np.arange(len(self.arms)), len(self.features) + 1
        precision, moments = np.tile(np.eye(size), (len(arms), 1, 1)), np.zeros((len(arms), size, 1))
        batches = []
        for number, own in enumerate(np.split(uniform, range(_BATCH, uniform.shape[1], _BATCH), axis=1)):
            x = np.insert(ndtri(own[: self.draws]).T, 0, 1.0, axis=1)
            covariance, noise = (
                np.linalg.inv(precision),
                lottery.standard_normal((len(arms), size, _POSTERIOR_DRAWS)),
            )
            winners = (x @ (covariance @ moments + np.linalg.cholesky(covariance) @ noise)).argmax(axis=0)
            chances = np.column_stack([(winners == arm).mean(axis=1) for arm in arms])
            given = draw(chances, lottery.random(len(x)))
            units = self.unfold(own, lambda *_: given)  # noqa: B023
            by_arm = (given == arms[:, None])[:, None] * x.T
            precision, moments = precision + by_arm @ x, moments + by_arm @ units["y"][:, None]
            logged = {f"probability_{arm}": chances[:, arm] for arm in arms}
            batches.append(
                units
                | logged
                | {"probability": chances[np.arange(len(x)), given], "batch": np.full(len(x), number)}
            )
        return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}


def bandit(n: int = 4_000, seed: int = 0, *, arms: int = 2, effect: float = 1.0) -> Simulation:
    """The logs of linear Thompson sampling, which is updated after each `batch` of 100 and has no floor.

    Each arm's probability is in `probability_ARM`, and that of the arm chosen in `probability`.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.
    arms
        2 or 3.
    effect
        Scales the effects. At 0, no arm does anything.

    Returns
    -------
    Simulation
    """
    if arms not in (2, 3):
        raise ItrError(f"The simulated bandit has 2 or 3 arms, not {arms!r}.")
    world = _Bandit(effect)
    world.arms = tuple(range(arms))
    return Simulation.draw(world, n, seed)


class _PolicyTest(_Linear):
    title = "A new policy against today's"

    @property
    def roles(self) -> dict[str, Any]:
        return {"probabilities": {1: "chance"}}

    def baseline(self, uniform: Floats) -> Columns:
        units = super().baseline(uniform)
        units |= {"today": 1 * (units["x2"] > 0), "new": 1 * (units["x1"] > -0.4)}
        return units | {"chance": self.chances(0, units)[:, 1]}

    def chances(self, stage: int, units: Columns) -> Floats:
        return two_arms((1.0 * (units["x2"] > 0) + (units["x1"] > -0.4)) / 2)


def policy_test(n: int = 4_000, seed: int = 0) -> Simulation:
    """A simulated test in which a coin picks whether a unit gets the arm in `today` or that in `new`.

    Its `chance` of treatment is therefore 0 or 1 wherever the two agree.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.

    Returns
    -------
    Simulation
    """
    return Simulation.draw(_PolicyTest(), n, seed)


class _TakeUp(_Linear):
    title = "An offer that some take up"

    @property
    def roles(self) -> dict[str, Any]:
        return {"received": "took"}

    def mean(self, stage: int, units: Columns) -> Floats:
        return np.asarray(units["x2"] + self.other_means(units)["took"] * (0.5 + units["x1"]))

    def other_means(self, units: Columns) -> Columns:
        return {"took": 0.1 + units["treated"] * 0.8 * expit(units["x1"] + units["x3"])}

    def observe(self, stage: int, units: Columns, uniform: Floats) -> Columns:
        took = uniform[1] < self.other_means(units)["took"]
        # The keen would do better anyway, so comparing those who took it with the rest misleads.
        noise = 0.8 * ndtri(uniform[0]) - 0.6 * ndtri(uniform[1])
        return {"took": took, "y": units["x2"] + took * (0.5 + units["x1"]) + noise}


def take_up(n: int = 4_000, seed: int = 0) -> Simulation:
    """A simulated offer. A tenth `took` the treatment without it, and half with it.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.

    Returns
    -------
    Simulation
    """
    return Simulation.draw(_TakeUp(), n, seed)


@dataclass
class _Blocks(_Linear):
    size: int

    title = "Matched blocks"
    besides = ("level",)

    @property
    def roles(self) -> dict[str, Any]:
        return {"strata": ["block"]}

    def mean(self, stage: int, units: Columns) -> Floats:
        return np.asarray(super().mean(stage, units) + 3 * units["level"])

    def simulate(self, uniform: Floats, lottery: np.random.Generator) -> Columns:
        block = np.arange(uniform.shape[1]) // self.size
        uniform[self.draws - 1] = uniform[self.draws - 1, block]
        arm: Ints = np.lexsort((lottery.random(len(block)), block)) % self.size % 2
        return self.unfold(uniform, lambda *_: arm) | {"block": block}


def pairs(n: int = 1_000, seed: int = 0, *, size: int = 2) -> Simulation:
    """A simulated trial that treats half of each `block`. A block shares a `level`, which is not a feature.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.
    size
        How many units a block has.

    Returns
    -------
    Simulation
    """
    if size < 2 or size % 2 or n % size:
        raise ItrError(f"Blocks need an even `size` that divides `n`, not {size!r}.")
    return Simulation.draw(_Blocks(size), n, seed)
