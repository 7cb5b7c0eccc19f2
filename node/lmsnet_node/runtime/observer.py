"""How a running member tells others what it does."""

from collections import deque
from collections.abc import Sequence
from time import time

from lmsnet_node.arrays import Array
from lmsnet_node.live.step import Answer
from lmsnet_node.member.events import Event, Hearing
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.runtime.recorder import Unrecorded
from lmsnet_node.runtime.status import RECENT_EVENTS


class Observer:
    """Is told what the event loop does, and may ask it to wait or to stop. This base class ignores everything."""

    wants_each_round = False  # as soon as the loop is idle, and not only at the regular flushes

    def saw_event(self, event: Event) -> None:
        pass

    def saw_rounds(self, rounds: Sequence[RoundDone], rows: Array) -> None:
        """Take note of rounds that have just been logged, and of their rows in the round log."""

    def saw_answers(self, answers: Sequence[Answer]) -> None:
        """Take note of what a live node has to say of its latest time steps."""

    def on_tick(self) -> None:
        """Do any periodic work. The loop calls this once in each tick."""

    def wants_to_stop(self) -> bool:
        """Return whether the member should stop."""
        return False

    def is_behind(self) -> bool:
        """Return whether the member should do no round until its outputs have caught up."""
        return False

    def output_trouble(self) -> str:
        """Return what keeps the member's outputs from being delivered, if anything does."""
        return ""


class EventLog:
    """Writes each event down, shows it to the observer, and keeps the latest ones for queries."""

    def __init__(self, recorder: Unrecorded, observer: Observer) -> None:
        self._recorder = recorder
        self._observer = observer
        self.recent: deque[dict[str, object]] = deque(maxlen=RECENT_EVENTS)

    def record(self, event: Event) -> None:
        self._recorder.event(event)
        self._observer.saw_event(event)
        is_in_main_log = event.log == Event.log
        if is_in_main_log and not isinstance(event, Hearing):
            fields = {key: value for key, value in vars(event).items() if key != "memory"}
            self.recent.append({"event": event.name, "time": time(), **fields})
