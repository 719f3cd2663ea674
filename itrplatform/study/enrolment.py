"""Which rows are in the study, which arms they got, and who dropped out when."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.errors import ItrError, check_limit
from itrplatform.study.spec import Stage, StudySpec, columns_of
from itrplatform.table.columns import (
    describe_rows,
    find_label,
    read_arms,
    read_filled,
    read_flags,
    read_labels,
    read_numbers,
)


@dataclass(frozen=True)
class StageArms:
    """Who got which arm at one stage, and who dropped out. `StageSample` describes the fields."""

    arms: tuple[Label, ...]
    excluded: tuple[Label, ...]
    """The table's other arms, which `arms=` left out."""
    arm: Ints
    history_seen: Flags
    at_risk: Flags
    uncensored: Flags


Labels = tuple[tuple[Label, ...], tuple[Label, ...]]
"""The arms studied, the control first, and the table's other arms."""


@dataclass(frozen=True)
class Enrolment:
    """The rows that are in the study, and where each stands in the user's table."""

    frame: pd.DataFrame
    position: Ints
    outcome: Floats
    stages: tuple[StageArms, ...]
    labels: Labels
    dropped: dict[str, int]
    """By arm, the rows that had no outcome or treatment."""


def check_no_leak(table: pd.DataFrame, spec: StudySpec) -> None:
    """A decision must not see its own arm, or anything that came after it."""
    for number, stage in enumerate(spec.decisions):
        later = spec.results | {each.treatment: "a treatment" for each in spec.decisions[number:]}
        given = (spec.time, spec.value, *columns_of(stage.allowed.values()))
        for known in (
            *stage.features,
            *stage.confounders,
            *spec.strata,
            *(each for each in given if isinstance(each, str)),
        ):
            for name, role in later.items():
                # Names match loosely, so two spellings may be one column.
                if known.strip().casefold() == name.strip().casefold() and table[known].equals(table[name]):
                    raise ItrError(
                        f"Column {known!r} is {role}, so it was not known when {stage.treatment!r} was "
                        "decided. Remove it from the features, confounders, strata and the like."
                    )


def enrol(table: pd.DataFrame, spec: StudySpec, known: Labels | None = None) -> Enrolment:
    """With `known` labels, the table is one partition of many, and may lack arms or variation."""
    if table.empty:
        raise ItrError("The data have no rows.")
    first, *later = spec.decisions
    if known:
        (arms, excluded), arm = known, read_arms(table[first.treatment], (*known[0], *known[1]))
    else:
        arms, excluded, arm = _read_treatment(table, first, spec.arms)
    outcome = read_numbers(table[spec.outcome])
    studied = arm < len(arms)
    incomplete = studied & (arm < 0)
    if spec.missing != "drop" and incomplete.any():
        remedy = "Remove them." if later else 'Fill it in, or set missing="drop".'
        rows = describe_rows(table.index, incomplete)
        raise ItrError(f"The treatment {first.treatment!r} is missing in {rows}. {remedy}")
    if spec.missing == "drop":
        incomplete |= studied & np.isnan(outcome)
    counts = np.bincount(arm[incomplete] + 1, minlength=len(arms) + 1)
    dropped = {str(label): int(n) for label, n in zip(("(no treatment)", *arms), counts, strict=True) if n}

    position = np.flatnonzero(studied & ~incomplete).astype(np.uint32)
    if len(position) < len(table):
        table, arm, outcome = table.iloc[position], arm[position], outcome[position]
    everyone = np.broadcast_to(True, len(table))
    stages = [StageArms(arms, excluded, arm, everyone, everyone, everyone)]
    for stage in later:
        stages.append(_attend(table, stage, stages[-1].at_risk, spec))
        # Whatever the table says of units that faced no choice ("continue", say) is not an arm.
        table = table.assign(**{stage.treatment: table[stage.treatment].where(stages[-1].arm >= 0)})
        stages[-2] = replace(stages[-2], uncensored=stages[-1].at_risk)
    observed = stages[-1].at_risk & ~np.isnan(outcome)
    if spec.missing != "weight" and not observed.all():
        remedy = 'missing="weight"' if later else 'missing="drop" or missing="weight"'
        rows = describe_rows(table.index, ~observed)
        raise ItrError(f"The outcome {spec.outcome!r} is missing in {rows}. Fill it in, or set {remedy}.")
    stages[-1] = replace(stages[-1], uncensored=observed)
    outcome = outcome if observed.all() else np.where(observed, outcome, np.nan)
    return Enrolment(table, position, outcome, tuple(stages), (arms, excluded), dropped)


def _read_treatment(
    table: pd.DataFrame, stage: Stage, chosen: tuple[Label, ...] = ()
) -> tuple[tuple[Label, ...], tuple[Label, ...], Ints]:
    """The arms studied (control first), the other arms, and each row's position among both."""
    codes, labels = read_labels(table[stage.treatment])
    check_limit("arms", len(chosen or labels), f"Is {stage.treatment!r} the treatment? Group or pick `arms`.")
    control = find_label(stage.control, labels, f"control in {stage.treatment!r}")
    picked = {find_label(label, labels, "arm in `arms`") for label in chosen} or set(range(len(labels)))
    studied = [control, *sorted(picked - {control})]
    if len(studied) < 2:
        raise ItrError(
            f"The study has only one arm of {stage.treatment!r}, {labels[control]!r}. It needs two."
        )
    order = [*studied, *sorted(set(range(len(labels))) - set(studied))]
    ordered = tuple(labels[code] for code in order)
    return (
        ordered[: len(studied)],
        ordered[len(studied) :],
        np.append(np.argsort(order), -1).astype(np.int32)[codes],
    )


def _attend(table: pd.DataFrame, stage: Stage, present: Flags, spec: StudySpec) -> StageArms:
    eligible = present.copy()
    if stage.eligible:
        answered = present & ~np.isnan(read_numbers(table[stage.eligible]))
        eligible[answered] = read_flags(table[stage.eligible][answered])
        if (unknown := present & ~answered & read_filled(table[stage.treatment])).any():
            rows = describe_rows(table.index, unknown)
            raise ItrError(f"{stage.eligible!r} is missing in {rows} with a {stage.treatment!r}. Fill it in.")
    arm = np.full(len(table), -1, np.int32)
    arms, _, arm[eligible] = _read_treatment(table.loc[eligible, [stage.treatment]], stage)
    left = eligible & (arm < 0)
    if spec.missing != "weight" and left.any():
        raise ItrError(
            f"The treatment {stage.treatment!r} is missing in {describe_rows(table.index, left)}. If they "
            'did not face this decision, give the stage `eligible`; if they left, set missing="weight".'
        )
    stayed = present & ~left
    seen = stayed | (left & _has_record(table, stage, stayed)) if left.any() else stayed
    return StageArms(arms, (), arm, seen, stayed, stayed)


def _has_record(table: pd.DataFrame, stage: Stage, stayed: Flags) -> Flags:
    """Who has some of the stage's columns, and all those that no unit lacks that stayed."""
    names = dict.fromkeys(filter(None, [stage.eligible, *stage.features, *stage.confounders]))
    known = np.array([read_filled(table[name]) for name in names], bool).reshape(-1, len(table)).T
    return np.asarray(known.any(axis=1) & known[:, known[stayed].all(axis=0)].all(axis=1))
