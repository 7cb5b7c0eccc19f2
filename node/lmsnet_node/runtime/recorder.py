"""Writes one boot of one member: its rounds, its events and its model."""

import json
import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import to_json
from lmsnet_node.filters import Filter
from lmsnet_node.member.events import Event, Snapshot
from lmsnet_node.metrics import as_rows, measure
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.runtime import files
from lmsnet_node.runtime.binned_sums import BITS, MISSED, MSE, ROUND, STRETCHES, TIME, BinnedSums
from lmsnet_node.runtime.files import prune_boots
from lmsnet_node.settings import Plan

FLUSH_S, IDLE_FLUSH_S, IDLE_AFTER_S = 0.25, 5.0, 5.0
RAREST_SAVE_S = 240.0
RETRY_S = 5.0  # of saving, after the disk has refused something
MOST_UNWRITTEN = 256  # rows


class Unrecorded:
    """Measures a member's rounds, and keeps nothing. It also says how often that, and saving, are due."""

    boot_folder: Path | None = None
    trouble = ""  # why its files cannot be written

    def __init__(self, plan: Plan, now: float) -> None:
        self._plan, self._started_at = plan, now

    def flush_every_s(self, now: float) -> float:
        return IDLE_FLUSH_S if self._plan.goes_by_readings and now - self._started_at > IDLE_AFTER_S else FLUSH_S

    def save_every_s(self, now: float) -> float:
        """An endless node spares the disk more and more."""
        age_s = now - self._started_at if self._plan.run.rounds is None else 0
        return max(self._plan.save_every_s, min(3 * age_s, RAREST_SAVE_S))

    def rounds(self, rounds: Sequence[RoundDone], filter_: Filter) -> Array:
        """Returns the rows, in the order of `files.COLUMNS`."""
        rows = as_rows(rounds, measure(rounds, filter_))
        rows[:, TIME] -= self._started_at
        self.log_rounds(rounds, rows)
        return rows

    def log_rounds(self, rounds: Sequence[RoundDone], rows: Array) -> None:
        pass

    def event(self, event: Event) -> None:
        pass

    def ending(self, kind: str, round_: int, reason: str) -> None:
        pass

    def model(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        pass

    def counts(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        """What it refused and dropped, which otherwise goes with the model."""

    def close(self) -> None:
        pass

    def discard(self) -> None:
        """Leave no trace of this boot."""
        self.close()
        if self.boot_folder:
            shutil.rmtree(self.boot_folder, ignore_errors=True)


class Recorder(Unrecorded):
    def __init__(self, folder: Path, plan: Plan, now: float, about: dict[str, Any]) -> None:
        """Add a boot to a member's folder. `about` is saved with the model."""
        super().__init__(plan, now)
        self._logs: dict[str, files.Log] = {}
        self.boot_folder = files.new_boot(folder)
        try:
            self._open(self.boot_folder, plan, about)
            if plan.run.rounds is None and plan.run.log_limit_mb:
                prune_boots(folder, plan.run.log_limit_mb * 1e6 / 2)
        except OSError:
            self.discard()
            raise

    def _open(self, boot_folder: Path, plan: Plan, about: dict[str, Any]) -> None:
        self._model_path = boot_folder / files.MODEL
        self._about = about | {"inputs": plan.model.inputs, "method": asdict(plan.method), "settings": plan.agreement()}
        limit = plan.run.log_limit_mb and plan.run.log_limit_mb * 1e6
        if limit and plan.run.rounds is None:
            limit /= 2  # the other half is for its earlier boots
            (boot_folder / files.ENDLESS).touch()
        self._unwritten: list[Array] = []  # an idle node's rows wait for its model, since each write costs a page
        # Shares of the limit. Mail is logged for replay, and only by a node that runs free, which never waits.
        shares = (
            {"events": 0.1, "mail": 0.4}
            if plan.method.is_async and not plan.model.live
            else {"events": 0.08, "waits": 0.02}
        )
        shares |= {"history": 0.2} if plan.run.history else {}
        self._history_every = plan.run.history
        self._limits = {name: limit and share * limit for name, share in shares.items()}
        header = ",".join(files.WRITTEN_COLUMNS) + "\n"
        share = 0.95 - sum(shares.values())
        self._rounds = self._logs["rounds"] = files.Log(boot_folder / files.ROUNDS, header, limit and share * limit)
        self._folder = boot_folder
        self._log(Event.log)
        self._tally = BinnedSums(plan, most=min(max(int(limit / 4000), 4), STRETCHES)) if limit else None
        self._digest_path, self._digest = boot_folder / files.DIGEST, ""

    def event(self, event: Event) -> None:
        self._note(event.log, event.name, **vars(event))

    def ending(self, kind: str, round_: int, reason: str) -> None:
        self._write_rows()
        self._note(Event.log, kind, round=round_, **{"reason": reason} if reason else {})

    def _log(self, name: str) -> files.Log:
        if name not in self._logs:
            self._logs[name] = files.Log(self._folder / f"{name}.jsonl", "", self._limits[name])
        return self._logs[name]

    def _note(self, log: str, name: str, **fields: Any) -> None:
        record = {"event": name, "round": fields["round"], "time": round(time.time(), 3), **fields}
        if record.get("memory"):
            record["memory"] = to_json(record["memory"])
        self._log(log).append(json.dumps(record) + "\n")

    def log_rounds(self, rounds: Sequence[RoundDone], rows: Array) -> None:
        self._unwritten.append(rows)
        if not self._plan.goes_by_readings or sum(map(len, self._unwritten)) >= MOST_UNWRITTEN:
            self._write_rows()
        if every := self._history_every:
            kept = (done for done in rounds if done.weights is not None and not done.round % every)
            self._log("history").append("".join(map(_as_history, kept)))

    def _write_rows(self) -> None:
        if self._unwritten:
            rows, self._unwritten = np.concatenate(self._unwritten), []
            self._rounds.append(_as_csv(rows), before_moving=self._write_digest)
            if self._tally:
                self._tally.add(rows)

    def _write_digest(self) -> None:
        """The older part of the log is about to go. What stands for it was made when that part was closed."""
        assert self._tally
        if self._digest:
            files.write_whole(self._digest_path, ",".join((*files.COLUMNS, "rounds")) + "\n" + self._digest)
        self._digest = _as_lines([(int(row[0]), *row[1:-1], int(row[-1])) for row in self._tally.as_means().tolist()])

    def model(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        self._write_rows()
        model = {
            "format": files.FORMAT,
            "round": snapshot.round,
            "weights": None if snapshot.weights is None else to_json(snapshot.weights),
            "dropped": dropped,
            **self._about,
            "memory": to_json(snapshot.memory),
        }
        files.write_whole(self._model_path, json.dumps(model))

    def counts(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        learner = snapshot.memory.get("learner", snapshot.memory)
        kept = {name: learner[name] for name in ("refused_rows", "skipped_rounds") if name in learner}
        kept["gate"] = {"refused": learner.get("gate", {}).get("refused", {})}
        line = json.dumps({"dropped": dropped, "learner": to_json(kept)})
        files.write_whole(self._model_path.with_name(files.COUNTS), line + "\n")

    def close(self) -> None:
        for log in self._logs.values():
            log.close()


class LastingRecorder(Unrecorded):
    """Records while the disk lets it. A sensor's forecasts and alerts matter more than its logs."""

    def __init__(
        self, folder: Path, plan: Plan, now: float, about: dict[str, Any], warn: Callable[[str], None]
    ) -> None:
        super().__init__(plan, now)
        self._folder = folder
        self._about = about
        self._warn = warn
        self._recorder: Recorder | None = None
        self._try(lambda recorder: None)

    def _try(self, write: Callable[[Recorder], None]) -> bool:
        """Return whether the disk has taken what `write` writes."""
        try:
            self._recorder = self._recorder or Recorder(self._folder, self._plan, self._started_at, self._about)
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


def _as_history(done: RoundDone) -> str:
    given = None if done.combination is None else to_json(done.combination)
    return json.dumps({"round": done.round, "weights": to_json(done.weights), "combination": given}) + "\n"


def _as_csv(rows: Array) -> str:
    counts, times = rows[:, :MSE].T.astype(int), rows[:, TIME:MISSED].T.round(4)
    columns = [counts[ROUND].tolist(), *times.tolist(), *counts[MISSED:].tolist(), *rows[:, MSE:].T.tolist()]
    if (counts[BITS] != rows[:, BITS]).any():  # a protocol may declare a fraction
        columns[BITS] = rows[:, BITS].tolist()
    columns.append(columns.pop(BITS))
    return _as_lines(list(zip(*columns, strict=True)))


def _as_lines(rows: list[tuple[float, ...]]) -> str:
    """By way of JSON, which is several times faster than formatting each number. NaN becomes an empty cell."""
    table = msgspec.json.encode(rows).decode()
    return table[2:-2].replace("],[", "\n").replace("null", "") + "\n" if rows else ""
