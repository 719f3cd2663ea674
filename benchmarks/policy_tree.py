"""How long the policy tree's search takes: python -m benchmarks.policy_tree"""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from itrplatform import Column, Decision, Features
from itrplatform_learners.tree.learner import PolicyTree

CASES = [  # rows, features, arms, depth
    (2_000, 10, 2, 2),
    (2_000, 200, 2, 2),
    (100_000, 20, 2, 2),
    (100_000, 20, 2, 3),
    (100_000, 200, 2, 2),
    (1_000_000, 20, 2, 2),
    (1_000_000, 20, 3, 2),
]


def measure(rows: int, features: int, arms: int, depth: int) -> dict[str, float]:
    """A trial in which the last arm helps where two features are both positive."""
    random = np.random.default_rng(0)
    values, arm = random.normal(size=(rows, features)), random.integers(arms, size=rows)
    helped = (values[:, 0] > 0) & (values[:, 1] > 0)
    outcome = (arm == arms - 1) * (2 * helped - 1) - (arm > 0) / 4 + random.normal(size=rows)
    table = Features(values, tuple(Column(name=f"x{j}") for j in range(features)))
    zeros = np.zeros((rows, arms))
    decision = Decision(
        table, table, arm, outcome, np.ones(rows), None, zeros + 1 / arms, zeros, zeros == 0, lambda: zeros
    )
    wall, cpu = time.perf_counter(), time.process_time()
    tree = PolicyTree(depth=depth).fit(decision, 0)
    seconds = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    right = np.mean(tree.assign(values) == helped * (arms - 1))
    return {"rows": rows, "features": features, "arms": arms, "depth": depth, **seconds, "right_arm": right}


if __name__ == "__main__":
    results = pd.DataFrame(measure(*case) for case in CASES).round(3)
    results.to_csv(Path(__file__).parent / "results" / "policy_tree.csv", index=False)
    print(results.to_string(index=False))
