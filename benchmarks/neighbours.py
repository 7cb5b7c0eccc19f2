"""Real processes: what the guard costs, and what a slow neighbour does under each schedule."""

import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress

from benchmarks.tools import BIN, RING, Finding, lmsnet, scratch, timed

RATE_HZ, ROUNDS, STRAGGLER = 200, 2000, 3
SIX = f"[run]\nrounds = {ROUNDS}\nrate_hz = {RATE_HZ}\nscore_nodes = [0, 1, 2, 4, 5]\n[network]\nnodes = 6\n"
SLOW_LINKS = '[[fault]]\nkind = "delay"\nms = 20\njitter_ms = 10\nlinks = [[3, 2], [3, 4]]\n'


def guard() -> Iterator[Finding]:
    def cpu_us(name: str, is_on: str) -> float:
        """Per node and round. Eight nodes keep all cores busy."""
        rate = lmsnet("run", *RING, rounds=4000, filter=name, guard=is_on).method()["rounds_per_s"]
        return 1e6 * min(os.cpu_count() or 1, 8) / 8 / rate

    for name in ("lms", "moment-rls"):
        pairs = [(cpu_us(name, "true"), cpu_us(name, "false")) for _ in range(3)]
        yield Finding.of_pairs(
            f"a round of {name} with the guard, over without", pairs, "{:.0f} and {:.0f} us", at_most=2
        )


def _pace_and_level(schedule: str, faults: str = "", is_starved: bool = False) -> tuple[float, float]:
    """Of the five other nodes. A starved one is stopped for 0.95 s in every second."""
    with scratch() as folder:
        (folder / "six.toml").write_text(f'{SIX}[[method]]\nschedule = "{schedule}"\nmu = 0.02\n{faults}')

        def command(*words: str) -> str:
            return timed(BIN / "lmsnet", *words, folder=folder).output

        command("run", "six.toml", "--detach", "--out", "run", "--no-report")
        pid = json.loads(command("status", "run", "--json"))["nodes"][str(STRAGGLER)]["pid"]
        for _ in range(ROUNDS // RATE_HZ):
            for number, seconds in ((signal.SIGSTOP, 0.95), (signal.SIGCONT, 0.05)):
                with suppress(ProcessLookupError):
                    os.kill(pid, number if is_starved else 0)
                time.sleep(seconds)
        method = json.loads(command("stop", "run", "--json"))["methods"]["atc"]
    return method["rounds_per_s"], method["steady_msd_db"] or method["unsteady_msd_db"]


def stragglers() -> Iterator[Finding]:
    _, undisturbed_db = _pace_and_level("async")
    for name, how in (("a starved node", {"is_starved": True}), ("a node behind 20 ms", {"faults": SLOW_LINKS})):
        (pace, level_db), (locked_pace, _) = (_pace_and_level(schedule, **how) for schedule in ("async", "lockstep"))
        detail = f"{pace:.0f} rounds/s; {locked_pace:.0f} in lock-step"
        yield Finding(f"async with {name}: pace over rate_hz", pace / RATE_HZ, detail, at_least=0.95)
        yield Finding(f"async with {name}: dB lost", level_db - undisturbed_db, f"{level_db:.1f} dB", at_most=3)
