"""The coordinator's gate. It gets rows, not vectors, so it judges the step that each sensor's rows cause."""

import numpy as np

from lmsnet_node.arrays import Array, LaneMask, inner
from lmsnet_node.guard.neighbours import HUGE_POWER, OVERSHOOTS, LinkGate
from lmsnet_node.guard.own_model import CALM, RECKLESS, Rows, tallied


class StepGate(LinkGate):
    """Bars a sensor whose steps overshoot until they have calmed, but only while most sensors' do not.

    A link's standing is its *votes*: a running mean of how often its steps have overshot.
    """

    def is_huge(self, own: Array, theirs: Array) -> Array:
        """Return which of the offers at a join are out of all proportion.

        With no rows of its own, the coordinator can only go by the majority.
        """
        sizes = inner(theirs, theirs)
        usual = np.quantile(sizes, 0.5, axis=0, method="lower") + inner(own, own)
        return (sizes > HUGE_POWER * usual) & (usual > 0)

    def vote(self, link: int, rows: Rows, before: Array, after: Array) -> None:
        """Count whether a sensor's step has overshot, given its rows and the weights before and after that step."""
        error_before = rows.excusing(rows.miss(before))
        error_after = rows.miss(after)
        votes = self.bars.standing
        votes[link] = tallied(votes[link], error_before, error_after, rows.count > 0)

    def barred(self, heard: LaneMask) -> Array | None:
        """Decide on the bars after a round's votes. Return which heard links are barred, as (links, ...), or None."""
        bars = self.bars
        votes = bars.standing
        if bars.any or votes.max() > RECKLESS:
            has_not_calmed = bars.barred & (votes >= CALM)
            are_most_calm = np.median(votes, axis=0) < CALM
            barred = ((votes > RECKLESS) | has_not_calmed) & are_most_calm
            bars.update(barred, {OVERSHOOTS: barred})
        return self.refuses(heard) if bars.any else None
