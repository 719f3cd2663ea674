import pytest

import itrplatform as itr

QUICK = {"tracking": False, "n_jobs": 1, "outcome_model": "linear", "folds": 3}
DR = {"name": "dr", "model": "linear"}


@pytest.fixture(scope="session")
def campaign():
    """Several arms, costs, budgets, a guardrail, a baseline, a tree and a gate."""
    study = itr.datasets.campaign(3000).study(costs={"discount": 2, "newsletter": 0.1}, value=40)
    budgets, baselines = [0.2, {"spend": 500}], {"today": "newsletter"}
    return itr.run(study, [DR, "policy_tree"], budgets=budgets, baselines=baselines, gate=True, **QUICK)


@pytest.fixture(scope="session")
def regime():
    study = itr.datasets.honours(1500).study()
    return itr.run(study, [DR], regime="both", propensity="logistic", **QUICK)


@pytest.fixture(scope="session")
def withheld():
    return itr.run(itr.datasets.trial(1000, confounding=2).study(design="randomized"), [DR], **QUICK)


@pytest.fixture(scope="session")
def bare():
    """No features, one fixed rule that never varies, and lower is better."""
    study = itr.datasets.trial(300).study(features=[], minimize=True)
    return itr.evaluate(study, rules={"nobody": 0}, **QUICK)


@pytest.fixture(scope="session")
def awkward():
    """Markup, mathematics, templates, terminal codes and non-Latin text in every name."""
    frame = itr.datasets.trial(600).frame
    arms = {0: "</style><i>no", 1: "<script>alert(1)</script> $x^$"}
    names = {"x1": "年齢 {{7*7}}", "x2": '$5 to $\\bad" onload="x', "y": "<b>y</b>\x1b[31m"}
    study = itr.Study(
        frame.assign(treated=frame.treated.map(arms)).rename(columns=names),
        treatment="treated",
        control=arms[0],
        outcome=names["y"],
        features=[names["x1"], names["x2"]],
        design="randomized",
        name="</title><img src=x>",
    )
    learners = [DR | {"label": "_<u>$a_$ [red]"}, "policy_tree"]
    return itr.run(study, learners, budgets=[0.5], **QUICK)


@pytest.fixture(params=["campaign", "regime", "withheld", "bare", "awkward"])
def result(request):
    return request.getfixturevalue(request.param)
