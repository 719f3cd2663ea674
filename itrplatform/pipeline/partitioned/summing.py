"""Judging policies on every partition: workers score its units with the sample's models, and sum them."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats
from itrplatform.crossfit.folds import Folds
from itrplatform.crossfit.models import Predict
from itrplatform.crossfit.nuisances import Key, Nuisances
from itrplatform.crossfit.workers import Workers
from itrplatform.diagnostics.adjustment import mean_prediction
from itrplatform.diagnostics.checks import DesignSums
from itrplatform.errors import ItrError
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.measurer import Measurer
from itrplatform.evaluation.metric import Metric
from itrplatform.inference.units import Units
from itrplatform.learn.model import Model, PropensityModel
from itrplatform.pipeline.fixed import Fixed, TrainingOverlap, training_overlaps
from itrplatform.pipeline.fixed_reader import FixedReader
from itrplatform.pipeline.job import Job
from itrplatform.pipeline.partitioned.census import Census, Partition, naming
from itrplatform.pipeline.partitioned.sums import Binning, BinSums, StandInMeasurer
from itrplatform.pipeline.preparation import choose_propensities
from itrplatform.pipeline.record import RowCounts
from itrplatform.pipeline.validation import validate_unseen_rows
from itrplatform.policy.decider import Decider
from itrplatform.scores.scorer import Scorer
from itrplatform.scores.scoring import score_units
from itrplatform.study.guards import check_repeats, count_repeats
from itrplatform.study.reading import Encoding
from itrplatform.study.study import Study
from itrplatform.table.hashing import combine_fingerprints, uniform

_ROWS_AT_ONCE = 250_000
_ROWS_CHECKED_FOR_REPEATS = 2_000_000


class Totals(NamedTuple):
    """What the whole table gives, in place of its rows."""

    measurer: Measurer
    counts: RowCounts
    design_sums: DesignSums


def sum_partitions(
    census: Census,
    job: Job,
    judge: Scorer,
    fixed: list[Fixed],
    held_out: list[HeldOut],
    metrics: list[Metric],
    workers: Workers,
) -> Totals:
    """`judge`, `fixed` and `held_out` are those of the census's sample."""
    study, nuisances = census.study, judge.nuisances
    keys = list(nuisances.shared)
    summing = _Summing(
        replace(census, sampled=None),
        study.encoding,
        type(judge),
        nuisances.outcome_model,
        choose_propensities(study, job),
        dict(zip(keys, workers.map("Models of the sample", _fit_on_all, nuisances, keys), strict=True)),
        nuisances.sample.stages[0].probabilities.mean(axis=0),
        mean_prediction(Scorer(nuisances).last_step()) if nuisances.known() else None,
        [replace(each, choices=(), uncapped=None, features=None) for each in fixed],
        Binning.of(
            held_out, metrics, job.budgets, study.spec.population or census.population, census.population
        ),
    )
    own = summing.tally(study, nuisances, held_out)
    tallies = filter(None, workers.each("Evaluating", _Summing.partition, summing, census.partitions))
    first = next(tallies, None)
    rest = first and reduce(add, tallies, first)
    whole = own + rest if rest else own

    validate_unseen_rows(job, whole.overlaps, nuisances)
    if not study.spec.id:
        check_repeats(whole.repeats, nuisances.known())
    elif whole.repeats.duplicated().any():
        raise ItrError(f"The id {study.spec.id!r} repeats across the partitions. Keep one row a unit.")
    if census.train_rows and not rest:
        raise ItrError("The sample took every usable row, so none is left to evaluate. Lower `train_rows`.")
    judged = (rest if rest and census.train_rows else whole).sums
    counts = RowCounts(whole.sums.rows, judged.rows, dict(whole.dropped), whole.fingerprint)
    measurer = StandInMeasurer(summing.binning, judged, study.spec.population or whole.sums.rows)
    return Totals(measurer, counts, whole.design_sums)


@dataclass(frozen=True)
class _Tally:
    """What is kept of some rows."""

    sums: BinSums
    dropped: Counter[str]
    fingerprint: str
    overlaps: dict[str, TrainingOverlap]
    repeats: pd.DataFrame
    """A sample of the ids' hashes or, with no id, of `count_repeats`."""
    design_sums: DesignSums

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.sums + other.sums,
            self.dropped + other.dropped,
            combine_fingerprints([self.fingerprint, other.fingerprint]),
            {name: own + other.overlaps[name] for name, own in self.overlaps.items()},
            pd.concat([self.repeats, other.repeats]),
            self.design_sums + other.design_sums,
        )


@dataclass(frozen=True)
class _Summing:
    """What a worker needs from the sample. It holds no rows, unless a propensity model keeps them."""

    census: Census
    encoding: Encoding
    scorer: type[Scorer]
    outcome_model: Model
    propensities: tuple[PropensityModel, ...]
    fitted: dict[Key, Predict]
    shares: Floats
    centre: Floats | None
    fixed: list[Fixed]
    binning: Binning

    def partition(self, partition: Partition) -> _Tally | None:
        """None if the study keeps none of the partition's rows."""
        with naming(partition.source):
            frame = self.census.rest(partition)
            batches = (
                frame.iloc[start : start + _ROWS_AT_ONCE] for start in range(0, len(frame), _ROWS_AT_ONCE)
            )
            studies = (Study.of_further_rows(batch, self.census.spec, self.encoding) for batch in batches)
            tallies = [self._score(study) for study in studies if study]
        return reduce(add, tallies) if tallies else None

    def tally(self, study: Study, nuisances: Nuisances, held_out: list[HeldOut]) -> _Tally:
        share, ids = _ROWS_CHECKED_FOR_REPEATS / self.census.rows, study.ids
        return _Tally(
            self.binning.sum(held_out),
            Counter(study.dropped),
            study.fingerprint,
            training_overlaps(self.fixed, study, nuisances),
            count_repeats(nuisances.sample, share)
            if ids is None
            else pd.DataFrame(ids[uniform(ids, 0) < share]),
            DesignSums.from_step(Scorer(nuisances).last_step(), self.centre),
        )

    def _score(self, study: Study) -> _Tally:
        sample, (model,) = study.sample, self.propensities
        if model.estimated:
            # A partition may hold one arm only, so the sample's shares set how far propensities are clipped.
            shares = np.broadcast_to(self.shares, sample.stages[0].costs.shape)
            sample = replace(sample, stages=(replace(sample.stages[0], probabilities=shares),))
        folds, outcomes = Folds.without_test(np.zeros(len(sample), np.int16)), self.scorer.outcomes(sample)
        nuisances = Nuisances.of(
            sample, folds, outcomes, self.outcome_model, [model], model, self.census.seed
        )
        judge = self.scorer(replace(nuisances, fitted_elsewhere=self.fitted))
        units = Units(
            replace(score_units(judge, study.spec.outcome, np.arange(0), {}), weights=sample.weights)
        )
        return self.tally(
            study,
            judge.nuisances,
            [each.with_choices(study, _PartitionReader).held_out(judge, units) for each in self.fixed],
        )


class _PartitionReader(FixedReader):
    def validate_totals(self, decider: Decider, totals: Floats) -> None:
        """One partition may lack a feature that the whole table has."""


def _fit_on_all(nuisances: Nuisances, key: Key) -> Predict:
    return nuisances.shared[key](nuisances.sample, np.ones(len(nuisances.sample), bool), nuisances.seed)
