"""Explaining 1,000 rows, beside SHAP's model-agnostic explainer. `python -m benchmarks.helped.explain`

Both are at their defaults. SHAP gets the fitted rule itself, and so is spared reading a table at each call.
"""

import time

import numpy as np
import pandas as pd
import shap

import itrplatform as itr
from benchmarks.learners.studies import CASES
from benchmarks.speed.harness import publish

ROWS = 1000


def compare(name, learner):
    train, test = CASES[name].draw(0, None)
    roles = {
        "treatment": "arm",
        "control": 0,
        "outcome": "y",
        "features": list(train.features),
        "design": "randomized",
    }
    policy = itr.fit(itr.Study(train.features.assign(arm=train.treated, y=train.outcome), **roles), learner)
    rows = test.features[:ROWS]
    explainer = shap.Explainer(lambda values: policy.rules[0].gains(values)[:, 0], train.features.to_numpy())
    explainer(rows[:2].to_numpy(), silent=True)  # compiles its loops

    start = time.process_time()
    policy.explain(rows)
    ours = time.process_time() - start
    explained = explainer(rows.to_numpy(), silent=True)
    theirs = time.process_time() - start - ours
    alike = policy.explain(rows[:50], background=pd.DataFrame(explainer.masker.data, columns=rows.columns))
    gap = np.abs(alike[list(rows)] - explained.values[:50]).max().max() / np.abs(explained.values[:50]).max()
    return {
        "study": name, "learner": learner, "features": rows.shape[1], "explainer": type(explainer).__name__,
        "ours": ours, "shap": theirs, "ratio": theirs / ours, "largest gap on its background": gap,
    }  # fmt: skip


if __name__ == "__main__":
    publish(
        "explain",
        [compare("smooth", "auto"), compare("sparse_linear", "auto"), compare("stepwise", "policy_tree")],
    )
