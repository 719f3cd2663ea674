import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from tests.defaults.trials import LINEAR, QUICK
from tests.helped.studies import customers, rows_of, study


def run(rows, roles=None, learner=LINEAR, **options):
    return itr.run(study(rows, **roles or {}), learner, **QUICK | options)


@pytest.mark.parametrize("roles", [{}, {"minimize": True, "value": 4, "weights": "weight"}])
def test_moderators_have_their_true_variances_even_if_all_get_one_arm(roles):
    result = run(customers(6000, base=5), roles, [LINEAR, {"name": "policy_tree", "depth": 1}], repeats=1)
    found = result.moderators().set_index("feature")
    assert not result.verdict.personalize
    assert list(found.index[found.ci_low > 0]) == ["x", "channel"]
    assert found.importance[:2].tolist() == pytest.approx([0.6**2, 0.6**2 * 2 / 9], rel=0.3)
    assert "Which features change the effect? 'x', 'channel'." in str(result)
    assert result.plot.moderators().get_yticklabels()[0].get_text() == "x"


def test_a_constant_effect_rarely_names_a_moderator_however_the_learner_overfits():
    options = {"learner": {"name": "t", "model": {"name": "lightgbm", "trees": 10}}, "repeats": 1}
    found = [
        run(customers(400, seed, slope=0), metrics=["moderator"], **options).moderators()
        for seed in range(10)
    ]
    assert all(each.ci_low.notna().any() for each in found)
    assert sum((each.ci_low > 0).any() for each in found) <= 1


def test_a_moderator_is_found_among_many_features():
    rows = customers(3000, slope=1)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(3000, 150))).add_prefix("n")
    roles, lasso = (
        {"features": [*noise.columns[:70], "x", *noise.columns[70:]]},
        {"name": "dr", "model": "lasso"},
    )
    found = run(rows.join(noise), roles, lasso, repeats=1, metrics=["moderator"]).moderators()
    assert found.feature[found.ci_low > 0].tolist() == ["x"]


def test_a_saved_policy_has_moderators_and_a_column_has_none():
    policy = itr.fit(study(customers(seed=1), features=["channel", "x"]), LINEAR, outcome_model="linear")
    result = itr.evaluate(study(customers()), scores={"saved": policy, "column": "x"}, **QUICK)
    assert result.moderators().feature.tolist() == ["x", "channel"]
    with pytest.raises(itr.ItrError, match="predicts effects"):
        result.moderators("column")


def test_a_sampled_mean_is_a_mean_with_zeros_between():
    units = itr.Units(itr.evaluate(study(customers(200), weights="weight"), **QUICK).rows.scores)
    sampled, values, spread = np.arange(3, 200, 4), np.random.default_rng(0).normal(size=50), np.zeros(200)
    spread[sampled] = 4 * values
    (term,) = (found := units.mean_from_sample(values, sampled)).terms
    assert found.value == pytest.approx(units.mean(spread).value)
    assert term.values(slice(10, 500)) == pytest.approx(spread[10:])
    assert term.values(np.array([199, 0, 7])) == pytest.approx(spread[[199, 0, 7]])


def test_calibration_is_the_slope_of_the_scores():
    rows = customers().assign(doubled=lambda rows: 2 * rows.effect)
    result = itr.evaluate(study(rows), scores=["doubled"], **QUICK)
    scores, found = result.scores(), rows_of(result, "calibration").iloc[0]
    assert found.estimate == pytest.approx(np.polyfit(rows.doubled, scores.score_1 - scores.score_0, 1)[0])
    assert found.ci_low < 0.5 < found.ci_high < 1


@pytest.mark.parametrize("weighted", [False, True])
def test_the_projection_is_least_squares_with_leave_one_out_errors(weighted):
    rows = customers(400)
    result = itr.evaluate(
        study(rows, weights="weight" if weighted else None), projection=["age", "x"], **QUICK
    )
    scores, values = result.scores(), np.column_stack([np.ones(400), rows.age, rows.x])
    root = np.sqrt(scores.weight.to_numpy())

    def solve(kept):
        return np.linalg.lstsq(
            (values * root[:, None])[kept], (root * (scores.score_1 - scores.score_0))[kept]
        )[0]

    whole, found = solve(np.ones(400, bool)), result.projection()
    changes = np.array([solve(np.arange(400) != each) for each in range(400)]) - whole
    assert found.term.tolist() == ["(intercept)", "age", "x"]
    assert found.estimate.tolist() == pytest.approx(whole)
    assert found.std_error.tolist() == pytest.approx(np.linalg.norm(changes, axis=0), rel=0.005)
    pd.testing.assert_frame_equal(result.projection(["age", "x"]), found)


def test_a_projection_takes_categories_and_gaps_and_names_what_it_cannot():
    rows = customers().assign(twice=lambda rows: 2 * rows.z + 1)
    rows.loc[:99, "age"] = np.nan
    result = run(rows, {"confounders": ["twice"]}, metrics=[], repeats=1)
    terms = result.projection(["channel", "age"]).term.tolist()
    assert terms[3:] == ["age", "age=(missing)"]
    for features, cause in (
        (["z", "twice"], "'twice' is constant, or follows"),
        (["agee"], "Did you mean 'age'"),
    ):
        with pytest.raises(itr.ItrError, match=cause):
            result.projection(features)


def test_means_by_score_group_equal_a_direct_calculation():
    rows = customers()
    result = itr.evaluate(study(rows), scores=["effect"], projection=["x"], **QUICK)
    direct = rows.x.groupby(pd.qcut(rows.effect, 5, labels=False)).mean()
    assert rows_of(result, "gates_mean").estimate.tolist() == pytest.approx(direct.tolist())
    assert "Features by score group" in result.report()
    assert (np.diff(result.plot.gates_means().lines[-1].get_ydata()) > 0).all()
    assert result.plot.projection().get_yticklabels()[0].get_text() == "x"


@pytest.mark.parametrize(("slope", "named"), [(0, ["z"]), (-0.6, ["z", "x"])])
def test_a_feature_gets_no_credit_or_blame_for_one_that_it_goes_with(slope, named):
    for seed in range(4):
        rows = customers(3000, seed, slope=0).assign(x=lambda rows: 0.8 * rows.z + 0.6 * rows.x)
        rows["y"] += rows.arm * (rows.z + slope * rows.x)
        found = run(rows, repeats=1, metrics=["moderator"]).moderators()
        assert found.feature[found.ci_low > 0].tolist() == named
        assert not (found.ci_high < 0).any()


def test_a_projection_keeps_a_stratums_names_and_drops_what_an_arm_never_meets():
    rows = customers(arms=3).assign(may=lambda rows: rows.channel != "shop")
    result = itr.evaluate(
        study(rows, strata="channel", allowed={2: "may"}), segments="channel", rules={"all": 1}, **QUICK
    )
    found = result.projection("channel")
    assert found.groupby("arm").size().tolist() == [3, 2]
    assert set(found.term) < {"(intercept)", "channel=web", "channel=shop", "channel=phone"}
