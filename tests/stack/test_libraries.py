"""Estimators, back ends and hooks as people have them."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import itrplatform as itr

LINE, QUICK = {"name": "dr", "model": "linear"}, {"outcome_model": "linear", "n_jobs": 1}
rng = np.random.default_rng(0)
ROWS = pd.DataFrame({
    "age": np.where(rng.random(2_000) < 0.1, np.nan, rng.normal(40, 10, 2_000)),
    "channel": rng.choice(["web", "shop", "phone"], 2_000),
    "joined": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(300, size=2_000), "D"),
    "arm": rng.integers(2, size=2_000),
})  # fmt: skip
TRUTH = np.where(ROWS.channel == "web", 2.0, -1.0)
STUDY = itr.Study(
    ROWS.assign(y=ROWS.arm * TRUTH + rng.normal(size=2_000)),
    treatment="arm", control=0, outcome="y", features=["age", "channel", "joined"], design="randomized",
)  # fmt: skip


def pipeline(categories, last=None):
    encoder = OneHotEncoder(categories=[["web", "shop", "phone"]])
    columns = make_column_transformer((SimpleImputer(), ["age"]), (encoder, categories))
    return make_pipeline(columns, last or DecisionTreeRegressor(max_depth=3, min_samples_leaf=100))


def learns_and_loads_without_pickle(learner):
    policy = itr.fit(STUDY, learner, **QUICK)
    assert np.abs(policy.effects(ROWS)[1] - TRUTH).mean() < 0.3
    policy.save("policy")
    assert itr.load_policy("policy").effects(ROWS).equals(policy.effects(ROWS))


@pytest.mark.parametrize("learner", ["dr", "s", "t", "r"])
def test_a_pipeline_selects_the_users_columns(learner):
    learns_and_loads_without_pickle({"name": learner, "model": pipeline(["channel"])})


@pytest.mark.parametrize("kind", [object, "category"])
def test_a_pipeline_selects_by_type(kind):
    learns_and_loads_without_pickle(
        {"name": "dr", "model": pipeline(make_column_selector(dtype_include=kind))}
    )


def test_a_column_that_is_no_feature_is_named():
    with pytest.raises(itr.ItrError, match="Did you mean 'channel'"):
        itr.fit(STUDY, {"name": "dr", "model": pipeline(["chanel"])}, **QUICK)


@pytest.mark.parametrize(
    "model",
    [
        VotingRegressor([("a", Ridge()), ("b", Ridge(10))]),
        StackingRegressor([("a", Ridge()), ("b", Ridge(10))], cv=2),
        GridSearchCV(Ridge(), {"alpha": [1, 10]}, cv=2),
        GridSearchCV(pipeline(["channel"], Ridge()), {"ridge__alpha": [1, 10]}, cv=2),
    ],
)
def test_ensembles_and_searches_take_weights(model):
    weighted = itr.Study(
        STUDY.frame.assign(w=1 + ROWS.index % 2), **STUDY.spec.model_dump(exclude_defaults=True), weights="w"
    )
    assert (
        np.abs(itr.fit(weighted, {"name": "dr", "model": model}, **QUICK).effects(ROWS)[1] - TRUTH).mean()
        < 0.3
    )
    learns_and_loads_without_pickle({"name": "dr", "model": model})


def test_a_plugin_gets_its_features_as_a_frame():
    frame = STUDY.sample.stages[0].features.to_frame().set_axis(STUDY.sample.position).sort_index()
    pd.testing.assert_frame_equal(
        frame.astype({"channel": str}), ROWS[list(frame)], check_dtype=False, check_index_type=False
    )


def test_econml_may_name_the_arms():
    dml = pytest.importorskip("econml.dml")
    labelled = STUDY.frame.assign(arm=np.where(ROWS.arm, "mail", "none"))
    study = itr.Study(
        labelled,
        **STUDY.spec.model_dump(exclude_defaults=True) | {"control": "none", "features": ["channel"]},
    )
    estimator = dml.LinearDML(model_y=Ridge(), discrete_treatment=True, categories=["none", "mail"])
    effects = itr.fit(study, {"name": "econml", "estimator": estimator}, **QUICK).effects(ROWS).mail
    assert np.abs(effects - TRUTH).mean() < 0.3


def table(**options):
    return itr.run(STUDY, LINE, **QUICK | options, repeats=1, metrics=[], tracking=False).table()


def test_joblibs_multiprocessing_changes_nothing():
    with joblib.parallel_config("multiprocessing"):
        pd.testing.assert_frame_equal(table(n_jobs=2), table())


def test_an_adaptive_cluster_is_woken():
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 0,
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, timeout=5) as client:
        cluster.adapt(minimum=0, maximum=1)
        pd.testing.assert_frame_equal(table(scheduler=client), table())


def test_a_wrapper_hook_runs():
    class Mine(itr.Learner):
        name = "mine"

        def fit(self, decision, seed):
            raise NotImplementedError

    class Plugin:
        @itr.hookimpl(wrapper=True)
        def register_learners(self, register):
            register(Mine)
            return (yield)

    registry = itr.Registry()
    registry.add_plugin(Plugin())
    assert {"mine", "auto"} <= set(registry.components("learner"))
