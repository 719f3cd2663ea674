"""A stored threshold meets its budget on new rows, however closely the learner fits its own."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor

import itrplatform as itr

FEATURES = list("abcdef")
MEMORIZER = {"name": "dr", "model": ExtraTreesRegressor(15)}


def customers(seed, n):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, len(FEATURES))), columns=FEATURES)
    frame["arm"], frame["fee"] = rng.choice(["none", "mail"], n), rng.uniform(0, 0.2, n)
    return frame.assign(y=(frame.arm == "mail") * (1.5 + 0.3 * frame.a) + rng.normal(size=n))


@pytest.fixture
def study(study_of):
    return study_of(customers(0, 2000), features=FEATURES, costs={"mail": "fee"}, value=1)


def test_a_run_corrects_for_a_learner_that_memorizes(study, quick):
    result, rows = itr.run(study, MEMORIZER, metrics=[], **quick), customers(1, 10_000)
    for share in (0.2, 0.85):
        assert (result.policy(budget=share).assign(rows) == "mail").mean() == pytest.approx(share, abs=0.04)
    policy = result.policy(budget={"spend": 150})
    mailed = pd.concat(policy.assign(rows[at : at + 2000]) for at in range(0, 10_000, 2000)) == "mail"
    assert rows.fee[mailed].sum() == pytest.approx(150 * 5, rel=0.08)


def test_a_fit_does_too(study):
    policy = itr.fit(study, MEMORIZER, budget=0.2, outcome_model="linear")
    assert (policy.assign(customers(1, 10_000)) == "mail").mean() == pytest.approx(0.2, abs=0.04)


def test_a_steady_learner_meets_the_budget_on_its_own_rows_exactly(study):
    policy = itr.fit(study, {"name": "dr", "model": "linear"}, budget=0.2, outcome_model="linear")
    assert (policy.assign(study.frame) == "mail").sum() == 400
