"""How time grows with the job."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.tools import RING, Finding, lmsnet, scratch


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
