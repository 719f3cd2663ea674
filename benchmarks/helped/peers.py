"""Our figures beside grf's and DoubleML's, given our nuisance predictions.

`python -m benchmarks.helped.peers`
"""

import doubleml
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.dummy import DummyClassifier, DummyRegressor

import itrplatform as itr
from benchmarks.decision.trials import STUDIES
from benchmarks.guards import DATA
from benchmarks.helped.grf import grf
from benchmarks.speed.harness import publish

TARGETS = ("all", "treated", "overlap")
OUTCOME_SHARE, TREATMENT_SHARE = 0.04, 0.03


def simulated():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(5000, 4)), columns=list("abcd"))
    arm = (rng.random(len(x)) < expit(0.6 * x.a - 0.4 * x.c)).astype(int)
    return x, arm, x.a + np.abs(x.c) + arm * (1 + x.a - x.b / 2) + rng.normal(size=len(x))


def pensions():
    rows = pd.read_stata(DATA / "sipp1991.dta").astype(float)
    return rows[STUDIES["sipp1991.dta"]["features"].split()], rows.e401.astype(int), rows.net_tfa


def study_of(x, arm, y, target):
    roles = {"treatment": "arm", "control": 0, "outcome": "y", "features": list(x), "design": "observational"}
    return itr.Study(x.assign(arm=arm, y=y), target=target, **roles)


def bounds_of_doubleml(x, arm, y, scores, score):
    data = doubleml.DoubleMLData(x.assign(arm=arm, y=y), "y", "arm")
    unclipped = doubleml.utils.PSProcessorConfig(clipping_threshold=1e-9)
    model = doubleml.DoubleMLIRM(
        data, DummyRegressor(), DummyClassifier(), score=score, ps_processor_config=unclipped
    )
    given = {"ml_g0": "expected_0", "ml_g1": "expected_1", "ml_m": "probability_1"}
    model.fit(external_predictions={"arm": {key: scores[[name]].to_numpy() for key, name in given.items()}})
    found = model.sensitivity_analysis(OUTCOME_SHARE, TREATMENT_SHARE).sensitivity_params
    ends = {
        f"{prefix}{ours}": found[kind][theirs]
        for kind, prefix in (("theta", ""), ("ci", "ci_"))
        for ours, theirs in (("low", "lower"), ("high", "upper"))
    }
    return {
        name: each.item()
        for name, each in (ends | {"robustness": found["rv"], "robustness_of_bound": found["rva"]}).items()
    }


def compare(x, arm, y):
    results = {target: itr.evaluate(study_of(x, arm, y, target), tracking=False) for target in TARGETS}
    scores = results["all"].scores()
    effect = scores.expected_1 - scores.expected_0
    mean = scores.expected_0 + scores.probability_1 * effect
    theirs = grf("match", x, y=y, arm=arm, mean=mean, chance=scores.probability_1, effect=effect)
    rows = [each.table().query("metric == 'ate'") for each in results.values()]
    ours = pd.concat([*rows, results["all"].projection(list(x)[:2])])[["estimate", "std_error"]].stack()
    names = [*TARGETS, "intercept", *(f"slope of {name}" for name in list(x)[:2])]
    for name, ((_, kind), own), other in zip(np.repeat(names, 2), ours.items(), theirs, strict=True):
        yield "grf", f"{name}: {kind}", own, other
    for target, score in (("all", "ATE"), ("treated", "ATTE")):
        own = results[target].sensitivity(OUTCOME_SHARE, TREATMENT_SHARE).iloc[0]
        for name, other in bounds_of_doubleml(x, arm, y, scores, score).items():
            yield "DoubleML", f"{target}: {name}", own[name], other


def on_their_own(x, arm, y):
    """Each with its own models."""
    ours = itr.evaluate(study_of(x, arm, y, "treated"), tracking=False).table().query("metric == 'ate'")
    theirs = grf("forest", x, y=y, arm=arm)[2:4]
    for kind, other in zip(("estimate", "std_error"), theirs, strict=True):
        yield "grf, with its own forests", f"treated: {kind}", ours[kind].item(), other


if __name__ == "__main__":
    found = [("simulated", *row) for row in compare(*simulated())]
    found += [("401(k)", *row) for each in (compare, on_their_own) for row in each(*pensions())]
    table = pd.DataFrame(found, columns=["study", "peer", "figure", "ours", "theirs"])
    publish("helped_peers", table.assign(difference=table.ours / table.theirs - 1))
    print(itr.run(study_of(*pensions(), "all"), tracking=False).moderators())
