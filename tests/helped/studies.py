import numpy as np
import pandas as pd
from scipy.special import expit

import itrplatform as itr

FEATURES = ["x", "z", "age", "channel"]


def customers(units=1500, seed=0, arms=2, confounded=False, base=0.3, slope=0.6):
    """The effect grows with x, and on the web. z predicts the outcome and, if `confounded`, the arm."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(units, 2)), columns=["x", "z"])
    rows["age"], rows["channel"] = rng.integers(18, 90, units), rng.choice(["web", "shop", "phone"], units)
    rows["region"], rows["weight"] = rng.choice(["north", "south"], units), rng.uniform(0.5, 2, units)
    rows["chance"] = expit(rows.z + rows.x / 2 - 0.5)
    rows["arm"] = (
        (rng.random(units) < rows.chance).astype(int) if confounded else rng.permutation(units) % arms
    )
    rows["effect"] = base + slope * (rows.x + (rows.channel == "web"))
    return rows.assign(y=5 + rows.z + (rows.arm > 0) * rows.effect + rng.normal(size=units))


def study(rows, **options):
    roles = {"treatment": "arm", "control": 0, "outcome": "y", "features": FEATURES, "design": "randomized"}
    return itr.Study(rows, **roles | options)


def rows_of(result, metric, index="group", **labels):
    table = result.table()
    for column, label in ({"budget": None, "metric": metric} | labels).items():
        table = table[table[column].isna() if label is None else table[column] == label]
    return table.set_index(index)
