"""Filling, forecasting and checking recorded sensors."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.tools import Finding, lmsnet

BEIJING = Path(__file__).parents[2] / "shared" / "data" / "beijing"


def forecasts() -> Iterator[Finding]:
    if not BEIJING.is_dir():
        print(f"forecasts is skipped, since the Beijing recordings are not in {BEIJING}")
        return
    runs = [lmsnet("forecast", BEIJING, "--target", "PM2.5", "--horizon", "1,6,24", report=True) for _ in range(3)]
    detail = f"{median(run.cpu_s for run in runs):.1f} s of CPU, {max(run.peak_mb for run in runs):.0f} MB"
    seconds = median(run.wall_s for run in runs)
    yield Finding("forecast on twelve Beijing files, with the report: seconds", seconds, detail, at_most=15)
