"""Writes one boot of one member: its rounds, its events and its model."""

import json
import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import msgspec
import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import to_json
from lmsnet_node.filters import Filter
from lmsnet_node.member.events import Event, Snapshot
from lmsnet_node.metrics import as_rows, measure
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.runtime import files
from lmsnet_node.runtime.binned_sums import BITS, MISSED, MOST_BINS, MSE, ROUND, TIME, BinnedSums
from lmsnet_node.runtime.counters import write_counters
from lmsnet_node.settings import Plan

FLUSH_S = 0.25
IDLE_FLUSH_S = 5.0  # of a node whose rounds follow its readings
IDLE_AFTER_S = 5.0  # since its start
RAREST_SAVE_S = 240.0
RETRY_S = 5.0  # of saving, after the disk has refused something
MOST_UNWRITTEN = 256  # rows
LIMIT_BYTES_PER_BIN = 4000  # the digest gets one line for so much of the log limit
FEWEST_BINS = 4


class Unrecorded:
    """Measures a member's rounds, and keeps nothing. It also says how often that, and saving, are due."""

    boot_folder: Path | None = None
    trouble = ""  # why its files cannot be written

    def __init__(self, plan: Plan, now: float) -> None:
        self._plan = plan
        self._started_at = now

    def flush_every_s(self, now: float) -> float:
        is_idle = self._plan.goes_by_readings and now - self._started_at > IDLE_AFTER_S
        return IDLE_FLUSH_S if is_idle else FLUSH_S

    def save_every_s(self, now: float) -> float:
        """Return the time between two saves. It grows with the age of an endless node, to spare the disk."""
        age_s = now - self._started_at if self._plan.run.rounds is None else 0
        return max(self._plan.save_every_s, min(3 * age_s, RAREST_SAVE_S))

    def rounds(self, rounds: Sequence[RoundDone], filter_: Filter) -> Array:
        """Measure and log these rounds. Return their rows, in the order of `files.COLUMNS`."""
        rows = as_rows(rounds, measure(rounds, filter_))
        rows[:, TIME] -= self._started_at
        self.log_rounds(rounds, rows)
        return rows

    def log_rounds(self, rounds: Sequence[RoundDone], rows: Array) -> None:
        """Log rounds that have been measured, and any history that is kept of them."""

    def event(self, event: Event) -> None:
        """Add an event to its log."""

    def ending(self, kind: str, round_: int, reason: str) -> None:
        """Log how the boot has ended. `kind` is one of `files.ENDINGS`."""

    def model(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        """Save the model, in place of the one that this boot saved before."""

    def counts(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        """Save the counts of what was refused and dropped, which otherwise go with the model."""

    def close(self) -> None:
        pass

    def discard(self) -> None:
        """Leave no trace of this boot."""
        self.close()
        if self.boot_folder:
            shutil.rmtree(self.boot_folder, ignore_errors=True)


class Recorder(Unrecorded):
    """Writes a boot's logs and its model, within the plan's log limit. Raises OSError if the disk refuses."""

    def __init__(self, folder: Path, plan: Plan, now: float, about: Mapping[str, object]) -> None:
        """Add a boot to a member's folder. `about` is saved with the model."""
        super().__init__(plan, now)
        self._about = about
        self._logs: dict[str, files.Log] = {}
        self._unwritten: list[Array] = []  # an idle node's rows wait for its model, since each write costs a page
        self._digest = ""  # the lines that will stand for the older part of the log of rounds, once that is removed
        self._boot = files.new_boot(folder)
        self.boot_folder = self._boot

        limit_bytes = (plan.run.log_limit_mb or 0) * 1e6  # 0 is no limit
        try:
            if limit_bytes and plan.run.rounds is None:
                # An endless node has half of its limit for this boot, and half for the earlier ones.
                (self._boot / files.ENDLESS).touch()
                self._open_logs(limit_bytes / 2)
                files.prune_boots(folder, limit_bytes / 2)
            else:
                self._open_logs(limit_bytes)
        except OSError:
            self.discard()
            raise

    def _open_logs(self, limit_bytes: float) -> None:
        """Share the limit among the logs, and open those that every boot has."""
        shares = _shares_of_limit(self._plan)
        self._limits = {name: share * limit_bytes for name, share in shares.items()}
        header = ",".join(files.WRITTEN_COLUMNS) + "\n"
        share_of_rounds = 0.95 - sum(shares.values())
        self._logs["rounds"] = files.Log(self._boot / files.ROUNDS, header, share_of_rounds * limit_bytes)
        self._log(Event.log)
        bins = min(max(int(limit_bytes / LIMIT_BYTES_PER_BIN), FEWEST_BINS), MOST_BINS)
        self._sums = BinnedSums(self._plan, most=bins) if limit_bytes else None

    def event(self, event: Event) -> None:
        self._write_event(event.log, event.name, vars(event))

    def ending(self, kind: str, round_: int, reason: str) -> None:
        self._write_rows()
        fields: dict[str, object] = {"round": round_}
        if reason:
            fields["reason"] = reason
        self._write_event(Event.log, kind, fields)

    def _log(self, name: str) -> files.Log:
        """Return the .jsonl log of this name, which is made when it is first needed."""
        if name not in self._logs:
            self._logs[name] = files.Log(self._boot / f"{name}.jsonl", "", self._limits[name])
        return self._logs[name]

    def _write_event(self, log: str, name: str, fields: Mapping[str, object]) -> None:
        record = {"event": name, "round": fields["round"], "time": round(time.time(), 3), **fields}
        if record.get("memory"):
            record["memory"] = to_json(record["memory"])
        self._log(log).append(json.dumps(record) + "\n")

    def log_rounds(self, rounds: Sequence[RoundDone], rows: Array) -> None:
        self._unwritten.append(rows)
        if not self._plan.goes_by_readings or sum(map(len, self._unwritten)) >= MOST_UNWRITTEN:
            self._write_rows()
        if every := self._plan.run.history:
            kept = (done for done in rounds if done.weights is not None and done.round % every == 0)
            self._log("history").append("".join(map(_as_history, kept)))

    def _write_rows(self) -> None:
        if not self._unwritten:
            return
        rows = np.concatenate(self._unwritten)
        self._unwritten = []
        self._logs["rounds"].append(_as_csv(rows), before_moving=self._write_digest)
        if self._sums:
            self._sums.add(rows)

    def _write_digest(self) -> None:
        """Write the digest for the older part of the log, which is about to go, and make the next one.

        Each digest is made when its part is closed, since the sums then cover exactly the rounds up to there.
        """
        assert self._sums
        if self._digest:
            header = ",".join((*files.COLUMNS, "rounds")) + "\n"
            files.write_whole(self._boot / files.DIGEST, header + self._digest)
        bins = self._sums.as_means().tolist()
        self._digest = _as_lines([(int(first_round), *means, int(length)) for first_round, *means, length in bins])

    def model(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        self._write_rows()
        files.write_whole(self._boot / files.MODEL, model_text(self._plan, snapshot, dropped, self._about))

    def counts(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        write_counters(self._boot, snapshot.memory, dropped)

    def close(self) -> None:
        for log in self._logs.values():
            log.close()


class LastingRecorder(Unrecorded):
    """Records while the disk lets it. A sensor's forecasts and alerts matter more than its logs."""

    def __init__(
        self, folder: Path, plan: Plan, now: float, about: Mapping[str, object], warn: Callable[[str], None]
    ) -> None:
        super().__init__(plan, now)
        self._folder = folder
        self._about = about
        self._warn = warn
        self._recorder: Recorder | None = None
        self._try(lambda recorder: None)  # which makes the boot's folder

    def _try(self, write: Callable[[Recorder], None]) -> bool:
        """Return whether the disk has taken what `write` writes."""
        try:
            if self._recorder is None:
                self._recorder = Recorder(self._folder, self._plan, self._started_at, self._about)
            self.boot_folder = self._recorder.boot_folder
            write(self._recorder)
        except OSError as error:
            if error.errno not in files.DISK_TROUBLES and not self.boot_folder:  # then `--out` is wrong
                raise
            if not self.trouble:
                self._warn(f"cannot write to {self._folder}: {error.strerror}; this node goes on without its logs")
            self.trouble = f"cannot write to {self._folder}: {error.strerror}"
            return False
        return True

    def save_every_s(self, now: float) -> float:
        return RETRY_S if self.trouble else super().save_every_s(now)

    def log_rounds(self, rounds: Sequence[RoundDone], rows: Array) -> None:
        self._try(lambda recorder: recorder.log_rounds(rounds, rows))

    def event(self, event: Event) -> None:
        self._try(lambda recorder: recorder.event(event))

    def ending(self, kind: str, round_: int, reason: str) -> None:
        self._try(lambda recorder: recorder.ending(kind, round_, reason))

    def model(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        if self._try(lambda recorder: recorder.model(snapshot, dropped)):
            self.trouble = ""

    def counts(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        self._try(lambda recorder: recorder.counts(snapshot, dropped))

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()


def model_text(plan: Plan, snapshot: Snapshot, dropped: Mapping[str, int], about: Mapping[str, object]) -> str:
    """Return the content of model.json, which `files.SavedModel` describes."""
    model = {
        "format": files.FORMAT,
        "round": snapshot.round,
        "weights": None if snapshot.weights is None else to_json(snapshot.weights),
        "dropped": dropped,
        **about,
        "inputs": plan.model.inputs,
        "method": asdict(plan.method),
        "settings": plan.agreement(),
        "memory": to_json(snapshot.memory),
    }
    return json.dumps(model)


def _shares_of_limit(plan: Plan) -> dict[str, float]:
    """Return the share of the log limit that each .jsonl log gets."""
    # Mail is logged for replay, and only by an asynchronous node, which never waits.
    logs_mail = plan.method.is_async and not plan.model.live
    shares = {"events": 0.1, "mail": 0.4} if logs_mail else {"events": 0.08, "waits": 0.02}
    if plan.run.history:
        shares["history"] = 0.2
    return shares


def _as_history(done: RoundDone) -> str:
    """Return a round's line of history.jsonl."""
    combination = None if done.combination is None else to_json(done.combination)
    return json.dumps({"round": done.round, "weights": to_json(done.weights), "combination": combination}) + "\n"


def _as_csv(rows: Array) -> str:
    """Return rows of `files.COLUMNS` as lines of rounds.csv, which has `files.WRITTEN_COLUMNS`."""
    counts = rows[:, :MSE].T.astype(int)
    times = rows[:, TIME:MISSED].T.round(4)
    errors = rows[:, MSE:].T
    columns = [counts[ROUND].tolist(), *times.tolist(), *counts[MISSED:].tolist(), *errors.tolist()]
    if (counts[BITS] != rows[:, BITS]).any():  # a protocol may declare a fraction
        columns[BITS] = rows[:, BITS].tolist()
    columns.append(columns.pop(BITS))
    return _as_lines(list(zip(*columns, strict=True)))


def _as_lines(rows: list[tuple[float, ...]]) -> str:
    """Return rows of numbers as lines of CSV, in which NaN is an empty cell.

    They go by way of JSON, which is several times faster than formatting each number.
    """
    if not rows:
        return ""
    table = msgspec.json.encode(rows).decode()
    return table[2:-2].replace("],[", "\n").replace("null", "") + "\n"
