"""Measuring policies on every fold, and pooling the folds."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, combinations, product
from typing import Any

import numpy as np

from itrplatform.errors import ItrError
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.held_out_regime import HeldOutRegime
from itrplatform.evaluation.metric import Joint, Measurement, Metric, Row, VarianceMethod, as_parts
from itrplatform.inference.estimate import Estimate, Estimates
from itrplatform.inference.influence import Quantities
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.units import Units
from itrplatform.inference.variance import Measured, Repeat
from itrplatform.policy.budget import Budget
from itrplatform.scores.few_events import noise_scores
from itrplatform.scores.scores import Scores

_MOST_REQUESTS = 80
"""Requests that are pooled together share one pass over the units."""
_MOST_NUMBERS = 16_000_000
"""Each request without a budget may hold a number for each unit until that pass."""

type FoldsByRepeat = tuple[tuple[Units, ...], ...]
type Answer = list[Any] | ItrError
"""A request's rows, pooled over the folds, or the reason why it has none."""


@dataclass(frozen=True, eq=False)
class Request:
    """One thing to measure. `measure` gets each of the policies, on the same units."""

    measure: Callable[..., Measurement]
    policies: tuple[HeldOut, ...]
    budget: Budget | None = None
    metric: Metric | None = None
    """Whose rows these are, unless they are for the verdict or a curve."""
    obstacle: str | None = None
    """Why it cannot be measured, if that is known beforehand."""
    by_fold: bool = True
    """False measures it once on all units, as if the folds' rules were one fixed rule."""
    is_count: bool = False
    """Whether it only describes the assignments, and reads no outcome."""

    @property
    def cross_validated(self) -> bool:
        return self.by_fold and any(policy.by_fold is not None for policy in self.policies)

    @property
    def repeats(self) -> int:
        return 1 + min(len(policy.repeats) for policy in self.policies)


def requests_of(metric: Metric, policies: Sequence[HeldOut], budgets: Sequence[Budget]) -> Iterator[Request]:
    """The metric for each policy, or pair of policies, at each budget that it takes."""
    levels: list[Budget | None] = [] if metric.budgets == "only" else [None]
    levels += [] if metric.budgets == "never" else budgets
    policies = list(map(metric.subject, policies))
    subjects: list[tuple[HeldOut, ...]] = [(policy,) for policy in policies]
    if metric.scope == "study":
        subjects = subjects[:1]
    elif metric.scope == "pair":
        subjects = list(combinations(sorted(policies, key=lambda policy: policy.baseline), 2))
    measure = partial(_difference, metric) if metric.scope == "pair" else metric.measure
    if not subjects or not levels:
        reason = "It needs a budget." if subjects else "It compares two policies, and there is only one."
        yield Request(measure, (), None, metric, reason)
    by_fold = metric.by_fold and metric.scope != "study"
    for subject, budget in product(subjects, levels):
        obstacle = _obstacle(metric, subject, budget)
        yield Request(measure, subject, budget, metric, obstacle, by_fold, metric.is_count(subject[0]))


class Measurer:
    """Answers requests about some held-out units. Count and spend budgets are for `population` units.

    `repeats` are the same units under each further division into folds.
    """

    def __init__(
        self, units: Units, population: int, method: VarianceMethod, repeats: Sequence[Units] = ()
    ) -> None:
        self.units, self.population, self.method = units, population, method
        self._repeats = (units, *repeats)
        self._views: dict[tuple[HeldOut, Units, int | None], HeldOut] = {}
        self._noisy: dict[HeldOut, HeldOut] = {}

    def answer(self, requests: Sequence[Request]) -> dict[Request, Answer]:
        answers: dict[Request, Answer] = {each: ItrError(each.obstacle) for each in requests if each.obstacle}
        by_place: dict[FoldsByRepeat, list[Request]] = defaultdict(list)
        for request in requests:
            if not request.obstacle:
                by_place[self.folds_of(request)].append(request)
        for folds, alike in by_place.items():
            # Requests about the same policies share most of their terms.
            alike.sort(key=lambda request: [policy.name for policy in request.policies])
            for batch in self._batches(alike):
                answers.update(self._answer_together(batch, folds))
        return {request: self._in_closed_form(request, answer) for request, answer in answers.items()}

    def teams(self, policies: Sequence[HeldOut], budget: Budget | None) -> list[tuple[HeldOut, ...]]:
        """The policies all together, or else each alone. `side_by_side` joins their answers."""
        return [tuple(policies)] if self.can_compare(budget) else [(each,) for each in policies]

    def held_out(
        self,
        policy: HeldOut,
        budget: Budget | None = None,
        units: Units | None = None,
        fold: int | None = None,
    ) -> HeldOut:
        """The policy at a budget, on some units or all. With `fold`, that fold's rule."""
        key = policy.for_budget(budget), self.units if units is None else units, fold
        if key not in self._views:
            self._views[key] = self.view(*key)
        return self._views[key].at_budget(budget, self.population)

    # A table that is read by partition overrides the next four.

    def view(self, policy: HeldOut, units: Units, fold: int | None) -> HeldOut:
        return policy.on(units, fold)

    def folds_of(self, request: Request) -> FoldsByRepeat:
        folds = self._folds if request.cross_validated else tuple((units,) for units in self._repeats)
        return folds[: request.repeats]

    def can_compare(self, budget: Budget | None) -> bool:
        """Whether one request can hold several policies at this budget."""
        return True

    @cached_property
    def on_noise(self) -> "Measurer | None":
        """The same on `noise_scores`, if an outcome rests on few events."""
        if not self.units.scores.floors:
            return None
        first, *later = (Units(noise_scores(units.scores)) for units in self._repeats)
        return type(self)(first, self.population, self.method, later)

    def _batches(self, requests: Sequence[Request]) -> Iterator[list[Request]]:
        batch: list[Request] = []
        for request in requests:
            batch.append(request)
            held = len(self.units) * sum(each.budget is None for each in batch)
            if len(batch) == _MOST_REQUESTS or held > _MOST_NUMBERS or request is requests[-1]:
                yield batch
                batch = []

    def _answer_together(
        self, requests: Sequence[Request], folds: FoldsByRepeat
    ) -> Iterator[tuple[Request, Answer]]:
        probes = self._probes[: len(folds)] if folds[0][1:] else ((),) * len(folds)
        on_folds, on_probes = _empty(folds), _empty(probes)
        layouts: dict[Request, list[Row | Joint]] = {}
        for request in requests:
            try:
                found = self._measure(request, folds, probes)
            except ItrError as error:
                yield request, error
                continue
            layouts[request] = found[0]
            for place, parts in zip(chain(*on_folds, *on_probes), found, strict=True):
                place.quantities.extend(_quantities(*parts))
        if not any(layouts.values()):
            yield from ((request, []) for request in layouts)
            return
        parts = [part for layout in layouts.values() for part in layout]
        ends = np.cumsum([len(_quantities(part)) for part in parts]).tolist()
        spans = list(map(slice, [0, *ends], ends))
        groups = [span for span, part in zip(spans, parts, strict=True) if isinstance(part, Joint)]
        noise = self.on_noise._measure_noise(layouts) if self.on_noise and layouts else [[] for _ in folds]
        each, together = self.method.pool(Measured(list(map(Repeat, on_folds, on_probes, noise)), groups))
        estimates, joint = (each[span] for span in spans), iter(together)

        for request, layout in layouts.items():
            pooled = [(next(estimates), next(joint) if isinstance(part, Joint) else None) for part in layout]
            try:
                yield (
                    request,
                    [row for part, own in zip(layout, pooled, strict=True) for row in _finish(part, *own)],
                )
            except ItrError as error:
                yield request, error

    def _measure(
        self, request: Request, folds: FoldsByRepeat, probes: FoldsByRepeat
    ) -> list[list[Row | Joint]]:
        """The request's rows on every fold of every repeat, and then on their probes."""

        def on(repeat: int, units: Units, fold: int | None) -> list[Row | Joint]:
            policies = (each.in_every_repeat[repeat] for each in request.policies)
            return as_parts(
                request.measure(*(self.held_out(each, request.budget, units, fold) for each in policies))
            )

        if request.policies[1:] and not self.can_compare(request.budget):
            raise ItrError("Sums over one score's bins cannot compare two policies at a budget.")
        places = [on(repeat, units, None) for repeat, own in enumerate(folds) for units in own]
        varies = any(each.terms for parts in places for each in _quantities(*parts))
        for repeat, own in enumerate(probes):
            places += [on(repeat, units, fold) if varies else places[0] for fold, units in enumerate(own)]
        if len({tuple(len(_quantities(part)) for part in parts) for parts in places}) > 1:
            raise ItrError("It gave different rows for different folds.")
        if folds[0][1:] and not all(map(_quantities, places[0])):
            raise ItrError("It gave a finished Estimate for one fold. Set `by_fold = False` on its class.")
        return places

    def _measure_noise(self, layouts: Mapping[Request, list[Row | Joint]]) -> list[list[Quantities]]:
        """The same quantities on this measurer's noise. One that declines to be measured has no floor."""
        folds = self.folds_of(next(iter(layouts)))
        measured = _empty(folds)
        for request, layout in layouts.items():
            noisy = replace(request, policies=tuple(map(self._with_noise, request.policies)))
            count, places = len(_quantities(*layout)), list[list[Row | Joint]]([] for _ in chain(*folds))
            with suppress(ItrError):
                places = self._measure(noisy, folds, ()) if count else places
            for place, parts in zip(chain(*measured), places, strict=True):
                found = _quantities(*parts)
                place.quantities.extend(found if len(found) == count else [Quantity(0.0)] * count)
        return measured

    def _with_noise(self, policy: HeldOut) -> HeldOut:
        if policy not in self._noisy:
            repeats = zip(policy.in_every_repeat, self._repeats, strict=False)
            first, *later = (each.on_noise(units) for each, units in repeats)
            self._noisy[policy] = replace(first, repeats=tuple(later))
        return self._noisy[policy]

    def _in_closed_form(self, request: Request, answer: Answer) -> Answer:
        """The variance method's own rows, if it has a formula for the metric. Those of guardrails stay."""
        if request.obstacle or request.metric is None:
            return answer
        try:
            rows = self.method.closed_form(
                request.metric, *(self.held_out(each, request.budget) for each in request.policies)
            )
            return answer if rows is None else [*rows, *(row for row in rows_of(answer) if row.outcome)]
        except ItrError as error:
            return error

    @cached_property
    def _folds(self) -> FoldsByRepeat:
        def folds(scores: Scores) -> tuple[Units, ...]:
            return tuple(
                Units(scores, np.flatnonzero(scores.folds == fold).astype(np.uint32))
                for fold in range(scores.folds.max() + 1)
            )

        return tuple(folds(units.scores) for units in self._repeats)

    @cached_property
    def _probes(self) -> FoldsByRepeat:
        """The probe of each repeat, once for each of its folds."""
        return tuple((Units(folds[0].scores, folds[0].scores.probe),) * len(folds) for folds in self._folds)


def _finish(part: Row | Joint, own: Sequence[Estimate], together: Estimates | None) -> list[Any]:
    if isinstance(part, Row):
        return [replace(part, value=own[0]) if own else part]
    assert together is not None
    concluded = part.conclude(together)
    return concluded if isinstance(concluded, list) else [concluded]


def _empty(places: FoldsByRepeat) -> list[list[Quantities]]:
    return [[Quantities(units, []) for units in own] for own in places]


def side_by_side(parts: Sequence[Estimates]) -> Estimates:
    """Policies measured apart count as independent. They agree more than that, so the bounds still hold."""
    if len(parts) == 1:
        return parts[0]
    return Estimates([part.each[0] for part in parts], np.diag([part.covariance.item() for part in parts]))


def rows_of(answer: Answer) -> list[Any]:
    """The rows of an answer that must have some."""
    if isinstance(answer, ItrError):
        raise answer
    return answer


def _quantities(*parts: Row | Joint) -> list[Quantity]:
    found: list[Quantity] = []
    for part in parts:
        if isinstance(part, Joint):
            found += part.quantities
        elif not isinstance(part.value, Estimate):
            found.append(Quantity.of(part.value))
    return found


def _obstacle(metric: Metric, subject: Sequence[HeldOut], budget: Budget | None) -> str | None:
    arms = len(subject[0].scores.arms)
    if isinstance(subject[0], HeldOutRegime) and not metric.supports_regimes:
        return "It describes a single decision, not a regime."
    if arms > 2 and not metric.supports_several_arms:
        return f"It supports two arms, and the study has {arms}."
    needs_ranking = metric.needs_ranking == "always" or (metric.needs_ranking == "budgeted" and budget)
    if needs_ranking and not all(policy.ranks for policy in subject):
        return "It needs scores that rank the units, and an assignment has none."
    if metric.needs_varying_score and all(policy.is_constant for policy in subject):
        return "Every unit has the same score, so this is not testable."
    return None


def _difference(metric: Metric, first: HeldOut, second: HeldOut) -> Iterator[Row]:
    for own, other in zip(as_parts(metric.measure(first)), as_parts(metric.measure(second)), strict=True):
        if not (isinstance(own, Row) and isinstance(other, Row)) or isinstance(own.value, Estimate):
            raise ItrError("A metric of pairs must give quantities or numbers, which can be subtracted.")
        assert not isinstance(other.value, Estimate)
        yield replace(own, value=Quantity.of(own.value) - other.value)
