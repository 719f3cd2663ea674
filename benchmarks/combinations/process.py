"""One data-generating process with a switch for each design and outcome feature, and its true values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

import itrplatform as itr

HORIZON = 12
CLUSTER_COUNT = 204
BATCH_SIZE = 100
POPULATION_SIZE = 20_000
POPULATION_REPLICATES = 30
SITE_SHARES = 1 / np.arange(3, 13) / np.sum(1 / np.arange(3, 13))


@dataclass(frozen=True)
class Process:
    """`switches` are names from `scenarios.SWITCHES`. With `is_null`, arms change only the spend."""

    switches: frozenset
    is_null: bool = False
    unit_count: int = 3000

    def __contains__(self, switch):
        return switch in self.switches

    @property
    def arm_count(self):
        return 3 if "several_arms" in self else 2

    @property
    def has_time_to_event(self):
        return "event" in self or "competing_event" in self

    @property
    def has_costs(self):
        return "costs" in self or "spent" in self

    @cached_property
    def population(self):
        """Return units without sampling bias, and their mean outcomes by first and second arm."""
        rng = np.random.default_rng(0)
        units = self.draw_units(rng, POPULATION_SIZE, is_sample=False)
        shape = (len(units), self.arm_count, 2)
        means = {name: np.zeros(shape) for name in ("outcome", "harm", "spend")}
        for arm, second_arm, replicate in np.ndindex(self.arm_count, 2, POPULATION_REPLICATES):
            # All arms share their random numbers, so that the differences are precise.
            rng = np.random.default_rng([1, replicate])
            level = self._draw_levels(rng, np.arange(len(units)))
            outcomes = self._draw_outcomes(rng, units, level, np.full(len(units), arm), second_arm)
            for name, matrix in means.items():
                matrix[:, arm, second_arm] += outcomes[name] / POPULATION_REPLICATES
        return units, means

    @property
    def target_weights(self):
        units, _ = self.population
        if "target" not in self:
            return np.ones(len(units))
        return 1 / (1 / self.compute_probabilities(units)).sum(axis=1)

    @property
    def budget(self):
        if "caps" in self:
            return {"share": {1: 0.2}}
        if "budget" not in self:
            return None
        if not self.has_costs:
            return 0.3
        control, treated = self.population[1]["spend"][:, :2, 0].mean(axis=0)
        return {"spend": round(self.unit_count * (control + 0.3 * (treated - control)))}

    def draw_units(self, rng, count, is_sample=True):
        group = np.arange(count)
        if is_sample and "cluster" in self:
            sizes = np.random.default_rng(0).lognormal(0, 0.6, CLUSTER_COUNT)
            further_members = rng.choice(CLUSTER_COUNT, count - CLUSTER_COUNT, p=sizes / sizes.sum())
            group = np.append(np.arange(CLUSTER_COUNT), further_members)
        group_count = group.max() + 1
        shift = 0.4 if is_sample and "weights" in self else 0.0
        units = pd.DataFrame(rng.normal([shift, 0, 0], size=(count, 3)), columns=["x", "z", "later"])
        return units.assign(
            group=group,
            block=group // self.arm_count,
            day=rng.integers(30, size=group_count)[group],
            site=rng.choice(len(SITE_SHARES), group_count, p=SITE_SHARES)[group],
            weight=np.exp(shift**2 / 2 - shift * units.x),
            margin=rng.uniform(0.5, 1.5, count) if "value_column" in self else 1.0,
            may_treat=rng.random(count) < (0.8 if "allowed" in self else 1),
        )

    def compute_probabilities(self, units):
        log_odds = np.full(len(units), np.log(self.arm_count - 1))
        if "ramp" in self:
            log_odds += logit(np.select([units.day < 10, units.day < 20], [0.15, 0.35], 0.5))
        if "strata" in self:
            log_odds += np.where(units.site % 2, 0.4, -0.3)
        if "observational" in self:
            log_odds += 0.6 * units.z
        treated = np.asarray(expit(log_odds))
        return np.column_stack([1 - treated, *[treated / (self.arm_count - 1)] * (self.arm_count - 1)])

    def draw_study(self, rng):
        units = self.draw_units(rng, self.unit_count)
        level = self._draw_levels(rng, units.block if "pairs" in self else units.group)
        second_arm = rng.integers(2, size=len(units))
        if "adaptive" in self:
            units = units.sort_values("day", ignore_index=True)
            arm, probabilities, outcomes = self._run_bandit(rng, units, level)
            units = units.assign(
                batch=units.index // BATCH_SIZE,
                **{f"p{each}": probabilities[:, each] for each in range(self.arm_count)},
            )
        else:
            arm = self._draw_arms(rng, units)
            outcomes = self._draw_outcomes(rng, units, level, arm, second_arm)
        frame = units.assign(arm=arm, second_arm=second_arm, **outcomes)
        frame["took_up"] = (arm > 0) & (rng.random(len(frame)) < 0.7)
        if "missing" in self:
            frame = self._remove_values(rng, frame)
        return itr.Study(frame, **self._get_options())

    def _draw_levels(self, rng, groups):
        deviation = 0.7 if "cluster" in self or "pairs" in self else 0.0
        return deviation * rng.normal(size=groups.max() + 1)[groups]

    def _draw_arms(self, rng, units):
        if "pairs" in self:
            offsets = rng.integers(self.arm_count, size=units.block.max() + 1)
            return np.asarray((units.group + offsets[units.block]) % self.arm_count)
        groups = units.index if "observational" in self else units.group
        draws = rng.random(groups.max() + 1)[groups]
        return (self.compute_probabilities(units).cumsum(axis=1)[:, :-1] < draws[:, None]).sum(axis=1)

    def _run_bandit(self, rng, units, level):
        """Each batch favours the arms with the best means so far, and keeps some exploration."""
        by_arm = [
            pd.DataFrame(self._draw_outcomes(rng, units, level, np.full(len(units), arm), 0))
            for arm in range(self.arm_count)
        ]
        rewards = np.column_stack([each.outcome for each in by_arm])
        rewards = (rewards - rewards.mean()) / rewards.std()
        arm = np.zeros(len(units), int)
        probabilities = np.zeros(rewards.shape)
        for start in range(0, len(units), BATCH_SIZE):
            totals = np.bincount(arm[:start], rewards[np.arange(start), arm[:start]], self.arm_count)
            means = totals / (1 + np.bincount(arm[:start], minlength=self.arm_count))
            shares = 0.9 * softmax(means * np.sqrt(start) / 2) + 0.1 / self.arm_count
            probabilities[start : start + BATCH_SIZE] = shares
            arm[start : start + BATCH_SIZE] = rng.choice(self.arm_count, BATCH_SIZE, p=shares)
        outcomes = pd.concat([each[arm == index] for index, each in enumerate(by_arm)]).sort_index()
        return arm, probabilities, dict(outcomes)

    def _draw_outcomes(self, rng, units, level, arm, second_arm):
        """Return the recorded columns, and the true `outcome`, `harm` and `spend`."""
        count = len(units)
        x = units.x.to_numpy()
        strength = 0.0 if self.is_null else 1.0
        is_treated = arm > 0
        mean = level + 0.7 * units.z.to_numpy() + strength * np.choose(arm, [0, 0.2 + 0.7 * x, 0.1 - 0.5 * x])
        if "strata" in self:
            mean += 0.8 * (units.site.to_numpy() % 2)
        # Batch weights change the mix of days, so a bandit's trend must not change the effect.
        if "ramp" in self or ("adaptive" in self and not self.has_time_to_event):
            mean += 1 - units.day.to_numpy() / 15
        if "stages" in self:
            mean += strength * second_arm * (0.6 * units.later.to_numpy() + 0.2 * is_treated)
        harm = (rng.random(count) < 0.04 + strength * 0.14 * is_treated * expit(2 * x)).astype(float)
        if self.has_time_to_event:
            columns = self._draw_times(rng, units, mean, is_treated)
        else:
            outcome = mean - 1.5 * harm + rng.normal(size=count)
            paid = (rng.random(count) < expit(x - 0.5)) * np.where(is_treated, 0.5, 0.2)
            columns = {"y": outcome, "outcome": outcome, "paid": paid, "spend": paid}
        spend = columns["spend"] * ("spent" in self) + 0.1 * is_treated * ("costs" in self)
        return columns | {"harm": harm, "spend": spend}

    def _draw_times(self, rng, units, mean, is_treated):
        """Times are whole months, so many are tied. Spend accrues until follow-up ends."""
        event_time = np.ceil(rng.exponential(10 * np.exp(0.6 * mean)))
        censoring_time = np.ceil(rng.exponential(25 * np.exp(0.4 * units.z.to_numpy())))
        competing_time = np.ceil(rng.exponential(30, len(units))) if "competing_event" in self else np.inf
        end = np.minimum(event_time, competing_time)
        has_event = event_time <= competing_time
        time = np.minimum(end, censoring_time)
        rate = np.where(is_treated, 0.06, 0.02)
        return {
            "y": time,
            "ended": has_event & (end <= censoring_time),
            "competed": ~has_event & (end <= censoring_time),
            "outcome": np.where(has_event, np.minimum(event_time, HORIZON), HORIZON),
            "paid": rate * np.minimum(time, HORIZON),
            "spend": rate * np.minimum(end, HORIZON),
        }

    def _remove_values(self, rng, frame):
        """Harmed units drop out, and their harm is still recorded."""
        is_lost = rng.random(len(frame)) < expit(-2.5 + 3.5 * frame.harm + 0.4 * frame.z)
        lost_columns = ["y", "ended", "competed"] if self.has_time_to_event else ["y"]
        frame = frame.assign(**{name: frame[name].astype(float).mask(is_lost) for name in lost_columns})
        return frame.assign(paid=frame.paid.mask(rng.random(len(frame)) < 0.1))

    def _get_options(self):
        treated_arms = range(1, self.arm_count)
        first = {"treatment": "arm", "control": 0, "features": ["x", "z"]}
        if "costs" in self:
            first["costs"] = dict.fromkeys(treated_arms, 0.1)
        if "allowed" in self:
            first["allowed"] = {self.arm_count - 1: "may_treat"}
        if "adaptive" in self:
            first["probabilities"] = {arm: f"p{arm}" for arm in range(self.arm_count)}
        second = {"treatment": "second_arm", "control": 0, "features": ["later"], "probabilities": {1: 0.5}}
        options_by_switch = {
            "observational": {"design": "observational"},
            "adaptive": {"design": "adaptive", "time": "batch"},
            "ramp": {"time": "day"},
            "strata": {"strata": "site"},
            "pairs": {"strata": "block"},
            "cluster": {"cluster": "group"},
            "weights": {"weights": "weight"},
            "target": {"target": "overlap"},
            "missing": {"missing": "weight"},
            "event": {"event": "ended", "horizon": HORIZON},
            "competing_event": {"event": "ended", "horizon": HORIZON, "competing_event": "competed"},
            "spent": {"spent": "paid"},
            "value_column": {"value": "margin"},
            "received": {"received": "took_up"},
        }
        options = {
            "outcome": "y",
            "design": "randomized",
            "guardrails": ["harm"],
            "value": 1,
            "population": self.unit_count,
        }
        for switch in self.switches:
            options |= options_by_switch.get(switch, {})
        return options | ({"stages": [first, second]} if "stages" in self else first)
