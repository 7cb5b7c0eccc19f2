"""Writes one boot of one member: its rounds, its events and its model."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from lmsnet_node.arrays import Array
from lmsnet_node.filters import Filter
from lmsnet_node.member.events import Event, Snapshot
from lmsnet_node.memory import to_json
from lmsnet_node.metrics import as_rows, measure
from lmsnet_node.protocols.participant import RoundDone
from lmsnet_node.runtime import files
from lmsnet_node.runtime.tally import BYTES, MISSED, MSE, ROUND, STRETCHES, TIME, Tally
from lmsnet_node.settings import Plan


class Recorder:
    def __init__(self, boot_folder: Path, plan: Plan, now: float) -> None:
        self._model_path, self._started_at = boot_folder / files.MODEL, now
        self.save_every_s = plan.save_every_s
        self._about = {"inputs": plan.model.inputs, "method": asdict(plan.method), "settings": plan.agreement()}
        limit = plan.run.log_limit_mb and plan.run.log_limit_mb * 1e6
        # Shares of the limit. Only a node that runs free logs its mail, and only one that does not ever waits.
        shares = {"events": 0.1, "mail": 0.4} if plan.method.runs_free else {"events": 0.08, "waits": 0.02}
        shares |= {"history": 0.2} if plan.run.history else {}
        self._history_every = plan.run.history
        self._limits = {name: limit and share * limit for name, share in shares.items()}
        header, share = ",".join(files.COLUMNS) + "\n", 0.95 - sum(shares.values())
        self._rounds = files.Log(boot_folder / files.ROUNDS, header, limit and share * limit)
        self._folder = boot_folder
        self._logs: dict[str, files.Log] = {}
        self._log(Event.log)
        self._tally = Tally(plan, most=min(max(int(limit / 4000), 4), STRETCHES)) if limit else None
        self._digest_path, self._digest = boot_folder / files.DIGEST, ""

    def event(self, event: Event) -> None:
        self._note(event.log, event.name, **vars(event))

    def ending(self, kind: str, round_: int, reason: str) -> None:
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

    def rounds(self, rounds: Sequence[RoundDone], filter_: Filter) -> Array:
        """Returns the rows, in the order of `files.COLUMNS`."""
        rows = as_rows(rounds, measure(rounds, filter_))
        rows[:, TIME] -= self._started_at
        self._rounds.append(_as_csv(rows), before_moving=self._write_digest)
        if self._tally:
            self._tally.add(rows)
        if every := self._history_every:
            kept = (done for done in rounds if done.weights is not None and not done.round % every)
            self._log("history").append("".join(map(_as_history, kept)))
        return rows

    def _write_digest(self) -> None:
        """The older part of the log is about to go. What stands for it was made when that part was closed."""
        assert self._tally
        if self._digest:
            files.write_whole(self._digest_path, ",".join((*files.COLUMNS, "rounds")) + "\n" + self._digest)
        self._digest = _as_lines([(int(row[0]), *row[1:-1], int(row[-1])) for row in self._tally.as_means().tolist()])

    def model(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        model = {
            "format": files.FORMAT,
            "round": snapshot.round,
            "weights": None if snapshot.weights is None else to_json(snapshot.weights),
            "dropped": dropped,
            **self._about,
            "memory": to_json(snapshot.memory),
        }
        files.write_whole(self._model_path, json.dumps(model))

    def close(self) -> None:
        for log in (self._rounds, *self._logs.values()):
            log.close()


def _as_history(done: RoundDone) -> str:
    given = None if done.combination is None else to_json(done.combination)
    return json.dumps({"round": done.round, "weights": to_json(done.weights), "combination": given}) + "\n"


def _as_csv(rows: Array) -> str:
    counts, times = rows[:, :MSE].T.astype(int), rows[:, TIME:MISSED].T.round(4)
    columns = [counts[ROUND].tolist(), *times.tolist(), *counts[MISSED:].tolist(), *rows[:, MSE:].T.tolist()]
    if (counts[BYTES] != rows[:, BYTES]).any():  # a protocol may count single bits
        columns[BYTES] = rows[:, BYTES].tolist()
    return _as_lines(list(zip(*columns, strict=True)))


def _as_lines(rows: list[tuple[float, ...]]) -> str:
    """By way of JSON, which is several times faster than formatting each number. NaN becomes an empty cell."""
    table = msgspec.json.encode(rows).decode()
    return table[2:-2].replace("],[", "\n").replace("null", "") + "\n" if rows else ""
