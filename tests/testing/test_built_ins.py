"""Every registered component keeps its contract, which for learners includes the leak test."""

import numpy as np
import pytest
import sqlalchemy
from sklearn.linear_model import LogisticRegression, Ridge

import itrplatform as itr

OPTIONS = {
    "sklearn": {"estimator": Ridge()},
    "causal_forest": {"trees": 8},
    "econml": {"estimator": "LinearDML", "options": {"model_y": Ridge(), "model_t": LogisticRegression()}},
}
"""For the components that hold other libraries' objects, and so may need pickle."""


def built_in(kind):
    components = itr.Registry().components(kind)
    return [name for name, each in components.items() if each.__module__.startswith("itrplatform_")]


def cheap(name):
    """Base models have their own checks, so a learner that takes one gets the quickest."""
    fields = itr.default_registry().components("learner")[name].model_fields
    model = {"name": "lightgbm", "trees": 60} if name == "s" else "linear"  # `s` needs interactions
    return {"name": name} | {option: model for option in ("model", "effect_model") if option in fields}


@pytest.mark.parametrize("name", built_in("learner"))
def test_learner(name):
    itr.testing.check_learner(cheap(name) | OPTIONS.get(name, {}), allow_pickle=name in OPTIONS)


@pytest.mark.parametrize("name", built_in("model"))
def test_model(name):
    itr.testing.check_model({"name": name, **OPTIONS.get(name, {})}, allow_pickle=name in OPTIONS)


@pytest.mark.parametrize("name", built_in("propensity model"))
def test_propensity_model(name):
    itr.testing.check_propensity_model(name)


@pytest.mark.parametrize("name", built_in("metric"))
def test_metric(name):
    itr.testing.check_metric(name)


def store(name, frame, folder):
    if name == "frame":
        return frame
    if name == "sql":
        url = f"sqlite:///{folder / 'trial.db'}"
        frame.to_sql("trial", sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool), index=False)
        return {"name": "sql", "url": url, "table": "trial"}
    if name == "duckdb":
        with pytest.importorskip("duckdb").connect(folder / "trial.duckdb") as database:
            database.from_df(frame).create("trial")
        return folder / "trial.duckdb"
    if name == "delta":
        pytest.importorskip("deltalake").write_deltalake(folder / "trial", frame)
        return folder / "trial"
    suffix, write = {
        "csv": ("csv", lambda path: frame.to_csv(path, index=False)),
        "parquet": ("parquet", frame.to_parquet),
        "excel": ("xlsx", lambda path: frame.to_excel(path, index=False)),
        "jsonl": ("jsonl", lambda path: frame.to_json(path, orient="records", lines=True)),
        "stata": ("dta", lambda path: frame.to_stata(path, write_index=False, version=118)),
    }[name]
    write(folder / f"trial.{suffix}")
    return folder / f"trial.{suffix}"


@pytest.mark.parametrize("name", built_in("connector"))
def test_connector(name):
    itr.testing.check_connector(lambda frame, folder: store(name, frame, folder))


@pytest.mark.parametrize("regime", ["dynamic", "static"])
def test_a_folds_outcomes_never_reach_its_regime(regime):
    simulation = itr.datasets.pham(600)
    frame = simulation.frame.assign(fold=np.arange(600) % 3)
    own = frame.fold == 1
    noisy = frame.assign(y2=frame.y2.mask(own, np.random.default_rng(0).normal(size=600)))
    settings = {
        "regime": regime,
        "folds": "fold",
        "outcome_model": "linear",
        "metrics": [],
        "tracking": False,
    }
    before, after = (
        itr.run(itr.Study(f, **simulation.options), cheap("dr"), **settings) for f in (frame, noisy)
    )
    for stage in (0, 1):
        assert before.held_out(stage=stage)[own].equals(after.held_out(stage=stage)[own])
    assert not before.held_out()[~own].equals(after.held_out()[~own])
