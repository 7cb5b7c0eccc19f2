"""A participant with its samples, as the array engine and replay hold it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.round.runner import RoundRunner
from lmsnet_node.sources.samples import Source


class Letter(Struct, gc=False):
    """A Parcel that needs no wire."""

    value: Array | None
    per_link: Array | None
    side: Array | None
    overshoots: Any
    speaks: Any


@dataclass(eq=False, slots=True)
class SimulatedNode:
    """One node, or a group. Only single nodes exchange by mail."""

    nodes: Sequence[NodeId]
    runner: RoundRunner
    source: Source
    senders: dict[NodeId, "SimulatedNode"] = field(default_factory=dict)  # whose mail it gets
    mail: dict[NodeId, Letter] = field(default_factory=dict)  # what it has sent in this exchange, by receiver

    def begin(self, round_: int) -> None:
        self.runner.begin(round_, self.source.take(round_))

    def post(self) -> None:
        self.mail = {}
        for to, *parts in self.runner.sends()[0]:
            self.mail |= dict.fromkeys(to, Letter(*parts))

    def collect(self, down: Collection[NodeId] = ()) -> None:
        node = self.nodes[0]
        self.runner.hear({k: seat.mail[node] for k, seat in self.senders.items() if node in seat.mail}, down)


def exchange_by_mail(seats: Iterable[SimulatedNode]) -> None:
    for seat in seats:
        seat.post()
    for seat in seats:
        seat.collect()
