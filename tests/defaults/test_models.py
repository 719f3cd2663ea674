"""Models and learners on tables as they really come: stray numbers, many levels and sampled rows."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, ExtraTreesRegressor, RandomForestClassifier, VotingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import itrplatform as itr
from tests.models.helpers import examples_of, model_of, rmse

BUILT_IN = ["linear", "lasso", "lightgbm", "random_forest", "mlp", "splines", "blend"]
MODELS = [*BUILT_IN, pytest.param({"name": "sklearn", "estimator": Ridge()}, id="sklearn")]
PROPENSITIES = ["logistic", "random_forest", "lightgbm", "blend"]
LINEAR = {"name": "dr", "model": "linear"}
FOREST = {"name": "causal_forest", "trees": 40}
BALANCED = LogisticRegression(class_weight="balanced")

# EconML calls scikit-learn in ways that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def trial(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.normal(size=rows)})
    frame = frame.assign(t=rng.integers(2, size=rows), effect=1 + frame.a)
    return frame.assign(y=frame.b + frame.t * frame.effect + rng.normal(size=rows))


def study(frame, **options):
    roles = {"treatment": "t", "control": 0, "outcome": "y", "features": ["a", "b"], "design": "randomized"}
    return itr.Study(frame, **roles | options)


def effects(frame, learner, new=None, **options):
    policy = itr.fit(study(frame, **options), learner, outcome_model="linear")
    return policy.effects(frame if new is None else new).to_numpy().squeeze()


def propensity(name, features, arm, new):
    def units(features, arm):
        return itr.Assignments(features, arm, np.full((len(arm), 2), 0.5), np.ones(len(arm)))

    model = itr.default_registry().resolve(itr.PropensityModel, name)
    unseen = units(itr.Features(new, features.columns), np.zeros(len(new), int))
    return model.probabilities(units(features, arm), unseen, 0)[:, 1]


# Saving


@pytest.mark.parametrize("model", BUILT_IN)
@pytest.mark.parametrize("learner", ["auto", "s", "t", "x", "r", "dr", "transformed_outcome"])
def test_built_in_parts_load_without_pickle(learner, model, tmp_path):
    frame = by_level(120, 5, size=2, slope=1)
    options = (
        ["effect_model", "trial_model", "smooth_model", "outcome_model"] if learner == "auto" else ["model"]
    )
    spec = {"name": learner} | dict.fromkeys(options, model)
    policy = itr.fit(study(frame, features=["a", "b", "shop"]), spec, outcome_model="linear")
    policy.save(tmp_path / "policy")
    pd.testing.assert_frame_equal(itr.load_policy(tmp_path / "policy").effects(frame), policy.effects(frame))


# Reweighted classes and sampled rows


@pytest.mark.parametrize(
    "estimator",
    [
        BALANCED,
        RandomForestClassifier(class_weight="balanced_subsample"),
        LogisticRegression(class_weight={1: 5}),
        LGBMClassifier(is_unbalance=True),
        LGBMClassifier(scale_pos_weight=9),
        GaussianNB(priors=[0.5, 0.5]),
        make_pipeline(StandardScaler(), BALANCED),
        BaggingClassifier(BALANCED),
        VotingClassifier([("first", GaussianNB()), ("second", BALANCED)], voting="soft"),
        GridSearchCV(BALANCED, {"C": [1, 2]}),
        GridSearchCV(make_pipeline(GaussianNB()), [{"gaussiannb": [BALANCED]}]),
        RandomizedSearchCV(
            make_pipeline(LogisticRegression()), {"logisticregression__class_weight": [None, "balanced"]}
        ),
    ],
)
def test_reweighted_classes_are_refused(estimator):
    with pytest.raises(itr.ItrError, match="reweighs the classes"):
        model_of({"name": "sklearn", "estimator": estimator})


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(class_weight={0: 2, 1: 2}),
        CalibratedClassifierCV(BALANCED),
        make_pipeline(SelectFromModel(BALANCED), LogisticRegression()),
        GridSearchCV(LogisticRegression(), {"C": np.array([1.0, 10.0]), "class_weight": [None]}),
    ],
)
def test_classifiers_with_true_probabilities_pass(estimator):
    frame = trial(8000)
    frame["y"] = 1 * (np.random.default_rng(1).random(8000) < 0.03 + 0.035 * frame.t)
    assert effects(frame, {"name": "t", "model": estimator}).mean() == pytest.approx(0.035, abs=0.012)


def sampled_by_outcome():
    """Every buyer and one in fifty of the others. The effect is 0.01."""
    frame, rng = trial(200_000), np.random.default_rng(1)
    frame["y"] = 1 * (rng.random(len(frame)) < 0.01 + 0.01 * frame.t)
    frame = frame[(frame.y == 1) | (rng.random(len(frame)) < 0.02)]
    return frame.assign(w=np.where(frame.y, 1.0, 50.0))


def test_the_causal_forest_follows_weights_that_depend_on_the_outcome():
    pytest.importorskip("econml")
    assert effects(sampled_by_outcome(), FOREST, trial(), weights="w").mean() == pytest.approx(
        0.01, abs=0.002
    )


@pytest.mark.parametrize("name", ["CausalForestDML", "ForestDRLearner"])
def test_other_forests_refuse_only_weights_that_depend_on_the_outcome(name):
    pytest.importorskip("econml")
    with pytest.raises(itr.ItrError, match="weights depend on the outcome"):
        effects(sampled_by_outcome(), {"name": "econml", "estimator": name}, weights="w")
    frame = trial(600).assign(w=lambda d: 1 + 4 * (d.b > 0))
    learner = {"name": "econml", "estimator": name, "options": {"n_estimators": 20}}
    assert effects(frame, learner, weights="w").mean() == pytest.approx(1, abs=0.3)


def test_reweighted_classes_are_refused_inside_econml():
    pytest.importorskip("econml")
    learner = {"name": "econml", "estimator": "LinearDRLearner", "options": {"model_propensity": BALANCED}}
    with pytest.raises(itr.ItrError, match="reweighs the classes"):
        effects(trial(), learner)


# Stray and huge numbers


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("strays", [0, 1, 100, 900])
def test_a_stray_number_bends_no_model(model, strays):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2))
    y = x[:, 0] + 0.3 * rng.normal(size=1500)
    x[:strays, 0] = 999999
    fitted = model_of(model).fit(examples_of(x, y), 0)
    assert rmse(fitted.predict(x[strays:]), x[strays:, 0]) < 0.25
    assert np.abs(fitted.predict(np.array([[999999.0, 0], [-999, 0], [0, 1e30]]))).max() < 4


@pytest.mark.parametrize(
    ("usual", "codes"),
    [
        (lambda rng: rng.integers(2, size=2000), [999999, -999]),
        (lambda rng: rng.integers(1, 6, size=2000), [98, 99]),
        (lambda rng: rng.integers(18, 90, size=2000), [999, 999999]),
        (lambda rng: rng.lognormal(10.8, 0.6, size=2000), [999999]),
    ],
    ids=["flag", "rating", "age", "income"],
)
def test_codes_that_recur_get_effects_of_their_own(usual, codes):
    rng = np.random.default_rng(0)
    x = usual(rng).astype(float)
    truth = (x - x.mean()) / x.std()
    for number, code in enumerate(codes):
        x[number::20], truth[number::20] = code, number - 2
    fitted = model_of("linear").fit(examples_of(x[:, None], truth + 0.3 * rng.normal(size=2000)), 0)
    assert rmse(fitted.predict(x[:, None]), truth) < 0.05


@pytest.mark.parametrize("paying", [1.0, 0.03])
def test_a_skewed_feature_is_used_to_its_end(paying):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 2, size=(6000, 1)) * (rng.random((6000, 1)) < paying)
    fitted = model_of("linear").fit(examples_of(x[:2000], x[:2000, 0] + 0.1 * rng.normal(size=2000)), 0)
    np.testing.assert_allclose(fitted.predict(x[2000:]), x[2000:, 0], rtol=0.02, atol=0.05)


@pytest.mark.parametrize("name", PROPENSITIES)
def test_a_stray_number_bends_no_propensity(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 1))
    arm = 1 * (rng.random(3000) < expit(x[:, 0]))
    x[:30] = 999999
    estimated = propensity(name, examples_of(x, arm).features, arm, x[30:])
    assert rmse(estimated, expit(x[30:, 0])) < 0.06


def test_a_stray_number_leaves_the_average_effect():
    frame = trial()
    frame.loc[0, "a"] = 999999
    table = itr.run(study(frame), LINEAR, outcome_model="linear", tracking=False).table()
    assert table[table.metric == "ate"].estimate.item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    "learner",
    [
        "auto",
        "policy_tree",
        *({"name": "t", "model": model} for model in BUILT_IN),
        {"name": "t", "model": LGBMRegressor(n_estimators=40, num_leaves=4, verbose=-1)},
        FOREST,
        {"name": "econml", "estimator": "TLearner"},
    ],
    ids=str,
)
def test_offsets_change_no_effect(learner):
    if "econml" in str(learner) or learner is FOREST:
        pytest.importorskip("econml")
    frame = trial()
    shifted = frame.assign(y=frame.y + 1e12, a=1.7e18 + 1e9 * frame.a)
    assert rmse(effects(shifted, learner), frame.effect) < rmse(effects(frame, learner), frame.effect) + 0.06


# Categories of many levels


def by_level(levels, rows, size, slope=0, baseline=0):
    """Each shop's effect is `size` or its opposite."""
    frame, rng = trial(levels * rows), np.random.default_rng(1)
    shop = np.repeat(np.arange(levels), rows)
    frame["effect"] = size * (1 - 2 * (shop % 2)) + slope * frame.a
    noise = baseline * rng.normal(size=levels)[shop] + rng.normal(size=len(shop))
    return frame.assign(shop=[f"shop {each}" for each in shop], y=frame.b + frame.t * frame.effect + noise)


def shop_examples(shop, target, levels, weights=None, clusters=None):
    column = itr.Column(name="shop", kind="category", levels=tuple(map(str, range(levels))))
    weights = np.ones(len(shop)) if weights is None else weights
    return itr.Examples(itr.Features(shop[:, None].astype(float), (column,)), target, weights, clusters)


@pytest.mark.parametrize(
    ("levels", "rows", "size", "share"), [(600, 5, 2, 0.8), (400, 50, 2, 0.95), (400, 50, 0.3, 0.5)]
)
def test_the_default_run_finds_effects_set_by_level(levels, rows, size, share):
    frame = by_level(levels, rows, size)
    result = itr.run(study(frame, features=["a", "b", "shop"]), repeats=1, tracking=False)
    assert np.mean(frame.effect * (result.held_out().arm == 1)) > share * size / 2
    assert result.verdict.text.startswith("Personalizing helps")


@pytest.mark.parametrize(
    "learner",
    [*({"name": "dr", "model": model} for model in [*BUILT_IN, Ridge()]), "s", "t", FOREST],
    ids=str,
)
def test_every_model_uses_the_levels(learner):
    if learner is FOREST:
        pytest.importorskip("econml")
    frame = by_level(600, 5, size=2)
    assert rmse(effects(frame, learner, features=["a", "b", "shop"]), frame.effect) < 1


@pytest.mark.parametrize("learner", ["auto", "s", LINEAR, {"name": "r", "model": "lightgbm"}], ids=str)
@pytest.mark.parametrize("baseline", [0, 1])
def test_levels_without_effects_add_none(learner, baseline):
    frame = by_level(600, 5, size=0, slope=1, baseline=baseline)
    same_but_for_shop = frame.assign(a=1.0, b=0.0)
    assert effects(frame, learner, same_but_for_shop, features=["a", "b", "shop"]).std() < 0.05
    assert rmse(effects(frame, learner, features=["a", "b", "shop"]), frame.effect) < 0.35


def test_pooling_is_near_the_best_possible_under_uneven_weights():
    rng = np.random.default_rng(0)
    truth, shop = rng.normal(size=10_000), rng.integers(10_000, size=50_000)
    weights = rng.choice([0.02, 1.0], size=50_000)
    target = truth[shop] + rng.normal(size=50_000) / np.sqrt(weights)
    fitted = model_of("linear").fit(shop_examples(shop, target, 10_000, weights), 0)
    posterior = np.bincount(shop, weights * target, 10_000) / (1 + np.bincount(shop, weights, 10_000))
    assert rmse(fitted.predict(np.arange(10_000.0)[:, None]), posterior) < 0.03
    assert fitted.predict(np.array([[np.nan]])) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("noise", ["heavy tails", "rare events", "uneven weights", "clusters"])
def test_noise_is_seldom_taken_for_level_effects(noise):
    found, shop = 0, np.repeat(np.arange(200), 6)
    for seed in range(100):
        rng = np.random.default_rng(seed)
        options = {
            "heavy tails": {"target": rng.lognormal(0, 2, size=1200)},
            "rare events": {"target": 1.0 * (rng.random(1200) < 0.02)},
            "uneven weights": {"target": rng.normal(size=1200), "weights": rng.lognormal(0, 2, size=1200)},
            "clusters": {"target": rng.normal(size=400).repeat(3), "clusters": np.arange(1200) // 3},
        }
        examples = shop_examples(shop, levels=200, **options[noise])
        found += np.ptp(model_of("linear").fit(examples, 0).predict(examples.features.values)) > 0
    assert found <= 3


@pytest.mark.parametrize("name", PROPENSITIES)
@pytest.mark.parametrize(("spread", "limit"), [(0, 0.02), (1, 0.11)])
def test_propensities_by_level_do_not_overfit(name, spread, limit):
    rng = np.random.default_rng(0)
    truth, shop = expit(spread * rng.normal(size=300)), np.repeat(np.arange(300), 20)
    arm = 1 * (rng.random(6000) < truth[shop])
    estimated = propensity(name, shop_examples(shop, arm, 300).features, arm, np.arange(300.0)[:, None])
    assert rmse(estimated, truth) < limit


def test_a_tree_never_splits_on_a_rare_level():
    frame = trial(400)
    frame["shop"] = np.where(frame.index < 16, "rare " + (frame.index // 8).astype(str), "common")
    frame["y"] = frame.t * np.where(frame.shop == "rare 0", 50, np.where(frame.shop == "common", -1, -50))
    learner = {"name": "policy_tree", "min_leaf": 2}
    arms = itr.fit(study(frame, features=["shop"]), learner, outcome_model="linear").assign(frame)
    assert arms[:16].nunique() == 1


def test_each_of_several_arms_gets_its_own_level_effects():
    frame, rng = by_level(300, 30, size=1, baseline=1), np.random.default_rng(2)
    third = rng.random(len(frame)) < 1 / 3
    frame["y"] += np.where(third, 0.5 - frame.t * frame.effect, 0)
    frame.loc[third, "t"] = 2
    estimated = effects(frame, "auto", features=["a", "b", "shop"])
    assert rmse(estimated[:, 0], frame.effect) < 0.5
    assert rmse(estimated[:, 1], 0.5) < 0.15


@pytest.mark.parametrize("model", [{"name": "lightgbm", "trees": 100}, ExtraTreesRegressor(20)], ids=str)
def test_a_model_that_memorizes_its_rows_still_uses_the_levels(model):
    frame = by_level(200, 20, size=2)
    new = frame.assign(a=frame.b, b=frame.a)
    estimated = effects(frame, {"name": "dr", "model": model}, new, features=["a", "b", "shop"])
    assert np.mean(np.sign(estimated) == np.sign(frame.effect)) > 0.8
