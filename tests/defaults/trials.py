import numpy as np
import pandas as pd

import itrplatform as itr

LINEAR = {"name": "dr", "model": "linear"}
OVERFIT = {"name": "t", "model": {"name": "lightgbm", "trees": 30}}
QUICK = {"outcome_model": "linear", "tracking": False, "n_jobs": 1}
LONG_ID = 7_100_000_000_000_000_001


def trial(units=1000, seed=0, slope=1.0, treated=0.5):
    """The effect is `slope` times x, and z predicts the outcome."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=units), "z": rng.normal(size=units)})
    rows["arm"] = (rng.random(units) < treated).astype(int)
    return rows.assign(y=rows.z + rows.arm * slope * rows.x + rng.normal(size=units))


def study(data, **options):
    roles = {"treatment": "arm", "control": 0, "outcome": "y", "features": ["x", "z"], "design": "randomized"}
    return itr.Study(data, **roles | options)


def fit(data=None, learner=LINEAR, budget=None, **options):
    rows = trial() if data is None else data
    return itr.fit(study(rows, **options), learner, budget=budget, outcome_model="linear", n_jobs=1)


def row(result, metric, **labels):
    table = result.table()
    for column, label in ({"budget": None} | labels | {"metric": metric}).items():
        table = table[table[column].isna() if label is None else table[column] == label]
    return table.iloc[0]
