"""What the core relies on in a learner."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats
from itrplatform.errors import ItrWarning
from itrplatform.extension.registry import default_registry
from itrplatform.learn.learner import Learner
from itrplatform.pipeline.api import fit, run
from itrplatform.policy.loading import load_policy
from itrplatform.policy.policy import Policy
from itrplatform.study.study import Study
from itrplatform.testing import cases, contract
from itrplatform.testing.cases import ARMS, QUICK, ROWS, study, trial
from itrplatform.testing.contract import require, require_close


def check_learner(learner: object, *, allow_pickle: bool = True, skip: Collection[str] = ()) -> None:
    """Check a learner. Raises a `ContractError` that lists what is broken.

    Parameters
    ----------
    learner
        Its class, an instance, its name or a mapping of `name` and options.
    allow_pickle
        With False, it must load without pickle, as an installed plugin's should.
    skip
        The names of clauses to leave out.
    """
    subject = _Subject(default_registry().resolve(Learner, learner), allow_pickle)
    clauses = [
        learning, labels, missing_values, categories, no_features, binary_outcome, confounders, costs,
        several_arms, weights, seeding, single_rows, no_rows_kept, no_leak, save_and_load,
    ]  # fmt: skip
    contract.verify(f"Learner {subject.learner.name!r}", subject, clauses, skip)


@dataclass
class _Subject:
    learner: Learner
    allow_pickle: bool

    def fit(self, study: Study) -> Policy:
        return fit(study, self.learner, **QUICK)

    @cached_property
    def policy(self) -> Policy:
        return self.fit(study(trial()))

    def require_right(self, frame: pd.DataFrame, best: Any, **options: Any) -> Policy:
        policy = self.fit(study(frame, **options))
        _require_arms(policy, frame, best)
        return policy


def learning(subject: _Subject) -> None:
    """It finds a strong effect; larger outcomes are better, and arm 0 is the control."""
    _require_arms(subject.policy, trial(), _best(trial()))


def labels(subject: _Subject) -> None:
    """What the user calls arms and columns changes nothing."""
    frame = trial()
    renamed = frame.assign(arm=frame.arm.map({ARMS[0]: -1, ARMS[1]: 1})).rename(columns={"x": 'a "b": [c]'})
    policy = subject.fit(study(renamed, control=-1, features=['a "b": [c]', "z"]))
    require_close(_scores(policy, renamed), _scores(subject.policy, frame), "Renaming changed its scores.")


def missing_values(subject: _Subject) -> None:
    """Features may be NaN, also in a column that had no gaps in training."""
    frame = trial().assign(constant=1.0)
    frame.loc[::5, "z"] = np.nan
    policy = subject.require_right(frame, _best(frame), features=["x", "z", "constant"])
    policy.assign(frame.head(10).assign(x=np.nan, constant=np.nan))


def categories(subject: _Subject) -> None:
    """A category arrives as its level's position, in no meaningful order; an unseen one as NaN."""
    frame = trial()
    frame["region"] = np.where(frame.x > 0, "north", np.where(frame.z > 0, "east", "west"))
    policy = subject.fit(study(frame, features=["region", "z"]))
    _require_arms(policy, frame, _best(frame), least=0.7)
    with warnings.catch_warnings(action="ignore", category=ItrWarning):
        policy.assign(frame.assign(region="south"))


def no_features(subject: _Subject) -> None:
    """With no features, it gives everyone the best arm."""
    frame = trial()
    subject.require_right(frame.assign(y=frame.y + 2 * (frame.arm == ARMS[1])), ARMS[1], features=[])


def binary_outcome(subject: _Subject) -> None:
    """It learns from an outcome of 0 and 1."""
    frame = trial()
    subject.require_right(frame.assign(y=frame.y > 0), _best(frame))


def confounders(subject: _Subject) -> None:
    """Its rule reads only `decision.features`, though `decision.adjustment` may have more columns."""
    subject.require_right(trial(), _best(trial()), features=["x"], confounders=["z"])


def costs(subject: _Subject) -> None:
    """Effects are before costs; a rule that assigns learns from `decision.rewards`, which are after them."""
    frame = trial()
    best = np.where(frame.x > 0.5, ARMS[1], ARMS[0])
    subject.require_right(frame, best, costs={ARMS[1]: 1.5}, value=1)


def several_arms(subject: _Subject) -> None:
    """It chooses among several arms, unless its class sets `supports_several_arms = False`."""
    if subject.learner.supports_several_arms:
        frame = trial(arms=3)
        subject.require_right(frame, np.where(frame.x > 0, ARMS[1], ARMS[2]))


def weights(subject: _Subject) -> None:
    """It follows `decision.weights`, unless its class sets `supports_weights = False`."""
    if subject.learner.supports_weights:
        frame, (minority, weight) = trial(), cases.heavy_minority()
        frame = frame.assign(y=frame.y.where(minority, -frame.y), weight=weight)
        subject.require_right(frame, _best(frame), weights="weight")


def seeding(subject: _Subject) -> None:
    """One seed gives one rule, with no global state and no printing."""
    contract.require_repeatable(lambda: _scores(subject.fit(study(trial())), trial()))


def single_rows(subject: _Subject) -> None:
    """A row gets the same answer alone as in a batch."""
    policy, values = subject.policy, trial()[["x", "z"]].to_numpy()
    contract.require_row_by_row(lambda rows: _scores(policy, pd.DataFrame(rows, columns=["x", "z"])), values)


def no_rows_kept(subject: _Subject) -> None:
    """Its rule holds no training rows."""
    contract.require_no_rows(subject.policy.rules, trial().x.to_numpy())


def no_leak(subject: _Subject) -> None:
    """Replacing one fold's outcomes by noise leaves that fold's scores bit-identical."""
    frame = trial().assign(fold=np.arange(ROWS) % 3)
    last = frame.fold == 2
    noisy = frame.assign(y=frame.y.mask(last, np.random.default_rng(1).normal(size=ROWS)))
    before, after = (
        run(study(each), [subject.learner], folds="fold", metrics=[], tracking=False, **QUICK).held_out()[
            last
        ]
        for each in (frame, noisy)
    )
    require(before.equals(after), "They changed. Keep nothing from one call of fit() for the next.")


def save_and_load(subject: _Subject) -> None:
    """A saved policy loads and gives the same scores."""
    with TemporaryDirectory() as folder:
        subject.policy.save(Path(folder, "policy"))
        loaded = load_policy(Path(folder, "policy"), allow_pickle=subject.allow_pickle)
    require_close(_scores(loaded, trial()), _scores(subject.policy, trial()), "Its scores changed.", 1e-9)


def _best(frame: pd.DataFrame) -> Any:
    return np.where(frame.x > 0, ARMS[1], ARMS[0])


def _scores(policy: Policy, frame: pd.DataFrame) -> Floats:
    return policy.decider().net_gains(frame).net


def _require_arms(policy: Policy, frame: pd.DataFrame, best: Any, least: float = 0.8) -> None:
    right = (policy.assign(frame) == best).mean()
    require(right >= least, f"It gave {right:.0%} of units their best arm, where {least:.0%} is easy.")
