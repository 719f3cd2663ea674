"""Does a batch look like the rows that a policy learned from?

A difference counts if it is beyond the chance of both samples, and large enough to matter. The first keeps
small batches quiet, and the second large ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

from itrplatform.arrays import Floats, Label
from itrplatform.extension.options import Options
from itrplatform.table.columns import read_filled
from itrplatform.table.encoder import SMALLEST_GROUP, Column, read_column

FINDING_COLUMNS = ("column", "check", "expected", "found", "p_value")
_FALSE_ALARM = 0.005
"""For all the tests of one batch together."""
_BINS, _COMMON_LEVEL, _ROUNDING = 10, 0.02, 1e-6
_MOSTLY = 0.5
"""If a larger share of a column is one value, such as a spend of 0, the rest is also judged on its own."""
_MOVED, _SMALLEST_RISE, _ODDS_RATIO = 0.1, 0.005, 1.5
_SMALLEST_CHANGE_OF_ARM, _ODDS_RATIO_OF_ARM = 0.02, 1.75
"""Wider, because a learner that overfits treats its own rows a little unlike new ones."""
_EMPTY, _NEW, _FIRST_BIN = range(3)
_SENTENCES = {
    "empty": "{column!r} is empty in {found:.1%} of rows ({expected:.1%} in training).",
    "new categories": "{column!r} has a new category in {found:.1%} of rows ({expected:.1%} in training).",
    "out of range": "{column!r} is beyond its usual range in {found:.1%} of rows. Have its units changed?",
    "distribution": "{column!r} is spread differently: {found:.0%} of rows lie in other parts of its range.",
    "rarer values": "Apart from its usual value, {column!r} is spread differently. Have its units changed?",
    "share": "Arm {column!r} goes to {found:.1%} of rows, where {expected:.1%} was expected.",
}


class ColumnProfile(Options):
    """One column in training. No number in it rests on fewer than ten rows."""

    column: Column
    cuts: tuple[float, ...]
    """Of a number, the ends of its bins; of a category, its common levels."""
    shares: tuple[float, ...] = ()
    """Of the empty cells, of the new or outlying values, and of each bin."""

    @classmethod
    def of(cls, cells: pd.Series, column: Column, weights: Floats) -> Self:
        values = read_column(cells, column)
        known = np.sort(values[~np.isnan(values)])
        if column.categorical:
            cuts = np.flatnonzero(np.bincount(known.astype(int)) >= _COMMON_LEVEL * len(known)).astype(float)
        elif len(known) and (usual := known == known[len(known) // 2]).mean() > _MOSTLY:
            cuts = np.union1d(_deciles(known[usual]), _deciles(known[~usual]))
        else:
            cuts = _deciles(known)
        profile = cls(column=column, cuts=tuple(cuts.tolist()))
        shares = profile._count(cells, values, weights / weights.sum())
        return profile.model_copy(update={"shares": tuple(shares.round(7).tolist())})

    def count(self, cells: pd.Series) -> Floats:
        return self._count(cells, read_column(cells, self.column))

    def _count(self, cells: pd.Series, values: Floats, weights: Floats | None = None) -> Floats:
        cuts = np.array(self.cuts)
        place, unknown = cuts.searchsorted(values), np.isnan(values)
        if self.column.categorical:
            bins = _FIRST_BIN + np.where(np.isin(values, cuts), place, len(cuts))
            bins[unknown] = np.where(read_filled(cells[unknown]), _NEW, _EMPTY)
        else:
            bins = np.where(
                unknown, _EMPTY, np.where((place == 0) | (place == len(cuts)), _NEW, _FIRST_BIN + place)
            )
        return np.bincount(bins, weights, _FIRST_BIN + len(cuts) + 1).astype(float)


class Profile(Options):
    """The rows that one stage of a policy learned from."""

    columns: tuple[ColumnProfile, ...]
    arms: tuple[float, ...] = ()
    """The most that each arm is expected to get, with no budget."""
    units: float
    """How many independent rows the shares are worth."""
    independence: float
    """Clusters for each row. A batch is taken to be as clustered."""


@dataclass(frozen=True, repr=False)
class Drift:
    """What `Policy.check` found.

    Attributes
    ----------
    rows
        How many rows were checked.
    findings
        A row for each drift: its `column` (or arm), the `check`, the `expected` and `found` shares, and a
        `p_value`.
    """

    rows: int
    findings: pd.DataFrame

    @property
    def passed(self) -> bool:
        """Whether nothing drifted."""
        return self.findings.empty

    def __repr__(self) -> str:
        if self.passed:
            return f"No drift in {self.rows:,} rows."
        lines = (_SENTENCES[each.check].format(**each) for _, each in self.findings.iterrows())
        return "\n- ".join([f"Drift in {self.rows:,} rows:", *lines])


def find_drift(
    profile: Profile,
    counts: Sequence[Floats],
    rows: int,
    shares: Mapping[Label, tuple[float, float]],
    first_stage: bool,
) -> Drift:
    """`counts` are by column and bin, and `shares` are each arm's expected and found.

    A later stage's rows are changed by the policy itself.
    """
    sizes = profile.units, rows * profile.independence

    def tests() -> Iterator[tuple[Label, str, float, float, float, bool]]:
        for own, count in zip(profile.columns, counts, strict=True):
            name, before, now = own.column.name, np.array(own.shares), count / rows
            for at, check in (
                (_EMPTY, "empty"),
                (_NEW, "new categories" if own.column.categorical else "out of range"),
            ):
                rose = now[at] - before[at] > _SMALLEST_RISE and _odds_differ(
                    before[at], now[at], _ODDS_RATIO
                )
                yield name, check, before[at], now[at], _chance_of_rise(before[at], now[at], *sizes), rose
            if first_stage:
                yield name, "distribution", *_spread(before, now, *sizes)
                usual = _FIRST_BIN + int(before[_FIRST_BIN:].argmax())
                rest = np.delete([before, now], [_EMPTY, usual], axis=1)
                if not own.column.categorical and before[usual] > _MOSTLY * (1 - before[_EMPTY]):
                    yield name, "rarer values", *_spread(rest[0], rest[1], *sizes)
        for arm, (was, share) in shares.items():
            large = share - was > _SMALLEST_CHANGE_OF_ARM and _odds_differ(was, share, _ODDS_RATIO_OF_ARM)
            yield arm, "share", was, share, _chance_of_rise(was, share, *sizes), large

    found = list(tests())
    flagged = [each[:-1] for each in found if each[-1] and each[-2] * len(found) < _FALSE_ALARM]
    return Drift(rows, pd.DataFrame(flagged, columns=FINDING_COLUMNS, dtype=object).infer_objects())


def _deciles(ordered: Floats) -> Floats:
    if len(ordered) < SMALLEST_GROUP:
        return np.zeros(0)
    starts = np.linspace(0, len(ordered) - SMALLEST_GROUP, _BINS + 1).astype(int)
    cuts = ordered[starts[:, None] + np.arange(SMALLEST_GROUP)].mean(axis=1)
    # A common value must keep its bin when it arrives with other last digits.
    outwards = np.append(-1, np.ones(_BINS))
    return np.unique(cuts + _ROUNDING * np.abs(cuts) * outwards - 1e-300 * (outwards < 0))


def _spread(before: Floats, now: Floats, trained: float, rows: float) -> tuple[float, float, float, bool]:
    """The test of some bins among themselves."""
    if not (before.any() and now.any()):
        return 0.0, 0.0, 1.0, False
    moved = float(np.abs(now / now.sum() - before / before.sum()).sum() / 2)
    return 0.0, moved, _chance_of_spread(before, now, trained, rows), moved > _MOVED


def _odds_differ(before: float, now: float, ratio: float) -> bool:
    return now * (1 - before) > ratio * before * (1 - now)


def _chance_of_rise(before: float, now: float, trained: float, rows: float) -> float:
    """Fisher's exact test, one-sided."""
    from scipy.stats import hypergeom

    old, new, batch = round(before * trained), round(now * rows), round(rows)
    return float(hypergeom.sf(new - 1, round(trained) + batch, old + new, batch)) if now > before else 1.0


def _chance_of_spread(before: Floats, now: Floats, trained: float, rows: float) -> float:
    """The likelihood-ratio test that two samples have the same shares."""
    table = np.array([before * trained, now * rows])[:, before + now > 0]
    independent = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(chdtrc(max(table.shape[1] - 1, 1), max(2 * xlogy(table, table / independent).sum(), 0)))
