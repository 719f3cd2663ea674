"""Supervised building blocks, and the outcome and propensity models made of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from itrplatform import hookimpl

if TYPE_CHECKING:
    from itrplatform import Register


@hookimpl
def register_models(register: Register) -> None:
    from .adapter import Sklearn
    from .blend import Blend
    from .linear import Lasso, Linear
    from .network import Perceptron
    from .splines.model import Splines
    from .trees import LightGBM, RandomForest

    register(Linear, Lasso, LightGBM, RandomForest, Perceptron, Splines, Blend, Sklearn)


@hookimpl
def register_propensity_models(register: Register) -> None:
    from .propensity import Blended, Boosted, ByDesign, Forest, Logistic

    register(ByDesign, Logistic, Forest, Boosted, Blended)


@hookimpl
def register_saved_types(register: Register) -> None:
    register({
        "models.arm_as_feature": "itrplatform_models.fitted.ArmAsFeature",
        "models.basis": "itrplatform_models.fitted.Basis",
        "models.by_name": "itrplatform_models.by_name.ByName",
        "models.estimator": "itrplatform_models.adapter.FittedEstimator",
        "models.level_effects": "itrplatform_models.fitted.LevelEffects",
        "models.line": "itrplatform_models.fitted.Line",
        "models.network": "itrplatform_models.fitted.Network",
        "models.pooled": "itrplatform_models.fitted.Pooled",
        "models.products": "itrplatform_models.fitted.Products",
        "models.sum": "itrplatform_models.fitted.Sum",
        "models.trees": "itrplatform_models.fitted.Trees",
    })  # fmt: skip
