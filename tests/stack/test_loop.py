"""The example that goes round the whole loop, on the services that it starts."""

import os
import subprocess
import sys
from pathlib import Path

CHECKS = """
import mlflow
import itrplatform as itr
from closed_loop import CHAMPION, company, main

with company() as folder:
    first, answers, monitored, as_before, in_cents, second = main(folder)
    client = mlflow.MlflowClient()
    assert first.gate.passed and second.gate.passed and monitored.verdict.personalize
    assert set(answers.version) == {first.policy().version}
    assert abs((answers.probability == 0.1).mean() - 0.1) < 0.02
    assert as_before.passed and "basket" in set(in_cents.findings.column)
    run = client.get_run(monitored.run_id)
    assert run.info.artifact_uri.startswith("mlflow-artifacts:")
    assert run.data.tags["evaluated"] == f"{CHAMPION} = models:/coupons/1"
    assert run.data.tags["data_version"] == "1"
    champion = itr.load_policy(CHAMPION)
    assert champion.columns() == ("basket", "visits")
    assert champion.version == itr.load_result("s3://lake/results/march").policy().version
"""


def test_the_loop_closes(minio, postgres_url):
    examples = str(Path(__file__).parents[2] / "examples")
    done = subprocess.run(
        [sys.executable, "-c", CHECKS],
        env=os.environ | {"PYTHONPATH": examples},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
