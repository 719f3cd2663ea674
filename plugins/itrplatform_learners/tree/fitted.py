"""A fitted policy tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from itrplatform import Column, Flags, Floats, Ints, Label

_OPPOSITES = (
    ("is known", "is missing"), ("is before", "is on or after"), ("is on or after", "is before"),
    ("is", "is not"), ("<", ">="), (">=", "<"),
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Tree:
    """Each field has an entry for each node, the root first.

    A node tests whether a feature is one of `levels` or, if it has none, lies from `low` up to but not
    including `high`. A missing value fails every test, as NULL does in SQL.
    """

    feature: Ints
    """-1 at a leaf."""
    low: Floats
    high: Floats
    levels: tuple[tuple[int, ...], ...]
    failed: Ints
    """Where units that fail the test go. Those that pass go to the next node."""
    arm: Ints
    mean_effects: Floats
    share: Floats

    def assign(self, values: Floats) -> Ints:
        return self.arm[self.leaves(values)]

    def effects(self, values: Floats) -> Floats:
        return self.mean_effects[self.leaves(values)]

    def reads(self, width: int) -> Flags:
        return np.isin(np.arange(width), self.feature)

    def leaves(self, values: Floats) -> Ints:
        reached = np.zeros(len(values), np.intp)
        for node in np.flatnonzero(self.feature >= 0).tolist():
            rows = np.flatnonzero(reached == node)
            passed = self._passes(node, values[rows, self.feature[node]])
            reached[rows] = np.where(passed, node + 1, self.failed[node])
        return reached

    def describe(self, columns: Sequence[Column], arms: Sequence[Label]) -> str:
        """The rules in the user's own names."""
        if self.feature[0] < 0:
            return f"give {arms[self.arm[0]]!r} to everyone"
        note = 'Missing values and unseen categories go to "otherwise".'
        return "\n".join([*self._lines(0, columns, arms), note])

    def paths(self, columns: Sequence[Column], node: int = 0) -> dict[int, tuple[str, ...]]:
        """By leaf, the conditions that lead to it from `node`. One that a later one implies is empty."""
        if self.feature[node] < 0:
            return {node: ()}
        column = columns[self.feature[node]]
        test = self._test(node, column)
        opposite = next(test.replace(said, other, 1) for said, other in _OPPOSITES if test.startswith(said))
        if not (column.complete or test == "is known" or self.levels[node]):
            opposite += " or missing"
        return {
            leaf: (_unless_implied(column, condition, rest), *rest)
            for condition, child in ((test, node + 1), (opposite, int(self.failed[node])))
            for leaf, rest in self.paths(columns, child).items()
        }

    def to_sql(
        self,
        columns: Sequence[Column],
        arms: Sequence[Label],
        allowed: Sequence[str | None],
        dialect: str | None = None,
    ) -> str:
        """A `CASE` expression that gives each row's arm, or the control where that arm is not allowed."""
        from itrplatform_learners.tree.sql import to_sql

        return to_sql(self, columns, arms, allowed, dialect)

    def _passes(self, node: int, values: Floats) -> Flags:
        if self.levels[node]:
            return np.isin(values, self.levels[node])
        # Python floats take the values' precision, so 0.1 in single precision still equals a bound of 0.1.
        return (values >= float(self.low[node])) & (values < float(self.high[node]))

    def _lines(self, node: int, columns: Sequence[Column], arms: Sequence[Label]) -> Iterator[str]:
        if self.feature[node] < 0:
            yield f"give {arms[self.arm[node]]!r} ({self.share[node]:.1%} of units)"
            return
        column = columns[self.feature[node]]
        for heading, child in (
            (f"if {column.name} {self._test(node, column)}:", node + 1),
            ("otherwise:", self.failed[node]),
        ):
            yield heading
            yield from (f"    {line}" for line in self._lines(child, columns, arms))

    def _test(self, node: int, column: Column) -> str:
        if self.levels[node]:
            names = ("false", "true") if column.kind == "flag" else tuple(map(repr, column.levels))
            return f"is {' or '.join(names[level] for level in self.levels[node])}"
        below = np.isfinite(self.high[node])
        bound = float(self.high[node] if below else self.low[node])
        if np.isinf(bound):
            return "is known"
        if column.kind == "date":
            return f"is {'before' if below else 'on or after'} {date_text(bound)}"
        return f"{'<' if below else '>='} {short(bound)}"


def _unless_implied(column: Column, condition: str, later: Sequence[str]) -> str:
    """A later bound on the same side of the same column is the tighter one, unless it lets gaps in."""
    side = next(
        (each for each in ("<", ">=", "is before", "is on or after") if condition.startswith(each)), None
    )
    tighter = [each for each in later if side and each.startswith(f"{column.name} {side} ")]
    implied = any(condition.endswith("missing") or not each.endswith("missing") for each in tighter)
    return "" if implied else f"{column.name} {condition}"


def short(number: float) -> float:
    """The number, as an `int` if it is whole, so that it prints without a decimal point."""
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


def moment(days: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=round(days * 86_400))


def date_text(days: float) -> str:
    return str(moment(days)).removesuffix(" 00:00:00")
