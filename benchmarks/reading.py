"""Reading logger files."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tools import BIN, Finding, scratch, timed

ROWS = 1_000_000
# Each prints its CPU seconds, without those of its imports.
TIMED = "import time, {}; began = time.process_time(); {}; print(time.process_time() - began)"
OURS = TIMED.format(
    "pathlib, lmsnet.data.files as r",
    "r.read_recording(r.Data('log.csv', time='time', sensor={sensor!r}, target='temp'), pathlib.Path())",
)
PANDAS = TIMED.format("pandas as pd", "pd.to_datetime(pd.read_csv('log.csv')['time'], format={spelling!r})")
SHAPES = {
    "one sensor": (1, "%Y-%m-%d %H:%M:%S"),
    "20 sensors": (20, "%Y-%m-%dT%H:%M:%SZ"),
    "day first": (1, "%d.%m.%Y %H:%M"),
}


def _write(folder: Path, rows: int, sensors: int, spelling: str, columns: list[str]) -> None:
    times = pd.date_range("2020-01-01", periods=rows // sensors, freq="min").strftime(spelling).repeat(sensors)
    ids = {"station": np.tile([f"s{k}" for k in range(sensors)], rows // sensors)} if sensors > 1 else {}
    readings = (20 + np.random.default_rng(rows).standard_normal((len(columns), rows))).round(2)
    frame = pd.DataFrame({"time": times, **ids, **dict(zip(columns, readings, strict=True))})
    frame.to_csv(folder / "log.csv", index=False)


def _init(folder: Path, *words: str) -> tuple[float, float]:
    """CPU seconds and peak MB. A small process starts it, or the peak would include this process's size at the fork."""
    (folder / "experiment.toml").unlink(missing_ok=True)
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    run = timed(sys.executable, "-c", script, BIN / "lmsnet", "init", "log.csv", *words, folder=folder)
    return run.cpu_s, int(run.output) * 1024 / 1e6


def reading() -> Iterator[Finding]:
    for shape, (sensors, spelling) in SHAPES.items():
        scripts = OURS.format(sensor="station" if sensors > 1 else None), PANDAS.format(spelling=spelling)
        with scratch() as folder:
            _write(folder, ROWS, sensors, spelling, ["temp", "hum", "volts"])
            ours, theirs = zip(
                *([float(timed(sys.executable, "-c", s, folder=folder).output) for s in scripts] for _ in range(5)),
                strict=True,
            )
            cpu_s, peak_mb = _init(folder, "--target", "temp")
        pairs = list(zip(ours, theirs, strict=True))
        yield Finding.of_pairs(f"a million rows, {shape}: CPU over pandas'", pairs, "{:.2f} and {:.2f} s", at_most=2)
        yield Finding("init on them, peak MB", peak_mb, f"{cpu_s:.1f} s of CPU", at_most=300)
    seconds = []
    for columns in (100, 1000):
        with scratch() as folder:
            _write(folder, 5000, 1, SHAPES["one sensor"][1], [f"s{k}" for k in range(columns)])
            seconds.append(_init(folder)[0])
    detail = f"{seconds[1]:.1f} and {seconds[0]:.1f} s"
    yield Finding("init on 1,000 columns over 100", seconds[1] / seconds[0], detail, at_most=12)
