"""The lines that wait for one of a node's outputs. The node adds to them, and another thread delivers them."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic

LONGEST_BACKLOG = 10_000  # lines
STALL_S = 5.0  # after which an output that takes no line counts as blocked
# At its end, a node waits this long for an output that takes no line, for one that fails, and after a signal.
PATIENCE_S = 30.0
PATIENCE_IF_FAILING_S = 10.0
PATIENCE_IN_A_HURRY_S = 3.0


class Backlog:
    """A bounded queue of lines. When it is full, either the node waits or the oldest line is dropped and counted.

    The delivering thread calls `take`, and then `handed_over`, `give_back` or `settle`.

    A node that reads a sensor never waits, because readings would be lost. Any other waits for an output that works,
    however slowly. It waits for a stalled one only if that `may_pause`, as a pager on standard output does.
    """

    def __init__(self, name: str, node_can_wait: bool, may_pause: bool = False, longest: int = LONGEST_BACKLOG) -> None:
        self.name = name
        self.may_pause = may_pause
        self._node_can_wait = node_can_wait
        self.failure = ""  # why the latest attempt to deliver failed
        self.dropped = 0
        self.is_closed = False
        self._closed_at = 0.0
        self._longest = longest
        self.warn: Callable[[str], None] = lambda _: None  # of the first line that is dropped
        self._waiting: deque[bytes] = deque()
        self._in_hand: list[bytes] = []  # taken, and neither delivered nor given back
        self.worked_at = monotonic()  # when a line was last known to have arrived
        self._waiting_since = self.worked_at
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._in_hand)

    @property
    def stalled_s(self) -> float:
        """How long lines have been waiting without any being delivered."""
        return monotonic() - self._waiting_since if len(self) else 0.0

    @property
    def trouble(self) -> str:
        """The reason why the output does not work, or an empty string if it does."""
        if self.failure or self.stalled_s < STALL_S:
            return self.failure
        return f"{self.name} has taken no line for {self.stalled_s:,.0f} s"

    @property
    def holds_node_back(self) -> bool:
        """Whether the backlog is full, and the node should wait for room."""
        if len(self._waiting) < self._longest or not self._node_can_wait:
            return False
        if self.may_pause:
            return not self.failure
        return not self.trouble

    @property
    def may_yet_deliver(self) -> bool:
        """Whether the output has made progress lately enough for a node that has closed the backlog to wait on."""
        without_progress_s = monotonic() - max(self._closed_at, self.worked_at)
        if self.failure:
            return without_progress_s < PATIENCE_IF_FAILING_S
        return self.may_pause or without_progress_s < PATIENCE_S

    @property
    def undelivered(self) -> int:
        """How many lines were dropped, or still wait."""
        return self.dropped + len(self)

    @property
    def loss(self) -> str:
        """The message with which a node ends if there are `undelivered` lines."""
        why = f" ({self.trouble})" if self.trouble else ""
        return f"{self.undelivered:,} of this node's lines were not delivered to {self.name}{why}"

    def put(self, line: bytes) -> None:
        """Add a line. It never blocks: a node that should wait learns that from `holds_node_back`."""
        with self._changed:
            if not len(self):
                self._waiting_since = monotonic()
            if len(self._waiting) >= self._longest and not self.holds_node_back:
                self._waiting.popleft()
                self.dropped += 1
                if self.dropped == 1:
                    self.warn(f"{self.name} is {self._longest:,} lines behind, so the oldest are dropped")
            self._waiting.append(line)
            self._changed.notify()

    def close(self) -> None:
        """Say that no more lines will come."""
        with self._changed:
            self._closed_at = monotonic()
            self.is_closed = True
            self._changed.notify()

    def take(self, most: int, timeout_s: float | None = None) -> list[bytes]:
        """Return the oldest lines, as soon as there are any. They still count as waiting until they are handed over."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self.is_closed, timeout_s)
            self._in_hand = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
            return self._in_hand

    def handed_over(self) -> None:
        """Say that the lines that were taken last have left."""
        self._in_hand = []
        self._waiting_since = monotonic()

    def works(self) -> None:
        """Say that a line is known to have arrived."""
        self.failure = ""
        self.worked_at = monotonic()

    def settle(self, have_arrived: Sequence[bool]) -> None:
        """Say of each line that was taken last whether it has arrived. The others are put back."""
        with self._changed:
            self._in_hand = [line for line, arrived in zip(self._in_hand, have_arrived, strict=True) if not arrived]
            self.give_back()
            if any(have_arrived):
                self._waiting_since = monotonic()

    def give_back(self, *earlier: bytes) -> None:
        """Put back the lines that were taken last, behind any `earlier` ones that turn out not to have arrived."""
        with self._changed:
            self._waiting.extendleft(reversed([*earlier, *self._in_hand]))
            self._in_hand = []
