"""Each arm's probability, where its plain share of the rows would mislead."""

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr

# The rule treats where x**2 > 1, and is worth 2 + E[max(x**2 - 1, 0)]. No linear outcome model can see that.
SCORES = {"far": lambda rows: rows.x**2 - 1}
VALUE = 2.484


def experiment(seed, share=0.5, n=20_000):
    rng = np.random.default_rng(seed)
    x, mailed = rng.normal(size=n), rng.random(n) < share
    y = 2 * x**2 + mailed * (x**2 - 1) + rng.normal(size=n)
    return pd.DataFrame(
        {"x": x, "arm": np.where(mailed, "mail", "none"), "y": y, "p": share, "draw": rng.random(n)}
    ).assign(region=rng.integers(3, size=n), household=np.arange(n))


def sampled(frame, chance):
    return frame.assign(w=1 / chance)[frame.draw < chance]


def assert_right(result):
    value = result.table().query("metric == 'pav'").iloc[0]
    assert value.std_error < 0.12
    assert value.estimate == pytest.approx(VALUE, abs=3 * value.std_error)
    assert not result.verdict.withheld


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strata": "region"},
        {"cluster": "household"},
        {"probabilities": {"mail": 0.5}},
        {"probabilities": "p"},
    ],
)
@pytest.mark.parametrize("thinned", ["arm == 'none'", "y < 3"])
def test_a_sample_may_favour_an_arm_or_an_outcome(study_of, quick, options, thinned):
    frame = experiment(0)
    frame = sampled(frame, np.where(frame.eval(thinned), 0.15, 1))
    study = study_of(frame, features=["x"], weights="w", **options)
    assert_right(itr.evaluate(study, scores=SCORES, metrics=[], **quick))


def test_partitions_weigh_the_arms_as_memory_does(study_of, quick, tmp_path):
    frame = experiment(0)
    frame = sampled(frame, np.where(frame.arm == "none", 0.15, 1))
    for region, rows in frame.groupby("region"):
        rows.to_parquet(tmp_path / f"{region}.parquet")
    study = study_of(tmp_path, features=["x"], weights="w", strata="region")
    assert_right(itr.evaluate(study, scores=SCORES, metrics=[], train_rows=2000, **quick))


def test_weights_leave_the_chances_within_pairs_even(study_of):
    frame = experiment(0, n=4000).assign(arm=["mail", "none"] * 2000, pair=np.arange(4000) // 2)
    design = study_of(frame, strata="pair", weights="draw").sample.stages[0].probabilities
    np.testing.assert_allclose(design, 0.5, atol=0.02)


def test_a_later_period_may_split_its_arms_differently(study_of, quick):
    frame = pd.concat([experiment(1).assign(later=False), experiment(2, share=0.9).assign(later=True)])
    study = study_of(frame, features=["x"])
    assert_right(itr.evaluate(study, scores=SCORES, test="later", metrics=[], **quick))


def test_a_later_period_with_the_same_split_is_still_one_lottery(study_of, quick):
    study = study_of(experiment(1).assign(later=lambda rows: rows.draw > 0.5), features=["x"])
    assert_right(itr.evaluate(study, scores=SCORES, test="later", metrics=[], inference="neyman", **quick))


def test_clusters_of_very_unequal_size_get_the_jackknife_error(study_of, quick):
    rng = np.random.default_rng(3)
    school = np.repeat(np.arange(40), np.ceil(rng.lognormal(2.5, 1, 40)).astype(int))
    mailed, y = school % 3 == 0, rng.normal(size=40)[school] + rng.normal(size=len(school))
    frame = pd.DataFrame({"school": school, "arm": np.where(mailed, "mail", "none"), "y": y})
    result = itr.evaluate(study_of(frame, features=[], cluster="school"), rules={"all": "mail"}, **quick)
    left_out = [frame[school != each].groupby("arm").y.mean().diff().iloc[-1] for each in range(40)]
    jackknife = np.std(left_out) * np.sqrt(39)
    assert result.table().query("metric == 'ate'").std_error.item() == pytest.approx(jackknife, rel=0.06)
