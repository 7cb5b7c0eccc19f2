"""Filters on their own: against libraries, and against a plain numpy loop."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lmsnet
from benchmarks.peers.plain_filters import LOOPS
from benchmarks.tools import PEERS, PEERS_BIN, YARDSTICKS, Finding, scratch, timed
from lmsnet_node.filters import FILTERS

LIBRARIES = ("padasip", "pyroomacoustics", "pydaptivefiltering", "adafilt", "franc", "polars_ols")
TAPS = 16


def libraries() -> Iterator[Finding]:
    """The best of three turns each, taken in turn, so that a change in the machine's speed hits both alike."""
    best: dict[tuple[str, str], float] = defaultdict(float)
    with scratch() as folder:
        os.environ["LIQUID_LOOPS"] = str(folder / "loops.so")
        build = ["cc", "-O3", "-w", "-shared", "-fPIC", YARDSTICKS / "compiled" / "peers.c", "-o", folder / "loops.so"]
        names = LIBRARIES + ("liquid",) * (subprocess.run([*build, "-lliquid", "-lspeexdsp"]).returncode == 0)
        for python, turn in 3 * [(PEERS_BIN / "python", names), (sys.executable, ["lmsnet"])]:
            output = timed(python, PEERS / "filter_libraries.py", *turn).output.splitlines()[-1]
            for library, rates in json.loads(output).items():
                for case, rate in rates.items():
                    best[library, case] = max(best[library, case], rate)
    for case in rates:
        ours, (theirs, name) = best["lmsnet", case], max((best[name, case], name) for name in names)
        yield Finding(
            f"{case} taps over the fastest library",
            ours / theirs,
            f"{1e9 / ours:,.0f} and {1e9 / theirs:,.0f} ns ({name})",
            2,
        )


def _plain(name: str, x: Any, d: Any) -> Any:
    loop, line = LOOPS[name](TAPS), np.concatenate([x[::-1], np.zeros(TAPS)])
    next(loop)
    return [loop.send((line[at : at + TAPS], target)) for at, target in zip(range(len(x) - 1, -1, -1), d, strict=True)]


def _whole(make: Any, x: Any, d: Any) -> Any:
    return lmsnet.Adaptive(make(), TAPS).learn(x, d)


def _singly(make: Any, x: Any, d: Any) -> Any:
    return list(map(lmsnet.Adaptive(make(), TAPS).learn, x, d))


def _seconds(learn: Callable[[Any, Any], Any], length: int) -> float:
    """For each sample; the best of three. It must find the system."""
    draw = np.random.default_rng(length).standard_normal
    x, times = draw(length), []
    d = np.convolve(x, draw(TAPS) / TAPS**0.5)[:length] + 0.01 * draw(length)
    for _ in range(3):
        began, errors = time.process_time(), learn(x, d)
        times.append(time.process_time() - began)
    assert np.mean(np.square(errors[-200:])) < 0.01
    return min(times) / length


def filters() -> Iterator[Finding]:
    _seconds(partial(_whole, lmsnet.LMS), 10**6)  # after which numba has repaid its loading
    for name, make in FILTERS.items():
        plain, whole, singly = (
            _seconds(partial(*each[:2]), each[2])
            for each in ((_plain, name, 5000), (_whole, make, 100_000), (_singly, make, 5000))
        )
        yield Finding(
            f"{name}, a whole signal: speed over a plain loop",
            plain / whole,
            f"{1e9 * whole:,.0f} and {1e9 * plain:,.0f} ns",
            20,
        )
        yield Finding(
            f"{name}, one sample: time over a plain loop", singly / plain, f"{1e6 * singly:.1f} us", at_most=2
        )
