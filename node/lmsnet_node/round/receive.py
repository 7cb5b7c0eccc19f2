"""From what has come in an exchange to what the protocol hears: by way of the links' faults, and then the guard."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, stack
from lmsnet_node.faults.links import Channel
from lmsnet_node.graph import NodeId, label
from lmsnet_node.guard.neighbours import LinkGate
from lmsnet_node.protocols.exchange import Heard, Share
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.round.payload import Accepts, Arrivals, Payload, fits, side_by_side
from lmsnet_node.rules.base import Weighting

FULL_WEIGHT_LAG = 4  # rounds; beyond it, a message's weight falls as 1 / lag


class Receiver:
    """Each way in takes the node's own share, and the number of the exchange."""

    is_strict = False  # a message of another form is then the protocol's mistake, and not the sender's

    def __init__(
        self,
        node: NodeView,
        senders: Array,
        rule: Weighting,
        gate: LinkGate | None,
        channel_from: Callable[[Array], Channel | None],
        accepts_side: Accepts,
    ) -> None:
        """`senders` is (links, nodes), and `channel_from` gives the faults on the links from such senders."""
        self._node, self._rule, self._gate, self.accepts_side = node, rule, gate, accepts_side
        self._channel_from, self._channel = channel_from, channel_from(senders)
        self._nodes, self._peers = senders.shape[1], tuple(senders[:, 0].tolist())
        self.expected: Sequence[NodeId] = self._peers  # by a single node
        self.missed: Any = 0  # in this round; for a group, by node
        self.misshapen = 0

    def of_messages(self, share: Share, exchange: int, messages: Mapping[NodeId, Payload]) -> Heard:
        """By sender. They are used in the order of the ids, so that the order of arrival cannot alter a bit."""
        own = share.value
        is_plain = share.per_link is None and share.side is None and own is not None and not share.coded
        if is_plain and self._channel is None:  # the usual exchange, in which every value has come, needs no copy
            values, shape, dtype = [], own.shape, own.dtype
            for peer in self._peers:
                message = messages.get(peer)
                if message is None or (value := message.value) is None or message.speaks is not True:
                    break
                if value.shape != shape or value.dtype != dtype or message.overshoots is not False:
                    break
                if message.side is not None or message.per_link is not None:
                    break
                values.append(value)
            else:
                heard = Heard(own, values, self._rule)
                if self._gate is not None:
                    self._guard(heard, own, False)
                return heard
        if share.expects is False:
            nothing = None if share.per_link is None else np.zeros_like(share.per_link)
            return Heard(own, [own] * len(self._peers), self._rule, ~self._node.links.every, nothing)
        return self.of_arrays(share, exchange, self._arrivals(share, [messages.get(peer) for peer in self._peers]))

    def mark_down(self, heard: Heard, down: Collection[NodeId]) -> None:
        heard.present = _both(heard.present, self._by_link([peer not in down for peer in self._peers]))

    def of_late_messages(
        self,
        share: Share,
        messages: Mapping[NodeId, Payload],
        lags: Mapping[NodeId, Any],
        came: Mapping[NodeId, Any],
        gone: Collection[NodeId],
    ) -> Heard:
        """Messages of other rounds. `came` may mark, for some senders, the trials that have theirs."""
        if self._node.w.ndim == 1 and max(lags.values(), default=0) <= FULL_WEIGHT_LAG:
            heard = self.of_messages(share, 0, messages)
        else:
            arrivals = self._arrivals(share, [messages.get(peer) for peer in self._peers])
            shape = (len(self._peers), *self._node.w.shape[:-1], 1)
            lag, has_come = np.empty(shape), np.empty(shape, bool)
            for link, peer in enumerate(self._peers):
                lag[link, ..., 0], has_come[link, ..., 0] = lags.get(peer, 0), came.get(peer, True)
            arrivals.came = _both(arrivals.came, has_come)
            heard = self.of_arrays(share, 0, arrivals)
            heard.freshness = FULL_WEIGHT_LAG / np.maximum(lag, FULL_WEIGHT_LAG)
        heard.present = self._by_link([peer not in gone for peer in self._peers]) if gone else None
        return heard

    def of_token(self, share: Share, token: Payload | None, sent_in: int) -> Heard:
        """On a ring, any member may turn out to be the one before."""
        if token and (token.sender,) != self._peers:
            senders = np.array([[token.sender]])
            self._peers, self._channel = (token.sender,), self._channel_from(senders)
            self.restart()
        if token is None or self._channel is None:
            return self.of_messages(share, 0, {token.sender: token} if token else {})
        return self.of_arrays(share, 0, self._arrivals(share, [token]), sent_in)

    def of_arrays(self, share: Share, exchange: int, arrivals: Arrivals, sent_in: int | None = None) -> Heard:
        links, round_ = self._node.links, self._node.round if sent_in is None else sent_in
        values, per_link, came = arrivals.values, arrivals.per_link, arrivals.came
        expected = None if share.expects is True and links.in_range is None else share.expects & links.usable
        if self._channel and (expected is None or expected.any()):
            came = _both(came, self._channel.passes(round_, exchange))
            if not share.coded:
                values, per_link = self._channel.disturbed([values, per_link], round_, exchange)
        due = _both(expected, arrivals.speaks)
        if came is not None:
            self.missed += links.per_node(~came if due is None else due & ~came)
        heard = Heard(
            share.value, [] if values is None else values, self._rule, None, per_link, arrivals.sides, arrivals.came
        )
        if (arrived := _both(came, due)) is not None:
            heard.keep_only(arrived)
        if share.coded:
            heard.vet = partial(self._vet_decoded, exchange, arrivals.overshoots)
        elif self._gate is not None and share.estimate is not None:
            self._guard(heard, share.estimate, arrivals.overshoots, share.leverage)
        return heard

    def _arrivals(self, share: Share, payloads: Sequence[Payload | None]) -> Arrivals:
        """What does not fit has not come. Masks cost more than sums, so there is none if all that was due has."""
        fitting = [payload if payload and fits(payload, share, self.accepts_side) else None for payload in payloads]
        if (unfit := fitting.count(None) - payloads.count(None)) and self.is_strict:
            peer = next(k for k, a, b in zip(self._peers, payloads, fitting, strict=True) if a is not b)
            raise TypeError(f"{label(peer)} shares arrays of another shape or dtype; all nodes must share the same")
        self.misshapen += unfit
        arrivals = side_by_side(fitting, share, self._node.w.shape[:-1])
        if len(fitting) - fitting.count(None) != len(self.expected):  # drivers pass on no others
            arrivals.came = self._by_link([payload is not None for payload in fitting])
        return arrivals

    def _by_link(self, flags: list[bool]) -> Array:
        return np.array(flags, bool).reshape(self._node.links.every.shape)

    def _vet_decoded(self, exchange: int, overshoots: Any, heard: Heard) -> None:
        if self._channel:
            (heard.received,) = self._channel.disturbed([heard.values], self._node.round, exchange)
        if heard.mask is not None:
            heard.keep_only(heard.mask)
        if self._gate is not None:
            self._guard(heard, heard.own, overshoots)

    def _guard(self, heard: Heard, own: Array, overshoots: Any, leverage: Any = None) -> None:
        """A barred neighbour counts as silent. `own` is this node's estimate."""
        gate, width = self._gate, self._node.w.shape[-1]
        assert gate
        if not self._peers:
            return
        has_come = True if heard.mask is None else heard.mask[..., 0]
        if own.shape[-1] == width and own.dtype.kind in "fc":
            theirs: Any = heard.per_link if heard.own is None else heard.received
            theirs = stack(theirs) if type(theirs) is list else theirs
            is_huge = gate.is_huge(own, theirs)
            for start in range(0, 0 if leverage is None else heard.per_link.shape[-1], width):
                is_huge = is_huge | gate.is_huge(own, own + leverage * heard.per_link[..., start : start + width])
            gate.judge(theirs, is_huge, overshoots, has_come)
        if gate.bars.any:
            heard.keep_only(heard.arrived & ~gate.refuses(has_come)[..., None])

    def restart(self) -> None:
        if self._gate:
            ids = self._node.neighbours[..., 0]
            self._gate.link(ids if self._nodes > 1 else np.reshape(self._peers, ids.shape))


def _both(mask: Array | None, other: Array | None) -> Array | None:
    return other if mask is None else mask if other is None else mask & other
