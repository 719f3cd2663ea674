"""A learned rule, ready to assign arms to new units."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from os import PathLike
from typing import Any, ClassVar, Literal, Self, overload

import numpy as np
import pandas as pd

from itrplatform.arrays import Ints, Label
from itrplatform.errors import ItrError
from itrplatform.extension.registry import default_registry
from itrplatform.policy.background import typical_rows
from itrplatform.policy.checking import check_drift
from itrplatform.policy.decider import Decider
from itrplatform.policy.drift import Drift
from itrplatform.policy.explanation import details_of, explain
from itrplatform.policy.rule import FittedRule, NoRule, SpendModel
from itrplatform.policy.spec import PolicySpec
from itrplatform.policy.storing import describe_policy, store_rules
from itrplatform.policy.threshold import Threshold
from itrplatform.storage.archive import Archive
from itrplatform.study.schema import (
    open_rows,
)
from itrplatform.table.columns import among, find_label
from itrplatform.table.connector import open_source


@dataclass(frozen=True, repr=False, eq=False)
class Policy:
    """A learned rule, ready to assign arms to new units. `itr.fit` and `Result.policy` make one.

    Attributes
    ----------
    spec
        Its name, the columns that it reads, and any stored budget.
    rules
        One for each stage; for a static regime, one that picks the whole sequence.
    stored_version
        The `version` that was saved with the policy, if it was loaded.
    """

    spec: PolicySpec
    rules: tuple[FittedRule, ...]
    stored_version: str | None = None

    _decider_type: ClassVar[type[Decider]] = Decider

    @classmethod
    def blank(cls, spec: PolicySpec) -> Self:
        """The policy that has learned nothing, and gives everyone the control.

        Parameters
        ----------
        spec
            The columns that it reads.

        Returns
        -------
        Policy
        """
        spend = SpendModel(None, 1.0, np.array(spec.spent)) if spec.spent else None
        rules = (
            FittedRule(NoRule(), spec.name, len(each.arms), 1.0, False, None, spend) for each in spec.stages
        )
        return cls(spec, tuple(rules))

    @property
    def name(self) -> str:
        """What the result calls it."""
        return self.spec.name

    @cached_property
    def version(self) -> str:
        """Twelve characters that identify these rules and their budget, wherever they are loaded."""
        return self.stored_version or self.spec.compute_version()

    def arms(self, stage: int = 0) -> tuple[Label, ...]:
        """The arms of a stage, the control first.

        Parameters
        ----------
        stage
            Which decision, from 0.

        Returns
        -------
        tuple
        """
        return self.decider(stage).schema.arms

    def columns(self, stage: int = 0) -> tuple[str, ...]:
        """The columns that `assign` reads at a stage, with the id if a stored budget breaks ties by it.

        Parameters
        ----------
        stage
            Which decision, from 0.

        Returns
        -------
        tuple of str
        """
        threshold = self.spec.threshold
        by_id = [self.spec.id] if threshold and threshold.by_id and self.spec.id else []
        return tuple(dict.fromkeys([*self.required_columns(stage), *by_id]))

    def required_columns(self, stage: int = 0, ranking: bool = False) -> tuple[str, ...]:
        """Those of `columns` that must be there. The id need not be, if the features can stand in for it.

        Parameters
        ----------
        stage
            Which decision, from 0.
        ranking
            Whether the units are to be ranked for a budget, for which even a one-for-all policy reads
            features.

        Returns
        -------
        tuple of str
        """
        return self.decider(stage).required_columns(ranking)

    def tie_columns(self, stage: int = 0) -> tuple[str, ...]:
        """The id and all the features. Under a budget, those that a table has tell tied units apart.

        Parameters
        ----------
        stage
            Which decision, from 0.

        Returns
        -------
        tuple of str
        """
        return self.decider(stage).tie_columns

    def text_columns(self, stage: int = 0) -> tuple[str, ...]:
        """The columns that a connector must not parse as numbers.

        Parameters
        ----------
        stage
            Which decision, from 0.

        Returns
        -------
        tuple of str
        """
        return tuple(column.name for column in self.decider(stage).deciding.columns if column.categorical)

    def id_columns(self, headers: Iterable[object]) -> list[str]:
        """The study's id column, if a table with these headers has it.

        Parameters
        ----------
        headers
            The table's column names.

        Returns
        -------
        list of str
        """
        return among(headers, filter(None, [self.spec.id]))

    @overload
    def assign(
        self,
        rows: object,
        *,
        stage: int = 0,
        budget: object = None,
        explore: float = 0.0,
        seed: int | None = None,
        details: Literal[False] = False,
    ) -> pd.Series: ...

    @overload
    def assign(
        self,
        rows: object,
        *,
        stage: int = 0,
        budget: object = None,
        explore: float = 0.0,
        seed: int | None = None,
        details: Literal[True],
    ) -> pd.DataFrame: ...

    def assign(
        self,
        rows: object,
        *,
        stage: int = 0,
        budget: object = None,
        explore: float = 0.0,
        seed: int | None = None,
        details: bool = False,
    ) -> pd.Series | pd.DataFrame:
        """Each row's arm; missing for a row that is not eligible.

        With `budget`, this batch is ranked and never exceeds it. Without, each row is assigned on its own.

        Parameters
        ----------
        rows
            A data frame, a path or a connector. Columns are matched by name.
        stage
            Which decision, from 0.
        budget
            A hard cap on this batch: a share, {"count": n} or {"spend": x}.
        explore
            Each unit's probability of an arm drawn uniformly from those it is allowed. Exploring units
            count towards `budget`, or else towards the stored budget.
        seed
            With the policy, decides who explores: by the study's id if the rows have it, and else by
            position. Without a seed, rows with no id draw afresh each time.
        details
            Whether to give a frame: the `arm`, its `probability`, the unit's `score` (its best predicted net
            effect, if the policy predicts one) and the policy's `version`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            With the index of `rows`.
        """
        decider, capped = self.decider(stage), budget is not None
        frame = open_rows(rows, decider.deciding)
        gains = decider.net_gains(frame, ties=capped, ranking=capped, ids=bool(explore))
        arm, chances = decider.decide(gains, budget, explore, seed)
        decider.check_totals(decider.totals(gains, arm), stored_budget=not capped)
        labels = decider.labels(arm, frame.index)
        if not details:
            return labels
        probability = chances[np.arange(len(arm)), arm] if explore else np.where(arm < 0, np.nan, 1.0)
        columns = {"arm": labels.array, "probability": probability, "score": decider.score(frame, gains)}
        return pd.DataFrame(columns | {"version": self.version}, frame.index)

    def check(self, rows: object, *, stage: int = 0) -> Drift:
        """Compare a batch with the rows that the policy learned from, and its arms with the expected shares.

        Parameters
        ----------
        rows
            A data frame, a path or a connector, which is read a piece at a time.
        stage
            Which decision, from 0. After the first, only gaps and new values are checked.

        Returns
        -------
        Drift
            With `passed`, and what drifted.
        """
        if not self.spec.profiles and self.spec.learner:
            raise ItrError(
                f"Policy {self.name!r} holds no profile of its training rows. Learn it anew with itr.fit."
            )
        return check_drift(self.decider(stage), open_source(rows, default_registry()))

    def effects(self, rows: object, *, stage: int = 0) -> pd.DataFrame:
        """Each row's predicted effect of every other arm over the control, in the outcome's units and sign.

        A static regime has a column for each sequence. Where a later stage's control is not open to a unit,
        its effects are over its first open arm.

        Parameters
        ----------
        rows
            A data frame, a path or a connector. Columns are matched by name.
        stage
            Which decision, from 0.

        Returns
        -------
        pandas.DataFrame
        """
        decider = self.decider(stage)
        frame, features, eligible = decider.read(rows)
        gains = decider.rule.gains(features.values)
        if gains is None:
            raise ItrError(f"Policy {self.name!r} assigns arms without estimating effects. Use assign().")
        if not self.spec.is_static and (decider.schema.allowed[0] or decider.schema.sparse):
            own = decider.net_gains(frame, warn=False, ties=False)
            gains = np.where(own.allowed[:, 1:], own.gains, np.nan)
        gains[~eligible] = np.nan
        return pd.DataFrame(gains / self.spec.outcome_value, frame.index, list(decider.choices[1:]))

    def outcomes(self, rows: object, *, stage: int = 0) -> pd.DataFrame:
        """Each row's expected outcome under every arm. The arms differ by `effects`, if the policy has any.

        With later stages it is the final outcome if they follow the policy, less what they cost.

        Parameters
        ----------
        rows
            A data frame, a path or a connector. Columns are matched by name.
        stage
            Which decision, from 0.

        Returns
        -------
        pandas.DataFrame
            A column for each arm, the control first.
        """
        decider = self.decider(stage)
        (frame, features, eligible), rule = decider.read(rows, everything=True), decider.rule
        if rule.outcome_model is None:
            raise ItrError(f"Policy {self.name!r} holds no model of the outcome. Learn it anew with itr.fit.")
        expected = rule.utilities(features.values, rule.outcome_model) / self.spec.outcome_value
        expected[~eligible] = np.nan
        return pd.DataFrame(expected, frame.index, list(decider.choices))

    def explain(
        self,
        rows: object,
        arm: Label | None = None,
        *,
        stage: int = 0,
        background: object = None,
        details: bool = False,
    ) -> pd.DataFrame:
        """Split each row's predicted effect among its features, by Shapley values.

        A policy that predicts no effects has 1 in their place where it gives the arm, and 0 elsewhere.

        Parameters
        ----------
        rows
            A data frame, a path or a connector. Columns are matched by name.
        arm
            The arm whose effect to explain. By default each row's best one, other than the control.
        stage
            Which decision, from 0.
        background
            Rows to compare with; time grows with their number. By default 64 made-up rows with the features'
            distributions in training.
        details
            Whether to add the columns `arm` and, for a tree, `path`: the conditions that lead to the leaf.

        Returns
        -------
        pandas.DataFrame
            A column for each feature, and `average`, the background's mean effect. Each row sums to its
            effect.
        """
        decider = self.decider(stage)
        frame, features, eligible = decider.read(rows)
        rule, labels = decider.rule, decider.choices
        if background is not None:
            typical = decider.read(background)[1].values
        elif self.spec.backgrounds:
            typical = typical_rows(self.spec.backgrounds[0 if self.spec.is_static else stage])
        else:
            raise ItrError(f"Policy {self.name!r} holds no typical rows. Give some as `background`.")
        if not len(typical):
            raise ItrError("The `background` has no rows.")
        position: int | Ints
        if arm is not None:
            if not (position := find_label(arm, labels, "arm")):
                raise ItrError(f"Effects are over the control, {arm!r}. Name another arm.")
        elif self.spec.is_static:
            free = np.broadcast_to(0.0, (len(frame), rule.arms))
            position = rule.net(features.values, free, free == 0)[0][:, 1:].argmax(axis=1) + 1
        elif rule.arms == 2:
            position = 1
        else:
            position = decider.net_gains(frame, warn=False, ties=False).net[:, 1:].argmax(axis=1) + 1
        rule = self._get_explained_rule(stage)
        explained = np.where(eligible, position, -1)
        table = explain(rule, self.spec.outcome_value, features, explained, typical).set_axis(frame.index)
        return table.assign(**details_of(rule, features, explained, labels)) if details else table

    def decider(self, stage: int = 0) -> Decider:
        """The steps of `assign`, for the parts of the core that take a table a batch at a time.

        Parameters
        ----------
        stage
            Which decision, from 0.

        Returns
        -------
        Decider
        """
        if stage not in range(count := len(self.spec.stages)):
            raise ItrError(f"Policy {self.name!r} has no stage {stage!r}. Choose from 0 to {count - 1}.")
        return self._deciders[int(stage)]

    def with_threshold(self, threshold: Threshold | None) -> Self:
        """The same rules with another stored budget.

        Parameters
        ----------
        threshold
            Where the budget cuts the ranking; None for no budget.

        Returns
        -------
        Policy
        """
        return replace(self, spec=self.spec.model_copy(update={"threshold": threshold}), stored_version=None)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a folder that `itr.load_policy` opens.

        Parameters
        ----------
        path
            The folder. One that holds anything but a saved policy is refused.
        """
        archive = Archive("policy", {}, {})
        archive.content.update(
            describe_policy(self.spec, self.rules, self.version) | store_rules(self.name, self.rules, archive)
        )
        archive.write(path)

    def to_sql(self, dialect: str | None = None, *, stage: int = 0) -> str:
        """A `CASE` expression that assigns as `assign` does, for a policy made of explicit rules.

        Parameters
        ----------
        dialect
            "sqlite", "postgresql", "duckdb" or "mysql"; by default standard SQL.
        stage
            Which decision, from 0.

        Returns
        -------
        str
        """
        schema = self.decider(stage).schema
        rule = self._get_sql_rule(stage)
        if self.spec.threshold or self.decider(stage).eligibility:
            raise ItrError("SQL cannot express a stored budget or `eligible`. Use assign().")
        if (
            schema.sparse
            or any(isinstance(each, dict) for each in schema.allowed)
            or (stage and any(schema.allowed))
        ):
            raise ItrError("SQL cannot express options that depend on a unit's history. Use assign().")
        return str(rule.to_sql(schema.columns, schema.arms, schema.allowed, dialect))

    def __repr__(self) -> str:
        choices = "; then ".join(f"{s.treatment} from {list(s.arms)}" for s in self.spec.stages)
        threshold = self.spec.threshold
        return f"<Policy {self.name!r}: {choices}{f', budget {threshold.description}' if threshold else ''}>"

    def __str__(self) -> str:
        lines = [repr(self)]
        for stage, (fitted, schema) in enumerate(zip(self.rules, self.spec.stages, strict=False)):
            if hasattr(fitted.rule, "describe"):
                heading = [f"Choosing {schema.treatment}:"] if len(self.rules) > 1 else []
                labels = [self.decider(stage).choices[arm] for arm in fitted.learned] or list(
                    self.decider(stage).choices
                )
                labels[0] = "the first open option" if schema.allowed[0] else labels[0]
                lines += [*heading, fitted.rule.describe(schema.columns, labels)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(str(self))}</pre>'

    def _get_explained_rule(self, stage: int) -> FittedRule:
        return self.decider(stage).rule

    def _get_sql_rule(self, stage: int) -> Any:
        rule = self.decider(stage).rule.rule
        if not hasattr(rule, "to_sql"):
            raise ItrError(
                f"Policy {self.name!r} is not a set of rules. For SQL, use the learner 'policy_tree'. "
                "If a result has a tree that is not recommended, name it with --policy."
            )
        if self.spec.is_static:
            raise ItrError("SQL cannot express a static regime. Use assign().")
        return rule

    @cached_property
    def _deciders(self) -> list[Decider]:
        rules = self.rules * len(self.spec.stages) if self.spec.is_static else self.rules
        return [self._decider_type(self.spec, rule, stage, self.version) for stage, rule in enumerate(rules)]
