"""Learners: the default stack, the meta-learners and the policy tree."""

from __future__ import annotations

from typing import TYPE_CHECKING

from itrplatform import hookimpl

if TYPE_CHECKING:
    from itrplatform import Register


@hookimpl
def register_learners(register: Register) -> None:
    from .auto import Auto
    from .meta import DRLearner, RLearner, SLearner, TLearner, TransformedOutcome, XLearner
    from .tree.learner import PolicyTree

    register(Auto, TransformedOutcome, SLearner, TLearner, XLearner, RLearner, DRLearner, PolicyTree)


@hookimpl
def register_saved_types(register: Register) -> None:
    register({
        "learners.compression": "itrplatform_learners.ensemble.Compression",
        "learners.ensemble": "itrplatform_learners.ensemble.Ensemble",
        "learners.of_baseline": "itrplatform_learners.ensemble.OfBaseline",
        "learners.of_features": "itrplatform_learners.ensemble.OfFeatures",
        "learners.of_outcomes": "itrplatform_learners.ensemble.OfOutcomes",
        "learners.weighted": "itrplatform_learners.ensemble.Weighted",
        "learners.differences": "itrplatform_learners.fitted.Differences",
        "learners.effects": "itrplatform_learners.fitted.Effects",
        "learners.mixture": "itrplatform_learners.fitted.Mixture",
        "learners.model_of_all_arms": "itrplatform_learners.fitted.ModelOfAllArms",
        "learners.on_columns": "itrplatform_learners.fitted.OnColumns",
        "learners.policy_tree": "itrplatform_learners.tree.fitted.Tree",
        "learners.stacked": "itrplatform_learners.fitted.Stacked",
    })  # fmt: skip
