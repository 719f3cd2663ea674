"""Through `itr.evaluate` and `itr.run`: invariances, real trials and a slice of the coverage study."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import itrplatform as itr
from benchmarks.coverage.cells import SCENARIOS
from benchmarks.coverage.repeat import coverage

QUICK = {"outcome_model": "linear", "tracking": False, "n_jobs": 1}


@settings(max_examples=6)
@given(
    st.integers(0, 99), st.permutations(["a", "b", "c"]) | st.permutations([-1, 0, 7]), st.floats(-1e3, 1e3)
)
def test_fixed_rules_ignore_row_order_arm_labels_and_a_constant(seed, labels, shift):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"x": rng.normal(size=300), "z": rng.normal(size=300), "arm": rng.integers(3, size=300)}
    )
    frame["y"] = frame.z + frame.x * (frame.arm == 1) + rng.normal(size=300)

    def table(frame, labels):
        study = itr.Study(
            frame, treatment="arm", control=labels[0], outcome="y", features=["x", "z"], design="randomized"
        )
        scores = {"s": {labels[1]: frame.x.round(1), labels[2]: frame.z.round(1) + 0.05}}
        found = itr.evaluate(study, scores=scores, budgets=[0.3], **QUICK).table()
        found["arm"] = [labels.index(arm) if arm in labels else -1 for arm in found.arm]
        return found.sort_values(["metric", "arm"], kind="stable").reset_index(drop=True)

    changed = frame.assign(arm=np.array(labels)[frame.arm], y=frame.y + shift).sample(
        frac=1, random_state=seed
    )
    before, after = table(frame, [0, 1, 2]), table(changed, labels)
    np.testing.assert_allclose(after.estimate - shift * (after.metric == "pav"), before.estimate, atol=1e-6)
    np.testing.assert_allclose(after.std_error, before.std_error, atol=1e-6)


def average_effects(study, rule):
    table = itr.evaluate(study, rules={"rule": rule}, metrics=[], **QUICK).table()
    return table[table.metric == "ate"].set_index("arm")


def test_the_school_trial_agrees_with_a_clustered_regression(real_data):
    frame = pd.read_csv(real_data / "bruhn2016_schools.csv").rename(columns={"outcome.test.score": "y"})
    fit = smf.ols("y ~ treatment", frame).fit(cov_type="cluster", cov_kwds={"groups": frame.school})
    roles = {
        "treatment": "treatment",
        "control": 0,
        "outcome": "y",
        "design": "randomized",
        "cluster": "school",
    }
    plain = average_effects(itr.Study(frame, features=[], **roles), "treatment").loc[1]
    assert plain.estimate == pytest.approx(fit.params["treatment"], abs=0.05 * fit.bse["treatment"])
    assert plain.std_error == pytest.approx(fit.bse["treatment"], rel=0.02)

    features = frame.columns.drop(["y", "treatment", "school"])
    adjusted = average_effects(itr.Study(frame, features=list(features), **roles), "treatment").loc[1]
    filled = pd.concat([frame[features].fillna(frame[features].mean()), frame[features].isna()], axis=1)
    covariates = filled.to_numpy(float) - filled.to_numpy(float).mean(axis=0)  # noqa: F841
    lin = smf.ols("y ~ treatment * covariates", frame).fit(
        cov_type="cluster", cov_kwds={"groups": frame.school}
    )
    assert adjusted.estimate == pytest.approx(lin.params["treatment"], abs=0.2 * lin.bse["treatment"])
    assert adjusted.std_error == pytest.approx(lin.bse["treatment"], rel=0.05)


def test_the_voter_mailing_agrees_with_a_clustered_regression(real_data):
    frame = pd.read_csv(real_data / "ggl2008_social_pressure.csv.gz")
    frame["treatment"] = frame.treatment.str.strip()
    frame["y"] = (frame.voted == "Yes") * 1.0
    roles = {"treatment": "treatment", "control": "Control", "outcome": "voted", "design": "randomized"}
    ours = average_effects(itr.Study(frame, features=[], cluster="hh_id", **roles), "Neighbors")
    fit = smf.ols("y ~ C(treatment, Treatment('Control'))", frame).fit(
        cov_type="cluster", cov_kwds={"groups": frame.hh_id}
    )
    ours = ours.sort_index()
    np.testing.assert_allclose(ours.estimate, fit.params[1:], atol=1e-5)
    np.testing.assert_allclose(ours.std_error, fit.bse[1:], rtol=0.005)


@pytest.mark.parametrize("name", ["weak, 500", "40 clusters"])
def test_a_slice_of_the_coverage_study(name):
    table = coverage(SCENARIOS[name], 60, SCENARIOS[name].cells)
    assert table.coverage.min() >= 0.85
    assert 0.93 <= table.coverage.mean() <= 0.995
