"""Tables that would give a confident wrong answer are refused, and their innocent twins are not."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
import itrplatform_metrics
from tests.defaults.trials import LINEAR, OVERFIT, QUICK, fit, row, study, trial


def folder_of(rows, parts=3):
    Path("rows").mkdir()
    for number, part in enumerate(np.array_split(rows.index, parts)):
        rows.loc[part].to_parquet(f"rows/{number}.parquet", index=False)
    return "rows"


# The treatment leaks into an input


@pytest.mark.parametrize("redeemed", [1.0, 0.1])
@pytest.mark.parametrize("design", ["randomized", "observational"])
def test_a_cost_that_was_spent_is_refused(redeemed, design):
    rows = trial(2000)
    rows["paid"] = 3.0 * rows.arm * (np.random.default_rng(1).random(2000) < redeemed)
    with pytest.raises(itr.ItrError, match=r"'paid'.*spent"):
        fit(rows, costs={1: "paid"}, value=1, design=design)


def test_a_cost_that_tells_the_chosen_arm_is_refused():
    with pytest.raises(itr.ItrError, match="spent"):
        fit(
            trial().assign(paid=lambda rows: 1 + 8 * rows.arm),
            costs={1: "paid"},
            value=1,
            design="observational",
        )


def test_a_skewed_cost_that_was_known_passes():
    assert fit(trial().assign(fee=lambda rows: np.exp(2 * rows.z) / 50), costs={1: "fee"}, value=1)


@pytest.mark.parametrize("feature", ["opened", "echo"])
def test_a_feature_that_the_arm_changed_withholds_the_verdict(feature):
    rows, rng = trial(4000), np.random.default_rng(1)
    rows["opened"] = rows.arm * (rng.random(4000) < 0.06)
    rows["y"] = 4 * rows.opened + rng.normal(0, 0.5, 4000)
    rows["echo"] = rows.y + rng.normal(0, 0.2, 4000)
    verdict = itr.run(study(rows, features=["x", feature]), LINEAR, **QUICK).verdict
    assert verdict.withheld
    assert repr(feature) in verdict.text


# Units count twice


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[5:],
        lambda rows: rows[rows.z > 0.8],
        lambda rows: pd.concat([rows, trial(3000, seed=3)]),
        lambda rows: rows.assign(y=rows.y > 0),
        lambda rows: rows.astype({"x": "float32"}),
    ],
    ids=["fewer rows", "a segment", "a grown table", "another outcome", "single precision"],
)
def test_a_policy_is_refused_on_rows_that_it_learned_from(change):
    rows = trial(1500, slope=0)
    with pytest.raises(itr.ItrError, match="was trained on"):
        itr.evaluate(study(change(rows).reset_index(drop=True)), scores={"old": fit(rows, OVERFIT)}, **QUICK)


def test_a_policy_is_refused_on_the_folder_that_gave_its_training_sample():
    folder = folder_of(trial(9000))
    policy = itr.run(study(folder), LINEAR, train_rows=1500, **QUICK).policy("dr")
    with pytest.raises(itr.ItrError, match="was trained on"):
        itr.evaluate(study(folder), scores={"old": policy}, train_rows=500, **QUICK)


def test_ids_give_training_rows_away_after_their_features_were_refreshed():
    rows = trial().assign(id=range(1000))
    with pytest.raises(itr.ItrError, match="was trained on"):
        itr.evaluate(study(rows.assign(x=rows.x + 1), id="id"), scores={"old": fit(rows, id="id")}, **QUICK)


def test_row_numbers_of_two_trials_sorted_by_arm_give_nothing_away():
    first, second = (trial(seed=seed).sort_values("arm").assign(id=range(1000)) for seed in (0, 1))
    assert itr.evaluate(study(second, id="id"), scores={"old": fit(first, id="id")}, **QUICK)


def test_an_observational_window_that_half_overlaps_is_refused():
    rows, chosen = trial(3000), {"design": "observational"}
    with pytest.raises(itr.ItrError, match="was trained on"):
        itr.evaluate(study(rows[1000:], **chosen), scores={"old": fit(rows[:2000], **chosen)}, **QUICK)


def test_the_same_customers_in_a_new_experiment_pass():
    rows = trial(3000).assign(id=range(3000))
    again = rows.assign(arm=trial(3000, seed=1).arm)
    again["y"] = again.z + again.arm * again.x + trial(3000, seed=2).x
    assert itr.evaluate(
        study(again, id="id"), scores={"old": fit(rows, id="id")}, **QUICK
    ).verdict.personalize


@pytest.mark.parametrize("copies", [lambda rng: 2, lambda rng: rng.integers(1, 4, 600)], ids=["all", "some"])
def test_rows_that_a_join_multiplied_are_refused(copies):
    rows = trial(600).assign(customer=range(600))
    joined = rows.loc[rows.index.repeat(copies(np.random.default_rng(0)))]
    with pytest.raises(itr.ItrError, match="repeat another"):
        itr.run(study(joined), LINEAR, **QUICK)
    assert itr.run(study(joined, cluster="customer"), LINEAR, **QUICK).verdict.personalize


def test_an_uneven_join_is_refused_among_coarse_features():
    rows = trial(2000).round({"x": 0, "z": 0})
    with pytest.raises(itr.ItrError, match="repeat another"):
        fit(rows.loc[rows.index.repeat(np.random.default_rng(0).geometric(0.3, 2000))])


def test_blocks_of_a_fixed_size_pass():
    site = np.arange(1000) // 10
    rows = trial().assign(site=site, x=site % 7, z=site // 7, arm=np.arange(1000) % 2)
    assert fit(rows.assign(y=rows.y > 2.5), strata="site")


def test_rows_that_repeat_by_chance_pass():
    rows = trial(4000).round({"x": 0, "z": 0}).assign(y=lambda rows: rows.y > 1)
    assert rows.duplicated().mean() > 0.9
    assert not itr.run(study(rows), LINEAR, **QUICK).verdict.withheld


def test_an_id_that_repeats_across_partitions_is_refused():
    folder = folder_of(trial(3000).assign(id=np.arange(3000) % 2990))
    with pytest.raises(itr.ItrError, match="'id' repeats"):
        itr.evaluate(study(folder, id="id"), scores="x", train_rows=100, **QUICK)


def test_a_noisy_copy_of_the_outcome_is_caught_across_partitions():
    rows = trial(40_000, slope=0).assign(y=lambda rows: rows.y + 0.15 * rows.arm)
    rows["after"] = rows.y + np.random.default_rng(1).normal(size=len(rows))
    write_partitions(rows)
    result = itr.run(study("parts", features=["x", "z", "after"]), [LINEAR], train_rows=1000, **QUICK)
    assert result.verdict.withheld
    assert "'after'" in result.verdict.text


def test_a_feature_may_be_empty_in_one_partition():
    rows = trial(4000)
    write_partitions(rows.assign(z=rows.z.where(rows.index >= 1000)))
    assert sum(itr.assign_partitions(fit(), "parts", "assigned", n_jobs=1).values()) == 4000


def write_partitions(rows):
    Path("parts").mkdir()
    for number, part in rows.groupby(np.arange(len(rows)) * 4 // len(rows)):
        part.to_parquet(f"parts/{number}.parquet", index=False)


def test_hillstrom_keeps_its_honest_repeats(real_data):
    rows = pd.read_csv(real_data / "hillstrom.csv.gz")
    roles = {"treatment": "segment", "control": "No E-Mail", "outcome": "visit", "features": rows.columns[:8]}
    result = itr.evaluate(study(rows, **roles), rules={"all": "Mens E-Mail"}, **QUICK)
    assert (rows.duplicated().sum(), result.about["units"], result.verdict.withheld) == (6562, 64_000, False)


# Intervals rest on a few units


@pytest.mark.parametrize("skew", [0.0, 1.0])
def test_a_small_control_with_few_events_is_covered(skew):
    rng, treated = np.random.default_rng(0), np.arange(2000) >= 100
    covered = []
    for _ in range(200):
        outcome = (rng.random(2000) < 0.01) * rng.lognormal(-(skew**2) / 2, skew, 2000)
        low, high = itrplatform_metrics.pav(treated, np.zeros(2000), outcome).interval()
        covered.append(low < 0.01 < high)
    assert np.mean(covered) >= 0.93


def test_one_cluster_with_most_rows_is_covered():
    site, covered = np.repeat(np.arange(30), [580] + [5] * 29), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        rows = trial(len(site), seed).assign(site=site, arm=rng.permutation(np.arange(30) % 2)[site])
        rows["y"] = rng.normal(size=30)[site] + rows.z
        result = itr.evaluate(study(rows, features=[], cluster="site"), rules={"all": 1}, metrics=[], **QUICK)
        covered.append(row(result, "ate").ci_low < 0 < row(result, "ate").ci_high)
    assert np.mean(covered) >= 0.93


# An input is ignored or misread


def test_known_probabilities_of_a_plugin_are_used():
    class ByZ(itr.PropensityModel):
        estimated = False

        def probabilities(self, training, new, seed):
            chance = np.where(new.features.values[:, 1] > 0, 0.8, 0.2)
            return np.column_stack([1 - chance, chance])

    rows = trial(4000)
    rows["p"] = np.where(rows.z > 0, 0.8, 0.2)
    rows["arm"] = (np.random.default_rng(1).random(4000) < rows.p).astype(int)
    by_plugin = itr.evaluate(study(rows, design="observational"), scores="x", propensity=ByZ(), **QUICK)
    stated = itr.evaluate(study(rows, probabilities={1: "p"}), scores="x", **QUICK)
    assert row(by_plugin, "ate").estimate == pytest.approx(row(stated, "ate").estimate, abs=0.005)


def test_a_metric_sees_the_arms_within_the_budget():
    class Treated(itr.Metric):
        budgets = "only"

        def measure(self, held_out):
            return held_out.mean(held_out.arm > 0)

    result = itr.run(study(trial()), LINEAR, metrics=[Treated], budgets=0.1, **QUICK)
    assert row(result, "Treated", budget=0.1).estimate == pytest.approx(0.1, abs=0.005)


def test_a_probability_is_not_read_as_a_rule():
    rows = trial()
    with pytest.raises(itr.ItrError, match="probabilities"):
        itrplatform_metrics.pav(rows.arm, np.full(1000, 0.1), rows.y)


def test_logged_probabilities_work_with_allowed():
    rows = trial(3000).assign(reachable=lambda rows: rows.z > 0)
    rows = rows.assign(arm=rows.arm * rows.reachable, logged=np.where(rows.reachable, 0.5, 1.0))
    result = itr.run(study(rows, probabilities="logged", allowed={1: "reachable"}), LINEAR, **QUICK)
    assert result.verdict.personalize


def test_evaluate_loads_policies_through_the_registry_given():
    class Shelf:
        @itr.hookimpl
        def register_policy_loaders(self, register):
            register(lambda address, tracking: nullcontext("policy") if address == "shelf:/old" else None)

    registry = itr.Registry()
    registry.add_plugin(Shelf())
    fit().save("policy")
    result = itr.evaluate(study(trial(seed=1)), scores={"old": "shelf:/old"}, registry=registry, **QUICK)
    assert result.verdict.personalize


def test_a_partitioned_fit_keeps_the_id_and_says_that_it_sampled():
    folder = folder_of(trial(3000).assign(id=range(3000)))
    result = itr.run(study(folder, id="id"), "policy_tree", train_rows=1000, budgets=0.1, **QUICK)
    assert "id" in result.policy("policy_tree", budget=0.1).columns()
    assert result.about["sampled"] == 1000


def test_scores_that_differ_by_rounding_error_are_tied():
    rows = trial(3000).assign(noisy=lambda rows: 0.3 + 1e-16 * rows.x.round(), flat=0.3)
    assert rows.noisy.nunique() > 1
    result = itr.evaluate(study(rows), scores=["noisy", "flat"], budgets=0.2, **QUICK)
    assert not result.verdict.by_budget[0].personalize
    assert row(result, "pape", policy="noisy", budget=0.2).estimate == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("outcome_model", ["linear", "blend"])
def test_a_huge_offset_of_the_outcome_changes_no_effect(outcome_model):
    rows = trial(2000).assign(y=lambda rows: rows.y + rows.arm)
    plain, offset = (
        row(itr.run(study(each), LINEAR, **QUICK | {"outcome_model": outcome_model}), "ate")
        for each in (rows, rows.assign(y=rows.y + 1e12))
    )
    assert offset.estimate == pytest.approx(plain.estimate, abs=0.01)
    assert offset.std_error == pytest.approx(plain.std_error, rel=0.05)


def test_matching_loss_does_not_depend_on_the_order_of_the_learners():
    pham, learners = itr.datasets.pham(1200).study(), [LINEAR, {"name": "t", "model": "linear"}]
    first, second = (
        row(itr.run(pham, order, **QUICK), "matching_loss", policy="dr", stage=0).estimate
        for order in (learners, learners[::-1])
    )
    assert first == second


def test_versions_are_arms_and_north_america_is_a_region():
    rows = trial(1200).assign(arm=["1.0", "1.1", "1.10"] * 400, region=["NA", "NA", "NA", "EU"] * 300)
    policy = fit(rows, control="1.0", strata="region", features=["x", "region"])
    assert policy.arms() == ("1.0", "1.1", "1.10")
    assert policy.spec.stages[0].columns[1].levels == ("EU", "NA")


def test_a_slip_in_a_category_changes_nothing():
    rows = trial().assign(channel=lambda rows: np.where(rows.x > 0, "web", "shop"))
    slipped = rows.assign(channel=[f"{rows.channel[0].upper()}.", *rows.channel[1:]])
    clean, other = (fit(each, features=["channel"]) for each in (rows, slipped))
    assert other.effects(slipped).equals(clean.effects(rows))


def test_categories_seen_once_are_counted():
    rows = trial().assign(shop=[f"once {at}" for at in range(40)] + ["common", "usual"] * 480)
    result = itr.run(study(rows, features=["x", "shop"]), LINEAR, **QUICK)
    assert any("40 categories with 40 rows" in note for note in result.notes)
