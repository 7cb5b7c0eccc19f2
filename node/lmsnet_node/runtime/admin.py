"""What a hand-started member does beside learning: it answers queries, and its neighbours may come, go and move."""

from collections.abc import Callable
from dataclasses import asdict, replace
from time import monotonic

import msgspec

from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.build import Builder
from lmsnet_node.checkpoint import to_json
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import NodeId, label
from lmsnet_node.live import sensor
from lmsnet_node.live.source import Live
from lmsnet_node.member.events import PeerChanged, Warned
from lmsnet_node.member.handshake import Refusal, refusal_in
from lmsnet_node.member.member import Member
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.position import GREETING
from lmsnet_node.runtime import binned_sums, status
from lmsnet_node.runtime.addresses import Address, Wiring, require_key_for
from lmsnet_node.runtime.observer import EventLog
from lmsnet_node.runtime.peers import PeerBook
from lmsnet_node.runtime.recorder import Unrecorded
from lmsnet_node.runtime.sockets import OpenLinks
from lmsnet_node.runtime.status import Neighbour, NodeStatus
from lmsnet_node.runtime.wire import VERSION, Rejected, Wire
from lmsnet_node.settings import Layout

RECENT_SAMPLES = 200


class AdminHandler:
    def __init__(
        self,
        builder: Builder,
        member: Member,
        links: OpenLinks,
        wiring: Wiring,
        book: PeerBook,
        live: Live | None,
        recorder: Unrecorded,
        log: EventLog,
        output_trouble: Callable[[], str],
    ) -> None:
        self._builder, self._member, self._links, self._book = builder, member, links, book
        self._wiring = wiring
        self._live = live
        self._recorder = recorder
        self._started_at = monotonic()
        self._output_trouble = output_trouble
        self._log = log
        self._recent = binned_sums.sums(binned_sums.NO_ROWS)
        self._came_from: dict[NodeId, Address] = {}  # where each peer's present boot is
        member.name_addresses(links.addresses)
        for peer in self._peers:
            links.aim(peer, book.peers[peer])
        if builder.plan.takes_newcomers:
            book.save()

    @property
    def _peers(self) -> list[NodeId]:
        return self._builder.plan.peers(self._member.id)

    # Neighbours.

    def screens_out(self, status: Heartbeat, wire: Wire) -> bool:
        """Whether it has dealt with a greeting that the member is not to get."""
        member, sender = self._member, status.sender
        address, refusal = self._links.address_of_sender(sender, status.address), refusal_in(status)
        if not member.lists(sender):
            return sender == member.id or not self._takes_in(status, address)
        if not self._builder.plan.method.is_async or status.to != member.id:
            return False
        if refusal is Refusal.REMOVED and self._builder.plan.takes_newcomers and not member.position.is_newcomer:
            self._book.forget(sender)  # but it is not removed in turn, so that it alone can take that back
            self._set_peers([k for k in self._peers if k != sender])
            self._log.record(
                Warned(member.position.round, f"{label(sender)} has removed this node, which goes on without it")
            )
            return True
        if address is None or refusal is not None:
            return False
        if member.boot_of(sender) not in (None, status.boot) and address != self._came_from.get(sender, address):
            self._links.send_aside(address, wire.encode(member.refusal(status, Refusal.ID_IN_USE)))
            return True
        self._came_from[sender] = address
        if (
            member.boot_of(sender) is None
            and not self._links.is_open(sender)
            and not self._links.aims_at(sender, address)
        ):
            self._book.add(sender, address)
            self._links.aim(sender, self._book.peers[sender])
            self._log.record(PeerChanged(member.position.round, sender, "moved", str(address)))
        return False

    def _takes_in(self, status: Heartbeat, address: Address | None) -> bool:
        member, sender = self._member, status.sender
        if address:
            self._links.meet(sender, address)
        is_asking = address and status.to == member.id and refusal_in(status) is None
        why = self._why_not(sender) if is_asking else Refusal.FIXED
        if why is not None or address is None:
            member.turn_away(status, why or Refusal.FIXED)
        elif member.agrees_with(status):
            self.add_peer(sender, address)
            self._came_from[sender] = address
        return member.lists(sender)

    def _why_not(self, newcomer: NodeId) -> Refusal | None:
        plan = self._builder.plan
        if not plan.takes_newcomers or newcomer < 0:
            return Refusal.FIXED
        if newcomer in self._book.removed:
            return Refusal.REMOVED
        return Refusal.FULL if len(self._peers) >= limits.NEIGHBOURS or not plan.has_room_for(newcomer) else None

    def add_peer(self, peer: NodeId, address: Address) -> None:
        self._require_change(peer)
        require(
            self._member.lists(peer) or self._why_not(peer) is not Refusal.FULL, f"there is no room for {label(peer)}"
        )
        require_key_for(address, self._wiring.key)
        self._book.add(peer, address)
        self._links.aim(peer, self._book.peers[peer])
        self._set_peers([*{*self._peers, peer}])
        self._log.record(PeerChanged(self._member.position.round, peer, "added", str(address)))

    def remove_peer(self, peer: NodeId) -> None:
        """It is told when it next greets this node."""
        self._require_change(peer)
        self._book.remove(peer)
        if self._member.lists(peer):
            self._log.record(
                PeerChanged(self._member.position.round, peer, "removed", str(self._links.addresses[peer]))
            )
            self._set_peers([k for k in self._peers if k != peer])

    def admit(self, peer: NodeId) -> None:
        self._require_change(peer)
        self._book.admit(peer)
        if peer in self._book.peers and not self._member.lists(peer):
            self.add_peer(peer, self._book.peers[peer][0])

    def _require_change(self, peer: NodeId) -> None:
        require(
            peer != self._member.id and peer >= 0, f"{label(peer)} cannot be a neighbour of {label(self._member.id)}"
        )
        require(
            self._builder.plan.takes_newcomers,
            f"the neighbours of {label(self._member.id)} are fixed; only async, with no [network], lets them change",
        )

    def _set_peers(self, peers: list[NodeId]) -> None:
        node = self._member.id
        for gone in set(self._peers).difference(peers):
            self._came_from.pop(gone, None)
            self._links.meet(gone, self._links.addresses[gone])
        self._builder = replace(self._builder, plan=replace(self._builder.plan, layout=Layout.around(node, peers)))
        self._member.set_peers(self._builder.plan, self._builder.protocol(node), monotonic())

    # Queries.

    def saw_rows(self, rows: Array) -> None:
        newest = binned_sums.sums(rows[-RECENT_SAMPLES:])
        self._recent = self._recent * (1 - 1 / RECENT_SAMPLES) ** newest[1, 0] + newest

    def answer(self, frame: bytes) -> None:
        try:
            query = status.decode_query(frame)
        except msgspec.DecodeError:
            raise Rejected("junk") from None
        refusal = "" if query.version == VERSION else "it runs another release of lmsnet"
        if query.verb in ("remove", "admit") and query.node not in (None, self._member.id) and not refusal:
            try:
                (self.remove_peer if query.verb == "remove" else self.admit)(query.node or 0)
            except BadInput as error:
                refusal = str(error)
        answer = self.health()
        answer.refusal = refusal
        if query.verb == "detail":
            answer.inputs, answer.events = self._builder.plan.model.inputs, list(self._log.recent)
            answer.steps = list(map(vars, self._live.sensor.steps)) if self._live else []
        try:
            reply = msgspec.msgpack.encode(answer)
        except (TypeError, OverflowError, UnicodeError):
            # Steps and events hold what users and sensors have written, which MessagePack may have no form for.
            reason = answer.reason.encode(errors="replace").decode()
            plain = msgspec.structs.replace(answer, reason=reason, last=None, inputs=[], events=[], steps=[])
            reply = msgspec.msgpack.encode(plain)
        self._links.reply(reply)

    def health(self) -> NodeStatus:
        member, method, live = self._member, self._builder.plan.method, self._live
        peers = {
            k: Neighbour(str(self._links.addresses[k]), member.boot_of(k) is not None, member.barred.get(k))
            for k in self._peers
        }
        status, reason = self._status(peers)
        weights = member.learner.model
        boot_folder = self._recorder.boot_folder
        answer = NodeStatus(
            id=member.id,
            status=status,
            reason=reason[:2000],
            method=f"{method.protocol} with {method.filter}",
            round=member.position.round + member.position.is_mid_round,
            uptime_s=round(monotonic() - self._started_at, 1),
            boots=int(boot_folder.name) if boot_folder else 1,
            mse_db=binned_sums.levels(self._recent)[0],
            peers=peers,
            weights=None if weights is None else to_json(weights),
        )
        if live:
            answer.sensor, _ = live.sensor.state()
            answer.silent_s = round(live.sensor.silent_s, 1)
            answer.left_out = live.coverage.notable_share
            answer.last = asdict(live.sensor.steps[-1]) if live.sensor.steps else None
        return answer

    def _status(self, peers: dict[NodeId, Neighbour]) -> tuple[str, str]:
        """Return the most urgent of the member's states, and the reason for it."""
        member = self._member
        state, why = self._live.sensor.state() if self._live else (None, "")
        is_held_back = self._live is not None and self._live.is_waiting  # then the sensor is not the one that is silent
        if state == sensor.REFUSED or (state == sensor.SILENT and not is_held_back):
            return state, why
        if trouble := self._recorder.trouble:
            return status.UNSAVED, "; ".join(filter(None, [trouble, self._output_trouble()]))
        if trouble := self._output_trouble():
            return status.BLOCKED, trouble
        if member.position.phase is GREETING:
            return status.STARTING, "it waits for its neighbours"
        has_company = any(peer.alive and not peer.barred for peer in peers.values())
        if self._builder.plan.method.co_operates and not has_company:
            return status.ALONE, "it bars all that it hears" if member.hears_anyone else "it hears no neighbour"
        return status.OK, why
