"""Against a real Dask scheduler with two worker processes, on loopback."""

import os
import signal
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import itrplatform as itr

LINEAR = {"name": "dr", "model": "linear"}
KEYS = ["policy", "metric", "outcome", "arm", "budget", "versus", "group"]
METRICS = ["pape", "aupec", "gates"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def simulate(rows, seed=0):
    """Sorted by arm, so that some partitions hold only one."""
    rng = np.random.default_rng(seed)
    region, x = rng.choice(["north", "south"], rows), rng.normal(size=rows)
    mailed = rng.random(rows) < np.where(region == "north", 0.3, 0.6)
    frame = pd.DataFrame({"x": x, "region": region, "arm": np.where(mailed, "mail", "none")})
    frame = frame.assign(
        y=x + mailed * x / 2 + rng.normal(size=rows), w=rng.uniform(1, 3, rows), tied=x.round()
    )
    return frame.sort_values("arm", ignore_index=True)


def write(table, folder):
    for number, rows in enumerate(np.array_split(table.index, 6)):
        table.loc[rows].to_parquet(folder / f"{number}.parquet", index=False)
    return folder


@pytest.fixture(scope="module")
def table():
    return simulate(60_000)


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    return write(table, tmp_path_factory.mktemp("partitions"))


def first_feature():
    """An outcome model that ignores its data, so that two runs have the very same one."""

    @dataclass
    class Identity:
        def predict(self, values):
            return values[:, 0]

    class FirstFeature(itr.Model):
        def fit(self, examples, seed):
            return Identity()

    return FirstFeature()


def assert_agree(summed, in_memory, tolerance):
    both = (
        summed.table()
        .astype(dict.fromkeys(KEYS, str))
        .merge(in_memory.table().astype(dict.fromkeys(KEYS, str)), on=KEYS, validate="1:1")
    )
    assert len(both) == len(summed.table())
    both = both.dropna(subset="std_error_y")
    assert set(both.metric) >= {"ate", "pav", "gain", *METRICS}
    assert ((both.estimate_x - both.estimate_y).abs() / both.std_error_y).max() < tolerance
    assert (both.std_error_x / both.std_error_y - 1).abs().max() < tolerance


@pytest.mark.parametrize("design", [{}, {"strata": "region", "weights": "w"}])
def test_partitions_agree_with_memory(client, study_of, tmp_path, design):
    table = simulate(400_000)  # twice the sample that places the bins
    folder = write(table, tmp_path)
    policy = itr.fit(study_of(simulate(6000, seed=1), strata="region"), LINEAR, outcome_model="linear")
    options = {
        "scores": {"smooth": "x", "tied": "tied", "policy": policy},
        "budgets": [0.2, {"count": 6000}],
        "metrics": METRICS,
        "outcome_model": first_feature(),
        "tracking": False,
    }
    study = study_of(folder, **design)
    summed = itr.evaluate(study, scheduler=client, **options)
    in_memory = itr.evaluate(study_of(table, **design), **options)
    assert_agree(summed, in_memory, 0.01)
    assert summed.about["fingerprint"] == in_memory.about["fingerprint"]
    assert "frame" not in vars(study)


def test_one_seed_gives_one_table_on_one_core_two_and_the_cluster(client, table, folder, study_of, quick):
    for data, options in ((table[::20], {}), (folder, {"train_rows": 3000})):
        one, two, cluster = (
            itr.run(study_of(data, strata="region"), LINEAR, budgets=0.2, **quick | where | options).table()
            for where in ({"n_jobs": 1}, {"n_jobs": 2}, {"scheduler": client.scheduler.address})
        )
        pd.testing.assert_frame_equal(one, two, check_exact=True)
        pd.testing.assert_frame_equal(one, cluster, check_exact=True)


def test_a_sample_trains_and_the_rest_evaluate_observational_data(folder, study_of, quick):
    study = study_of(folder, design="observational")
    result = itr.run(study, LINEAR, train_rows=5000, budgets={"count": 6000}, propensity="logistic", **quick)
    gain = result.table().query("metric == 'gain' and arm == 'none' and budget.isna()").iloc[0]
    assert (result.about["units"], result.about["held_out"]) == (60_000, 55_000)
    assert abs(gain.estimate - 0.5 / np.sqrt(2 * np.pi)) < 3 * gain.std_error
    assert (result.policy(budget={"count": 6000}).assign(folder) == "mail").sum() == pytest.approx(
        6000, rel=0.15
    )


@pytest.mark.parametrize("killed", [1, 2])
def test_killing_workers_changes_nothing(client, folder, study_of, quick, killed):
    client.wait_for_workers(2)
    victims = list(client.run(os.getpid).values())[:killed]

    def kill(title, done, total):
        while victims and (title, done) == ("Evaluating", 1):
            os.kill(victims.pop(), signal.SIGKILL)

    calm, stormy = (
        itr.evaluate(
            study_of(folder, strata="region"),
            scores="x",
            train_rows=3000,
            scheduler=client,
            progress=progress,
            **quick,
        )
        for progress in (None, kill)
    )
    assert not victims
    pd.testing.assert_frame_equal(calm.table(), stormy.table(), check_exact=True)


@pytest.mark.parametrize("budget", [None, 0.1, {"count": 0}])
def test_assigning_partitions_equals_assigning_the_table(client, table, folder, study_of, budget):
    policy = itr.fit(study_of(table[::7], strata="region"), LINEAR, outcome_model="linear")
    counts = itr.assign_partitions(policy, folder, "assigned", budget=budget, scheduler=client)
    expected = policy.assign(table, budget=budget)
    assert (pd.read_parquet("assigned").assigned_arm == expected).all()
    assert counts == expected.value_counts().to_dict()


def test_a_coarse_cap_is_never_exceeded(table, folder, study_of, monkeypatch):
    monkeypatch.setattr("itrplatform.pipeline.partitioned.assign._EDGES", 600)
    policy = itr.fit(study_of(table[::7], features=["tied"]), LINEAR, outcome_model="linear")
    assert 4700 < itr.assign_partitions(policy, folder, "assigned", budget={"count": 5000})["mail"] <= 5000


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ({"cluster": "tied"}, {}, "by partition with `cluster`"),
        ({}, {"metrics": ["matching_loss"]}, "rules out the metric `matching_loss`"),
        ({}, {"scores": {"array": np.zeros(60_000)}}, "arrays"),
        ({}, {"scores": "nope"}, "Unknown column 'nope'"),
    ],
)
def test_what_has_no_summed_form_is_refused(folder, study_of, quick, study, options, message):
    with pytest.raises(itr.ItrError, match=message):
        itr.evaluate(study_of(folder, **study), **{"scores": "x", "train_rows": 2000} | quick | options)


def test_a_policy_is_refused_on_the_partitions_it_was_trained_on(table, folder, study_of, quick):
    policy = itr.fit(study_of(table, strata="region"), LINEAR, outcome_model="linear")
    with pytest.raises(itr.ItrError, match="was trained on"):
        itr.evaluate(study_of(folder, strata="region"), scores={"policy": policy}, train_rows=2000, **quick)
