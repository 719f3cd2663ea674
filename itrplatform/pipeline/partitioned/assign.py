"""Assigning a partitioned table, each partition on a worker."""

from collections import Counter
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from itrplatform.addresses import Address, locate
from itrplatform.arrays import Floats, Label
from itrplatform.crossfit.workers import Progress, Workers, open_workers
from itrplatform.errors import ItrError
from itrplatform.extension.registry import Registry, default_registry
from itrplatform.files import atomic_file, check_apart, new_folder
from itrplatform.pipeline.partitioned.census import naming
from itrplatform.policy.assigner import Assigner
from itrplatform.policy.budget import Budget, Ladder, Places, check_takes_budget, first_refused
from itrplatform.policy.decider import Decider
from itrplatform.policy.policy import Policy
from itrplatform.policy.threshold import NetGains
from itrplatform.table.connector import Connector, open_source

_EDGES = 100_000


def assign_partitions(
    policy: Policy,
    data: object,
    output: str | PathLike[str],
    *,
    budget: object = None,
    stage: int = 0,
    column: str = "assigned_arm",
    scheduler: object = None,
    n_jobs: int = -1,
    progress: Progress | None = None,
    registry: Registry | None = None,
) -> dict[Label | None, int]:
    """Write `data` to the new Parquet folder `output` with each row's arm, and count the rows of each arm.

    A budget caps the whole table. It is never exceeded, and about one step in 100,000 may go unused.

    Parameters
    ----------
    policy
        A policy, or its address.
    data
        A Parquet folder, or a connector with partitions.
    output
        The folder to write.
    budget
        A cap on the whole table: a share, {"count": n} or {"spend": x}.
    stage
        Which decision, from 0.
    column
        The new column's name.
    scheduler
        A Dask scheduler's address, or a client.
    n_jobs
        How many fits run at once; -1 uses every core.
    progress
        Called with what is being done, how many tasks are finished, and how many there are.
    registry
        Where names are looked up, if not in the default registry.

    Returns
    -------
    dict
        The number of rows given each arm.
    """
    registry, target = registry or default_registry(), locate(output)
    source = open_source(data, registry)
    partitions = source.partitions() or [source]
    if target.exists():
        raise ItrError(f"{target} already exists. Remove it, or name another folder.")
    check_apart(output, getattr(source, "path", None))
    if column in source.headers(policy.required_columns(stage)):
        raise ItrError(f"The data already has a column {column!r}. Give the new one another name.")
    if budget is not None:
        check_takes_budget(len(policy.spec.stages))
    with open_workers(n_jobs, scheduler, progress, registry) as workers, new_folder(output) as folder:
        task = _Assigning(policy, stage, column, folder, None if budget is None else Budget.of(budget))
        if task.budget:
            task = replace(task, refused=_first_refused_bin(task, task.budget, list(partitions), workers))
        written = workers.map("Assigning", _Assigning.write, task, list(enumerate(partitions)))
        counts, uses = zip(*written, strict=True)
        task.decider.check_totals(np.sum(uses, axis=0), stored_budget=budget is None)
    return dict(sum(counts, Counter()))


@dataclass(frozen=True)
class _Assigning:
    policy: Policy
    stage: int
    column: str
    folder: Path | Address
    budget: Budget | None
    refused: complex = -np.inf
    """The place of the first step that the budget does not afford."""

    @property
    def decider(self) -> Decider:
        return self.policy.decider(self.stage)

    def write(self, numbered: tuple[int, Connector]) -> tuple[Counter[Any], Floats]:
        """The partition's rows by arm, and the policy's `totals`."""
        stored, gains = self._gains(numbered[1])
        if self.budget:
            ladder, places = self._queue(gains)
            arm = ladder.arms(places < self.refused)
        else:
            arm = self.decider.choose(gains)
        table = Assigner(self.policy, self.column, self.stage).with_arms(stored, arm)
        with atomic_file(self.folder / f"part-{numbered[0]:06}.parquet") as draft:
            pyarrow.parquet.write_table(table, draft)
        arms = (None, *self.policy.arms(self.stage))
        counts = Counter(dict(zip(arms, np.bincount(arm + 1).tolist(), strict=False)))
        return counts, self.decider.totals(gains, arm)

    def quantiles(self, asked: tuple[int, Connector]) -> tuple[int, float, Places]:
        gains = self._gains(asked[1])[1]
        places = np.sort(self._queue(gains)[1])
        assert self.budget
        committed = float(self.budget.get_committed(gains.costs).sum())
        return len(gains.net), committed, places[:: max(1, len(places) // asked[0])].copy()

    def spend(self, edges: Places, partition: Connector) -> Floats:
        ladder, places = self._queue(self._gains(partition)[1])
        return np.asarray(
            np.bincount(edges.searchsorted(places, "right") - 1, ladder.price, len(edges)), float
        )

    def _gains(self, partition: Connector) -> tuple[pa.Table, NetGains]:
        with naming(partition):
            frames, tables = zip(
                *Assigner(self.policy, self.column, self.stage, self.budget).read(partition), strict=True
            )
            gains = [
                self.decider.net_gains(frame, ties=bool(self.budget), ranking=bool(self.budget))
                for frame in frames
            ]
            return pa.concat_tables(tables), NetGains.concatenate(gains)

    def _queue(self, gains: NetGains) -> tuple[Ladder, Places]:
        assert self.budget
        ladder = Ladder.build(gains.net, self.budget.prices(gains.costs))
        return ladder, ladder.places(gains.distinct_tickets(self.policy.spec.seed))


def _first_refused_bin(
    task: _Assigning, budget: Budget, partitions: list[Connector], workers: Workers
) -> complex:
    """The steps do not fit in memory, so all those between two quantiles of the rate count as one."""
    each = max(1, _EDGES // len(partitions))
    rows, committed, places = zip(
        *workers.map("Ranking", _Assigning.quantiles, task, [(each, p) for p in partitions]), strict=True
    )
    edges = np.unique(np.concatenate(places))
    spend = np.sum(workers.map("Spending", _spend, (task, edges), partitions), axis=0)
    return first_refused(edges, spend, budget.subtract_committed(budget.total(sum(rows)), sum(committed)))


def _spend(shared: tuple[_Assigning, Places], partition: Connector) -> Floats:
    return shared[0].spend(shared[1], partition)
