"""Phase 2: fit the nuisance models and the rules on the folds of each repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self, cast

from itrplatform import defaults
from itrplatform.arrays import Ints
from itrplatform.crossfit.folds import Folds, Parts, Split
from itrplatform.crossfit.workers import Workers
from itrplatform.diagnostics.checks import DesignSums, StageChecks, run_checks
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.inference.units import Units
from itrplatform.learn.model import Model, PropensityModel
from itrplatform.pipeline.contenders import Contender, Fit, Fitted, Learned, fit_contenders
from itrplatform.pipeline.designs import get_design_estimator
from itrplatform.pipeline.job import Job
from itrplatform.pipeline.phases import log_phase
from itrplatform.pipeline.preparation import PreparedJob
from itrplatform.policy.budget import ANY_SHARE
from itrplatform.scores.scorer import Scorer
from itrplatform.scores.scoring import alike, choose_probe, score_units, with_common_regime
from itrplatform.scores.sequences import SequenceScores, score_sequences

_MIN_UNSEEN_UNITS = 2_000


@dataclass(frozen=True)
class CrossFit:
    """The nuisance models and the rules of one repeat."""

    scorer: Scorer
    probe: Ints
    sequence_scores: dict[Split, SequenceScores]
    fits: dict[str, dict[Split, Fit]]
    """By contender. The first split is the one whose rules are deployed."""

    @classmethod
    def from_scorer(
        cls, scorer: Scorer, learned: Sequence[Fitted], job: Job, workers: Workers, refits: bool
    ) -> Self:
        """Fit the models of `scorer` and the `learned` rules. `refits` adds a fit on all rows."""
        nuisances = scorer.nuisances.fit(workers, outcomes=_uses_outcome_model(job, learned))
        scorer = replace(scorer, nuisances=nuisances)
        folds = nuisances.folds
        # The fit on all rows goes first, since it takes longest.
        splits = [folds.whole] if refits else []
        if job.cross_validates:
            splits += folds.splits
        elif job.budgets:
            splits += _list_threshold_splits(folds)
        tested = (folds.splits or [folds.whole]) if job.scores_all_arms and scorer.sample.stages[1:] else []
        sequence_scores = dict(
            zip(tested, workers.map("Fixed sequences", _score_split, scorer, tested), strict=True)
        )
        probe = choose_probe(scorer.sample, folds, job.variance_method.probe_units, nuisances.seed)
        deployed = splits[0] if splits and (refits or job.train_rows) else None
        fits = fit_contenders(learned, scorer, splits, sequence_scores, probe, workers, deployed)
        return cls(scorer, probe, sequence_scores, fits)

    @property
    def judge(self) -> Scorer:
        """The scorer for evaluation. Its scores train no rule, so their models may pool across folds."""
        return self.scorer.on(self.scorer.nuisances.folds.whole, for_evaluation=True)

    def by_fold(self, name: str) -> list[Fit]:
        """A contender's fit on each fold; none for a fixed one."""
        return (
            [self.fits[name][split] for split in self.scorer.nuisances.folds.splits]
            if name in self.fits
            else []
        )


@dataclass(frozen=True)
class FittedJob:
    """A prepared job with everything that was fitted for it. It holds predictions for every unit."""

    prepared: PreparedJob
    repeats: list[CrossFit]

    def check_design(self, workers: Workers, sums: DesignSums | None = None) -> list[StageChecks]:
        """Run the validity checks that need fitted models. `sums` replace those of the sample."""
        job = self.prepared.job
        nuisances = self.repeats[0].judge.nuisances
        if not _uses_outcome_model(job, self.prepared.learned):
            nuisances = nuisances.with_outcome_model(
                job.registry.resolve(Model, defaults.VALIDATION_OUTCOME_MODEL)
            )
            nuisances = nuisances.fit(workers, outcomes=True)
        return run_checks(nuisances, job.registry.resolve(PropensityModel, defaults.BALANCE_MODEL), sums)


@log_phase
def cross_fit(prepared: PreparedJob, workers: Workers) -> FittedJob:
    """Fit every repeat of `prepared`. Only the first also fits on all rows."""
    job = prepared.job
    repeats = [
        CrossFit.from_scorer(scorer, prepared.learned, job, workers, refits=job.refits and index == 0)
        for index, scorer in enumerate(prepared.scorers)
    ]
    return FittedJob(prepared, repeats)


def hold_out(
    repeats: Sequence[CrossFit], contenders: Sequence[Contender], outcome: str, size: int = 0, **given: Any
) -> list[HeldOut]:
    """Score the held-out units, and apply each policy to them. Of a partitioned table, `size` counts all.

    `given` are further fields of the scores.
    """
    estimator = get_design_estimator(repeats[0].scorer.sample.design)
    scores = []
    for each in repeats:
        scorer = each.judge
        unweighted = score_units(scorer, outcome, each.probe, each.sequence_scores, size)
        scores.append(replace(estimator.weight_scores(unweighted, scorer), **given))
    scores = alike(scores)
    by_repeat = [
        _with_common_later_regime(
            [each.held_out(fit.judge, units, fit.by_fold(each.name)) for each in contenders]
        )
        for fit, units in zip(repeats, map(Units, scores), strict=True)
    ]
    policies, first = [], repeats[0]
    for contender, (policy, *later) in zip(contenders, zip(*by_repeat, strict=True), strict=True):
        refit = first.fits.get(contender.name, {}).get(first.scorer.nuisances.folds.whole)
        if refit and isinstance(contender, Learned):
            policy = policy.with_deployed(contender.deployed(first.judge, policy, refit))
        policies.append(_with_repeats(policy, later))
    return policies


def _uses_outcome_model(job: Job, learned: Sequence[Fitted]) -> bool:
    return job.scores_all_arms or any(each.uses_outcome_model for each in learned)


def _list_threshold_splits(folds: Folds) -> list[Split]:
    """Return a few splits that show how a learner ranks unseen units, for a job without cross-validation.

    Only ranks are compared, so the splits can share the nuisance models of the fit on all rows.
    """
    sources = folds.whole.sources
    count = min(len(sources), ceil(len(sources) * _MIN_UNSEEN_UNITS / len(folds.part)))
    return [Split(Parts({part}), sources) for part in range(count)]


def _with_repeats(policy: HeldOut, later: Sequence[HeldOut]) -> HeldOut:
    if isinstance(policy, HeldOutDecision) and policy.uncapped:
        uncapped = _with_repeats(policy.uncapped, [each.for_budget(ANY_SHARE) for each in later])
        policy = replace(policy, uncapped=cast(HeldOutDecision, uncapped))
    return replace(policy, repeats=tuple(later))


def _with_common_later_regime(policies: list[HeldOut]) -> list[HeldOut]:
    """An earlier stage's effect depends on what is done later.

    To be comparable, all take the best policy's.
    """
    if len(policies[0].choices) == 1:
        return policies
    best = max(policies, key=lambda policy: (policy.value().value, policy.name))
    units = Units(with_common_regime(best.scores, [choice.arm for choice in best.choices]))
    return [replace(policy, units=units) for policy in policies]


def _score_split(scorer: Scorer, split: Split) -> SequenceScores:
    return score_sequences(scorer.on(split), scorer.sample.guardrails)
