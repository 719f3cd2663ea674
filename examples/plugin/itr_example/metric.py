import itrplatform as itr


class GainPerTreated(itr.Metric):
    """What the policy gains over the control, for each unit that it treats."""

    name = "gain_per_treated"
    budgets = "also"

    def measure(self, held_out: itr.HeldOut) -> itr.Quantity:
        treated = held_out.under(held_out.units.treated)
        if treated.value == 0:
            raise itr.ItrError("The policy treats nobody.")
        # Arithmetic on quantities carries their errors along, so the ratio gets an interval.
        return (held_out.value() - held_out.mean(held_out.gamma[:, 0])) / treated


class TopHeavyQini(itr.Metric):
    """A rank metric: like Qini, but a unit's weight falls with the square of its distance from the bottom."""

    name = "top_heavy_qini"
    title = "Ranking (top-heavy Qini)"
    meaning = "How much better than chance the score ranks units, with most weight on the top."
    needs_ranking = "always"
    supports_several_arms = False

    def measure(self, held_out: itr.HeldOutDecision) -> itr.Quantity:
        units = held_out.units
        weighted_effect = held_out.ranking.area(units.utility, _squared_rank)
        total_weight = held_out.ranking.area(units.treated, _squared_rank)
        return weighted_effect - total_weight * units.effect(units.utility, 1)


def _squared_rank(edges: itr.Floats) -> tuple[itr.Floats, itr.Floats]:
    """The mean of `(1 - rank) ** 2` between each two edges, and its value at each edge."""
    left = 1 - edges
    return (left[:-1] ** 2 + left[:-1] * left[1:] + left[1:] ** 2) / 3, left**2
