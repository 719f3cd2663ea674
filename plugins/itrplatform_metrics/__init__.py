"""The built-in metrics, and five of them as functions of bare arrays."""

from typing import TYPE_CHECKING

import lazy_loader

from itrplatform import Register, hookimpl

if TYPE_CHECKING:
    from itrplatform_metrics.arrays import aupec, gates, papd, pape, pav

__all__ = ["aupec", "gates", "papd", "pape", "pav"]
# Without a `__dir__`: pluggy reads every name that it lists, which would import them all.
__getattr__ = lazy_loader.attach(__name__, submod_attrs={"arrays": __all__})[0]


@hookimpl
def register_metrics(register: Register) -> None:
    from itrplatform_metrics.averages import Ate, Cost, Gain, Pav, Share
    from itrplatform_metrics.confounding import ConfounderStrength, GainSensitivity, Sensitivity
    from itrplatform_metrics.groups import Gates, Heterogeneity, RankConsistency
    from itrplatform_metrics.moderators import Calibration, Moderator
    from itrplatform_metrics.projection import GatesMean, Projection
    from itrplatform_metrics.readout import ArmMean, Lift, UnadjustedEffect
    from itrplatform_metrics.regimes import MatchingLoss, RegimeGain, StageGain
    from itrplatform_metrics.segments import (
        LeafEffect,
        SegmentDifference,
        SegmentEffect,
        SegmentGain,
        SegmentShare,
    )
    from itrplatform_metrics.take_up import ComplierEffect, TakeUp
    from itrplatform_metrics.targeting import Aupec, Autoc, Papd, Pape, Qini

    # The result's table lists default metrics in this order.
    register(Ate, Pav, Gain, Share, Cost, Pape, Papd, Aupec, Qini, Autoc)
    register(Gates, Heterogeneity, RankConsistency, Calibration, Moderator, LeafEffect)
    register(ArmMean, RegimeGain, StageGain, MatchingLoss, UnadjustedEffect, Lift, TakeUp, ComplierEffect)
    register(SegmentEffect, SegmentDifference, SegmentGain, SegmentShare)
    register(Sensitivity, GainSensitivity, ConfounderStrength, Projection, GatesMean)


@hookimpl
def register_variance_methods(register: Register) -> None:
    from itrplatform_metrics.variance import Influence, Neyman

    register(Influence, Neyman)
