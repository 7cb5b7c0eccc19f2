"""Chooses the neighbours among the nodes of one quantity.

Each node chooses up to eight others, and two nodes are linked if either has chosen the other. None has more links than
its model can use. A changed link costs what was learnt of it, so a node chooses by correlation only twice.
"""

from collections import deque
from collections.abc import Callable
from math import dist, inf

import numpy as np

from lmsnet.gateway.folder import NodeEntry
from lmsnet.gateway.settings import GatewaySettings
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.forecasting.closeness import CHOSEN_NEIGHBOURS, FIRST_CHOICE, SETTLED_CHOICE, distances_by_changes
from lmsnet_node.graph import NodeId

CHANGES_BY_CHOICE = (FIRST_CHOICE, SETTLED_CHOICE)  # of a node's reading, before each choice by correlation
KEPT_READINGS = 200
LOYALTY = 0.02  # by which another's correlation must be better than a neighbour's, to take its place


class Linker:
    """Keeps the links of one quantity's nodes. Their choices are in their entries, and so are saved with those."""

    def __init__(self, entries: list[NodeEntry], settings: GatewaySettings, period: float | None) -> None:
        self.links: dict[NodeId, set[NodeId]] = {entry.id: set() for entry in entries}
        self._entries = {entry.id: entry for entry in entries}
        self._positions = settings.positions
        self._edges = settings.edges
        self._most_chosen = CHOSEN_NEIGHBOURS if settings.edges is None else limits.MODELLED_NEIGHBOURS
        self._period = period
        self._readings: dict[NodeId, deque[tuple[float, float]]] = {}  # the latest times and values
        self._changes: dict[NodeId, int] = {}
        self._due: set[NodeId] = set()  # to choose by correlation
        self._changed: set[NodeId] = set()
        for entry in entries:
            self._set_chosen(entry, [other for other in entry.chosen if self._may_link(entry, other)])
        for entry in entries:  # the settings may have changed since these were saved
            if entry.sensor in self._positions or len(entry.chosen) < self._most_chosen:
                self._choose_unseen(entry)

    def add(self, newcomer: NodeEntry) -> None:
        """Link a new node, and let those choose again that have too few neighbours or are nearer to it."""
        self._entries[newcomer.id] = newcomer
        self.links[newcomer.id] = set()
        self._choose_unseen(newcomer)
        for entry in self._entries.values():
            if self._may_link(entry, newcomer.id) and self._would_choose(entry, newcomer.id):
                self._choose_unseen(entry)

    def remove(self, leaver: NodeEntry) -> None:
        former = [self._entries[other] for other in self.links[leaver.id]]
        self._set_chosen(leaver, [])
        for entry in former:
            self._set_chosen(entry, [other for other in entry.chosen if other != leaver.id])
        del self._entries[leaver.id]
        del self.links[leaver.id]
        self._readings.pop(leaver.id, None)
        self._due.discard(leaver.id)
        self._changed.discard(leaver.id)
        for entry in former:
            self._choose_unseen(entry)

    def saw_reading(self, id_: NodeId, time: float, value: float) -> None:
        """Note a node's sound reading."""
        if id_ not in self._readings:
            self._readings[id_] = deque(maxlen=KEPT_READINGS)
            self._changes[id_] = 0
        readings = self._readings[id_]
        if readings and readings[-1][1] != value:
            self._changes[id_] += 1
        readings.append((time, value))
        entry = self._entries[id_]
        is_due = entry.choices < len(CHANGES_BY_CHOICE) and self._changes[id_] >= CHANGES_BY_CHOICE[entry.choices]
        if is_due and len(self._entries) > self._most_chosen + 1 and entry.sensor not in self._positions:
            self._due.add(id_)

    def review(self) -> bool:
        """Have the nodes choose by correlation that have enough readings for that. Return whether any has."""
        if not self._due:
            return False
        ids = list(self._readings)
        distances = distances_by_changes(self._on_one_grid(), self._period)
        for id_ in sorted(self._due):
            entry = self._entries[id_]
            by_id = dict.fromkeys(self._entries, 1.0) | dict(zip(ids, distances[ids.index(id_)].tolist(), strict=True))
            for neighbour in self.links[id_]:
                by_id[neighbour] -= LOYALTY
            self._choose(entry, by_id.__getitem__)
            entry.choices = sum(self._changes[id_] >= changes for changes in CHANGES_BY_CHOICE)
        self._due.clear()
        return True

    def take_changed(self) -> list[NodeId]:
        """Return the nodes whose links may have changed since the last call."""
        changed = sorted(self._changed)
        self._changed.clear()
        return changed

    def _on_one_grid(self) -> Array:
        """Return the latest readings as (steps, nodes), on a grid of the usual step around the choosers' time."""
        series = [np.array(readings) for readings in self._readings.values()]
        step = np.median(np.concatenate([np.diff(each[:, 0]) for each in series]))
        grid = np.full((2 * KEPT_READINGS, len(series)), np.nan)
        if not step > 0:
            return grid
        last_times = sorted(self._readings[id_][-1][0] for id_ in self._due)
        start = last_times[len(last_times) // 2] - KEPT_READINGS * step
        for column, each in zip(grid.T, series, strict=True):
            places = np.round((each[:, 0] - start) / step)
            fits = (places >= 0) & (places < len(grid))
            column[places[fits].astype(int)] = each[fits, 1]
        return grid

    def _may_link(self, entry: NodeEntry, other: NodeId) -> bool:
        if other == entry.id or other not in self._entries:
            return False
        return self._edges is None or frozenset((entry.sensor, self._entries[other].sensor)) in self._edges

    def _distance(self, entry: NodeEntry, other: NodeId) -> float:
        """Return how far apart two nodes' sensors stand, or inf if either has no position."""
        here = self._positions.get(entry.sensor)
        there = self._positions.get(self._entries[other].sensor)
        return dist(here, there) if here and there else inf

    def _would_choose(self, entry: NodeEntry, newcomer: NodeId) -> bool:
        if len(entry.chosen) < self._most_chosen:
            return True
        distance = self._distance(entry, newcomer)
        return distance < inf and any(distance < self._distance(entry, other) for other in entry.chosen)

    def _choose_unseen(self, entry: NodeEntry) -> None:
        """Choose without any readings: the nearest, then present neighbours, then live ones with the fewest links."""

        def rank(other: NodeId) -> tuple[float, ...]:
            is_new_choice = other not in entry.chosen
            is_new_link = other not in self.links[entry.id]
            is_only_in_history = not self._entries[other].has_published
            return self._distance(entry, other), is_new_choice, is_new_link, is_only_in_history, len(self.links[other])

        self._choose(entry, rank)

    def _choose(self, entry: NodeEntry, rank: Callable[[NodeId], float | tuple[float, ...]]) -> None:
        """Have a node choose the others of lowest rank, among those to which both ends have room for a link."""
        present = self.links[entry.id]
        choosers = {other for other in present if entry.id in self._entries[other].chosen}
        room = limits.MODELLED_NEIGHBOURS - len(choosers)
        chosen: list[NodeId] = []
        for other in sorted((other for other in self._entries if self._may_link(entry, other)), key=rank):
            if len(chosen) == self._most_chosen:
                break
            has_room = other in present or len(self.links[other]) < limits.MODELLED_NEIGHBOURS
            if other in choosers:
                chosen.append(other)
            elif room and has_room:
                chosen.append(other)
                room -= 1
        self._set_chosen(entry, chosen)

    def _set_chosen(self, entry: NodeEntry, chosen: list[NodeId]) -> None:
        entry.chosen = chosen
        links = self.links[entry.id]
        wanted = {*chosen, *(other for other in links if entry.id in self._entries[other].chosen)}
        for other in links ^ wanted:
            self.links[other] ^= {entry.id}
            self._changed |= {entry.id, other}
        self.links[entry.id] = wanted
