"""Each metric against a direct calculation, and each standard error against a resampling."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from itrplatform.evaluation.ranking import _falling_order
from itrplatform.policy.budget import Ladder
from tests.inference.builders import findings, pick, policy, rows_of, simulate


def chance_in_top(score, weights, share):
    above = np.array([weights[score > each].sum() for each in score])
    tied = np.array([weights[score == each].sum() for each in score])
    return np.clip((share * weights.sum() - above) / tied, 0, 1) * (score > -np.inf)


@pytest.mark.parametrize("arms", [2, 3])
@pytest.mark.parametrize("decimals", [None, 0])
@pytest.mark.parametrize("awkward", [False, True])
def test_values_follow_their_definitions(arms, decimals, awkward):
    trial, effects = simulate(120, arms, weighted=awkward, restricted=awkward)
    rule = policy("p", effects, 0.5, decimals=decimals)
    table = findings(trial, rule, budgets=[0.25, 0.95]).table
    gamma, weights, units = trial.gamma, trial.weights, np.arange(120)
    best, score = rule.net[:, 1:].argmax(axis=1) + 1, rule.net[:, 1:].max(axis=1)
    gained, mean = (
        gamma[units, best] - gamma[:, 0],
        lambda values: np.average(values, axis=0, weights=weights),
    )
    ate = mean(gamma - gamma[:, :1]) / mean(trial.allowed)

    def top(share):
        return chance_in_top(score, weights, share)

    def pape(treats):
        return mean(treats * (gained - ate[best]))

    reach = mean(trial.allowed[:, 1])
    expected = {
        ("pav", None): mean(gamma[:, 0] + (score > 0) * gained),
        ("pav", 0.25): mean(gamma[:, 0] + top(0.25) * gained),
        ("pav", 0.95): mean(gamma[:, 0] + (score > 0) * gained),
        ("pape", None): pape(score > 0),
        ("pape", 0.25): pape(top(0.25)),
        ("pape", 0.95): pape(top(0.95)),
    }
    for (metric, budget), value in expected.items():
        assert pick(table, metric, budget).estimate == pytest.approx(value)
    assert pick(table, "ate", arm=1).estimate == pytest.approx(ate[1])
    assert pick(table, "gain", 0.25, arm=1).estimate == pytest.approx(
        mean(top(0.25) * gained) - 0.25 * ate[1]
    )
    assert pick(table, "gain", arm=1).estimate == pytest.approx(mean((score > 0) * gained) - reach * ate[1])
    assert pick(table, "share", 0.25, arm=1).estimate == pytest.approx(mean(top(0.25) * (best == 1)))
    fifth = mean(score > -np.inf) / 5
    second_highest = mean((top(2 * fifth) - top(fifth)) * gained) / fifth
    assert pick(table, "gates", group=4).estimate == pytest.approx(second_highest)

    shares = (np.arange(200) + 0.5) / 200
    tops = [top(share) for share in shares]
    areas = {
        "qini": [pape(each) for each in tops],
        "autoc": [pape(each) / share for each, share in zip(tops, shares, strict=True)],
        "aupec": [mean(each * ((score > 0) * gained - ate[best])) for each in tops],
    }
    for metric, heights in areas.items():
        assert pick(table, metric).estimate == pytest.approx(np.mean(heights), abs=2e-3)


@pytest.mark.parametrize(("arms", "decimals", "awkward"), [(2, None, False), (2, 0, True), (3, None, True)])
def test_standard_errors_match_the_bootstrap(arms, decimals, awkward):
    trial, effects = simulate(2000, arms, weighted=awkward, restricted=awkward, costly=awkward)
    rules = [policy("p", effects, 0.5, decimals=decimals), policy("q", effects, 2, seed=2)]
    metrics = ["ate", "pav", "gain", "pape", "papd", "aupec", "autoc", "gates"]
    options = {"metrics": metrics, "budgets": [0.3, *[{"spend": 120}] * awkward], "curves": False}
    table, rng = findings(trial, *rules, **options).table, np.random.default_rng(0)
    resampled = (rows_of(trial, rules, rng.integers(2000, size=2000)) for _ in range(120))
    estimates = [findings(part, *own, **options).table.estimate for part, own in resampled]
    ratios = table.std_error / np.std(estimates, axis=0, ddof=1)
    assert ratios.between(0.78, 1.28).all()
    assert ratios.mean() == pytest.approx(1, abs=0.06)


def test_a_spend_budget_buys_what_the_deployed_ladder_does_on_average():
    trial, effects = simulate(150, 4, restricted=True, costly=True)
    trial = replace(trial, costs=trial.costs.round(1))
    rule = policy("p", effects, 0.5, decimals=0)
    table = findings(trial, rule, budgets=[{"spend": 40}], population=300).table
    ladder, rng = Ladder.build(rule.net, trial.costs), np.random.default_rng(0)
    arms = np.array([ladder.arms(ladder.within(20, rng.random(150))) for _ in range(300)])
    assert pick(table, "cost", "spend 40").estimate == pytest.approx(40 / 300)
    value = trial.gamma[np.arange(150), arms].mean()
    assert pick(table, "pav", "spend 40").estimate == pytest.approx(value, abs=0.01)
    for arm in range(4):
        assert pick(table, "share", "spend 40", arm=arm).estimate == pytest.approx(
            (arms == arm).mean(), abs=0.01
        )


def test_a_budgets_verdict_is_against_the_best_affordable_random_allocation():
    trial, effects = simulate(500, 3, costly=True)
    trial.gamma[:, 1:] += [0.5, 0.8]
    found = findings(trial, policy("p", effects + np.array([0, 0.5, 0.8])), budgets=[{"spend": 150}])
    best = linprog(-trial.gamma.mean(axis=0), [trial.costs.mean(axis=0)], [0.3], [np.ones(3)], [1])
    assert best.x[1:].all()
    verdict = found.verdict.by_budget[0]
    assert verdict.gain == pytest.approx(pick(found.table, "pav", "spend 150").estimate + best.fun)
    assert "and arm 1 to the rest" in verdict.text


def test_clusters_are_summed_first_and_get_a_t_interval():
    from scipy.stats import t

    trial, effects = simulate(30_000)
    clusters = np.random.default_rng(0).integers(8, size=30_000)
    ate = pick(findings(replace(trial, clusters=clusters), policy("p", effects)).table, "ate")
    scores = trial.gamma[:, 1] - trial.gamma[:, 0]
    sums = np.bincount(clusters, scores - scores.mean())
    assert ate.std_error == pytest.approx(np.sqrt(8 / 7 * sums @ sums) / 30_000, rel=1e-3)
    assert ate.ci_high - ate.estimate >= 0.999 * t.ppf(0.975, 7) * ate.std_error


def test_many_rows_give_the_plain_standard_error_and_know_the_same_rule():
    trial, effects = simulate(120_000)
    trial.gamma[:] += 1e6
    table = findings(trial, policy("all", np.abs(effects)), metrics=["gain"], curves=False).table
    scores = trial.gamma[:, 1] - trial.gamma[:, 0]
    assert pick(table, "gain", arm=0).std_error == pytest.approx(scores.std(ddof=1) / 120_000**0.5)
    assert pick(table, "gain", arm=1).estimate == 0
    assert np.isnan(pick(table, "gain", arm=1).std_error)


NEIGHBOURS = st.sampled_from(
    [1.0, np.nextafter(1.0, 2), np.nextafter(1.0, 0), 0.0, -0.0, 5e-324, -np.inf, -1.0]
)


@given(st.lists(NEIGHBOURS | st.floats(allow_nan=False), min_size=1, max_size=60))
def test_the_fast_sort_is_exact(scores):
    scores = np.array(scores)
    order, starts = _falling_order(scores)
    assert sorted(order) == list(range(len(scores)))
    np.testing.assert_array_equal(scores[order], np.sort(scores)[::-1])
    sizes = np.ones(len(scores)) if starts is None else np.diff(starts)
    np.testing.assert_array_equal(sizes, np.unique(scores, return_counts=True)[1][::-1])
