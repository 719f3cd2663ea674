"""The effect of one regime against another."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import itrplatform as itr
from benchmarks.regimes.repeat import Straight
from benchmarks.regimes.worlds import chain, with_dropout


@pytest.fixture
def effect_of(cheap):
    return lambda *given, **options: itr.regime_effect(*given, **{"model": Straight()} | cheap | options)


@pytest.mark.parametrize("method", ["doubly_robust", "weighting"])
def test_two_sequences_of_three_stages(effect_of, method):
    simulation, new = chain(30_000, 0, stages=3), chain(500, 1, stages=3)
    effect = effect_of(simulation.study(), [1, 0, 1], [0, 1, 0], method=method)
    assert (
        abs(effect.average.value - simulation.value([1, 0, 1]) + simulation.value([0, 1, 0]))
        < 3 * effect.average.std_error
    )
    true = new.outcomes(later=[0, 1])[1] - new.outcomes(later=[1, 0])[0]
    error = effect.predict(new.frame[["y0", "x"]]) - true
    assert np.sqrt((error**2).mean()) < 0.3 * true.std()


def test_from_a_later_stage_among_those_who_face_it(effect_of, smart, smart_study):
    """Against "a", arm "b" takes y1 from y2, and half of that lasts. Costs and direction play no part."""
    smart = smart.set_axis([f"unit {number}" for number in smart.index])
    effect = effect_of(smart_study(smart), ["b", "a"], ["a", "a", "a"], stage=1, propensity=None)
    rows, poor = effect.held_out(), smart[smart.poor]
    assert rows.index.equals(poor.index)
    assert effect.average.value == pytest.approx(rows.score.mean())
    assert effect.average.std_error == pytest.approx(rows.score.sem(), rel=0.01)
    assert abs(effect.average.value + poor.y1.mean() / 2) < 3 * effect.average.std_error
    assert np.corrcoef(rows.effect, poor.y1)[0, 1] < -0.7
    assert effect.predict(smart).notna().equals(smart.poor.rename("effect"))
    assert effect.variance(smart).notna().equals(smart.poor.rename("variance"))
    free = itr.Study(smart, outcome="y3", design="randomized", stages=[
        each.model_copy(update={"costs": {}}) for each in smart_study(smart).spec.stages
    ])  # fmt: skip
    same = effect_of(free, ["b", "a"], ["a", "a"], stage=1, propensity=None)
    np.testing.assert_allclose(same.held_out().score, rows.score)


@pytest.mark.parametrize("regime", ["dynamic", "static"])
def test_a_learned_regime_has_the_gain_that_run_finds(effect_of, school, cheap, line, regime):
    effect = effect_of(school.study(), {"learner": line, "regime": regime}, ["regular", "regular"])
    table = itr.run(school.study(), [line], regime=regime, repeats=1, tracking=False, **cheap).table()
    gain = table.query("metric == 'gain' and versus == 'regular > regular'")
    assert effect.average.value == pytest.approx(
        gain.estimate.item(), rel=0.02 if regime == "static" else 1e-6
    )
    assert effect.average.std_error == pytest.approx(gain.std_error.item(), rel=0.15)


def test_a_rule_that_learns_noise_shows_no_effect(effect_of):
    overfit = {"learner": {"name": "dr", "model": DecisionTreeRegressor()}}
    effect = effect_of(chain(3_000, 0, effect=0.0).study(), overfit, [0, 0])
    assert abs(effect.held_out().effect.mean()) < 0.2
    assert abs(effect.average.value) < 3 * effect.average.std_error


def test_no_outcome_of_a_fold_reaches_its_effects(effect_of, school, line):
    frame = school.frame.assign(fold=school.frame.index % 5)
    held, noise = frame.fold == 2, np.random.default_rng(0).normal(70, 10, len(frame))
    noisy = frame.assign(
        score_1=frame.score_1.mask(held, noise), score_2=frame.score_2.mask(held, noise[::-1])
    )
    clean, changed = (
        effect_of(
            itr.Study(each, **school.options),
            {"learner": line},
            {"learner": line, "regime": "static"},
            folds="fold",
        )
        .held_out()
        .effect
        for each in (frame, noisy)
    )
    assert (clean == changed).equals(held)


def test_a_saved_policy_against_a_rule_with_dropout(effect_of, school, cheap):
    itr.fit(school.study(), {"name": "dr", "model": "linear"}, **cheap).save("policy")
    today = ["regular", lambda rows: np.where(rows.score_1 > 80, "honours", "regular")]
    effect = effect_of(with_dropout(itr.datasets.honours(10_000, 1), 0), {"policy": "policy"}, today)
    true = school.value(itr.load_policy("policy")) - school.value(today)
    assert abs(effect.average.value - true) < 3 * effect.average.std_error
    assert np.isfinite(effect.matching_loss)


def test_the_matching_loss_prefers_the_better_model():
    study = itr.datasets.pham(6_000).study()
    linear, trees = (
        itr.regime_effect(study, 1, 0, stage=1, model=model, method="weighting")
        for model in ("linear", "lightgbm")
    )
    assert trees.matching_loss < linear.matching_loss


def test_one_decision_and_regimes_that_agree(effect_of):
    trial = itr.datasets.trial(4_000)
    effect = effect_of(trial.study(), 1, 0)
    assert np.corrcoef(effect.held_out().effect, trial.effects()[1])[0, 1] > 0.98
    assert "95% interval" in repr(effect)
    assert "the regimes agree" in repr(effect_of(trial.study(), 1, 1))


@pytest.mark.parametrize(
    ("regime", "options", "message"),
    [
        ("auto", {}, "each of the 2 stages"),
        (["honours"] * 3, {}, "each of the 2 stages"),
        (["honours", "honors"], {}, "honors"),
        ({"lerner": "dr"}, {}, "Did you mean 'learner'"),
        (["honours"] * 2, {"stage": 2}, "no stage 2"),
        (["honours"] * 2, {"modle": "mlp"}, "Did you mean 'model'"),
        (
            ["honours", lambda rows: np.where(rows.class_2 == "regular", "honours", "regular")],
            {},
            "0 units followed",
        ),
    ],
)
def test_mistakes_are_named(school, regime, options, message):
    with pytest.raises(itr.ItrError, match=message):
        itr.regime_effect(school.study(), regime, ["regular"] * 2, **options)


def test_workers_change_nothing(effect_of, school):
    one, two = (effect_of(school.study(), ["honours"] * 2, ["regular"] * 2, n_jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one.held_out(), two.held_out(), check_exact=True)


def test_data_that_contradict_the_design_are_rejected(effect_of):
    study = itr.datasets.trial(confounding=2).study(design="randomized")
    with pytest.raises(itr.ItrError, match="contradict the stated design"):
        effect_of(study, 1, 0, propensity=None)
