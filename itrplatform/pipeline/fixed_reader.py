"""What a fixed score or rule would do with each of a study's units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats, Ints, Label
from itrplatform.errors import ItrError
from itrplatform.evaluation.held_out import Choice
from itrplatform.policy.caps import draw
from itrplatform.policy.decider import Decider
from itrplatform.policy.policy import Policy
from itrplatform.policy.rule import favouring, without_rounding_error
from itrplatform.study.design import stated_by_arm
from itrplatform.study.study import Study
from itrplatform.table.cells import normalize_name
from itrplatform.table.columns import (
    describe_rows,
    find_label,
    read_arms,
    read_flags,
    read_numbers,
    select_columns,
)


@dataclass(frozen=True)
class FixedReader:
    """Reads what the user gave for one stage: as scores, as arms or as a policy."""

    name: str
    study: Study
    stage: int

    @property
    def labels(self) -> tuple[Label, ...]:
        return self.study.sample.stages[self.stage].schema.arms

    @property
    def deciding(self) -> Ints:
        """The units that face this stage, in the order of the user's table."""
        sample = self.study.sample
        units = np.flatnonzero(sample.stages[self.stage].arm >= 0)
        by_position = np.full(len(self.study.frame), -1)
        by_position[sample.position[units]] = units
        return by_position[by_position >= 0]

    def scores(self, given: Any) -> Choice:
        """A score is a net gain, so its effect is that plus the costs."""
        given = given(self.study.frame) if callable(given) else given
        if isinstance(given, pd.DataFrame) and given.shape[1] > 1:
            given = dict(given.items())
        if isinstance(given, Mapping):
            by_arm = {
                find_label(arm, self.labels, f"arm in {self.name!r}"): each for arm, each in given.items()
            }
        elif not isinstance(given, str) and np.ndim(given) == 2:
            by_arm = dict(
                enumerate(
                    given.to_dict("series").values()
                    if isinstance(given, pd.DataFrame)
                    else np.transpose(given),
                    start=1,
                )
            )
        else:
            by_arm = {1: given}
        if sorted(by_arm) != list(range(1, len(self.labels))):
            raise ItrError(
                f"The score {self.name!r} needs one column for each arm of {list(self.labels[1:])}, by arm."
            )
        units = self.deciding
        net = np.zeros((len(self.study.sample), len(self.labels)))
        for arm, each in by_arm.items():
            column = self._column(each, units)
            self._check_complete(column, np.isnan(values := read_numbers(column)))
            net[units, arm] = without_rounding_error(values)
        stage = self.study.sample.stages[self.stage]
        worth = self.study.sample.outcome_value * (1.0 if stage.value is None else stage.value[:, None])
        return Choice.best_of(net, (net[:, 1:] + stage.costs[:, 1:] - stage.costs[:, :1]) / worth)

    def rule(self, given: Any) -> Choice:
        """From arms or from their probabilities. The treatment column stands for the policy as logged."""
        sample, stage = self.study.sample, self.study.sample.stages[self.stage]
        given = given(self.study.frame) if callable(given) else given
        logged = isinstance(given, str) and normalize_name(given) == normalize_name(stage.schema.treatment)
        if not (logged or isinstance(given, Mapping) or (np.ndim(given) == 2 and np.shape(given)[1] > 1)):
            return Choice.best_of(favouring(self.arms(given), None, stage.arms))
        if len(sample.stages) > 1:
            raise ItrError(f"{self.name!r} gives arms by chance, which needs a single decision.")
        if (
            logged
        ):  # its net gains must not depend on the arms received, which tests would take for a forecast
            return Choice(
                stage.arm,
                None,
                np.zeros(stage.allowed.shape),
                chances=stage.probabilities,
                logged=np.zeros(0),
            )
        chances = self._chances(given) * stage.allowed
        chances[:, 0] += 1 - chances.sum(axis=1)
        arm = draw(chances, np.random.default_rng(0).random(len(chances)))
        return replace(Choice.best_of(favouring(arm, None, stage.arms)), chances=chances)

    def _chances(self, given: Any) -> Floats:
        if not isinstance(given, Mapping | pd.DataFrame):
            if np.shape(given)[1] != len(self.labels):
                raise ItrError(
                    f"The rule {self.name!r} needs a column of probabilities for each of {list(self.labels)}."
                )
            given = dict(zip(self.labels, np.transpose(given), strict=True))
        units, sources, columns = self.deciding, list[float | str | None]([None] * len(self.labels)), {}
        for label, each in given.items():
            arm = find_label(label, self.labels, f"arm in {self.name!r}")
            sources[arm] = float(each) if isinstance(each, Real) else str(arm)
            columns[str(arm)] = None if isinstance(each, Real) else self._column(each, units).to_numpy()
        frame = pd.DataFrame(columns, index=self.study.frame.index[self.study.sample.position[units]])
        chances = np.empty((len(units), len(self.labels)))
        try:
            chances[units] = stated_by_arm(frame, sources, self.labels, np.zeros(len(units), int), whole=True)
        except ItrError as error:
            raise ItrError(str(error).replace("`probabilities`", f"The rule {self.name!r}", 1)) from None
        return chances

    def arms(self, given: Any) -> Ints:
        arm = np.zeros(len(self.study.sample), np.intp)
        if isinstance(given, Label | np.generic) and given not in self.study.frame.columns:
            return arm + find_label(np.asarray(given).item(), self.labels, f"arm in {self.name!r}")
        units = self.deciding
        column = self._column(given, units)
        if column.dtype == bool and len(self.labels) == 2 and set(self.labels) != {0, 1}:
            arm[units] = column  # true means "treat", even beside an arm called 1
            return arm
        try:
            arm[units] = read_arms(column, self.labels)
        except ItrError:
            # With two arms, true and false say whether to treat.
            if len(self.labels) > 2 or not column.isin([0, 1]).all():
                raise
            arm[units] = read_flags(column)
        self._check_complete(column, arm[units] < 0)
        return arm

    def policy(self, policy: Policy) -> Choice:
        sample, units = self.study.sample, self.deciding
        arms = [
            find_label(arm, self.labels, f"arm of policy {self.name!r}") for arm in policy.arms(self.stage)
        ]
        if arms[0]:
            raise ItrError(
                f"Policy {self.name!r} has the control {self.labels[arms[0]]!r}. Give the study the same."
            )
        decider = policy.decider(self.stage)
        predicted = decider.net_gains(_rows(self.study.frame, sample.position[units]), ties=False)
        chosen = decider.choose(predicted)
        self.validate_totals(decider, decider.totals(predicted, chosen))
        net = np.full((len(sample), len(self.labels)), -np.inf)
        net[:, 0] = 0
        own = favouring(chosen, predicted.net, len(arms)) if policy.spec.threshold else predicted.net
        net[units[:, None], arms] = own
        choice = Choice.best_of(net)
        if policy.rules[0].spend_model:
            costs = np.zeros(net.shape)
            costs[units[:, None], arms] = predicted.costs
            choice = replace(choice, costs=costs)
        if not policy.rules[0].ranks or policy.spec.regime == "static":
            return choice
        effects = np.zeros(net.shape)
        effects[units[:, None], arms[1:]] = predicted.gains / policy.spec.outcome_value
        return replace(choice, effects=effects[:, 1:])

    def validate_totals(self, decider: Decider, totals: Floats) -> None:
        """Reject a table in which a feature of the policy is almost entirely missing."""
        decider.check_totals(totals, stored_budget=False)

    def _column(self, given: Any, units: Ints) -> pd.Series:
        frame = self.study.frame
        given = given(frame) if callable(given) else given
        if isinstance(given, str):
            if given in self.study.spec.results:
                raise ItrError(
                    f"{self.name!r} reads the outcome {given!r}, which was not known when the arms were "
                    "given. Use a column that was."
                )
            column = select_columns(frame, [given])[given]
        elif isinstance(given, pd.Series):
            column = self._aligned(given)
        elif np.shape(given) == (len(frame),):
            column = pd.Series(np.asarray(given), index=frame.index)
        else:
            raise ItrError(
                f"{self.name!r} has shape {np.shape(given)}, but the study's table has {len(frame):,} rows. "
                "Give a column's name, or one value for each row."
            )
        return column.rename(given if isinstance(given, str) else self.name).iloc[
            self.study.sample.position[units]
        ]

    def _aligned(self, series: pd.Series) -> pd.Series:
        index = self.study.frame.index
        if series.index.equals(index):
            return series
        if not (series.index.is_unique and index.is_unique and index.isin(series.index).all()):
            raise ItrError(
                f"The index of {self.name!r} does not match the study's, so its rows cannot be aligned. "
                "Give it the same index, or pass an array in the table's order."
            )
        return series.reindex(index)

    def _check_complete(self, column: pd.Series, missing: np.ndarray) -> None:
        if missing.any():
            raise ItrError(
                f"{column.name!r} is missing in {describe_rows(column.index, missing)}. Fill it in."
            )


def _rows(frame: pd.DataFrame, positions: Ints) -> pd.DataFrame:
    return frame if len(positions) == len(frame) else frame.iloc[positions]
