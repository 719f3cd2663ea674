import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from benchmarks.regimes.repeat import CHEAP, Straight


@pytest.fixture
def cheap():
    """Options for fits that take a moment."""
    return CHEAP | {"n_jobs": 1}


@pytest.fixture
def line():
    return {"name": "dr", "model": Straight()}


@pytest.fixture(scope="session")
def school():
    return itr.datasets.honours(3_000)


@pytest.fixture
def smart():
    """Three stages of three arms. Only those who did poorly face the second, and the last arm has a price."""
    rng, n = np.random.default_rng(0), 2_400
    frame = pd.DataFrame({"y0": rng.normal(size=n), "price": rng.random(n), "fold": np.arange(n) % 4})
    for stage in range(3):
        last, arm = frame[f"y{stage}"], rng.choice(3, n, p=[0.4, 0.3, 0.3])
        if stage == 1:
            frame["poor"] = last > -0.5
            arm = np.where(frame.poor, arm, -1)
        frame[f"w{stage}"] = np.array(["a", "b", "c", "carry on"])[arm]
        frame[f"y{stage + 1}"] = 0.5 * last - (arm == 1) * last - 0.4 * (arm == 2) + rng.normal(size=n)
    return frame


@pytest.fixture
def smart_study():
    def build(frame, **options):
        extras = [{"costs": {"b": 0.1}}, {"eligible": "poor", "costs": {"c": 0.5}}, {"costs": {"c": "price"}}]
        stages = [
            itr.Stage(
                treatment=f"w{t}",
                control="a",
                features=[f"y{t}"],
                probabilities={"b": 0.3, "c": 0.3},
                **extra,
            )
            for t, extra in enumerate(extras)
        ]
        usual = {"stages": stages, "outcome": "y3", "design": "randomized", "minimize": True, "value": 2.0}
        return itr.Study(frame, **usual | options)

    return build
