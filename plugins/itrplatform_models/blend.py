"""The default base model, for outcomes, propensities and effects alike."""

from pydantic import NonNegativeInt, PositiveInt

from itrplatform import Examples

from .arms import SharedAcrossArms
from .fitted import Sum
from .splines.model import Splines
from .trees import LightGBM

_FEWEST_ROWS_FOR_TREES = 5_000


class Blend(SharedAcrossArms):
    """Bayesian splines, then boosted trees for whatever they leave unexplained in a large sample."""

    name = "blend"

    searches: PositiveInt = 2
    """The splines' most rounds of search before the last."""
    draws: PositiveInt = 40
    """The length of the splines' final sampling run."""
    spline_rows: PositiveInt = 30_000
    """With more rows than this, the splines use a seeded sample. The trees use all rows."""
    max_trees: NonNegativeInt = 80

    def fit_unpooled(self, examples: Examples, seed: int) -> Sum:
        splines = Splines(searches=self.searches, draws=self.draws, max_rows=self.spline_rows)
        start = splines.fit_unpooled(examples, seed)
        if not self.max_trees or len(examples.target) < _FEWEST_ROWS_FOR_TREES:
            return start
        return LightGBM(max_trees=self.max_trees, learning_rate=0.2, leaves=12).improve(start, examples, seed)
