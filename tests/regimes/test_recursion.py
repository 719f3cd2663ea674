"""The recursion against a slow calculation that follows the formula, and against known truths."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from benchmarks.coverage.parts import Line
from benchmarks.regimes import coverage, efficiency, robustness
from benchmarks.regimes.worlds import with_dropout

ARMS, CHANCES, WORTH = ["a", "b", "c"], np.array([0.4, 0.3, 0.3]), -2.0


def least_squares(x, y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(x)), x]), y)[0]


class Exact(itr.Model):
    def fit(self, examples, seed):
        return Filled(least_squares(filled(examples.features.values), examples.target))


class Filled:
    def __init__(self, coefficients):
        self.coefficients = coefficients

    def predict(self, values):
        return Line(self.coefficients).predict(filled(values))


def filled(values):
    return np.nan_to_num(values, nan=-1)


def slow_values(frame, sources, decide, weighting=False):
    """V_0 of every unit. `sources(fold)` lists the sets of folds whose models are averaged to predict it."""
    n, fold = len(frame), frame.fold.to_numpy()
    arms = [frame[f"w{t}"].map({"a": 0, "b": 1, "c": 2, "carry on": -1}).to_numpy() for t in range(3)]
    costs = [np.tile([0, 0.1, 0], (n, 1)), np.tile([0, 0, 0.5], (n, 1)), np.outer(frame.price, [0, 0, 1])]
    value = WORTH * frame.y3.to_numpy()
    mean = value.mean()
    for t in (2, 1, 0):
        history = np.column_stack([*(frame[f"y{s}"] for s in range(t + 1)), *arms[:t]])
        q = np.full((n, 3), mean)
        for own, arm in () if weighting else product(range(4), range(3)):
            seen = [np.isin(fold, list(folds)) & (arms[t] == arm) for folds in sources(own)]
            fits = [Line(least_squares(history[rows], value[rows])) for rows in seen]
            q[fold == own, arm] = np.mean([fit.predict(history[fold == own]) for fit in fits], axis=0)
        gamma = q + (arms[t][:, None] == np.arange(3)) * (value[:, None] - q) / CHANCES
        choice = decide(t, history, gamma, costs[t], arms[t] >= 0)
        value = np.array([value[i] if arms[t][i] < 0 else (gamma - costs[t])[i, choice[i]] for i in range(n)])
    return value


def estimate(result, metric, **where):
    table = result.table().query("metric == @metric")
    (row,) = table[np.all([table[key] == value for key, value in where.items()], axis=0)].itertuples()
    return row


@pytest.mark.parametrize("method", ["doubly_robust", "weighting"])
def test_a_fixed_regime_equals_the_slow_calculation(smart, smart_study, method):
    smart["second"] = np.where(smart.y1 > 0.5, "b", "c")
    rule = ["b", "second", lambda rows: np.where(rows.y2 > 0, "c", "a")]
    result = itr.evaluate(
        smart_study(smart),
        rules={"r": rule},
        folds="fold",
        outcome_model=Exact(),
        method=method,
        tracking=False,
    )
    chosen = [np.ones(len(smart), int), np.where(smart.y1 > 0.5, 1, 2), np.where(smart.y2 > 0, 2, 0)]

    def slow(choices):
        return slow_values(
            smart, lambda own: [{0, 1, 2, 3} - {own}], lambda t, *_: choices[t], method == "weighting"
        )

    values, pav = slow(chosen), estimate(result, "pav", policy="r")
    assert pav.estimate == pytest.approx(-values.mean())
    assert pav.std_error == pytest.approx(values.std(ddof=1) / np.sqrt(len(values)))
    gain = values - slow([np.full(len(smart), arm) for arm in (2, 0, 1)])
    assert estimate(result, "gain", versus="c > a > b").estimate == pytest.approx(gain.mean())
    assert (result.table().metric == "gain").sum() == 27


def test_a_learned_regime_equals_slow_backward_induction(smart, smart_study):
    learner = {"name": "dr", "model": Exact()}
    result = itr.run(smart_study(smart), [learner], folds="fold", outcome_model=Exact(), tracking=False)
    values = np.empty(len(smart))
    for test in range(4):
        trains, held = {0, 1, 2, 3} - {test}, (smart.fold == test).to_numpy()

        def decide(t, history, gamma, costs, eligible, held=held):
            rows = eligible & ~held
            effects = Line(least_squares(history[rows], (gamma - gamma[:, :1])[rows])).predict(history)
            choice = (effects - costs).argmax(axis=1)
            found = result.held_out(stage=t).arm
            assert found[held & eligible].tolist() == [ARMS[arm] for arm in choice[held & eligible]]
            assert found[~eligible].isna().all()
            return choice

        def sources(own, trains=trains):
            return [trains - {other} for other in ([own] if own in trains else trains)]

        values[held] = slow_values(smart, sources, decide)[held]
    assert estimate(result, "pav", policy="dr").estimate == pytest.approx(-values.mean())


def test_the_cost_of_a_regime_counts_only_the_stages_that_a_unit_faces(smart, smart_study):
    rules = {"r": ["b", "c", "c"]}
    result = itr.evaluate(smart_study(smart), rules=rules, outcome_model=Exact(), tracking=False)
    cost, poor = estimate(result, "cost", policy="r"), smart.poor[smart.w0 == "b"].mean()
    assert cost.ci_low < 0.1 + 0.5 * poor + 0.5 < cost.ci_high


def test_minimizing_is_maximizing_the_negative(school, cheap, line):
    low = itr.Study(school.frame.assign(score_2=-school.frame.score_2), **school.options, minimize=True)
    up, down = (
        itr.run(study, [line], regime="both", tracking=False, **cheap) for study in (school.study(), low)
    )
    sign = np.where(up.table().metric.isin(["pav", "arm_mean"]), -1, 1)
    np.testing.assert_allclose(sign * down.table().estimate, up.table().estimate)
    for name, stage in product(up.policies, (0, 1)):
        effects = [each.policy(name).effects(school.frame, stage=stage) for each in (up, down)]
        np.testing.assert_allclose(effects[0], -effects[1])


def test_row_order_changes_nothing(school, cheap, line):
    options = school.options | {"id": None}
    frames = (school.frame, school.frame.sample(frac=1, random_state=0))
    first, second = (itr.run(itr.Study(each, **options), [line], tracking=False, **cheap) for each in frames)
    pd.testing.assert_frame_equal(first.table(), second.table())


@pytest.mark.parametrize("method", ["doubly_robust", "weighting"])
def test_dropout_after_a_low_score_is_weighted_for(cheap, method):
    school = itr.datasets.honours(30_000)
    study, rules = with_dropout(school, 0), {"r": ["honours", "honours"]}
    pav = estimate(
        itr.evaluate(study, rules=rules, method=method, tracking=False, **cheap), "pav", policy="r"
    )
    assert abs(pav.estimate - school.value("honours")) < 3 * pav.std_error
    stayed = itr.Study(study.frame.dropna(), **school.options)
    naive = estimate(itr.evaluate(stayed, rules=rules, tracking=False, **cheap), "pav", policy="r")
    assert naive.estimate - school.value("honours") > 8 * naive.std_error


def test_the_model_of_dropout_may_be_wrong(cheap):
    """Pupils leave after a middling score, which no logistic curve describes."""
    school = itr.datasets.honours(30_000)
    frame, draws = school.frame, np.random.default_rng(1).random(30_000)
    left = draws < np.where(frame.score_1.between(68, 80), 0.8, 0.05)
    frame = frame.assign(class_2=frame.class_2.mask(left), score_2=frame.score_2.mask(left))
    study, rules = itr.Study(frame, **school.options, missing="weight"), {"r": ["regular", "regular"]}
    robust, weighted = (
        estimate(itr.evaluate(study, rules=rules, method=method, tracking=False, **cheap), "pav", policy="r")
        for method in ("doubly_robust", "weighting")
    )
    assert abs(robust.estimate - school.value("regular")) < 3 * robust.std_error
    assert abs(weighted.estimate - school.value("regular")) > 3 * weighted.std_error


def test_only_the_eligible_can_miss_a_second_decision():
    """Half of the non-responders leave, so the responders are over-represented among those who stay."""
    rng, n = np.random.default_rng(0), 8_000
    frame = pd.DataFrame(
        {"w0": rng.integers(2, size=n), "w1": rng.integers(2, size=n), "again": rng.random(n) < 0.5}
    )
    left = frame.again & (rng.random(n) < 0.5)
    frame = frame.assign(
        w1=frame.w1.where(frame.again & ~left), y=(3 * ~frame.again + rng.normal(size=n)).mask(left)
    )
    stages = [
        itr.Stage(treatment="w0", control=0, features=[]),
        itr.Stage(treatment="w1", control=0, features=[], eligible="again"),
    ]
    study = itr.Study(frame, stages=stages, outcome="y", design="randomized", missing="weight")
    pav = estimate(
        itr.evaluate(study, rules={"r": [1, 1]}, outcome_model="linear", tracking=False), "pav", policy="r"
    )
    assert pav.ci_low < 1.5 < pav.ci_high < 1.7


def test_dropout_with_one_decision(cheap):
    trial = itr.datasets.trial(20_000)
    frame = trial.frame
    left = np.random.default_rng(1).random(len(frame)) < 1 / (1 + np.exp(1 - frame.x1))
    study = itr.Study(frame.assign(y=frame.y.mask(left)), **trial.options, missing="weight")
    result = itr.evaluate(study, rules={"all": 1}, outcome_model=robustness.Blind(), tracking=False)
    ate = estimate(result, "ate", arm=1)
    assert ate.ci_low < 0.2 < ate.ci_high
    assert frame[~left].groupby("treated").y.mean().diff().iloc[1] < 0.05


@pytest.mark.parametrize(
    ("missing", "message"), [(None, "class_2.* is missing in .*eligible.*weight"), ("drop", "weight")]
)
def test_dropout_is_never_passed_over(school, missing, message):
    with pytest.raises(itr.ItrError, match=message):
        itr.Study(with_dropout(school, 0).frame, **school.options, missing=missing)


def test_leavers_are_told_apart_however_missing_is_spelt(school):
    study = with_dropout(school, 0)
    text = study.frame.astype({"score_1": str}).fillna({"score_1": "NA", "class_2": ""})
    seen = itr.Study(text, **school.options, missing="weight").sample.stages[1].history_seen
    assert (
        seen.tolist() == study.sample.stages[1].history_seen.tolist() == study.frame.score_1.notna().tolist()
    )


def test_a_single_leaver_is_no_obstacle(school, line):
    frame = school.frame.copy()
    frame.loc[0, ["class_2", "score_2"]] = np.nan
    study = itr.Study(frame, **school.options, missing="weight")
    result = itr.run(study, [line], outcome_model="linear", propensity="logistic", tracking=False)
    assert result.table().estimate.notna().all()


def test_one_kind_of_model_may_be_wrong():
    table = robustness.biases(stages=2, count=8)
    assert (table.bias.abs() < 4 * table.bias_error).tolist() == [True, True, True, False]


def test_the_recursion_varies_less_than_weighting(school, cheap):
    assert efficiency.variances(count=5).over_plain.max() < 0.5
    rules = {"r": coverage.when_above_average(school.world)}
    robust, centred = (
        estimate(
            itr.evaluate(school.study(), rules=rules, method=method, tracking=False, **cheap),
            "pav",
            policy="r",
        )
        for method in ("doubly_robust", "weighting")
    )
    assert robust.std_error < 0.9 * centred.std_error


def test_the_first_step_that_pays_only_later_is_found(cheap, line):
    induction, greedy = efficiency.foresight(0, learner=line, **cheap)
    assert induction["found"] > 0.8 > 0.05 > greedy["found"]
    assert induction["value"] > induction["best_value"] - 0.3 > greedy["value"] + 0.7


def test_intervals_cover():
    rows = pd.DataFrame(coverage.coverage(*coverage.SCENARIOS["honours, 2 stages"], count=10))
    assert len(rows) == 7
    assert rows.coverage.mean() > 0.85
