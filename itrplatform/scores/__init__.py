"""Scorers turn observed outcomes into unit-by-arm scores, which are all that evaluation consumes."""

from itrplatform.scores.scorer import Scorer
from itrplatform.scores.weighting import Weighting

SCORERS: dict[str, type[Scorer]] = {"doubly_robust": Scorer, "weighting": Weighting}
"""By the name that `method=` takes."""
