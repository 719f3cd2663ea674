import numpy as np
import pandas as pd
import pytest
from scipy.stats import t

import itrplatform as itr
from tests.defaults.trials import LINEAR, QUICK
from tests.helped.studies import customers, rows_of, study


def observe(rows, job=itr.evaluate, *learner, roles=None, **options):
    observed = study(rows, design="observational", **roles or {})
    return job(observed, *learner, **{"propensity": "logistic"} | QUICK | options)


def nuisances(rows):
    scores = observe(rows).scores()
    residual = rows.y - np.where(rows.arm, scores.expected_1, scores.expected_0)
    return scores, scores.probability_1, residual


def test_the_effect_on_the_treated_equals_its_formula():
    scores, chance, residual = nuisances(rows := customers(confounded=True))
    each = rows.arm * (rows.y - scores.expected_0) - (1 - rows.arm) * chance / (1 - chance) * residual
    effect = each.sum() / rows.arm.sum()
    result = observe(rows, roles={"target": "treated"})
    found = rows_of(result, "ate").iloc[0]
    assert found.estimate == pytest.approx(effect, rel=1e-4)
    assert found.std_error == pytest.approx((each - effect * rows.arm).sem() / rows.arm.mean(), rel=1e-3)
    assert "among the treated" in result.verdict.text
    assert result.about["population"] == rows.arm.sum()


def test_the_effect_in_the_overlap_is_a_regression_of_residuals():
    scores, chance, _ = nuisances(rows := customers(confounded=True))
    treatment, outcome = (
        rows.arm - chance,
        rows.y - chance * scores.expected_1 - (1 - chance) * scores.expected_0,
    )
    slope = treatment @ outcome / (treatment @ treatment)
    found = rows_of(observe(rows, roles={"target": "overlap"}), "ate").iloc[0]
    assert found.estimate == pytest.approx(slope, rel=1e-3)
    assert found.std_error == pytest.approx(
        (treatment * (outcome - slope * treatment)).sem() / np.mean(treatment**2), rel=1e-2
    )


@pytest.mark.parametrize(("target", "never", "always"), [("all", 0, 0), ("treated", 1, 0), ("overlap", 1, 1)])
def test_each_target_needs_only_its_own_overlap(target, never, always):
    rows = customers(5000, confounded=True, slope=0)
    for answered, arm in ((never, 0), (always, 1)):
        forced = rows.assign(arm=rows.arm.mask(rows.channel == "phone", arm))
        result = observe(forced.assign(y=rows.y + 0.3 * (forced.arm - rows.arm)), roles={"target": target})
        assert result.verdict.withheld == (not answered)
        assert not answered or rows_of(result, "ate").estimate.item() == pytest.approx(0.3, abs=0.12)


def test_with_three_arms_the_targets_recover_their_truths():
    rows, rng = customers(12_000), np.random.default_rng(0)
    chances = np.exp(np.outer(rows.x, [0, 0.8, 0.4]))
    chances /= chances.sum(axis=1, keepdims=True)
    rows["arm"] = (rng.random((len(rows), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    rows["y"] = rows.x * (1 + (rows.arm > 0)) + rng.normal(size=len(rows))
    for target, density in (("treated", 1 - chances[:, 0]), ("overlap", 1 / (1 / chances).sum(axis=1))):
        found = rows_of(observe(rows, roles={"target": target}), "ate")
        assert (abs(found.estimate - np.average(rows.x, weights=density)) < 3 * found.std_error).all()


def test_a_budget_among_the_treated_ships_as_it_was_judged():
    rows = customers(4000, confounded=True)
    result = observe(rows, itr.run, LINEAR, roles={"target": "treated"}, budgets=0.3, repeats=1, metrics=[])
    assert result.policy().assign(rows[rows.arm == 1]).mean() == pytest.approx(0.3, abs=0.02)


def test_trial_has_no_sensitivity():
    with pytest.raises(itr.ItrError, match="observational"):
        itr.evaluate(study(customers()), **QUICK).sensitivity()


def test_the_bounds_equal_a_direct_calculation(tmp_path):
    scores, chance, residual = nuisances(rows := customers(confounded=True))
    observe(rows, rules={"high": (rows.x > -0.5).astype(int)}).save(tmp_path / "result")
    result = itr.load_result(tmp_path / "result")
    found, effect = result.sensitivity(0.04, 0.02), scores.score_1 - scores.score_0
    balancing = rows.arm / chance - (1 - rows.arm) / (1 - chance)
    for row, moved in zip(
        found.itertuples(), (1 + 0 * rows.x, 1.0 * (rows.x > -0.5), -1.0 * (rows.x <= -0.5)), strict=False
    ):
        noise, weights = residual**2, moved**2 * (2 / chance / (1 - chance) - balancing**2)
        scale, factor = np.sqrt(noise.mean() * weights.mean()), np.sqrt(0.04 * 0.02 / 0.98)
        influence = moved * effect - factor * (noise * weights.mean() + weights * noise.mean()) / (2 * scale)
        assert row.low == pytest.approx(np.mean(moved * effect) - factor * scale)
        degrees = 2 / ((moved * effect).kurt() + 2) * len(rows)  # Satterthwaite's
        assert row.low - row.ci_low == pytest.approx(t.ppf(0.95, degrees) * influence.sem(), rel=1e-3)
        assert result.sensitivity(row.robustness, row.robustness).low[row.Index] == pytest.approx(0, abs=1e-6)
    assert f"explained {found.robustness[0]:.1%} of what is left" in result.verdict.text
    assert "'z'" in result.verdict.text
    assert result.plot.sensitivity().get_legend().get_texts()[-1].get_text() == "Measured: z"


def test_a_hidden_confounder_like_a_measured_one_biases_by_about_the_bound():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=["seen", "hidden"])
    rows["arm"] = (rng.logistic(size=len(rows)) < 0.5 * (rows.seen + rows.hidden)).astype(int)
    rows["y"] = 0.4 * (rows.seen + rows.hidden) + rng.normal(size=len(rows))
    found = observe(rows, roles={"features": ["seen"]}).sensitivity().iloc[0]
    assert found.estimate > 0.15
    assert found.low == pytest.approx(0, abs=0.04)


def test_a_segment_with_nobody_treated_is_left_out_among_the_treated():
    rows = customers(confounded=True).assign(arm=lambda rows: rows.arm * (rows.x > -1))
    result = observe(rows, roles={"target": "treated"}, scores=["x"], segments={"x": [-1, 0]})
    for metric in ("segment_effect", "segment_gain"):
        assert list(rows_of(result, metric).index) == ["-1<=x<0", "x>=0"]
    assert str(result).startswith("Give everyone arm 1, among the treated.")


def test_with_no_confounder_the_bounds_are_those_of_the_estimate_even_with_few_clusters():
    rows = customers(confounded=True).assign(site=lambda rows: rows.index % 10)
    bounds = observe(rows, roles={"cluster": "site"}).sensitivity(0, 0).iloc[0]
    effect = rows_of(observe(rows, roles={"cluster": "site"}, confidence=0.9), "ate").iloc[0]
    assert (bounds.ci_low, bounds.ci_high) == pytest.approx((effect.ci_low, effect.ci_high))
