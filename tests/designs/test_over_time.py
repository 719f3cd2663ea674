"""Traffic ramps and bandits."""

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from itrplatform.cli import main
from itrplatform.study.periods import find_periods
from tests.designs.studies import evaluate, near, row, run


def test_a_ramp_inflates_the_effect_unless_time_is_named():
    ramp = itr.datasets.ramp(20_000)
    assert near(row(evaluate(ramp.study()), "ate"), 0.2)
    assert row(evaluate(ramp.study(time=None)), "ate").estimate > 0.4


def test_dates_serve_as_numbers_do():
    ramp = itr.datasets.ramp()
    dates = (pd.Timestamp("2026-03-01") + pd.to_timedelta(ramp.frame.day, "D")).dt.strftime("%Y-%m-%d")
    dated, numbered = (
        row(evaluate(itr.Study(ramp.frame.assign(day=each), **ramp.options)), "ate")
        for each in (dates, ramp.frame.day)
    )
    assert dated.estimate == pytest.approx(numbered.estimate, abs=0.2 * numbered.std_error)


def test_the_changes_are_found_and_a_steady_split_has_few():
    rows, rng = itr.datasets.ramp(20_000).frame, np.random.default_rng(0)
    day, arm = rows.day.to_numpy(), rows.treated.to_numpy()
    assert rows.day.groupby(find_periods(day, arm, 2, None)).min().tolist() == [1, 8, 15]
    assert sum(find_periods(day, rng.permutation(arm), 2, None) is not None for _ in range(100)) <= 5


def test_init_drafts_time_from_a_date_column(capsys):
    rows = itr.datasets.ramp(500).frame
    rows.assign(assigned_at=pd.Timestamp("2026-03-01") + pd.to_timedelta(rows.pop("day"), "D")).to_csv(
        "ramp.csv", index=False
    )
    with pytest.raises(SystemExit, match="0"):
        main(["init", "ramp.csv"])
    assert "\ntime: assigned_at" in capsys.readouterr().out


@pytest.mark.parametrize("probabilities", ["probability", {0: "probability_0", 1: "probability_1"}])
def test_a_bandits_logs_give_the_values_of_rules(probabilities):
    bandit = itr.datasets.bandit(6_000)
    rules = {"by x1": lambda rows: 1 * (rows.x1 > 0), "coin": {0: 0.7, 1: 0.3}}
    result = evaluate(bandit.study(probabilities=probabilities), rules=rules, baselines={"logged": "treated"})
    assert near(row(result, "pav", policy="by x1"), bandit.value(rules["by x1"]))
    assert near(row(result, "pav", policy="coin"), 1.06)
    assert bandit.frame.y[:100].mean() < row(result, "pav", policy="logged").estimate < bandit.frame.y.mean()
    assert near(row(result, "gain", policy="coin", versus="logged"), 1.06 - bandit.frame.y.mean())


def test_a_stochastic_rule_is_worth_the_mix_of_its_arms():
    trial = itr.datasets.trial(1_000)
    by_row = pd.DataFrame({1: 0.25, 0: 0.75}, trial.frame.index)
    result = evaluate(trial.study(), rules={"mix": {0: 0.75, 1: 0.25}, "by row": by_row, "none": 0, "all": 1})
    mix, by_row, none, everyone = (
        row(result, "pav", policy=name).estimate for name in ("mix", "by row", "none", "all")
    )
    assert mix == pytest.approx(0.75 * none + 0.25 * everyone) == by_row


def test_a_bandits_rule_learns_only_from_the_past():
    bandit = itr.datasets.bandit(2_000, effect=0)
    late = bandit.frame.batch >= 9
    clean, changed = (
        run(itr.Study(bandit.frame.assign(y=y), **bandit.options)).held_out("dr").reindex(bandit.frame.index)
        for y in (bandit.frame.y, bandit.frame.y.mask(late, 9 * bandit.frame.x3))
    )
    assert clean[~late].fold.notna().any()
    pd.testing.assert_frame_equal(changed[~late], clean[~late])
    assert not changed.equals(clean)


def logs_of(chance, outcome):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"batch": np.arange(6_000) // 200, "x": rng.normal(size=6_000)}).assign(p=chance)
    rows["arm"] = 1 * (rng.random(6_000) < rows.p)
    roles = {"treatment": "arm", "control": 0, "outcome": "y", "features": ["x"], "probabilities": {1: "p"}}
    return itr.Study(
        rows.assign(y=outcome(rows) + rng.normal(size=6_000)), design="adaptive", time="batch", **roles
    )


def test_a_trend_is_no_gain_over_the_bandit():
    logs = logs_of(lambda rows: np.maximum(0.5 * 0.85**rows.batch, 0.02), lambda rows: -rows.batch / 15)
    result = evaluate(logs, rules={"by x": lambda rows: 1 * (rows.x > 0)}, baselines={"bandit": "arm"})
    assert near(row(result, "gain", policy="by x", versus="bandit"), 0)
    assert near(row(result, "gain", policy="bandit", arm=0), 0)


def test_harm_where_a_bandit_stopped_exploring_is_not_guessed_away():
    logs = logs_of(
        lambda rows: np.where((rows.batch > 0) & (rows.x > 1.2), 0, 0.5),
        lambda rows: rows.arm * np.where(rows.x > 1.2, -4, 0.4),
    )
    result = evaluate(logs)
    assert near(row(result, "ate"), 0.4 - 4.4 * 0.115)
    assert result.verdict.action != "one_arm"
