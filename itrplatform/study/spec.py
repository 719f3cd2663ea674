"""What the user says about a study, checked before any data is read."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from itrplatform.arrays import Label
from itrplatform.errors import ItrError, check_limit
from itrplatform.extension.options import Options
from itrplatform.study.combinations import list_study_features, validate_combination

_NUMBER_WITH_A_SIGN = re.compile(r"[\d.,]+\s*[$€£¥%]|[$€£¥]\s*[\d.,]+")
_REQUIRED_OPTIONS = {
    "event": "horizon",
    "horizon": "event",
    "measure": "event",
    "competing_event": "event",
    "periods": "time",
}


def _as_list(given: Any) -> Any:
    """One item stands for a list of it, and an index or array for the list of its items."""
    single = isinstance(given, str | Mapping | Options) or not isinstance(given, Iterable)
    return [given] if single else list(given)


def _as_python(given: Any) -> Any:
    return given.item() if isinstance(given, np.generic) else given


def _as_name(given: Any) -> Any:
    return str(given) if isinstance(given, int | np.integer) else given


def _as_time(given: Any) -> Any:
    return str(given) if isinstance(given, date | np.datetime64) else _as_python(given)


def _as_amount(given: Any) -> Any:
    if isinstance(given, str) and _NUMBER_WITH_A_SIGN.fullmatch(given):
        raise ItrError(
            f"The cost or probability {given!r} is neither a plain number nor a column. Write 0.1."
        )
    return _as_python(given)


def _not_one_number(given: Any) -> Any:
    if isinstance(given, int | float):
        raise ItrError(f"Say which arm has this cost or probability: write {{ARM: {given!r}}}.")
    return given


OneOrMore = BeforeValidator(_as_list)
Name = Annotated[str, BeforeValidator(_as_name)]
Names = Annotated[tuple[Name, ...], OneOrMore]
Time = Annotated[float | str, BeforeValidator(_as_time)]
Arm = Annotated[Label, BeforeValidator(_as_python)]
AmountByArm = Annotated[
    dict[Arm, Annotated[float | str, BeforeValidator(_as_amount)]], BeforeValidator(_not_one_number)
]
type Condition = Name | dict[Name, Annotated[tuple[Arm, ...], OneOrMore]]
"""A true/false column; or, by column, the values that it must have."""
Worth = Annotated[Annotated[float, Field(gt=0)] | str, Field(union_mode="left_to_right")]


class Ratio(Options):
    """A guardrail that is one column's mean over another's, such as revenue for each order."""

    model_config = ConfigDict(title="ratio guardrail")

    name: str
    ratio: tuple[Name, Name]
    """The numerator and the denominator."""

    @property
    def parts(self) -> tuple[str, str]:
        """What the two columns' scores are called."""
        return f"{self.name} (numerator)", f"{self.name} (denominator)"


class Stage(Options):
    """One decision of a study with several.

    Attributes
    ----------
    treatment
        The column that says which arm each unit got.
    control
        The arm that the others are compared with. It is never guessed: a wrong guess flips every sign.
    features
        The columns that a rule may use, all known before this decision. The list may be empty.
    confounders
        Columns that are adjusted for, but that no rule uses.
    probabilities
        Each arm's probability, as a number or a column; or one column with that of the arm received.
    costs
        The cost of each arm, as a number or a column. Arms left out are free.
    eligible
        A true/false column: who faced this decision.
    allowed
        By arm, who may be given it: a true/false column, or values of columns such as {"first_arm": "A"}.
    """

    model_config = ConfigDict(title="stage")

    treatment: Name
    """The column that says which arm each unit got."""
    control: Arm
    """The arm that the others are compared with. It is never guessed: a wrong guess flips every sign."""
    features: Names
    """The columns that a rule may use, all known before this decision. The list may be empty."""
    confounders: Names = ()
    """Columns that are adjusted for, but that no rule uses."""
    probabilities: AmountByArm | str | None = None
    """Each arm's probability, as a number or a column; or one column with that of the arm received."""
    costs: AmountByArm = Field(default_factory=dict)
    """The cost of each arm, as a number or a column. Arms left out are free."""
    eligible: Name | None = None
    """A true/false column: who faced this decision."""
    allowed: dict[Arm, Condition] = Field(default_factory=dict)
    """By arm, who may be given it: a true/false column, or values of columns such as {first_arm: A}."""


class StudySpec(Options):
    """Which columns mean what. For several decisions, give `stages` in place of `treatment` and its kin."""

    model_config = ConfigDict(title="study")

    outcome: Name
    """The column to improve."""
    design: Literal["randomized", "observational", "adaptive"]
    """Say "randomized" only if chance decided the arms, "adaptive" for a bandit, and else "observational"."""
    treatment: Name | None = None
    """The column that says which arm each unit got."""
    control: Arm | None = None
    """The arm that the others are compared with."""
    features: Names | None = None
    """The columns that a rule may use, all known before treatment. The list may be empty."""
    confounders: Names = ()
    """Columns that are adjusted for, but that no rule uses."""
    probabilities: AmountByArm | str | None = None
    """Each arm's probability, as a number or a column; or one column with that of the arm received."""
    costs: AmountByArm = Field(default_factory=dict)
    """The cost of each arm, as a number or a column. Arms left out are free."""
    spent: Name | None = None
    """The column of what each unit turned out to cost, such as a coupon that is paid if it is used."""
    value: Worth | None = None
    """The worth of one outcome unit, in the currency of the costs: a number or a column."""
    event: Name | None = None
    """If the outcome is a time, a true/false column: whether the event was seen then, or follow-up ended."""
    competing_event: Name | None = None
    """A true/false column: whether the time ended with another event, after which `event` cannot occur."""
    horizon: float | None = Field(None, gt=0)
    """With `event`, the time up to which arms are compared."""
    measure: Literal["mean_time", "survival"] = "mean_time"
    """With `event`: the mean time without the event up to the horizon, or the chance of none by then."""
    received: Name | None = None
    """A true/false column: who took the treatment up. It adds the complier effect."""
    time: Name | None = None
    """The column of when each unit was assigned. A split that changed over time is allowed for."""
    periods: Annotated[tuple[Time, ...], OneOrMore] | None = None
    """With `time`, the first time of each new split between the arms. By default they are detected."""
    minimize: bool = False
    """Whether a lower outcome is better."""
    stages: tuple[Stage, ...] = ()
    """The decisions in order. Each lists the features that became known since the one before."""
    strata: Names = ()
    """The column, or columns, within whose groups arms were randomized."""
    cluster: Name | None = None
    """The column of groups that were assigned together, or whose outcomes go together."""
    weights: Name | None = None
    """A column of sampling weights."""
    id: Name | None = None
    """The column that identifies a unit."""
    arms: Annotated[tuple[Arm, ...], OneOrMore] = ()
    """Study only these arms, and the control."""
    allowed: dict[Arm, Name] = Field(default_factory=dict)
    """By arm, a true/false column: who may be given it."""
    guardrails: Annotated[tuple[Name | Ratio, ...], OneOrMore] = ()
    """Other outcomes to report: columns, or ratios of means as in {name: basket, ratio: [revenue, orders]}.
    """
    missing: Literal["refuse", "drop", "weight"] = "refuse"
    """What to do with units that have no outcome or treatment."""
    target: Literal["all", "treated", "overlap"] = "all"
    """Whom the study is about: all units, the treated, or those who might have got any arm."""
    population: int | None = Field(None, ge=1)
    """How many units totals, and count or spend budgets, are for. By default the study's size."""
    currency: str = Field("", max_length=10)
    """What to write beside amounts of money, such as "$"."""
    name: str | None = None
    """The study's name in reports and in the tracker."""

    @property
    def decisions(self) -> tuple[Stage, ...]:
        """The stages; a plain study has one."""
        given = {key: value for key, value in self if key in Stage.model_fields and value is not None}
        try:
            return self.stages or (Stage(**given),)
        except ItrError as error:
            raise ItrError(str(error).replace("he stage", "he study", 1)) from None

    @property
    def title(self) -> str:
        return self.name or f"{', '.join(stage.treatment for stage in self.decisions)} on {self.outcome}"

    @property
    def outcome_value(self) -> float:
        """The utility of one outcome unit, apart from any column of values."""
        return (self.value if isinstance(self.value, float) else 1.0) * (-1 if self.minimize else 1)

    @property
    def guardrail_names(self) -> list[str]:
        return [each if isinstance(each, str) else each.name for each in self.guardrails]

    @property
    def guardrail_columns(self) -> dict[str, str]:
        """The columns that are scored for the guardrails, by the name of their scores."""
        found: dict[str, str] = {}
        for each in self.guardrails:
            found.update(
                [(each, each)] if isinstance(each, str) else zip(each.parts, each.ratio, strict=True)
            )
        return found

    @property
    def ratio_parts(self) -> dict[str, tuple[str, str]]:
        """For each ratio guardrail, the score names of its numerator and its denominator."""
        return {each.name: each.parts for each in self.guardrails if isinstance(each, Ratio)}

    @property
    def results(self) -> dict[str, str]:
        """The role of each column that became known only after treatment."""
        roles = {
            self.event: "the `event`",
            self.competing_event: "the `competing_event`",
            self.spent: "what was `spent`",
            self.received: "what was `received`",
        }
        found = dict.fromkeys(self.guardrail_columns.values(), "a guardrail outcome")
        return found | {name: role for name, role in roles.items() if name} | {self.outcome: "the outcome"}

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the study reads."""
        names: list[object] = [self.outcome, self.cluster, self.weights, self.id, *self.strata]
        names += [*self.results, self.value, self.time]
        for stage in self.decisions:
            stated = stage.probabilities
            names += [
                *columns_of(stage.allowed.values()),
                stage.treatment,
                stage.eligible,
                *stage.features,
                *stage.confounders,
            ]
            names += [*stage.costs.values(), *(stated.values() if isinstance(stated, dict) else [stated])]
        return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_limit("stages", len(self.stages), "Merge periods into fewer decisions.")
        for option, value in self if self.stages else ():
            if option in Stage.model_fields and value not in (None, (), {}):
                raise ItrError(f"This study has `stages`, so `{option}` belongs inside a stage.")
        decisions = self.decisions
        if self.value is None and (self.spent or any(stage.costs for stage in decisions)):
            option = "spent" if self.spent else "costs"
            raise ItrError(
                f"With `{option}`, give `value`: the worth of one outcome unit in the same currency."
            )
        if decisions[0].eligible:
            raise ItrError("Every unit faces the first stage. Remove its `eligible`, and the other rows.")
        treatments = [stage.treatment for stage in decisions]
        if len({*treatments, self.outcome}) <= len(treatments):
            raise ItrError(f"The outcome {self.outcome!r} and treatments {treatments} must all differ.")
        validate_combination(list_study_features(self))
        names = [self.outcome, *self.guardrail_names]
        if any(isinstance(each, Ratio) and names.count(each.name) > 1 for each in self.guardrails):
            raise ItrError(
                "A ratio guardrail has the name of the outcome, or of another guardrail. Rename it."
            )
        for option, required in _REQUIRED_OPTIONS.items():
            if getattr(self, option) != type(self).model_fields[option].default and not getattr(
                self, required
            ):
                raise ItrError(f"With `{option}`, give `{required}` too. See help(itr.Study).")
        if self.design == "adaptive" and (not self.time or decisions[0].probabilities is None):
            raise ItrError(
                'design="adaptive" needs `time`, which orders the units, and the logged `probabilities`.'
            )
        return self


def columns_of(conditions: Iterable[Condition | None]) -> list[str]:
    return [name for each in conditions if each for name in ([each] if isinstance(each, str) else each)]
