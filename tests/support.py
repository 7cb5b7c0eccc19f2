"""Scenarios and helpers that several test files use."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import lmsnet
from lmsnet.experiment.resolved import resolve
from lmsnet_node import protocols

ROOT = Path(__file__).parent.parent

S8_EDGES = [[k, (k + 1) % 8] for k in range(8)] + [[0, 2], [0, 4], [1, 5]]
S8_NOISE = [0.01, 0.02, 0.05, 0.1, 0.01, 0.2, 0.03, 0.5]
W16 = [0.01, 0.02, -0.04, -0.08, 0.15, -0.3, 0.45, 0.6, 0.6, 0.45, -0.3, 0.15, -0.08, -0.04, 0.02, 0.01]
PROTOCOLS = list(protocols.PROTOCOLS)  # so that a new one is held to the contract
# The others are variants of diffusion, on the same schedule.
CLASSIC = ("alone", "atc", "cta", "incremental", "convex", "dlms", "dlms-bridge", "center")
COOPERATING = [name for name in PROTOCOLS if name != "alone"]


def cases(all_of_them, is_quick):
    """Parameters, of which the others are left to scripts/test --long."""
    listed = [case if isinstance(case, tuple) else (case,) for case in all_of_them]
    return [pytest.param(*case, marks=[] if is_quick(*case) else [pytest.mark.long]) for case in listed]


def need(condition, reason):
    """Skips on a machine that lacks something, but never in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")


def s8(*methods, signal=None, fault=(), **run):
    """Eight nodes with very unequal noise, on a ring with three shortcuts."""
    return lmsnet.Experiment(
        run={"rounds": 4000, "steady_from": None if "rounds" in run else 1500} | run,
        network={"edges": S8_EDGES},
        signal={"taps": 4, "noise_var": S8_NOISE} | (signal or {}),
        method=methods,
        fault=fault,
    )


def s8_adjacency():
    adjacency = np.zeros((8, 8))
    for a, b in S8_EDGES:
        adjacency[a, b] = adjacency[b, a] = 1
    return adjacency


def exact_samples():
    """u (8, 50, 4) and d (8, 50) of the exact test vectors."""
    k, i, m = np.ogrid[:8, :50, :4]
    u = np.sin(1 + k + 2 * m + 0.7 * (i + 1) * (m + 1))
    return u, u @ (np.arange(1, 5) / 4) + 0.1 * np.cos(3 * k + 2 * i)[..., 0]


def lcg(count):
    """The numbers behind the local filters' exact test vectors."""
    state, numbers = 1, []
    for _ in range(count):
        state = (1664525 * state + 1013904223) % 2**32
        numbers.append(2 * state / 2**32 - 1)
    return np.array(numbers)


def plan_of(experiment, data=None):
    return resolve(experiment, data).plans[-1]


def db(value):
    return 10 * np.log10(value)


def figures(result, key="steady_msd_db"):
    return {name: method.summary[key] for name, method in result.items()}


def unpack_stored(release, part):
    """Unpack what a release has written into the current folder, and return the folder of one part of it."""
    subprocess.run(["tar", "xf", ROOT / "tests" / "stored" / f"{release}.tar.xz", f"./{part}"], check=True)
    return Path(part)


def save(experiment, name="experiment.toml"):
    Path(name).write_text(tomli_w.dumps(experiment.raw))
    return name


def cli(*words, status=0, stdin=None, prefix=()):
    command = [*prefix, "lmsnet", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, input=stdin or "", timeout=280)
    assert done.returncode == status, done.stderr
    assert status != 2 or "Traceback" not in done.stderr
    return done


def summary(*words, **options):
    return json.loads(cli(*words, "--json", "--no-report", **options).stdout)


def ask(*where, prefix=()):
    """The exit status of `lmsnet status` on a running network, and its nodes."""
    done = subprocess.run([*prefix, "lmsnet", "status", *map(str, where), "--json"], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, json.loads(done.stdout)["nodes"]


def until(condition, seconds=30):
    gives_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < gives_up_at, "it never happened"
        time.sleep(0.02)
    return value


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def events(folder, kind):
    """Of all boots below a folder."""
    texts = (path.read_text().rpartition("\n")[0] for path in sorted(Path(folder).rglob("events.jsonl")))
    return [event for text in texts for event in map(json.loads, text.splitlines()) if event["event"] == kind]


def last_round(folder):
    """The furthest that any log below a folder has got; -1 if none has."""
    lines = (path.read_text().split("\n")[1:-1] for path in Path(folder).rglob("rounds.csv"))
    return max((int(rows[-1].split(",")[0]) for rows in lines if rows), default=-1)
