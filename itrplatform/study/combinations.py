"""The allowlist of which designs, outcome types and options combine. Any other pair is rejected by name."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

from itrplatform.errors import ItrError

FEATURE_LABELS = {
    "observational": 'design="observational"',
    "adaptive": 'design="adaptive"',
    "stages": "several `stages`",
    "several_arms": "more than two arms",
    "arms": "`arms`",
    "allowed": "`allowed`",
    "conditions": "a stage's `allowed`",
    "strata": "`strata`",
    "cluster": "`cluster`",
    "weights": "`weights`",
    "time": "`time`",
    "unequal_probabilities": "probabilities that differ by unit",
    "estimated_propensity": "estimated propensities",
    "target": "`target`",
    "missing_weight": 'missing="weight"',
    "missing_drop": 'missing="drop"',
    "event": "`event`",
    "competing_event": "`competing_event`",
    "guardrails": "`guardrails`",
    "costs": "`costs`",
    "spent": "`spent`",
    "value_column": "`value` as a column",
    "received": "`received`",
    "budget": "a budget",
    "caps": "a cap for each arm",
    "segments": "`segments`",
    "projection": "`projection`",
    "folds": "`folds` or `test`",
    "fold_column": "a column of `folds` or `test`",
    "holdout": "a holdout",
    "repeats": "`repeats`",
    "array_rules": "arrays as scores or rules",
    "neyman": 'inference="neyman"',
    "partitions": "evaluation by partition",
    "zero_probabilities": "a test in which not every unit had a chance of every arm",
    "regime_effect": "`regime_effect`",
}


class Restriction(NamedTuple):
    """The features that one feature combines with, and the advice for any other."""

    partners: frozenset[str]
    advice: str


def _restrict(partners: str, advice: str = "Remove one of them.") -> Restriction:
    return Restriction(frozenset(partners.split()), advice)


GENERAL_FEATURES = frozenset({
    "observational", "several_arms", "arms", "allowed", "conditions", "strata", "cluster", "weights", "time",
    "unequal_probabilities", "estimated_propensity", "missing_weight", "missing_drop", "event",
    "competing_event", "guardrails", "costs", "spent", "value_column", "received", "budget", "caps",
    "segments", "projection", "folds", "fold_column", "holdout", "array_rules",
})  # fmt: skip
"""These combine with each other."""

RESTRICTIONS = {
    "stages": _restrict(
        "observational several_arms conditions strata cluster weights time unequal_probabilities "
        "estimated_propensity missing_weight guardrails costs segments projection folds fold_column holdout "
        "repeats array_rules regime_effect",
        'That needs a single decision. With stages, use `costs` for money and missing="weight" for dropout.',
    ),
    "adaptive": _restrict(
        "several_arms allowed conditions strata weights time unequal_probabilities estimated_propensity "
        "missing_weight missing_drop event competing_event guardrails costs spent value_column received "
        "budget caps segments projection folds holdout array_rules",
        "A bandit's logs are split by `time`, and need every arm and independent units. Remove the option.",
    ),
    "target": _restrict(
        "observational several_arms arms strata cluster weights time unequal_probabilities "
        "estimated_propensity missing_weight missing_drop event competing_event guardrails costs spent "
        "value_column received budget caps segments projection folds fold_column holdout repeats "
        "array_rules regime_effect"
    ),
    "repeats": _restrict(
        "observational stages several_arms arms allowed conditions strata cluster weights time "
        "unequal_probabilities estimated_propensity target missing_weight missing_drop event competing_event "
        "guardrails costs spent value_column received budget caps segments projection folds array_rules",
        "It draws the folds several times. Leave `repeats` out.",
    ),
    "neyman": _restrict(
        "arms missing_drop guardrails costs received budget caps segments projection folds fold_column "
        "holdout array_rules",
        'It covers two arms under complete randomization. Use inference="influence".',
    ),
    "partitions": _restrict(
        "observational several_arms arms allowed strata weights unequal_probabilities estimated_propensity "
        "missing_drop guardrails costs budget holdout",
        "Leave that out, or evaluate in memory, without `scheduler` and `train_rows`.",
    ),
    "zero_probabilities": _restrict(
        "several_arms arms allowed conditions strata cluster weights time unequal_probabilities "
        "estimated_propensity observational missing_weight missing_drop event competing_event guardrails "
        "costs spent value_column folds fold_column holdout array_rules",
        "Such a test only compares the policies with each other. Leave the option out.",
    ),
    "regime_effect": _restrict(
        "observational stages several_arms arms allowed conditions strata cluster weights time "
        "unequal_probabilities estimated_propensity target missing_weight missing_drop event competing_event "
        "guardrails costs spent value_column received folds fold_column array_rules",
        "Use itr.evaluate with a baseline.",
    ),
}
"""Each of these combines only with its partners."""


def is_allowed(first: str, second: str) -> bool:
    """Return whether two features combine. A feature that this module does not list combines with none."""
    return all(
        other in RESTRICTIONS[feature].partners if feature in RESTRICTIONS else feature in GENERAL_FEATURES
        for feature, other in ((first, second), (second, first))
    )


def validate_combination(features: Iterable[str]) -> None:
    """Raise an `ItrError` that names the first pair of `features` that is not allowed."""
    for pair in combinations(dict.fromkeys(features), 2):
        if is_allowed(*pair):
            continue
        first, second = sorted(pair, key=lambda feature: feature not in RESTRICTIONS)
        if second in RESTRICTIONS and second in RESTRICTIONS[first].partners:
            first, second = second, first
        advice = RESTRICTIONS[first].advice if first in RESTRICTIONS else "Remove one of them."
        raise ItrError(f"Cannot combine {FEATURE_LABELS[first]} with {FEATURE_LABELS[second]}. {advice}")


def list_study_features(spec: Any) -> list[str]:
    """Return the features of a `StudySpec`. `pipeline/features.py` lists those of the data and the job."""
    is_used = {
        spec.design: spec.design != "randomized",
        "stages": len(spec.decisions) > 1,
        "conditions": any(stage.allowed for stage in spec.stages),
        "target": spec.target != "all",
        f"missing_{spec.missing}": spec.missing != "refuse",
        "costs": any(stage.costs for stage in spec.decisions),
        "value_column": isinstance(spec.value, str),
    }
    options = "arms allowed strata cluster weights time event competing_event guardrails spent received"
    is_used |= {option: bool(getattr(spec, option)) for option in options.split()}
    return [feature for feature, value in is_used.items() if value]
