import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import itrplatform as itr

pytestmark = pytest.mark.filterwarnings("ignore::itrplatform.ItrWarning")

N = 3000


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    return pd.DataFrame(random.normal(size=(N, 3)), columns=["x", "z", "y"]).assign(draw=random.random(N))


def examine(rows, treated, design="randomized", **options):
    study = itr.Study(
        rows.assign(t=treated.astype(int)), treatment="t", control=0, outcome="y", features=["x", "z"],
        design=design, **options,
    )  # fmt: skip
    return itr.evaluate(
        study, rules={"sign": (rows.x > 0).astype(int)}, outcome_model="linear", tracking=False
    )


def check(result, name):
    return result.diagnostics.checks.set_index(["check", "arm"]).loc[(name, 1), "value"]


def test_a_sound_trial_passes_and_its_figures_are_right(rows):
    treated = rows.draw < 0.3
    result = examine(rows, treated, probabilities={1: 0.3})
    assert result.diagnostics.warnings == result.diagnostics.contradictions == ()
    assert check(result, "sample_ratio") == pytest.approx(treated.mean() / 0.3)
    assert check(result, "effective_size") == pytest.approx(treated.sum())
    one, other = rows.x[treated], rows.x[~treated]
    gap = (one.mean() - other.mean()) / np.sqrt((one.var(ddof=0) + other.var(ddof=0)) / 2)
    assert result.diagnostics.balance.set_index("feature").raw["x"] == pytest.approx(gap)
    assert result.diagnostics.overlap.query("arm == 1").received.sum() == treated.sum()


@pytest.mark.parametrize(("slope", "withheld"), [(1.0, True), (0.27, False)])
def test_features_that_predict_the_arm(rows, slope, withheld):
    result = examine(rows, rows.draw < expit(slope * rows.x))
    assert result.verdict.withheld == withheld
    assert "predict who got arm 1" in (result.diagnostics.contradictions + result.diagnostics.warnings)[0]


@pytest.mark.parametrize("stated", [{"strata": "high"}, {"probabilities": {1: "chance"}}])
def test_unequal_probabilities_by_design_are_no_contradiction(rows, stated):
    rows = rows.assign(high=rows.x > 0, chance=np.where(rows.x > 0, 0.8, 0.2))
    result = examine(rows, rows.draw < rows.chance, **stated)
    assert result.diagnostics.warnings == result.diagnostics.contradictions == ()


def test_a_rollout_that_states_only_the_probability_received_is_no_contradiction(rows):
    favourite = np.digitize(rows.x, [-1, 0.5])
    arm = np.where(rows.draw < 0.3, np.arange(N) % 3, favourite)
    result = examine(rows.assign(p=np.where(arm == favourite, 0.8, 0.1)), arm, probabilities="p")
    assert result.diagnostics.warnings == result.diagnostics.contradictions == ()


def test_a_cluster_trial_is_no_contradiction(rows):
    school = np.arange(N) % 30
    rows = rows.assign(school=school, x=rows.x.to_numpy()[school])
    result = examine(
        rows, np.random.default_rng(1).permutation(30)[school] < 12, cluster="school", probabilities={1: 0.5}
    )
    assert result.diagnostics.contradictions == ()


def test_a_strong_sample_ratio_mismatch_gets_no_verdict(rows):
    result = examine(rows, rows.draw < 0.4, probabilities={1: 0.5})
    assert result.verdict.withheld
    assert "Sample ratio mismatch" in result.diagnostics.contradictions[0]


def test_weighting_removes_measured_confounding(rows):
    result = examine(rows, rows.draw < expit(rows.x), "observational")
    balance = result.diagnostics.balance.set_index("feature").loc["x"]
    assert abs(balance.weighted) < 0.15 < 0.7 < balance.raw
    assert not result.verdict.withheld


@pytest.mark.parametrize("never_below", [-0.7, 0.0])
def test_units_that_never_get_an_arm_get_no_verdict(rows, never_below):
    result = examine(rows, (rows.x > never_below) & (rows.draw < 0.5), "observational")
    assert result.verdict.withheld
    assert "Poor overlap" in result.diagnostics.contradictions[0]


def test_an_arm_that_is_not_allowed_needs_no_overlap(rows):
    rows = rows.assign(may=rows.x > -0.7)
    treated = rows.may & (rows.draw < 0.5)
    assert examine(rows, treated, "observational").verdict.withheld
    assert examine(rows, treated, "observational", allowed={1: "may"}).diagnostics.contradictions == ()


def test_star_keeps_its_verdict(real_data):
    rows = pd.read_csv(real_data / "star.csv")
    features = rows.columns.difference(["treatment", "g3tlangss", "g3treadss", "g3tmathss"]).tolist()
    study = itr.Study(
        rows, treatment="treatment", control=0, outcome="g3tlangss", features=features, design="randomized"
    )
    result = itr.evaluate(study, scores=["GKWHITE"], outcome_model="linear", tracking=False)
    assert not result.verdict.withheld
