"""Drives many live members from one thread, and passes their messages in memory.

It reads no clock. Time moves only in `run_until`, so a gateway can follow the times at which its readings came, and a
history can be learnt as fast as the machine allows.
"""

import heapq
import secrets
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from math import inf

import numpy as np

from lmsnet.sensor.plan import Setup
from lmsnet_node.build import Builder
from lmsnet_node.errors import BadInput
from lmsnet_node.graph import NodeId
from lmsnet_node.live.lines import Reading
from lmsnet_node.live.publisher import WAIT_S
from lmsnet_node.member.events import Poll, Snapshot
from lmsnet_node.member.messages import Heartbeat, Message
from lmsnet_node.runtime.wire import Rejected, Wire
from lmsnet_node.settings import Layout

# No member can fall silent unnoticed within one process, so heartbeats are as rare as a plan allows.
TIMEOUT_S = 3600.0
START_TIMEOUT_S = 0.5
# A member is not polled for each message of a neighbour, which would cost more than its own readings do.
WAITING_MEMBER_LAG_S = 0.025
IDLE_MEMBER_LAG_S = 1.0
RETRY_S = 0.1  # after a reading that a member has refused
TIMERS_PER_NODE = 8  # beyond which those that no longer count are cleared away


class LocalNode:
    """One live member with its source of readings. It is built as a node that runs by itself is."""

    def __init__(self, id_: NodeId, name: str, setup: Setup, peers: Iterable[NodeId], now: float) -> None:
        self.id = id_
        run = replace(setup.plan.run, timeout_s=TIMEOUT_S, start_timeout_s=START_TIMEOUT_S)
        self.plan = replace(setup.plan, run=run, layout=Layout.star(id_, sorted(peers)))
        self._code = setup.code
        self.live = setup.live_source(id_, name)
        boot = secrets.randbelow(2**31) + 1
        self.member = Builder(self.plan, self._code).member(id_, boot, now, self.live)
        self.wire = Wire(self.plan.model.dtype, packer=self.member.protocol if self.member.protocol.packs else None)
        self.due_at = inf  # of its next poll

    @property
    def peers(self) -> list[NodeId]:
        return self.plan.peers(self.id)

    def set_peers(self, peers: Iterable[NodeId], now: float) -> None:
        self.plan = replace(self.plan, layout=Layout.star(self.id, sorted(peers)))
        self.member.set_peers(self.plan, Builder(self.plan, self._code).protocol(self.id), now)

    def snapshot(self) -> Snapshot | None:
        """Return the state to save, or None if the model is spoilt."""
        with np.errstate(all="ignore"):
            snapshot = self.member.snapshot()
        return None if snapshot is None or snapshot.is_degraded else snapshot


class LocalNetwork:
    """Polls each of its nodes when that is due. The work for one reading does not grow with the number of nodes.

    `on_poll` gets all that a node has to say. If a node raises, `on_error` is told, and the others go on. After
    BadInput that node goes on too, without the reading to blame. After any other error it has been removed.
    """

    def __init__(
        self, now: float, on_poll: Callable[[LocalNode, Poll], None], on_error: Callable[[LocalNode, Exception], None]
    ) -> None:
        self.now = now
        self.nodes: dict[NodeId, LocalNode] = {}
        self._on_poll = on_poll
        self._on_error = on_error
        self._ready: deque[LocalNode] = deque()  # to be polled before time moves on
        self._timers: list[tuple[float, NodeId]] = []  # a heap; one counts only if it is its node's `due_at`

    def add(self, node: LocalNode) -> None:
        """Add a node, in the place of any that has its id."""
        self.nodes[node.id] = node
        self._wake(node, self.now)

    def remove(self, id_: NodeId) -> None:
        """Take a node out, if it is there. To its neighbours, its links have closed."""
        node = self.nodes.pop(id_, None)
        if node is None:
            return
        for peer in node.peers:
            if neighbour := self.nodes.get(peer):
                neighbour.member.link_changed(id_, is_open=False)
                self._wake(neighbour, self.now)

    def set_peers(self, id_: NodeId, peers: Iterable[NodeId]) -> None:
        """Change a node's neighbours. Change both ends of a link before time moves on."""
        if node := self.nodes.get(id_):
            try:
                with np.errstate(all="ignore"):
                    node.set_peers(peers, self.now)
                self._wake(node, self.now)
            except Exception as error:
                self._fail(node, error)

    def put(self, node: LocalNode, reading: Reading, wall_time: float) -> bool:
        """Give a node a reading that comes now. Return False if too many wait for it already."""
        self._wake(node, self.now)
        return node.live.offer(reading, wall_time, self.now)

    @property
    def due_at(self) -> float:
        """The time before which `run_until` has nothing to do."""
        if self._ready:
            return self.now
        return self._timers[0][0] if self._timers else inf

    def run_until(self, time: float) -> None:
        """Do all that is due up to this time, in order."""
        with np.errstate(all="ignore"):
            while self._ready or self._wake_next(time):
                node = self._ready.popleft()
                if self.nodes.get(node.id) is node:
                    self._poll(node)
        self.now = max(self.now, time)

    def finish(self) -> None:
        """Have every node put out the steps that it still holds back."""
        self.run_until(self.now)
        with np.errstate(all="ignore"):
            for node in self.nodes.values():
                self._on_poll(node, node.member.final_poll())

    def _wake_next(self, time: float) -> bool:
        """Move on to the next timer, and make its node ready. Return False if there is none up to this time."""
        while self._timers and self._timers[0][0] <= time:
            due_at, id_ = heapq.heappop(self._timers)
            node = self.nodes.get(id_)
            if node and node.due_at == due_at:
                self.now = max(self.now, due_at)
                node.due_at = -inf
                self._ready.append(node)
                return True
        return False

    def _wake(self, node: LocalNode, time: float) -> None:
        """Have a node polled by this time. While it is ready, its `due_at` is -inf."""
        if time <= self.now and node.due_at > -inf:
            node.due_at = -inf
            self._ready.append(node)
        elif self.now < time < node.due_at:
            node.due_at = time
            heapq.heappush(self._timers, (time, node.id))
            if len(self._timers) > TIMERS_PER_NODE * len(self.nodes):
                self._timers = sorted((each.due_at, each.id) for each in self.nodes.values() if each.due_at > -inf)

    def _poll(self, node: LocalNode) -> None:
        node.due_at = inf
        try:
            poll = node.member.poll(self.now)
        except Exception as error:
            self._fail(node, error)
            return
        self._wake(node, min(poll.due_at, poll.review_at))
        for receivers, message in poll.sends:
            self._deliver(node, receivers, message)
        if poll.answers or poll.rounds or poll.events or poll.sends:
            self._on_poll(node, poll)

    def _deliver(self, sender: LocalNode, receivers: Iterable[NodeId], message: Message) -> None:
        try:
            message = sender.wire.decode(sender.wire.encode(message))  # which keeps out numbers that would overflow
        except Rejected:
            return
        now = self.now
        for id_ in receivers:
            node = self.nodes.get(id_)
            if node is None or not node.member.lists(sender.id):
                continue
            try:
                node.member.receive(message, now)
            except Exception as error:
                self._fail(node, error)
                continue
            if isinstance(message, Heartbeat):
                self._wake(node, now)
            else:
                is_waiting = node.due_at <= now + WAIT_S
                self._wake(node, now + (WAITING_MEMBER_LAG_S if is_waiting else IDLE_MEMBER_LAG_S))

    def _fail(self, node: LocalNode, error: Exception) -> None:
        if isinstance(error, BadInput):
            self._wake(node, self.now + RETRY_S)
        else:
            self.remove(node.id)
        self._on_error(node, error)
