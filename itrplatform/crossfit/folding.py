"""From `folds` or `test` to the folds, which are refused if they leave too few units of some arm."""

from dataclasses import replace

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Ints, Label
from itrplatform.crossfit.folds import Folds
from itrplatform.errors import ItrError, check_limit
from itrplatform.learn.model import split_rows
from itrplatform.study.sample import Sample
from itrplatform.study.study import Study
from itrplatform.table.columns import describe_rows, read_flags, read_labels

DEFAULT_FOLDS = 5
_AMPLE_UNITS_OF_AN_ARM = 40_000


def choose_folds(
    study: Study, folds: int | str | None, test: float | str | None, seed: int, *, testing: bool, known: bool
) -> Folds:
    """Unless `testing`, folds serve only the nuisance models. `known` says whether all probabilities are."""
    sample = study.sample
    if test is not None:
        return Folds.testing(sample, (~read_holdout(study, test, seed)).astype(np.int16), 1, seed)
    ample = known and _is_ample(sample)
    usual = 2 if ample and not testing else DEFAULT_FOLDS
    fold, labels = _folds(study, usual if folds is None else folds, seed)
    if not testing:
        return Folds.without_test(fold)
    return replace(Folds.testing(sample, fold, len(labels), seed, ample), labels=labels)


def _is_ample(sample: Sample) -> bool:
    """Whether outcome models can do with a part of the data. With known probabilities they bias nothing."""
    if sample.has_missing_outcomes:
        return False
    first = slice(None) if sample.clusters is None else np.unique(sample.clusters, return_index=True)[1]
    counts = (np.bincount(stage.arm[first] + 1, minlength=stage.arms + 1)[1:] for stage in sample.stages)
    return all(count.min() >= _AMPLE_UNITS_OF_AN_ARM for count in counts)


def _folds(study: Study, folds: int | str, seed: int) -> tuple[Ints, tuple[Label, ...]]:
    sample = study.sample
    if isinstance(folds, int):
        check_limit("folds", folds, "Five or ten are enough.")
        if folds < 2:
            raise ItrError(f"`folds` must be at least 2, not {folds}. For one holdout, use `test`.")
        return split_rows(sample.sequence, folds, seed, sample.clusters), tuple(range(folds))
    column = study.frame[folds].iloc[sample.position]
    fold, labels = read_labels(column)
    check_limit("folds", len(labels), f"Is {folds!r} the column of fold labels?")
    if (fold < 0).any():
        raise ItrError(
            f"The fold {folds!r} is missing in {describe_rows(column.index, fold < 0)}. Fill it in."
        )
    if len(labels) < 2:
        raise ItrError(f"The column {folds!r} names only one fold. It needs at least two.")
    _check_clusters_whole(study, fold, folds)
    return fold.astype(np.int16), labels


def read_holdout(study: Study, test: float | str, seed: int) -> Flags:
    sample = study.sample
    if isinstance(test, str):
        held = read_flags(study.frame[test].iloc[sample.position])
        if held.all() or not held.any():
            raise ItrError(
                f"The column {test!r} holds out {'every' if held.all() else 'no'} row. "
                "Make it true for the rows to test on, and false for the rows to train on."
            )
        _check_clusters_whole(study, held.astype(int), test)
        return held
    unit = np.arange(len(sample)) if sample.clusters is None else pd.factorize(sample.clusters)[0]
    sequence = sample.sequence[np.unique(unit, return_index=True)[1]]
    order = np.random.default_rng(seed).permutation(len(sequence))
    order = order[np.argsort(sequence[order], kind="stable")]
    # Units are taken at even steps along the arms, so that each arm gives its share.
    held = np.empty(len(sequence), bool)
    held[order] = np.diff(np.round(np.arange(len(sequence) + 1) * test)) > 0
    return held[unit]


def _check_clusters_whole(study: Study, fold: Ints, name: str) -> None:
    clusters = study.sample.clusters
    if clusters is None:
        return
    fold_by_cluster = np.empty(clusters.max() + 1, fold.dtype)
    fold_by_cluster[clusters] = fold
    if (is_split := fold_by_cluster[clusters] != fold).any():
        unit = is_split.argmax()
        blocks = study.sample.blocks
        is_block = blocks is not None and blocks[unit] >= 0
        kind = "block" if is_block else "cluster"
        columns = list(study.spec.strata) if is_block else [study.spec.cluster]
        label = ", ".join(map(str, study.frame[columns].iloc[study.sample.position[unit]]))
        raise ItrError(f"The column {name!r} splits {kind} {label}. Keep each {kind} on one side.")


def check_arms(sample: Sample, folds: Folds) -> None:
    parts, what = len(folds.whole.sources), "units" if sample.clusters is None else "clusters"
    last_stages = (sample.for_outcome(key).stages[-1] for key in sample.outcomes if key is not None)
    incomplete_stages = [(len(sample.stages) - 1, stage) for stage in last_stages if stage.has_dropout]
    for number, stage in [*enumerate(sample.stages), *incomplete_stages]:
        seen = stage.uncensored & (stage.arm >= 0)
        cell = folds.part[seen].astype(np.int64) * stage.arms + stage.arm[seen]
        if sample.clusters is not None:
            cell = np.unique(sample.clusters[seen] * (parts * stage.arms) + cell) % (parts * stage.arms)
        counts = np.bincount(cell, minlength=parts * stage.arms).reshape(parts, -1)
        totals = counts.sum(axis=0)
        to_train = np.min([totals - counts[list(left_out)].sum(axis=0) for left_out in folds.models], axis=0)
        to_test = np.min([totals, *(counts[list(split.test)].sum(axis=0) for split in folds.splits)], axis=0)
        fewest_tested = 1 if sample.clusters is not None and len(folds.splits) > 1 else 2
        # A bandit may drop an arm, and a later stage's rare arm is closed.
        thin = (to_train < 2) | (to_test < (fewest_tested if sample.design.is_exchangeable else 0))
        for arm in np.flatnonzero(thin & (stage.allowed[seen].any(axis=0) | (number == 0))):
            raise ItrError(
                f"Arm {stage.schema.arms[arm]!r} of {stage.schema.treatment!r} (stage {number}) has "
                f"{totals[arm]} {what}, too few for these folds: {to_train[arm]} to train on and "
                f"{to_test[arm]} to test on in the worst. Use fewer folds, or leave out the arm."
            )
