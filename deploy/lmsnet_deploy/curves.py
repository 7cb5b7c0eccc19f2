"""Follows the logs of a job's members on this machine, and keeps a short learning curve of each."""

from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from lmsnet_deploy.folder import Job
from lmsnet_deploy.status import SiteCurves
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime import files
from lmsnet_node.runtime.binned_sums import MSD, MSE, ROUND

POINTS = 400
# A long backlog is only sampled. Every point needs a piece of every log, or it would be the mean of just some nodes.
PIECES = 2 * POINTS
PIECE_BYTES = 1024


class _Bookmark(NamedTuple):
    inode: int
    offset: int  # of the first line that has not been read


class CurveFollower:
    """Keeps a curve of `POINTS` points for each member.

    A point stands for `width` rounds, which doubles as the run grows. So its size and its work are bounded.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._width = 1
        self._totals: dict[NodeId, Array] = {}  # (2, POINTS): sums and counts
        self._bookmarks: dict[Path, _Bookmark] = {}

    @cached_property
    def _column(self) -> int:
        """The column of the logs that is followed. It is found late, since a host may not have the plan at first."""
        return MSD if self._job.plan().has_truth else MSE

    def look(self, members: list[NodeId]) -> SiteCurves:
        """Read what these members have logged since the last look, and return the curves."""
        for member in members:
            for boot in files.boots(self._job.member(member)):
                log = boot / files.ROUNDS
                if lines := self._new_lines(log):
                    self._add(member, files.read_rounds(lines, files.header_of(log)))
        with np.errstate(invalid="ignore"):
            means = {str(member): (sums / counts).tolist() for member, (sums, counts) in self._totals.items()}
        return SiteCurves(width=self._width, means=means)

    def _new_lines(self, path: Path) -> bytes:
        """Return the whole lines that a log has gained, or a sample of them if they are many."""
        try:
            found = path.stat()
            bookmark = self._bookmarks.get(path)
            start = bookmark.offset if bookmark and bookmark.inode == found.st_ino else 0
            if found.st_size <= start:
                return b""
            with path.open("rb") as file:
                pieces = _read_pieces(file, start, found.st_size)
        except FileNotFoundError:
            return b""
        unfinished_line = pieces[-1].rpartition(b"\n")[2]
        self._bookmarks[path] = _Bookmark(found.st_ino, found.st_size - len(unfinished_line))
        return b"".join(piece[: piece.rfind(b"\n") + 1] for piece in pieces)

    def _add(self, member: NodeId, rows: Array) -> None:
        rows = rows[np.isfinite(rows[:, self._column])]
        self._totals.setdefault(member, np.zeros((2, POINTS)))
        while rows[:, ROUND].max(initial=0) >= POINTS * self._width:
            self._width *= 2
            self._totals = {each: halved(totals) for each, totals in self._totals.items()}
        points = rows[:, ROUND].astype(int) // self._width
        sums = np.bincount(points, weights=rows[:, self._column], minlength=POINTS)
        counts = np.bincount(points, minlength=POINTS)
        self._totals[member] += [sums, counts]


def _read_pieces(file: BinaryIO, start: int, end: int) -> list[bytes]:
    """Return a stretch of a log as one piece, or as evenly spaced pieces if it is long. Each begins with a line."""
    if end - start <= PIECES * PIECE_BYTES:
        file.seek(start)
        return [file.read(end - start)]
    pieces = []
    for offset in np.linspace(start, end - PIECE_BYTES, PIECES):
        file.seek(int(offset))
        _, _, from_next_line = file.read(PIECE_BYTES).partition(b"\n")
        pieces.append(from_next_line)
    return pieces


def halved(totals: Array) -> Array:
    """Return the totals at twice the width: pairs of points are added up along the last axis, and zeros follow."""
    pairs = totals[..., ::2] + totals[..., 1::2]
    return np.concatenate([pairs, np.zeros_like(pairs)], axis=-1)
