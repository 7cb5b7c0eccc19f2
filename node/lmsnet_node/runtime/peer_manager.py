"""Lets the neighbours of a hand-started node come, go and move while it runs."""

from dataclasses import replace
from time import monotonic

from lmsnet_node import limits
from lmsnet_node.build import Builder
from lmsnet_node.errors import require
from lmsnet_node.graph import NodeId, label
from lmsnet_node.member.events import PeerChanged, Warned
from lmsnet_node.member.handshake import Refusal, refusal_in
from lmsnet_node.member.member import Member
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.runtime.addresses import Address, require_key_for
from lmsnet_node.runtime.keys import Key
from lmsnet_node.runtime.observer import EventLog
from lmsnet_node.runtime.peers import KnownPeers
from lmsnet_node.runtime.sockets import OpenLinks
from lmsnet_node.runtime.wire import Wire
from lmsnet_node.settings import Layout, Plan


class PeerManager:
    """Changes a member's neighbours, because a greeting has come or because the user has asked.

    It keeps three things in agreement: the member's plan, the addresses that its links dial, and the stored peers.
    """

    def __init__(
        self,
        builder: Builder,
        member: Member,
        links: OpenLinks,
        wire: Wire,
        key: Key | None,
        known_peers: KnownPeers,
        log: EventLog,
    ) -> None:
        self._builder = builder
        self._member = member
        self._links = links
        self._wire = wire
        self._key = key
        self._known_peers = known_peers
        self._log = log
        self._greeted_from: dict[NodeId, Address] = {}  # where each peer's present boot is
        member.name_addresses(links.addresses)
        for peer in self.peers:
            links.aim(peer, known_peers.addresses[peer])
        if self.plan.takes_newcomers:
            known_peers.save()

    @property
    def plan(self) -> Plan:
        """The member's plan, with its present neighbours."""
        return self._builder.plan

    @property
    def peers(self) -> list[NodeId]:
        return self.plan.peers(self._member.id)

    # Changes that a greeting causes.

    def handle_greeting(self, greeting: Heartbeat) -> bool:
        """Make any change of neighbours that a greeting calls for, and return whether the member is to receive it."""
        member = self._member
        sender = greeting.sender
        address = self._links.address_of_sender(sender, greeting.address)
        if not member.lists(sender):
            if sender != member.id:
                self._admit_newcomer(greeting, address)
            return member.lists(sender)
        if not self.plan.method.is_async or greeting.to != member.id:
            return True

        refusal = refusal_in(greeting)
        if refusal is Refusal.REMOVED and self.plan.takes_newcomers and not member.position.is_newcomer:
            self._on_removed_by(sender)
            return False
        if address is None or refusal is not None:
            return True
        if self._has_duplicate_id(greeting, address):
            self._reject_duplicate_id(greeting, address)
            return False
        self._greeted_from[sender] = address
        if self._has_moved(sender, address):
            self._follow_move(sender, address)
        return True

    def _admit_newcomer(self, greeting: Heartbeat, address: Address | None) -> None:
        """Add an unlisted sender if it asks this node, may join and has the same settings. Otherwise tell it why."""
        member = self._member
        sender = greeting.sender
        if address is None:
            member.turn_away(greeting, Refusal.FIXED)
            return
        self._links.note_stranger(sender, address)
        asks_to_join = greeting.to == member.id and refusal_in(greeting) is None
        refusal = self._reason_to_refuse(sender) if asks_to_join else Refusal.FIXED
        if refusal is not None:
            member.turn_away(greeting, refusal)
        elif member.agrees_with(greeting):
            self.add_peer(sender, address)
            self._greeted_from[sender] = address

    def _reason_to_refuse(self, newcomer: NodeId) -> Refusal | None:
        if not self.plan.takes_newcomers or newcomer < 0:
            return Refusal.FIXED
        if newcomer in self._known_peers.removed:
            return Refusal.REMOVED
        if len(self.peers) >= limits.NEIGHBOURS or not self.plan.has_room_for(newcomer):
            return Refusal.FULL
        return None

    def _on_removed_by(self, peer: NodeId) -> None:
        """Go on without a peer that has removed this node.

        The peer is not marked as removed in turn, so that it alone can take its decision back.
        """
        self._known_peers.forget(peer)
        self._set_peers([other for other in self.peers if other != peer])
        text = f"{label(peer)} has removed this node, which goes on without it"
        self._log.record(Warned(self._member.position.round, text))

    def _has_duplicate_id(self, greeting: Heartbeat, address: Address) -> bool:
        """Return whether another boot with the sender's id is alive at another address."""
        living_boot = self._member.boot_of(greeting.sender)
        if living_boot is None or living_boot == greeting.boot:
            return False
        return address != self._greeted_from.get(greeting.sender, address)

    def _reject_duplicate_id(self, greeting: Heartbeat, address: Address) -> None:
        refusal = self._member.refusal(greeting, Refusal.ID_IN_USE)
        self._links.send_to_address(address, self._wire.encode(refusal))

    def _has_moved(self, peer: NodeId, address: Address) -> bool:
        """Return whether a peer that is neither heard nor reached greets from an address that is not being dialled."""
        is_lost = self._member.boot_of(peer) is None and not self._links.is_open(peer)
        return is_lost and not self._links.aims_at(peer, address)

    def _follow_move(self, peer: NodeId, address: Address) -> None:
        self._store_and_dial(peer, address)
        self._log.record(PeerChanged(self._member.position.round, peer, "moved", str(address)))

    # Changes that the user may ask for. Each raises BadInput if it is not allowed.

    def add_peer(self, peer: NodeId, address: Address) -> None:
        self._require_changeable(peer)
        has_room = self._member.lists(peer) or self._reason_to_refuse(peer) is not Refusal.FULL
        require(has_room, f"there is no room for {label(peer)}")
        require_key_for(address, self._key)
        self._store_and_dial(peer, address)
        self._set_peers(list({*self.peers, peer}))
        self._log.record(PeerChanged(self._member.position.round, peer, "added", str(address)))

    def remove_peer(self, peer: NodeId) -> None:
        """Drop a neighbour, and refuse it from now on. It is told when it next greets this node."""
        self._require_changeable(peer)
        self._known_peers.remove(peer)
        if self._member.lists(peer):
            address = self._links.addresses[peer]
            self._log.record(PeerChanged(self._member.position.round, peer, "removed", str(address)))
            self._set_peers([other for other in self.peers if other != peer])

    def admit(self, peer: NodeId) -> None:
        """Take back a removal, and dial the peer again if its address is still known."""
        self._require_changeable(peer)
        self._known_peers.admit(peer)
        addresses = self._known_peers.addresses.get(peer)
        if addresses and not self._member.lists(peer):
            self.add_peer(peer, addresses[0])

    def _require_changeable(self, peer: NodeId) -> None:
        node = self._member.id
        require(peer != node and peer >= 0, f"{label(peer)} cannot be a neighbour of {label(node)}")
        require(
            self.plan.takes_newcomers,
            f"the neighbours of {label(node)} are fixed; only async, with no [network], lets them change",
        )

    def _store_and_dial(self, peer: NodeId, address: Address) -> None:
        self._known_peers.add(peer, address)
        self._links.aim(peer, self._known_peers.addresses[peer])

    def _set_peers(self, peers: list[NodeId]) -> None:
        """Give the member a plan and a protocol for these neighbours."""
        node = self._member.id
        for former_peer in set(self.peers).difference(peers):
            self._greeted_from.pop(former_peer, None)
            self._links.note_stranger(former_peer, self._links.addresses[former_peer])
        plan = replace(self.plan, layout=Layout.star(node, peers))
        self._builder = replace(self._builder, plan=plan)
        self._member.set_peers(plan, self._builder.protocol(node), monotonic())
