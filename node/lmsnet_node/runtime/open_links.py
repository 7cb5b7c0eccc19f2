"""The sockets of a member that was started by hand, whose port also serves newcomers and queries."""

import socket
from collections.abc import Sequence
from contextlib import suppress

import zmq

from lmsnet_node import limits
from lmsnet_node.errors import BadInput
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.addresses import EVERYWHERE, Address, Wiring
from lmsnet_node.runtime.links import Links, receive_frame

IDLE_TICK_S = 1.0
ASIDE: NodeId = -2  # no member's id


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
