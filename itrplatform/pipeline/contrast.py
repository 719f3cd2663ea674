"""The contender of `regime_effect`: one regime against another, and a model of their difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.crossfit.folds import Parts
from itrplatform.errors import ItrError
from itrplatform.evaluation.held_out import HeldOut, PredictedEffect
from itrplatform.evaluation.held_out_regime import HeldOutRegime
from itrplatform.inference.units import Units
from itrplatform.learn.model import Examples, Model, Predictor
from itrplatform.pipeline.contenders import Fit, Fitted, Learned
from itrplatform.pipeline.fixed import Fixed
from itrplatform.pipeline.learning import apply_rule, apply_static
from itrplatform.scores.scorer import Scorer
from itrplatform.scores.sequences import SequenceScores, score_sequences
from itrplatform.study.sequences import FEWEST_FOLLOWERS
from itrplatform.study.study import Study

type Arms = list[Ints]
"""Each unit's arm at every stage."""


@dataclass(frozen=True)
class Contrast(Fitted):
    """On each split, the difference of two regimes' scores is regressed on the history at `stage`."""

    regimes: tuple[Learned | Fixed, ...]
    stage: int
    model: Model

    def prepared(self, study: Study) -> Self:
        regimes = tuple(each.prepared(study) for each in self.regimes)
        if any(isinstance(each, Fixed) and each.choices[0].chances is not None for each in regimes):
            raise ItrError(
                "`regime_effect` needs an arm for each unit. Give itr.evaluate a rule of probabilities."
            )
        stages = study.sample.stages[self.stage :]
        for fixed in (each for each in regimes if isinstance(each, Fixed)):
            follows = (stages[0].arm >= 0) & stages[-1].uncensored
            for stage, choice in zip(stages, fixed.choices[self.stage :], strict=True):
                follows &= (stage.arm < 0) | (stage.arm == choice.arm)
            if follows.sum() < FEWEST_FOLLOWERS:
                raise ItrError(
                    f"Too little overlap: {follows.sum()} units followed `{fixed.name}` "
                    f"from stage {self.stage} on, "
                    f"and it takes {FEWEST_FOLLOWERS}. Choose a commoner regime, or a later `stage`."
                )
        return replace(self, regimes=regimes)

    def fit(
        self, scorer: Scorer, sequence_scores: SequenceScores | None, probe: Ints | None, deploys: bool
    ) -> Fit:
        training, learns = scorer.nuisances.training, any(isinstance(each, Learned) for each in self.regimes)
        own, blind = zip(*(_arms(scorer, regime) for regime in self.regimes), strict=True)
        scores = self._difference(scorer, own)
        predictor = self.regress(scorer, self._difference(scorer, blind) if learns else scores, training)
        effects = np.asarray(
            predictor.predict(scorer.sample.stages[self.stage].features.values[~training]), float
        )
        if not np.isfinite(effects).all():
            raise ItrError(f"The model {self.model.name!r} predicted values that are not finite.")
        arms = np.array(own).transpose(2, 0, 1)[~training]
        return Fit(
            regime={"values": scores[~training], "effects": effects, "arms": arms},
            on_probe=scores[probe, None] if learns else None,
        )

    def held_out(self, scorer: Scorer, units: Units, fits: Sequence[Fit]) -> HeldOut:
        """`units` hold the differences of scores, as their only arm."""
        effects, arms = (
            scorer.nuisances.folds.merge([fit.regime[name] for fit in fits]) for name in ("effects", "arms")
        )
        first, second = (list(each[self.stage :]) for each in arms.transpose(1, 2, 0))
        return _HeldOutContrast(
            name=self.name,
            units=units,
            choices=(),
            by_fold=None if fits[0].on_probe is None else np.array([fit.on_probe for fit in fits]),
            values=units.utility.matrix[:, 0],
            spend=units.costs.matrix[:, 0],
            effect=PredictedEffect(effects, self.stage, (first, second), ("regime", "versus")),
        )

    def regress(self, scorer: Scorer, scores: Floats, among: Flags | bool = True) -> Predictor:
        sample, stage = scorer.sample, scorer.sample.stages[self.stage]
        examples = Examples(stage.features, scores, sample.weights, sample.clusters)
        return self.model.fit(examples.take((stage.arm >= 0) & among), scorer.nuisances.seed)

    def _difference(self, scorer: Scorer, regimes: Sequence[Arms]) -> Floats:
        """In the outcome's own units and sign, before costs; 0 for a unit that does not face the stage."""
        last, sample = scorer.last_step(gross=True), scorer.sample
        first, second = (last.value(arms, self.stage) for arms in regimes)
        return np.where(sample.stages[self.stage].arm >= 0, (first - second) / sample.outcome_value, 0.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class _HeldOutContrast(HeldOutRegime):
    effect: PredictedEffect

    def predicted_effects(self) -> Iterator[PredictedEffect]:
        yield self.effect


def _arms(scorer: Scorer, regime: Learned | Fixed) -> tuple[Arms, Arms]:
    """The arms by the rule of the whole training set; and the same, but by a rule that did not see the unit.

    A rule looks better on the units that it learned from, and a model of its effect would inherit that.
    """
    if isinstance(regime, Fixed):
        arms = [choice.arm for choice in regime.choices]
        return arms, arms
    nuisances, sample = scorer.nuisances, scorer.sample
    scores = score_sequences(scorer) if regime.static else None

    def learn(seen: Scorer) -> Arms:
        rules = regime.fit(seen, scores, None, deploys=False).rules
        if regime.static:
            return apply_static(rules[0], sample)[2]
        return [
            apply_rule(rule, stage)[0].argmax(axis=1)
            for rule, stage in zip(rules, sample.stages, strict=True)
        ]

    # Each nuisance model of the split leaves out some training parts. Taken in turn, these make two halves.
    halves = [Parts().union(*nuisances.split.models[start::2]) - nuisances.split.test for start in range(2)]
    first, second = (learn(replace(scorer, nuisances=replace(nuisances, only=half))) for half in halves)
    in_first = nuisances.folds.within(halves[0])
    return learn(scorer), [np.where(in_first, *pair) for pair in zip(second, first, strict=True)]
