"""Follows the logs of a job's members on this machine, and keeps a short learning curve of each."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lmsnet_deploy.folder import Job
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime import files
from lmsnet_node.runtime.binned_sums import MSD, MSE, ROUND

POINTS = 400
# A long backlog is only sampled. Every point needs a piece of every log, or it would be the mean of just some nodes.
PIECES = 2 * POINTS
PIECE_BYTES = 1024


class CurveFollower:
    """A point stands for `width` rounds, which doubles as the run grows. So its size and its work are bounded."""

    def __init__(self, job: Job) -> None:
        self._job, self._width = job, 1
        self._totals: dict[NodeId, Array] = {}  # (2, POINTS): sums and counts
        self._read: dict[Path, tuple[int, int]] = {}  # each log's inode, and how far it has been read

    @cached_property
    def _column(self) -> int:
        """A host may not have the plan yet when this is made."""
        return MSD if self._job.plan().has_truth else MSE

    def look(self, members: list[NodeId]) -> dict[str, Any]:
        """{"width": ..., "means": {id: [...]}}, in linear units, with NaN where there is none."""
        for member in members:
            logs = [boot / files.ROUNDS for boot in files.boots(self._job.member(member))]
            for log in logs:
                if lines := self._new_lines(log):
                    self._add(member, files.read_rounds(lines, files.header_of(log)))
        with np.errstate(invalid="ignore"):
            means = {str(member): (sums / counts).tolist() for member, (sums, counts) in self._totals.items()}
        return {"width": self._width, "means": means}

    def _new_lines(self, path: Path) -> bytes:
        try:
            found, (inode, start) = path.stat(), self._read.get(path, (0, 0))
            start *= inode == found.st_ino
            if found.st_size <= start:
                return b""
            with path.open("rb") as file:
                pieces, size = [], found.st_size - start
                for at in np.linspace(start, found.st_size - PIECE_BYTES, PIECES * (size > PIECES * PIECE_BYTES)):
                    file.seek(int(at))
                    pieces.append(file.read(PIECE_BYTES).partition(b"\n")[2])
                file.seek(start)
                pieces = pieces or [file.read(size)]
        except FileNotFoundError:
            return b""
        self._read[path] = found.st_ino, found.st_size - len(pieces[-1].rpartition(b"\n")[2])
        return b"".join(piece[: piece.rfind(b"\n") + 1] for piece in pieces)

    def _add(self, member: NodeId, rows: Array) -> None:
        rows = rows[np.isfinite(rows[:, self._column])]
        self._totals.setdefault(member, np.zeros((2, POINTS)))
        while rows[:, ROUND].max(initial=0) >= POINTS * self._width:
            self._width *= 2
            self._totals = {k: halved(totals) for k, totals in self._totals.items()}
        points = rows[:, ROUND].astype(int) // self._width
        self._totals[member] += [np.bincount(points, each, POINTS) for each in (rows[:, self._column], None)]


def halved(totals: Array) -> Array:
    """Pairs of points are added up along the last axis, and zeros follow."""
    return np.concatenate([totals[..., ::2] + totals[..., 1::2], np.zeros_like(totals[..., ::2])], axis=-1)
