import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import f_oneway, norm

import itrplatform as itr
from tests.defaults.trials import LINEAR, QUICK
from tests.helped.studies import customers, rows_of, study


def effects_of(result, arm=1):
    scores = result.scores()
    return scores[f"score_{arm}"] - scores.score_0


def test_effects_and_their_test_equal_a_direct_calculation():
    rows = customers(slope=0.15)
    result = itr.evaluate(study(rows), segments=["channel", "region", {"age": [40, 65]}], **QUICK)
    found, by_channel = (
        rows_of(result, "segment_effect"),
        effects_of(result).groupby("channel=" + rows.channel),
    )
    assert list(found.index[-3:]) == ["age<40", "40<=age<65", "age>=65"]
    assert found.estimate["age>=65"] == pytest.approx(effects_of(result)[rows.age >= 65].mean())
    assert found.estimate[:3].to_dict() == pytest.approx(by_channel.mean().to_dict())
    assert found.std_error[:3].to_dict() == pytest.approx(by_channel.sem().to_dict(), rel=0.005)
    welch = f_oneway(*(own for _, own in by_channel), equal_var=False)
    assert rows_of(result, "segment_difference").p_value["channel"] == pytest.approx(welch.pvalue, rel=0.03)
    widths = (found.ci_high - found.estimate) / found.std_error
    assert widths.between(norm.isf(0.025 / 3), 1.02 * norm.isf(0.025 / 8)).all()


@pytest.mark.parametrize("budget", [None, 0.2])
def test_the_groups_gains_and_shares_add_up_to_the_policys(budget):
    rows = customers(arms=3)
    roles = {"weights": "weight", "value": 2, "costs": {1: 0.3, 2: 0.5}}
    result = itr.run(study(rows, **roles), LINEAR, segments="channel", budgets=0.2, **QUICK)
    sizes = rows.weight.groupby("channel=" + rows.channel).sum() / rows.weight.sum()
    gains, shares = (
        rows_of(result, each, budget=budget).estimate for each in ("segment_gain", "segment_share")
    )
    assert sizes @ gains == pytest.approx(rows_of(result, "gain", "arm", budget=budget).estimate[0], rel=0.03)
    assert sizes @ shares == pytest.approx(
        1 - rows_of(result, "share", "arm", budget=budget).estimate[0], abs=0.005
    )
    assert len(rows_of(result, "segment_effect")) == 6
    assert len(rows_of(result, "segment_difference")) == 1


def test_a_group_that_a_policy_harms_or_leaves_out_is_seen():
    rows = customers(3000, slope=0, base=0.5)
    rows["y"] -= 1.2 * rows.arm * (rows.region == "south")
    rules = {"no phone": (rows.channel != "phone").astype(int)}
    result = itr.evaluate(study(rows), rules=rules, segments=["region", "channel"], **QUICK)
    assert rows_of(result, "segment_gain").ci_high["region=south"] < 0
    assert rows_of(result, "segment_share").estimate["channel=phone"] == 0
    assert "left out" in str(result)
    assert [each.get_text() for each in result.plot.segments().get_yticklabels()][:2] == [
        "region=north",
        "region=south",
    ]


def test_gaps_rare_names_dates_and_markup_become_safe_groups():
    rows = customers()
    rows.loc[:29, "region"], rows.loc[30:49, "region"] = None, [f"Person {each // 2}" for each in range(20)]
    rows.loc[50:99, "region"] = "<script>"
    rows["joined"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rows.age, "D")
    result = itr.evaluate(study(rows), segments=["region", {"joined": "2020-02-15"}, "z"], **QUICK)
    groups = list(rows_of(result, "segment_effect").index)
    assert groups[3:7] == ["region=(other)", "region=(missing)", "joined<2020-02-15", "joined>=2020-02-15"]
    assert len(groups) == 11
    assert "Person" not in result.report()
    assert "<script>" not in result.report()


def test_a_group_with_hardly_any_treated_unit_gets_no_interval():
    rows = customers()
    rows.loc[[*rows.index[rows.arm == 0][:8], *rows.index[rows.arm == 1][:3]], "region"] = "isle"
    found = rows_of(itr.evaluate(study(rows), segments="region", **QUICK), "segment_effect")
    assert found.ci_low.isna().to_dict() == {
        "region=isle": True,
        "region=north": False,
        "region=south": False,
    }


@pytest.mark.parametrize(
    ("segments", "cause"),
    [
        ("y", "not known before treatment"),
        ("opened", "If the arm could change 'opened'"),
        ("regoin", "Did you mean 'region'"),
        ({"channel": [1]}, "cannot be cut"),
        ({"age": [200]}, "fewer than two groups"),
    ],
)
def test_bad_segments_are_refused_by_name(segments, cause):
    rows = customers().assign(opened=lambda rows: rows.x + rows.arm > 1)
    with pytest.raises(itr.ItrError, match=cause):
        itr.evaluate(study(rows), segments=segments, **QUICK)


@settings(max_examples=5)
@given(st.integers(0, 100), st.floats(0.1, 10))
def test_segments_ignore_row_order_and_follow_the_outcomes_scale(seed, scale):
    rows = customers(400, seed)
    changed = rows.sample(frac=1, random_state=seed).assign(y=lambda rows: 3 - scale * rows.y)
    first, second = (
        rows_of(itr.evaluate(study(each), segments="region", **QUICK), "segment_effect")
        for each in (rows, changed)
    )
    assert second.ci_low.to_numpy() == pytest.approx(-scale * first.ci_high.to_numpy(), rel=1e-4)


def test_regimes_have_segments():
    simulated = itr.datasets.honours(1500)
    first = simulated.study().spec.decisions[0].features[0]
    result = itr.run(simulated.study(), LINEAR, segments=first, repeats=1, **QUICK)
    assert len(rows_of(result, "segment_effect")) == 3 * len(rows_of(result, "segment_gain")) > 3


def test_a_trees_leaves_are_judged_plainly_on_new_units_and_warily_on_its_own():
    options = QUICK | {"repeats": 1}
    own = itr.run(study(customers(base=0, slope=0)), "policy_tree", **options)
    leaves = rows_of(own, "leaf_effect")
    assert (leaves.estimate.abs() > 2 * leaves.std_error).any()
    assert ((leaves.ci_low < 0) & (leaves.ci_high > 0)).all()

    rows, tree = customers(seed=1), own.policy("policy_tree")
    new = itr.evaluate(study(rows), scores={"tree": tree}, **QUICK)
    leaves, direct = (
        rows_of(new, "leaf_effect"),
        effects_of(new).groupby(tree.explain(rows, details=True).path),
    )
    assert leaves.estimate.to_dict() == pytest.approx(direct.mean().to_dict())
    assert ((leaves.ci_high - leaves.estimate) / leaves.std_error).between(1.95, 2.1).all()
    assert len(new.plot.leaves().get_yticklabels()) == len(leaves)
