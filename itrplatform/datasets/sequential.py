"""A sequential trial whose second options depend on the first arm and on the response to it."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from itrplatform.arrays import Flags, Floats
from itrplatform.datasets.simulation import Simulation
from itrplatform.datasets.world import Columns, World


class _Smart(World):
    title = "Sequential trial"
    arms = ("therapy", "drug", "both", "taper")
    treatments = ("first", "second")
    results = ("progress", "health")
    features = ("severity", "age")
    guardrails = ("side_effects",)
    resolution = 0.05

    @property
    def roles(self) -> dict[str, Any]:
        allowed = {"therapy": {"first": "therapy"}, "drug": {"first": "drug"}}
        options = allowed | {"both": {"responded": False}, "taper": {"responded": True}}
        first = {"treatment": "first", "control": "therapy", "features": list(self.features)}
        return {
            "stages": [
                first,
                first | {"treatment": "second", "features": ["progress", "responded"], "allowed": options},
            ]
        }

    def baseline(self, uniform: Floats) -> Columns:
        return super().baseline(ndtri(uniform))

    def chances(self, stage: int, units: Columns) -> Floats:
        return self._open(stage, units) / 2

    def mean(self, stage: int, units: Columns) -> Floats:
        first = self._given(0, units)
        if not stage:
            return np.asarray(first * (0.2 + 0.5 * units["severity"]) - 0.3 * units["severity"])
        effect = np.choose(
            self._given(1, units), [0, 0, 0.3 - 0.6 * units["age"], 0.7 * units["progress"] - 0.8]
        )
        return np.asarray(units["progress"] + effect)

    def observe(self, stage: int, units: Columns, uniform: Floats) -> Columns:
        found = super().observe(stage, units, uniform)
        if not stage:
            return found | {"responded": found["progress"] > 0}
        chance = 0.1 + 0.1 * self._given(0, units) + 0.2 * (self._given(1, units) == 2)
        return found | {"side_effects": 1 * (uniform[1] < chance)}

    def _open(self, stage: int, units: Columns) -> Flags:
        if not stage:
            return np.array([[True, True, False, False]])
        first, responded = self._given(0, units), units["progress"] > 0
        return np.column_stack(np.broadcast_arrays(first == 0, first == 1, ~responded, responded))

    def _given(self, stage: int, units: Columns) -> Any:
        """An arm that is not open leaves the unit on therapy at first, and later on what it had."""
        arm, is_open = units[self.treatments[stage]], self._open(stage, units)
        return np.where(np.choose(arm, is_open.T), arm, is_open.argmax(axis=1))


def smart(n: int = 2_000, seed: int = 0) -> Simulation:
    """A simulated sequential trial. The `first` arm is "therapy" or "drug", and the outcome is `health`.

    At the `second` stage a coin decides whether a patient stays on that arm. If not, those who `responded`
    get "taper" and the others get "both". The guardrail is `side_effects`.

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
    return Simulation.draw(_Smart(), n, seed)
