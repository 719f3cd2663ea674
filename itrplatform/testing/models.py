"""What learners rely on in a base model."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import TypeAdapter

from itrplatform.arrays import Floats
from itrplatform.learn.model import Examples, Model, ModelOption, Predictor
from itrplatform.storage.packing import Packed
from itrplatform.table.encoder import Features
from itrplatform.testing import cases, contract
from itrplatform.testing.cases import ROWS
from itrplatform.testing.contract import require, require_close


def check_model(model: object, *, allow_pickle: bool = True, skip: Collection[str] = ()) -> None:
    """Check a base model. Raises a `ContractError` that lists what is broken.

    Parameters
    ----------
    model
        Anything that a learner's `model` option takes.
    allow_pickle
        With False, it must load without pickle, as an installed plugin's should.
    skip
        The names of clauses to leave out.
    """
    subject = _Subject(TypeAdapter(ModelOption).validate_python(model), allow_pickle)
    clauses = [
        learning, missing_values, no_features, binary_target, constant_target, few_rows, weights, by_arm,
        seeding, inputs, single_rows, no_rows_kept, save_and_load,
    ]  # fmt: skip
    contract.verify(f"Model {subject.model.name!r}", subject, clauses, skip)


@dataclass
class _Subject:
    model: Model
    allow_pickle: bool

    @cached_property
    def predictor(self) -> Predictor:
        return self.model.fit(_examples(), 0)

    def predictions(self, examples: Examples) -> Floats:
        return _predict(self.model.fit(examples, 0), examples.features.values)


def learning(subject: _Subject) -> None:
    """It finds a strong signal."""
    _require_near(_predict(subject.predictor, _examples().features.values), _examples().target)


def missing_values(subject: _Subject) -> None:
    """It takes categories, constant columns and NaN, also in a column that had no gaps in training."""
    examples = _examples(messy=True)
    predictor = subject.model.fit(examples, 0)
    _require_near(_predict(predictor, examples.features.values), examples.target)
    _predict(predictor, np.full_like(examples.features.values, np.nan))


def no_features(subject: _Subject) -> None:
    """With no columns, it predicts the mean."""
    examples = replace(_examples(), features=Features(np.empty((ROWS, 0)), ()))
    _require_near(subject.predictions(examples), float(examples.target.mean()))


def binary_target(subject: _Subject) -> None:
    """For a target of 0 and 1 it predicts probabilities, not classes."""
    examples = _examples()
    chance = 0.5 + 0.45 * examples.features.values[:, 0]
    predicted = subject.predictions(
        replace(examples, target=1.0 * (np.random.default_rng(0).random(ROWS) < chance))
    )
    require(((predicted >= 0) & (predicted <= 1)).all(), "Some predictions lie outside 0 and 1. Clip them.")
    require(not np.isin(predicted, (0, 1)).all(), "Every prediction is 0 or 1.")


def constant_target(subject: _Subject) -> None:
    """It predicts a target that never varies, as in an arm where nobody responded."""
    _require_near(subject.predictions(replace(_examples(), target=np.zeros(ROWS))), 0.0)


def few_rows(subject: _Subject) -> None:
    """It fits a handful of rows, as in a small arm."""
    subject.predictions(_examples().take(slice(4)))


def weights(subject: _Subject) -> None:
    """It follows `examples.weights`."""
    examples, (minority, weight) = _examples(), cases.heavy_minority()
    mixed = replace(examples, target=np.where(minority, 1, -1) * examples.target, weights=weight)
    agreement = np.mean(np.sign(subject.predictions(mixed)) == np.sign(examples.target))
    require(agreement > 0.7, "It followed the many light rows, and not the few heavy ones.")


def by_arm(subject: _Subject) -> None:
    """As an outcome model it gives a column for each arm."""
    examples, arm = _examples(), np.arange(ROWS) % 3
    predictor = subject.model.fit_by_arm(replace(examples, target=examples.target + 3 * arm), arm, 3, 0)
    predicted = predictor.predict(examples.features.values)
    require(np.shape(predicted) == (ROWS, 3), f"It gave shape {np.shape(predicted)}, not {(ROWS, 3)}.")
    _require_near(predicted, examples.target[:, None] + 3 * np.arange(3))


def seeding(subject: _Subject) -> None:
    """One seed gives one model, with no global state and no printing."""
    contract.require_repeatable(lambda: subject.predictions(_examples()))


def inputs(subject: _Subject) -> None:
    """It leaves its inputs, which other models share, as they were."""
    examples = _examples(messy=True)
    arrays = [examples.features.values, examples.target, examples.weights]
    contract.require_untouched(arrays, lambda: subject.model.fit(examples, 0).predict(arrays[0]))


def single_rows(subject: _Subject) -> None:
    """A row gets the same answer alone as in a batch."""
    contract.require_row_by_row(subject.predictor.predict, _examples().features.values)


def no_rows_kept(subject: _Subject) -> None:
    """Its predictor holds no training rows."""
    contract.require_no_rows(subject.predictor, _examples().features.values[:, 0])


def save_and_load(subject: _Subject) -> None:
    """Its predictor can be saved in a policy, and predicts the same once loaded."""
    name, values = subject.model.name, _examples().features.values
    (loaded,) = Packed.of([subject.predictor], name).unpack(name, subject.allow_pickle)
    require_close(loaded.predict(values), subject.predictor.predict(values), "Its predictions changed.", 1e-9)


def _examples(messy: bool = False) -> Examples:
    features = cases.features(messy=messy)
    target = 2 * features.values[:, 0] + np.random.default_rng(1).normal(scale=0.1, size=ROWS)
    return Examples(features, target, np.ones(ROWS))


def _predict(predictor: Predictor, values: Floats) -> Floats:
    predicted = np.asarray(predictor.predict(values), float)
    require(predicted.shape == (len(values),), f"It gave shape {predicted.shape}, not {(len(values),)}.")
    require(np.isfinite(predicted).all(), "Some predictions are not finite.")
    return predicted


def _require_near(predicted: Floats, truth: Floats | float) -> None:
    error = np.sqrt(np.mean((predicted - truth) ** 2))
    require(error < 0.7, f"Its root mean squared error is {error:.2f}, where 0.7 is easy.")
