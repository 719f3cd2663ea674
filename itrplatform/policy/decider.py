"""One stage of a policy: which columns it needs, what each arm would gain for new rows, and who gets it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.errors import ItrError
from itrplatform.policy.budget import Budget, Ladder, check_takes_budget
from itrplatform.policy.caps import within_caps
from itrplatform.policy.exploring import (
    compute_retention,
    explore_among,
    explore_within_cap,
    tickets_to_explore,
)
from itrplatform.policy.rule import FittedRule, favouring
from itrplatform.policy.spec import PolicySpec
from itrplatform.policy.threshold import NetGains
from itrplatform.study.schema import (
    StageSchema,
    count_gaps,
    encode_history,
    open_rows,
    read_history,
    read_options,
    refuse_emptied,
)
from itrplatform.study.sequences import arms_by_sequence, sequence_labels
from itrplatform.study.spec import columns_of
from itrplatform.table.columns import among, label_arms, select_columns
from itrplatform.table.encoder import Column, Features
from itrplatform.table.hashing import Hashes, hash_ids, hash_rounded_rows, hash_rows


@dataclass(frozen=True)
class Decider:
    """The steps by which one stage of a policy takes a table to its arms."""

    spec: PolicySpec
    rule: FittedRule
    stage: int
    version: str

    @property
    def schema(self) -> StageSchema:
        return self.spec.stages[self.stage]

    @cached_property
    def deciding(self) -> StageSchema:
        """The schema whose columns decide this stage."""
        return self.spec.stages[0].model_copy(update={"costs": ()}) if self.spec.is_static else self.schema

    @property
    def choices(self) -> tuple[Label, ...]:
        """What the rule picks among."""
        return (
            sequence_labels(self.spec.fixed_sequences, self.spec.stages)
            if self.spec.is_static
            else self.schema.arms
        )

    @property
    def expected_shares(self) -> tuple[float, ...]:
        """The share of new units that each arm is expected to get; empty if it is unknown."""
        if self.spec.threshold:
            return self.spec.threshold.shares
        return self.spec.profiles[self.stage].arms if self.spec.profiles else ()

    @property
    def eligibility(self) -> list[str]:
        alone = self.spec.is_static and not self.schema.sparse
        return [
            each.eligible
            for each in ([self.schema] if alone else self.spec.stages[: self.stage + 1])
            if each.eligible
        ]

    @property
    def tie_columns(self) -> tuple[str, ...]:
        return (*filter(None, [self.spec.id]), *self._features)

    def required_columns(self, ranking: bool) -> tuple[str, ...]:
        threshold, schema = self.spec.threshold, self.schema
        by_id = [self.spec.id] if threshold and threshold.by_id and threshold.coarse and self.spec.id else []
        by_features = threshold and threshold.has_lottery and not threshold.by_id
        read = self._as_read(ranking, self._features if by_features else ())
        # Even a static regime must read which arms are open.
        options = [*columns_of(schema.allowed), *(each.name for each in schema.earlier if schema.sparse)]
        return tuple(dict.fromkeys([*read.needs, *options, *self.eligibility, *by_id]))

    def read(self, rows: object, everything: bool = False) -> tuple[pd.DataFrame, Features, Flags]:
        """The table, what the rule reads of it (or every feature), and who is eligible."""
        frame = open_rows(rows, self.deciding)
        values, eligible = read_history(
            frame, self._history(self.deciding if everything else self._as_read(True))
        )
        return frame, Features(values, self.deciding.columns), eligible

    def net_gains(
        self,
        frame: pd.DataFrame,
        warn: bool = True,
        ties: bool = True,
        ranking: bool = True,
        ids: bool = False,
    ) -> NetGains:
        """The first half of assigning. The gains of several batches can be joined before choosing.

        `warn` is of unseen categories. The other three ask for more than the policy itself needs: keys that
        tell tied units apart, a ranking under a one-for-all policy, and the ids.
        """
        threshold, nobody = self.spec.threshold, np.zeros(len(frame), np.uint64)
        lottery, for_ties = bool(threshold and threshold.has_lottery), list[str]()
        if lottery and not (threshold and threshold.by_id and among(frame.columns, [str(self.spec.id)])):
            for_ties = self._features
        elif lottery or ties:
            for_ties = among(frame.columns, self._features)
        read = self._as_read(ranking, for_ties)
        table = select_columns(frame, [*self.required_columns(ranking), *read.needs])
        eligible = self.schema.read_eligible(table)
        values = encode_history(table, self._history(read), eligible, warn)
        allowed = read_options(table, self.spec.stages[: self.stage + 1], eligible)
        net, gains, costs = self._predict(table, values, eligible, allowed, ranking)
        keys = self._keys(frame, values) if ties or lottery or ids else (nobody, nobody)
        gains = np.broadcast_to(np.nan, net[:, 1:].shape) if gains is None else gains
        gaps = count_gaps(table, read, values, eligible)
        return NetGains(net, gains, costs, allowed, eligible, *keys, gaps[None])

    def choose(self, gains: NetGains, budget: object = None) -> Ints:
        """The second half: each unit's arm as a position, or -1. A `budget` is a hard cap on these units."""
        threshold, seed = self.spec.threshold, self.spec.seed
        if budget is not None:
            check_takes_budget(len(self.spec.stages))
            cap = Budget.of(budget)
            total, tickets = cap.total(len(gains.net)), gains.distinct_tickets(seed)
            if cap.caps:
                places = np.floor(cap.by_arm(self.schema.arms) * total * (1 + 1e-12))
                arm = within_caps(gains.net, places, tickets)
            else:
                ladder = Ladder.build(gains.net, cap.prices(gains.costs))
                total = cap.subtract_committed(total, cap.get_committed(gains.costs).sum())
                arm = ladder.arms(ladder.within(total, tickets))
        elif threshold:
            arm = threshold.choose(gains, seed)
        else:
            arm = gains.net.argmax(axis=1)
        return np.where(gains.eligible, arm, -1)

    def decide(
        self, gains: NetGains, budget: object, explore: float, seed: int | None, start: int = 0
    ) -> tuple[Ints, Floats]:
        """`choose` with exploration, which also gives each unit's probability of every arm.

        `start` rows of the table came before these.
        """
        is_number = isinstance(explore, int | float | np.number) and not isinstance(explore, bool)
        if not (is_number and 0 <= explore <= 1):
            raise ItrError(f"`explore` is a share from 0 to 1, such as 0.1, and not {explore!r}.")
        planned = self.choose(gains, budget)
        if not explore:
            return planned, np.empty((len(planned), 0))
        tickets = tickets_to_explore(gains, f"{self.version}{self.stage:02}", seed, start)
        if budget is not None:
            return explore_within_cap(gains, explore, tickets, Budget.of(budget), self.spec.seed)
        threshold = self.spec.threshold
        retention = compute_retention(threshold, gains, explore, self.schema.arms) if threshold else None
        return explore_among(gains, planned, explore, tickets, retention)

    def totals(self, gains: NetGains, arm: Ints) -> Floats:
        """Return the budget usage and missing-value counts of one batch. Sum them for `check_totals`."""
        use = self.spec.threshold.use(gains, arm) if self.spec.threshold else np.zeros(3)
        return np.concatenate([use, [gains.eligible.sum()], gains.gaps.sum(axis=0)])

    def check_totals(self, totals: Floats, stored_budget: bool = True) -> None:
        """Refuse a table that lacks a feature, or that would clearly pass a `stored_budget` that applies."""
        use, (eligible,), gaps = np.split(totals, [3, 4])
        refuse_emptied(self.deciding, gaps, eligible)
        if self.spec.threshold and stored_budget:
            self.spec.threshold.check_use(use)

    def labels(self, arm: Ints, index: pd.Index) -> pd.Series:
        """Positions as the user's own labels."""
        return pd.Series(label_arms(self._labels, arm), index=index, name=self.schema.treatment)

    def score(self, frame: pd.DataFrame, gains: NetGains) -> Floats:
        """Each unit's best predicted net effect over the control, if the policy predicted any."""
        effects, value = gains.gains, self.schema.value
        if value and not np.isnan(effects).all():
            effects = effects * np.asarray(self.schema.read_value(select_columns(frame, [value])))[:, None]
        net = effects - gains.costs[:, 1:] + gains.costs[:, :1]
        return np.asarray(
            np.fmax.reduce(np.where(gains.allowed[:, 1:] & gains.eligible[:, None], net, np.nan), axis=1)
        )

    def _predict(
        self, table: pd.DataFrame, values: Floats, eligible: Flags, allowed: Flags, ranking: bool
    ) -> tuple[Floats, Floats | None, Floats]:
        """The gains after costs, those before them, and the costs."""
        free = np.broadcast_to(0.0, allowed.shape)
        if self._is_unranked(ranking):
            return free, None, free
        if self.spec.is_static:
            shape = len(table), self.rule.arms
            sequence = self.rule.net(values, np.broadcast_to(0.0, shape), np.broadcast_to(True, shape))[
                0
            ].argmax(axis=1)
            arm = arms_by_sequence(self.spec.fixed_sequences, sequence, self.stage, allowed)
            return favouring(arm, None, allowed.shape[1]), None, free
        costs = self.rule.costs(values, self.schema.read_costs(table, eligible))
        return *self.rule.net(values, costs, allowed, self.schema.read_value(table)), costs

    def _is_unranked(self, ranking: bool) -> bool:
        """Return whether assignment needs no predictions. `ranking` is true under a hard cap."""
        return False

    @cached_property
    def _labels(self) -> pd.Index:
        return pd.Index(self.schema.arms)

    @cached_property
    def _features(self) -> list[str]:
        return [column.name for column in self.deciding.columns if not column.blank]

    def _as_read(self, ranking: bool, also: Iterable[str] = ()) -> StageSchema:
        """The deciding schema, in which the features that nothing reads are blank."""
        unranked, also = key = self._is_unranked(ranking), frozenset(also)
        if key not in self._schemas:
            schema = self.deciding.model_copy(update={"costs": (), "value": None} if unranked else {})
            columns = tuple(
                column
                if is_read or column.name in also or column.kind == "arm"
                else Column(name=column.name, blank=True)
                for column, is_read in zip(
                    schema.columns, self.rule.reads(len(schema.columns)) & (not unranked), strict=True
                )
            )
            self._schemas[key] = schema.model_copy(update={"columns": columns})
        return self._schemas[key]

    @cached_property
    def _schemas(self) -> dict[object, StageSchema]:
        return {}

    def _history(self, last: StageSchema) -> tuple[StageSchema, ...]:
        return (*self.spec.stages[: 0 if self.spec.is_static else self.stage], last)

    def _keys(self, frame: pd.DataFrame, values: Floats) -> tuple[Hashes, Hashes]:
        """Hashes of each unit's features, and of its id."""
        ids = np.zeros(len(frame), np.uint64)
        for name in among(frame.columns, filter(None, [self.spec.id])):
            ids = hash_ids(select_columns(frame, [name])[name])
        if not self.spec.exact_ties:
            return hash_rounded_rows(values), ids
        features = hash_rows(values)
        return features, np.where(ids == 0, ids, ids ^ features)
