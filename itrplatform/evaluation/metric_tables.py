"""Builds the result's table from the metrics' rows, and lists the rows that are omitted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from itrplatform import defaults
from itrplatform.arrays import Label
from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import TABLE_COLUMNS, labelled_frame
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.measurer import Answer, Request
from itrplatform.evaluation.metric import Measurement, Metric, Row
from itrplatform.inference.estimate import Estimate
from itrplatform.inference.quantity import Quantity
from itrplatform.policy.budget import Budget


class GainBetween(Metric):
    """What one policy gains over another."""

    name = defaults.GAIN_METRIC
    scope = "pair"
    budgets = "also"
    supports_regimes = True
    reads_other_arms = False

    def measure(self, held_out: HeldOut) -> Measurement:
        return held_out.value()


def tables_of(
    requests: Sequence[Request], answers: Mapping[Request, Answer], outcome: str, confidence: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table, by policy; and the gains between policies, both ways round."""
    table, comparisons = [], []
    measured = [(each, row) for each in requests if isinstance(rows := answers[each], list) for row in rows]
    measured = [(request, row) for request, row in measured if not _is_undefined(row)]
    order = [None, *dict.fromkeys(policy.name for each in requests for policy in each.policies)]
    for request, row in measured:
        assert request.metric
        policy, *others = (
            (None,) if request.metric.scope == "study" else (each.name for each in request.policies)
        )
        estimate = row.value if isinstance(row.value, Estimate) else Estimate(Quantity.of(row.value).value)
        record = partial(
            _record, request.metric.name, request.budget, row.outcome or outcome, row, confidence
        )
        own = record(policy, others[0] if others else row.versus, estimate)
        if isinstance(request.metric, GainBetween):
            comparisons += [own, record(others[0], policy, replace(estimate, value=0.0 - estimate.value))]
        # Of the gains between policies, the table shows only those over a baseline.
        if not isinstance(request.metric, GainBetween) or request.policies[1].baseline:
            table.append(own)
    names = list(dict.fromkeys(record[1] for record in table))
    table.sort(key=lambda record: (order.index(record[0]), names.index(record[1])))
    return labelled_frame(table, TABLE_COLUMNS), labelled_frame(comparisons, TABLE_COLUMNS)


def _record(
    metric: str,
    budget: Budget | None,
    outcome: str,
    row: Row,
    confidence: float,
    policy: str | None,
    versus: Label | None,
    estimate: Estimate,
) -> tuple[Any, ...]:
    labels = policy, metric, outcome, row.arm, budget and budget.label, versus, row.group, row.stage
    keys = None if row.keys is None else dict(row.keys)
    p_value = estimate.p_value if row.p_value is None else row.p_value
    # An estimate can itself be out of range. Its interval must still hold it.
    least, most = min(row.possible[0], estimate.value), max(row.possible[1], estimate.value)
    interval = np.clip(row.interval or estimate.interval(confidence), least, most)
    return *labels, keys, estimate.value, estimate.std_error, *interval, p_value, estimate.degrees_of_freedom


def omissions_of(
    requests: Sequence[Request], answers: Mapping[Request, Answer], measured: set[str]
) -> tuple[tuple[str, str, str], ...]:
    declined: dict[tuple[str, str], list[Request]] = defaultdict(list)
    undefined: dict[tuple[str, str], None] = {}
    for request in requests:
        answer = answers[request]
        if request.metric and isinstance(answer, ItrError):
            declined[request.metric.name, str(answer)].append(request)
        elif request.metric and isinstance(answer, list):
            undefined |= {(request.metric.name, row.outcome): None for row in answer if _is_undefined(row)}
    reason = "Its denominator is zero under some arm."
    return (
        *((name, _where(own) if name in measured else "", why) for (name, why), own in declined.items()),
        *((name, f" for the ratio {ratio!r} where it is undefined", reason) for name, ratio in undefined),
    )


def _is_undefined(row: Row) -> bool:
    """Return whether `row` is of a ratio guardrail with a zero denominator."""
    return row.outcome is not None and isinstance(row.value, Estimate) and isnan(row.value.value)


def _where(requests: Sequence[Request]) -> str:
    policies = dict.fromkeys(
        " against ".join(repr(each.name) for each in request.policies) for request in requests
    )
    budgets = dict.fromkeys(str(request.budget.label) for request in requests if request.budget)
    at = f" at budget {', '.join(budgets)}" if all(request.budget for request in requests) else ""
    return f" for {', '.join(policies)}{at}"
