"""A participant with its samples, as the array engine and replay hold it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from lmsnet_node.graph import NodeId
from lmsnet_node.round.payload import Payload
from lmsnet_node.round.runner import RoundRunner
from lmsnet_node.sources.samples import Source


@dataclass(eq=False, slots=True)
class SimulatedNode:
    """One node, or a group. Only single nodes exchange by mail."""

    nodes: Sequence[NodeId]
    runner: RoundRunner
    source: Source
    senders: dict[NodeId, "SimulatedNode"] = field(default_factory=dict)  # whose mail it gets
    mail: dict[NodeId, Payload] = field(default_factory=dict)  # what it has sent in this exchange, by receiver

    def begin(self, round_: int) -> None:
        self.runner.begin(round_, self.source.take(round_))

    def post(self) -> None:
        self.mail = {}
        for receivers, payload in self.runner.outgoing():
            self.mail |= dict.fromkeys(receivers, payload)

    def collect(self, down: Collection[NodeId] = ()) -> None:
        node = self.nodes[0]
        self.runner.receive({k: seat.mail[node] for k, seat in self.senders.items() if node in seat.mail}, down)


def exchange_by_mail(seats: Iterable[SimulatedNode]) -> None:
    for seat in seats:
        seat.post()
    for seat in seats:
        seat.collect()
