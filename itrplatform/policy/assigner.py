"""Assigns a table a batch at a time, with a random share if it is to be the next experiment."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile

import numpy as np
import pandas as pd
import pyarrow as pa

from itrplatform.arrays import Floats, Ints
from itrplatform.errors import ItrError
from itrplatform.policy.budget import Budget
from itrplatform.policy.policy import Policy
from itrplatform.policy.threshold import NetGains
from itrplatform.table.columns import among, locate_columns
from itrplatform.table.connector import Connector

Batch = tuple[pd.DataFrame, pa.Table]
"""The columns that a policy reads, and the same rows' columns as stored."""


@dataclass(frozen=True)
class Assigner:
    """What `itr assign` and `assign_partitions` do with a table."""

    policy: Policy
    column: str
    """The name of the column of arms."""
    stage: int = 0
    budget: Budget | None = None
    """A hard cap on the whole table, exploration included."""
    explore: float = 0.0
    """The chance that a unit gets an arm drawn evenly from those it is allowed."""
    seed: int | None = None
    """Without a seed, rows that have no id get a new exploration draw in every run."""

    @property
    def probability_columns(self) -> list[str]:
        return [f"probability_{arm}" for arm in self.policy.arms(self.stage)] if self.explore else []

    def read(self, source: Connector) -> Iterator[Batch]:
        policy, stage = self.policy, self.stage
        needed = policy.required_columns(stage, ranking=self.budget is not None)
        headers = source.headers(needed)
        try:
            locate_columns(headers, needed)
        except ItrError as error:
            raise ItrError(
                f"The data needs the columns that policy {policy.name!r} was trained on. {error}"
            ) from None
        ids = policy.id_columns(headers)
        for_ties = among(headers, policy.tie_columns(stage)) if self.budget or policy.spec.threshold else []
        return source.verbatim([*needed, *ids, *for_ties], [*policy.text_columns(stage), *ids])

    def assign(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Ints, Floats]]:
        """Each batch with its arms and, when exploring, every arm's probability."""
        decider, start, totals = self.policy.decider(self.stage), 0, []
        waiting: list[tuple[Batch, Ints, Floats]] = []
        if self.budget is not None:
            yield from self._in_two_passes(batches)
            return
        for batch in batches:
            # The last batch waits for the check of the whole table.
            yield from waiting
            gains = decider.net_gains(batch[0], ties=False, ranking=False, ids=self.explore > 0)
            arm, chances = decider.decide(gains, None, self.explore, self.seed, start)
            start, waiting = start + len(arm), [(batch, arm, chances)]
            totals.append(decider.totals(gains, arm))
        if totals:
            decider.check_totals(np.sum(totals, axis=0))
        yield from waiting

    def with_arms(self, stored: pa.Table, arm: Ints, chances: Floats | None = None) -> pa.Table:
        """The stored columns, untouched, and then the new ones."""
        arms = self.policy.arms(self.stage)
        labels = pa.array(list(map(str, arms)) if any(isinstance(each, str) for each in arms) else arms)
        added = {self.column: labels.take(pa.array(arm, mask=arm < 0))}
        if chances is not None:
            columns = (pa.array(each, from_pandas=True) for each in chances.T)
            added |= zip(self.probability_columns, columns, strict=True)
        for name, cells in added.items():
            if name in stored.column_names:
                raise ItrError(
                    f"The data already has a column {name!r}. Give the new one another name (--column), or "
                    "leave the old one out (--keep)."
                )
            stored = stored.append_column(name, cells)
        return stored.replace_schema_metadata()

    def _in_two_passes(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Ints, Floats]]:
        # A database may answer in another order the second time, so the rows wait in a file of our own.
        with TemporaryFile() as spool:
            decider, gains = self.policy.decider(self.stage), []
            for batch in batches:
                gains.append(decider.net_gains(batch[0]))
                pickle.dump(batch, spool)
            whole = NetGains.concatenate(gains)
            arm, chances = decider.decide(whole, self.budget, self.explore, self.seed)
            decider.check_totals(decider.totals(whole, arm), stored_budget=False)
            spool.seek(0)
            rows = slice(0, 0)
            for each in gains:
                rows = slice(rows.stop, rows.stop + len(each.net))
                yield pickle.load(spool), arm[rows], chances[rows]
