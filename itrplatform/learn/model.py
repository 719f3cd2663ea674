"""The interfaces of base models and propensity models."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Protocol, Self

import numpy as np
from pydantic import BeforeValidator

from itrplatform import defaults
from itrplatform.arrays import Flags, Floats, Ints, Rows
from itrplatform.errors import ItrError
from itrplatform.extension.options import Component
from itrplatform.extension.registry import resolved
from itrplatform.policy.rule import features_read
from itrplatform.table.encoder import Features
from itrplatform.threads import in_parallel, spare_threads

_CELLS_AT_ONCE = 2_000_000
_CELLS_OF_A_LARGE_FIT = 1_000_000


@dataclass(frozen=True)
class Examples:
    """What a model learns from. A model that holds rows back for tuning keeps clusters whole.

    Attributes
    ----------
    features
        What may be learned from.
    target
        What to predict.
    weights
        Each row's sampling weight.
    clusters
        Each row's cluster, or None.
    """

    features: Features
    target: Floats
    weights: Floats
    clusters: Ints | None = None

    def take(self, rows: Rows) -> Self:
        """Some of the rows.

        Parameters
        ----------
        rows
            Positions, flags or a slice.

        Returns
        -------
        Examples
        """
        clusters = None if self.clusters is None else self.clusters[rows]
        return type(self)(self.features.take(rows), self.target[rows], self.weights[rows], clusters)

    def strongest(self, most: int) -> Ints:
        """The features that go most with the target, each on its own, overall or within an arm.

        Parameters
        ----------
        most
            How many to keep. An arm is always among them.

        Returns
        -------
        ndarray
            Their positions, in order.
        """
        values, columns = self.features.values, self.features.columns
        if len(columns) <= most:
            return np.arange(len(columns))
        arms = [at for at, column in enumerate(columns) if column.kind == "arm"]
        errors = self.weights * (self.target - np.average(self.target, weights=self.weights))
        within = [errors * (own - own.mean()) for at in arms for own in _levels(values[:, at])]
        partners = np.array([(each - each.mean()) / (each.std() or 1) for each in (errors, *within)])
        strength = np.empty(len(columns))
        for at in np.array_split(np.arange(len(columns)), values.size // _CELLS_AT_ONCE + 1):
            lines = _standardized(np.asarray(values[:, at], float))
            # A V finds what a line cannot.
            matches = np.vstack([partners @ lines, partners @ _standardized(np.abs(lines))])
            strength[at] = (matches**2).max(axis=0)
        for place in np.flatnonzero([column.categorical for column in columns]):
            level = np.nan_to_num(values[:, place] + 1).astype(int)
            counts = np.bincount(level)
            squares = max(np.bincount(level, each) ** 2 @ (1 / counts.clip(1)) for each in partners)
            spare = max(int(np.count_nonzero(counts)) - 2, 0)
            strength[place] = (squares - spare) / (1 + spare) ** 0.5
        strength[arms] = np.inf
        return np.sort(np.argsort(-strength, kind="stable")[:most])

    def keep(self, positions: Ints) -> Self:
        """Some of the features.

        Parameters
        ----------
        positions
            Theirs, in order.

        Returns
        -------
        Examples
        """
        values, columns = self.features.values, self.features.columns
        if len(positions) == len(columns):
            return self
        kept = Features(values.take(positions, axis=1), tuple(columns[at] for at in positions))
        return replace(self, features=kept)


def _levels(codes: Floats) -> Floats:
    return np.asarray(codes == np.unique(codes)[1:, None], float)


def _standardized(values: Floats) -> Floats:
    """Columns of mean 0 and length 1, in which a gap is 0."""
    known = ~np.isnan(values)
    values = np.where(known, values, 0)
    centred = (values - values.sum(axis=0) / known.sum(axis=0).clip(1)) * known
    return np.asarray(centred / (np.linalg.norm(centred, axis=0) + 1e-100))


class Predictor(Protocol):
    """A fitted base model."""

    def predict(self, values: Floats) -> Floats:
        """The expected target of each row; for a 0/1 target, a probability.

        Parameters
        ----------
        values
            A row for each unit and a column for each feature, encoded as in training.

        Returns
        -------
        ndarray
        """


class ArmPredictor(Protocol):
    """A fitted outcome model."""

    def predict(self, values: Floats) -> Floats:
        """The expected target of each row under each arm, a column an arm.

        Parameters
        ----------
        values
            A row for each unit and a column for each feature, encoded as in training.

        Returns
        -------
        ndarray
        """


@dataclass(frozen=True)
class SeparateArms:
    predictors: tuple[Predictor, ...]

    def predict(self, values: Floats) -> Floats:
        return np.column_stack([predictor.predict(values) for predictor in self.predictors])

    def reads(self, width: int) -> Flags:
        return features_read(width, *self.predictors)


class Model(Component):
    """A regression that takes missing values and categories as they come, within `spare_threads()`."""

    kind: ClassVar[str] = "model"

    @abstractmethod
    def fit(self, examples: Examples, seed: int) -> Predictor:
        """Fit a regression.

        Parameters
        ----------
        examples
            The training rows.
        seed
            The source of all randomness.

        Returns
        -------
        Predictor
            It must hold no training rows.
        """

    def fit_by_arm(self, examples: Examples, arm: Ints, arms: int, seed: int) -> ArmPredictor:
        """An outcome model. Override this to share strength between arms; their order must not matter.

        Parameters
        ----------
        examples
            The training rows.
        arm
            Each row's arm, as its position.
        arms
            How many arms there are.
        seed
            The source of all randomness.

        Returns
        -------
        ArmPredictor
        """
        return SeparateArms(self.fit_each(examples, [arm == each for each in range(arms)], seed))

    def fit_each(self, examples: Examples, groups: Sequence[Flags], seed: int) -> tuple[Predictor, ...]:
        """A separate regression for each group of rows.

        Parameters
        ----------
        examples
            The training rows.
        groups
            For each regression, which rows it gets.
        seed
            The source of all randomness.

        Returns
        -------
        tuple of Predictor
        """
        # Large fits take turns if they would otherwise leave threads idle.
        in_turn = examples.features.values.size >= _CELLS_OF_A_LARGE_FIT and len(groups) < spare_threads()
        each = map if in_turn else in_parallel
        return tuple(each(lambda rows: self.fit(examples.take(rows), seed), groups))


def _adapt_estimator(spec: object) -> object:
    plain_estimator = hasattr(spec, "get_params") and hasattr(spec, "fit")
    return {"name": defaults.ESTIMATOR_ADAPTER, "estimator": spec} if plain_estimator else spec


ModelOption = Annotated[Model, resolved(Model), BeforeValidator(_adapt_estimator)]
"""The type of an option that names a base model, or holds a scikit-learn estimator."""


@dataclass(frozen=True)
class Assignments:
    """Who got which arm: what a propensity model learns from.

    Attributes
    ----------
    features
        What may be learned from.
    arm
        Each row's arm, as its position.
    design
        Each arm's probability by design: as stated, or else its share of the unit's stratum.
    weights
        Each row's sampling weight.
    clusters
        Each row's cluster, or None.
    """

    features: Features
    arm: Ints
    design: Floats
    weights: Floats
    clusters: Ints | None = None

    @property
    def arms(self) -> int:
        """How many arms there are."""
        return int(self.design.shape[1])

    def take(self, rows: Rows) -> Self:
        """Some of the rows.

        Parameters
        ----------
        rows
            Positions, flags or a slice.

        Returns
        -------
        Assignments
        """
        return type(self)(
            self.features.take(rows),
            self.arm[rows],
            self.design[rows],
            self.weights[rows],
            None if self.clusters is None else self.clusters[rows],
        )


class PropensityPredictor(Protocol):
    """A fitted propensity model."""

    def probabilities(self, new: Assignments) -> Floats:
        """Each unit's probability of each arm.

        Parameters
        ----------
        new
            The units to predict. Do not read their `arm`.

        Returns
        -------
        ndarray
            A row for each unit and a column for each arm. Rows sum to 1.
        """


class PropensityModel(Component):
    """Gives each unit's probability of each arm. Write `fit`, or `probabilities` if little is fitted.

    Attributes
    ----------
    estimated
        Estimated probabilities are cross-fitted and clipped; known ones never are.
    """

    kind: ClassVar[str] = "propensity model"
    estimated: ClassVar[bool] = True

    def fit(self, training: Assignments, seed: int) -> PropensityPredictor:
        """Learn who gets which arm.

        Parameters
        ----------
        training
            The training units.
        seed
            The source of all randomness.

        Returns
        -------
        PropensityPredictor
        """
        if type(self).probabilities is PropensityModel.probabilities:
            raise ItrError(f"The propensity model {self.name!r} needs a method `fit` or `probabilities`.")
        return _OnDemand(self, training, seed)

    def probabilities(self, training: Assignments, new: Assignments, seed: int) -> Floats:
        """Fit and predict in one call.

        Parameters
        ----------
        training
            The training units.
        new
            The units to predict. Do not read their `arm`.
        seed
            The source of all randomness.

        Returns
        -------
        ndarray
            A row for each unit and a column for each arm. Rows sum to 1.
        """
        return self.fit(training, seed).probabilities(new)


@dataclass(frozen=True)
class _OnDemand:
    model: PropensityModel
    training: Assignments
    seed: int

    def probabilities(self, new: Assignments) -> Floats:
        return self.model.probabilities(self.training, new, self.seed)


def split_rows(balance: Ints, folds: int, seed: int, clusters: Ints | None = None) -> Ints:
    """Each row's fold, at random, with clusters kept whole and each value of `balance` spread evenly.

    Parameters
    ----------
    balance
        A whole number for each row, such as its arm.
    folds
        How many folds.
    seed
        The source of all randomness.
    clusters
        Each row's cluster, or None.

    Returns
    -------
    ndarray
        Each row's fold, from 0.
    """
    if clusters is not None:
        _, first, cluster = np.unique(clusters, return_index=True, return_inverse=True)
        # Number the clusters as they appear, so that their names do not matter.
        appearance = np.argsort(first)
        return split_rows(balance[first[appearance]], folds, seed)[np.argsort(appearance)][cluster]
    order = np.random.default_rng(seed).permutation(len(balance))
    order = order[np.argsort(balance[order], kind="stable")]
    fold = np.empty(len(balance), np.int16)
    fold[order] = np.arange(len(balance)) % folds
    return fold


def sample_rows(rows: int, most: int, seed: int) -> Ints | slice:
    """A seeded sample of at most so many rows, in their order.

    Parameters
    ----------
    rows
        How many rows there are.
    most
        How many to keep.
    seed
        The source of all randomness.

    Returns
    -------
    ndarray or slice
        What selects the sample.
    """
    if rows <= most:
        return slice(None)
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))
