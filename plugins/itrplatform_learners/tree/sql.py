"""A policy tree as a SQL expression that gives the policy's arms, or else an error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from itrplatform import Column, ItrError, Label
from itrplatform_learners.tree.dialects import Dialect, find_dialect
from itrplatform_learners.tree.fitted import Tree
from itrplatform_learners.tree.readers import Category, Date, Discrete, EarlierArm, Flag, Number, Permission


def to_sql(
    tree: Tree,
    columns: Sequence[Column],
    arms: Sequence[Label],
    allowed: Sequence[str | None],
    dialect: str | None,
) -> str:
    sql = find_dialect(dialect)
    # The branches of a CASE must have one type.
    if any(isinstance(arm, str) for arm in arms):
        labels = [sql.string(str(arm)) for arm in arms]
    else:
        labels = [str(arm).upper() for arm in arms]
    return _Writer(tree, columns, labels, allowed, sql).expression()


@dataclass(frozen=True)
class _Writer:
    tree: Tree
    columns: Sequence[Column]
    labels: Sequence[str]
    allowed: Sequence[str | None]
    sql: Dialect

    def expression(self) -> str:
        readers = [*self._features.values(), *self._permissions.values()]
        # A tree with no test still needs a WHEN, and one that only its own dialect accepts.
        checks = [reader.check() for reader in readers] or [f"{self.sql.text('0')} = ''"]
        lines = [*(f"WHEN {check} THEN NULL" for check in dict.fromkeys(checks)), *self._branches(0)]
        return " ".join(["CASE", *lines, "END"])

    def _branches(self, node: int) -> Iterator[str]:
        while self.tree.feature[node] >= 0:
            passed = list(self._branches(node + 1))
            then = f"CASE {' '.join(passed)} END" if passed[1:] else passed[0].removeprefix("ELSE ")
            yield f"WHEN {self._test(node)} THEN {then}"
            node = self.tree.failed[node]
        if (arm := self.tree.arm[node]) in self._permissions:
            yield f"WHEN {self._permissions[arm].one_of([1])} THEN {self.labels[arm]}"
            arm = 0
        yield f"ELSE {self.labels[arm]}"

    def _test(self, node: int) -> str:
        reader = self._features[self.tree.feature[node]]
        if isinstance(reader, Discrete):
            return reader.one_of(self.tree.levels[node])
        return reader.within(float(self.tree.low[node]), float(self.tree.high[node]))

    @cached_property
    def _features(self) -> dict[int, Number | Date | Discrete]:
        return {at: self._reader(at) for at in self.tree.feature.tolist() if at >= 0}

    @cached_property
    def _permissions(self) -> dict[int, Permission]:
        given = self.tree.arm[self.tree.feature < 0].tolist()
        return {
            arm: Permission(Column(name=name, kind="flag"), self.sql)
            for arm in given
            if arm and (name := self.allowed[arm])
        }

    def _reader(self, feature: int) -> Number | Date | Discrete:
        column, nodes = self.columns[feature], zip(self.tree.feature, self.tree.levels, strict=True)
        if column.categorical:
            tested = sorted({level for at, levels in nodes if at == feature for level in levels})
            if tested[-1] >= len(column.levels) - column.rare:
                raise ItrError(
                    f"The tree tests a rare level of {column.name!r}, whose text is not stored. Use assign()."
                )
            return (EarlierArm if column.kind == "arm" else Category)(column, self.sql, tested)
        if column.kind == "flag":
            return Flag(column, self.sql)
        return Date(column, self.sql) if column.kind == "date" else Number(column, self.sql)
