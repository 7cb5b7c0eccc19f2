"""Keeps the picture up to date in a thread of its own, so that browsers and hosts never wait for each other."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from queue import Empty, SimpleQueue

from lmsnet.web.picture import Picture, Subject
from lmsnet_deploy.ssh import Unreachable
from lmsnet_node.errors import BadInput
from lmsnet_node.graph import NodeId

WATCHED_FOR_S, MOST_WATCHED = 2.0, 8
IDLE_TIMES = 10  # it rests for this many times the CPU of a look


class Feed:
    every_s = 0.2

    def __init__(self, title: str) -> None:
        self.picture = Picture(title)
        self._watched: dict[NodeId, float] = {}
        self._errands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._is_open = True
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def look(self, watched: list[NodeId]) -> Picture:
        raise NotImplementedError

    def carry_out(self, action: str, subject: Subject | None) -> None:
        raise BadInput("this network is only shown")

    def release(self) -> None:
        pass

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._is_open = False
        self._errands.put(lambda: None)
        self._thread.join(5)

    def watch(self, node: NodeId) -> None:
        """Pictures hold its detail for as long as this is repeated."""
        now, is_new = time.monotonic(), node not in self._watched
        self._watched = {k: at for k, at in self._watched.items() if now - at < WATCHED_FOR_S} | {node: now}
        if is_new:
            self._errands.put(lambda: None)

    def act(self, action: str, subject: Subject | None) -> "Future[str]":
        """The result is why it failed, or empty."""
        outcome: Future[str] = Future()

        def errand() -> None:
            try:
                self.carry_out(action, subject)
                outcome.set_result("")
            except (BadInput, Unreachable, OSError) as error:
                outcome.set_result(str(error))

        self._errands.put(errand)
        return outcome

    def _follow(self) -> None:
        while self._is_open:
            cpu_s, now = time.thread_time(), time.monotonic()
            try:
                self.picture = self.look(
                    [k for k, at in self._watched.items() if now - at < WATCHED_FOR_S][:MOST_WATCHED]
                )
            except Exception as error:  # the page must not go on showing the last picture as the present
                self.picture = replace(self.picture, notes=[f"This picture is out of date: {error}"])
            try:
                self._errands.get(timeout=min(max(self.every_s, IDLE_TIMES * (time.thread_time() - cpu_s)), 2.0))()
            except Empty:
                continue
        self.release()
