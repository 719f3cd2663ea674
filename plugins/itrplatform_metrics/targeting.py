"""How much better a policy picks units than chance does."""

from typing import ClassVar, Literal

import numpy as np

from itrplatform import ByArm, Floats, HeldOutDecision, JobTraits, Metric, Quantity
from itrplatform_metrics.views import UnlistedView


def top_over_random(held_out: HeldOutDecision, share: Quantity | float) -> Quantity:
    """Imai and Li's PAPE at a budget: treating the top `share` by score, less treating as many at random."""
    ranking = held_out.ranking
    return ranking.top(held_out.units.utility, share) - held_out.at_random(
        lambda arm: ranking.top(arm, share)
    )


class Pape(Metric):
    """The policy's value over giving the same arms to as many units at random.

    At a share or count budget, both treat that many, whatever the sign of the scores.
    """

    name = "pape"
    title = "Over random (PAPE)"
    meaning = "The gain over giving the same arms to as many units, picked at random."
    budgets: ClassVar[Literal["also", "only"]] = "also"
    needs_ranking = "budgeted"
    supports_summaries = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and not job.is_regime

    def measure(self, held_out: HeldOutDecision) -> Quantity:
        if held_out.budget is not None and held_out.budget.is_headcount:
            return top_over_random(held_out, held_out.limit)
        return held_out.value() - held_out.units.utility.mean(0) - held_out.at_random(held_out.under)


class Papd(Pape):
    """The difference between two policies' PAPE at one budget."""

    name = "papd"
    view = UnlistedView()
    title = "Difference in PAPE"
    meaning = "One policy's gain over random, less another's."
    scope = "pair"
    budgets = "only"

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return super().is_default(job) and job.policy_count > 1


class Qini(Metric):
    """PAPE averaged over all budgets from 0 to 1."""

    name = "qini"
    title = "Ranking (Qini)"
    meaning = "The gain over random picking averaged over all budgets, whatever the scores' sign."
    needs_ranking = "always"
    supports_summaries = True
    stops_at_zero: ClassVar[bool] = False
    """Whether the policy leaves a unit untreated unless its score is positive."""

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and not job.is_regime

    def measure(self, held_out: HeldOutDecision) -> Quantity:
        units, ranking = held_out.units, held_out.ranking
        area = ranking.area(units.utility, self.kernel, worthwhile=self.stops_at_zero)

        def share(arm: ByArm) -> Quantity:
            if arm is units.treated and not units.restricted:
                return Quantity(self.kernel(np.array([0.0, 1.0]))[0][0])
            return ranking.area(arm, self.kernel)

        return area - held_out.at_random(share)

    @staticmethod
    def kernel(edges: Floats) -> tuple[Floats, Floats]:
        """A unit at rank `u` is treated under the share `1 - u` of all budgets."""
        left = 1 - edges
        return (left[:-1] + left[1:]) / 2, left


class Aupec(Qini):
    """The area, over all budgets, between the value of the deployed policy and of treating at random."""

    name = "aupec"
    title = "Ranking (AUPEC)"
    meaning = "That gain averaged over all budgets, never treating a unit with a negative score."
    stops_at_zero = True


class Autoc(Qini):
    """PAPE per treated unit, averaged over all budgets. It rewards finding a few units that gain a lot."""

    name = "autoc"
    title = "Ranking (AUTOC)"
    meaning = "Like Qini, with most weight on the top of the ranking."

    @staticmethod
    def kernel(edges: Floats) -> tuple[Floats, Floats]:
        """A unit at rank `u` weighs `-log(u)`."""
        # At 0 any weight serves, since no rank comes before it.
        weight = -np.log(np.where(edges > 0, edges, 1.0))
        widths = np.diff(edges)
        mean = np.divide(np.diff(edges * weight), widths, out=weight[1:] - 1, where=widths > 0) + 1
        return mean, weight
