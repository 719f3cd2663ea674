"""An order of the units that does not depend on how the table was sorted."""

from dataclasses import replace

import numpy as np

from itrplatform.arrays import Flags, Ints
from itrplatform.study.sample import Sample, StageSample
from itrplatform.table.encoder import Features
from itrplatform.table.hashing import Hashes, hash_rows, mix


def in_canonical_order(sample: Sample, ids: Ints | None) -> Sample:
    """Sort by id, else by a hash of baseline features and arms.

    What was observed later only breaks ties, so one unit's outcome never reorders the others. The features
    are sorted in place, so `sample` must not be used again.
    """
    order, sequence, repeats = _find_order(sample, ids)
    return replace(replace(sample, sequence=sequence).take(order, _sort_in_place), repeats=repeats)


def _sort_in_place(features: Features, order: Ints) -> Features:
    """An eighth of the columns at a time, so that the largest array is never held twice."""
    for columns in np.array_split(features.values, 8, axis=1):
        if columns.size:
            # NumPy moves a row's cells far faster as one item.
            rows = columns.view(f"V{columns[0].nbytes}")[:, 0]
            rows[:] = rows[order]
    return features


def _find_order(sample: Sample, ids: Ints | None) -> tuple[Ints, Ints, Flags]:
    baseline = hash_rows(sample.stages[0].adjustment.values)
    sequence = _number_without_labels(sample.sequence, baseline)
    keys = [
        ids,
        mix(baseline) ^ mix(sequence.astype(np.uint64)),
        sample.clusters,
        *(key for number, stage in enumerate(sample.stages) for key in _further_keys(stage, number)),
        sample.weights,
        np.nan_to_num(sample.utility, nan=np.inf),
        *(np.nan_to_num(each, nan=np.inf) for each in sample.other_results),
        sample.time,
        sample.stages[0].value,
    ]
    varying = [key for key in keys if key is not None and (key != key[0]).any()]
    order = np.argsort(varying[0])
    if (np.diff(varying[0][order]) == 0).any():
        order = np.lexsort(varying[::-1])
    repeats = np.arange(len(order)) > 0
    for key in varying:
        repeats[1:] &= key[order[1:]] == key[order[:-1]]
        if not repeats.any():
            break
    return order, sequence, repeats


def _further_keys(stage: StageSample, number: int) -> list[Hashes]:
    by_arm = (stage.probabilities, stage.costs, stage.allowed)
    by_unit = [matrix for matrix in by_arm if (matrix != matrix[0]).any()]
    # Sorted within the row, so that the arms' labels do not matter.
    keys = [hash_rows(np.sort(matrix, axis=1).astype(float)) for matrix in by_unit]
    return [*keys, hash_rows(stage.adjustment.values)] if number else keys


def _number_without_labels(sequence: Ints, baseline: Hashes) -> Ints:
    members = np.zeros(sequence.max() + 1, np.uint64)
    np.add.at(members, sequence, mix(baseline))
    return np.argsort(np.argsort(members, kind="stable")).astype(np.int16)[sequence]
