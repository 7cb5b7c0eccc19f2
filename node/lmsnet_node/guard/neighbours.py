"""The gates on what neighbours send, whether weights or sums of products. Masks of links are (links, ...)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, any_of, scale
from lmsnet_node.checkpoint import Checkpointed, StateDict, require_names
from lmsnet_node.filters import Filter
from lmsnet_node.filters.moment_rls import COUNT
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.own_model import CALM, RECKLESS, ErrorTracker, Rows
from lmsnet_node.sources.samples import Samples

HUGE = "what it sends is out of all proportion"
OVERSHOOTS = "its step is far too large"
MISLED = "this node's estimate has gone wrong, so it trusts nobody for now"
HUGE_POWER = 100  # of a difference, over that of the data and of the node's own vector
HUGE_RATIO = 1e4
BARRED_MESSAGES = 32


class Blocklist:
    """Which links are barred now. It is not saved, since a node may come back with other neighbours."""

    def __init__(self, senders: Array, shape: Shape) -> None:
        """`senders` broadcasts to (links, ...)."""
        self.senders, self.barred = senders, np.zeros((len(senders), *shape), bool)
        self.standing = np.zeros(self.barred.shape)  # a barred link's way back, in the gate's own terms
        self.any = False
        self.reasons: Mapping[NodeId, str] = {}  # of a single trial's; a new object whenever they change

    def update(self, barred: Array, causes: Mapping[str, Any]) -> None:
        """`causes` marks links by reason, the most telling first."""
        if barred.ndim == 1 and (barred != self.barred).any():
            found = {
                int(self.senders[link]): why
                for why, marked in reversed(list(causes.items()))
                for link in np.flatnonzero(marked & barred)
            }
            self.reasons = {k: self.reasons.get(k) or found[k] for k in self.senders[barred].tolist()}
        self.barred, self.any = barred, bool(barred.any())


class LinkGate(Checkpointed):
    """In each round it is shown the node's rows, then its step, and in between or after that what has come."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self.refused: dict[NodeId, Array] = {}  # how many messages of each sender, by lane

    def link(self, senders: Array) -> None:
        """Starts with nobody barred."""
        self.bars = Blocklist(senders, self._shape)

    @property
    def overshoots(self) -> Any:
        """The bit that the node's messages carry: False, or (...)."""
        return False

    def see(self, samples: Samples, state: Array) -> Array:
        """Returns the state to begin the round with."""
        return state

    def observe(self, before: Array, after: Array) -> None:
        """The states around the node's own step. Only a round's first counts."""

    def is_huge(self, own: Array, theirs: Array) -> Array:
        """(links, ...). `own` is what the node itself shares, and `theirs` is (links, ..., width)."""
        raise NotImplementedError

    def judge(self, theirs: Array, is_huge: Array, overshoots: Any, heard: Any) -> None:
        """Brings `bars` up to date. `overshoots` holds the neighbours' bits, and `heard` is True or a mask."""
        raise NotImplementedError

    def refuses(self, heard: Any) -> Array:
        """Which of the messages that have come, and counts them."""
        bars = self.bars
        refused = bars.barred & heard
        for sender in sorted(set(np.broadcast_to(bars.senders, refused.shape)[refused].tolist())):
            self.refused[sender] = self.refused.get(sender, 0) + (refused & (bars.senders == sender)).sum(axis=0)
        return refused

    def save(self) -> StateDict:
        return super().save() | {"refused": {str(k): np.array(count) for k, count in self.refused.items()}}

    def load(self, memory: StateDict) -> None:
        require_names(memory, ("refused", *self.saved), self.optional, owner=self)
        self.refused = {int(k): count for k, count in memory["refused"].items()}
        super().load({name: part for name, part in memory.items() if name != "refused"})


class WeightGate(LinkGate):
    """Bars a neighbour whose vector is huge, or whose steps overshoot while this node's do not. An alarm bars all.

    Each is let back once its vectors predict this node's rows about as well as the node does: some 120 rows later.
    """

    saved = ("record",)

    def __init__(self, filter_: Filter, shape: Shape, taps: int, dtype: type, step_share: float) -> None:
        """A node that takes only `step_share` of each step is judged as if it took the whole."""
        super().__init__(shape)
        self.record, self._stretch = ErrorTracker(shape, taps, dtype), 1 / step_share
        self._filter = filter_
        self._round: tuple[Rows, Any] | None = None  # its rows and their gain, if it has any
        self._has_observed = False

    @property
    def overshoots(self) -> Any:
        is_reckless = self.record.votes > RECKLESS
        if not self._shape:
            return bool(is_reckless)
        return is_reckless if is_reckless.any() else False

    def see(self, samples: Samples, state: Array) -> Array:
        """Without rows a node could judge nothing. So it drops what it took in that time, if that proves absurd."""
        admitted = samples.admitted()
        filter_ = self._filter
        self._round = None
        if not len(admitted.d):
            return state
        rows = Rows(admitted, filter_)
        self._round, self._has_observed = (rows, self.record.see(rows)), False
        if (misled := self.record.was_misled(*self._round, filter_.as_estimate(state))) is False:
            return state
        self._bar({MISLED: misled}, self.bars.barred)
        return scale(state, ~misled)

    def observe(self, before: Array, after: Array) -> None:
        if self._round and not self._has_observed:
            self._has_observed = True
            before = self._filter.as_estimate(before)
            after = self._filter.as_estimate(after)
            whole_step = after if self._stretch == 1 else before + self._stretch * (after - before)
            self.record.observe(*self._round, before, whole_step)

    def is_huge(self, own: Array, theirs: Array) -> Array:
        record = self.record
        filter_ = self._filter
        is_absurd = filter_.is_absurd(own, theirs)
        own, theirs = filter_.as_estimate(own), filter_.as_estimate(theirs)
        limit = HUGE_POWER * record.leeway * (record.target_power + record.size(own))
        if any_of(limit == 0):  # there is nothing to go by
            limit = np.where(limit == 0, 1e300, limit)
        is_huge = ~(record.size(theirs - own) <= limit)
        return is_huge if is_absurd is False else is_huge | is_absurd

    def judge(self, theirs: Array, is_huge: Array, overshoots: Any, heard: Any) -> None:
        record, bars, alarm = self.record, self.bars, self.record.alarm
        if not (bars.any or overshoots is not False or any_of(alarm) or any_of(is_huge)):
            return
        if self._round:
            rows, gain = self._round
            misses = np.fmin(rows.misses(self._filter.as_estimate(theirs)), 8 * record.level)
            bars.standing = bars.standing + heard * gain * (misses - bars.standing)
        causes = {HUGE: heard & is_huge, OVERSHOOTS: heard & overshoots & (record.votes < CALM), MISLED: alarm}
        self._bar(causes, bars.barred & (bars.standing > 1.25 * record.level))

    def _bar(self, causes: dict[str, Any], still_barred: Array) -> None:
        anew = np.zeros_like(still_barred)
        for marked in causes.values():
            anew |= marked
        self.bars.standing = np.where(anew, 4 * self.record.level, self.bars.standing)
        self.bars.update(anew | still_barred, causes)


class MomentGate(LinkGate):
    """Bars a neighbour whose count of rows is impossible, or whose largest sum per row is huge beside this node's.

    A load that is off has tiny sums, though its neighbours may be on. So the node's largest sums ever count too.
    """

    saved = optional = ("peak",)

    def __init__(self, shape: Shape, forgetting: float, keeps_peak: bool) -> None:
        super().__init__(shape)
        self.peak: Any = np.zeros(shape)  # of the largest sum per row
        self._keeps_peak = keeps_peak
        self._remembered_rows = 1 / (1 - forgetting) if forgetting < 1 else np.inf

    def see(self, samples: Samples, state: Array) -> Array:
        if self._keeps_peak:
            self.peak = np.maximum(self.peak, abs(state).max(axis=-1) / np.maximum(state[..., COUNT].real, 1))
        return state

    def is_huge(self, own: Array, theirs: Array) -> Array:
        n, their_n = own[..., COUNT].real, theirs[..., COUNT].real
        most_rows = np.minimum(HUGE_RATIO * (n + 1), 10 * (n + self._remembered_rows))
        largest = np.maximum(abs(own).max(axis=-1), self.peak * n)
        is_modest = abs(theirs).max(axis=-1) * n <= HUGE_RATIO * largest * their_n
        return ~(is_modest & (their_n >= 0) & (their_n <= most_rows))

    def judge(self, theirs: Array, is_huge: Array, overshoots: Any, heard: Any) -> None:
        bars = self.bars
        if bars.any or np.count_nonzero(is_huge):
            bars.standing = np.where(heard & is_huge, BARRED_MESSAGES, np.maximum(bars.standing - heard, 0))
            bars.update(bars.standing > 0, {HUGE: is_huge})
