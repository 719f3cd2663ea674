"""Runs the Spark recipe of docs/deployment.md in local mode, and checks it against `policy.assign`.

Run `python -m benchmarks.spark_recipe` from the checkout. It needs pyspark and Java 17 or later.
"""

import contextlib
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import itrplatform as itr

RESULTS = Path(__file__).with_name("results") / "spark_recipe.csv"
ADDRESS = "models:/offers@champion"


def campaign(rows: int, seed: int) -> tuple[pd.DataFrame, dict]:
    """The simulated campaign, with a date and with gaps in every feature."""
    simulation, random = itr.datasets.campaign(rows, seed), np.random.default_rng(seed)
    frame = simulation.frame.assign(
        joined=pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D")
    )
    features = [*simulation.options["features"], "joined"]
    frame[features] = frame[features].convert_dtypes().mask(random.random((rows, len(features))) < 0.05)
    return frame, simulation.options | {"features": features}


def compare() -> dict[str, object]:
    import mlflow.pyfunc
    import pyspark
    from pyspark.sql import SparkSession
    from pyspark.sql.functions import struct

    frame, options = campaign(10_000, seed=0)
    tracking = {"register": "offers", "alias": "champion"}
    itr.run(itr.Study(frame, **options), "auto", folds=2, gate={"budget": 0.3}, tracking=tracking)
    customers, key = campaign(100_000, seed=1)[0], options["id"]
    customers.to_parquet("customers.parquet", coerce_timestamps="us")

    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    with builder.config("spark.driver.host", "127.0.0.1").getOrCreate() as spark:
        policy = itr.load_policy(ADDRESS)
        assign = mlflow.pyfunc.spark_udf(spark, ADDRESS, env_manager="local")
        table = spark.read.parquet("customers.parquet").repartition(4)
        assigned = table.withColumn("arm", assign(struct(*policy.columns())).arm)
        arms = assigned.select(key, "arm").toPandas().set_index(key).arm

    expected = policy.assign(customers).to_numpy()
    return {
        "pyspark": pyspark.__version__,
        "rows": len(arms),
        "treated": int((expected != policy.arms()[0]).sum()),
        "different": int((arms[customers[key]].to_numpy() != expected).sum()),
    }


def main() -> None:
    if not find_spec("pyspark"):
        print("Skipped: pyspark is not installed.")
        return
    os.environ.update(
        MLFLOW_DISABLE_TELEMETRY="true", PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1"
    )
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        figures = compare()
    pd.DataFrame([figures]).to_csv(RESULTS, index=False)
    print(figures)
    sys.exit(figures["different"] > 0)


if __name__ == "__main__":
    main()
