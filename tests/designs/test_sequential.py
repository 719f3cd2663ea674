"""Sequential trials whose options depend on what went before."""

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from tests.designs.studies import LINE, evaluate, near, row, run


@pytest.fixture(scope="module")
def smart():
    return itr.datasets.smart(3_000)


def test_each_embedded_regime_has_its_value_and_its_guardrail(smart):
    result = evaluate(smart.study())
    assert len(result.table().query("metric == 'arm_mean' and outcome == 'health'")) == 8
    truth = smart.value(["drug", lambda rows: np.where(rows.responded, "taper", "both")])
    assert near(row(result, "arm_mean", arm="drug > both or taper"), truth)
    result = evaluate(smart.study(), rules={"stay": ["drug", "drug"]})
    assert near(row(result, "pav", outcome="side_effects"), 0.2)


@pytest.mark.parametrize("regime", ["dynamic", "static"])
@pytest.mark.parametrize("learner", [LINE, "policy_tree"])
def test_a_policy_gives_only_open_options(smart, learner, regime):
    rows = smart.frame
    second = itr.fit(smart.study(), learner, regime=regime, outcome_model="linear").assign(rows, stage=1)
    assert ((second == rows["first"]) | (second == np.where(rows.responded, "taper", "both"))).all()
    assert second.nunique() > 2


def test_each_stage_has_a_gain(smart):
    table = run(smart.study(), metrics=None).table().query("metric == 'stage_gain' and group == 'held_out'")
    assert sorted(table.stage) == [0, 1]
    assert (table.ci_low > 0).all()


def test_a_sparse_sequence_blocks_only_itself():
    coins = itr.datasets.pham(2_000)
    both = coins.frame.index[(coins.frame.w0 == 1) & (coins.frame.w1 == 1)]
    study = itr.Study(coins.frame.drop(both[3:]), **coins.options | {"design": "observational"})
    result = run(study, metrics=["arm_mean"], propensity="logistic")
    assert set(result.table().query("metric == 'arm_mean'").arm) == {"0 > 0", "0 > 1", "1 > 0"}
    assert "1 > 1" in " ".join(result.notes)
    assert not result.policy("dr").assign(coins.frame.loc[both], stage=1).any()
    with pytest.raises(itr.ItrError, match="fewer than 10"):
        evaluate(study, rules={"always": [1, 1]}, propensity="logistic")


def test_the_adhd_regimes_agree_with_their_weighted_means(real_data):
    rows = pd.read_csv(real_data / "adhd.csv").assign(again=lambda rows: rows.r == 0)
    coin = {"control": -1, "features": [], "probabilities": {1: 0.5}}
    stages = [{"treatment": "a1", **coin}, {"treatment": "a2", "eligible": "again", **coin}]
    result = evaluate(itr.Study(rows, stages=stages, outcome="y", design="randomized"))
    for sequence, mean in {"1 > 1": 2.653, "1 > -1": 3.507, "-1 > 1": 2.789, "-1 > -1": 2.865}.items():
        found = row(result, "arm_mean", arm=sequence)
        assert abs(found.estimate - mean) < 0.5 * found.std_error


@pytest.mark.parametrize("left", [0, 1])
def test_an_option_that_is_sparse_among_responders_is_closed_to_them_alone(smart, left):
    rows = smart.frame
    cell = (rows["first"] == "drug") & rows.responded & (rows.second == "drug")
    result = evaluate(itr.Study(rows[~cell | (cell.cumsum() <= left)], **smart.options))
    regimes = {each for each in result.table().query("metric == 'arm_mean'").arm if each.startswith("drug")}
    assert regimes == {"drug > drug or taper", "drug > both or taper"}
