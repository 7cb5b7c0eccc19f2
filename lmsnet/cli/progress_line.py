"""What a member that was started by hand shows while it runs."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from lmsnet.basics.text import counted, leaving_out
from lmsnet.cli.terminal import CLEAR_LINE, has_lost_output, say
from lmsnet.results.summary_types import Levels, NodeSummary
from lmsnet.sensor.event_logger import EventLogger, names_of
from lmsnet.sensor.node import StandaloneNode
from lmsnet_node.arrays import Array, power
from lmsnet_node.divergence import ENDED_UNSTABLE, ends_unstable
from lmsnet_node.graph import COORDINATOR, label
from lmsnet_node.member.events import (
    Event,
    Waited,
)
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.runtime import binned_sums, files
from lmsnet_node.runtime.process import Ending

FIRST_LINE_S, RAREST_LINE_S = 0.5, 3600.0
POWER_ROUNDS = 1000


class ProgressLine(EventLogger):
    def __init__(self, standalone: StandaloneNode) -> None:
        super().__init__(standalone.plan, standalone.id, standalone.wiring, say, lambda text: say(f"warning: {text}"))
        self._standalone, self._live, self._tally = standalone, standalone.live, binned_sums.BinnedSums(standalone.plan)
        self._waited: Waited | None = None
        self._waited_at = 0.0
        self._recent: Any = 0.0
        self._levels: list[float | None] = [None] * 3
        self._started_at, self._line_at = time.monotonic(), 0.0
        self._refused_rows = 0
        self._target_powers: list[float] = []  # of the first rounds

    def saw_event(self, event: Event) -> None:
        super().saw_event(event)
        if isinstance(event, Waited):
            self._waited, self._waited_at = event, time.monotonic()

    def saw_rounds(self, rounds: Sequence[RoundDone], rows: Array) -> None:
        self._tally.add(rows)
        first = rounds[: POWER_ROUNDS - len(self._target_powers)] if self._plan.signal else ()
        self._target_powers += [power(done.samples.d).mean() for done in first if len(done.samples.d)]
        self._refused_rows += sum(
            int(done.samples.refused.sum()) for done in rounds if done.samples.refused is not None
        )
        super().saw_rounds(rounds, rows)
        self._recent = self._recent + binned_sums.sums(rows)
        if (now := time.monotonic()) < self._line_at:
            return
        levels = zip(binned_sums.levels(self._recent), self._levels, strict=True)
        self._levels, self._recent = [old if new is None else new for new, old in levels], 0.0
        errors = [
            f"{name} {db:.1f} dB"
            for name, db in zip(("MSE", "", "MSD"), self._levels, strict=True)
            if name and db is not None
        ]
        line = "  ".join([f"round {rounds[-1].round + 1:,}", *errors, f"neighbours {names_of(self._alive) or 'none'}"])
        if barred := sorted(self._barred.intersection(self._alive)):
            line += f"  barred {names_of(barred)}"
        if (waited := self._waited) and now - self._waited_at < 2 * waited.span_s:
            peer = max(waited.seconds, key=lambda k: waited.seconds[k])
            line += f"  waiting {min(waited.seconds[peer] / waited.span_s, 1):.0%} of the time for {names_of([peer])}"
        if sys.stderr.isatty():
            self._line_at = now + 0.2
            with suppress(OSError):
                room = os.get_terminal_size(2).columns - 1 or None
                print(CLEAR_LINE + line[:room], end="", file=sys.stderr, flush=True)
        else:
            # A log gets a line ever more rarely, since the node may run for months.
            self._line_at = now + min(max((now - self._started_at) / 10, FIRST_LINE_S), RAREST_LINE_S)
            say(line)

    def has_had_enough(self) -> bool:
        """The pipeline has ended at one side or the other. With --rounds, a node stays on as a relay."""
        return has_lost_output() or bool(self._live and self._live.has_ended and not self._plan.run.rounds)

    def judged(self, ending: Ending) -> Ending:
        steady_db, data = self._tally.steady_levels()[0], fmean(self._target_powers or [0.0])
        if ending.kind in ("finished", "stopped") and ends_unstable(self._plan, steady_db, data):
            return Ending("diverged", ending.round, ENDED_UNSTABLE)
        return ending

    def entry(self, ending: Ending, folder: Path) -> NodeSummary:
        """This member's entry of a summary."""
        is_sound = ending.kind in ("finished", "stopped")
        model = files.last_model(folder) if is_sound and self._tally.rounds else None
        counts = (files.last_counts(folder) if is_sound and self._tally.rounds else None) or {}
        barred = counts.get("learner", {}).get("gate", {}).get("refused", {})
        has_read_all = ending.kind == "stopped" and self._live and self._live.has_ended
        setup, boots = self._standalone.setup, files.boots(folder)
        sensor = setup.recording and setup.recording.names[setup.sensor]
        return {
            "name": "coordinator" if self._member == COORDINATOR else sensor or str(self._member),
            "status": "finished" if has_read_all else ending.kind,
            "boots": int(boots[-1].name) if boots else 0,
            "rounds": self._tally.rounds,
            "missed": self._tally.missed,
            "refused_rows": self._refused_rows,
            "refused_messages": sum(barred.values()),
            "barred": barred,
            "longest_stall_s": round(float(self._tally.longest_stall_s), 4),
            **cast(Levels, {name: value if is_sound else None for name, value in self._tally.figures().items()}),
            "left_out": self._standalone.coverage.notable_share,
            "weights": model and model["weights"],
            "dropped": counts.get("dropped", {}),
            "undelivered": self._standalone.outputs.undelivered,
        }

    def farewell(self, entry: Mapping[str, Any], folder: Path) -> str:
        levels = [
            f", steady {m.upper()} {db:.2f} dB" for m in ("mse", "msd") if (db := entry[f"steady_{m}_db"]) is not None
        ]
        ending = f"{entry['status']} after {entry['rounds']:,} rounds"
        if self._refused_rows:
            ending += f", with {counted(self._refused_rows, 'row')} refused"
        if entry["refused_messages"]:
            senders = names_of(sorted(map(int, entry["barred"])))
            ending += f", with {counted(entry['refused_messages'], 'message')} refused from {senders}"
        if trend := self._tally.trend():
            ending += f", {trend}"
        ending += "".join(levels) + leaving_out(entry["left_out"])
        return f"{label(self._member)} {ending}; its files are in {folder}"
