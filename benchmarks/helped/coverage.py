"""Do the intervals about who is helped cover, and do the tests hold? `python -m benchmarks.helped.coverage`

Each scenario gives, for one study, whether each interval covered and whether each test stayed quiet.
"""

import argparse
import importlib
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

import itrplatform as itr
from benchmarks.coverage import RESULTS, replace_scenario
from benchmarks.coverage.parts import LeastSquares, Logistic, Ridge, Tree
from benchmarks.decision.studies import Recording

FEATURES = ["a", "b", "c"]
QUICK = {"outcome_model": LeastSquares(), "tracking": False, "n_jobs": 1}
SEGMENTS = ["channel", {"a": [-1, 1]}]


def draw(rng, units, slope=0.5, arms=2, clusters=0, rare=False, confounded=False):
    rows = pd.DataFrame(rng.normal(size=(units, 3)), columns=FEATURES)
    rows["channel"] = rng.choice(4, units, p=[0.55, 0.3, 0.11, 0.04])
    rows["weight"], rows["site"] = rng.uniform(0.3, 3, units), np.arange(units) % (clusters or units)
    rows["chance"] = expit(0.7 * rows.a + 0.4 * rows.b - 0.4) if confounded else 1 / arms
    by_lottery = (rng.permutation(clusters or units) % arms)[rows.site]
    rows["arm"] = (rng.random(units) < rows.chance).astype(int) if confounded else by_lottery
    rows["base"], rows["effect"] = 3 + rows.b, 0.3 + slope * (rows.a + (rows.channel == 1) / 2)
    if rare:
        rows["base"], rows["effect"] = 0.1 * expit(rows.b), 0.02 + 0.06 * slope * expit(2 * rows.a)
    mean = rows.base + (rows.arm > 0) * rows.effect
    noise = rng.normal(size=units) + (rng.normal(0, 0.4, clusters)[rows.site] if clusters else 0)
    return rows.assign(y=rng.random(units) < mean if rare else mean + noise)


@cache
def population(units=400_000, **world):
    return draw(np.random.default_rng(0), units, **world)


def study_of(rows, **options):
    return itr.Study(
        rows,
        **{"treatment": "arm", "control": 0, "outcome": "y", "features": FEATURES, "design": "randomized"}
        | options,
    )


def groups_of(rows):
    by_cut = {"a<-1": rows.a < -1, "-1<=a<1": rows.a.between(-1, 1), "a>=1": rows.a > 1}
    return {f"channel={each}": rows.channel == each for each in range(4)} | by_cut


def covered(table, truths):
    """By metric and group, for the rows that have an interval."""
    return {
        (
            row.metric,
            " ".join(str(each) for each in (row.group, row.arm, row.budget) if each is not None),
        ): row.ci_low <= truth <= row.ci_high
        for row in table.dropna(subset="ci_low").itertuples()
        if (truth := truths.get((row.metric, row.group, row.arm), truths.get((row.metric, row.group))))
        is not None
    }


def jointly(found, metric):
    return {(metric, "all at once"): all(each for (name, _), each in found.items() if name == metric)}


@cache
def readout_truths(**world):
    rows = population(**world)
    base, effect = rows.base.mean(), rows.effect.mean()
    slopes = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows.a, rows.c]), rows.effect)[0]
    truths = {("arm_mean", None, 0): base, ("arm_mean", None): base + effect, ("lift", None): effect / base}
    truths |= {
        ("projection", term): each for term, each in zip(["(intercept)", "a", "c"], slopes, strict=True)
    }
    truths |= {
        ("segment_effect", name): rows.effect[inside].mean() for name, inside in groups_of(rows).items()
    }
    return truths | {("unadjusted_effect", None): effect}


def readout(rng, units=1000, roles=None, **world):
    study = study_of(draw(rng, units, **world), **roles or {})
    table = itr.evaluate(study, segments=SEGMENTS, projection=["a", "c"], **QUICK).table()
    found = covered(table, readout_truths(**{key: world[key] for key in world.keys() - {"clusters"}}))
    tests = table.query("metric == 'segment_difference'")
    # Effects differ by neither column with no slope, and never by channel with the rare outcome.
    tests = tests if world.get("slope") == 0 else tests[(tests.group == "channel") & world.get("rare", False)]
    quiet = {("segment_difference", row.group): row.p_value > 0.05 for row in tests.itertuples()}
    return found | jointly(found, "segment_effect") | quiet


@cache
def target_truths(target):
    rows = population(confounded=True)
    chance = rows.chance
    density = {"all": 1 + 0 * chance, "treated": chance, "overlap": chance * (1 - chance)}[target]
    truths = {
        ("segment_effect", name): np.average(rows.effect[inside], weights=density[inside])
        for name, inside in groups_of(rows).items()
    }
    gain = np.average(rows.effect * (rows.a > 0), weights=density)
    scale = np.sqrt(np.mean(density**2 / chance / (1 - chance))) / density.mean()
    return truths | {
        ("ate", None): np.average(rows.effect, weights=density),
        ("gain", None, 0): gain,
        ("sensitivity", "bias scale"): scale,
    }


def observational(rng, target, clusters=0):
    rows, roles = draw(rng, 2000, confounded=True), {"cluster": "site"} if clusters else {}
    if clusters:  # the effect differs by site, and the noise keeps its variance of 1
        rows["site"], mean = rows.site % clusters, rows.base + rows.arm * rows.effect
        by_site = (rows.arm - 0.5) * rng.normal(0, 0.6, clusters)[rows.site]
        rows["y"] = mean + by_site + (rows.y - mean) * (1 - 0.3**2) ** 0.5
    study = study_of(rows, design="observational", target=target, confounders=["channel"], **roles)
    result = itr.evaluate(study, scores=["a"], segments=SEGMENTS, metrics=[], propensity=Logistic(), **QUICK)
    truths, bounds = target_truths(target), result.sensitivity(0.05, 0.05).iloc[0]
    bias = truths["sensitivity", "bias scale"] * 0.05 / 0.95**0.5
    ends = {
        "low": bounds.ci_low <= truths["ate", None] - bias,
        "high": bounds.ci_high >= truths["ate", None] + bias,
    }
    return covered(result.table(), truths) | {
        ("sensitivity", f"{end} bound"): each for end, each in ends.items()
    }


def learned(rng, learner, slope):
    """The truth is what the folds' rules are worth."""
    rules, rows = [], population(20_000, slope=slope)
    study, metrics = (
        study_of(draw(rng, 1000, slope)),
        ["calibration", "moderator", {"name": "gates_mean", "features": ["b"]}],
    )
    recording = Recording(learner=learner, keep=rules.append)
    table = itr.run(
        study, recording, segments=SEGMENTS, budgets=0.3, metrics=metrics, repeats=1, **QUICK
    ).table()
    values, effect = rows[FEATURES].to_numpy(), rows.effect.to_numpy()

    def predict(values):
        return np.array([rule.effects(values).ravel() for rule in rules[1:]])

    predicted = predict(values)
    centred = predicted - predicted.mean(axis=1, keepdims=True)
    truths = {("calibration", None): np.mean(centred * effect) / np.mean(centred**2)}
    for at, name in enumerate(FEATURES):
        shuffled = np.where(np.arange(3) == at, np.roll(values, 1, axis=0), values)
        truths["moderator", name] = np.mean((predicted - predict(shuffled)) * (effect - effect.mean()))
    order = np.argsort(predicted + 1e-9 * rng.random(len(rows)), axis=1)
    for group, members in enumerate(np.split(order, 5, axis=1), start=1):
        truths["gates_mean", f"{group}: b"] = values[members, 1].mean()
    found = {}
    for budget, treats in (
        (None, predicted > 0),
        (0.3, (predicted > 0) & (order.argsort(axis=1) >= 0.7 * len(rows))),
    ):
        gains = (treats * effect).mean(axis=0)
        truths |= {("segment_gain", name): gains[inside].mean() for name, inside in groups_of(rows).items()}
        found |= covered(table[table.budget == budget] if budget else table[table.budget.isna()], truths)
    named = (table.query("metric == 'moderator'").ci_low > 0).any()
    return (
        found | jointly(found, "moderator") | ({} if slope else {("moderator", "none is named"): not named})
    )


def correlated(rng):
    """Only `a` changes the effect, and `c` goes with it."""
    rows = draw(rng, 1000).assign(c=lambda rows: 0.7 * rows.a + 0.5**0.5 * rows.c)
    found = itr.run(study_of(rows), Ridge(), metrics=["moderator"], repeats=1, **QUICK).moderators()
    return {("moderator", "no other is named"): not (found.query("feature != 'a'").ci_low > 0).any()}


def leaves(rng, slope):
    tree, rows = {"name": "policy_tree", "bins": 32}, population(20_000, slope=slope)
    result = itr.run(
        study_of(draw(rng, 1000, slope), costs={1: 0.3}, value=1),
        tree,
        test=0.3,
        metrics=["leaf_effect"],
        **QUICK,
    )
    table = result.table().query("metric == 'leaf_effect'").dropna(subset="ci_low")
    truths = [
        rows.effect.mean() if path == "everyone" else rows.query(path).effect.mean() for path in table.group
    ]
    return {("leaf_effect", "all at once"): ((table.ci_low <= truths) & (table.ci_high >= truths)).all()}


SCENARIOS = {
    "readout": readout,
    "equal effects, three arms, weights": partial(readout, slope=0, arms=3, roles={"weights": "weight"}),
    "equal effects, 40 clusters": partial(readout, slope=0, clusters=40, roles={"cluster": "site"}),
    "rare outcome": partial(readout, units=3000, rare=True),
    **{
        f"observational, {each}": partial(observational, target=each)
        for each in ("all", "treated", "overlap")
    },
    "ridge": partial(learned, learner=Ridge(), slope=0.3),
    "ridge, equal effects": partial(learned, learner=Ridge(), slope=0),
    "random tree, equal effects": partial(learned, learner=Tree(), slope=0),
    "policy tree, equal effects": partial(leaves, slope=0),
    "correlated features": correlated,
    "observational, 12 clusters": partial(observational, target="all", clusters=12),
}


def one_study(name, number):
    with warnings.catch_warnings(action="ignore"):
        return SCENARIOS[name](np.random.default_rng([list(SCENARIOS).index(name), number]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--studies", type=int, default=1000)
    asked, path = parser.parse_args(), RESULTS / "helped_coverage.csv"
    for name in asked.scenarios:
        found = pd.DataFrame(
            Parallel(-1)(delayed(one_study)(name, each) for each in range(asked.studies))
        ).astype(float)
        cells = [(name, *cell, own.count(), round(own.mean(), 3)) for cell, own in found.items()]
        table = pd.DataFrame(cells, columns=["scenario", "metric", "cell", "studies", "right"])
        print(
            name,
            table.groupby("metric").right.agg(["min", "mean", "size"]).round(3).to_string(),
            sep="\n",
            flush=True,
        )
        replace_scenario(path, name, table)


if __name__ == "__main__":
    # Workers can find these functions only under the module's real name.
    importlib.import_module("benchmarks.helped.coverage").main()
