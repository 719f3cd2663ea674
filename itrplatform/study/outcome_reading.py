"""Reads a study's outcomes from its table."""

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats
from itrplatform.errors import ItrError
from itrplatform.study.enrolment import Enrolment
from itrplatform.study.outcomes import SPENT, TAKE_UP, Outcome, OutcomeKey
from itrplatform.study.spec import StudySpec
from itrplatform.study.survival import get_outcome_type
from itrplatform.table.columns import describe_rows, read_labels, read_numbers, read_optional_flags

_MAX_DROPPED_Z_SCORE = 3.5


def read_outcomes(enrolment: Enrolment, spec: StudySpec) -> dict[OutcomeKey, Outcome]:
    """Return the main outcome, followed by the guardrails, spend and take-up."""
    frame = enrolment.frame
    main = get_outcome_type(spec).from_enrolment(enrolment, spec)

    def validate_values(name: str, role: str, values: Floats) -> Floats:
        is_at_risk = enrolment.stages[-1].at_risk
        is_missing = np.isnan(values) & is_at_risk
        if is_missing.any() and spec.missing != "weight":
            raise ItrError(
                f"The {role} {name!r} is missing in {describe_rows(frame.index, is_missing)}. Fill it in, "
                'or set missing="weight".'
            )
        return values if is_at_risk.all() else np.where(is_at_risk, values, np.nan)

    outcomes: dict[OutcomeKey, Outcome] = {None: main}
    for key, name in spec.guardrail_columns.items():
        outcomes[key] = Outcome(name, validate_values(name, "guardrail", read_numbers(frame[name])))
    if spec.spent:
        outcomes[SPENT] = main.build_spend(spec.spent, read_numbers(frame[spec.spent]))
        validate_values(spec.spent, "spend", outcomes[SPENT].values)
    if spec.received:
        values = validate_values(spec.received, "take-up", read_optional_flags(frame[spec.received]))
        outcomes[TAKE_UP] = Outcome(spec.received, values)
    return outcomes


def validate_outcomes(outcomes: dict[OutcomeKey, Outcome], enrolment: Enrolment, spec: StudySpec) -> None:
    """Reject outcomes on which arms cannot be compared. `enrolment` is a whole study, not a partition."""
    outcomes[None].validate(enrolment)
    for outcome in outcomes.values():
        if np.isnan(outcome.values).all():
            raise ItrError(f"The outcome {outcome.name!r} has no values. Fill it in, or remove it.")
    for name, (_, key) in spec.ratio_parts.items():
        if not np.nansum(outcomes[key].values) > 0:
            raise ItrError(f"The denominator of {name!r}, {outcomes[key].name!r}, must have a mean above 0.")


def validate_dropped_rows(table: pd.DataFrame, spec: StudySpec) -> None:
    """Reject missing="drop" if another outcome is recorded for the dropped rows, and differs there."""
    if spec.missing != "drop":
        return
    is_dropped = np.isnan(read_numbers(table[spec.outcome]))
    names = filter(None, [*spec.guardrail_columns.values(), spec.spent, spec.received])
    for name in names if is_dropped.any() else ():
        frame = pd.DataFrame({"value": read_numbers(table[name]), "is_dropped": is_dropped.astype(float)})
        frame = frame.dropna()
        arm = read_labels(table[spec.decisions[0].treatment])[0][frame.index]
        centred = frame - frame.groupby(arm).transform("mean")
        products = centred.value * centred.is_dropped
        variances = (centred**2).groupby(arm).transform("mean").prod(axis=1)
        if abs(products.sum()) > _MAX_DROPPED_Z_SCORE * np.sqrt(variances.sum()):
            means = frame.groupby("is_dropped").value.mean()
            raise ItrError(
                f"The mean of {name!r} is {means[1]:.3g} in the rows with no {spec.outcome!r}, and "
                f'{means[0]:.3g} in the others, so missing="drop" would bias it. Set missing="weight", '
                "which uses every recorded value."
            )
