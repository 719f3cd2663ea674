"""Regimes through every learner and every interface."""

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from benchmarks.regimes.repeat import Straight

LEARNERS = sorted(
    name
    for name, learner in itr.default_registry().components("learner").items()
    if learner.__module__.startswith("itrplatform_learners")
)


def quick(name):
    options = itr.default_registry().components("learner")[name].model_fields
    return {"name": name} | ({"model": "lightgbm" if name == "s" else "linear"} if "model" in options else {})


@pytest.mark.parametrize("regime", ["dynamic", "static"])
@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_beats_the_best_sequence(school, cheap, name, regime):
    policy = itr.fit(school.study(), quick(name), regime=regime, **cheap)
    assert school.value(policy) > school.value("regular") + 1.8


@pytest.mark.parametrize("name", ["dr", "t"])
def test_static_effects_are_not_biased_by_reactions_to_the_first_score(cheap, name):
    school = itr.datasets.honours(20_000)
    effects = itr.fit(school.study(), quick(name), regime="static", **cheap).effects(school.frame)
    for first, second in [("regular", "honours"), ("honours", "regular"), ("honours", "honours")]:
        true = school.value([first, second]) - school.value("regular")
        assert effects[f"{first} > {second}"].mean() == pytest.approx(true, abs=0.5)


def test_reacting_beats_planning_ahead(cheap, line):
    result = itr.run(itr.datasets.honours(12_000).study(), [line], regime="both", tracking=False, **cheap)
    assert result.verdict.personalize
    assert result.compare("dr", "dr_static").ci_low > 0


@pytest.mark.parametrize("folds", [3, 4])
@pytest.mark.parametrize("method", ["doubly_robust", "weighting"])
def test_no_outcome_of_a_fold_reaches_its_regime(cheap, line, folds, method):
    school, rng = itr.datasets.honours(900), np.random.default_rng(0)
    frame = school.frame.assign(fold=np.arange(900) % folds)
    held = frame.fold == 0

    def held_out(*noisy):
        changed = frame.assign(**{name: frame[name].mask(held, rng.normal(70, 10, 900)) for name in noisy})
        study = itr.Study(changed, **school.options)
        learners = [line, {"name": "x", "model": Straight()}]
        result = itr.run(study, learners, folds="fold", regime="both", method=method, tracking=False, **cheap)
        return {
            (name, stage): result.held_out(name, stage=stage) for name in result.policies for stage in (0, 1)
        }

    clean, final, both = held_out(), held_out("score_2"), held_out("score_1", "score_2")
    for (name, stage), rows in clean.items():
        pd.testing.assert_frame_equal(final[name, stage][held], rows[held], check_exact=True)
        if stage == 0 or "static" in name:  # a dynamic regime reads score_1 at stage 1
            pd.testing.assert_frame_equal(both[name, stage][held], rows[held], check_exact=True)
        assert not both[name, stage][~held].equals(rows[~held])


def test_a_stage_reads_only_its_past(school, cheap, line):
    policy, baseline = itr.fit(school.study(), line, **cheap), school.frame[list(school.world.features)]
    pd.testing.assert_series_equal(policy.assign(baseline), policy.assign(school.frame))
    with pytest.raises(itr.ItrError, match="class_1"):
        policy.assign(baseline.assign(score_1=70.0), stage=1)
    after = [policy.effects(baseline.assign(score_1=70.0, class_1=arm), stage=1) for arm in policy.arms()]
    assert (after[1] - after[0]).honours.mean() == pytest.approx(7, abs=1.5)
    static = itr.fit(school.study(), line, regime="static", **cheap)
    assert set(static.assign(baseline, stage=1)) == {"regular", "honours"}


def test_a_later_column_is_refused_as_a_feature(school):
    first, second = school.options["stages"]
    with pytest.raises(itr.ItrError, match="'class_2' is a treatment"):
        school.study(stages=[first | {"features": ["class_2"]}, second])


@pytest.mark.parametrize("regime", ["dynamic", "static"])
def test_a_saved_regime_assigns_alike(smart, smart_study, regime):
    policy = itr.fit(smart_study(smart), quick("dr"), regime=regime, outcome_model="linear")
    policy.save("policy")
    loaded = itr.load_policy("policy")
    for stage in range(3):
        pd.testing.assert_series_equal(loaded.assign(smart, stage=stage), policy.assign(smart, stage=stage))
        assert loaded.effects(smart, stage=stage).shape[1] == (2 if regime == "dynamic" else 26)
    assert loaded.assign(smart, stage=1).isna().equals(~smart.poor.rename("w1"))


def test_a_regime_is_evaluated_on_a_new_study(school, cheap, line):
    policies = {each: itr.fit(school.study(), line, regime=each, **cheap) for each in ("dynamic", "static")}
    table = itr.evaluate(
        itr.datasets.honours(8_000, 1).study(), rules=policies, tracking=False, **cheap
    ).table()
    for row in table[table.metric == "pav"].itertuples():
        assert abs(row.estimate - school.value(policies[row.policy])) < 3 * row.std_error
    with pytest.raises(itr.ItrError, match="trained on these very rows"):
        itr.evaluate(school.study(), rules=policies, tracking=False)


def test_each_stage_has_its_own_propensity_model(school, line):
    options = {"outcome_model": "linear", "learner": line}
    assert school.value(itr.fit(school.study(), propensity=["logistic", "lightgbm"], **options)) > 72
    with pytest.raises(itr.ItrError, match="one for each stage"):
        itr.fit(school.study(), propensity=["logistic"] * 3, **options)


def test_budgets_are_refused(school):
    with pytest.raises(itr.ItrError, match="`stages` with a budget"):
        itr.run(school.study(), budgets=[0.2], tracking=False)


def test_thin_overlap_is_named(real_data):
    long = pd.read_csv(real_data / "blackwell_negative_campaigning.csv")
    with pytest.raises(itr.ItrError, match=r"'demprcnt' is listed as constant.*Brady"):
        itr.to_wide(long, id="demName", period="time", constant=["demprcnt"])
    wide = itr.to_wide(long[long.demName != "Brady"], id="demName", period="time")
    stages = [
        itr.Stage(treatment=f"d.gone.neg_{period}", control=0, features=["base.poll"] * (period == 1))
        for period in range(1, 6)
    ]
    study = itr.Study(wide, stages=stages, outcome="demprcnt", design="observational")
    result = itr.run(
        study, {"name": "dr", "model": "linear"}, outcome_model="linear", repeats=1, tracking=False
    )
    assert len(result.table().query("metric == 'arm_mean'")) == 3
    assert "Too few units followed" in " ".join(result.notes)
    # Two common sequences can still be compared.
    effect = itr.regime_effect(
        study, [1] * 5, [0] * 5, model="linear", propensity="logistic", method="weighting"
    )
    assert "A few units carry most of the weight" in repr(effect)
