"""The effect of one regime against another."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from itrplatform.diagnostics.checks import Diagnostics
from itrplatform.evaluation.held_out import PredictedEffect
from itrplatform.evaluation.kernel import Bandwidth, kernel_variances
from itrplatform.inference.estimate import Estimate
from itrplatform.learn.model import Predictor
from itrplatform.scores.scores import Scores
from itrplatform.study.schema import StageSchema, open_rows, read_history


@dataclass(frozen=True, repr=False, eq=False)
class RegimeEffect:
    """What following one regime from some stage on, and not another, does to the outcome.

    Figures are in the outcome's units and sign, before costs, for the units that face that stage.

    Attributes
    ----------
    average
        The average effect.
    matching_loss
        Of the predicted effects, on matched pairs.
    diagnostics
        The checks of the design.
    """

    average: Estimate
    matching_loss: float
    diagnostics: Diagnostics
    _held_out: pd.DataFrame
    _predictor: Predictor
    _schemas: tuple[StageSchema, ...]
    _scores: Scores
    _effect: PredictedEffect
    _draws: int

    def held_out(self) -> pd.DataFrame:
        """Each row's `fold`, its `effect` by models that did not see that fold, and its unbiased `score`.

        Returns
        -------
        pandas.DataFrame
        """
        return self._held_out.copy()

    def predict(self, rows: object) -> pd.Series:
        """The effect given each new row's history; missing for a row that is not eligible.

        Parameters
        ----------
        rows
            A data frame, a path or a connector. Columns are matched by name.

        Returns
        -------
        pandas.Series
        """
        frame = open_rows(rows, self._schemas[-1])
        values, eligible = read_history(frame, self._schemas)
        effects = np.full(len(frame), np.nan)
        if eligible.any():
            effects[eligible] = self._predictor.predict(values[eligible])
        return pd.Series(effects, index=frame.index, name="effect")

    def variance(self, rows: object, *, bandwidth: Bandwidth = None) -> pd.Series:
        """As `Result.effect_variance`. It is never a standard error of the predicted effect.

        Parameters
        ----------
        rows
            A data frame, a path or a connector. Columns are matched by name.
        bandwidth
            The kernel's bandwidth; by default it is cross-validated.

        Returns
        -------
        pandas.Series
        """
        variances = kernel_variances(
            rows, self._schemas, self._scores, [self._effect], bandwidth, self._draws
        )
        return variances.iloc[:, 0].rename("variance")

    def __repr__(self) -> str:
        low, high = self.average.interval()
        interval = "the regimes agree" if np.isnan(low) else f"95% interval {low:.4g} to {high:.4g}"
        summary = (
            f"<RegimeEffect on {self._scores.outcome_name} from stage {len(self._schemas) - 1}: "
            f"{self.average.value:.4g} on average ({interval}), matching loss {self.matching_loss:.4g}>"
        )
        return "\n".join([summary, *self.diagnostics.warnings])
