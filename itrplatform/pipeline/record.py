"""What a result records about its job: the settings, the row counts and the notes."""

import platform
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from itrplatform.extension.options import plain
from itrplatform.learn.model import sample_rows
from itrplatform.pipeline.fixed import describe_given
from itrplatform.pipeline.job import EvaluationJob
from itrplatform.pipeline.settings import EvaluationSettings
from itrplatform.study.combinations import is_allowed, list_study_features
from itrplatform.study.sequences import sparse_paths
from itrplatform.study.study import Study
from itrplatform.table.columns import is_code_name, read_filled

_LIBRARIES = ("itrplatform", "numpy", "pandas", "scipy", "scikit-learn", "lightgbm")
# A URI may hold a password.
_ABOUT_THE_MACHINE = ("tracking", "scheduler", "n_jobs")
_MOST_SHOWN = 8
_MANY_MISSING = 0.05
_MAX_SAMPLED_ROWS = 100_000
_MIN_WIDTH_RATIO = 1.2
_FIXED_RULES = ("scores", "rules", "baselines")


def study_file(study: Study, settings: EvaluationSettings) -> dict[str, Any]:
    """The study file that repeats the job."""
    options = {
        key: plain(value)
        for key, value in settings
        if key not in (*_ABOUT_THE_MACHINE, *_FIXED_RULES) and value not in (None, ())
    }
    stages = len(study.spec.decisions)
    for key in _FIXED_RULES:
        if named := getattr(settings, key, None):
            options[key] = {name: describe_given(given, stages) for name, given in named.items()}
    return {"data": study.source.spec(), **plain(study.spec), **options}


@dataclass(frozen=True)
class RowCounts:
    """The part of `about` that counts and identifies the rows."""

    units: int
    held_out: int
    dropped: dict[str, int]
    fingerprint: str


def about(
    study: Study, job: EvaluationJob, counts: RowCounts, population: int, repeats: int
) -> dict[str, Any]:
    budget = job.deployment_budget
    return {
        "job": "run" if job.learned else "evaluate",
        "name": study.spec.title,
        "arms": [list(stage.schema.arms) for stage in study.sample.stages],
        "features": _get_feature_kinds(study),
        **asdict(counts),
        "population": population,
        "budget": budget and budget.model_dump(),
        "repeats": repeats,
        "versions": dict(_versions()),
    }


def _get_feature_kinds(study: Study) -> dict[str, str]:
    """Return how each feature and confounder was read: as a number, a flag, a date or a category."""
    names = {name for stage in study.spec.decisions for name in (*stage.features, *stage.confounders)}
    columns = study.sample.stages[-1].adjustment.columns
    kinds: dict[str, str] = {}
    # The strata come last, and may share a feature's name.
    for column in columns:
        if column.name in names and column.kind != "arm":
            kinds.setdefault(column.name, column.kind)
    return kinds


def _describe_numeric_codes(study: Study) -> list[str]:
    """Return a note for each feature that is named like a code, and was read as a quantity."""
    adjustment = study.sample.stages[-1].adjustment
    return [
        f"{column.name!r} was read as a quantity, so only its size can matter. If it holds codes, make it "
        'a category: `.astype("category")` in pandas, or `categories` of the connector.'
        for column, values in zip(adjustment.columns, adjustment.values.T, strict=True)
        if column.kind == "number" and is_code_name(column.name) and not (values % 1 > 0).any()
    ]


def notes(study: Study, counts: RowCounts) -> list[str]:
    found = [*_notes_on_categories(study), *_describe_numeric_codes(study)]
    if excluded := study.encoding.labels[1]:
        found.append(f"Because of `arms`, these arms were left out: {', '.join(map(repr, excluded))}.")
    if sparse := sparse_paths(study.sample):
        shown = _first_few(list(map(repr, sparse)))
        found.append(
            "Too few units followed these sequences, so they are not compared and no policy takes "
            f"them: {shown}."
        )
    if (periods := study.sample.periods) is not None:
        treated = np.bincount(periods, study.sample.stages[0].arm > 0) / np.bincount(periods)
        shares = _first_few([f"{share:.0%}" for share in treated])
        found.append(
            f"The split changed over {study.spec.time!r}, so arms are compared within "
            f"{len(treated)} periods. "
            f"They treated {shares}."
        )
    found += _suggest_overlap_target(study)
    if dropped := ", ".join(f"{count:,} of {arm}" for arm, count in counts.dropped.items()):
        found.append(f"Rows with no outcome or treatment were dropped: {dropped}.")
    return found


def _suggest_overlap_target(study: Study) -> list[str]:
    """Return a note if a trial's unequal splits make an effect on all units imprecise."""
    sample = study.sample
    probabilities = sample.stages[0].probabilities
    is_possible = all(is_allowed("target", each) for each in list_study_features(study.spec))
    if sample.target or not (sample.design.by_lottery and is_possible and probabilities.min() > 0):
        return []
    variances = (1 / probabilities[sample_rows(len(sample), _MAX_SAMPLED_ROWS, 0)]).sum(axis=1)
    width_ratio = np.sqrt(variances.mean() * np.mean(1 / variances))
    if width_ratio < _MIN_WIDTH_RATIO:
        return []
    return [
        f"The splits are so unequal that the intervals are about {width_ratio:.1f} times as wide as with "
        'target="overlap". That weights units by how evenly they were split, as fixed effects do, and '
        "has the same effect if it does not differ between them."
    ]


def _first_few(texts: list[str]) -> str:
    return ", ".join(texts[:_MOST_SHOWN]) + (", and more" if texts[_MOST_SHOWN:] else "")


def missing_outcomes(study: Study, counts: RowCounts) -> str:
    """Return the sentences to append to a verdict if many outcomes are missing or censored."""
    sample = study.sample
    dropped = sum(counts.dropped.values())
    outcome = sample.outcomes[None]
    units = counts.units + dropped
    sentences = [
        f" Of {units:,} outcomes, {count:,} ({count / units:.0%}) were {what}."
        for count, what in (
            (
                round(np.mean(~outcome.is_complete) * counts.units),
                f"{outcome.incomplete_wording}; similar units stand in for them",
            ),
            (dropped, "missing, and their rows were dropped"),
        )
        if count > _MANY_MISSING * units
    ]
    return "".join(sentences)


def _notes_on_categories(study: Study) -> list[str]:
    """Counts the rows whose category is read as missing."""
    notes, last = [], study.sample.stages[-1].adjustment
    for column, values in zip(last.columns, last.values.T, strict=True):
        if column.kind == "category" and column.name in study.frame and column.name not in study.spec.strata:
            lost = study.frame[column.name].iloc[study.sample.position[np.isnan(values)]]
            if len(lost := lost[read_filled(lost)]):
                notes.append(
                    f"In {column.name!r}, {lost.nunique():,} categories with {len(lost):,} rows were too "
                    "rare to learn from, and are read as missing."
                )
    return notes


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
