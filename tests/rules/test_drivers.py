import numpy as np
import pandas as pd
import pytest

import itrplatform as itr


def study_of(noise_features, n=2000):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(4, size=(n, noise_features))).add_prefix("noise")
    rows = rows.assign(x=random.choice([-1, 1], n), town=np.where(np.arange(n) < 3, "tiny", "large"))
    features, treated = rows.columns.tolist(), random.integers(2, size=n)
    rows = rows.assign(t=treated, y=treated * rows.x + random.normal(0, 0.3, n))
    return itr.Study(rows, treatment="t", control=0, outcome="y", features=features, design="randomized")


@pytest.mark.parametrize("noise_features", [2, 40])
def test_importance_is_the_value_that_shuffling_loses(noise_features):
    learner = {"name": "policy_tree", "depth": 1}
    result = itr.run(study_of(noise_features), [learner], outcome_model="linear", tracking=False)
    first, rest = result.drivers.importance.iloc[0], result.drivers.importance.iloc[1:]
    # Half the units change arm, and each loses 1.
    assert first.feature == "x"
    assert (first.importance, first.reassigned) == pytest.approx((0.5, 0.5), abs=0.05)
    assert (rest[["importance", "reassigned"]] == 0).all(axis=None)


def test_the_profile_holds_group_means_but_no_small_group():
    study = study_of(1)
    rules = {"sign": (study.frame.x > 0).astype(int), "few": (study.frame.town == "tiny").astype(int)}
    profile = itr.evaluate(study, rules=rules, outcome_model="linear", tracking=False).drivers.profile
    means = profile.query("policy == 'sign' and feature == 'x'")
    assert means.value.tolist() == [-1, 1]
    assert means.overall.tolist() == pytest.approx([study.frame.x.mean()] * 2)
    assert set(profile.query("policy == 'few'").arm) == {0}
    assert "tiny" not in set(profile.level)
