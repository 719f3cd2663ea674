import numpy as np
import pandas as pd
from scipy.special import expit

import itrplatform as itr

ROLES = {"treatment": "arm", "control": 0, "outcome": "y"}


def simulated(rows=2000, arms=2, confounded=False):
    """A frame, each arm's true effect given `a` and `b`, and the options of its study."""
    rng = np.random.default_rng(0)
    a, b, hidden = rng.normal(size=(3, rows))
    arm = (rng.random(rows) < expit(hidden)).astype(int) if confounded else rng.integers(arms, size=rows)
    effects = np.c_[0 * a, 0.5 + a, -b][:, :arms]
    y = (
        b + hidden * (1 + (arm > 0)) + effects[np.arange(rows), arm]
        if confounded
        else b + effects[np.arange(rows), arm]
    )
    frame = pd.DataFrame({"a": a, "b": b, "hidden": hidden, "arm": arm, "y": y + 0.5 * rng.normal(size=rows)})
    design = (
        {"design": "observational", "confounders": ["hidden"]} if confounded else {"design": "randomized"}
    )
    return frame, effects[:, 1:], ROLES | {"features": ["a", "b"]} | design


def error(learner, frame, truth, options):
    estimated = itr.fit(itr.Study(frame, **options), learner=learner, seed=0).effects(frame)
    return np.sqrt(np.mean((estimated.to_numpy() - truth) ** 2))
