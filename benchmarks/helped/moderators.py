"""How well the true moderators are ranked, beside grf's variable importance. `python -m
benchmarks.helped.moderators`

The figure is the chance that a true moderator stands above another feature (the AUC), on the simulated
studies
of `benchmarks.learners` that have features of both kinds.
"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

import itrplatform as itr
from benchmarks.helped.grf import grf
from benchmarks.learners.studies import CASES
from benchmarks.speed.harness import publish

SEEDS = 2
TRUE = {
    "sparse_linear": "x0 x5 x11",
    "smooth": "x0 x1 x2",
    "stepwise": "x0 x1 x2",
    "categorical": "region plan x0",
    "rare_binary": "x0 x1 x2 x3",
    "heavy_tailed": "x0 x4",
    "unbalanced": "x0 x1",
    "confounded": "x0 x3",
    "confounded_interaction": "x0 x4 x5",
    "binary_segments": "x0 x1 x2 tier",
    "skewed_spend": "x0 x1 x2 x3",
}
"""With a yes/no outcome or spend, whatever changes the baseline changes the effect too."""


def one_study(name, seed):
    units, _ = CASES[name].draw(seed, None)
    features, randomized = units.features, CASES[name].randomized
    study = itr.Study(
        features.assign(arm=units.treated, y=units.outcome), treatment="arm", control=0, outcome="y",
        features=list(features), design="randomized" if randomized else "observational",
    )  # fmt: skip
    found = itr.run(study, metrics=["moderator"], seed=seed, tracking=False, n_jobs=1).moderators()
    ours = found.set_index("feature").importance.reindex(features.columns, fill_value=0)
    dummies, known = (
        pd.get_dummies(features, prefix_sep="="),
        {"known": units.treated.mean()} if randomized else {},
    )
    by_dummy = pd.Series(grf("importance", dummies, y=units.outcome, arm=units.treated, **known))
    theirs = by_dummy.groupby(dummies.columns.str.split("=").str[0]).sum()[features.columns]
    true, named = features.columns.isin(TRUE[name].split()), found.feature[found.ci_low > 0]
    wrongly = np.count_nonzero(~named.isin(TRUE[name].split()))
    return {
        "study": name, "seed": seed, "ours": roc_auc_score(true, ours), "grf": roc_auc_score(true, theirs),
        "true": true.sum(), "named rightly": len(named) - wrongly, "named wrongly": wrongly,
    }  # fmt: skip


if __name__ == "__main__":
    rows = Parallel(-1)(delayed(one_study)(name, seed) for seed in range(SEEDS) for name in TRUE)
    print(publish("moderators", rows)[["ours", "grf"]].mean())
