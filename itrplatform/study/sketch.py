"""Telling whether a table holds rows that a policy learned from, without storing any of them.

A unit's treatment residual is its arm less what the design expected. A count sketch (Charikar, Chen and
Farach-Colton, 2002) sums the training units' residuals into buckets, which a key of each unit chooses. A new
experiment draws its arms afresh, so its residuals are unrelated to their buckets, even for the same
customers. Rows of the old experiment agree with theirs.
"""

import base64
from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats, Ints, Rows
from itrplatform.extension.options import Options
from itrplatform.study.sample import Sample
from itrplatform.table.hashing import Hashes, hash_rounded_rows, hash_rows, mix

_FEWEST_BUCKETS, _MOST_BUCKETS = 64, 2**15
_BEYOND_CHANCE = 4.0
"""In standard errors. A new experiment gets this far once in 30,000 tries."""
_MOST_OF_A_TABLE = 0.75


class Sketch(Options):
    """Each field is by kind of key: the features, the id, or the features with the outcome."""

    distinct: dict[str, int]
    """How many different keys there were."""
    buckets: dict[str, str]
    """Base64 of float16."""

    @classmethod
    def of(cls, sample: Sample, ids: Hashes | None, known: bool, rows: Rows = slice(None)) -> Self:
        """Sketch some `rows` of a sample. `known` says whether the probabilities of its arms are."""
        sample, distinct, buckets = sample.take(rows), {}, {}
        # Ids that number the rows recur in other studies, and so would arms that are sorted or alternate.
        treated = sample.stages[0].arm > 0
        in_pattern = abs(np.mean(treated[1:] & treated[:-1]) - treated.mean() ** 2) > len(sample) ** -0.5
        ids = None if ids is None or in_pattern else ids[rows]
        for kind, cell, keys, residuals in _keyed(sample, sample.stages[0].features.values, ids, known):
            sums, width = (
                np.bincount(cell, residuals),
                int(np.clip(len(keys), _FEWEST_BUCKETS, _MOST_BUCKETS)),
            )
            bucket, sign = _place(keys, width)
            if sums.any():
                totals = np.bincount(bucket, sign * sums, width).clip(-6e4, 6e4).astype("<f2")
                distinct[kind], buckets[kind] = (
                    np.count_nonzero(sums),
                    base64.b64encode(totals.tobytes()).decode(),
                )
        return cls(distinct=distinct, buckets=buckets)

    def agreement(self, sample: Sample, features: Floats, ids: Hashes | None, known: bool) -> Floats:
        """Sums for `overlaps` to judge, a row for each kind of key. Those of several partitions add up.

        `features` are those of the policy, as it encodes them.
        """
        sums = dict.fromkeys(self.buckets, np.zeros(5))
        for kind, cell, keys, residuals in _keyed(sample, features, ids, known):
            if kind in sums:
                totals = np.frombuffer(base64.b64decode(self.buckets[kind]), "<f2").astype(float)
                bucket, sign = _place(keys, len(totals))
                terms, own = residuals * (sign * totals[bucket])[cell], np.bincount(cell, residuals)
                by_key = np.bincount(cell, terms)
                by_draw = by_key if sample.clusters is None else np.bincount(sample.clusters, terms)
                sums[kind] = np.r_[
                    terms.sum(), by_key @ by_key, by_draw @ by_draw, own @ own, np.sum(own != 0)
                ]
        return np.array(list(sums.values()))

    def overlaps(self, agreement: Floats, known: bool) -> bool:
        """Whether a table's residuals agree with the sketch beyond chance."""
        for kind, (total, by_key, by_draw, squares, keys) in zip(self.buckets, agreement, strict=True):
            if total <= _BEYOND_CHANCE * np.sqrt(by_key):
                continue
            # People who choose tend to choose alike again, though not with the very same outcome. And a few
            # clusters often draw alike by chance. In those cases most of the rows must agree.
            conclusive = kind == "outcome" or (known and total > _BEYOND_CHANCE * np.sqrt(by_draw))
            if conclusive or total * keys / squares > _MOST_OF_A_TABLE * min(self.distinct[kind], keys):
                return True
        return False


def _keyed(
    sample: Sample, features: Floats, ids: Hashes | None, known: bool
) -> Iterator[tuple[str, Ints, Hashes, Floats]]:
    """For each kind of key: each unit's position among the distinct keys, those keys, and the residuals."""
    first, by_features = sample.stages[0], hash_rounded_rows(features)
    chance = first.probabilities[:, 0]
    residuals = sample.weights * ((chance > 0) - (first.arm == 0) / np.maximum(chance, 1e-12)) * chance.mean()
    kinds = [("features", by_features, residuals)]
    if ids is not None:
        kinds.append(("id", ids, residuals))
    if not known or sample.clusters is not None:
        seen_once = ~pd.Series(sample.outcome).duplicated(keep=False).to_numpy()
        kinds.append(("outcome", mix(by_features) ^ hash_rows(sample.outcome), residuals * seen_once))
    for kind, keys, own in kinds:
        cell, distinct = pd.factorize(keys)
        sizes = np.bincount(cell)[cell]
        # Each key counts once. Without known probabilities, a common key shows its propensity in any sample.
        yield kind, cell, np.asarray(distinct), own / np.sqrt(sizes) * (known | (sizes == 1))


def _place(keys: Hashes, width: int) -> tuple[Ints, Floats]:
    """Each key's bucket and sign."""
    scattered, one = mix(keys), np.uint64(1)
    return ((scattered >> one) % np.uint64(width)).astype(np.intp), 1.0 - 2.0 * (scattered & one)
