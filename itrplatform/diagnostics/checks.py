"""Do the data look like the stated design, and can every arm be compared for every kind of unit?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from html import escape
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Floats
from itrplatform.crossfit.models import MIN_OBSERVATION_PROBABILITY
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.diagnostics.adjustment import likeliest_cause, mean_prediction, shift_sums, shift_test
from itrplatform.diagnostics.groups import standardized_differences
from itrplatform.diagnostics.randomization import (
    compute_sample_ratio_tests,
    predictability,
    sample_ratios,
    sum_sample_ratio_terms,
    unreached_share,
)
from itrplatform.learn.model import PropensityModel
from itrplatform.scores.scorer import Scorer, Step, pick
from itrplatform.study.batches import batch_weights, batches_of, unexplored
from itrplatform.table.encoder import Features

_STRONG_EVIDENCE = 0.001
_SOME_EVIDENCE = 0.002
_LARGE_AUC = 0.6
_LARGE_CLIPPED_SHARE = 0.05
_NOTABLE_CLIPPED_SHARE = 0.001
_LOW_EFFECTIVE_SHARE = 0.2
_LARGE_IMBALANCE = 0.25
_BINS = 20
_OTHER_TARGETS = ' With one decision, target="overlap" asks only about units that had a real chance.'


@dataclass(frozen=True)
class Diagnostics:
    """Whether the data look like the stated design."""

    checks: pd.DataFrame
    """`check, stage, arm, value, p_value`: sample ratio, arm predictability, effective size, clipping."""
    balance: pd.DataFrame
    """`stage, feature, arm, raw, weighted`: standardized differences from the control."""
    overlap: pd.DataFrame
    """`stage, arm, low, high, received, others`: a histogram of each arm's propensity."""
    warnings: tuple[str, ...] = ()
    contradictions: tuple[str, ...] = ()
    """Reasons to give no verdict."""

    def __repr__(self) -> str:
        return "\n".join([*self._remarks, self.checks.to_string(index=False)])

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{escape(each)}</p>" for each in self._remarks)
        table = self.checks.to_html(index=False, na_rep="")
        return f'<div class="tex2jax_ignore mathjax_ignore">{remarks}{table}</div>'

    @property
    def _remarks(self) -> tuple[str, ...]:
        return (*self.contradictions, *self.warnings) or ("The checks of the design found nothing wrong.",)


@dataclass(frozen=True)
class DesignSums:
    """The sums behind the sample-ratio and adjustment checks of one stage. They add over partitions."""

    sample_ratio: Floats
    shifts: Floats

    @classmethod
    def from_step(cls, step: Step, centre: Floats | None = None) -> Self:
        """`centre` is the mean prediction by arm, which partitions must share. By default it is computed."""
        sample = step.scorer.sample
        stage = step.stage
        ratios = sum_sample_ratio_terms(sample, stage, stage.arm >= 0) if stage.stated else np.zeros(0)
        is_testable = step.scorer.nuisances.known(step.number) and stage.adjustment.columns
        if not (is_testable and "adjustment" in sample.design.checks):
            return cls(ratios, np.zeros(0))
        return cls(ratios, shift_sums(step, mean_prediction(step) if centre is None else centre))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.sample_ratio + other.sample_ratio, self.shifts + other.shifts)


def run_checks(
    nuisances: Nuisances, balance_model: PropensityModel, sums: DesignSums | None = None
) -> list["StageChecks"]:
    """Run the design's checks at each stage. `sums` replace those of the units in `nuisances`."""
    sample = nuisances.sample
    controls = [np.zeros(len(sample), int)] * len(sample.stages)
    steps = Scorer(nuisances).last_step().back_to(0, controls)
    stages = [StageChecks(step, balance_model, sums or DesignSums.from_step(step)) for step in steps]
    for stage, check in product(stages, sample.design.checks):
        getattr(stage, check)()
    return stages


def build_diagnostics(stages: list["StageChecks"]) -> Diagnostics:
    """Collect the results of `run_checks`, with the balance and overlap tables."""

    def frame(rows: Iterable[Iterable[tuple[Any, ...]]], *columns: str) -> pd.DataFrame:
        return pd.DataFrame([row for own in rows for row in own], columns=list(columns))

    return Diagnostics(
        checks=frame((stage.figures for stage in stages), "check", "stage", "arm", "value", "p_value"),
        balance=frame(
            (stage.balance_rows() for stage in stages), "stage", "feature", "arm", "raw", "weighted"
        ),
        overlap=frame(
            (stage.histogram() for stage in stages), "stage", "arm", "low", "high", "received", "others"
        ),
        warnings=tuple(text for stage in stages for text in stage.warnings),
        contradictions=tuple(
            text for stage in stages for text in (*stage.contradictions, *stage.extrapolations)
        ),
    )


class StageChecks:
    """The checks of one stage. A `Design` names those that apply to it."""

    def __init__(self, step: Step, balance_model: PropensityModel, sums: DesignSums) -> None:
        self.step, self.stage, self.balance_model, self.sums = step, step.stage, balance_model, sums
        self.nuisances, self.sample = step.scorer.nuisances, step.scorer.sample
        self.arms, self.deciding = self.stage.schema.arms, self.stage.arm >= 0
        self.propensity = self.nuisances.relative_propensity(step.number)
        self.unclipped = self.nuisances.unclipped_propensity(step.number)
        self.target = self.sample.target if self.nuisances.for_evaluation else None
        self.density = self.nuisances.target_density if self.target else np.ones(1)
        self.features = self.stage.adjustment
        if self.sample.strata is not None:  # the last column, which may well predict the arm
            self.features = Features(self.features.values[:, :-1], self.features.columns[:-1])
        self.figures: list[tuple[Any, ...]] = []
        self.warnings: list[str] = []
        self.contradictions: list[str] = []
        """Evidence that the stated design is wrong, which biases both rules and estimates."""
        self.extrapolations: list[str] = []
        """Units for which the data cannot show an arm's effect, so that no interval is valid."""

    def sample_ratio(self) -> None:
        """Does each arm have as many units as the stated probabilities imply?"""
        tests = compute_sample_ratio_tests(self.sums.sample_ratio)
        for test in tests:
            self._record("sample_ratio", *test)
        if strong := [test for test in tests if test[2] < _STRONG_EVIDENCE]:
            arm, ratio, p_value = max(strong, key=lambda test: abs(test[1] - 1))
            self._report(
                f"Sample ratio mismatch: {self._name(arm)} has {abs(ratio - 1):.1%} "
                f"{'more' if ratio > 1 else 'fewer'} units than the stated probabilities imply "
                f"({_evidence(p_value)}). Correct `probabilities`, or find out how rows were lost or added. "
                'If missing="drop" removed more rows of one arm, set missing="weight".',
                contradiction=True,
            )

    def split_over_time(self) -> None:
        """Did the split change where the stated probabilities do not?"""
        periods = self.sample.periods
        if periods is None or not self.stage.stated:
            return
        tests = [
            (*test, period)
            for period in range(periods.max() + 1)
            for test in sample_ratios(self.sample, self.stage, self.deciding & (periods == period))
        ]
        # The periods were picked for their unlike shares, so chance alone goes further than usual.
        if strong := [test for test in tests if test[2] < _STRONG_EVIDENCE**2]:
            arm, ratio, _, period = max(strong, key=lambda test: abs(test[1] - 1))
            self._report(
                f"The split changed over time: in period {period + 1} of {periods.max() + 1}, "
                f"{self._name(arm)} has "
                f"{ratio:.2f} times the units that the stated probabilities imply. Give the "
                "probabilities of each "
                "period as a column, or leave `probabilities` out.",
                contradiction=True,
            )

    def follow_up(self) -> None:
        """Did every kind of unit have some probability that each outcome's final value is recorded?"""
        for key, outcome in self.sample.outcomes.items() if self.step.number == 0 else ():
            is_lost = self.nuisances.get_follow_up_probability(key) <= MIN_OBSERVATION_PROBABILITY
            lost_share = np.average(is_lost, weights=self.sample.weights)
            if lost_share > _LARGE_CLIPPED_SHARE:
                self.extrapolations.append(
                    f"Too little follow-up: by their features, {lost_share:.0%} of units were almost "
                    f"certain to have {outcome.name!r} {outcome.incomplete_wording}. Study an earlier "
                    "outcome or horizon, or remove those units from every arm."
                )
                return

    def logged_probabilities(self) -> None:
        """Run `predictability` on a bandit's logs, with most weight on the batches that explored."""
        batches = batches_of(np.asarray(self.sample.time))
        self.predictability(batch_weights(batches, self.stage.probabilities, 1.0 * self.stage.allowed))

    def exploration(self) -> None:
        """Did the batches that count give every arm some chance?"""
        rows = self.nuisances.folds.held_out
        chances, allowed = self.stage.probabilities[rows], self.stage.allowed[rows]
        batches = batches_of(np.asarray(self.sample.time)[rows])
        weights = self.sample.weights[rows] * batch_weights(batches, chances, 1.0 * allowed)
        for arm, unseen in enumerate(np.average(allowed & unexplored(chances), axis=0, weights=weights)):
            inverse = (weights / np.maximum(chances[:, arm], 1e-300))[self.stage.arm[rows] == arm]
            self._record("effective_size", arm, inverse.sum() ** 2 / max(inverse @ inverse, 1e-300))
            if unseen > _LARGE_CLIPPED_SHARE:
                self.extrapolations.append(
                    f"Too little exploration: even in the batches that count most, {unseen:.0%} of "
                    "units had next to "
                    f"no chance of {self._name(arm)}. Rule it out for them with `allowed`, or log a "
                    "period that explores."
                )

    def predictability(self, weights: Floats | float = 1.0) -> None:
        """Do the features predict the arm, which they cannot under a lottery?"""
        sample, stage = self.sample, self.stage
        tests = predictability(
            self.features,
            stage.arm,
            stage.probabilities,
            sample.clusters,
            sample.weights * weights,
            self.balance_model,
            self.nuisances.seed,
        )
        for test in tests:
            self._record("predictability", *test)
        damning = [(arm, auc, p) for arm, auc, p in tests if p < _STRONG_EVIDENCE and auc > _LARGE_AUC]
        if suspect := damning or [test for test in tests if test[2] < _SOME_EVIDENCE]:
            arm, auc, p_value = max(reversed(suspect), key=lambda test: round(test[1], 6))
            self._report(
                f"The features predict who got {self._name(arm)} (held-out AUC {auc:.2f}, "
                f"{_evidence(p_value)}), which they cannot in a randomized study. State the `strata`, "
                "`cluster` or `probabilities` of the assignment, remove features measured after it, "
                'or use design="observational".',
                contradiction=bool(damning),
            )

    def adjustment(self) -> None:
        """Does adjusting for the features move an effect further than a lottery would?"""
        sums = self.sums.shifts
        damning = []
        for arm, own in enumerate(sums, start=1):
            shift, p_value, std_error = shift_test(own, len(sums))
            self._record("adjustment", arm, shift, p_value)
            if p_value < _STRONG_EVIDENCE and abs(shift) > std_error:
                damning.append((p_value, arm, shift))
        if damning and self.features.columns:
            p_value, arm, shift = min(damning)
            self._report(
                f"Adjusting for the features moves the effect of {self._name(arm)} by {shift:.3g}, which is "
                f"beyond chance in a randomized study ({_evidence(p_value)}). It comes mostly from "
                f"{likeliest_cause(self.step, arm, shift, self.features)!r}. "
                "Remove that column if the arm could "
                "have changed it, or state the `strata`, `cluster` or `probabilities` of the assignment.",
                contradiction=True,
            )

    def overlap(self) -> None:
        """Can each arm's units stand for everyone, or do some units all but never get it?"""
        for arm, size in enumerate(self._effective_sizes):
            if (received := self.stage.arm == arm).any():
                sampled, used = self.sample.weights[received], self.propensity[received, arm]
                unclipped = sampled / np.clip((self.unclipped[:, arm] / self.density)[received], 1e-12, used)
                self._record("clipped_weight", arm, 1 - (sampled / used).sum() / unclipped.sum())
                self._record("effective_size", arm, size)
            if size < _LOW_EFFECTIVE_SHARE * received.sum():
                self._report(
                    f"A few units carry most of the weight of {self._name(arm)}: "
                    f"its {received.sum():,} units "
                    f"count as {size:,.0f}. Check `weights` and the overlap between arms."
                )
        for arm in self.target.needs_overlap(len(self.arms)) if self.target else range(len(self.arms)):
            # A unit needs no chance of an arm that it is not allowed.
            possible = self.deciding & (self.stage.probabilities[:, arm] > 0) & self.stage.allowed[:, arm]
            if possible.any():
                self._positivity(arm, possible)

    def balance(self) -> None:
        """Has weighting made the arms alike in their features?"""
        sizes = np.maximum(self._effective_sizes, 1)
        allowed = np.maximum(4 * np.sqrt(1 / sizes + 1 / sizes[0]), _LARGE_IMBALANCE)
        if left := [each for each in self._differences if abs(each[3]) > allowed[each[1]]]:
            name, arm, _, weighted = max(left, key=lambda each: abs(each[3]))
            self._report(
                f"After weighting, {name!r} still differs by {abs(weighted):.2f} standard deviations between "
                f"{self._name(arm)} and the control. Check the overlap, or try another `propensity` model."
            )

    def balance_rows(self) -> list[tuple[Any, ...]]:
        return [(self.step.number, name, self.arms[arm], *both) for name, arm, *both in self._differences]

    def histogram(self) -> Iterator[tuple[Any, ...]]:
        for arm, label in enumerate(self.arms):
            bins = np.minimum((self.unclipped[self.deciding, arm] * _BINS).astype(np.intp), _BINS - 1)
            counts = np.bincount(2 * bins + (self.stage.arm[self.deciding] != arm), minlength=2 * _BINS)
            for low, pair in enumerate(counts.reshape(_BINS, 2).tolist()):
                yield self.step.number, label, low / _BINS, (low + 1) / _BINS, *pair

    def _positivity(self, arm: int, possible: Flags) -> None:
        chance, clusters = (self.unclipped[:, arm] / self.density)[possible], self.sample.clusters
        density = np.broadcast_to(self.density, len(possible))[possible]
        clipped = float(np.average(chance < self.propensity[possible, arm] * (1 - 1e-6), weights=density))
        self._record("clipped_share", arm, clipped)
        share, evidence = clipped, f"their estimated propensities, down to {chance.min():.2g}, were clipped"
        if not (self.sample.design.by_lottery or self.stage.stated) and clipped <= _LARGE_CLIPPED_SHARE:
            # Units outside the target population need no chance of the arm.
            rivals = (self.stage.arm[possible] == arm) | (self.stage.arm[possible] > 0) | (not self.target)
            within = None if clusters is None else clusters[possible][rivals]
            unreached = unreached_share(chance[rivals], self.stage.arm[possible][rivals] == arm, within)
            if unreached > _LARGE_CLIPPED_SHARE:
                share, evidence = unreached, "under 1 in 200 of those with the lowest propensities got it"
        if share > _NOTABLE_CLIPPED_SHARE:
            messages = self.extrapolations if share > _LARGE_CLIPPED_SHARE else self.warnings
            messages.append(
                f"Poor overlap: {share:.1%} of units have almost no chance of {self._name(arm)} "
                f"({evidence}), so the data cannot show what it would do for them. Study only units that "
                "could get every arm, rule the arm out for them with `allowed`, or remove features that "
                "reveal the arm." + ("" if self.sample.design.by_lottery else _OTHER_TARGETS)
            )

    @cached_property
    def _effective_sizes(self) -> Floats:
        """Kish's effective number of units in each arm."""
        arm = self.stage.arm[self.deciding]
        inverse = self.sample.weights[self.deciding] / pick(self.propensity[self.deciding], arm)
        sums, squares = (np.bincount(arm, each, len(self.arms)) for each in (inverse, inverse**2))
        return np.asarray(sums**2 / np.where(squares > 0, squares, 1))

    @cached_property
    def _differences(self) -> list[tuple[str, int, float, float]]:
        arm, weights, seed = self.stage.arm, self.sample.weights, self.nuisances.seed
        return list(standardized_differences(self.features, arm, self.propensity, weights, seed))

    def _name(self, arm: int) -> str:
        return f"arm {self.arms[arm]!r}" + (f" at stage {self.step.number}" if self.sample.stages[1:] else "")

    def _record(self, check: str, arm: int, value: float, p_value: float = np.nan) -> None:
        self.figures.append((check, self.step.number, self.arms[arm], value, p_value))

    def _report(self, message: str, *, contradiction: bool = False) -> None:
        (self.contradictions if contradiction else self.warnings).append(message)


def _evidence(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.4f}"
