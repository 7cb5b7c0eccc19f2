"""A protocol at work on one node, or on a group of nodes. Every driver plays its rounds through this."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array
from lmsnet_node.faults.channel import Channel
from lmsnet_node.graph import NodeId
from lmsnet_node.memory import Checkpointed
from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.exchange import Heard, Share
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.neighbourhood import Neighbourhood
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.protocols.parcels import (
    Parcel,
    Send,
    Token,
    fits,
    message_bytes,
    stacked,
    vector_shape,
    vectors_by_link,
    width_of,
)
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
    """`begin` a round. While there is a `share`, send it, and `hear` or `hear_stacked` what comes. Then `end`."""

    _rest: Round
    _samples: Samples
    _missed: Any
    _messages: Any
    _bytes: Any

    def __init__(
        self,
        protocol: Protocol,
        learner: Learner,
        rule: "Weighting",
        neighbourhood: Neighbourhood,
        channel_from: Callable[[Array], Channel | None],
    ) -> None:
        """`channel_from` gives the faults on the links from some senders, which are (links, nodes)."""
        self.protocol, self.learner, self.rule, self.neighbourhood = protocol, learner, rule, neighbourhood
        self._channel_from, self._channel = channel_from, channel_from(neighbourhood.senders)
        self._ring_channels: dict[NodeId, Channel | None] = {}
        self._nodes = neighbourhood.senders.shape[1]
        self.peers: tuple[NodeId, ...] = tuple(neighbourhood.senders[:, 0].tolist())  # of a single node
        self._expected: Sequence[NodeId] = self.peers
        self.node = NodeView(learner, rule, neighbourhood.at(0))
        self.share: Share | None = None
        self.exchange = self.misshapen = 0
        self._first_shares: list[Share] = []  # of each exchange
        rule.link(self.node.links)
        self.restart()

    def restart(self) -> None:
        """Forgets whatever is tied to the neighbours' past."""
        self.share, self.node.w = None, self.learner.state
        self.rule.restart()
        self.protocol.start(self.node)

    def begin(self, round_: int, samples: Samples) -> None:
        node = self.node
        if (links := self.neighbourhood.at(round_)) is not node.links:
            node.links = links
            self.rule.link(links)
        node.begin(round_, samples)
        self._samples, self._rest, self.exchange = samples, self.protocol.round(node), -1
        self._missed = self._messages = self._bytes = 0
        self._go_on(None)

    def end(self, time_s: float = 0.0, wait_s: float = 0.0) -> RoundDone:
        node, state = self.node, self.learner.state
        assert node.errors is not None
        return RoundDone(
            node.round, time_s, wait_s, self._missed, self._messages, self._bytes, self._samples, node.errors, state
        )

    def recall(self, round_: int, samples: Samples, time_s: float = 0.0) -> RoundDone:
        """A round with frozen weights and no messages."""
        return RoundDone(round_, time_s, 0.0, 0, 0, 0, samples, self.learner.score(samples), self.learner.state)

    def _go_on(self, heard: Any) -> None:
        try:
            self.share = self._rest.send(heard)
        except StopIteration as end:
            self.share, state = None, end.value
            if getattr(state, "shape", None) != (shape := self.node.w.shape):
                raise TypeError(f"{self._name}.round must return the new node.w, of shape {shape}") from None
            if self.node.errors is None:
                self._judge_own_filter(state)
            self.learner.state = state
            return
        self.exchange += 1
        if self.exchange == len(self._first_shares):
            self._check(self.share)

    def _judge_own_filter(self, state: Array) -> None:
        """For a protocol that never calls `adapt`."""
        self.node.score()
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

    # A single node, message by message.

    def sends(self) -> tuple[Sequence[Send], Sequence[NodeId]]:
        """The messages of `share`, and whom to expect. Call it once for each, since it also counts them."""
        share, is_fixed = self.share, self.node.links.in_range is None
        assert share
        to = self.peers if is_fixed and share.to is True else self._among(share.to)
        expected = self.peers if is_fixed and share.expects is True else self._among(share.expects)
        self._expected = expected
        self._messages += len(to)
        self._bytes += len(to) * message_bytes(share)
        if share.per_link is None:
            return ((to, share.value, share.side),), expected
        vectors = dict(zip(self.peers, vectors_by_link(share), strict=True))
        return [((peer,), vectors[peer], share.side) for peer in to], expected

    def in_range(self, round_: int) -> Sequence[NodeId]:
        near = self.neighbourhood.at(round_).in_range
        return self.peers if near is None else list(compress(self.peers, near.flat))

    def _among(self, mask: Any) -> list[NodeId]:
        """The peers in range that a mask of links marks."""
        return [] if mask is False else list(compress(self.peers, (mask & self.node.links.usable).flat))

    def hear(self, messages: Mapping[NodeId, Parcel]) -> None:
        """By sender. They are used in the order of the ids, so that the order of arrival cannot alter a bit."""
        share = self.share
        assert share
        own = share.value
        if self._channel is None and share.per_link is None and share.side is None and own is not None:
            values, shape = [], own.shape  # the usual exchange, in which every value has come, needs no copy
            for peer in self.peers:
                message = messages.get(peer)
                if message is None or (vector := message.vector) is None or message.side is not None:
                    break
                if vector.shape != shape:
                    break
                values.append(vector)
            else:
                self._go_on(Heard(own, values, self.rule))
                return
        if share.expects is False:
            self._go_on(
                Heard(own, [own] * len(self.peers), self.rule, ~self.node.links.every, _zeros_like(share.per_link))
            )
            return
        self.hear_stacked(*self._stacked(share, [messages.get(peer) for peer in self.peers]))

    def could_use(self, parcel: Parcel, exchange: int) -> bool:
        """As far as its own earlier shares tell."""
        known = self._first_shares[exchange : exchange + 1]
        return all(fits(parcel, share, vector_shape(share, self.node.w), self._accepts) for share in known)

    def _accepts(self, side: Array) -> bool:
        return self.protocol.accepts(side, self.node)

    def _stacked(self, share: Share, parcels: Sequence[Parcel | None]) -> tuple[Array | None, Any, Array | None]:
        """As `hear_stacked` takes them. Masks cost more than sums, so there is none if all that was due has come."""
        vectors, sides, came = stacked(parcels, share, self.node.w, self._accepts)
        self.misshapen += len(parcels) - parcels.count(None) - sum(came)
        if sum(came) == len(self._expected):  # drivers pass on no others
            return vectors, sides, None
        return vectors, sides, np.array(came, bool).reshape(self.node.links.every.shape)

    def visit(self, lap: int, samples: Samples, token: Token | None, is_joining: bool, passes_on: bool) -> bool:
        """A whole round on a ring, where any member may turn out to be the one before. Returns whether it joined."""
        self.begin(lap, samples)
        assert self.share
        if token and token.sender not in self._ring_channels:
            self._ring_channels[token.sender] = self._channel_from(np.array([[token.sender]]))
        channel = self._ring_channels[token.sender] if token else None
        if token and not channel and token.vector.shape == self.node.w.shape:
            heard = Heard(self.node.w, [token.vector], self.rule)
        else:
            heard = self._heard(*self._stacked(self.share, [token]), channel, token.lap if token else lap)
        has_joined = is_joining and bool(heard.arrived.any())
        if has_joined:
            self.learner.join([heard.received[0]])
            self.node.w = self.learner.state
        is_alone = self.peers[0] == self.node.id.item()
        self._missed = 0 if is_alone else self._missed
        self._messages, self._bytes = int(passes_on), passes_on * message_bytes(self.share)
        self._go_on(heard)
        return has_joined

    # Any number of nodes, in arrays.

    def count_sent(self) -> None:
        """For a driver that takes `share` as it is."""
        assert self.share
        to, links = self.share.to, self.node.links
        copies = len(self.peers) if to is True and links.in_range is None else self._per_node(to & links.usable)
        self._messages += copies
        self._bytes += copies * message_bytes(self.share)

    def hear_stacked(self, vectors: Array | None, sides: Any, came: Array | None) -> None:
        """`vectors` is (links, ..., any), and `came` marks those that were sent, unless all were."""
        self._go_on(self._heard(vectors, sides, came, self._channel, self.node.round))

    def _heard(self, vectors: Any, sides: Any, came: Array | None, channel: Channel | None, round_: int) -> Heard:
        share, links = self.share, self.node.links
        assert share
        expected = None if share.expects is True and links.in_range is None else share.expects & links.usable
        if channel and (expected is None or expected.any()):
            vectors, passed = channel.carry(vectors, round_, self.exchange)
            came = _both(came, passed)
        if came is not None:
            self._missed += self._per_node(_both(~came, expected))
        arrived, width = _both(came, expected), width_of(share.value)
        values = vectors[..., :width] if width else []
        per_link = None if share.per_link is None else vectors[..., width:]
        if arrived is not None:
            values = np.where(arrived, values, share.value) if width else values
            per_link = None if per_link is None else arrived * per_link
        return Heard(share.value, values, self.rule, arrived, per_link, sides)

    def _per_node(self, mask: Any) -> Any:
        """How many links it marks, in the mean over trials."""
        if self._nodes == 1 or mask.shape[-2] == 1:
            return np.count_nonzero(mask) * len(mask) / max(mask.size, 1)
        return mask.reshape(len(mask), self._nodes, -1).sum((0, 2)) * (self._nodes / mask.shape[-2])


def _zeros_like(part: Array | None) -> Array | None:
    return None if part is None else np.zeros_like(part)


def _both(mask: Array | None, other: Array | None) -> Array | None:
    return other if mask is None else mask if other is None else mask & other
