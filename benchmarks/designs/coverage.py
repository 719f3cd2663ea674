"""Do the intervals cover for each outcome and design? `python -m benchmarks.designs.coverage [SCENARIO ...]`

Each study judges a fixed rule and a learned one. The truth for the second is what its folds' rules are worth.
"""

import argparse
import importlib
import warnings
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import itrplatform as itr
from benchmarks.coverage import RESULTS, replace_scenario
from benchmarks.coverage.parts import LeastSquares
from benchmarks.decision.studies import Recording
from itrplatform import datasets
from itrplatform.policy.budget import Ladder
from itrplatform.policy.caps import within_caps

QUICK = {"outcome_model": LeastSquares(), "metrics": [], "tracking": False, "n_jobs": 1}
LINE = itr.default_registry().resolve(itr.Learner, {"name": "dr", "model": LeastSquares()})
CAPS, SPEND = {"large": 0.1, "small": 0.2}, 0.7


@cache
def population(make, units=60_000, **options):
    """Rows, and their expected outcomes with the arms in the study's order."""
    simulation = make(units, 10**6, **options)
    return simulation, in_order(simulation, simulation.outcomes())


def in_order(simulation, by_arm):
    control, *others = simulation.world.arms
    return by_arm[[control, *sorted(others)]].to_numpy()


def covered(result, truths):
    """`truths` are by policy, metric, `versus` or `arm`, budget and guardrail."""
    found = {}
    for row in result.table().dropna(subset="ci_low").itertuples():
        guardrail = None if row.outcome == result.settings["outcome"] else row.outcome
        key = row.policy, row.metric, row.versus if row.metric == "gain" else row.arm, row.budget, guardrail
        if key in truths:
            found[" ".join(str(each) for each in key if each is not None)] = (
                row.ci_low <= truths[key] <= row.ci_high
            )
    return found


def worth(name, value, means, labels):
    gains = {
        (name, "gain", label, None, None): value - mean for label, mean in zip(labels, means, strict=True)
    }
    return gains | {(name, "pav", None, None, None): value}


def under(expected, arm):
    return expected[np.arange(len(expected)), arm].mean()


def learn(study, **options):
    """The result, and each fold's rule with that fold's weight."""
    seen = []

    class Spy(itr.Metric):
        by_fold = False

        def measure(self, held_out):
            if held_out.name == "learned":
                seen.extend(
                    zip(
                        held_out.rules.fitted,
                        np.bincount(held_out.scores.folds, held_out.units.weights),
                        strict=True,
                    )
                )
            return []

    options["metrics"] = [Spy, *options.get("metrics", [])]
    result = itr.run(study, LINE.model_copy(update={"label": "learned"}), repeats=1, **QUICK | options)
    return result, *zip(*seen, strict=True)


def one_decision(seed, make, units, roles=None, settings=None, **options):
    (everyone, expected), simulation = population(make, **options), make(units, seed, **options)
    features, labels = simulation.options["features"], simulation.world.arms
    values, means = everyone.frame[features].to_numpy(), expected.mean(axis=0)
    study, rule = simulation.study(**roles or {}), {"fixed": lambda rows: rows[features[0]] > 0}
    if study.spec.design == "adaptive":
        rule = {"fixed": lambda rows: 1 * (rows.x1 > 0), "coin": dict.fromkeys(labels, 1 / len(labels))}
    result, rules, weights = learn(study, baselines=rule, **settings or {})
    arms = [np.insert(each.gains(values), 0, 0, axis=1).argmax(axis=1) for each in rules]
    truths = worth(
        "learned", np.average([under(expected, arm) for arm in arms], weights=weights), means, labels
    )
    truths |= worth("fixed", fixed := under(expected, 1 * (values[:, 0] > 0)), means, labels)
    truths |= {
        (None, "ate", label, None, None): mean - means[0] for label, mean in zip(labels, means, strict=True)
    }
    if study.spec.received:
        extra = np.diff(everyone.expected("took").mean()).item()
        truths |= {
            (None, "take_up", 1, None, None): extra,
            (None, "complier_effect", 1, None, None): (means[1] - means[0]) / extra,
        }
    if study.spec.design != "adaptive":
        return covered(result, truths)
    # Fixed rules need no units to learn from, so they are judged on the whole log.
    logged = under(
        in_order(simulation, simulation.outcomes()) - simulation.frame[["x2"]].to_numpy(),
        simulation.frame.treated,
    )
    truths |= worth("coin", means.mean(), means, labels) | {
        ("fixed", "gain", "logged", None, None): fixed - logged
    }
    learned = {key: each for key, each in covered(result, truths).items() if key.startswith("learned")}
    return learned | covered(
        itr.evaluate(study, rules=rule, baselines={"logged": "treated"}, **QUICK), truths
    )


def money(seed):
    everyone, bought = population(datasets.coupons, 20_000)
    rows, labels, units = everyone.frame, ("none", "large", "small"), 2_000
    spent, revenue = (in_order(everyone, everyone.expected(name)) for name in ("redeemed", "revenue"))
    utility, values = (
        bought * rows[["margin"]].to_numpy() - spent,
        rows[everyone.options["features"]].to_numpy(),
    )
    budgets = [None, itr.Budget.of({"spend": SPEND * units}), itr.Budget.of({"share": CAPS})]
    fixed = {"fixed": lambda rows: np.where(rows.thrift > 0, "small", "none")}
    study = datasets.coupons(units, seed).study()
    result, rules, _ = learn(study, baselines=fixed, budgets=budgets[1:], metrics=["cost"])

    def figures(arm):
        return under(utility, arm), under(spent, arm), under(revenue, arm) / under(bought, arm)

    def at_budgets(rule):
        costs, tickets = (
            rule.costs(values, np.zeros(spent.shape)),
            np.linspace(0, 1, len(rows), endpoint=False),
        )
        net = rule.net(values, costs, np.ones(spent.shape, bool), rows.margin.to_numpy())[0]
        ladder = Ladder.build(net, costs)
        truly = replace(ladder, price=spent[ladder.unit, ladder.arm] - spent[ladder.unit, ladder.origin])
        capped = within_caps(net[:5000], 5000 * budgets[2].by_arm(labels), tickets[::4])
        within, expecting = (
            figures(each.arms(each.within(SPEND * len(rows), tickets))) for each in (truly, ladder)
        )
        # The first rows stand for all, once their own chance difference from all is taken off.
        by_caps = under(utility[:5000] - utility[:5000, :1], capped) + utility[:, 0].mean()
        return (
            figures(net.argmax(axis=1)),
            (within[0], expecting[1], within[2]),
            (by_caps, under(spent[:5000], capped), np.nan),
        )

    truths, means = (
        {(None, "ate", "small", None, "order size"): figures(2)[2] - figures(0)[2]},
        utility.mean(axis=0),
    )
    found = zip(budgets, np.mean([at_budgets(each) for each in rules], axis=0), strict=True)
    for name, budget, (value, cost, ratio) in [
        ("fixed", None, figures(2 * (rows.thrift > 0))),
        *(("learned", *each) for each in found),
    ]:
        label = budget and budget.label
        shares = [
            0,
            *(
                1 if not budget else CAPS[arm] if budget.caps else SPEND / spent[:, at].mean()
                for at, arm in enumerate(labels)
                if at
            ),
        ]
        rivals = means[0] + shares * (means - means[0])
        truths |= {
            (name, "gain", arm, label, None): value - rival for arm, rival in zip(labels, rivals, strict=True)
        }
        truths |= {(name, "pav", None, label, None): value, (name, "cost", None, label, None): cost}
        truths |= {} if np.isnan(ratio) else {(name, "pav", None, label, "order size"): ratio}
    return covered(result, truths)


def head_to_head(seed):
    """The learned policy comes from an earlier trial, and then has a test of its own."""
    (everyone, expected), simulation = population(datasets.policy_test), datasets.policy_test(1_000, seed)
    today, new = (under(expected, everyone.frame[name]) for name in ("today", "new"))
    result = itr.evaluate(simulation.study(), rules=["new"], baselines=["today"], **QUICK)
    found = covered(
        result, {("new", "gain", "today", None, None): new - today, ("new", "pav", None, None, None): new}
    )
    earlier = datasets.trial(200, seed + 10**5, features=3).study()
    policy, rows, rng = (
        itr.fit(earlier, LINE, outcome_model=LeastSquares(), n_jobs=1),
        simulation.frame,
        np.random.default_rng([seed, 1]),
    )
    rows = rows.assign(chance=(rows.today + policy.assign(rows)) / 2)
    rows["treated"] = 1 * (rng.random(len(rows)) < rows.chance)
    rows["y"] = simulation.outcomes().to_numpy()[rows.index, rows.treated] + rng.standard_normal(len(rows))
    result = itr.evaluate(
        itr.Study(rows, **simulation.options), rules={"learned": policy}, baselines=["today"], **QUICK
    )
    return found | covered(
        result,
        {("learned", "gain", "today", None, None): under(expected, policy.assign(everyone.frame)) - today},
    )


@cache
def second_stage():
    simulation = datasets.smart(40_000, 10**6)
    return simulation.frame, simulation.outcomes(stage=1)


@cache
def embedded():
    rows, simulation, found = second_stage()[0], datasets.smart(10), {}
    for first in ("therapy", "drug"):
        responded = rows.responded[rows["first"] == first].mean()
        for label, if_not, if_so in (
            (first, first, first), (f"both or {first}", "both", first),
            (f"taper or {first}", first, "taper"), ("both or taper", "both", "taper"),
        ):  # fmt: skip
            value = simulation.value([first, lambda rows, a=if_not, b=if_so: np.where(rows.responded, b, a)])
            found[f"{first} > {label}"] = (
                value,
                0.1 + 0.1 * (first == "drug") + 0.2 * (if_not == "both") * (1 - responded),
            )
    return found


def sequential(seed):
    rules, (rows, expected) = [], second_stage()
    learner = Recording(learner=LINE, keep=rules.append, label="learned")
    study, fixed = datasets.smart(1_000, seed).study(), {"fixed": ["drug", "both"]}
    result = itr.run(study, learner, baselines=fixed, repeats=1, **QUICK | {"metrics": ["arm_mean"]})
    policy, figures = result.policy("learned"), []
    for second, first in zip(rules[2::2], rules[3::2], strict=True):
        own = replace(
            policy, rules=(replace(policy.rules[0], rule=first), replace(policy.rules[1], rule=second))
        )
        history = np.column_stack([rows.severity, rows.age])
        follows = (first.effects(history).ravel() > 0) == (rows["first"] == "drug").to_numpy()
        then = own.assign(rows[follows], stage=1)
        harm = 0.1 + 0.1 * (rows["first"][follows] == "drug").mean() + 0.2 * (then == "both").mean()
        figures.append((under(expected[follows].to_numpy(), expected.columns.get_indexer(then)), harm))
    means = {label: value for label, (value, _) in embedded().items()}
    truths = {(None, "arm_mean", label, None, None): value for label, value in means.items()}
    for name, (value, harm) in {
        "learned": np.mean(figures, axis=0),
        "fixed": embedded()["drug > both or drug"],
    }.items():
        truths |= worth(name, value, means.values(), means) | {
            (name, "pav", None, None, "side_effects"): harm
        }
    return covered(result, truths)


SCENARIOS = {
    "mean time": partial(one_decision, make=datasets.churn, units=1_000),
    "survival": partial(one_decision, make=datasets.churn, units=1_000, measure="survival"),
    "money": money,
    "ramp": partial(one_decision, make=datasets.ramp, units=2_000),
    "bandit": partial(one_decision, make=datasets.bandit, units=2_000),
    "bandit, no effect": partial(one_decision, make=datasets.bandit, units=2_000, effect=0.0),
    "bandit, three arms, one probability": partial(
        one_decision,
        make=datasets.bandit,
        units=2_000,
        roles={"probabilities": "probability"},
        arms=3,
        effect=0.3,
    ),
    "policy test": head_to_head,
    "take-up": partial(one_decision, make=datasets.take_up, units=1_000),
    "pairs": partial(one_decision, make=datasets.pairs, units=400),
    "sequential": sequential,
}


def one_study(name, number):
    with warnings.catch_warnings(action="ignore"):
        return SCENARIOS[name](number)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--studies", type=int, default=1000)
    asked = parser.parse_args()
    for name in asked.scenarios:
        found = Parallel(-1)(delayed(one_study)(name, each) for each in range(asked.studies))
        cells = [
            (name, cell, own.count(), round(own.mean(), 3))
            for cell, own in pd.DataFrame(found).astype(float).items()
        ]
        table = pd.DataFrame(cells, columns=["scenario", "cell", "studies", "covered"])
        print(table.to_string(index=False), flush=True)
        replace_scenario(RESULTS / "designs_coverage.csv", name, table)


if __name__ == "__main__":
    # Workers can find these functions only under the module's real name.
    importlib.import_module("benchmarks.designs.coverage").main()
