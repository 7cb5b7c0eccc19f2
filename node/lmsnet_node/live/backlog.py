"""The lines that wait for one of a node's outputs. The node adds to them, and another thread delivers them."""

import threading
from collections import deque
from collections.abc import Callable
from time import monotonic

LONGEST_BACKLOG = 10_000  # lines
STALL_S = 5.0  # after which an output that takes no line counts as blocked


class Backlog:
    """A bounded queue of lines. When it is full, either the node waits or the oldest line is dropped and counted.

    The delivering thread calls `take`, and then either `handed_over` or `give_back`.

    A node that reads a sensor never waits, because readings would be lost. Any other waits for an output that works,
    however slowly. It waits for a stalled one only if that `may_pause`, as a pager on standard output does.
    """

    def __init__(self, name: str, node_can_wait: bool, may_pause: bool = False) -> None:
        self.name = name
        self.may_pause = may_pause
        self._node_can_wait = node_can_wait
        self.failure = ""  # why the latest attempt to deliver failed
        self.dropped = 0
        self.is_closed = False
        self.on_first_drop: Callable[[], None] = lambda: None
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
        if len(self._waiting) < LONGEST_BACKLOG or not self._node_can_wait:
            return False
        if self.may_pause:
            return not self.failure
        return not self.trouble

    def put(self, line: bytes) -> None:
        """Add a line. It never blocks: a node that should wait learns that from `holds_node_back`."""
        with self._changed:
            if not len(self):
                self._waiting_since = monotonic()
            if len(self._waiting) >= LONGEST_BACKLOG and not self.holds_node_back:
                self._waiting.popleft()
                self.dropped += 1
                if self.dropped == 1:
                    self.on_first_drop()
            self._waiting.append(line)
            self._changed.notify()

    def close(self) -> None:
        """Say that no more lines will come."""
        with self._changed:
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

    def give_back(self, *earlier: bytes) -> None:
        """Put back the lines that were taken last, behind any `earlier` ones that turn out not to have arrived."""
        with self._changed:
            self._waiting.extendleft(reversed([*earlier, *self._in_hand]))
            self._in_hand = []
