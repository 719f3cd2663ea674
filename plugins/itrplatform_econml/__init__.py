"""EconML's estimators as learners. They are listed without EconML, and need the `econml` extra to run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from itrplatform import hookimpl

if TYPE_CHECKING:
    from itrplatform import Register


@hookimpl
def register_learners(register: Register) -> None:
    from .any_estimator import EconML
    from .forest import CausalForest

    register(CausalForest, EconML)


@hookimpl
def register_saved_types(register: Register) -> None:
    register({
        "econml.average_effects": "itrplatform_econml.base.AverageEffects",
        "econml.estimator": "itrplatform_econml.any_estimator.FittedEstimator",
        "econml.forests": "itrplatform_econml.forest.Forests",
        "econml.on_level_effects": "itrplatform_econml.levels.OnLevelEffects",
        "econml.regressed_effects": "itrplatform_econml.any_estimator.RegressedEffects",
    })  # fmt: skip
