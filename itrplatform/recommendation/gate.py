"""A condition that a result must meet before a pipeline goes on."""

from typing import Self

from pydantic import ConfigDict, field_validator, model_validator

from itrplatform import defaults
from itrplatform.arrays import Label
from itrplatform.errors import ItrError
from itrplatform.extension.options import Options
from itrplatform.policy.budget import Budget
from itrplatform.study.spec import Arm


class Gate(Options):
    """A condition that approves or rejects the recommendation.

    By default, the lower bound of the best policy's gain over every constant policy must exceed zero.

    Attributes
    ----------
    metric
        The metric whose rows are checked.
    versus
        An arm, the name of another policy or a baseline, or an address such as `models:/offers@champion`.
    outcome
        A guardrail to check in place of the main outcome.
    policy
        The policy to check and to recommend, in place of the verdict's.
    budget
        The budget at which it is checked.
    above
        The lower bound must exceed this. Zero if `below` is not given and higher values are good.
    below
        The upper bound must stay under this.
    """

    model_config = ConfigDict(title="gate")

    metric: str = defaults.GAIN_METRIC
    """The metric whose rows are checked."""
    versus: Arm | None = None
    """An arm, the name of another policy or a baseline, or an address such as `models:/offers@champion`."""
    outcome: str | None = None
    """A guardrail to check in place of the main outcome."""
    policy: str | None = None
    """The policy to check and to recommend, in place of the verdict's."""
    budget: Budget | None = None
    above: float | None = None
    """The lower bound must exceed this. Zero if `below` is not given and higher values are good."""
    below: float | None = None
    """The upper bound must stay under this."""

    @field_validator("versus")
    @classmethod
    def _as_arms_are_labelled(cls, versus: Label | None) -> Label | None:
        return int(versus) if isinstance(versus, float) and versus.is_integer() else versus

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ItrError(f"No bound can be above {self.above} and below {self.below}. Correct the gate.")
        return self


class GateResult(Options):
    """Whether a result met its gates, and why."""

    passed: bool
    policy: str
    """The policy that the gates approved or rejected."""
    budget: Budget | None
    text: str

    def __str__(self) -> str:
        return self.text
