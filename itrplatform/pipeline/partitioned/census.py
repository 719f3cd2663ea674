"""The first look at a partitioned table: how many units each arm has, and a seeded sample of them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Label
from itrplatform.crossfit.workers import Workers
from itrplatform.errors import ItrError
from itrplatform.pipeline.features import list_features
from itrplatform.pipeline.fixed import NeededColumns
from itrplatform.pipeline.job import Job
from itrplatform.study.combinations import validate_combination
from itrplatform.study.design import DESIGNS, shares_of_cells
from itrplatform.study.spec import StudySpec
from itrplatform.study.study import Study
from itrplatform.table.cells import normalize_name
from itrplatform.table.columns import find_label, read_flags, read_labels, read_numbers, select_columns
from itrplatform.table.connector import Connector

_SAMPLE_ROWS = 200_000
"""Enough for outcome models that narrow the intervals, and for bins far finer than any standard error."""


@dataclass(frozen=True)
class Partition:
    """One piece of the table, and how many of its rows are in the sample."""

    number: int
    source: Connector
    rows: int
    sampled: int

    def in_sample(self, seed: int) -> Flags:
        chosen = np.zeros(self.rows, bool)
        chosen[np.random.default_rng([seed, self.number]).choice(self.rows, self.sampled, replace=False)] = (
            True
        )
        return chosen


@dataclass(frozen=True)
class Census:
    """Reads partitions so that each one, alone, carries the probabilities of the whole design."""

    spec: StudySpec
    """The user's, with strata replaced by the probabilities that they imply."""
    partitions: tuple[Partition, ...]
    columns: tuple[str, ...]
    text: Collection[str]
    shares: pd.DataFrame | None
    """A column of probabilities for each arm, indexed by the groups within which they hold."""
    seed: int
    train_rows: int | None = None
    """The size of the sample, if it only trains. Otherwise it is also judged."""
    sampled: Study | None = None

    @classmethod
    def take(
        cls,
        spec: StudySpec,
        sources: Sequence[Connector],
        columns: Sequence[str],
        text: Collection[str],
        sample_rows: int,
        seed: int,
        workers: Workers,
    ) -> Self:
        counted = workers.map("Counting rows", _count, spec, sources)
        sizes = np.array([rows for rows, _ in counted])
        quotas = np.diff(np.round(np.cumsum([0, *sizes]) * min(1, sample_rows / sizes.sum()))).astype(int)
        partitions = tuple(map(Partition, range(len(sources)), sources, sizes.tolist(), quotas.tolist()))
        changes: dict[str, Any] = {"strata": (), "confounders": (*spec.confounders, *spec.strata)}
        shares = None
        if DESIGNS[spec.design].by_lottery and spec.probabilities is None:
            shares = _shares(spec, pd.concat(counts for _, counts in counted))
            if shares.index.names == [None]:
                changes["probabilities"], shares = shares.iloc[0].to_dict(), None
            else:
                changes["probabilities"] = {arm: f"probability of {arm}" for arm in shares}
                shares = shares.rename(columns=changes["probabilities"])
        return cls(spec.model_copy(update=changes), partitions, tuple(columns), text, shares, seed)

    @property
    def rows(self) -> int:
        return sum(partition.rows for partition in self.partitions)

    @property
    def study(self) -> Study:
        """The sample, as a study in memory."""
        assert self.sampled
        return self.sampled

    @property
    def population(self) -> int:
        """About how many of the rows are in the study."""
        return round(self.rows * len(self.study.sample) / len(self.study.frame))

    @property
    def judged(self) -> int:
        return self.population - (self.train_rows or 0)

    def sample(self, workers: Workers) -> pd.DataFrame:
        return pd.concat(workers.map("Sampling", Census._sampled, self, self.partitions))

    def rest(self, partition: Partition) -> pd.DataFrame:
        return self._read(partition, ~partition.in_sample(self.seed))

    def _sampled(self, partition: Partition) -> pd.DataFrame:
        return self._read(partition, partition.in_sample(self.seed))

    def _read(self, partition: Partition, rows: Flags) -> pd.DataFrame:
        frame = select_columns(partition.source.read(self.columns, self.text), self.columns)
        if len(frame) != partition.rows:
            raise ItrError("The data changed while they were being read. Run again on a copy that stays put.")
        frame = frame[rows]
        return (
            frame
            if self.shares is None
            else frame.join(self.shares, on=list(map(str, self.shares.index.names)))
        )


def take_census(study: Study, job: Job, workers: Workers) -> Census:
    validate_combination(["partitions", *list_features(study.spec, job)])
    needs, headers = NeededColumns.of(job.fixed, 1), study.headers
    wanted = [*needs.optional, *(text for text, _ in needs.columns_or_arms)]
    present = [name for name in wanted if normalize_name(name) in map(normalize_name, headers)]
    columns = dict.fromkeys(
        [*study.spec.columns, *needs.columns, *present, *(headers if needs.everything else ())]
    )
    text, size = needs.text - set(study.spec.columns), job.train_rows or _SAMPLE_ROWS
    census = Census.take(
        study.spec, study.source.partitions(), list(columns), text, size, job.settings.seed, workers
    )
    if (job.train_rows or 0) >= census.rows:
        raise ItrError(f"`train_rows` must be under the study's {census.rows:,} rows.")
    sampled = Study(
        census.sample(workers), **census.spec.model_dump(exclude_defaults=True), registry=job.registry
    )
    return replace(census, train_rows=job.train_rows, sampled=sampled)


@contextmanager
def naming(partition: Connector) -> Iterator[None]:
    """Say in which partition a user's mistake was found."""
    try:
        yield
    except ItrError as error:
        raise ItrError(f"{error} (In the partition {partition.spec()}.)") from None


def _groups(spec: StudySpec) -> list[str]:
    return list(dict.fromkeys([*spec.strata, *spec.allowed.values()]))


def _count(spec: StudySpec, source: Connector) -> tuple[int, pd.DataFrame]:
    """The partition's rows, and the number and weight of those with an outcome, by group and treatment."""
    keys = [*_groups(spec), spec.decisions[0].treatment]
    names = list(dict.fromkeys(filter(None, [*keys, spec.outcome, spec.weights])))
    with naming(source):
        frame = select_columns(source.read(names), names)
        weights = pd.Series(read_numbers(frame[spec.weights]) if spec.weights else 1.0, frame.index)
        complete = ~np.isnan(read_numbers(frame[spec.outcome]))
        if missing := [name for name in spec.strata if frame[name].isna().any()]:
            raise ItrError(f"The stratum {missing[0]!r} is missing in some rows. Fill it in, or remove them.")
    cells = weights[complete].groupby([frame[key][complete] for key in keys], observed=True)
    return len(frame), cells.agg(["size", "sum"])


def _shares(spec: StudySpec, counts: pd.DataFrame) -> pd.DataFrame:
    stage, cells = spec.decisions[0], counts.index.to_frame(index=False)
    arm, labels = read_labels(cells[stage.treatment])
    studied: list[Label] = list(labels)
    if spec.arms:
        studied = [
            labels[find_label(each, labels, "arm")] for each in dict.fromkeys((stage.control, *spec.arms))
        ]
    kept_to_allowed = all(
        read_flags(cells[name])[arm == find_label(label, labels, "arm in `allowed`")].all()
        for label, name in spec.allowed.items()
    )
    groups = _groups(spec) if kept_to_allowed else list(spec.strata)
    got = pd.DataFrame({label: arm == labels.index(label) for label in studied})
    keys = [cells[name] for name in groups] or np.zeros(len(cells))
    units, weights = (got.mul(counts[each].to_numpy(), axis=0).groupby(keys).sum() for each in counts)
    return pd.DataFrame(shares_of_cells(units.to_numpy(), weights.to_numpy()), units.index, units.columns)
