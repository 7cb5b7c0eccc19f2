"""Asks running nodes how they are, over their own ports, and follows their neighbours to the rest."""

from collections.abc import Collection
from contextlib import suppress
from time import monotonic, sleep

import msgspec
import zmq
from zmq.utils.monitor import recv_monitor_message

from lmsnet_deploy.ssh import in_parallel
from lmsnet_node import limits
from lmsnet_node.errors import BadInput
from lmsnet_node.graph import NodeId, label
from lmsnet_node.live.sensor import WAITING
from lmsnet_node.runtime.addresses import Address, require_key_for
from lmsnet_node.runtime.keys import Key
from lmsnet_node.runtime.status import OK, SOUND, UNREACHABLE, NodeStatus, decode_health, encode_query

PATIENCE_S = 3.0
STARTING_S, SETTLING_S = 60.0, 8.0
HUNG_UP = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH


def ask(
    node: NodeId, address: Address, key: Key | None, verb: str = "status", about: NodeId | None = None
) -> NodeStatus:
    """One that does not answer is `unreachable`, with the reason."""
    try:
        require_key_for(address, key)
        answer = decode_health(_exchange(address.numeric(), key, encode_query(verb, about)))
    except BadInput as error:
        return NodeStatus(node, UNREACHABLE, str(error))
    except msgspec.DecodeError:
        return NodeStatus(node, UNREACHABLE, "what answers there is not an lmsnet node of this release")
    return answer if answer.id == node else NodeStatus(node, UNREACHABLE, f"{label(answer.id)} answers there")


def _exchange(address: Address, key: Key | None, query: bytes) -> bytes:
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.maxmsgsize = 0, limits.MESSAGE_BYTES
        if key:
            key.present(socket)
        with socket.get_monitor_socket(HUNG_UP | zmq.EVENT_CONNECT_RETRIED) as monitor:
            socket.connect(f"tcp://{address}")
            with suppress(zmq.Again):  # ZeroMQ gives a link up once its handshake is refused, which the monitor shows
                socket.send(query, zmq.DONTWAIT)
            poller, began = zmq.Poller(), monotonic()
            poller.register(socket, zmq.POLLIN)
            poller.register(monitor, zmq.POLLIN)
            ready = dict(poller.poll(int(1000 * PATIENCE_S)))
            answer = socket.recv() if socket in ready else None
            event = recv_monitor_message(monitor)["event"] if monitor in ready else 0
            socket.disable_monitor()
    if answer is not None:
        return answer
    if event & HUNG_UP:
        raise BadInput("it hung up: it has another key, or `lmsnet run` started it")
    raise BadInput("nothing listens there" if event and monotonic() - began < 1 else "no answer")


class StatusClient:
    """Remembers who listed whom, so that a node stays in sight while it and its neighbours are out of reach."""

    def __init__(self, given: dict[NodeId, Address], key: Key | None) -> None:
        for address in given.values():
            require_key_for(address, key)
        self._given, self._key = given, key
        self._neighbours: dict[NodeId, dict[NodeId, Address]] = {}
        self.addresses: dict[NodeId, Address] = {}  # where each answered, or was first tried
        self.nodes: dict[NodeId, NodeStatus] = {}

    @property
    def is_well(self) -> bool:
        return all(node.status in SOUND for node in self.nodes.values())

    def call(self, in_detail: Collection[NodeId] = ()) -> dict[NodeId, NodeStatus]:
        nodes: dict[NodeId, NodeStatus] = {}
        wave, tried = list(self._given.items()), set(self._given.items())
        while wave:
            for (node, address), answer in zip(
                wave,
                in_parallel(lambda at: ask(*at, self._key, "detail" if at[0] in in_detail else "status"), wave),
                strict=True,
            ):
                if node not in nodes or (nodes[node].status == UNREACHABLE != answer.status):
                    nodes[node], self.addresses[node] = answer, address
                if answer.status != UNREACHABLE:
                    self._neighbours[node] = _neighbours_of(answer, address)
            named = {pair for node, _ in wave for pair in self._neighbours.get(node, {}).items()} - tried
            wave = [(k, at) for k, at in sorted(named) if k not in nodes or nodes[k].status == UNREACHABLE]
            wave = wave[: max(2 * limits.NODES - len(tried), 0)]
            tried.update(wave)
        self.nodes = dict(sorted(nodes.items()))
        return self.nodes

    def wait_until_settled(self) -> None:
        """After a start: until all are well and have had a reading, or all have been up for a while."""
        gives_up_at = monotonic() + STARTING_S
        while monotonic() < gives_up_at:
            nodes = self.call().values()
            if all((n.status == OK and n.sensor != WAITING) or n.uptime_s > SETTLING_S for n in nodes):
                return
            sleep(0.5)

    def tell_all(self, verb: str, about: NodeId) -> dict[NodeId, NodeStatus]:
        """Those of the last call, since the change may cut the way to some."""
        answers = in_parallel(lambda node: ask(node, self.addresses[node], self._key, verb, about), self.nodes)
        return dict(zip(self.nodes, answers, strict=True))


def _neighbours_of(answer: NodeStatus, address: Address) -> dict[NodeId, Address]:
    """What is loopback to a node is its own host to us."""
    found = {}
    for peer, neighbour in answer.peers.items():
        try:
            place = Address.parse(neighbour.address, peer)
        except BadInput:
            continue
        found[peer] = place._replace(host=address.host) if place.is_loopback and not address.is_loopback else place
    return found
