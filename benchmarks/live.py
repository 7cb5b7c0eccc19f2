"""What a reading costs a live node that has eight neighbours."""

import json
import math
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.tools import BIN, Finding
from lmsnet_node.forecasting.daily import TimeOfDay
from lmsnet_node.forecasting.forecaster import Forecaster

NODES = 9
WARM_UP_STEPS = 300  # after which the model is fitted only at every eighth step
MEASURED_STEPS = 1000


def cpu_s(pid: int) -> float:
    """Return the CPU time of all of a process's threads."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def _feed(nodes: list[subprocess.Popen], steps: range) -> None:
    for step in steps:
        for node in nodes:
            temperature = 20 + 4 * math.sin(step * math.tau / 24) + random.gauss(0, 0.3)
            node.stdin.write(json.dumps({"ts": 3600 * (480_000 + step), "temp": round(temperature, 2)}) + "\n")
            node.stdin.flush()
        for node in nodes:
            node.stdout.readline()


def live() -> Iterator[Finding]:
    """Feed nine processes in step, linked all to all. The time is that of a whole process, with its sockets."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        with ExitStack() as servers:
            ports = [
                servers.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(NODES)
            ]
        nodes = []
        for own in range(NODES):
            peers = ",".join(f"{other}=:{ports[other]}" for other in range(NODES) if other != own)
            command = [BIN / "node", "start", f"--id={own}", f"--listen=127.0.0.1:{ports[own]}", f"--peers={peers}"]
            command += ["--data=-", "--target=temp", "--horizon=1,6,24", "--predictions"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            nodes.append(stack.enter_context(subprocess.Popen(command, cwd=folder, text=True, **pipes)))
        _feed(nodes, range(WARM_UP_STEPS))
        before_s = sum(cpu_s(node.pid) for node in nodes)
        _feed(nodes, range(WARM_UP_STEPS, WARM_UP_STEPS + MEASURED_STEPS))
        spent_s = sum(cpu_s(node.pid) for node in nodes) - before_s
    per_reading_ms = 1000 * spent_s / (NODES * MEASURED_STEPS)
    yield Finding("a live node with eight neighbours, ms of CPU a reading", per_reading_ms, "", at_most=1.5)
    yield Finding("its forecaster alone, ms of CPU a reading", _forecaster_ms(), "", at_most=1.5)


def _forecaster_ms() -> float:
    forecaster = Forecaster(1, NODES, [1, 6, 24], shows_all=True)
    readings = np.random.default_rng(0).normal(size=(MEASURED_STEPS, 1, NODES)).cumsum(axis=0)
    nobody = np.zeros((1, NODES), bool)
    began_s = time.process_time()
    with np.errstate(all="ignore"):
        for step, row in enumerate(readings):
            forecaster.begin(TimeOfDay(3600 * step, 3600), wild=np.array([np.nan]))
            forecaster.look(row)
            forecaster.end(row, is_accused=nobody)
    return 1000 * (time.process_time() - began_s) / MEASURED_STEPS
