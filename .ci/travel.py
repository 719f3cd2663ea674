"""The two ends of `.ci/wheel`'s journey: `log` a model and keep its arms, and later `serve` it elsewhere."""

import sys

import mlflow
import pandas as pd

if sys.argv[1] == "log":
    import itrplatform as itr

    trial = itr.datasets.trial(2_000)
    result = itr.run(
        trial.study(), "segments", outcome_model="linear", repeats=1, tracking={"register": "travels"}
    )
    mlflow.artifacts.download_artifacts("models:/travels/1", dst_path="model")
    trial.frame.assign(arm=result.policy().assign(trial.frame)).to_parquet("arms.parquet")
else:
    rows = pd.read_parquet("arms.parquet")
    assert rows.arm.nunique() == 2
    assert mlflow.pyfunc.load_model("model").predict(rows.drop(columns="arm")).arm.equals(rows.arm)
