"""Draws a batch's synthetic samples once for all methods that take the same, and ahead of them on any spare cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from math import prod
from typing import Self

from lmsnet.engines.lanes import SyntheticLanes
from lmsnet_node.assembly import Assembly
from lmsnet_node.graph import NodeId
from lmsnet_node.sources.synthetic import Judged

WORTH_A_THREAD = 16_384  # numbers in a node's chunk. For fewer, threads would mostly wait for the interpreter.
MOST_THREADS = 8


class Supply:
    """Its readers must take turns, so that none is a whole chunk ahead of another."""

    def __init__(self, cores: int = 1) -> None:
        self._parts = min(cores, MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._parts - 1) if cores > 1 else None
        self._groups: dict[tuple[NodeId, ...], SyntheticLanes] = {}
        self._nodes: dict[NodeId, _NodeChunks] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def in_parts(self, work: Callable[[slice], None], count: int) -> None:
        """Shares out a range among its threads and this one. `work` must not hold the interpreter."""
        first, *others = (slice(*ends) for ends in pairwise(count * k // self._parts for k in range(self._parts + 1)))
        futures = [self._pool.submit(work, part) for part in others] if self._pool else []
        work(first)
        for future, part in zip(futures, others, strict=True):
            work(part) if future.cancel() else future.result()

    def source(self, assembly: Assembly, nodes: Sequence[NodeId]) -> SyntheticLanes:
        if (group := tuple(nodes)) not in self._groups:
            for node in group:
                self._nodes[node] = self._nodes.get(node) or _NodeChunks(assembly, node, self._pool)
                self._nodes[node].readers += 1
            first = self._nodes[group[0]].source
            self._groups[group] = SyntheticLanes(
                [self._nodes[node].chunk for node in group], first.rounds, assembly.trials
            )
        return self._groups[group]


class _NodeChunks:
    def __init__(self, assembly: Assembly, node: NodeId, pool: ThreadPoolExecutor | None) -> None:
        self.source, self.readers, plan = assembly.synthetic(node), 0, assembly.plan
        is_large = self.source.scene.length * prod(assembly.trials) * plan.model.taps >= WORTH_A_THREAD
        self._pool = pool if is_large and not plan.has_users_signal else None
        self._chunks = -(-(plan.run.rounds or 0) // self.source.rounds)
        self._next: Future[Judged] | None = None
        self._kept: tuple[int, Judged] | None = None

    def chunk(self, index: int) -> Judged:
        """Each in turn."""
        if self._kept and self._kept[0] == index:
            return self._kept[1]
        # One that no thread has begun is made here, which shares the work out.
        made = self._next.result() if self._next and not self._next.cancel() else self.source.judged(index)
        self._next = (
            self._pool.submit(self.source.judged, index + 1) if self._pool and index + 1 < self._chunks else None
        )
        self._kept = (index, made) if self.readers > 1 else None
        return made
