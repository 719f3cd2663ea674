"""Designs: how units came by their arms, and with what probabilities."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from itrplatform import defaults
from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.errors import ItrError
from itrplatform.study.blocks import find_blocks
from itrplatform.study.periods import find_periods
from itrplatform.study.schema import read_by_arm
from itrplatform.study.spec import Stage, StudySpec, columns_of
from itrplatform.table.columns import describe_rows, read_numbers

_ROUNDING = 0.02  # three arms are often stated as 0.33 each
_FEWEST_TO_WEIGH = 20
_MIN_LEARNING_SHARE = 0.1
"""Of an even split between the arms."""
_RAKING_ITERATIONS = 50


class Design:
    """A lottery, unless a subclass says otherwise. Nothing else in the core tests a design's name."""

    by_lottery = True
    """Whether chance decided the arms, so that their shares are their probabilities."""
    propensity = defaults.KNOWN_PROPENSITY
    """The propensity model to use where the study states no probabilities."""
    assumption = ""
    """What a verdict rests on besides the data, as the end of a sentence."""
    checks: tuple[str, ...] = (
        "sample_ratio",
        "predictability",
        "adjustment",
        "overlap",
        "split_over_time",
        "follow_up",
    )
    """Methods of `diagnostics.checks.StageChecks`."""
    is_exchangeable = True
    """Whether a unit's arm is independent of the other units' outcomes.

    If so, a mean can be fitted on the units that it scores, and every fold has every arm.
    """

    def find_blocks(self, strata: Ints, clusters: Ints | None) -> Ints | None:
        """Return each unit's pair or small block, or -1. None unless most units are in one."""
        return find_blocks(strata, clusters)

    def find_periods(self, time: Floats, arm: Ints, arm_count: int, clusters: Ints | None) -> Ints | None:
        """Return each unit's period of a constant split, or None if there is only one."""
        return find_periods(time, arm, arm_count, clusters)

    def clip_for_learning(self, probabilities: Floats) -> Floats:
        """Return the known `probabilities` as learners get them. Evaluation never clips them."""
        return probabilities

    def confounders(self, spec: StudySpec, stage: Stage) -> tuple[str, ...]:
        """Columns to adjust for, besides those that the study names."""
        return (spec.time,) if spec.time else ()

    def groups(self, lotteries: list[Ints]) -> list[Ints]:
        """The groupings within which each arm's share is taken, given those of separate lotteries."""
        return lotteries


class Observational(Design):
    """People chose the arms."""

    by_lottery = False
    propensity = defaults.ESTIMATED_PROPENSITY
    assumption = ", assuming no unmeasured confounding"
    checks = ("sample_ratio", "adjustment", "overlap", "balance", "follow_up")

    def find_periods(self, time: Floats, arm: Ints, arm_count: int, clusters: Ints | None) -> None:
        """The propensity model adjusts for `time`."""

    def confounders(self, spec: StudySpec, stage: Stage) -> tuple[str, ...]:
        # Who was allowed an arm bears on who got it.
        return (*super().confounders(spec, stage), *columns_of(stage.allowed.values()))

    def groups(self, lotteries: list[Ints]) -> list[Ints]:
        return []


class Adaptive(Design):
    """A bandit: a lottery whose logged probabilities followed the outcomes so far."""

    is_exchangeable = False
    checks = ("sample_ratio", "logged_probabilities", "exploration", "follow_up")

    def find_blocks(self, strata: Ints, clusters: Ints | None) -> None:
        """Folds follow `time`, so they cannot keep blocks whole."""

    def find_periods(self, time: Floats, arm: Ints, arm_count: int, clusters: Ints | None) -> None:
        """The logged probabilities describe every change."""

    def clip_for_learning(self, probabilities: Floats) -> Floats:
        return np.asarray(np.maximum(probabilities, _MIN_LEARNING_SHARE / probabilities.shape[1]))

    def confounders(self, spec: StudySpec, stage: Stage) -> tuple[str, ...]:
        # Models predict only later units than they saw, for which a trend would be a guess.
        return ()


DESIGNS = {"randomized": Design(), "observational": Observational(), "adaptive": Adaptive()}


def shares_within(
    groups: Ints | None, arm: Ints, arms: int, clusters: Ints | None, weights: Floats | None
) -> Floats:
    """Each arm's share of the unit's group. A cluster assigned whole is one draw, weighted by its size."""
    counted = np.flatnonzero(arm >= 0)
    group = np.broadcast_to(0, len(arm)) if groups is None else groups
    if clusters is not None:
        cells = pd.DataFrame({"cluster": clusters[counted], "group": group[counted], "arm": arm[counted]})
        distinct = cells.drop_duplicates()
        if not distinct.duplicated(["cluster", "group"]).any():
            counted = counted[distinct.index]
            draw = cells.groupby(["cluster", "group"]).ngroup().to_numpy()
            sizes = np.bincount(draw, None if weights is None else weights[arm >= 0])
            weights = np.zeros(len(arm))
            weights[counted] = sizes[draw[distinct.index]]
    cell, size = group[counted] * arms + arm[counted], (group.max() + 1) * arms
    counts = np.bincount(cell, minlength=size).reshape(-1, arms)
    totals = counts if weights is None else np.bincount(cell, weights[counted], size).reshape(-1, arms)
    shares = shares_of_cells(counts, totals)
    return np.broadcast_to(shares[0], (len(arm), arms)) if groups is None else shares[groups]


def rake_shares(shares: Floats, weights: Floats, groupings: Sequence[Ints]) -> Floats:
    """Return smoothed `shares` that keep each arm's total within every group of each of `groupings`.

    Iterative proportional fitting gives the multinomial logit with a main effect for each grouping.
    """
    cell = np.unique(np.column_stack(groupings), axis=0, return_inverse=True)[1]
    first = np.unique(cell, return_index=True)[1]
    observed = np.column_stack([np.bincount(cell, weights * each) for each in shares.T])
    sizes = observed.sum(axis=1, keepdims=True)
    fitted = np.ones(observed.shape) * sizes
    for _ in range(_RAKING_ITERATIONS):
        for groups in (each[first] for each in groupings):
            for arm in range(observed.shape[1]):
                totals = np.bincount(groups, fitted[:, arm]).clip(np.finfo(float).tiny)
                fitted[:, arm] *= (np.bincount(groups, observed[:, arm]) / totals)[groups]
            fitted *= sizes / fitted.sum(axis=1, keepdims=True)
    return np.asarray((fitted / sizes)[cell])


def shares_of_cells(counts: Ints, weights: Ints | Floats) -> Floats:
    """Each arm's share of the population, from the draws and summed weights of each group (a row) and arm.

    Weights matter because a sample may favour an arm or an outcome. In a small group they are mostly noise,
    so there an arm's draws weigh what they do, relative to their groups, in the whole study.
    """
    sizes, sums = (cells.sum(axis=1, keepdims=True) for cells in (counts, weights))
    relative = weights * sizes / np.where(sums > 0, sums, 1)
    typical = relative.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    small = ((counts > 0) & (counts < _FEWEST_TO_WEIGH)).any(axis=1, keepdims=True)
    masses = np.where(small, counts * typical, relative)
    shares: Floats = masses / np.where(sizes > 0, masses.sum(axis=1, keepdims=True), 1)
    return shares


def stated_by_arm(
    frame: pd.DataFrame, sources: Sequence[float | str | None], arms: Sequence[Label], arm: Ints, whole: bool
) -> Floats:
    """One arm may be left out, and gets the remainder. Unless `whole`, the trial had further arms."""
    absent = [label for label, source in zip(arms, sources, strict=True) if source is None]
    if len(absent) > whole:
        raise ItrError(f"`probabilities` lacks the arms {absent}. Give a probability for each arm.")
    stated = read_by_arm(frame, [source or 0.0 for source in sources], arm >= 0)
    rows = np.array(stated)
    if absent:
        rows[:, sources.index(None)] = 1 - rows.sum(axis=1)
    total = rows.sum(axis=1)
    valid = (rows >= -1e-9).all(axis=1) & (total <= 1 + _ROUNDING) & (total > whole * (1 - _ROUNDING))
    if (bad := ~valid & (arm >= 0)).any():
        raise ItrError(
            f"`probabilities` must lie between 0 and 1 and sum to 1, but are "
            f"{stated[bad.argmax()].tolist()} for {list(arms)} in {describe_rows(frame.index, bad)}."
        )
    return np.asarray(rows.clip(0) / np.where(valid, total, 1)[:, None])


def stated_as_received(column: pd.Series, arm: Ints, possible: Flags) -> Floats:
    """From the probability of the arm received. Other `possible` arms share the rest as they do overall."""
    received = np.where(arm >= 0, read_numbers(column), 1.0)
    if (bad := ~((received > 0) & (received <= 1))).any():
        raise ItrError(
            f"Column {column.name!r} must hold a probability above 0 and at most 1, but does not in "
            f"{describe_rows(column.index, bad)}."
        )
    got = arm[:, None] == np.arange(possible.shape[1])
    # A probability under 1 says that some other arm had a chance, allowed or not.
    others = ~got & (possible | ~(possible & ~got).any(axis=1, keepdims=True))
    shares = others * (got.sum(axis=0) + 1)
    return np.where(got, received[:, None], shares * ((1 - received) / shares.sum(axis=1))[:, None])


def check_received(
    name: str,
    design: Floats,
    arms: Sequence[Label],
    arm: Ints,
    possible: Flags,
    clusters: Ints | None,
    weights: Floats,
) -> None:
    """Weighted by one over its probability, each arm's units must stand for all who could have got it."""
    for number, label in enumerate(arms):
        if not (deciding := (arm >= 0) & possible[:, number] & (design[:, number] > 0)).any():
            continue
        inverse, sampled = 1 / design[deciding, arm[deciding]], weights[deciding] / weights[deciding].mean()
        weight = inverse * (arm[deciding] == number)
        mean = np.mean(sampled * weight)
        deviations = sampled * (weight - mean)
        deviations = deviations if clusters is None else np.bincount(clusters[deciding], deviations)
        if abs(mean - 1) > max(3.5 * np.linalg.norm(deviations) / len(weight), _ROUNDING):
            raise ItrError(
                f"Column {name!r} is not the probability of the arm received: for arm {label!r} the mean "
                f"of 1/p over its units, with 0 for the others, is {mean:.2f} and should be near 1. "
                f"If it is one arm's probability, write probabilities={{{arms[-1]!r}: {name!r}}}. "
                "If some units had no chance of some arms, give a column for each arm."
            )


def check_positivity(
    design: Floats, arm: Ints, allowed: Flags, arms: Sequence[Label], explain: Callable[[Flags], str]
) -> None:
    """Nothing can be learned about an arm for units that had no chance of it."""
    for number, label in enumerate(arms):
        impossible = (design[:, number] <= 0) & (arm >= 0) & (allowed[:, number] | (arm == number))
        if impossible.any():
            raise ItrError(f"Arm {label!r} {explain(impossible)}")
