"""Calling grf."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.learners.methods import RSCRIPT


def grf(task, features, **columns):
    """The numbers that `grf.R` prints."""
    with tempfile.TemporaryDirectory() as folder:
        table = features.set_axis([f"x{at}" for at in range(features.shape[1])], axis=1).astype(float)
        table.assign(**columns).to_csv(path := Path(folder, "rows.csv"), index=False)
        command = [RSCRIPT, Path(__file__).with_suffix(".R"), path, task]
        return np.array(subprocess.check_output(command, text=True).split(), float)
