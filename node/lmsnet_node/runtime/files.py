"""Where a member's files are, how they are written so that a kill spoils nothing, and when they are removed."""

import errno
import io
import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.round.send import payload_bits
from lmsnet_node.runtime import files

FORMAT = 1  # of run folders, summaries and models
ROUNDS, EVENTS, MODEL, STDERR = "rounds.csv", "events.jsonl", "model.json", "stderr.log"
COUNTS = "counts.json"  # of a boot whose last model was not saved
MAIL, WAITS, HISTORY = "mail.jsonl", "waits.jsonl", "history.jsonl"
PREDICTIONS = "predictions.jsonl"  # where a deployed node keeps its output, beside its boots
ENDLESS = "endless"  # marks a boot that may be removed to make room for later ones
DIGEST = "rounds.digest.csv"  # stands for the rounds that a log limit has removed
COLUMNS = ("round", "time_s", "wait_s", "missed", "messages", "bytes", "bits", "samples", "mse", "emse", "msd")
# In the file, `bits` comes last, so that the others are where they were in the logs of release 0.1.0, which lack it.
WRITTEN_COLUMNS = (*(name for name in COLUMNS if name != "bits"), "bits")
ENDINGS = ("finished", "stopped", "diverged", "crashed", "refused")

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
DISK_TROUBLES = (*DISK_FULL, errno.EROFS, errno.EIO)  # a worn memory card turns read-only

MODEL_KEYS = {"round", "weights", "dropped", "settings", "memory"}
CELL = rb",(?:-?\d+(?:\.\d*)?(?:e[+-]?\d+)?)?"

Record = dict[str, Any]
MOST_BOOTS = 20


def member_folder(parent: Path, member: NodeId) -> Path:
    return parent / ("coordinator" if member == COORDINATOR else f"node-{member}")


def boots(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted((path for path in folder.glob("*/") if path.name.isdecimal()), key=lambda p: int(p.name))


def new_boot(folder: Path) -> Path:
    earlier = boots(folder)
    path = folder / f"{int(earlier[-1].name) + 1 if earlier else 1:03}"
    path.mkdir(parents=True)
    _sync_folder(folder)
    return path


def read_model(boot: Path) -> Record | None:
    """None if the boot saved none, or it is damaged."""
    model = _record((boot / MODEL).read_bytes()) if (boot / MODEL).exists() else None
    return model if model and model.keys() >= MODEL_KEYS else None


def last_model(folder: Path, tell_damage: Callable[[str], None] = lambda text: None) -> Record | None:
    """The last one that is whole."""
    for boot in reversed(boots(folder)):
        if model := read_model(boot):
            return model
        if (boot / MODEL).exists():
            tell_damage(f"{boot / MODEL} is damaged, and is passed over")
    return None


def write_whole(
    path: Path, content: str | bytes | Callable[[BinaryIO], None], sync: bool = True, mode: int = 0o666
) -> None:
    """Readers see the old file or the new one, never a part. `content` may be a function that writes it."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary.unlink(missing_ok=True)  # a link of that name must not be followed
        with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
            if callable(content):
                content(file)
            else:
                file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        temporary.replace(path)
        if sync and os.name == "posix":
            _sync_folder(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """A new name survives a power cut only once its folder is on the disk too."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # which some network file systems cannot do
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def whole_lines(path: Path, last_bytes: int | None = None) -> bytes:
    """A log without its torn last line; optionally only its end."""
    try:
        with path.open("rb") as file:
            start = max(0, path.stat().st_size - last_bytes) if last_bytes else 0
            file.seek(start)
            content = file.read()
    except FileNotFoundError:
        return b""
    return content[content.find(b"\n") + 1 if start else 0 : content.rfind(b"\n") + 1]


def read_records(path: Path, last_bytes: int | None = None) -> list[Record]:
    return list(filter(None, map(_record, whole_lines(path, last_bytes).splitlines())))


def _record(text: bytes) -> Record | None:
    """None for what is damaged."""
    with suppress(ValueError, RecursionError):
        return record if isinstance(record := json.loads(text.strip(b"\0").decode()), dict) else None
    return None


def older_part(path: Path) -> Path:
    return path.with_stem(f"{path.stem}.old")


class Log:
    """An append-only file. With a limit, it is moved to NAME.old at half that size."""

    def __init__(self, path: Path, header: str = "", limit_bytes: float | None = None) -> None:
        self._path, self._header, self._limit_bytes = path, header, limit_bytes
        self._open()

    def _open(self) -> None:
        file = self._file = self._path.open("ab", buffering=0)
        try:
            self._write(self._header)
        except OSError:
            file.close()
            raise

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def append(self, lines: str, before_moving: Callable[[], None] = lambda: None) -> None:
        if self._limit_bytes and not self._file.closed and self.size + len(lines) > self._limit_bytes / 2:
            before_moving()
            self._path.replace(older_part(self._path))
            self._file.close()
        if self._file.closed:
            self._open()
        self._write(lines)

    def _write(self, text: str) -> None:
        content, written = text.encode(), 0
        try:
            while written < len(content):
                written += self._file.write(content[written:])
        except OSError as error:
            error.filename = str(self._path)
            if written and self._file.seekable():
                self._file.truncate(self._file.tell() - written)  # a later line must not follow half of this one
            raise

    def close(self) -> None:
        self._file.close()


def ends_mid_line(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        return file.read() not in (b"", b"\n")


def last_counts(folder: Path) -> Record | None:
    """Return what a member has dropped, and what its learner has refused, as `dropped` and `learner`."""
    if (found := boots(folder)) and (counts := read_records(found[-1] / COUNTS)):
        return counts[0]
    if model := last_model(folder):
        return {"dropped": model["dropped"], "learner": model["memory"].get("learner", model["memory"])}
    return None


def header_of(path: Path) -> list[str]:
    """Return the columns of a log of rounds. One that is damaged, or not yet written, is taken to have today's."""
    names: list[str] = []
    with suppress(FileNotFoundError), path.open("rb") as file:
        names = file.readline(200).decode(errors="replace").rstrip().split(",")
    return names if set(names) >= set(COLUMNS) - {"bits"} else list(WRITTEN_COLUMNS)


def read_rounds(text: bytes, header: list[str]) -> Array:
    """Return the whole lines of a log as rows of COLUMNS, followed by any further columns. An empty cell is NaN.

    A power cut can leave other lines, such as a run of NULs, and those are passed over.
    """
    lines = b"".join(re.findall(rb"^\d+(?:%s){%d}\n" % (CELL, len(header) - 1), text, re.M))
    filled = lines.replace(b",\n", b",nan\n").replace(b",,", b",nan,").replace(b",,", b",nan,")
    cells = np.loadtxt(io.BytesIO(filled), delimiter=",", ndmin=2) if lines else np.empty((0, len(header)))
    columns = dict(zip(header, cells.T, strict=True))
    if "bits" not in columns:
        columns["bits"] = payload_bits(columns["messages"], columns["bytes"])
    return np.column_stack([columns[name] for name in dict.fromkeys([*COLUMNS, *header])])


def last_rows(boot: Path, last_bytes: int) -> Array:
    return read_rounds(whole_lines(boot / ROUNDS, last_bytes), header_of(boot / ROUNDS))


def logged_rounds(boot: Path) -> int:
    """The round after the last one in its log."""
    rows = last_rows(boot, 2**14)
    return int(rows[-1, 0]) + 1 if len(rows) else 0


def prune_boots(folder: Path, limit_bytes: float) -> None:
    """Remove boots until the rest fit: first those that logged no round, and then the oldest.

    It spares the present boot, the last good model, and boots that had a set end.
    """
    boots = files.boots(folder)
    with_model = next((boot for boot in reversed(boots) if files.read_model(boot)), None)
    endless = [boot for boot in boots if (boot / files.ENDLESS).exists()]
    endless.sort(key=lambda boot: files.logged_rounds(boot) > 0)
    sizes = [sum(path.stat().st_size for path in boot.iterdir()) for boot in endless]
    total, count = sum(sizes), len(sizes)
    for boot, size in zip(endless, sizes, strict=True):
        if (total > limit_bytes or count > MOST_BOOTS) and boot not in (with_model, boots[-1]):
            shutil.rmtree(boot)
            total, count = total - size, count - 1
