"""What a gateway costs with 100 sensors and two quantities, behind a real mosquitto."""

import json
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.live import cpu_s
from benchmarks.tools import BIN, Finding, scratch

SENSORS = 100
QUANTITIES = ("temperature", "humidity")
WARM_UP_STEPS = 320  # after which the links are settled, and the models are fitted only at every eighth step
MEASURED_STEPS = 80
IDLE_S = 4.0  # less than it takes for sensors that were this quick to count as silent


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _until(condition: Callable[[], bool]) -> None:
    gives_up_at = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < gives_up_at, "the gateway does not answer"
        time.sleep(0.005)


def _readings(steps: int) -> np.ndarray:
    """Return (steps, sensors, quantities): a daily swing, weather that ten sensors share, and noise."""
    random = np.random.default_rng(0)
    daily = 4 * np.sin(np.arange(steps) * 2 * np.pi / 24)[:, None, None]
    weather = 0.3 * random.standard_normal((steps, SENSORS // 10, 2)).cumsum(axis=0).repeat(10, axis=1)
    return ([20, 60] + daily + weather + 0.1 * random.standard_normal((steps, SENSORS, 2))).round(2)


def _peak_mb(pid: int) -> float:
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def gateway() -> Iterator[Finding]:
    """Publish each step once the last is answered. The time is the whole process's, with its broker link and saving."""
    with scratch() as folder, ExitStack() as stack:

        def start(*command: object) -> subprocess.Popen:
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), stderr=log, cwd=folder))
            stack.callback(process.terminate)
            return process

        log = stack.enter_context((folder / "log").open("a"))
        port = _free_port()
        configuration = f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_type subscribe\nset_tcp_nodelay true\n"
        (folder / "mosquitto.conf").write_text(configuration)
        start(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", "mosquitto.conf")
        words = ["--mqtt", f"mqtt://127.0.0.1:{port}", "--topic", "farm/+", "--target", ",".join(QUANTITIES)]
        pid = start(BIN / "lmsnet", "gateway", *words, "--listen", _free_port()).pid
        _until(lambda: " 1 farm/+" in (folder / "log").read_text())

        answered: list[bool] = []
        client = Client(CallbackAPIVersion.VERSION2)
        client.on_message = lambda _client, _data, message: answered.append(True)
        client.connect("127.0.0.1", port)
        client.subscribe("lmsnet/#")
        client.loop_start()
        stack.callback(client.disconnect)
        readings = _readings(WARM_UP_STEPS + MEASURED_STEPS)
        per_step = SENSORS * len(QUANTITIES)

        def cpu_ms_per_reading(steps: range) -> float:
            began_s = cpu_s(pid)
            for step in steps:
                for sensor, values in enumerate(readings[step].tolist()):
                    message = {"ts": 3600 * (480_000 + step), **dict(zip(QUANTITIES, values, strict=True))}
                    client.publish(f"farm/sensor{sensor}", json.dumps(message))
                _until(lambda lines=per_step * (step + 1): len(answered) >= lines)
            return 1000 * (cpu_s(pid) - began_s) / (len(steps) * per_step)

        young_ms = cpu_ms_per_reading(range(WARM_UP_STEPS))
        settled_ms = cpu_ms_per_reading(range(WARM_UP_STEPS, len(readings)))
        began_s = cpu_s(pid)
        time.sleep(IDLE_S)
        idle_percent = 100 * (cpu_s(pid) - began_s) / IDLE_S
        model_kb = np.mean([path.stat().st_size for path in folder.rglob("model.json")]) / 1000

        detail = f"{young_ms:.2f} in the first {WARM_UP_STEPS} steps"
        yield Finding("gateway, 100 sensors of 2 quantities: CPU ms per reading", settled_ms, detail, at_most=1.5)
        yield Finding("that gateway: peak MB", _peak_mb(pid), f"a model is {model_kb:.0f} kB on disk", at_most=200)
        yield Finding("that gateway: % of a core between readings", idle_percent, "with saving", at_most=2)
