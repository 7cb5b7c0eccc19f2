"""A protocol at work on one node, or on a group of nodes. Every driver plays its rounds through this."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, StateDict
from lmsnet_node.faults.lies import Lies
from lmsnet_node.faults.links import Channel
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import Protocol, Reach
from lmsnet_node.protocols.exchange import Heard, Share
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.round.checks import check_share
from lmsnet_node.round.learner import Learner
from lmsnet_node.round.neighbourhood import Neighbourhood
from lmsnet_node.round.payload import Arrivals, Payload, fits
from lmsnet_node.round.receive import Receiver
from lmsnet_node.round.send import Addressed, Sender
from lmsnet_node.rules.base import Weighting
from lmsnet_node.sources.samples import Samples

MOST_FORMS = 4096
SENSOR = "sensor_"  # followed by an id, it names the saved learner that a coordinator keeps for that sensor


class RoundDone(Struct, gc=False):
    """One completed round. For a group, the four counts have an entry per node."""

    round: int
    time_s: float
    wait_s: float
    missed: Any
    messages: Any  # resends and heartbeats are not counted, so that methods compare alike on any network
    bytes: Any
    bits: Any
    samples: Samples
    errors: Array
    state: Array
    # Only if the participant `takes_weights`:
    weights: Any = None  # (..., taps)
    combination: Array | None = None  # (links, ...): what the last exchange gave each neighbour, if a rule decides that
    msd: Any = None  # of many lanes, worked out at once, in place of keeping their state


class RoundRunner(Checkpointed):
    """`begin` a round. While there is a `share`, send it, and `receive` what comes. Then `end`."""

    saved = ("learner", "rule", "lies")
    optional = ("rule", "lies")

    _samples: Samples
    takes_weights = False  # in each round, and not only the state from which they can mostly be worked out later

    def __init__(
        self,
        protocol: Protocol,
        learner: Learner,
        rule: Weighting,
        neighbourhood: Neighbourhood,
        channel_from: Callable[[Array], Channel | None],
        lies: Lies | None = None,
    ) -> None:
        """`channel_from` gives the faults on the links from some senders, which are (links, nodes)."""
        self.learner, self.rule, self.lies, self._channel_from = learner, rule, lies, channel_from
        self.exchange = 0
        self._heard: Heard | None = None
        self.sensors_learners: dict[NodeId, Learner] = {}  # only a coordinator has them
        self.relink(protocol, neighbourhood, 0)

    def save(self) -> StateDict:
        return super().save() | {f"{SENSOR}{k}": learner.save() for k, learner in self.sensors_learners.items()}

    def load(self, memory: StateDict) -> None:
        """A coordinator may come back with other sensors. It takes on the state of those that it had before."""
        super().load({name: part for name, part in memory.items() if not name.startswith(SENSOR)})
        for sensor, learner in self.sensors_learners.items():
            if f"{SENSOR}{sensor}" in memory:
                learner.load(memory[f"{SENSOR}{sensor}"])

    def relink(self, protocol: Protocol, neighbourhood: Neighbourhood, round_: int) -> None:
        """Starts with these neighbours, between two rounds."""
        self.protocol, self.neighbourhood, learner = protocol, neighbourhood, self.learner
        self.peers: tuple[NodeId, ...] = tuple(neighbourhood.senders[:, 0].tolist())  # of a single node
        self.node = node = NodeView(learner, self.rule, neighbourhood.at(0), self.lies)
        accepts = partial(protocol.accepts, node=node)
        self.receiver = Receiver(node, neighbourhood.senders, self.rule, learner.gate, self._channel_from, accepts)
        self.sender = Sender(node, learner, self.peers, self.lies, protocol.packs)
        self.share: Share | None = None
        self._forms: dict[tuple[int, Any, Any], Share] = {}  # a share for each exchange and each shape seen in it
        self.rule.link(node.links)
        self.restart(round_)

    def restart(self, round_: int = 0) -> None:
        """Forgets whatever is tied to the neighbours' past. `round_` is the next."""
        self.share = None
        self.node.restart(round_)
        self.rule.restart()
        self.receiver.restart()
        self.protocol.start(self.node)
        self._resume = _rounds(self.protocol, self.node).send

    def begin(self, round_: int, samples: Samples) -> None:
        node, sender = self.node, self.sender
        if self.neighbourhood.can_change and (links := self.neighbourhood.at(round_)) is not node.links:
            node.links = links
            self.rule.link(links)
        node.begin(round_, samples)
        self._samples, self.exchange = samples, -1
        self.receiver.missed = sender.messages = sender.bytes = sender.bits = 0
        self._go_on(None)

    def end(self, time_s: float = 0.0, wait_s: float = 0.0) -> RoundDone:
        node, sent, state, missed = self.node, self.sender, self.learner.state, self.receiver.missed
        assert node.errors is not None
        done = RoundDone(
            node.round, time_s, wait_s, missed, sent.messages, sent.bytes, sent.bits, self._samples, node.errors, state
        )
        return self._with_weights(done, self._heard) if self.takes_weights else done

    def recall(self, round_: int, samples: Samples, time_s: float = 0.0) -> RoundDone:
        """A round with frozen weights and no messages."""
        done = RoundDone(round_, time_s, 0.0, 0, 0, 0, 0, samples, self.learner.score(samples), self.learner.state)
        return self._with_weights(done, None) if self.takes_weights else done

    def _with_weights(self, done: RoundDone, heard: Heard | None) -> RoundDone:
        done.weights = self.learner.weights
        given = np.zeros((len(self.peers), *self.node.w.shape[:-1], 1))
        if self.protocol.reach is Reach.GRAPH and (used := given if heard is None else heard.given) is not None:
            done.combination = (given + used).mean(axis=-1).real
        return done

    def _go_on(self, heard: Heard | None) -> None:
        self._heard = heard
        self.share = share = self._resume(heard)
        if share is not None:
            self.exchange += 1
            value, per_link = share.value, share.per_link
            form = self.exchange, value is not None and value.shape, per_link is not None and per_link.shape
            if form not in self._forms:
                self._check(form, share)

    def _check(self, form: tuple[int, Any, Any], share: Share) -> None:
        name = self.protocol.name
        if self.exchange == self.protocol.most_exchanges:
            raise TypeError(f"{name} makes more than {self.exchange} exchanges in a round; raise its most_exchanges")
        check_share(name, share, self.node)
        if len(self._forms) < MOST_FORMS:
            self._forms[form] = share

    def outgoing(self, boot: int = 0, step: int = 0, count: int = 0) -> Sequence[Addressed]:
        """Return a single node's messages with this header. Call it once for each share, since it also counts them."""
        assert self.share
        self.receiver.expected = self.sender.among(self.share.expects)
        return self.sender.payloads(self.share, boot, step, count)

    def in_range(self, round_: int) -> Sequence[NodeId]:
        near = self.neighbourhood.at(round_).in_range
        return self.peers if near is None else list(compress(self.peers, near.flat))

    # What comes in. Reception says what the arguments are.

    def receive(self, messages: Mapping[NodeId, Payload], down: Collection[NodeId] = ()) -> None:
        """`down` are the senders whose links are not up, although their messages have come."""
        assert self.share
        heard = self.receiver.of_messages(self.share, self.exchange, messages)
        if down:
            self.receiver.mark_down(heard, down)
        self._go_on(heard)

    def receive_late(
        self,
        messages: Mapping[NodeId, Payload],
        lags: Mapping[NodeId, Any],
        came: Mapping[NodeId, Any],
        gone: Collection[NodeId],
    ) -> None:
        assert self.share
        self._go_on(self.receiver.of_late_messages(self.share, messages, lags, came, gone))

    def receive_stacked(self, arrivals: Arrivals) -> None:
        assert self.share
        self._go_on(self.receiver.of_arrays(self.share, self.exchange, arrivals))

    def could_use(self, payload: Payload, exchange: int) -> bool:
        """As far as its own earlier shares tell."""
        known = [share for form, share in self._forms.items() if form[0] == exchange]
        return not known or any(fits(payload, share, self.receiver.accepts_side) for share in known)

    def visit(
        self, lap: int, samples: Samples, token: Payload | None, token_lap: int, is_joining: bool, passes_on: bool
    ) -> bool:
        """Play a whole round on a ring, with the token that was sent in `token_lap`. Return whether it joined."""
        self.begin(lap, samples)
        assert self.share
        heard = self.receiver.of_token(self.share, token, token_lap)
        has_joined = is_joining and bool(heard.arrived.any())
        if has_joined:
            self.learner.join([heard.received[0]])
            self.node.w = self.learner.state
        if self.peers[0] == self.node.id.item():  # it is alone
            self.receiver.missed = 0
        self.sender.count_copies(self.share, int(passes_on))
        self._go_on(heard)
        return has_joined


def _rounds(protocol: Protocol, node: NodeView) -> Generator[Share | None, Any, None]:
    """Yields None between two. One generator for all spares each round the exception that would end its own."""
    play = protocol.round
    while True:
        state = yield from play(node)
        if getattr(state, "shape", None) != (shape := node.w.shape):
            found = f"the shape {state.shape}" if hasattr(state, "shape") else type(state).__name__
            raise TypeError(f"{protocol.name}.round must return the new node.w, of the shape {shape}, not {found}")
        node.end(state)
        yield None
