"""A budget, and spending it where it gains most.

Each unit climbs a ladder of ever dearer arms, along the concave hull of its (price, gain) points. Taking
the steps of all units in falling order of gain per price solves the linear programme, up to one step.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_serializer, model_validator

from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.errors import ItrError
from itrplatform.extension.options import Options
from itrplatform.study.spec import Arm
from itrplatform.table.columns import find_label


class Budget(Options):
    """A limit on treatment, written as a share (`0.2`), `{"count": 500}` or `{"spend": 1000}`.

    A share or a count may be given for each arm, as in `{"count": {"call": 100, "mail": 500}}`.

    Attributes
    ----------
    kind
        "share", "count" or "spend".
    amount
        How much of it. With `caps` it is 1, the multiple of them that is allowed.
    caps
        Each capped arm with its own amount.
    """

    kind: Literal["share", "count", "spend"]
    amount: float
    caps: tuple[tuple[Arm, float], ...] = ()

    @classmethod
    def of(cls, given: object) -> Self:
        """Read a budget as users write it.

        Parameters
        ----------
        given
            A share, a mapping with `count` or `spend`, or a `Budget`.

        Returns
        -------
        Budget
        """
        return cls.model_validate(given)

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and "kind" in given:
            return given
        single = isinstance(given, Mapping) and len(given) == 1
        kind, amount = next(iter(given.items())) if single else ("share", given)
        if kind not in ("share", "count", "spend"):
            raise ItrError.unknown("kind of budget", kind, ("share", "count", "spend"))
        if isinstance(amount, Mapping) and amount and kind != "spend":
            caps = [(arm, cls.of({kind: each}).amount) for arm, each in amount.items()]
            return {"kind": kind, "amount": 1.0, "caps": sorted(caps, key=str)}
        most = 1 if kind == "share" else np.finfo(float).max
        if isinstance(amount, bool) or not isinstance(amount, Real) or not 0 <= float(amount) <= most:
            raise ItrError(
                f"Bad budget {given!r}. Give a share between 0 and 1, "
                'such as 0.2, or {"count": 500} or {"spend": 1000}.'
            )
        return {"kind": kind, "amount": float(amount)}

    @model_serializer
    def _write_short_form(self) -> float | dict[str, Any]:
        if self.caps:
            return {self.kind: dict(self.caps)}
        return self.amount if self.kind == "share" else {self.kind: self.amount}

    @property
    def label(self) -> float | str:
        """The budget as the result's table shows it."""
        if self.caps:
            return f"{self.kind} {', '.join(f'{arm} {amount:.12g}' for arm, amount in self.caps)}"
        return self.amount if self.kind == "share" else f"{self.kind} {self.amount:.12g}"

    @property
    def is_headcount(self) -> bool:
        """Whether it limits how many units are treated, whatever their arm."""
        return self.kind != "spend" and not self.caps

    def by_arm(self, arms: Sequence[Label]) -> Floats:
        """Each arm's cap, and infinity for an arm that has none.

        Parameters
        ----------
        arms
            The labels of all arms, the control first.

        Returns
        -------
        ndarray
        """
        amounts = np.full(len(arms), np.inf)
        for arm, amount in self.caps:
            amounts[find_label(arm, arms, "arm of the budget")] = amount
        if amounts[0] < np.inf:
            raise ItrError("A budget cannot cap the control: it is what everyone else gets. Leave it out.")
        return amounts

    def per_unit(self, units: int) -> float:
        """What may be used on the average unit of a population of this size.

        Parameters
        ----------
        units
            The population's size.

        Returns
        -------
        float
        """
        return self.amount if self.kind == "share" else self.amount / units

    def total(self, units: int) -> float:
        """What may be used on a batch of this size.

        Parameters
        ----------
        units
            The batch's size.

        Returns
        -------
        float
        """
        if self.kind == "spend":
            return self.amount
        if self.caps:  # each is rounded by itself
            return units if self.kind == "share" else 1
        # 0.29 * 100 is 28.999..., yet allows 29.
        return float(np.floor(self.amount * (units if self.kind == "share" else 1) * (1 + 1e-12)))

    def check(self, arms: Sequence[Label], costs: Floats) -> None:
        """Refuse a budget that a study cannot have.

        Parameters
        ----------
        arms
            The labels of its arms, the control first.
        costs
            A row for each unit and a column for each arm.
        """
        _ = self.by_arm(arms) if self.caps else self.prices(costs)

    def prices(self, costs: Floats) -> Floats:
        """How much of the budget each arm uses on each unit, beyond what the control would.

        Parameters
        ----------
        costs
            A row for each unit and a column for each arm.

        Returns
        -------
        ndarray
            In the shape of `costs`.
        """
        if self.caps:
            raise ItrError(
                "A cap for each arm needs the whole table in memory, and no exploration. Give one cap."
            )
        if self.kind != "spend":
            return np.broadcast_to(np.minimum(np.arange(costs.shape[1]), 1.0), costs.shape)
        if not costs.any():
            raise ItrError(
                "A spend budget needs `costs` or `spent` in the study. Add them, or give a share or a count."
            )
        # An arm that saves money is free, and adds nothing to the budget.
        return np.maximum(costs - costs[:, :1], 0.0)

    def get_committed(self, costs: Floats) -> Floats:
        """Return what the control uses of the budget on each unit, which no choice of arms can avoid.

        Parameters
        ----------
        costs
            Each unit's cost under each arm.
        """
        return costs[:, 0] if self.kind == "spend" else np.broadcast_to(0.0, len(costs))

    def subtract_committed(self, limit: float, committed: float | np.floating) -> float:
        """Return what the control leaves of a limit, or raise an `ItrError` if it exceeds the limit.

        Parameters
        ----------
        limit
            The budget of some units, or of the average one.
        committed
            The sum or mean of `get_committed` for the same units.
        """
        if committed > limit:
            total = committed / limit * self.amount if limit else committed
            raise ItrError(
                f"The control alone is expected to spend {total:,.6g}, which exceeds the budget "
                f"{self.label}. A spend budget caps the total, so raise it."
            )
        return float(limit - committed)


ANY_SHARE = Budget(kind="share", amount=1.0)
"""The budget of a curve, whose limit is then moved."""


def check_takes_budget(stages: int) -> None:
    if stages > 1:
        raise ItrError("A regime of several stages takes no budget. Give its stages `costs` instead.")


type Places = NDArray[np.complex128]
"""Complex numbers sort by their real part and then by the imaginary one, so one number holds both keys."""

_TIED = 1e-6
"""Rates this close, relatively, are equal: features that arrive in single precision move them by less."""


@dataclass(frozen=True)
class Ladder:
    """All steps worth taking. A unit's steps appear in the order that it climbs them."""

    shape: tuple[int, int]
    unit: Ints
    origin: Ints
    arm: Ints
    price: Floats
    rate: Floats

    @classmethod
    def build(cls, net: Floats, prices: Floats) -> Self:
        """`net` is each arm's gain over the control after costs, and -inf where the arm is not allowed."""
        units, arms = net.shape
        unit, origin, ceiling = np.arange(units), np.zeros(units, np.intp), np.full(units, np.inf)
        rungs = []
        for _ in range(arms - 1):
            gain = net[unit] - net[unit, origin][:, None]
            price = prices[unit] - prices[unit, origin][:, None]
            with np.errstate(divide="ignore", invalid="ignore"):
                rate = np.where((gain > 0) & (price >= 0), gain / price, 0.0)
            best = rate.max(axis=1)
            # Among equal rates go furthest, so that no later step repeats this rate.
            arm = np.where(rate == best[:, None], gain, -np.inf).argmax(axis=1)
            up = np.flatnonzero(best > 0)
            ceiling = np.minimum(best, ceiling)[up]
            rungs.append((unit[up], origin[up], arm[up], price[up, arm[up]], ceiling))
            unit, origin = unit[up], arm[up]
        return cls((units, arms), *map(np.concatenate, zip(*rungs, strict=True)))

    def arms(self, taken: Flags) -> Ints:
        """Where each unit ends up after the steps `taken`."""
        last = np.full(self.shape[0], -1)
        np.maximum.at(last, self.unit[taken], np.flatnonzero(taken))
        return np.asarray(np.append(self.arm, 0)[last])

    def places(self, tickets: Floats) -> Places:
        """Each step's place in the queue for a budget: by falling rate, and among ties by rising ticket."""
        return np.asarray(1j * tickets[self.unit] - self.rate)

    def within(self, cap: float, tickets: Floats, weights: Floats | None = None) -> Flags:
        """The best steps whose prices, times the units' `weights`, sum to at most `cap`."""
        places = self.places(tickets)
        return places < first_refused(
            places, self.price if weights is None else self.price * weights[self.unit], cap
        )

    def cutoff(self, cap: float, tickets: Floats, weights: Floats) -> tuple[float, float]:
        """The rate, and the last ticket among the steps tied with it, at which the units use `cap`."""
        prices = self.price * weights[self.unit]
        if (refused := first_refused(self.places(tickets), prices, cap)).real == np.inf:
            return 0.0, -1.0
        rate = -refused.real
        levelled = replace(self, rate=np.where(self.tied_with(rate), rate, self.rate))
        return rate, float(np.nextafter(first_refused(levelled.places(tickets), prices, cap).imag, -1))

    def tied_with(self, rate: float) -> Flags:
        return np.isclose(self.rate, rate, rtol=_TIED, atol=0)

    def above(self, rate: float, last_ticket: float, tickets: Floats) -> Flags:
        """The steps that a cutoff lets through."""
        return np.where(self.tied_with(rate), tickets[self.unit] <= last_ticket, self.rate > rate)


def first_refused(places: Places, prices: Floats, cap: float) -> complex:
    """The place of the first step in the queue that the cap does not afford. Every cap is kept by this."""
    order = np.argsort(places, kind="stable")
    affordable = np.searchsorted(np.cumsum(prices[order]), cap, side="right")
    return complex(places[order[affordable]]) if affordable < len(order) else complex(np.inf, 1)
