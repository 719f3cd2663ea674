"""An experiment, or observational data, and what its columns mean."""

import copy
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from itrplatform.arrays import Label
from itrplatform.extension.registry import Registry, default_registry
from itrplatform.study.enrolment import Labels, enrol
from itrplatform.study.reading import Encoding, read_further, read_sample
from itrplatform.study.sample import Sample
from itrplatform.study.spec import Stage, StudySpec
from itrplatform.table.columns import read_numbers, select_columns
from itrplatform.table.connector import open_source
from itrplatform.table.hashing import Hashes, hash_ids
from itrplatform.threads import with_spare_threads


class Study:
    """A table and the role of each column.

    `outcome` and `design` are required, and either `treatment`, `control` and `features`, or `stages`. The
    data are read and checked at once, unless they come in partitions that may not fit in memory.

    Parameters
    ----------
    data
        A data frame, a path or a connector, with a row for each unit.
    treatment
        The column that says which arm each unit got.
    control
        The arm that the others are compared with.
    outcome
        The column to improve.
    features
        The columns that a rule may use, all known before treatment. The list may be empty.
    design
        Say "randomized" only if chance decided the arms, "adaptive" for a bandit, and else "observational".
    stages
        The decisions in order. Each lists the features that became known since the one before.
    confounders
        Columns that are adjusted for, but that no rule uses.
    probabilities
        Each arm's probability, as a number or a column; or one column with that of the arm received.
    strata
        The column, or columns, within whose groups arms were randomized.
    cluster
        The column of groups that were assigned together, or whose outcomes go together.
    weights
        A column of sampling weights.
    id
        The column that identifies a unit.
    minimize
        Whether a lower outcome is better.
    costs
        The cost of each arm, as a number or a column. Arms left out are free.
    value
        The worth of one outcome unit, in the currency of the costs: a number or a column.
    spent
        The column of what each unit turned out to cost, such as a coupon that is paid if it is used.
    event
        If the outcome is a time, a true/false column: whether the event was seen then, or follow-up ended.
    competing_event
        A true/false column: whether the time ended with another event, after which `event` cannot occur.
    horizon
        With `event`, the time up to which arms are compared.
    measure
        With `event`: the "mean_time" without the event up to the horizon, or "survival" at it.
    received
        A true/false column: who took the treatment up. It adds the complier effect.
    time
        The column of when each unit was assigned. A split that changed over time is allowed for.
    periods
        With `time`, the first time of each new split, as numbers or dates. By default they are detected.
    arms
        Study only these arms, and the control.
    allowed
        By arm, a true/false column: who may be given it.
    guardrails
        Other outcomes to report: columns, or ratios of means as in {"name": ..., "ratio": [top, bottom]}.
    missing
        What to do with units that have no outcome or treatment: "refuse", "drop" or "weight".
    target
        Whom the study is about: "all" units, the "treated", or the "overlap" population of those who might
        have got any arm. The last two need less overlap.
    population
        How many units the policy is for. Totals and count or spend budgets refer to it; by default the
        study's size.
    currency
        What to write beside amounts of money, such as "$".
    name
        The study's name in reports and in the tracker.
    registry
        Where names are looked up, if not in the default registry.
    **misspelt
        Refused, with the nearest real option.

    Examples
    --------
    >>> import itrplatform as itr
    >>> frame = itr.datasets.trial(500).frame
    >>> itr.Study(frame, treatment="treated", control=0, outcome="y", features=["x1"], design="randomized")
    <Study: treated on y, randomized>
    """

    def __init__(
        self,
        data: object,
        *,
        treatment: str | None = None,
        control: Label | None = None,
        outcome: str | None = None,
        features: Collection[str] | None = None,
        design: Literal["randomized", "observational", "adaptive"] | None = None,
        stages: Sequence[Stage | Mapping[str, Any]] | None = None,
        confounders: Collection[str] | None = None,
        probabilities: Mapping[Any, float | str] | str | None = None,
        strata: str | Sequence[str] | None = None,
        cluster: str | None = None,
        weights: str | None = None,
        id: str | None = None,
        minimize: bool | None = None,
        costs: Mapping[Any, float | str] | None = None,
        value: float | str | None = None,
        spent: str | None = None,
        event: str | None = None,
        competing_event: str | None = None,
        horizon: float | None = None,
        measure: Literal["mean_time", "survival"] | None = None,
        received: str | None = None,
        time: str | None = None,
        periods: Collection[float | str | date] | None = None,
        arms: Collection[Label] | None = None,
        allowed: Mapping[Any, str] | None = None,
        guardrails: Collection[str | Mapping[str, Any]] | None = None,
        missing: Literal["refuse", "drop", "weight"] | None = None,
        target: Literal["all", "treated", "overlap"] | None = None,
        population: int | None = None,
        currency: str | None = None,
        name: str | None = None,
        registry: Registry | None = None,
        **misspelt: Any,
    ) -> None:
        self.spec = StudySpec.from_arguments(locals(), misspelt)
        self.source = open_source(data, registry or default_registry())
        if not self.source.partitions():
            self.sample  # noqa: B018

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The columns that were read, in the user's row order."""
        with with_spare_threads(pa.cpu_count()):
            return select_columns(self.source.read(self.spec.columns), self.spec.columns)

    @cached_property
    def _read(self) -> tuple[Sample, Labels, dict[str, int]]:
        return read_sample(self.frame, self.spec)

    @property
    def sample(self) -> Sample:
        """The checked arrays, in an order that does not depend on the table's."""
        return self._read[0]

    @property
    def dropped(self) -> dict[str, int]:
        """How many rows of each arm `missing="drop"` removed."""
        return self._read[2]

    @property
    def population(self) -> int:
        """How many units totals, and count or spend budgets, are for."""
        target, arm = self.sample.target, self.sample.stages[0].arm
        return self.spec.population or (target.size(arm) if target else len(arm))

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the rows, whatever their order."""
        return self.sample.fingerprint()

    @cached_property
    def ids(self) -> Hashes | None:
        """A hash of each unit's id, in the sample's order."""
        return hash_ids(self.frame[self.spec.id].iloc[self.sample.position]) if self.spec.id else None

    @cached_property
    def headers(self) -> list[str]:
        """The names of all the source's columns."""
        return self.source.headers(self.spec.columns)

    @classmethod
    def of_further_rows(cls, frame: pd.DataFrame, spec: StudySpec, encoding: Encoding) -> Self | None:
        """More rows of a study, read as its first ones were. None if the study keeps none of them.

        Parameters
        ----------
        frame
            The further rows.
        spec
            The roles of their columns.
        encoding
            How the first rows were read.

        Returns
        -------
        Study or None
        """
        study = cls.__new__(cls)
        study.spec = spec
        study.frame = frame
        enrolment = enrol(frame, spec, encoding.labels)
        if enrolment.frame.empty:
            return None
        study._read = read_further(enrolment, spec, encoding), enrolment.labels, enrolment.dropped
        return study

    @property
    def encoding(self) -> Encoding:
        """How this study read its table."""
        sample, labels, _ = self._read
        weights = (
            read_numbers(self.frame[self.spec.weights])[sample.position] if self.spec.weights else np.ones(1)
        )
        columns = {column.name: column for column in sample.stages[0].adjustment.columns}
        return Encoding(labels, columns, float(weights.mean()))

    def with_columns(
        self, names: Collection[str], text: Collection[str] = (), everything: bool = False
    ) -> Self:
        """This study with more of its source's columns in `frame`.

        Parameters
        ----------
        names
            The columns to add.
        text
            Columns that must not be parsed as numbers.
        everything
            Whether to add all the others too.

        Returns
        -------
        Study
        """
        if not everything and set(names) <= set(self.frame.columns):
            return self
        needed = list(dict.fromkeys([*self.spec.columns, *names]))
        table = self.source.read(None if everything else needed, set(text) - set(self.spec.columns))
        wider = copy.copy(self)
        wider.frame = select_columns(table, needed)
        if everything:
            wider.frame = pd.concat([wider.frame, table.drop(columns=needed, errors="ignore")], axis=1)
        # A database may answer in another order the second time.
        if not wider.frame[list(self.spec.columns)].equals(self.frame[list(self.spec.columns)]):
            for stale in ("_read", "fingerprint", "ids"):
                vars(wider).pop(stale, None)
        return wider

    def stratified_by(self, name: str) -> Self:
        """This study with one more of the columns in `frame` among its strata.

        Parameters
        ----------
        name
            The column.

        Returns
        -------
        Study
        """
        study = type(self).__new__(type(self))
        study.spec = self.spec.model_copy(update={"strata": (*self.spec.strata, name)})
        study.source, study.frame = self.source, self.frame
        return study

    def with_sample(self, sample: Sample) -> Self:
        """This study with other arrays for the same units.

        Parameters
        ----------
        sample
            The arrays.

        Returns
        -------
        Study
        """
        study = copy.copy(self)
        study._read = sample, *self._read[1:]
        return study

    def __repr__(self) -> str:
        return f"<Study: {self.spec.title}, {self.spec.design}>"
