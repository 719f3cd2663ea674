"""What the core relies on in a propensity model."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from itrplatform.arrays import Floats
from itrplatform.extension.registry import default_registry
from itrplatform.learn.model import Assignments, PropensityModel
from itrplatform.table.encoder import Features
from itrplatform.testing import cases, contract
from itrplatform.testing.cases import ROWS
from itrplatform.testing.contract import require, require_close


def check_propensity_model(model: object, *, skip: Collection[str] = ()) -> None:
    """Check a propensity model. Raises a `ContractError` that lists what is broken.

    Parameters
    ----------
    model
        Its class, an instance, its name or a mapping of `name` and options.
    skip
        The names of clauses to leave out.
    """
    subject = default_registry().resolve(PropensityModel, model)
    clauses = [learning, known, missing_values, no_features, several_arms, weights, no_leak, seeding, inputs]
    contract.verify(f"Propensity model {subject.name!r}", subject, clauses, skip)


def learning(model: PropensityModel) -> None:
    """It finds strong confounding, unless its class sets `estimated = False`. Column 0 is the control."""
    _require_learned(model, _units(), _units(seed=1))


def known(model: PropensityModel) -> None:
    """It learns nothing from `training` if its class sets `estimated = False`, which skips cross-fitting."""
    if not model.estimated:
        units, new = _units(), _units(seed=1)
        control = np.where(units.features.values[:, 0] > -0.5, 0, units.arm)
        before, after = (_probabilities(model, each, new) for each in (units, replace(units, arm=control)))
        require_close(before, after, "Other training arms changed its probabilities. Set `estimated = True`.")


def missing_values(model: PropensityModel) -> None:
    """It takes categories, constant columns and NaN, also in a column that had no gaps in training."""
    new = _units(messy=True, seed=1)
    new.features.values[:5] = np.nan
    _require_learned(model, _units(messy=True), new)


def no_features(model: PropensityModel) -> None:
    """It works with no columns."""
    units = replace(_units(), features=Features(np.empty((ROWS, 0)), ()))
    _probabilities(model, units, units)


def several_arms(model: PropensityModel) -> None:
    """It gives a column for each of several arms, in their order."""
    _require_learned(model, _units(arms=3), _units(arms=3, seed=1))


def weights(model: PropensityModel) -> None:
    """It follows `training.weights`."""
    units, (minority, weight) = _units(), cases.heavy_minority()
    mixed = replace(units, arm=np.where(minority, units.arm, 1 - units.arm), weights=weight)
    _require_learned(model, mixed, _units(seed=1))


def no_leak(model: PropensityModel) -> None:
    """It never reads the arms of the new units."""
    new = _units(seed=1)
    before, after = (_probabilities(model, _units(), each) for each in (new, replace(new, arm=1 - new.arm)))
    require_close(
        before, after, "Changing `new.arm` changed its probabilities. Learn from `training` alone.", 0
    )


def seeding(model: PropensityModel) -> None:
    """One seed gives one answer, with no global state and no printing."""
    contract.require_repeatable(lambda: _probabilities(model, _units(), _units(seed=1)))


def inputs(model: PropensityModel) -> None:
    """It leaves its inputs, which other models share, as they were."""
    training, new = _units(messy=True), _units(messy=True, seed=1)
    arrays = [training.features.values, training.arm, training.weights, new.features.values]
    contract.require_untouched(arrays, lambda: model.probabilities(training, new, 0))


def _units(arms: int = 2, messy: bool = False, seed: int = 0) -> Assignments:
    """The larger the first feature, the later the arm."""
    features, random = cases.features(messy=messy, seed=seed), np.random.default_rng(seed + 2)
    pull = features.values[:, :1] * np.linspace(-2, 2, arms) + random.gumbel(size=(ROWS, arms))
    return Assignments(features, pull.argmax(axis=1), np.full((ROWS, arms), 1 / arms), np.ones(ROWS))


def _probabilities(model: PropensityModel, training: Assignments, new: Assignments) -> Floats:
    given = np.asarray(model.probabilities(training, new, 0), float)
    require(given.shape == new.design.shape, f"It gave shape {given.shape}, not {new.design.shape}.")
    require((given >= 0).all(), "Some probabilities are negative or NaN.")
    require_close(given.sum(axis=1), np.ones(len(given)), "Its rows do not sum to 1.", 1e-4)
    return given


def _require_learned(model: PropensityModel, training: Assignments, new: Assignments) -> None:
    received = _probabilities(model, training, new)[np.arange(ROWS), new.arm].mean()
    require(
        received > 1.1 / new.arms or not model.estimated,
        f"The arms received got a mean probability of {received:.2f}, little or no better than a guess.",
    )
