"""Scores and rules that were not learned from this study: columns, arrays, callables or policies."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from typing import Any, Self

import numpy as np

from itrplatform.arrays import Floats, Label
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.errors import ItrError, without_credentials
from itrplatform.evaluation.findings import NO_RULE
from itrplatform.evaluation.held_out import Choice, HeldOut
from itrplatform.extension.registry import Registry
from itrplatform.inference.units import Units
from itrplatform.pipeline.contenders import Contender, Fit, as_held_out, regime_fit, stage_choice, with_rules
from itrplatform.pipeline.fixed_reader import FixedReader
from itrplatform.policy.loading import load_policy
from itrplatform.policy.policy import Policy
from itrplatform.scores.scorer import Scorer, pick
from itrplatform.study.outcomes import SPENT
from itrplatform.study.sample import Sample
from itrplatform.study.sequences import check_path_is_open
from itrplatform.study.study import Study
from itrplatform.table.cells import normalize_name
from itrplatform.table.encoder import Features, encode
from itrplatform.table.hashing import combine_fingerprints


def is_address(given: object) -> bool:
    return isinstance(given, PathLike) or (
        isinstance(given, str) and bool(re.match(r"[a-z][\w+-]+:/", given))
    )


@dataclass(frozen=True)
class Fixed(Contender):
    """A score or a rule, as the user gave it."""

    given: Any
    is_score: bool
    baseline: bool = False
    choices: tuple[Choice, ...] = ()
    """Once prepared, what it does with every unit at each stage."""
    uncapped: Self | None = None
    """Once prepared, for a policy that stores a budget: the same without it."""
    features: Features | None = None
    """Once prepared, for a policy with the study's arms: the units' features as it reads them."""

    def prepared(self, study: Study) -> Self:
        bound = self.with_choices(study, FixedReader)
        features = self._features(study)
        return replace(
            bound, features=features, uncapped=bound.uncapped and replace(bound.uncapped, features=features)
        )

    def with_choices(self, study: Study, reader_type: type[FixedReader]) -> Self:
        """Return this policy with its `choices` for the units of `study`."""
        sample = study.sample
        choices = []
        requested_arms = []
        for stage_index, part in enumerate(self.parts(len(sample.stages))):
            reader = reader_type(self.name, study, stage_index)
            read = (
                reader.policy if isinstance(part, Policy) else reader.scores if self.is_score else reader.rule
            )
            choice = read(part)
            requested_arms.append(choice.arm)
            choices.append(
                choice if choice.chances is not None else _within_allowed(choice, sample, stage_index)
            )
        check_path_is_open(self.name, requested_arms, sample)
        uncapped = None
        if isinstance(self.given, Policy) and self.given.spec.threshold:
            uncapped = replace(self, given=self.given.with_threshold(None)).with_choices(study, reader_type)
        return replace(self, choices=tuple(choices), uncapped=uncapped)

    def held_out(self, scorer: Scorer, units: Units, fits: Sequence[Fit] = ()) -> HeldOut:
        rows, choices = scorer.nuisances.folds.held_out, self.choices
        if choices[1:]:
            fit = regime_fit(scorer, choices, rows)
        else:
            fit = Fit(
                choices=(
                    (choices[0] if choices[0].logged is None else _as_logged(choices[0], scorer)).take(rows),
                )
            )
        extras: dict[str, Any] = {"uncapped": self.uncapped.held_out(scorer, units)} if self.uncapped else {}
        policy = as_held_out(self.name, units, fit, ranks=choices[0].effects is not None)
        if self.features is not None:
            policy = with_rules(
                policy, self.features.take(rows), self.given.rules, self.given.spec.outcome_value
            )
        return replace(policy, baseline=self.baseline, **extras)

    def _features(self, study: Study) -> Features | None:
        stage, *later = study.sample.stages
        if later or not isinstance(self.given, Policy):
            return None
        if self.given.arms() != stage.schema.arms:
            return None
        if (columns := self.given.spec.stages[0].columns) == stage.features.columns:
            return stage.features
        return encode(study.frame, columns, stage.features.values.dtype, warn=False).take(
            study.sample.position
        )

    def loaded(self, tracking: object, registry: Registry) -> Self:
        """With an address (a URI, a `Path` or `{"policy": folder}`) replaced by its policy."""
        given = self.given
        if isinstance(given, Mapping) and set(given) == {"policy"}:
            given = given["policy"]
        elif not is_address(given):
            return self
        return replace(self, given=load_policy(given, tracking=tracking, registry=registry))

    def parts(self, stages: int) -> list[Any]:
        """What decides each stage."""
        if isinstance(self.given, Policy) and (own := len(self.given.spec.stages)) != stages:
            raise ItrError(f"Policy {self.name!r} has {own} stage(s), but the study has {stages}.")
        if stages == 1 or isinstance(self.given, Policy):
            return [self.given] * stages
        if not isinstance(self.given, list | tuple) or len(self.given) != stages:
            raise ItrError(
                f"{self.name!r} must be a policy, or a list with an entry for each of the {stages} stages."
            )
        return list(self.given)


@dataclass(frozen=True)
class ControlForAll(Fixed):
    """Stands in for a policy in a plain readout, which has none."""

    name: str = NO_RULE
    given: Any = None
    is_score: bool = False

    def with_choices(self, study: Study, reader_type: type[FixedReader]) -> Self:
        sample = study.sample
        nets = (np.zeros(each.allowed.shape) for each in sample.stages)
        return replace(
            self,
            choices=tuple(_within_allowed(Choice.best_of(net), sample, at) for at, net in enumerate(nets)),
        )

    def parts(self, stages: int) -> list[Any]:
        return []


def _within_allowed(choice: Choice, sample: Sample, number: int) -> Choice:
    """A unit that may not have its arm gets its next best or, failing that, its first open one."""
    allowed, net = sample.stages[number].allowed, np.asarray(choice.net)
    net[~allowed] = -np.inf
    if (stuck := np.flatnonzero(~allowed[:, 0] & (net.max(axis=1) == -np.inf))).size:
        net[stuck, allowed[stuck].argmax(axis=1)] = 0.0
    gains = None if choice.effects is None else choice.effects * sample.outcome_value
    return stage_choice(sample, number, net, gains, choice.costs)


def _as_logged(choice: Choice, scorer: Scorer) -> Choice:
    """The policy that gave out the arms needs no scores: its outcomes were seen."""
    sample, stage = scorer.sample, scorer.sample.stages[0]
    outcome, *guardrails = (scorer.last_step(name).uncensored for name in (None, *sample.guardrails))
    costs = pick(stage.costs, stage.arm)
    if SPENT in sample.outcomes:
        costs = costs + scorer.last_step(SPENT).uncensored
    utility = outcome * (1.0 if stage.value is None else stage.value) - costs
    chances = scorer.nuisances.unclipped_propensity(0)
    return replace(choice, chances=chances, logged=np.column_stack([utility, costs, *guardrails]))


def describe_given(given: object, stages: int) -> Any:
    """For the study file: names and addresses, but never an array of the user's rows."""
    if isinstance(given, Mapping):
        return {key: describe_given(value, 1) for key, value in given.items()}
    if isinstance(given, list | tuple) and len(given) == stages > 1:
        return [describe_given(part, 1) for part in given]
    if isinstance(given, PathLike):
        return {"policy": without_credentials(fspath(given))}
    if isinstance(given, str):
        return without_credentials(given)
    return given if isinstance(given, Label) else f"<{type(given).__name__}>"


@dataclass
class NeededColumns:
    """The columns that fixed rules read."""

    columns: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)
    """Read if the table has them."""
    text: set[str] = field(default_factory=set)
    columns_or_arms: list[tuple[str, int]] = field(default_factory=list)
    """A rule's text, and its stage. It names a column if the table has one so called, and else an arm."""
    everything: bool = False
    """A function may read any column."""

    @classmethod
    def of(cls, fixed: Iterable[Fixed], stages: int) -> Self:
        needs = cls()
        for each in fixed:
            for stage, part in enumerate(each.parts(stages)):
                if isinstance(part, Policy):
                    needs.columns += part.required_columns(stage, ranking=True)
                    needs.optional += part.tie_columns(stage)
                    needs.text |= set(part.text_columns(stage))
                for piece in part.values() if isinstance(part, Mapping) else [part]:
                    needs.everything |= callable(piece)
                    if isinstance(piece, str) and each.is_score:
                        needs.columns.append(piece)
                    elif isinstance(piece, str):
                        needs.columns_or_arms.append((piece, stage))
        return needs


def with_needed_columns(study: Study, fixed: Iterable[Fixed], others: Iterable[object]) -> Study:
    """The study, with the columns that these rules and the other named columns need."""
    needs = NeededColumns.of(fixed, len(study.spec.decisions))
    names = [*needs.columns, *(name for name in others if isinstance(name, str))]
    names += [name for name in needs.optional if normalize_name(name) in map(normalize_name, study.headers)]
    for text, stage in needs.columns_or_arms:
        if text not in map(str, study.sample.stages[stage].schema.arms) or text in study.headers:
            names.append(text)
    return study.with_columns(names, needs.text, needs.everything)


@dataclass(frozen=True)
class TrainingOverlap:
    """How some rows compare with those that a policy learned from. Partitions' add up."""

    fingerprint: str
    """The one that the policy would carry, had it been trained on these rows of its own arms."""
    agreement: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(
            combine_fingerprints([self.fingerprint, other.fingerprint]), self.agreement + other.agreement
        )


def training_overlaps(
    fixed: Iterable[Fixed], study: Study, nuisances: Nuisances
) -> dict[str, TrainingOverlap]:
    found, sample = {}, nuisances.sample
    first, known = sample.stages[0], nuisances.known()
    for each in fixed:
        if not isinstance(policy := each.given, Policy):
            continue
        encoded = encode(study.frame, policy.spec.stages[0].columns, np.float32, warn=False)
        features, sketch = encoded.values[sample.position], policy.spec.sketch
        own = np.array([arm in policy.arms() for arm in first.schema.arms])
        rows = own[first.arm] if 1 < own.sum() == len(policy.arms()) < len(own) else slice(None)
        found[each.name] = TrainingOverlap(
            sample.take(rows).fingerprint(features[rows]),
            sketch.agreement(sample, features, study.ids, known) if sketch else np.zeros(0),
        )
    return found
