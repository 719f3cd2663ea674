"""Matching loss, kernel variance and regime gain, against brute force and known truths."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import itrplatform as itr
from benchmarks.regimes.matching import scores_of
from itrplatform.evaluation.matching import Matcher


def brute_pairs(points, first, second, folds=0):
    standard = ((points - points.mean()) / points.std(ddof=0)).to_numpy()
    distances, folds = cdist(standard, standard), np.broadcast_to(folds, len(points))
    distances[(folds[:, None] != folds) | ~np.asarray(second) | np.eye(len(points), dtype=bool)] = np.inf
    return np.flatnonzero(first), distances[np.asarray(first)].argmin(axis=1)


def brute_errors(outcome, effect, drawn, partner):
    outcome, effect = np.asarray(outcome), np.asarray(effect)
    return outcome[drawn] - outcome[partner] - (effect[drawn] + effect[partner]) / 2


def losses(result):
    return result.table().query("metric == 'matching_loss'")


def numbers(values):
    values = np.asarray(values, float).reshape(len(values), -1)
    return itr.Features(values, tuple(itr.Column(name=str(at)) for at in range(values.shape[1])))


@pytest.mark.parametrize("features", [3, 20])
def test_the_loss_equals_brute_force(cheap, features):
    trial = itr.datasets.trial(600, features=features)
    frame, names = trial.frame.assign(x1=trial.frame.x1 * 100, guess=trial.frame.x1), trial.world.features
    study = itr.Study(frame, **trial.options | {"features": names[:2], "confounders": names[2:]})
    result = itr.evaluate(study, scores=["guess"], metrics=["matching_loss"], tracking=False, **cheap)
    pairs = brute_pairs(frame[list(names)], frame.treated == 1, frame.treated == 0)
    assert losses(result).estimate.item() == pytest.approx(
        np.sqrt(np.mean(brute_errors(frame.y, frame.guess, *pairs) ** 2))
    )


def test_an_earlier_stage_pairs_the_followers_of_the_later_rule_within_folds(line):
    pham = itr.datasets.pham(1_000)
    frame, (first, second) = pham.frame, pham.options["stages"]
    frame["p"] = np.where(frame.y1 > 0, 0.45, 0.55)
    study = pham.study(stages=[first, second | {"probabilities": {1: "p"}}])
    result = itr.run(study, [line], repeats=1, outcome_model="linear", tracking=False)
    start, later = result.held_out(stage=0), result.held_out(stage=1)
    weight = ((later.arm == frame.w1) / np.where(frame.w1, frame.p, 1 - frame.p)).to_numpy()
    sides = [(frame.w0 == arm) & (weight > 0) for arm in (1, 0)]
    drawn, partner = brute_pairs(frame[first["features"]], *sides, start.fold)
    squares = brute_errors(frame.y2, start.score, drawn, partner) ** 2
    expected = np.sqrt(np.average(squares, weights=weight[drawn] * weight[partner]))
    assert losses(result).query("stage == 0").estimate.item() == pytest.approx(expected)


def test_the_loss_ranks_models_on_validation_data(cheap):
    validation = itr.datasets.pham(5_000, stages=1)
    true = validation.effects()[1]
    scores = {"true": true, "halved": (true + 1) / 2, "constant": true * 0 + 1, "reversed": 2 - true}
    result = itr.evaluate(
        validation.study(), scores=scores, metrics=["matching_loss"], tracking=False, **cheap
    )
    assert losses(result).estimate.is_monotonic_increasing


def test_an_assignment_has_no_loss(cheap):
    study = itr.datasets.trial(200).study()
    result = itr.evaluate(study, rules={"all": 1}, metrics=["matching_loss"], tracking=False, **cheap)
    assert "needs predicted effects" in result.findings.left_out[0]


def test_ties_are_broken_evenly_and_by_the_seed():
    """The drawn units stand at 0; two candidates at -1, one at 1 and one farther off."""
    arm, features = (
        np.r_[np.zeros(4, int), np.ones(4_000, int)],
        numbers(np.r_[-1, -1, 1, 2, np.zeros(4_000)]),
    )
    first, again, other = (
        Matcher(scores_of(features, arm, seed=seed), 0).between(1, 0).partner for seed in (0, 0, 1)
    )
    np.testing.assert_allclose(np.bincount(first) / 4_000, [0.25, 0.25, 0.5], atol=0.03)
    assert (first == again).all()
    assert (first != other).any()


def test_draws_follow_the_weights():
    arm, followed = np.arange(4_000) % 2, np.where(np.arange(4_000) < 2_000, 1.0, 3.0)
    pairs = Matcher(scores_of(numbers(np.arange(4_000)), arm, followed=followed), 0, draws=400).between(1, 0)
    assert len(pairs.drawn) == 400
    assert (pairs.drawn >= 2_000).mean() == pytest.approx(0.75, abs=0.01)
    assert (abs(pairs.drawn - pairs.partner) == 1).all()


def test_a_unit_that_follows_both_regimes_is_not_its_own_partner():
    values, everyone = np.array([0, 0, 1, 5, 6.5, 6.5, 6.5]), np.ones(7)
    pairs = Matcher(scores_of(numbers(values), np.ones(7, int)), 0).pair(everyone, everyone)
    assert (pairs.drawn != pairs.partner).all()
    assert values[pairs.partner].tolist() == [0, 0, 0, 6.5, 6.5, 6.5, 6.5]


def test_categories_have_no_order_and_missing_values_match_each_other():
    columns = (itr.Column(name="kind", kind="category", levels=("a", "b", "c")), itr.Column(name="x"))
    values = np.array([[0, 0], [1, np.nan], [1, 3], [2, 0], [1, 1], [1, np.nan], [1, 9.0]])
    arm = np.array([1, 1, 0, 0, 0, 0, 0])
    assert Matcher(scores_of(itr.Features(values, columns), arm), 0).between(1, 0).partner.tolist() == [3, 5]


@pytest.fixture
def noisy(cheap):
    """The noise's standard deviation is 1 where x1 is low, and 2 where it is high."""

    def build(n, features):
        trial = itr.datasets.trial(n, features=features)
        frame, mean = trial.frame, trial.outcomes().to_numpy()[np.arange(n), trial.frame.treated]
        frame = frame.assign(
            y=mean + (frame.y - mean) * np.where(frame.x1 > 0, 2, 1), true=trial.effects()[1]
        )
        return frame, itr.evaluate(
            itr.Study(frame, **trial.options), scores=["true"], tracking=False, **cheap
        )

    return build


@pytest.mark.parametrize(
    ("bandwidth", "inverse"),
    [
        (0.5, np.eye(3) * 2),
        ({"x1": 0.25, "x3": 1}, np.diag([4, 0, 1])),
        ([[1, 0.5, 0], [0, 1, 0], [0, 0, 2]], np.array([[1, -0.5, 0], [0, 1, 0], [0, 0, 0.5]])),
    ],
)
def test_the_kernel_variance_equals_brute_force(noisy, bandwidth, inverse):
    frame, result = noisy(500, 3)
    x, new = frame[["x1", "x2", "x3"]], itr.datasets.trial(5, 1).frame.set_axis(list("abcde"))
    drawn, partner = brute_pairs(x, frame.treated == 1, frame.treated == 0)
    squares, midpoints = (
        brute_errors(frame.y, frame.true, drawn, partner) ** 2,
        (x.values[drawn] + x.values[partner]) / 2,
    )
    found = result.effect_variance(new, bandwidth=bandwidth)[1]
    for label, point in new[x.columns].iterrows():
        offsets = (midpoints - point.values) / x.std(ddof=0).values @ inverse.T
        assert found[label] == pytest.approx(
            np.average(squares, weights=np.exp(-(offsets**2).sum(axis=1) / 2))
        )


def test_the_default_bandwidth_finds_the_one_feature_of_ten_that_matters(noisy):
    frame, result = noisy(8_000, 10)
    new = frame[frame.x1.abs() > 0.7].head(300)
    true = np.where(new.x1 > 0, 8, 2)

    def error(**options):
        return np.abs(result.effect_variance(new, **options)[1] / true - 1).mean()

    assert error() < 0.25
    assert error() < error(bandwidth=4_000 ** (-1 / 14)) / 1.5  # Scott's rule
    assert np.isfinite(result.effect_variance(new.assign(x1=1e4))).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bandwidth": 0}, "above 0"),
        ({"bandwidth": {"x9": 1}}, "Unknown feature"),
        ({"bandwidth": "wide"}, "invertible matrix"),
        ({"bandwidth": np.zeros((3, 3))}, "invertible matrix"),
        ({"draws": 0}, "number of pairs"),
        ({"stage": 1}, "no stage 1"),
    ],
)
def test_mistakes_are_named(noisy, options, message):
    frame, result = noisy(100, 3)
    with pytest.raises(itr.ItrError, match=message):
        result.effect_variance(frame, **options)


def test_the_variance_needs_the_rows_and_knows_who_is_eligible(smart, smart_study, line):
    result = itr.run(smart_study(smart), [line], outcome_model=line["model"], tracking=False)
    variance = result.effect_variance(smart, stage=1)
    assert variance.columns.tolist() == ["b", "c"]
    assert variance.b.notna().equals(smart.poor)
    result.policies.clear()
    result.save("with", rows=True)
    result.save("without")
    last = itr.load_result("with").effect_variance(smart, stage=2)
    assert last.mean(axis=None) == pytest.approx(2, rel=0.25)
    with pytest.raises(itr.ItrError, match="row-level"):
        itr.load_result("without").effect_variance(smart)


def gains(result):
    return result.table().query("metric == 'regime_gain'").set_index("group")


def test_the_regime_gain_of_one_decision_is_a_mean_over_those_treated_otherwise(cheap):
    trial = itr.datasets.trial(4_000, effect=0.5)
    true = trial.effects()[1]
    found = gains(
        itr.evaluate(trial.study(), scores={"s": true}, metrics=["regime_gain"], tracking=False, **cheap)
    )
    assert found.versus.tolist() == [1, 1]
    assert found.estimate["plug_in"] == pytest.approx(-true[true <= 0].mean())
    assert found.ci_low["held_out"] < found.estimate["plug_in"] < found.ci_high["held_out"]


def test_the_regime_gain_counts_who_would_depart_from_the_best_sequence(cheap):
    school = itr.datasets.honours(20_000)
    rule = ["regular", lambda rows: np.where(rows.score_1 > 75, "honours", "regular")]
    found = gains(itr.evaluate(school.study(), rules={"r": rule}, tracking=False, **cheap)).loc["held_out"]
    # The first score of everyone under "regular": its mean, and noise with a standard deviation of 7.
    scores = itr.datasets.honours(200_000, years=1).outcomes().regular + np.random.default_rng(0).normal(
        0, 7, 200_000
    )
    true = (school.value(rule) - school.value("regular")) / (scores > 75).mean()
    assert found.versus == "regular > regular"
    assert abs(found.estimate - true) < 3 * found.std_error < 1.5


@pytest.mark.parametrize("method", ["doubly_robust", "weighting"])
def test_a_good_model_predicts_about_the_gain_that_is_found(cheap, line, method):
    first, second = itr.datasets.honours(1).options["stages"]
    study = itr.datasets.honours(15_000).study(stages=[first, second | {"costs": {"honours": 4}}], value=2)
    found = gains(itr.run(study, [line], method=method, tracking=False, **cheap)).estimate
    assert found["plug_in"] == pytest.approx(found["held_out"], rel=0.25)


def test_a_policy_that_is_the_best_sequence_has_no_regime_gain(school, cheap):
    result = itr.evaluate(school.study(), rules={"r": ["regular", "regular"]}, tracking=False, **cheap)
    assert any("gives every unit 'regular > regular'" in reason for reason in result.findings.left_out)
    assert gains(result).empty
