from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import itrplatform as itr
from itrplatform.policy.shapley import shapley_values
from tests.defaults.trials import LINEAR
from tests.helped.studies import FEATURES, customers, study


def by_every_order(function, row, background):
    contributions, orders = np.zeros(len(row)), list(permutations(range(len(row))))
    for order in orders:
        mixed = background.copy()
        for feature in order:
            contributions[feature] -= function(mixed).mean()
            mixed[:, feature] = row[feature]
            contributions[feature] += function(mixed).mean()
    return contributions / len(orders)


@given(st.integers(0, 1000))
def test_few_features_get_exact_shapley_values(seed):
    rng = np.random.default_rng(seed)
    rows, background = rng.normal(size=(2, 4)), rng.normal(size=(6, 4))

    def function(values):
        return np.tanh(values[:, :3].prod(axis=1)) + values[:, 0] * (values[:, 3] > 1.5)

    found, _ = shapley_values(function, rows, background)
    assert found == pytest.approx(
        np.array([by_every_order(function, row, background) for row in rows]), abs=1e-6
    )


def test_many_features_get_exact_values_for_products_of_two():
    rng = np.random.default_rng(0)
    rows, background, matrix = rng.normal(size=(5, 12)), rng.normal(size=(9, 12)), rng.normal(size=(12, 12))
    found, _ = shapley_values(lambda values: np.vecdot(values @ matrix, values), rows, background)
    exact = [
        np.mean((row - background) * ((row + background) @ (matrix + matrix.T)) / 2, axis=0) for row in rows
    ]
    assert found == pytest.approx(np.array(exact))


def fit(rows, learner=LINEAR, **roles):
    return itr.fit(study(rows, **roles), learner, outcome_model="linear", n_jobs=1)


def test_a_lines_contributions_are_its_slopes_times_the_distance_from_the_mean():
    rows = customers().assign(x=lambda rows: np.exp(rows.x / 2))
    policy = fit(rows)
    slope = (policy.effects(rows[:1].assign(x=2)) - policy.effects(rows[:1].assign(x=1))).iloc[0, 0]
    found = policy.explain(rows[:20])
    assert list(found) == [*FEATURES, "average"]
    assert found.x.to_numpy() == pytest.approx(slope * (rows.x[:20] - rows.x.mean()).to_numpy())
    assert policy.explain(rows[:1], background=rows[:1]).iloc[0, :-1].tolist() == pytest.approx([0] * 4)


@pytest.mark.parametrize("learner", ["auto", "policy_tree", {"name": "t", "model": "lightgbm"}])
def test_explanations_and_outcomes_add_up_to_the_effects_and_survive_saving(learner, tmp_path):
    rows = customers(900, arms=3)
    rows.loc[::7, ["age", "channel"]] = None
    fit(rows, learner, minimize=True, value=2, costs={2: 0.1}).save(tmp_path / "policy")
    policy, rows = itr.load_policy(tmp_path / "policy"), rows[10:40]
    effects, outcomes = policy.effects(rows), policy.outcomes(rows)
    assert policy.explain(rows, 2).sum(axis=1).to_numpy() == pytest.approx(effects[2].to_numpy(), abs=1e-6)
    assert (outcomes[1] - outcomes[0]).to_numpy() == pytest.approx(effects[1].to_numpy())
    best, given_arms = policy.explain(rows, details=True), policy.assign(rows)
    assert (best.arm == given_arms)[given_arms != 0].all()
    assert ("path" in best) == (learner == "policy_tree")
    assert best[FEATURES][:1].to_numpy() == pytest.approx(
        policy.explain(rows[:1])[FEATURES].to_numpy(), abs=1e-6
    )


def test_a_trees_path_is_true_of_its_row():
    rows = customers()
    paths = fit(rows, "policy_tree", features=["x", "z"]).explain(rows, details=True).path
    assert paths.nunique() > 1
    for path in paths.unique():
        assert rows.eval(path).equals(paths.eq(path).astype(bool))


def test_expected_outcomes_are_near_the_truth_despite_a_confounder_that_no_rule_reads():
    rows = customers(6000, confounded=True)
    roles = {"design": "observational", "features": ["x", "channel"], "confounders": ["z"]}
    found = fit(rows, **roles).outcomes(rows)
    assert np.abs(found[0] - 5).mean() < 0.1
    assert np.abs(found[1] - 5 - rows.effect).mean() < 0.1


def test_a_learner_that_models_the_outcome_gives_its_own_predictions():
    rows = customers()
    learner = {"name": "t", "model": {"name": "linear", "penalty": 1e-9}}
    found = fit(rows, learner, features=["x"]).outcomes(rows)
    for arm, own in rows.groupby("arm"):
        line = np.polyval(np.polyfit(own.x, own.y, 1), rows.x)
        assert found[arm].to_numpy() == pytest.approx(line, abs=1e-6)


def test_chances_stay_between_0_and_1():
    rows = customers().assign(y=lambda rows: rows.y > 7)
    found = fit(rows).outcomes(rows.assign(x=5 * rows.x))
    assert found.min().min() >= 0
    assert found.max().max() <= 1


@dataclass
class Above:
    def assign(self, values):
        return (values[:, 0] > 0).astype(int)


class Assigning(itr.Learner):
    def fit(self, decision, seed):
        return Above()


@dataclass
class OneColumn(Above):
    def expected_outcomes(self, values):
        return values[:, :1]


def test_a_rules_own_outcomes_need_a_column_for_each_arm():
    class Own(Assigning):
        def fit(self, decision, seed):
            return OneColumn()

    rows = customers()
    with pytest.raises(itr.ItrError, match="finite expected outcomes of shape"):
        fit(rows, Own()).outcomes(rows)


def test_a_rule_with_no_effects_explains_its_choice():
    rows = customers()
    policy = fit(rows, Assigning())
    found = policy.explain(rows[:30])
    assert found.sum(axis=1).tolist() == pytest.approx(policy.assign(rows[:30]).tolist())
    assert not found[["z", "age", "channel"]].to_numpy().any()
    assert policy.outcomes(rows).mean().tolist() == pytest.approx([5, 5.5], abs=0.15)


@pytest.mark.parametrize(("regime", "stage"), [("dynamic", 0), ("dynamic", 1), ("static", 0)])
def test_regimes_are_explained_by_stage(regime, stage):
    simulated = itr.datasets.honours(1000)
    policy, rows = (
        itr.fit(simulated.study(), LINEAR, regime=regime, outcome_model="linear"),
        simulated.frame[:10],
    )
    effects, outcomes = policy.effects(rows, stage=stage), policy.outcomes(rows, stage=stage)
    last = effects.columns[-1]
    assert policy.explain(rows, last, stage=stage).sum(axis=1).tolist() == pytest.approx(
        effects[last].tolist()
    )
    assert (outcomes[last] - outcomes.iloc[:, 0]).tolist() == pytest.approx(effects[last].tolist())


def test_a_policy_keeps_no_units_own_value():
    rows = customers(300).assign(z=lambda rows: rows.z * (rows.index < 8), age=lambda rows: rows.age[:4])
    rows.loc[0, "weight"] = 40
    (background,) = fit(rows, weights="weight").spec.backgrounds
    for typical, own in ((background[0], rows.x), (background[1], rows.z[:8])):
        assert np.abs(np.subtract.outer(typical, own.to_numpy())).min() > 1e-9
    assert set(background[2]) == {None}


def test_the_control_and_unknown_arms_are_refused():
    policy = fit(rows := customers(300))
    for arm, cause in ((0, "over the control"), (7, "Unknown arm")):
        with pytest.raises(itr.ItrError, match=cause):
            policy.explain(rows, arm)
