"""One policy against another, offers that are not taken up, and matched pairs."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import sem
from statsmodels.sandbox.regression.gmm import IV2SLS

import itrplatform as itr
from tests.designs.studies import evaluate, near, row, run


def test_a_new_policy_beats_todays_where_they_disagree():
    test = itr.datasets.policy_test()
    result = evaluate(
        test.study(), rules=["new"], baselines=["today"], gate={"versus": "today"}, tracking=True
    )
    truth = test.value(lambda rows: rows.x1 > -0.4) - test.value(lambda rows: rows.x2 > 0)
    assert near(row(result, "gain", policy="new", versus="today"), truth)
    assert (result.verdict.action, result.gate.passed, bool(result.run_id)) == ("personalize", True, True)
    result.report("report.html")
    result.save("result")
    assert str(itr.load_result("result")) == str(result)
    assert evaluate(test.study(), rules=["today"], baselines=["new"]).verdict.action == "baseline"


def test_units_on_which_they_agree_add_nothing():
    test = itr.datasets.policy_test(2_000)
    rows = test.frame
    gains = [
        row(
            evaluate(
                itr.Study(rows.assign(y=y), **test.options),
                rules=["new"],
                baselines=["today"],
                method="weighting",
            ),
            "gain",
        )
        for y in (rows.y, rows.y.mask(rows.new == rows.today, rows.y[rows.new == rows.today].mean()))
    ]
    assert gains[0].estimate == pytest.approx(gains[1].estimate, abs=0.1 * gains[0].std_error)


def test_what_such_a_test_cannot_say_is_refused():
    study = itr.datasets.policy_test(1_000).study()
    with pytest.raises(itr.ItrError, match="one policy against another"):
        run(study)
    with pytest.raises(itr.ItrError, match="cannot be compared"):
        evaluate(study, rules={"all": 1}, baselines=["today"])


def test_with_no_features_the_complier_effect_is_two_stage_least_squares():
    offer = itr.datasets.take_up()
    rows, ones = offer.frame, np.ones(len(offer.frame))
    reference = IV2SLS(rows.y.to_numpy(), np.c_[ones, rows.took], np.c_[ones, rows.treated]).fit()
    found = row(evaluate(offer.study(features=[])), "complier_effect")
    assert found.estimate == pytest.approx(reference.params[1], rel=1e-5)
    assert found.std_error == pytest.approx(reference.bse[1], rel=0.05)


def test_joining_a_401k_plan_agrees_with_doubleml(real_data):
    features = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
    roles = {
        "treatment": "e401",
        "control": 0,
        "outcome": "net_tfa",
        "received": "p401",
        "features": features,
    }
    study = itr.Study(pd.read_stata(real_data / "sipp1991.dta"), design="observational", **roles)
    found = row(itr.evaluate(study, tracking=False), "complier_effect")
    # DoubleML's figure, from `python -m benchmarks.designs.peers complier`.
    assert found.estimate == pytest.approx(11_490, abs=0.5 * found.std_error)


def test_an_offer_that_moves_nobody_has_no_complier_effect():
    offer = itr.datasets.take_up()
    rows = offer.frame.assign(took=np.random.default_rng(0).permutation(offer.frame.took))
    result = evaluate(itr.Study(rows, **offer.options))
    assert "complier_effect" not in set(result.table().metric)
    assert "clearly raises take-up" in str(result.findings.left_out)


@pytest.mark.parametrize("size", [2, 4])
def test_blocks_get_the_precision_of_differences_within_them(size):
    pairs = itr.datasets.pairs(1_200, size=size)
    differences = pairs.frame.pivot_table("y", "block", "treated").diff(axis=1)[1]
    found, unpaired = (
        row(evaluate(pairs.study(features=[], strata=each)), "ate") for each in ("block", None)
    )
    assert (found.estimate, found.std_error) == pytest.approx(
        (differences.mean(), sem(differences)), rel=0.02
    )
    assert found.std_error < 0.5 * unpaired.std_error


def test_pairs_of_eyes_agree_with_the_paired_analysis(real_data):
    roles = {"treatment": "trt", "control": 0, "outcome": "status", "features": [], "strata": "id"}
    found = row(
        evaluate(itr.Study(pd.read_csv(real_data / "retinopathy.csv"), design="randomized", **roles)), "ate"
    )
    assert (found.estimate, found.std_error) == pytest.approx((-0.2386, 0.0419), abs=2e-4)


def test_a_pair_that_lost_an_outcome_is_named():
    pairs = itr.datasets.pairs(200)
    with pytest.raises(itr.ItrError, match='missing="weight"'):
        itr.Study(
            pairs.frame.assign(y=pairs.frame.y.mask(pairs.frame.index == 3)), **pairs.options, missing="drop"
        )
