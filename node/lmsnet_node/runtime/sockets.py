"""A member's sockets: one bound inbox, and a link to each peer that is dialled on first use."""

import resource
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import zmq

from lmsnet_node import limits
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.addresses import EVERYWHERE, Address, Names, Wiring

PLENTY = 2**16
REDIAL_S = 3.0  # ZeroMQ never reconnects after a failed handshake
FIRST_LOOK_S = 0.005
_DONTWAIT, _EVENTS, _POLLOUT = int(zmq.DONTWAIT), int(zmq.EVENTS), int(zmq.POLLOUT)
_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
send_frame, receive_frame = zmq.backend.Socket.send, zmq.backend.Socket.recv  # these skip a layer of Python
IDLE_TICK_S = 1.0
ASIDE: NodeId = -2  # no member's id


def allow_descriptors(needed: int = 0) -> None:
    """Raise this process's limit as far as it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = PLENTY if hard == resource.RLIM_INFINITY else min(hard, PLENTY)
    require(needed <= most, f"these links need {needed:,} open files, and the hard limit is {most:,}; raise ulimit -Hn")
    if 0 <= soft < most:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


@dataclass(slots=True)
class Link:
    socket: zmq.Socket
    monitor: zmq.Socket | None
    changed_at: float
    used_at: float
    is_used: bool = True
    is_open: bool = False
    has_refused: bool = False  # a send failed since the last check
    failed_handshakes: int = 0
    dialled: Address | None = None  # None until the peer's name has been found

    def aim_at(self, address: Address | None) -> None:
        if address != self.dialled:
            if self.dialled:
                with suppress(zmq.ZMQError):  # after a failed handshake it is gone already
                    self.socket.disconnect(f"tcp://{self.dialled}")
            self.socket.connect(f"tcp://{address}")
            self.dialled = address

    def close(self, linger_ms: int = 0) -> None:
        if self.monitor:
            self.socket.disable_monitor()
            self.monitor.close(linger=0)
        self.socket.close(linger=linger_ms)


class Links:
    INBOX, LINK = zmq.PULL, zmq.PUSH

    def __init__(self, wiring: Wiring, message_bytes: int, timeout_s: float) -> None:
        self._wiring, self.addresses = wiring, dict(wiring.peers)
        self._links: dict[NodeId, Link] = {}
        self._spares: dict[NodeId, list[Address]] = {}  # where else a peer may be
        self.names = Names()
        self._idle_s, self._redial_s = 10 * timeout_s, max(REDIAL_S, timeout_s)
        self.tick_s = min(0.05, timeout_s / 10)
        self.next_tick_s = self.tick_s  # shorter while a link is about to open
        self.mistrusted: dict[NodeId, float] = {}  # since when handshakes with a peer have been failing

        self._context = context = zmq.Context()
        context.max_sockets = 64 + 3 * (len(wiring.peers) + wiring.by_hand * limits.NEIGHBOURS)
        # Heartbeats end a connection that a partition has silenced; TCP would back off for many seconds.
        context.setsockopt(zmq.HEARTBEAT_IVL, int(1000 * max(1.0, timeout_s / 3)))
        context.setsockopt(zmq.HEARTBEAT_TIMEOUT, int(1000 * max(3.0, timeout_s)))
        context.setsockopt(zmq.LINGER, 0)
        self._inbox = inbox = context.socket(self.INBOX)
        inbox.rcvtimeo, inbox.maxmsgsize = int(1000 * self.tick_s), message_bytes
        inbox.rcvhwm = max(16, min(1000, 2**25 // message_bytes))
        inbox.backlog = max(100, len(wiring.peers))
        if wiring.key:
            wiring.key.guard(context, inbox)
        try:
            self._bind(wiring.listen)
        except BadInput:
            self.close()
            raise

    def _bind(self, address: Address) -> None:
        gives_up_at = time.monotonic() + 0.5  # a process that has just ended may still hold the port
        while True:
            try:
                self._inbox.bind(f"tcp://{address.numeric()}")
                return
            except zmq.ZMQError as error:
                if error.errno != zmq.EADDRINUSE:
                    raise BadInput(f"cannot listen on {address}: {error.strerror}; change --listen") from None
                if time.monotonic() > gives_up_at:
                    raise BadInput(
                        f"port {address.port} is in use on {address.host}; stop what uses it "
                        "(is this id already running?), or choose another port"
                    ) from None
                time.sleep(0.05)

    def receive(self, wait_s: float) -> bytes | None:
        """Blocks for at most a tick. The plain blocking call is the cheapest, so it serves when it can."""
        try:
            if wait_s >= self.next_tick_s >= self.tick_s:
                return receive_frame(self._inbox)
            if wait_s > 0 and not self._inbox.poll(int(1000 * min(wait_s, self.next_tick_s)) + 1):
                return None
            return receive_frame(self._inbox, _DONTWAIT)
        except zmq.Again:
            return None

    def wake(self) -> None:
        """Ends a `receive` early, if its ticks are long enough for that to matter."""

    def send(self, peer: NodeId, frame: bytes) -> None:
        """Never blocks. What a closed or full link refuses is resent when `changes` reports it open."""
        link = self._links.get(peer) or self._dial(peer)
        if link:
            link.is_used = True
            try:
                send_frame(link.socket, frame, _DONTWAIT)
            except zmq.Again:
                link.has_refused = True

    def send_last(self, peer: NodeId, frame: bytes) -> None:
        """For a parting message, which is worth a short wait."""
        for _ in range(20):
            if not (link := self._links.get(peer) or self._dial(peer)):
                return
            link.aim_at(self.names.last_known(self.addresses[peer]))
            if link.socket.poll(50, zmq.POLLOUT):
                self.send(peer, frame)
                return

    def _dial(self, peer: NodeId) -> Link | None:
        if peer not in self.addresses:
            return None
        socket = self._context.socket(self.LINK)
        socket.immediate, socket.sndhwm = True, 256  # no stale queue for a restarted peer
        socket.rcvhwm, socket.maxmsgsize = 1, 4096  # nothing is read from it
        socket.connect_timeout, socket.reconnect_ivl = 1000, 50
        if self._wiring.key:
            self._wiring.key.present(socket)
        events = _REFUSED | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
        now = time.monotonic()
        monitor = socket.get_monitor_socket(events, f"inproc://{peer}-{now}") if self._wiring.by_hand else None
        link = self._links[peer] = Link(socket, monitor, now, now)
        self.names.refresh(self.addresses[peer])
        link.aim_at(self.names.last_known(self.addresses[peer]))
        self.next_tick_s = FIRST_LOOK_S
        return link

    def changes(self, now: float, is_flowing: bool) -> list[tuple[NodeId, bool]]:
        """Which links have opened or closed since the last call. While rounds flow, a busy link is not asked."""
        changes = []
        self.next_tick_s = self.tick_s
        for peer, link in list(self._links.items()):
            is_busy = is_flowing and link.is_open and link.is_used and not link.has_refused
            is_open = is_busy or bool(link.socket.getsockopt(_EVENTS) & _POLLOUT)  # type: ignore[operator]
            if is_open != link.is_open or (is_open and link.has_refused):
                link.is_open, link.changed_at = is_open, now
                changes.append((peer, is_open))
            if link.is_used:
                link.used_at = now
            link.has_refused = link.is_used = False
            self._watch_handshakes(peer, link, now)
            if not is_open:
                link.aim_at(self.names.last_known(self.addresses[peer]))
                self.next_tick_s = min(self.next_tick_s, FIRST_LOOK_S + now - link.changed_at)
            if now - link.used_at > self._idle_s or (not is_open and now - link.changed_at > self._redial_s):
                self._links.pop(peer).close()
                if not is_open and (spares := self._spares.get(peer)):
                    spares.append(self.addresses[peer])
                    self.addresses[peer] = spares.pop(0)
        return changes

    def _watch_handshakes(self, peer: NodeId, link: Link, now: float) -> None:
        while link.monitor and link.monitor.poll(0):
            # A peer that dies in mid-handshake fails once; one with another key hangs up every time.
            event = int.from_bytes(link.monitor.recv_multipart()[0][:2], sys.byteorder)  # see zmq_socket_monitor
            link.failed_handshakes += 3 if event & _REFUSED else 1
        if link.is_open:
            link.failed_handshakes = 0
            self.mistrusted.pop(peer, None)
        elif link.failed_handshakes >= 3:
            self.mistrusted.setdefault(peer, now)

    def close(self) -> None:
        for link in self._links.values():
            link.close(linger_ms=500 if link.socket.poll(0, zmq.POLLOUT) else 0)
        self._inbox.close()
        self._context.term()


class OpenLinks(Links):
    """Its inbox is a ROUTER, so that it can answer. Any thread, or a signal handler, may `wake` it."""

    INBOX, LINK = zmq.ROUTER, zmq.DEALER

    def __init__(self, wiring: Wiring, message_bytes: int, timeout_s: float, is_idle: bool) -> None:
        """`is_idle` is for a member whose peers nobody waits for."""
        super().__init__(wiring, message_bytes, timeout_s)
        if is_idle:
            self.tick_s = self.next_tick_s = min(IDLE_TICK_S, timeout_s / 10)
            self._context.setsockopt(zmq.RECONNECT_IVL_MAX, 1000)
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)
        self._poller = zmq.Poller()
        for each in (self._inbox, self._bell.fileno()):
            self._poller.register(each, zmq.POLLIN)
        self._is_idle, self._last = is_idle, zmq.Frame()  # the last message
        self._envelope: list[bytes] = []  # what leads back to its sender
        self._strangers: list[NodeId] = []

    def wake(self) -> None:
        with suppress(OSError):  # it is ringing already, or closed
            self._button.send(b"!")

    def receive(self, wait_s: float) -> bytes | None:
        """A busy node that waits long is waiting for its peers. It does without the bell, which costs a poll."""
        if wait_s > 0 and (self._is_idle or wait_s < self.tick_s):
            ready = dict(self._poller.poll(int(1000 * min(wait_s, self.next_tick_s)) + 1))
            if self._bell.fileno() in ready:
                self._bell.recv(4096)
            wait_s = 0
        if (sender := super().receive(wait_s)) is None:
            return None
        self._envelope, self._last = [sender], receive_frame(self._inbox, 0, False)
        while self._last.more:
            self._envelope.append(self._last.bytes)
            self._last = receive_frame(self._inbox, 0, False)
        return self._last.bytes

    def reply(self, frame: bytes) -> None:
        """To the sender of the last message. A ROUTER drops what it cannot send."""
        self._inbox.send_multipart([*self._envelope, frame])

    def address_of_sender(self, sender: NodeId, stated: str) -> Address | None:
        """One that listens everywhere is at the address that its message came from. Without a key, on loopback only."""
        with suppress(BadInput, zmq.ZMQError):
            address = Address.parse(stated, sender)
            if address.host == EVERYWHERE:
                address = address._replace(host=str(self._last.get("Peer-Address")))
            return address if stated and (self._wiring.key or address.is_loopback) else None
        return None

    def is_open(self, peer: NodeId) -> bool:
        return peer in self._links and bool(self._links[peer].socket.poll(0, zmq.POLLOUT))

    def aims_at(self, peer: NodeId, address: Address) -> bool:
        """A name that has not been looked up yet gets the benefit of the doubt."""
        aimed = self.addresses[peer]
        return (found := self.names.last_known(aimed)) == address or (
            not found and aimed.host not in self.names.failures
        )

    def send_aside(self, address: Address, frame: bytes) -> None:
        """To a sender that is not the peer whose id it has. It greets again, so a frame may be lost while dialling."""
        self.meet(ASIDE, address)
        self.send(ASIDE, frame)

    def aim(self, peer: NodeId, addresses: Sequence[Address]) -> None:
        """At the first, and at the others in turn while the link stays closed."""
        if addresses[0] != self.addresses.get(peer):
            self.forget(peer)
        self._strangers = [k for k in self._strangers if k != peer]
        self.addresses[peer], self._spares[peer] = addresses[0], list(addresses[1:])

    def meet(self, stranger: NodeId, address: Address) -> None:
        """Notes where an unlisted sender listens, so that it can be answered."""
        self.aim(stranger, [address])
        self._strangers.append(stranger)
        if len(self._strangers) > limits.STRANGERS:
            self.forget(self._strangers.pop(0))

    def forget(self, peer: NodeId) -> None:
        for known in (self.addresses, self._spares, self.mistrusted):
            known.pop(peer, None)
        if link := self._links.pop(peer, None):
            link.close(linger_ms=200)

    def close(self) -> None:
        super().close()
        for end in ("_bell", "_button"):  # which a failure to bind leaves unmade
            if hasattr(self, end):
                getattr(self, end).close()
