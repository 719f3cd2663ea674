"""From the user's table to a `Sample`. Labels, direction, costs and encoding are settled here, once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa

from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.errors import ItrError
from itrplatform.study.blocks import merge_blocks
from itrplatform.study.design import (
    DESIGNS,
    Design,
    check_positivity,
    check_received,
    rake_shares,
    shares_within,
    stated_as_received,
    stated_by_arm,
)
from itrplatform.study.enrolment import Enrolment, Labels, StageArms, check_no_leak, enrol
from itrplatform.study.ordering import in_canonical_order
from itrplatform.study.outcome_reading import read_outcomes, validate_dropped_rows, validate_outcomes
from itrplatform.study.periods import PERIOD_COLUMN, read_periods, read_time, validate_rollout
from itrplatform.study.sample import Sample, StageSample
from itrplatform.study.schema import StageSchema
from itrplatform.study.spec import Stage, StudySpec, columns_of
from itrplatform.study.survival import get_outcome_type
from itrplatform.study.target import TARGETS
from itrplatform.table.columns import (
    describe_rows,
    find_label,
    read_groups,
    read_labels,
    read_numbers,
)
from itrplatform.table.encoder import Column, Features, encode, learn_column

_CELLS_IN_DOUBLE_PRECISION = 10_000_000
_MOST_STRATA_MODELLED = 255


@dataclass(frozen=True)
class Encoding:
    """How some rows of a study were read, so that its other partitions are read alike."""

    labels: Labels
    columns: dict[str, Column]
    mean_weight: float


def read_sample(table: pd.DataFrame, spec: StudySpec) -> tuple[Sample, Labels, dict[str, int]]:
    """The sample, the table's arms, and the rows dropped by arm."""
    check_no_leak(table, spec)
    table = get_outcome_type(spec).prepare_table(table, spec)
    validate_dropped_rows(table, spec)
    enrolment = enrol(table, spec)
    reader = _SampleReader(enrolment, spec)
    ids = reader.ids()
    # Arrow keeps the memory that it read the table and sorted the ids in, and NumPy could not reuse it.
    pa.default_memory_pool().release_unused()
    return in_canonical_order(reader.sample(), ids), enrolment.labels, enrolment.dropped


def read_further(enrolment: Enrolment, spec: StudySpec, encoding: Encoding) -> Sample:
    """In the table's own order, since no model is fitted on these rows."""
    return _SampleReader(enrolment, spec, encoding).sample()


def training_precision(rows: int, columns: int) -> type[np.floating]:
    return np.float64 if rows * columns <= _CELLS_IN_DOUBLE_PRECISION else np.float32


@dataclass
class _SampleReader:
    enrolment: Enrolment
    spec: StudySpec
    encoding: Encoding | None = None

    @property
    def frame(self) -> pd.DataFrame:
        return self.enrolment.frame

    @property
    def design(self) -> Design:
        return DESIGNS[self.spec.design]

    @cached_property
    def clusters(self) -> Ints | None:
        return read_groups(self.frame[self.spec.cluster]) if self.spec.cluster else None

    @cached_property
    def _stated_strata(self) -> Ints | None:
        return _cross([read_groups(self.frame[name]) for name in self.spec.strata])

    @cached_property
    def blocks(self) -> Ints | None:
        strata = self._stated_strata
        return None if strata is None else self.design.find_blocks(strata, self.clusters)

    @cached_property
    def time(self) -> Floats | None:
        return read_time(self.frame[self.spec.time]) if self.spec.time else None

    @cached_property
    def periods(self) -> Ints | None:
        """Small blocks already have a split of their own."""
        first = self.enrolment.stages[0]
        if self.spec.time is None or self.time is None or self.blocks is not None:
            return None
        if self.clusters is not None:
            validate_rollout(self.time, first.arm, self.clusters)
        if self.spec.periods is not None:
            return read_periods(self.frame[self.spec.time], self.spec.periods)
        return self.design.find_periods(self.time, first.arm, len(first.arms), self.clusters)

    @cached_property
    def strata(self) -> Ints | None:
        return _cross([each for each in (self._stated_strata, self.periods) if each is not None])

    @cached_property
    def _modelled_strata(self) -> Ints | None:
        """A model can learn nothing of blocks that it has not seen.

        They confound nothing if all split alike.
        """
        first = self.enrolment.stages[0]
        if self.blocks is None:
            return self.strata
        shares = shares_within(self.strata, first.arm, len(first.arms), self.clusters, None)
        return None if np.allclose(shares, shares[0]) else self.strata

    def sample(self) -> Sample:
        spec = self.spec
        outcomes = read_outcomes(self.enrolment, spec)
        if not self.encoding:
            validate_outcomes(outcomes, self.enrolment, spec)
        stages = tuple(self._stages())
        sequence = _cross([stage.arm + 1 for stage in stages])
        assert sequence is not None
        return Sample(
            stages=stages,
            outcomes=outcomes,
            outcome_value=spec.outcome_value,
            design=self.design,
            weights=self.weights,
            clusters=self.clusters if self.blocks is None else merge_blocks(self.blocks, self.clusters),
            strata=self._modelled_strata,
            position=self.enrolment.position,
            sequence=sequence,
            repeats=np.broadcast_to(False, len(sequence)),
            target=TARGETS[spec.target],
            ratios=spec.ratio_parts,
            blocks=self.blocks,
            time=self.time,
            periods=self.periods,
        )

    def _stages(self) -> Iterator[StageSample]:
        history: dict[str, Column] = {}
        confounders: dict[str, Column] = {}
        earlier: list[Ints] = []
        for stage, received in zip(self.spec.decisions, self.enrolment.stages, strict=True):
            history |= {name: self._column(name) for name in stage.features if name not in history}
            names = (*stage.confounders, *self.design.confounders(self.spec, stage))
            confounders |= {name: self._column(name) for name in names}
            schema = self._schema(stage, received, tuple(history.values()), first=not earlier)
            features = self._encode(schema.columns)
            extra = [column for name, column in confounders.items() if name not in history]
            allowed = schema.read_allowed(self.frame, received.arm >= 0)
            probabilities = self._probabilities(stage, received, allowed, earlier)
            yield StageSample(
                schema=schema,
                arm=received.arm,
                features=features,
                adjustment=self._adjustment(features, extra),
                probabilities=probabilities,
                stated=stage.probabilities is not None,
                costs=schema.read_costs(self.frame, received.arm >= 0),
                allowed=allowed,
                history_seen=received.history_seen,
                at_risk=received.at_risk,
                uncensored=received.uncensored,
                value=schema.read_value(self.frame),
                no_chance=self._no_chance(stage, received, probabilities, allowed),
            )
            levels = tuple(map(str, schema.arms))
            history[stage.treatment] = Column(name=stage.treatment, kind="arm", levels=levels)
            earlier.append(received.arm + 1)

    def _schema(
        self, stage: Stage, received: StageArms, columns: tuple[Column, ...], first: bool
    ) -> StageSchema:
        allowed = _by_arm(stage.allowed, received, "allowed")
        for condition in (each for each in allowed if isinstance(each, dict) and not self.encoding):
            for name, wanted in condition.items():
                for label in wanted:
                    find_label(label, read_labels(self.frame[name])[1], f"value of {name!r} in `allowed`")
        if allowed[0] and first:
            raise ItrError("`allowed` cannot restrict the control: it is what everyone else gets. Remove it.")
        return StageSchema(
            treatment=stage.treatment,
            arms=received.arms,
            columns=columns,
            costs=tuple(cost or 0.0 for cost in _by_arm(stage.costs, received, "costs")),
            allowed=tuple(allowed),
            eligible=stage.eligible,
            value=self.spec.value if isinstance(self.spec.value, str) else None,
        )

    def _column(self, name: str) -> Column:
        return self.encoding.columns[name] if self.encoding else learn_column(self.frame[name])

    def _encode(self, columns: Sequence[Column]) -> Features:
        return encode(self.frame, columns, training_precision(len(self.frame), len(columns)), warn=False)

    def _adjustment(self, features: Features, confounders: list[Column]) -> Features:
        parts = [features, self._encode(confounders)] if confounders else [features]
        if (strata := self._modelled_strata) is not None:
            sizes = np.bincount(strata)
            largest = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_STRATA_MODELLED])
            codes = np.full(len(sizes), np.nan, features.values.dtype)
            codes[largest] = np.arange(len(largest))
            column = Column(
                name=" x ".join(self.spec.strata) or PERIOD_COLUMN,
                kind="category",
                levels=tuple(map(str, largest)),
            )
            parts.append(Features(codes[strata, None], (column,)))
        if len(parts) == 1:
            return features
        values = np.hstack([part.values for part in parts], dtype=features.values.dtype)
        return Features(values, tuple(column for part in parts for column in part.columns))

    def _probabilities(
        self, stage: Stage, received: StageArms, allowed: Flags, earlier: list[Ints]
    ) -> Floats:
        arms, arm, stated = received.arms, received.arm, stage.probabilities
        weights = self.weights if self.spec.weights else None
        kept_to_allowed = bool(stage.allowed) and allowed[np.arange(len(arm)), arm].all()
        if isinstance(stated, str):
            if received.excluded:
                raise ItrError("With `arms`, give `probabilities` for each arm, not as a single column.")
            possible = allowed if kept_to_allowed else np.broadcast_to(True, allowed.shape)
            matrix = stated_as_received(self.frame[stated], arm, possible)
            # A bandit's smallest probabilities are hardly ever drawn, so the check would fail on good logs.
            if not self.encoding and self.design.is_exchangeable:
                check_received(stated, matrix, arms, arm, possible, self.clusters, self.weights)
        elif stated is not None:
            sources = _by_arm(stated, received, "probabilities")
            matrix = stated_by_arm(self.frame, sources, arms, arm, whole=not received.excluded)
        else:
            groups = [*earlier] if self.strata is None else [self.strata, *earlier]
            if kept_to_allowed:
                groups += list(allowed.T.astype(int))
            matrix = shares_within(_cross(self.design.groups(groups)), arm, len(arms), self.clusters, weights)
            crossed = [each for each in (self._stated_strata, self.periods) if each is not None]
            if len(crossed) == 2 and len(groups) == 1 and matrix.min() == 0:
                # A small stratum may lack an arm in a short period by chance.
                matrix = rake_shares(matrix, self.weights, crossed)
        return matrix

    def _no_chance(self, stage: Stage, received: StageArms, probabilities: Floats, allowed: Flags) -> str:
        """Only the job can tell whether it needs the arms that had no chance.

        Most other gaps are mistakes.
        """
        stated, explain = stage.probabilities is not None, partial(self._explain_no_chance, stage)
        if not (stated or self.design.by_lottery) or probabilities.min() > 0:
            return ""
        may_wait = stated or stage != self.spec.decisions[0]
        check_positivity(probabilities, received.arm, allowed & (not may_wait), received.arms, explain)
        try:
            check_positivity(probabilities, received.arm, allowed, received.arms, explain)
        except ItrError as error:
            return str(error) if self.design.is_exchangeable else ""
        return ""

    def _is_whole_period(self, rows: Flags) -> bool:
        return self.periods is not None and bool(rows[self.periods == self.periods[rows.argmax()]].all())

    def _explain_no_chance(self, stage: Stage, impossible: Flags) -> str:
        rows = describe_rows(self.frame.index, impossible)
        if stage.probabilities is not None:
            return (
                f"of {stage.treatment!r} has probability 0 in {rows}, so its effect there is unknown. "
                "Correct `probabilities`, remove those rows, or mark them with `allowed`."
            )
        earlier = [each.treatment for each in self.spec.decisions[: self.spec.decisions.index(stage)]]
        if (
            self.periods is not None
            and self.time is not None
            and not earlier
            and self._is_whole_period(impossible)
        ):
            own = np.flatnonzero(self.periods == self.periods[impossible.argmax()])
            first, last = self.frame[self.spec.time].iloc[own[self.time[own].argsort()[[0, -1]]]]
            return (
                f"of {stage.treatment!r} was given to no unit from {first} to {last}, so there was "
                "no experiment "
                "then. Remove the rows of that period."
            )
        if self.blocks is not None and self.enrolment.dropped:
            return (
                f"of {stage.treatment!r} is absent from the blocks of {rows}, once the rows with no "
                'outcome are dropped. Use missing="weight", or remove those blocks.'
            )
        changing = [self.spec.time] if self.periods is not None and self.spec.time else []
        names = [*self.spec.strata, *changing, *earlier, *columns_of(stage.allowed.values())]
        group = ", ".join(
            f"{name} = {self.frame[name].iloc[impossible.argmax()]}" for name in dict.fromkeys(names)
        )
        return (
            f"of {stage.treatment!r} was given to no unit with {group}: there is no overlap in {rows}. "
            "Merge small strata or stages, or state the design's `probabilities`. If whole groups were "
            "assigned together, name them as `cluster` and not as `strata`."
        )

    @cached_property
    def weights(self) -> Floats:
        if self.spec.weights is None:
            return np.broadcast_to(1.0, len(self.frame))
        weights = read_numbers(self.frame[self.spec.weights])
        if np.isnan(weights).any():
            rows = describe_rows(self.frame.index, np.isnan(weights))
            raise ItrError(
                f"The weight {self.spec.weights!r} is missing in {rows}. Fill it in, or remove those rows."
            )
        if (bad := weights <= 0).any():
            rows = describe_rows(self.frame.index, bad)
            raise ItrError(f"The weight {self.spec.weights!r} is not above 0 in {rows}. Remove those rows.")
        # Sorted, so that rounding ignores row order.
        return weights / (self.encoding.mean_weight if self.encoding else float(np.sort(weights).mean()))

    def ids(self) -> Ints | None:
        if self.spec.id is None:
            return None
        ids = read_groups(self.frame[self.spec.id])
        if self.clusters is None and (repeated := np.bincount(ids)[ids] > 1).any():
            raise ItrError(
                f"The id {self.spec.id!r} repeats in {describe_rows(self.frame.index, repeated)}. "
                f"Keep one row a unit, or set cluster={self.spec.id!r}."
            )
        return ids


def _by_arm[T](given: Mapping[Label, T], received: StageArms, option: str) -> list[T | None]:
    labels = (*received.arms, *received.excluded)
    found = {find_label(label, labels, f"arm in `{option}`"): value for label, value in given.items()}
    return [found.get(number) for number in range(len(received.arms))]


def _cross(groupings: Sequence[Ints]) -> Ints | None:
    """One code for each combination that occurs."""
    crossed = None
    for codes in groupings:
        combined = codes if crossed is None else crossed * (int(codes.max()) + 1) + codes
        crossed = pd.factorize(combined, sort=True)[0]
    return crossed
