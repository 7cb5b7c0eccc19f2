"""Filters, the simulator, and how time grows with the job."""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.tools import PEERS, PEERS_BIN, REPEATS, RING, Finding, lmsnet, scratch, timed

LIBRARIES = ("padasip", "pyroomacoustics", "pydaptivefiltering", "adafilt")
TRIALS, NODES, TAPS, ROUNDS = 1000, 20, 8, 1000


def filters() -> Iterator[Finding]:
    """The best of three turns each, taken in turn, so that a change in the machine's speed hits both alike."""
    best: dict[tuple[str, str], float] = defaultdict(float)
    for python, libraries in 3 * [(PEERS_BIN / "python", LIBRARIES), (sys.executable, ["lmsnet"])]:
        output = timed(python, PEERS / "filter_libraries.py", *libraries).output.splitlines()[-1]
        for library, rates in json.loads(output).items():
            for case, rate in rates.items():
                best[library, case] = max(best[library, case], rate)
    for case in rates:
        ours, (theirs, name) = best["lmsnet", case], max((best[name, case], name) for name in LIBRARIES)
        detail = f"{ours:,.0f} and {theirs:,.0f} samples/s ({name})"
        yield Finding(f"{case} taps over the fastest library", ours / theirs, detail, 2)


def _plain_recursion() -> float:
    """The CPU seconds of ATC in a few lines of numpy, with the same draws and the same learning curve."""
    draw, truth = np.random.default_rng(1).standard_normal, np.full(TAPS, TAPS**-0.5)
    combination = sum(np.roll(np.eye(NODES), shift, axis=1) for shift in (-1, 0, 1)) / 3
    w, msd, began = np.zeros((TRIALS, NODES, TAPS)), np.empty(ROUNDS), time.process_time()
    for index in range(ROUNDS):
        u = draw(w.shape)
        e = u @ truth + 0.1 * draw(w.shape[:2]) - np.einsum("tkm,tkm->tk", u, w)
        w = combination @ (w + 0.01 * e[..., None] * u)
        msd[index] = ((w - truth) ** 2).sum() / TRIALS / NODES
    assert msd[-1] < 1e-3
    return time.process_time() - began


def monte_carlo() -> Iterator[Finding]:
    """The whole command as typed. It is one batch, so one process holds all its CPU time and memory."""
    size = {"nodes": NODES, "taps": TAPS, "rounds": ROUNDS}
    runs = [(lmsnet("simulate", *RING, **size, trials=TRIALS), _plain_recursion()) for _ in range(REPEATS)]
    assert all(run.cpu_s > 0.9 * run.wall_s for run, _ in runs), "work was done by processes that are not counted"
    pairs = [(run.cpu_s, plain) for run, plain in runs]
    yield Finding.of_pairs("1,000 simulated trials, CPU over plain numpy's", pairs, "{:.1f} and {:.1f} s", at_most=1.5)
    larger = lmsnet("simulate", *RING, "--workers", 1, **size, trials=4 * TRIALS).peak_mb
    yield Finding("their peak memory, MB", runs[0][0].peak_mb, f"{larger:.0f} MB for 4,000 trials", at_most=500)


def _write_loggers(folder: Path, rows: int) -> Path:
    stamps = np.datetime64("2020-01-01T00:00") + np.arange(rows) * np.timedelta64(10, "m")
    for sensor in range(2):
        level = np.random.default_rng(sensor).standard_normal(rows).cumsum()
        lines = (f"{stamp},{value:.2f}\n" for stamp, value in zip(stamps, level, strict=True))
        (folder / f"{sensor}.csv").write_text("time,level\n" + "".join(lines))
    (folder / "loggers.toml").write_text('[data]\nfiles = "*.csv"\ntime = "time"\ntarget = "level"\n')
    return folder / "loggers.toml"


def growth() -> Iterator[Finding]:
    with scratch() as folder:
        short, long = (lmsnet("run", _write_loggers(folder, rows), report=True).wall_s for rows in (10_000, 100_000))
    yield Finding("time for 100,000 rows over 10,000", long / short, f"{long:.1f} and {short:.1f} s", at_most=12)
    short, long = (lmsnet("run", *RING, report=True, rounds=rounds).wall_s for rounds in (10_000, 100_000))
    yield Finding("time for 100,000 rounds over 10,000", long / short, f"{long:.1f} and {short:.1f} s", at_most=12)
