"""Nodes of one degree as lanes of one array. No slot is padding, so a protocol cannot tell them from a sensor."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from lmsnet.engines.simulated_node import SimulatedNode
from lmsnet_node.arrays import Array
from lmsnet_node.build import Builder
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import Reach
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.round.payload import Arrivals
from lmsnet_node.table import is_users

GROUP_NUMBERS = 2**17  # in all of a group's messages, so that they stay in the processor's cache
NODE_NUMBERS = 8192  # a node with more has little to gain from company
SMALLEST_MEAN = 4  # nodes per group; below it, single nodes are as quick


def can_be_grouped(builder: Builder) -> bool:
    """Whether a group would give each node the numbers that it gets alone."""
    plan, method = builder.plan, builder.plan.method
    if plan.reach not in (Reach.GRAPH, Reach.NOBODY) or is_users(method.weights) or plan.model.has_truth:
        return False
    # A lane can skip its one sample of a round, unless something counts samples for all lanes at once.
    can_skip = plan.run.samples_per_round == 1 and method.partial is None and method.rule_class.is_fixed
    return can_skip or (plan.signal is not None and not method.guard)


def is_worth_grouping(builder: Builder, groups: list[list[NodeId]]) -> bool:
    plan, trials = builder.plan, prod(builder.trials)
    solves_blocks = trials == 1 and plan.run.samples_per_round >= 8  # as only a single node can
    smallest = SMALLEST_MEAN * (plan.run.samples_per_round if solves_blocks else 1)
    return trials * plan.model.taps <= NODE_NUMBERS and len(plan.layout.nodes) >= smallest * len(groups)


def alike(builder: Builder) -> list[list[NodeId]]:
    """Nodes of one degree whose filters, rules and protocols are made with the same numbers."""
    plan = builder.plan
    by_kind: dict[tuple[Any, ...], list[NodeId]] = defaultdict(list)
    for node in plan.layout.nodes:
        defaults = plan.method.filter_class.defaults(plan.filter_prior(node)).values()
        by_kind[len(plan.peers(node)), plan.method.numbers_of(node), *defaults].append(node)
    per_node = prod(builder.trials) * plan.model.taps ** (2 if plan.method.filter_class.keeps_a_matrix else 1)
    groups = []
    for (degree, *_), nodes in by_kind.items():
        pieces = -(-len(nodes) // max(GROUP_NUMBERS // (per_node * max(degree + 1, 3)), 2 * SMALLEST_MEAN))
        groups += [piece.tolist() for piece in np.array_split(nodes, pieces)]
    return groups


class GroupExchange:
    """Lays all groups' shares side by side, and hands each group those of its neighbours."""

    def __init__(self, seats: Sequence[SimulatedNode], trials: int) -> None:
        self._trials = trials
        senders = [seat.runner.neighbourhood.senders.tolist() for seat in seats]
        links = [
            [list(zip(row, seat.nodes, strict=True)) for row in rows] for seat, rows in zip(seats, senders, strict=True)
        ]
        place = {node: at for at, node in enumerate(node for seat in seats for node in seat.nodes)}
        # What a node shares for its link from l goes to l.
        link_place = {link: at for at, link in enumerate(link for rows in links for row in rows for link in row)}
        self._by_node = [np.array([[place[k] for k in row] for row in rows], int) for rows in senders]
        self._by_link = [np.array([[link_place[k, l] for l, k in row] for row in rows], int) for rows in links]  # noqa: E741
        self._shapes = [(seat.nodes, len(rows)) for seat, rows in zip(seats, senders, strict=True)]
        self._turned: dict[tuple[bool, int], list[Array]] = {}

    def exchange(self, seats: Sequence[SimulatedNode]) -> None:
        shares = [seat.runner.sender.told(share) for seat in seats if (share := seat.runner.share)]
        values = self._gather([share.value for share in shares], self._by_node, seats)
        per_link = self._gather([share.per_link for share in shares], self._by_link, seats)
        sides = self._gather([share.side for share in shares], self._by_node, seats)
        arrivals = map(Arrivals, values, per_link, sides, self._overshoots(seats), self._speaks(seats, shares))
        for seat, share, arrived in zip(seats, shares, arrivals, strict=True):
            seat.runner.sender.count(share)
            seat.runner.receive_stacked(arrived)

    def _speaks(self, seats: Sequence[SimulatedNode], shares: Sequence[Share]) -> Sequence[Array | None]:
        if all(share.when is True for share in shares):
            return [None] * len(seats)
        masks = [seat.runner.sender.by_link(share.when) for seat, share in zip(seats, shares, strict=True)]
        return self._gather(masks, self._by_link, seats)

    def _overshoots(self, seats: Sequence[SimulatedNode]) -> list[Any]:
        """For each seat, its neighbours' bits."""
        bits = [seat.runner.sender.overshoots for seat in seats]
        if all(bit is False for bit in bits):
            return bits
        shapes = (seat.runner.node.w.shape[:-1] for seat in seats)
        parts = [np.broadcast_to(bit, shape)[..., None] for bit, shape in zip(bits, shapes, strict=True)]
        return [part[..., 0] for part in self._gather(parts, self._by_node, seats) if part is not None]

    def _gather(self, parts: list[Any], places: list[Array], seats: Sequence[SimulatedNode]) -> Sequence[Array | None]:
        """For each seat, (links, ..., any). In memory the lanes run fastest if they did so in `parts`."""
        if parts[0] is None:
            return parts
        width = parts[0].shape[-1]
        is_turned = parts[0].strides[-1] > parts[0].itemsize and all(seat.runner.node.w.ndim > 1 for seat in seats)
        if is_turned:  # a row for each tap of each node or link
            rows = [part.swapaxes(-1, -2).reshape(-1, self._trials) for part in parts]
        else:
            rows = [part.reshape(-1, self._trials * width) for part in parts]
        board, gathered = rows[0] if len(rows) == 1 else np.concatenate(rows), []
        for at, seat in zip(self._rows(places, width) if is_turned else places, seats, strict=True):
            taken, lanes = board.take(at, 0, mode="clip"), seat.runner.node.w.shape[:-1]
            gathered.append(
                taken.reshape(len(at), width, *lanes).swapaxes(1, -1)
                if is_turned
                else taken.reshape(len(at), *lanes, width)
            )
        return gathered

    def _rows(self, places: list[Array], width: int) -> list[Array]:
        """For each seat, (links, width, nodes). Each link's part is then contiguous, which numpy is quickest on."""
        if (key := (places is self._by_link, width)) not in self._turned:
            # What is shared comes in runs of a seat's nodes: one run for each seat, or for each of its links.
            runs = [len(seat) for seat, links in self._shapes for _ in range(links if key[0] else 1)]
            start, length = np.repeat(np.cumsum(runs) - runs, runs).astype(int), np.repeat(runs, runs).astype(int)
            by_tap = (start * (width - 1) + np.arange(len(start))) + np.arange(width)[:, None] * length
            self._turned[key] = [
                by_tap[:, at.reshape(-1, len(seat))].swapaxes(0, 1).copy()
                for at, (seat, _) in zip(places, self._shapes, strict=True)
            ]
        return self._turned[key]
