"""What must hold whatever the outcome and the design."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from itrplatform import datasets
from tests.designs.studies import LINE, run

SIMULATIONS = {
    "churn": (datasets.churn, ["months", "churned"]),
    "survival": (partial(datasets.churn, measure="survival"), ["months", "churned"]),
    "coupons": (datasets.coupons, ["purchased", "redeemed", "revenue"]),
    "ramp": (datasets.ramp, ["y"]),
    "bandit": (partial(datasets.bandit, effect=0.4), ["y"]),
    "take-up": (datasets.take_up, ["y", "took"]),
    "pairs": (datasets.pairs, ["y"]),
    "smart": (datasets.smart, ["health", "side_effects"]),
}
every_design = pytest.mark.parametrize(("simulate", "results"), SIMULATIONS.values(), ids=SIMULATIONS)


@every_design
def test_no_result_of_a_fold_reaches_its_rule(simulate, results):
    simulation = simulate(1_200)

    def held_out(frame):
        return run(itr.Study(frame, **simulation.options)).held_out("dr")

    clean, changed = held_out(simulation.frame), simulation.frame.copy()
    first = clean.index[clean.fold == clean.fold.min()]
    for name in results:
        changed.loc[first, name] = changed.loc[first[::-1], name].to_numpy()
    again = held_out(changed)
    pd.testing.assert_frame_equal(again.loc[first], clean.loc[first], check_exact=True)
    assert not again.equals(clean)


@every_design
def test_row_order_means_nothing(simulate, results):
    simulation = simulate(800)
    shuffled = itr.Study(simulation.frame.sample(frac=1, random_state=0), **simulation.options)
    pd.testing.assert_frame_equal(run(shuffled).table(), run(simulation.study()).table())


@every_design
def test_a_result_is_tracked_reported_and_saved(simulate, results):
    simulation = simulate(1_200)
    result = run(simulation.study(), [LINE, "policy_tree"], metrics=None, tracking=True)
    result.report("report.html")
    result.save("result")
    opened = itr.load_result("result")
    assert str(opened) == str(result)
    for policy in (opened.policy(), itr.load_policy(f"runs:/{result.run_id}/policy")):
        assert policy.assign(simulation.frame).equals(result.policy().assign(simulation.frame))


@pytest.mark.parametrize("name", ["churn", "survival", "ramp", "bandit", "take-up", "pairs"])
def test_a_learned_rule_gets_most_of_what_there_is_to_gain(name):
    simulation = SIMULATIONS[name][0](4_000)
    expected = simulation.outcomes()
    arm = itr.fit(simulation.study(), LINE, outcome_model="linear").assign(simulation.frame)
    value = expected.to_numpy()[np.arange(len(arm)), expected.columns.get_indexer(arm)].mean()
    assert value - expected.mean().max() > 0.5 * (expected.max(axis=1).mean() - expected.mean().max())


@pytest.mark.parametrize(
    ("simulate", "options", "named"),
    [
        (datasets.churn, {"horizon": 40}, "past the follow-up"),
        (datasets.churn, {"horizon": None}, "`horizon`"),
        (datasets.trial, {"competing_event": "x5"}, "`event`"),
        (datasets.trial, {"periods": [3]}, "`time`"),
        (datasets.churn, {"features": ["churned"]}, "the `event`"),
        (datasets.trial, {"horizon": 3}, "`event`"),
        (datasets.coupons, {"value": None}, "`value`"),
        (datasets.coupons, {"features": ["redeemed"]}, "`spent`"),
        (datasets.take_up, {"features": ["took"]}, "`received`"),
        (datasets.bandit, {"time": None}, "`time`"),
        (datasets.bandit, {"cluster": "batch"}, "`cluster`"),
        (datasets.smart, {"spent": "age", "value": 1}, "`spent`"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(simulate, options, named):
    with pytest.raises(itr.ItrError, match=named):
        simulate(600).study(**options)


@pytest.mark.parametrize("name", ["churn", "coupons", "ramp", "bandit"])
def test_neyman_is_refused(name):
    with pytest.raises(itr.ItrError, match="neyman"):
        run(SIMULATIONS[name][0](1_500).study(), inference="neyman")
