"""A protocol at work on one node, or on a group of nodes. Every driver plays its rounds through this."""

from collections.abc import Callable, Generator, Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from lmsnet_node.arrays import Array
from lmsnet_node.faults.channel import Channel
from lmsnet_node.faults.lies import Lies
from lmsnet_node.graph import NodeId
from lmsnet_node.memory import Checkpointed
from lmsnet_node.protocols.base import Protocol
from lmsnet_node.protocols.exchange import Heard, Share
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.neighbourhood import Neighbourhood
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.protocols.parcels import Parcel, Send, Token, fits, message_bytes, vector_shape, vectors_by_link
from lmsnet_node.protocols.reception import Reception
from lmsnet_node.sources.samples import Samples

if TYPE_CHECKING:
    from lmsnet_node.rules.base import Weighting


class RoundDone(Struct, gc=False):
    """One completed round. For a group, the three counts have an entry per node."""

    round: int
    time_s: float
    wait_s: float
    missed: Any
    messages: Any  # resends and heartbeats are not counted, so that methods compare alike on any network
    bytes: Any
    samples: Samples
    errors: Array
    state: Array


class Participant(Checkpointed):
    """`begin` a round. While there is a `share`, send it, and `hear` what comes, in one of three ways. Then `end`."""

    # What is not saved has slots, which stay quick to reach once saving has made a dict of the rest.
    __slots__ = (
        "_bytes",
        "_first_shares",
        "_messages",
        "_resume",
        "_samples",
        "exchange",
        "node",
        "peers",
        "reception",
        "share",
    )

    _samples: Samples
    _messages: Any
    _bytes: Any

    def __init__(
        self,
        protocol: Protocol,
        learner: Learner,
        rule: "Weighting",
        neighbourhood: Neighbourhood,
        channel_from: Callable[[Array], Channel | None],
        lies: Lies | None = None,
    ) -> None:
        """`channel_from` gives the faults on the links from some senders, which are (links, nodes)."""
        self.protocol, self.learner, self.rule, self.neighbourhood = protocol, learner, rule, neighbourhood
        self.lies = lies
        self.peers: tuple[NodeId, ...] = tuple(neighbourhood.senders[:, 0].tolist())  # of a single node
        self.node = NodeView(learner, rule, neighbourhood.at(0))
        self.reception = Reception(self.node, neighbourhood.senders, rule, learner.gate, channel_from, self._accepts)
        self.share: Share | None = None
        self.exchange = 0
        self._first_shares: list[Share] = []  # of each exchange
        rule.link(self.node.links)
        self.restart()

    def restart(self) -> None:
        """Forgets whatever is tied to the neighbours' past."""
        self.share, self.node.w = None, self.learner.state
        self.rule.restart()
        self.reception.restart()
        self.protocol.start(self.node)
        self._resume = self._rounds().send

    def begin(self, round_: int, samples: Samples) -> None:
        node = self.node
        if self.neighbourhood.can_change and (links := self.neighbourhood.at(round_)) is not node.links:
            node.links = links
            self.rule.link(links)
        node.begin(round_, samples)
        self._samples, self.exchange = samples, -1
        self.reception.missed = self._messages = self._bytes = 0
        self._go_on(None)

    def end(self, time_s: float = 0.0, wait_s: float = 0.0) -> RoundDone:
        node, state, missed = self.node, self.learner.state, self.reception.missed
        assert node.errors is not None
        return RoundDone(
            node.round, time_s, wait_s, missed, self._messages, self._bytes, self._samples, node.errors, state
        )

    def recall(self, round_: int, samples: Samples, time_s: float = 0.0) -> RoundDone:
        """A round with frozen weights and no messages."""
        return RoundDone(round_, time_s, 0.0, 0, 0, 0, samples, self.learner.score(samples), self.learner.state)

    def close(self) -> None:
        """Breaks its cycles of references, so that a large batch is freed before the next is made."""
        del self._resume, self.reception

    def _rounds(self) -> Generator[Share | None, Any, None]:
        """Yields None between two. One generator for all spares each round the exception that would end its own."""
        node, learner, play = self.node, self.learner, self.protocol.round
        while True:
            state = yield from play(node)
            if getattr(state, "shape", None) != (shape := node.w.shape):
                raise TypeError(f"{self._name}.round must return the new node.w, of shape {shape}")
            if node.errors is None:
                self._judge_own_filter(state)
            learner.state = state
            yield None

    def _go_on(self, heard: Heard | None) -> None:
        self.share = share = self._resume(heard)
        if share is not None:
            self.exchange += 1
            if self.exchange == len(self._first_shares):
                self._check(share)

    def _judge_own_filter(self, state: Array) -> None:
        """For a protocol that never calls `adapt`."""
        self.node.score()
        if gate := self.learner.gate:
            gate.observe(self.node.w, self.node.w)  # what it returns is not its own step alone
        errors = self.learner.score(admitted := self._samples.admitted())
        self.learner.adopt(state, admitted, errors, float(np.vdot(errors, errors).real))

    def _check(self, share: Share) -> None:
        """Each exchange once, since a neighbour could only drop what it cannot read."""
        w = self.node.w
        self._first_shares.append(share)
        if self.exchange == self.protocol.most_exchanges:
            raise TypeError(f"{self._name} makes more than {self.exchange} exchanges; raise its most_exchanges")
        for name, part, axes in (("value", share.value, ()), ("per_link", share.per_link, (len(self.peers),))):
            if part is not None and (part.shape[:-1], part.dtype) != (wanted := (*axes, *w.shape[:-1]), w.dtype):
                raise TypeError(
                    f"{self._name} shares a {name} of {part.dtype} with the leading axes {part.shape[:-1]}; "
                    f"beside this node.w it must be of {w.dtype}, with {wanted}"
                )

    @property
    def _name(self) -> str:
        return type(self.protocol).__name__

    # What goes out.

    @property
    def overshoots(self) -> Any:
        """The guard's bit, which goes with every message: False, or (...)."""
        return False if self.learner.gate is None else self.learner.gate.overshoots

    def told(self) -> Share:
        """`share`, unless the node lies."""
        share = self.share
        assert share
        if self.lies is None or share.estimate is None:
            return share
        told = self.lies.told(share.estimate, self.node.w, self.node.round)
        return replace(share, per_link=told) if share.value is None else replace(share, value=told)

    def told_state(self) -> Array:
        """The same for the state itself: a ring's token, or the offer to a neighbour that joins."""
        state = self.learner.state
        return state if self.lies is None else self.lies.told(state, self.node.w, self.node.round)

    def sends(self) -> tuple[Sequence[Send], Sequence[NodeId]]:
        """A single node's messages, and whom to expect. Call it once for each share, since it also counts them."""
        share, is_fixed = self.share if self.lies is None else self.told(), self.node.links.in_range is None
        assert share
        to = self.peers if is_fixed and share.to is True else self._among(share.to)
        expected = self.peers if is_fixed and share.expects is True else self._among(share.expects)
        self.reception.expected = expected
        self._messages += len(to)
        self._bytes += len(to) * message_bytes(share)
        overshoots = (gate := self.learner.gate) is not None and gate.overshoots
        if share.per_link is None:
            return ((to, share.value, share.side, overshoots),), expected
        vectors = dict(zip(self.peers, vectors_by_link(share), strict=True))
        return [((peer,), vectors[peer], share.side, overshoots) for peer in to], expected

    def count_sent(self) -> None:
        """For a driver that takes the share as it is."""
        assert self.share
        to, links = self.share.to, self.node.links
        is_to_all = to is True and links.in_range is None
        copies = len(self.peers) if is_to_all else self.reception.per_node(to & links.usable)
        self._messages += copies
        self._bytes += copies * message_bytes(self.share)

    def in_range(self, round_: int) -> Sequence[NodeId]:
        near = self.neighbourhood.at(round_).in_range
        return self.peers if near is None else list(compress(self.peers, near.flat))

    def _among(self, mask: Any) -> list[NodeId]:
        """The peers in range that a mask of links marks."""
        return [] if mask is False else list(compress(self.peers, (mask & self.node.links.usable).flat))

    # What comes in. Reception says what the arguments are.

    def hear(self, messages: Mapping[NodeId, Parcel]) -> None:
        assert self.share
        self._go_on(self.reception.of_messages(self.share, self.exchange, messages))

    def hear_late(
        self, messages: Mapping[NodeId, Parcel], lags: Mapping[NodeId, Any], came: Mapping[NodeId, Any]
    ) -> None:
        assert self.share
        self._go_on(self.reception.of_late_messages(self.share, messages, lags, came))

    def hear_stacked(self, vectors: Array | None, sides: Any, overshoots: Any) -> None:
        assert self.share
        self._go_on(self.reception.of_arrays(self.share, self.exchange, vectors, sides, None, overshoots))

    def could_use(self, parcel: Parcel, exchange: int) -> bool:
        """As far as its own earlier shares tell."""
        known = self._first_shares[exchange : exchange + 1]
        return all(fits(parcel, share, vector_shape(share, self.node.w), self._accepts) for share in known)

    def _accepts(self, side: Array) -> bool:
        return self.protocol.accepts(side, self.node)

    def visit(self, lap: int, samples: Samples, token: Token | None, is_joining: bool, passes_on: bool) -> bool:
        """A whole round on a ring. Returns whether it joined."""
        self.begin(lap, samples)
        assert self.share
        heard = self.reception.of_token(self.share, token)
        has_joined = is_joining and bool(heard.arrived.any())
        if has_joined:
            self.learner.join([heard.received[0]])
            self.node.w = self.learner.state
        if self.peers[0] == self.node.id.item():  # it is alone
            self.reception.missed = 0
        self._messages, self._bytes = int(passes_on), passes_on * message_bytes(self.share)
        self._go_on(heard)
        return has_joined
