"""How often intervals cover the truth. Run with `python -m benchmarks.coverage`."""

from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parents[1] / "results"


def replace_scenario(path, name, table):
    """Write one scenario's rows to a file of results, and keep the others'."""
    others = pd.read_csv(path).query("scenario != @name") if path.exists() else None
    pd.concat([others, table]).to_csv(path, index=False)
