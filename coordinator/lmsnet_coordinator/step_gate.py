"""The coordinator's gate. It gets rows, not vectors, so it judges the step that each sensor's rows cause."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, inner
from lmsnet_node.guard.neighbours import HUGE_POWER, OVERSHOOTS, LinkGate
from lmsnet_node.guard.own_model import CALM, RECKLESS, Rows, tallied


class StepGate(LinkGate):
    """Bars a sensor whose steps overshoot until they have calmed, but only while most sensors' do not."""

    def is_huge(self, own: Array, theirs: Array) -> Array:
        """Of the offers at a join. With no rows of its own, the coordinator can only go by the majority."""
        sizes = inner(theirs, theirs)
        usual = np.quantile(sizes, 0.5, axis=0, method="lower") + inner(own, own)
        return (sizes > HUGE_POWER * usual) & (usual > 0)

    def vote(self, link: int, rows: Rows, before: Array, after: Array) -> None:
        votes = self.bars.standing
        votes[link] = tallied(votes[link], rows.excusing(rows.miss(before)), rows.miss(after), rows.count > 0)

    def barred(self, heard: Any) -> Array | None:
        """(links, ...), after a round's votes, if any is."""
        bars, votes = self.bars, self.bars.standing
        if bars.any or votes.max() > RECKLESS:
            barred = ((votes > RECKLESS) | (bars.barred & (votes >= CALM))) & (np.median(votes, axis=0) < CALM)
            bars.update(barred, {OVERSHOOTS: barred})
        return self.refuses(heard) if bars.any else None
