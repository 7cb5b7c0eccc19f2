"""Prediction tasks on real multi-sensor recordings, which are not part of the project."""

import numpy as np

import lmsnet
from lmsnet.experiment.resolved import resolve
from support import ROOT, need

BEIJING = {"files": "beijing/*.csv", "time": ["year", "month", "day", "hour"], "target": "PM2.5"}
WEATHER = ["TEMP", "PRES", "DEWP", "RAIN", "WSPM"]
TASKS = {
    "forecast": BEIJING | {"inputs": {"PM2.5": [1, 2]} | dict.fromkeys(["PM10", "NO2", "CO", *WEATHER], 1)},
    "soft": BEIJING | {"inputs": dict.fromkeys(["PM10", "SO2", "NO2", "CO", "O3", *WEATHER], 0)},
    "molene": {
        "files": "molene/*.txt",
        "time": "date",
        "target": "t",
        "missing": ["mq"],
        "inputs": {"t": [1, 2, 24], "u": 1, "ff": 1, "rr1": 1},
    },
    "telosb": {
        "files": "telosb/readings.csv",
        "sensor": "mote_id",
        "time": "reading",
        "target": "temperature",
        "inputs": {"temperature": [1, 2, 3], "humidity": [1, 2]},
    },
}


def folder():
    path = ROOT.parent / "shared" / "data"
    need(path.exists(), "the real recordings in ../shared/data")
    return path


def real_task(name, *methods, **tables):
    return lmsnet.Experiment(folder(), data=TASKS[name], method=methods, **tables)


def target_by_sensor(name):
    """Return a task's target as (steps, sensors), without the sensors that never read it."""
    readings = np.column_stack([columns[:, 0] for columns in resolve(real_task(name, {})).recording.columns])
    return readings[:, np.isfinite(readings).any(axis=0)]


def with_gaps(readings, lengths=(168, 24, 6, 1)):
    """Hide up to 4% of the readings in gaps of each length. Return the rest, and the length of each step's gap."""
    random = np.random.default_rng(0)
    steps, sensors = readings.shape
    gaps = np.zeros(readings.shape, int)
    for length in lengths:
        for _ in range(max(1, int(0.04 * readings.size / length))):
            start = random.integers(100, steps - length)
            sensor = random.integers(sensors)
            touches_another = gaps[start - 1 : start + length + 1, sensor].any()
            if not touches_another:
                gaps[start : start + length, sensor] = length
    return np.where(gaps > 0, np.nan, readings), gaps
