"""From what has come in an exchange to what the protocol hears: by way of the links' faults, and then the guard."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lmsnet_node.arrays import Array, stack
from lmsnet_node.faults.channel import Channel
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.bars import LinkGate
from lmsnet_node.protocols.exchange import Heard, Share
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.protocols.parcels import Parcel, Token, overshoots_of, stacked, width_of

if TYPE_CHECKING:
    from lmsnet_node.rules.base import Weighting

FULL_WEIGHT_LAG = 4  # rounds; beyond it, a message's weight falls as 1 / lag


class Reception:
    """Each way in takes the node's own share, and the number of the exchange."""

    def __init__(
        self,
        node: NodeView,
        senders: Array,
        rule: "Weighting",
        gate: LinkGate | None,
        channel_from: Callable[[Array], Channel | None],
        accepts_side: Callable[[Array], bool],
    ) -> None:
        """`senders` is (links, nodes), and `channel_from` gives the faults on the links from such senders."""
        self._node, self._rule, self._gate, self._accepts_side = node, rule, gate, accepts_side
        self._channel_from, self._channel = channel_from, channel_from(senders)
        self._nodes, self._peers = senders.shape[1], tuple(senders[:, 0].tolist())
        self.expected: Sequence[NodeId] = self._peers  # by a single node
        self.missed: Any = 0  # in this round; for a group, by node
        self.misshapen = 0

    def of_messages(self, share: Share, exchange: int, messages: Mapping[NodeId, Parcel]) -> Heard:
        """By sender. They are used in the order of the ids, so that the order of arrival cannot alter a bit."""
        own = share.value
        if self._channel is None and share.per_link is None and share.side is None and own is not None:
            values, shape = [], own.shape  # the usual exchange, in which every value has come, needs no copy
            for peer in self._peers:
                message = messages.get(peer)
                if message is None or (vector := message.vector) is None or message.side is not None:
                    break
                if vector.shape != shape or message.overshoots is not False:
                    break
                values.append(vector)
            else:
                heard = Heard(own, values, self._rule)
                return heard if self._gate is None else self._guarded(heard, share, False)
        if share.expects is False:
            nothing = None if share.per_link is None else np.zeros_like(share.per_link)
            return Heard(own, [own] * len(self._peers), self._rule, ~self._node.links.every, nothing)
        return self.of_arrays(share, exchange, *self._stacked(share, [messages.get(peer) for peer in self._peers]))

    def of_late_messages(
        self, share: Share, messages: Mapping[NodeId, Parcel], lags: Mapping[NodeId, Any], came: Mapping[NodeId, Any]
    ) -> Heard:
        """Messages of other rounds. `came` may mark, for some senders, the trials that have theirs."""
        if self._node.w.ndim == 1 and max(lags.values(), default=0) <= FULL_WEIGHT_LAG:
            return self.of_messages(share, 0, messages)
        vectors, sides, arrived, overshoots = self._stacked(share, [messages.get(peer) for peer in self._peers])
        shape = (len(self._peers), *self._node.w.shape[:-1], 1)
        lag, has_come = np.empty(shape), np.empty(shape, bool)
        for link, peer in enumerate(self._peers):
            lag[link, ..., 0], has_come[link, ..., 0] = lags.get(peer, 0), came.get(peer, True)
        heard = self.of_arrays(share, 0, vectors, sides, _both(arrived, has_come), overshoots)
        heard.freshness = FULL_WEIGHT_LAG / np.maximum(lag, FULL_WEIGHT_LAG)
        return heard

    def of_token(self, share: Share, token: Token | None) -> Heard:
        """On a ring, any member may turn out to be the one before."""
        if token and (token.sender,) != self._peers:
            senders = np.array([[token.sender]])
            self._peers, self._channel = (token.sender,), self._channel_from(senders)
            self.restart()
        if token is None or self._channel is None:
            return self.of_messages(share, 0, {token.sender: token} if token else {})
        return self.of_arrays(share, 0, *self._stacked(share, [token]), sent_in=token.lap)

    def of_arrays(
        self,
        share: Share,
        exchange: int,
        vectors: Any,
        sides: Any,
        came: Array | None,
        overshoots: Any,
        sent_in: int | None = None,
    ) -> Heard:
        """`vectors` is (links, ..., any), and `came` marks those that were sent, unless all were."""
        links = self._node.links
        expected = None if share.expects is True and links.in_range is None else share.expects & links.usable
        if self._channel and (expected is None or expected.any()):
            vectors, passed = self._channel.carry(vectors, self._node.round if sent_in is None else sent_in, exchange)
            came = _both(came, passed)
        if came is not None:
            self.missed += self.per_node(_both(~came, expected))
        width = width_of(share.value)
        values = vectors[..., :width] if width else []
        heard = Heard(
            share.value, values, self._rule, None, None if share.per_link is None else vectors[..., width:], sides
        )
        if (arrived := _both(came, expected)) is not None:
            heard.keep_only(arrived)
        return heard if self._gate is None else self._guarded(heard, share, overshoots)

    def _stacked(self, share: Share, parcels: Sequence[Parcel | None]) -> tuple[Any, Any, Array | None, Any]:
        """As `of_arrays` takes them. Masks cost more than sums, so there is none if all that was due has come."""
        w = self._node.w
        vectors, sides, came = stacked(parcels, share, w, self._accepts_side)
        self.misshapen += len(parcels) - parcels.count(None) - sum(came)
        is_whole = sum(came) == len(self.expected)  # drivers pass on no others
        mask = None if is_whole else np.array(came, bool).reshape(self._node.links.every.shape)
        return vectors, sides, mask, overshoots_of(parcels, w.shape[:-1])

    def _guarded(self, heard: Heard, share: Share, overshoots: Any) -> Heard:
        """A barred neighbour counts as silent."""
        gate, own = self._gate, share.estimate
        assert gate
        if own is None or not self._peers:
            return heard
        has_come = True if heard.mask is None else heard.mask[..., 0]
        if own.shape[-1] == self._node.w.shape[-1]:
            theirs: Any = heard.per_link if share.value is None else heard.received
            gate.judge(own, stack(theirs) if type(theirs) is list else theirs, overshoots, has_come)
        if gate.bars.any:
            heard.keep_only(heard.arrived & ~gate.refuses(has_come)[..., None])
        return heard

    def restart(self) -> None:
        if self._gate:
            ids = self._node.neighbours[..., 0]
            self._gate.link(ids if self._nodes > 1 else np.reshape(self._peers, ids.shape))

    def per_node(self, mask: Any) -> Any:
        """How many links it marks, in the mean over trials."""
        if self._nodes == 1 or mask.shape[-2] == 1:
            return np.count_nonzero(mask) * len(mask) / max(mask.size, 1)
        return mask.reshape(len(mask), self._nodes, -1).sum((0, 2)) * (self._nodes / mask.shape[-2])


def _both(mask: Array | None, other: Array | None) -> Array | None:
    return other if mask is None else mask if other is None else mask & other
