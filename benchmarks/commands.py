"""The commands that take a finished run, against a few lines of pandas or numpy."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tools import BIN, RING, YARDSTICKS, Finding, scratch, settings, timed

ROWS, NODES, ROUNDS = 1_000_000, 8, 30_000
PLAIN_APPLY = """
import pandas as pd
rows = pd.read_csv("new.csv", parse_dates=["time"]).set_index("time").asfreq("min")
rows["prediction"] = 0.1 + sum(0.3 * rows.level.shift(lag) for lag in (1, 2, 3))
rows["error"] = rows.level - rows.prediction
rows.dropna().to_csv("plain.csv")
"""
PLAIN_REPORT = """
import glob, numpy as np, pandas as pd
from matplotlib.figure import Figure
logs = [pd.read_csv(path) for path in glob.glob("run/atc/*/*/rounds.csv")]
ax = Figure().subplots()
ax.plot(10 * np.log10(pd.concat(logs).groupby("round").msd.mean().rolling(100).mean()))
for kind in ("svg", "pdf"):
    ax.figure.savefig(f"plain.{kind}")
"""


def _levels(path: Path, rows: int) -> None:
    level = np.sin(np.arange(rows) / 50) + 0.1 * np.random.default_rng(rows).standard_normal(rows)
    times = pd.date_range("2020-01-01", periods=rows, freq="min")
    pd.DataFrame({"time": times, "level": level.round(3)}).to_csv(path, index=False)


def _over_plain(name: str, folder: Path, ours: list[object], plain: list[object]) -> Finding:
    pairs = [
        (timed(BIN / "lmsnet", *ours, folder=folder).cpu_s, timed(sys.executable, *plain, folder=folder).cpu_s)
        for _ in range(3)
    ]
    return Finding.of_pairs(name, pairs, "{:.1f} and {:.1f} s", at_most=2)


def commands() -> Iterator[Finding]:
    with scratch() as folder:
        _levels(folder / "old.csv", 2000)
        _levels(folder / "new.csv", ROWS)
        timed(BIN / "lmsnet", "init", "old.csv", "--target", "level", folder=folder)
        timed(BIN / "lmsnet", "simulate", "experiment.toml", "--out", "model", "--no-report", folder=folder)
        yield _over_plain(
            "apply on a million rows, CPU over pandas'", folder, ["apply", "model", "new.csv"], ["-c", PLAIN_APPLY]
        )
        size = settings(nodes=NODES, rounds=ROUNDS)
        timed(BIN / "lmsnet", "run", *RING, *size, "--out", "run", "--no-report", folder=folder)
        yield _over_plain("report, CPU over one figure by pandas", folder, ["report", "run"], ["-c", PLAIN_REPORT])
        if (plain := YARDSTICKS / "plain_numpy.py").exists():
            recursion = [plain, "atc", "lms", NODES, 10, ROUNDS, 1]
            yield _over_plain(
                "replay, CPU over the plain recursion's", folder, ["replay", "run", "--no-report"], recursion
            )
