import numpy as np
import pandas as pd
import pytest

import itrplatform as itr


@pytest.fixture
def trial():
    """The effect of mail over none is x; the call does nothing."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=900),
            "region": rng.choice(["north", "south"], 900),
            "arm": rng.choice(["none", "mail", "call"], 900),
        }
    )
    return frame.assign(y=frame.x * (frame.arm == "mail") + (frame.region == "north") + rng.normal(size=900))


@pytest.fixture
def study_of():
    def build(frame, **options):
        usual = {"treatment": "arm", "control": "none", "outcome": "y", "design": "randomized"}
        return itr.Study(frame, **usual | {"features": ["x", "region"]} | options)

    return build


@pytest.fixture
def quick():
    """Options for a run that takes a moment."""
    return {"outcome_model": "linear", "tracking": False, "n_jobs": 1}
