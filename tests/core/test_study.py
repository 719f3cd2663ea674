import inspect

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from itrplatform.pipeline.settings import EvaluateSettings, FitSettings, RunSettings
from itrplatform.study.spec import StudySpec


def design_by_row(study):
    sample = study.sample
    stage = sample.stages[0]
    return pd.DataFrame(stage.probabilities, index=sample.position, columns=stage.schema.arms).sort_index()


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (itr.Study, StudySpec),
        (itr.run, RunSettings),
        (itr.evaluate, EvaluateSettings),
        (itr.fit, FitSettings),
    ],
)
def test_python_arguments_are_the_keys_of_the_study_file(function, options):
    arguments = set(inspect.signature(function).parameters)
    assert arguments - {"data", "study", "progress", "registry", "misspelt"} == set(options.model_fields)


@pytest.mark.parametrize("option", ["control", "features", "design", "outcome", "treatment"])
def test_nothing_that_matters_is_guessed(trial, study_of, option):
    with pytest.raises(itr.ItrError, match=f"needs `{option}`"):
        study_of(trial, **{option: None})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wieghts": "x"}, "Did you mean 'weights'"),
        ({"control": "nome"}, "Did you mean 'none'"),
        ({"features": ["x", "Y "]}, "is the outcome"),
        ({"confounders": ["arm"]}, "is a treatment"),
        ({"costs": {"mail": 1}}, "give `value`"),
        ({"costs": {"mail": -1}, "value": 1}, "missing or negative"),
        ({"costs": {"mail": "$0.10"}, "value": 1}, "neither a plain number nor a column"),
        ({"probabilities": 0.5}, "Say which arm"),
        ({"weights": "x"}, "not above 0"),
        ({"id": "region"}, "cluster='region'"),
        ({"arms": ["none"]}, "only one arm"),
        ({"probabilities": {"none": 0.5, "mail": 0.5, "call": 0.5}}, "sum to 1"),
        ({"probabilities": {"none": 0.5}}, "lacks the arms"),
        ({"probabilities": {"none": 0.5, "mail": 0.5}}, "probability 0"),
        ({"design": "random"}, "'observational' or 'adaptive'"),
    ],
)
def test_mistakes_are_named(trial, study_of, options, message):
    with pytest.raises(itr.ItrError, match=message):
        study_of(trial, **options)


def test_strata_set_the_probabilities(trial, study_of):
    expected = pd.crosstab(trial.region, trial.arm, normalize="index").loc[trial.region]
    found = design_by_row(study_of(trial, strata="region"))
    np.testing.assert_allclose(found, expected[found.columns])


def test_a_stratum_without_an_arm_is_named(trial, study_of):
    with pytest.raises(itr.ItrError, match=r"'call'.*region = north"):
        study_of(trial.query("not (region == 'north' and arm == 'call')"), strata="region")


def test_paired_clusters_have_even_chances_whatever_their_sizes(study_of):
    school = np.repeat(np.arange(4), [50, 5, 5, 50])
    frame = pd.DataFrame({"school": school, "arm": np.where(school % 2, "none", "mail"), "y": np.arange(110)})
    study = study_of(frame.assign(pair=school // 2), features=[], cluster="school", strata="pair")
    assert np.allclose(design_by_row(study), 0.5)


def test_probabilities_of_chosen_arms_are_rescaled(trial, study_of):
    study = study_of(trial, arms=["mail"], probabilities={"none": 0.2, "mail": 0.6, "call": 0.2})
    assert len(study.sample) == (trial.arm != "call").sum()
    np.testing.assert_allclose(design_by_row(study).iloc[0], [0.25, 0.75])


def test_one_probability_column_must_be_that_of_the_arm_received(study_of):
    rng = np.random.default_rng(1)
    chance = rng.uniform(0.1, 0.5, 2000)
    mailed = rng.random(2000) < chance
    frame = pd.DataFrame(
        {"arm": np.where(mailed, "mail", "none"), "y": rng.normal(size=2000), "chance": chance}
    )
    frame["received"] = np.where(mailed, chance, 1 - chance)
    np.testing.assert_allclose(
        design_by_row(study_of(frame, features=[], probabilities="received")).mail, chance
    )
    with pytest.raises(itr.ItrError, match="not the probability of the arm received"):
        study_of(frame, features=[], probabilities="chance")


def test_dropped_rows_are_counted_by_arm(trial, study_of):
    trial.loc[trial.index[trial.arm == "mail"][:3], "y"] = np.nan
    trial.loc[trial.index[trial.arm == "none"][:2], "arm"] = None
    study = study_of(trial, missing="drop")
    assert (study.dropped, len(study.sample)) == ({"(no treatment)": 2, "mail": 3}, 895)


def test_changing_the_frame_later_leaves_the_study_alone(trial, study_of):
    study = study_of(trial)
    before = study.frame.copy()
    trial.loc[:, "x"] = 0.0
    pd.testing.assert_frame_equal(study.frame, before)


def test_the_fingerprint_follows_the_rows_and_not_their_order(trial, study_of):
    fingerprint = study_of(trial).fingerprint
    assert study_of(trial.sample(frac=1, random_state=0)).fingerprint == fingerprint
    assert study_of(trial.assign(y=trial.y.to_numpy()[::-1])).fingerprint != fingerprint
