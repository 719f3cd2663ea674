"""Accuracy against the known effects, and the ratios between learners."""

import numpy as np
import pandas as pd

from .studies import CASES

REGRET_FLOOR = 0.01
SMALLEST_GAIN = 0.02
"""Regret is compared only where the attainable gain is at least this share of the outcome's spread."""


def score(estimated, test):
    """The errors of one fit, and the gain of the ideal rule over the best one-for-all rule."""
    ideal = np.maximum(test.effect, 0).mean()
    return {
        "rmse": np.sqrt(np.mean((estimated - test.effect) ** 2)),
        "lost": ideal - np.mean(test.effect * (estimated > 0)),
        "attainable": ideal - max(test.effect.mean(), 0),
        "outcome_sd": test.outcome.std(),
    }


def by_study(fits):
    """Each study's means, by measure and method, over the seeds that all methods ran."""
    fits = fits[fits.groupby(["study", "seed"]).method.transform("size") == fits.method.nunique()]
    gain = (fits.attainable / fits.outcome_sd).groupby(fits.study).transform("mean")
    fits = fits.assign(regret=(fits.lost / fits.attainable).where(gain >= SMALLEST_GAIN))
    means = fits.groupby(["study", "method"])[["regret", "rmse", "seconds"]].mean().unstack()
    return means.loc[[name for name in CASES if name in means.index]]


def geometric_means(studies):
    """A row for each method."""
    measures = {"regret": studies.regret + REGRET_FLOOR, "rmse": studies.rmse, "seconds": studies.seconds}
    return pd.DataFrame({name: np.exp(np.log(table.dropna()).mean()) for name, table in measures.items()})


def ratios(studies, learner, peers):
    """How a learner compares with the peers, on the tuning studies, the untouched ones and all."""
    untouched = np.array([CASES[name].untouched for name in studies.index])
    parts = {"tuning": studies[~untouched], "untouched": studies[untouched], "all": studies}
    found = {}
    for part, table in parts.items():
        means = geometric_means(table).reindex([learner, *peers])
        ours, limit = (
            means.loc[learner],
            1.25 * table.regret.reindex(columns=peers).min(axis=1) + REGRET_FLOOR,
        )
        found[part] = {
            "regret over grf's": ours.regret / means.regret["grf"],
            "regret over the best Python peer's": ours.regret / means.regret.drop([learner, "grf"]).min(),
            "RMSE over grf's": ours.rmse / means.rmse["grf"],
            "studies with regret over 1.25 x the best peer's + 0.01": (table.regret[learner] > limit).sum(),
            "times faster than grf": means.seconds["grf"] / ours.seconds,
            "times faster than EconML's forest": means.seconds["econml_forest"] / ours.seconds,
        }
    return pd.DataFrame(found)
