"""A test of one policy against another, in which units had no chance of an arm that neither gives them.

Nothing can then be said of one arm for all. But where two policies agree, their difference is 0 whatever the
arm does, so they can be compared as long as both arms had a chance wherever they disagree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

import numpy as np
import pandas as pd

from itrplatform.evaluation.assess import VerdictOptions
from itrplatform.evaluation.findings import (
    BOUND_COLUMNS,
    CURVE_COLUMNS,
    GAIN_COLUMNS,
    Findings,
    Verdict,
    labelled_frame,
)
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.measurer import Measurer, requests_of, rows_of
from itrplatform.evaluation.metric import Metric, Row
from itrplatform.evaluation.metric_tables import GainBetween, omissions_of, tables_of
from itrplatform.evaluation.sentences import describe_head_to_head, describe_min_gain, withhold_verdict
from itrplatform.inference.estimate import Estimate, Estimates
from itrplatform.inference.selection import (
    BoundedGain,
    adjust_for_selection,
    bound_gain,
    estimate_winner_bias,
)


class _GainWithGuardrails(GainBetween):
    name = "gain"

    def measure(self, held_out: HeldOut) -> Iterator[Row]:
        yield Row(held_out.value())
        yield from (
            Row(mean, outcome=name) for name, mean in held_out.units.guardrail_means(held_out.under).items()
        )


def compare(
    measurer: Measurer,
    policies: Sequence[HeldOut],
    metrics: Sequence[Metric],
    options: VerdictOptions,
) -> Findings:
    """A policy wins by beating every baseline or, if there is none, every other policy."""
    scores = measurer.units.scores
    confidence = options.confidence
    no_chance = scores.stages[0].propensity <= 0
    unknown = [
        each.name for each in policies if each.choices[0].as_chances(len(scores.arms))[no_chance].any()
    ]
    requests = [
        replace(each, obstacle="It gives some units an arm that they had no chance of.")
        if each.policies and each.policies[0].name in unknown and metric.name != "share"
        else each
        for metric in metrics
        for each in requests_of(metric, policies, [])
    ]
    pairs = list(requests_of(_GainWithGuardrails(), policies, []))
    answers = measurer.answer([*requests, *pairs])
    table, comparisons = tables_of([*requests, *pairs], answers, scores.outcome_name, confidence)

    between: dict[tuple[str, str], Estimate] = {}
    for pair in pairs:
        first, second = (each.name for each in pair.policies)
        gain = rows_of(answers[pair])[0].value
        between |= {(first, second): gain, (second, first): replace(gain, value=-gain.value)}
    candidates = [each.name for each in policies if not each.baseline]
    baselines = [each.name for each in policies if each.baseline]
    tail = (1 - confidence) / len(candidates)
    gains = {
        name: {
            rival: bound_gain(between[name, rival], tail, confidence)
            for rival in baselines or candidates
            if rival != name
        }
        for name in candidates
    }
    best = max(candidates, key=lambda name: _get_smallest(gains[name]).lower_bound)
    closest = min(gains[best], key=lambda rival: gains[best][rival].value)
    overall = {name: _get_smallest(by_rival) for name, by_rival in gains.items()}
    is_winner = bool(overall[best].lower_bound > 0)
    if is_winner:
        # Only differences between the candidates decide the winner, so any of them can be the reference.
        bias = estimate_winner_bias(_compare_with(best, candidates, between), candidates.index(best))
        adjusted = adjust_for_selection(between[best, closest], bias, tail, confidence)
        gains[best][closest] = adjusted
        overall[best] = replace(
            overall[best], value=adjusted.value, ci_low=adjusted.ci_low, ci_high=adjusted.ci_high
        )
    verdict = Verdict(
        personalize=is_winner,
        text="",
        policy=best,
        action="personalize" if is_winner else "baseline" if baselines else None,
        arm=closest,
        gain=overall[best].value,
        lower_bound=overall[best].lower_bound,
        upper_bound=overall[best].upper_bound,
    )
    text = describe_head_to_head(verdict, gains[best][closest], scores.assumption)
    is_conclusive = None
    if options.min_gain is not None:
        is_conclusive = is_winner or all(each.upper_bound < options.min_gain for each in overall.values())
        text += describe_min_gain(verdict, options.min_gain, is_conclusive, None)
    verdict = verdict.model_copy(update={"text": text + options.caveat, "conclusive": is_conclusive})
    bounds = [
        (name, None, rival, *astuple(gain)) for name in candidates for rival, gain in gains[name].items()
    ]
    return Findings(
        table=table,
        comparisons=comparisons,
        curves=pd.DataFrame([], columns=CURVE_COLUMNS),
        gains=labelled_frame(
            [(name, None, None, *astuple(gain)[:-1]) for name, gain in overall.items()], GAIN_COLUMNS
        ),
        verdict=withhold_verdict(verdict, options.contradictions) if options.contradictions else verdict,
        omissions=omissions_of(requests, answers, set(table.metric)),
        glossary={metric.name: (metric.title or metric.name, metric.meaning) for metric in metrics},
        confidence=confidence,
        bounds=labelled_frame(bounds, BOUND_COLUMNS),
    )


def _get_smallest(gains: dict[str, BoundedGain]) -> BoundedGain:
    """Return the gain over the best rival: the minimum of each field."""
    return BoundedGain(*np.min([astuple(gain) for gain in gains.values()], axis=0).tolist())


def _compare_with(
    reference: str, names: Sequence[str], between: dict[tuple[str, str], Estimate]
) -> Estimates:
    """Return each policy's gain over `reference`, with a covariance that reproduces every difference's."""
    estimates = [[between.get((first, second), Estimate(0.0)) for second in names] for first in names]
    variances = np.nan_to_num([[each.std_error**2 for each in row] for row in estimates])
    centring = np.eye(len(names)) - 1 / len(names)
    return Estimates([row[names.index(reference)] for row in estimates], -centring @ variances @ centring / 2)
