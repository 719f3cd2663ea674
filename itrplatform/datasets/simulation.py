"""Simulated rows, with the truth that real data never show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats, Ints, Label
from itrplatform.datasets.world import Columns, World
from itrplatform.errors import ItrError
from itrplatform.policy.policy import Policy
from itrplatform.study.study import Study
from itrplatform.table.columns import find_label

_POPULATION = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Simulated data with its truths, which are in the outcome's units and before any costs.

    Attributes
    ----------
    frame
        The data.
    world
        The model that they came from.
    """

    frame: pd.DataFrame
    world: World

    @classmethod
    def draw(cls, world: World, n: int, seed: int) -> Self:
        """Simulate some units.

        Parameters
        ----------
        world
            The model.
        n
            The number of units.
        seed
            The source of all randomness.

        Returns
        -------
        Simulation
        """
        if not isinstance(n, int | np.integer) or n < 1:
            raise ItrError(f"`n` is the number of rows to simulate, so it cannot be {n!r}.")
        nature, assignment = np.random.default_rng(seed).spawn(2)
        return cls(
            _labelled(world, world.simulate(nature.random((_dimensions(world), n)), assignment)), world
        )

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `Study` for `frame`, as plain data that a study file can hold."""
        world = self.world
        known = [list(world.features), *([result] for result in world.results[:-1])]
        stages = [
            {"treatment": treatment, "control": world.arms[0], "features": features}
            for treatment, features in zip(world.treatments, known, strict=True)
        ]
        options = {"name": f"{world.title} (simulated)", "outcome": world.results[-1], "design": world.design}
        optional = {"id": world.id, "guardrails": list(world.guardrails)}
        decisions = {"stages": stages} if len(stages) > 1 else stages[0]
        return {
            **options,
            **decisions,
            **{key: value for key, value in optional.items() if value},
            **world.roles,
        }

    def study(self, **overrides: Any) -> Study:
        """The study of `frame`.

        Parameters
        ----------
        **overrides
            Options of `Study` to change.

        Returns
        -------
        Study
        """
        return Study(self.frame, **self.options | overrides)

    def probabilities(self, rows: pd.DataFrame | None = None, *, stage: int = 0) -> pd.DataFrame:
        """Each row's true probability of every arm.

        Parameters
        ----------
        rows
            Rows like those of `frame`; by default `frame` itself.
        stage
            Which decision, from 0.

        Returns
        -------
        pandas.DataFrame
        """
        index, units = self._history(rows, stage)
        chances = np.broadcast_to(self.world.chances(stage, units), (len(index), len(self.world.arms)))
        return pd.DataFrame(chances, index=index, columns=list(self.world.arms))

    def outcomes(
        self, rows: pd.DataFrame | None = None, *, stage: int = 0, later: Sequence[Label] | None = None
    ) -> pd.DataFrame:
        """Each row's expected outcome under every arm of a stage.

        Parameters
        ----------
        rows
            Rows like those of `frame`; by default `frame` itself.
        stage
            Which decision, from 0.
        later
            The arms that follow that stage, one a stage. By default the best arms for each history.

        Returns
        -------
        pandas.DataFrame
        """
        world, (index, units) = self.world, self._history(rows, stage)
        remaining = len(world.treatments) - stage - 1
        if later is not None and len(later) != remaining:
            raise ItrError(f"`later` needs one arm for each of the {remaining} stages after stage {stage}.")
        fixed = None if later is None else [find_label(label, world.arms, "arm") for label in later]
        by_arm = {label: world.expected(stage, units, arm, fixed) for arm, label in enumerate(world.arms)}
        return pd.DataFrame(by_arm, index=index)

    def expected(self, column: str, rows: pd.DataFrame | None = None) -> pd.DataFrame:
        """What `outcomes` gives, for another column that the arm changes, such as what is spent.

        Parameters
        ----------
        column
            Its name.
        rows
            Rows like those of `frame`; by default `frame` itself.

        Returns
        -------
        pandas.DataFrame
        """
        world, (index, units) = self.world, self._history(rows, 0)
        means = [
            world.other_means(units | {world.treatments[0]: np.asarray(arm)})
            for arm in range(len(world.arms))
        ]
        if column not in means[0]:
            raise ItrError.unknown("column with a known mean", column, means[0])
        return pd.DataFrame(
            {label: own[column] for label, own in zip(world.arms, means, strict=True)}, index=index
        )

    def effects(
        self, rows: pd.DataFrame | None = None, *, stage: int = 0, later: Sequence[Label] | None = None
    ) -> pd.DataFrame:
        """What `Policy.effects` estimates: `outcomes` less those under the control.

        Parameters
        ----------
        rows
            Rows like those of `frame`; by default `frame` itself.
        stage
            Which decision, from 0.
        later
            The arms that follow that stage, one a stage. By default the best arms for each history.

        Returns
        -------
        pandas.DataFrame
        """
        outcomes = self.outcomes(rows, stage=stage, later=later)
        return outcomes.iloc[:, 1:].sub(outcomes.iloc[:, 0], axis=0)

    def value(self, policy: object) -> float:
        """The population's mean outcome under a policy.

        Parameters
        ----------
        policy
            A `Policy`, an arm, a function from rows to arms, or a list with one of these for each stage.

        Returns
        -------
        float
        """
        world, stages = self.world, len(self.world.treatments)
        steps = policy if isinstance(policy, list | tuple) else [policy] * stages
        if len(steps) != stages:
            raise ItrError(f"The policy lists {len(steps)} stages, but the simulation has {stages}.")

        def choose(stage: int, units: Columns) -> Ints:
            step, rows = steps[stage], _labelled(world, units)
            if isinstance(step, Policy):
                decider = step.decider(stage)
                step = decider.labels(decider.choose(decider.net_gains(rows, ties=False)), rows.index)
            return _positions(world, step(rows) if callable(step) else step)

        return float(world.mean(stages - 1, world.unfold(self._population(), choose)).mean())

    def best_value(self) -> float:
        """The population's mean outcome under the best of all policies.

        Returns
        -------
        float
        """
        world = self.world
        size = _POPULATION >> 4 * (len(world.treatments) - 1)
        baseline = pd.DataFrame(world.baseline(self._population()[: world.draws, : max(size, 1024)]))
        return float(self.outcomes(baseline).max(axis=1).mean())

    def __repr__(self) -> str:
        return f"<Simulation: {self.world.title}, {len(self.frame):,} simulated rows>"

    def _history(self, rows: pd.DataFrame | None, stage: int) -> tuple[pd.Index, Columns]:
        world, rows = self.world, self.frame if rows is None else rows
        if stage not in range(len(world.treatments)):
            raise ItrError(f"There is no stage {stage!r}. Choose from 0 to {len(world.treatments) - 1}.")
        units = {
            name: rows[name].to_numpy() for name in (*world.features, *world.besides, *world.results[:stage])
        }
        return rows.index, units | {name: _positions(world, rows[name]) for name in world.treatments[:stage]}

    def _population(self) -> Floats:
        """Evenly spread points, whose means are far more precise than those of as many random units."""
        from scipy.stats.qmc import Sobol

        return np.ascontiguousarray(Sobol(_dimensions(self.world), rng=0).random(_POPULATION).T)


def _dimensions(world: World) -> int:
    return world.draws + 2 * len(world.treatments)


def _labelled(world: World, units: Columns) -> pd.DataFrame:
    arms, size = np.array(world.arms), len(units[world.features[0]])
    given = {name: arms[np.broadcast_to(units[name], size)] for name in world.treatments if name in units}
    return pd.DataFrame(units | given)


def _positions(world: World, labels: Any) -> Ints:
    codes, distinct = pd.factorize(np.atleast_1d(labels), use_na_sentinel=False)
    found = [find_label(label, world.arms, "arm") for label in distinct.tolist()]
    positions: Ints = np.array(found, int)[codes]
    return positions
