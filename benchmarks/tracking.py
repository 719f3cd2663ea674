"""What `itr run` adds to a job, and how fast a served policy answers.

Run `python -m benchmarks.tracking` from the checkout. What is compared takes turns, and each time is a
median. To compare serving with a release, unpack it and give its folder:

    mkdir /tmp/release && git archive b6e446b | tar -x -C /tmp/release
    python -m benchmarks.tracking --release /tmp/release
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import pandas as pd
import requests

import itrplatform as itr
from benchmarks.speed.harness import ROLES, simulate, study
from examples.local_stack import model_server

RESULTS = Path(__file__).with_name("results") / "tracking.csv"
JOBS = (2_000, 100_000)
# How often a request of each number of rows is timed.
REQUESTS = {1: 200, 2_000: 20, 100_000: 3}

ADDRESS = "models:/offers@champion"
REGISTER = """
import itrplatform as itr
study = itr.datasets.campaign(10_000).study()
itr.run(study, "auto", folds=2, tracking={"register": "offers", "alias": "champion"})
"""
# It shows how much of a request's time is MLflow's own, whatever the model.
IDLE_MODEL = """
import mlflow.pyfunc

class Idle(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return [{"arm": "discount"}] * len(model_input)

mlflow.pyfunc.save_model("idle", python_model=Idle(), pip_requirements=[])
"""

Row = tuple[str, int, float, float | None]
"""What was timed, the rows, its seconds, and the most that it should take."""


def start_up(repeats: int) -> Iterator[Row]:
    """The default job from the command line, less the same job untracked in this process."""

    def job(**options: int) -> None:
        itr.run(study("trial.parquet"), tracking=False, **options)

    def command(folder: str, **options: int) -> None:
        Path("study.yaml").write_text(json.dumps({"data": "trial.parquet", **ROLES, **options}))
        python("-m", "itrplatform", "run", "study.yaml", MLFLOW_TRACKING_URI=f"sqlite:///{folder}/mlflow.db")

    # A short job warms this process, writes the bytecode and creates the store.
    simulate(min(JOBS)).to_parquet("trial.parquet")
    job(folds=2, repeats=1)
    command("existing", folds=2, repeats=1)
    work = {
        "job": job,
        "existing store": partial(command, "existing"),
        "new store": lambda: command(mkdtemp(dir=".")),
        "imports": partial(python, "-c", "import mlflow, lightgbm"),
    }
    for rows in JOBS:
        simulate(rows).to_parquet("trial.parquet")
        seconds = in_turns(repeats, work)
        yield "the job, untracked and warm", rows, seconds["job"], None
        for store in ("existing store", "new store"):
            yield f"itr run adds, {store}", rows, seconds[store] - seconds["job"], seconds["imports"]


def assignment(release: Path | None = None) -> Iterator[Row]:
    """Requests to `mlflow models serve`. With a release, also to its model and to one that does nothing."""
    customers = itr.datasets.campaign(max(REQUESTS), seed=1).frame
    with ExitStack() as stack:
        session = stack.enter_context(requests.Session())

        def serve(name: str, script: str, address: str, **environment: str) -> str:
            store = f"sqlite:///{Path(name, 'mlflow.db').resolve()}"
            python("-c", script, MLFLOW_TRACKING_URI=store, **environment)
            server = model_server(address, store, ".")
            server.environment |= environment
            return f"{stack.enter_context(server).url}/invocations"

        def post(url: str, body: str | bytes) -> requests.Response:
            kind = "application/json" if isinstance(body, str) else "application/vnd.apache.parquet"
            response = session.post(url, body, headers={"Content-Type": kind})
            response.raise_for_status()
            return response

        ours, others = serve("ours", REGISTER, ADDRESS), {}
        if release:
            code = f"{release}{os.pathsep}{release / 'plugins'}"
            others["release, JSON"] = serve("release", REGISTER, ADDRESS, PYTHONPATH=code)
            others["idle model, JSON"] = serve("ours", IDLE_MODEL, "idle")
        policy = itr.load_policy(ADDRESS, tracking="ours/mlflow.db")
        features = [name for name in policy.tie_columns() if name != policy.spec.id]
        for size, repeats in REQUESTS.items():
            rows = customers.head(size)[features]
            split = rows.to_json(orient="split", index=False, double_precision=15)
            text = f'{{"dataframe_split": {split}}}'
            work = {
                "served, JSON": partial(post, ours, text),
                "served, Parquet": partial(post, ours, rows.to_parquet()),
            }
            for ask in work.values():
                assert [row["arm"] for row in ask().json()["predictions"]] == policy.assign(rows).tolist()
            work |= {name: partial(post, url, text) for name, url in others.items()}
            seconds = in_turns(repeats, work | {"policy.assign": partial(policy.assign, rows)})
            targets = {"served, JSON": seconds["release, JSON"] / 2} if release else {}
            yield from ((name, size, taken, targets.get(name)) for name, taken in seconds.items())


def python(*arguments: str, **environment: str) -> None:
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)


def in_turns(repeats: int, work: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median seconds of each function. Taking turns spreads the machine's slow spells over all."""
    seconds = {name: [] for name in work}
    for _ in range(repeats):
        for name, function in work.items():
            began = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - began)
    return {name: median(each) for name, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--release", type=Path, help="the folder of a release to serve side by side")
    parser.add_argument("--repeats", type=int, default=1, help="how often each job is timed")
    options = parser.parse_args()
    release = options.release and options.release.resolve()
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with TemporaryDirectory() as folder, chdir(folder):
        rows = [*start_up(options.repeats), *assignment(release)]
    table = pd.DataFrame(rows, columns=["what", "rows", "seconds", "target_seconds"])
    table.to_csv(RESULTS, index=False, float_format="%.4g")
    print(table.to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
