"""A node inside the user's own program."""

import asyncio
import atexit
import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from lmsnet.sensor.event_logger import EventLogger
from lmsnet.sensor.node import IoOptions, StandaloneNode
from lmsnet.sensor.options import NodeOptions, address_of, keyword_options
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, Diverged
from lmsnet_node.graph import label
from lmsnet_node.live.forecast import Step
from lmsnet_node.live.source import LONGEST_QUEUE, Feeder
from lmsnet_node.runtime.admin import AdminHandler
from lmsnet_node.runtime.loop import EventLoop
from lmsnet_node.runtime.resuming import wish_to_resume

T = TypeVar("T")
File = str | PathLike[str] | None
Peers = Mapping[int, str | int | None] | Iterable[int] | str | None
log = logging.getLogger("lmsnet")


def _path(file: File) -> Path | None:
    """Absolute, since the program may change its directory."""
    return Path(file).absolute() if file else None


class _Embedded:
    """Runs a station in a thread of its own. Each request to it is a future, which fails if the node ends first."""

    def __init__(
        self,
        id: int,
        peers: Peers = None,
        *,
        key: File = None,
        listen: str | int | None = None,
        out: File = None,
        resume: bool | None = None,
        fresh: bool = False,
        reader: str | None = None,
        output: File = None,
        output_command: str | None = None,
        **options: Any,
    ) -> None:
        """`options` are the other options of `node start`, and any key of an experiment."""
        self.id = id
        self._options: NodeOptions = keyword_options(id, peers, options)
        place = f":{listen}" if isinstance(listen, int) else listen
        wish = wish_to_resume(resume, fresh or resume is False)
        self._around = IoOptions(place, _path(key), _path(out), wish, reader, _path(output), output_command)
        self._lock = threading.Lock()
        self._starting = threading.Lock()
        self._process_id = os.getpid()
        self._pending: set[Future[Any]] = set()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._is_running = self._has_raised = self._is_called_off = False

    def _warn(self, text: str) -> None:
        log.warning("%s: %s", label(self.id), text)

    def _start(self) -> None:
        with self._starting:
            if not self._is_called_off:
                self._launch()

    def _launch(self) -> None:
        if self._thread:
            raise RuntimeError(f"{label(self.id)} has been started already; make a new one")
        self._process_id = os.getpid()
        standalone = self._standalone = StandaloneNode(self._options, self._around, self._warn)
        self._feeder = Feeder(standalone.setup.data, standalone.live, self._warn)
        self._is_running = True
        ready = self._new_future()
        self._thread = threading.Thread(target=self._live, args=(ready,), name=f"lmsnet {label(self.id)}", daemon=True)
        self._thread.start()
        self._event_loop: EventLoop = ready.result()
        atexit.register(self._close, may_raise=False)  # so that a program that forgets to still saves its model

    def _live(self, ready: "Future[EventLoop]") -> None:
        standalone = self._standalone
        event_logger = EventLogger(
            standalone.plan,
            self.id,
            standalone.wiring,
            lambda text: log.info("%s: %s", label(self.id), text),
            self._warn,
        )
        try:
            ending = standalone.run(event_logger, ready.set_result)
            if ending.kind == "refused":
                raise BadInput(ending.reason)
            if ending.kind in ("diverged", "crashed"):
                raise (Diverged if ending.kind == "diverged" else RuntimeError)(event_logger.describe_failure(ending))
            if standalone.losses:
                raise OSError(f"{label(self.id)}: {'; '.join(standalone.losses)}")
        except Exception as error:
            self._failure = error
        except SystemExit:
            self._failure = RuntimeError(f"a class of {label(self.id)} has called sys.exit")
        with self._lock:
            self._is_running, pending = False, list(self._pending)
        for future in pending:
            future.set_exception(self._why_not_running())

    def _why_not_running(self) -> Exception:
        self._has_raised = True
        why = "it has ended" if self._thread else "use it inside its `with` block"
        return self._failure or RuntimeError(f"{label(self.id)} is not running; {why}")

    def _new_future(self) -> "Future[Any]":
        if self._thread and os.getpid() != self._process_id:
            raise RuntimeError(f"{label(self.id)} runs in the process that started it; start a node after the fork")
        if threading.current_thread() is self._thread:
            raise RuntimeError(f"{label(self.id)} cannot be called from its own thread, as by a logging handler")
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # a caller that gives up must not spoil the answer
        with self._lock:
            if not self._is_running:
                raise self._why_not_running()
            self._pending.add(future)
        future.add_done_callback(self._forget)
        return future

    def _forget(self, future: "Future[Any]") -> None:
        with self._lock:
            self._pending.discard(future)

    def _feed(self, values: Any, time: Any) -> "Future[Step | None]":
        future = self._new_future()
        try:
            self._feeder.feed(values, time, future.set_result)
        except Exception:
            self._forget(future)
            raise
        return future

    def _ask(self, question: Callable[[AdminHandler], T]) -> "Future[T]":
        future = self._new_future()

        def answer() -> None:
            assert self._standalone.life.admin
            self._event_loop.flush()
            try:
                future.set_result(question(self._standalone.life.admin))
            except BadInput as error:
                future.set_exception(error)

        self._event_loop.call_soon(answer)
        return future

    def _status(self) -> "Future[dict[str, Any]]":
        return self._ask(lambda admin: admin.health().as_entry())

    def _add_peer(self, peer: int, address: str | int | None) -> "Future[None]":
        found = address_of(peer, address)
        return self._ask(lambda admin: admin.add_peer(peer, found))

    def _remove_peer(self, peer: int) -> "Future[None]":
        return self._ask(lambda admin: admin.remove_peer(peer))

    def _close(self, may_raise: bool = True) -> None:
        if os.getpid() != self._process_id:  # the node is the parent's
            return
        with self._starting:
            atexit.unregister(self._close)
            if self._thread and self._thread.is_alive():
                self._event_loop.stop()
                self._thread.join()
        if may_raise and self._failure and not self._has_raised:
            raise self._why_not_running()

    @property
    def weights(self) -> Array | None:
        """In the order of `inputs`, and in raw units. None until it has learnt or heard something."""

        def read(_: object = None) -> Array | None:
            member = self._standalone.life.member
            weights = member.learner.model if member else None
            return None if weights is None else weights.copy()

        has_ended_well = self._thread and not self._is_running and not self._failure
        return read() if has_ended_well else self._ask(read).result()

    @property
    def inputs(self) -> list[str]:
        """What each weight stands for."""
        return self._standalone.plan.model.inputs


class Node(_Embedded):
    """A node that runs beside your program, from `with` (or `start`) to the end of the block (or `close`).

    >>> with Node(id=3, peers={2: "pi2.local"}, key="lab.key", target="temp") as node:
    ...     step = node.feed({"temp": 21.3})
    """

    def start(self) -> Self:
        self._start()
        return self

    def close(self) -> None:
        """Raises what has ended the node, unless a call has raised that already."""
        self._close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, *_: object) -> None:
        self._close(may_raise=kind is None)

    def feed(self, values: Any, time: Any = None) -> Step | None:
        """One time step: a number, a dict by column, or None for no reading. Returns None if `where` leaves it out."""
        return self._feed(values, time).result()

    def status(self) -> dict[str, Any]:
        """Its entry in `lmsnet status --json`."""
        return self._status().result()

    def add_peer(self, peer: int, address: str | int | None = None) -> None:
        self._add_peer(peer, address).result()

    def remove_peer(self, peer: int) -> None:
        self._remove_peer(peer).result()


class AsyncNode(_Embedded):
    """A `Node` under `async with`, whose methods are awaited."""

    async def start(self) -> Self:
        self._room = asyncio.Semaphore(LONGEST_QUEUE // 2)  # a full queue would block the event loop
        try:
            await asyncio.to_thread(self._start)
        except asyncio.CancelledError:
            self._is_called_off = True  # the thread that starts it cannot be cancelled
            await self._close_in_thread(may_raise=False)
            raise
        return self

    async def _close_in_thread(self, may_raise: bool) -> None:
        await asyncio.shield(asyncio.to_thread(self._close, may_raise))

    async def close(self) -> None:
        await self._close_in_thread(may_raise=True)

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self._close_in_thread(may_raise=kind is None)

    async def feed(self, values: Any, time: Any = None) -> Step | None:
        if not self._is_running:
            raise self._why_not_running()
        await self._room.acquire()
        try:
            answer = asyncio.wrap_future(self._feed(values, time))
        except Exception:
            self._room.release()
            raise
        # A reading keeps its place in the queue even if its caller gives up.
        answer.add_done_callback(self._make_room)
        return await asyncio.shield(answer)

    def _make_room(self, answer: "asyncio.Future[Step | None]") -> None:
        self._room.release()
        answer.exception()  # or asyncio would log that nobody has looked at it

    async def status(self) -> dict[str, Any]:
        return await asyncio.wrap_future(self._status())

    async def add_peer(self, peer: int, address: str | int | None = None) -> None:
        await asyncio.wrap_future(self._add_peer(peer, address))

    async def remove_peer(self, peer: int) -> None:
        await asyncio.wrap_future(self._remove_peer(peer))
