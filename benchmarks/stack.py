"""The drift check's errors, and a minute of rate limiting. `python -m benchmarks.stack drift|limit`"""

import sys
import tempfile
import time

import itrplatform as itr
from benchmarks.speed.harness import publish
from examples.local_stack import Server
from tests.tracking.proxy import gateway, limiting

BATCHES = {100: 1_000, 1_000: 500, 10_000: 200, 100_000: 100, 1_000_000: 100}
POLICIES = 10
CHANGES = {
    "units, times 2.2": lambda rows: rows.assign(orders_last_year=2.2 * rows.orders_last_year),
    "units, times 100": lambda rows: rows.assign(open_rate=100 * rows.open_rate),
    "a tenth newly empty": lambda rows: rows.assign(
        days_since_purchase=rows.days_since_purchase.mask(rows.index % 10 == 0)
    ),
    "a tenth in a new category": lambda rows: rows.assign(
        channel=rows.channel.astype(object).mask(rows.index % 10 == 0, "kiosk")
    ),
}


def drift():
    """Each batch meets one of ten policies, half with a stored budget. One large batch serves for all ten."""
    policies = [
        itr.fit(
            itr.datasets.campaign(4_000, seed).study(),
            {"name": "dr", "model": "linear"},
            outcome_model="linear",
            budget=0.2 if seed % 2 else None,
        )
        for seed in range(POLICIES)
    ]
    for size, count in BATCHES.items():
        checks, shared = {name: [] for name in ("clean", *CHANGES)}, POLICIES if size >= 100_000 else 1
        for number in range(count):
            if not number % shared:
                rows = itr.datasets.campaign(size, 10**4 + number).frame
            policy = policies[number % POLICIES]
            checks["clean"].append(not policy.check(rows).passed)
            for name, change in CHANGES.items() if number < count / 10 else ():
                checks[name].append(not policy.check(change(rows)).passed)
        yield from (
            {"rows": size, "batch": name, "checks": len(own), "flagged": sum(own)}
            for name, own in checks.items()
        )


def limit():
    with tempfile.TemporaryDirectory() as folder:
        study, quick = itr.datasets.trial().study(), {"outcome_model": "linear", "repeats": 1}
        itr.run(study, "policy_tree", tracking=f"{folder}/mlflow.db", **quick)
        with Server(["itr", "ui", "--port", "PORT"], folder) as server:
            for number, step in enumerate(
                ("experiments/search", "mlflow-artifacts", "model-versions/create"), start=1
            ):
                began = time.monotonic()
                with gateway(server.url, limiting(60, after=step)) as url:
                    result = itr.run(
                        study,
                        "policy_tree",
                        tracking={"uri": url, "experiment": "proxied", "register": "m", "alias": "a"},
                        seed=number,
                        **quick,
                    )
                kept = itr.load_policy("models:/m@a", tracking=server.url).version == result.policy().version
                yield {"limited from": step, "registered": kept, "seconds": time.monotonic() - began}


if __name__ == "__main__":
    publish(f"stack_{sys.argv[1]}", list({"drift": drift, "limit": limit}[sys.argv[1]]()))
