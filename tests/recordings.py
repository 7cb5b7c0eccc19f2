"""Prediction tasks on real multi-sensor recordings, which are not part of the project."""

import lmsnet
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
