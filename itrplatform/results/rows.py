"""The row-level part of a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats, Ints, Label
from itrplatform.crossfit.folds import Folds
from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import NO_RULE
from itrplatform.evaluation.held_out import Choice, HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.measurer import Measurer, requests_of, rows_of
from itrplatform.evaluation.metric import Metric, VarianceMethod
from itrplatform.evaluation.metric_tables import tables_of
from itrplatform.inference.units import Units
from itrplatform.policy.threshold import ThresholdSample
from itrplatform.scores.scores import Scores
from itrplatform.study.schema import StageSchema
from itrplatform.study.study import Study
from itrplatform.table.columns import label_arms


@dataclass(frozen=True)
class HeldOutRows:
    """What is kept of each held-out unit."""

    scores: Scores
    """Averaged over the repeats, so that their means are the table's. The folds are the first repeat's."""
    choices: dict[str, tuple[Choice, ...]]
    """By policy and stage."""
    index: pd.Index
    """The user's index label of each unit."""
    position: Ints
    """Each unit's position in the user's table."""
    fold_labels: tuple[Label, ...]
    threshold_samples: dict[str, ThresholdSample]
    schemas: tuple[StageSchema, ...]

    @classmethod
    def of(
        cls, study: Study, folds: Folds, policies: Sequence[HeldOut], samples: dict[str, ThresholdSample]
    ) -> Self:
        position, schemas = (
            study.sample.position[folds.held_out],
            tuple(stage.schema for stage in study.sample.stages),
        )
        choices = {policy.name: policy.choices for policy in policies}
        return cls(
            _averaged([each.scores for each in policies[0].in_every_repeat]),
            choices,
            study.frame.index[position],
            position,
            folds.labels,
            samples,
            schemas,
        )

    def choice(self, policy: str, stage: int) -> Choice:
        if stage not in range(len(self.schemas)):
            raise ItrError(f"The study has no stage {stage!r}. Choose from 0 to {len(self.schemas) - 1}.")
        return self.choices[policy][stage]

    def in_users_order(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        return pd.DataFrame(columns, index=self.index).iloc[np.argsort(self.position)]

    def scores_by_row(self) -> pd.DataFrame:
        """See `Result.scores`."""
        scores, first = self.scores, self.scores.stages[0]
        by_arm = {
            "score": np.where(scores.allowed, (scores.gamma + scores.costs) / Units(scores).worth, np.nan)
        }
        columns: dict[str, Any] = {"outcome": scores.outcome, "weight": scores.weights}
        if len(scores.stages) == 1:
            columns = {"arm": label_arms(pd.Index(first.arms), first.arm), **columns}
            total = 1 if scores.target_weights is None else first.propensity.sum(axis=1, keepdims=True)
            by_arm |= {} if scores.expected is None else {"expected": scores.expected}
            by_arm["probability"] = first.propensity / total
        for kind, matrix in by_arm.items():
            columns |= {f"{kind}_{arm}": own for arm, own in zip(scores.arms, matrix.T, strict=True)}
        return self.in_users_order(columns)

    def measure(self, metric: Metric) -> pd.DataFrame:
        """The table's rows for one more metric of the whole study."""
        units = Units(self.scores)
        stand_in = HeldOutDecision(name=NO_RULE, units=units, choices=())
        (request,) = requests_of(metric, [stand_in], [])
        answers = Measurer(units, len(units), VarianceMethod()).answer([request])
        rows_of(answers[request])
        return tables_of([request], answers, self.scores.outcome_name, self.scores.confidence)[0]


def _averaged(repeats: Sequence[Scores]) -> Scores:
    first, stage = repeats[0], repeats[0].stages[0]
    if len(repeats) == 1:
        return first
    weights = np.sum([each.weights for each in repeats], axis=0)

    def weighted(scores: Sequence[Floats]) -> Floats:
        return np.asarray(
            sum(each.weights[:, None] * own for each, own in zip(repeats, scores, strict=True))
            / weights[:, None]
        )

    propensity = np.mean([each.stages[0].propensity for each in repeats], axis=0)
    return replace(
        first,
        gamma=weighted([each.gamma for each in repeats]),
        costs=first.costs if first.expected_costs is None else weighted([each.costs for each in repeats]),
        weights=weights / len(repeats),
        expected=None
        if first.expected is None
        else np.mean([np.asarray(each.expected) for each in repeats], axis=0),
        stages=(replace(stage, propensity=propensity), *first.stages[1:]),
    )
