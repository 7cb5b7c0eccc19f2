"""Samples per CPU second of LMS, NLMS and RLS on a whole signal: filter_libraries.py LIBRARY...

Each library goes through its own fastest call, and must find the system. Prints JSON.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

FORGETTING, DELTA = 0.999, 0.01
CASES = [(name, taps) for name in ("LMS", "NLMS", "RLS") for taps in (16, 256)]
Run = Callable[[], Any]  # returns the final weights


def step(name: str, taps: int) -> float:
    return {"LMS": 0.5 / taps, "NLMS": 0.5, "RLS": FORGETTING}[name]


def lmsnet(name: str, taps: int, x: Any, d: Any) -> Run:
    import lmsnet

    adaptive = lmsnet.Adaptive(getattr(lmsnet, name)(step(name, taps)), taps)
    return lambda: (adaptive.learn(x, d), adaptive.weights)[1]


def padasip(name: str, taps: int, x: Any, d: Any) -> Run:
    from padasip import filters

    made = getattr(filters, f"Filter{name}")(
        taps, step(name, taps), w="zeros", **{"eps": DELTA} if name == "RLS" else {}
    )
    rows = np.lib.stride_tricks.sliding_window_view(np.r_[np.zeros(taps - 1), x], taps)[:, ::-1].copy()
    return lambda: (made.run(d, rows), made.w)[1]


def pydaptivefiltering(name: str, taps: int, x: Any, d: Any) -> Run:
    import pydaptivefiltering as library

    made = (
        library.RLS(taps - 1, DELTA, FORGETTING)
        if name == "RLS"
        else getattr(library, name)(taps - 1, step(name, taps))
    )
    return lambda: (made.optimize(x, d), made.w)[1]


def pyroomacoustics(name: str, taps: int, x: Any, d: Any) -> Run:
    from pyroomacoustics import adaptive

    made = {
        "LMS": lambda: adaptive.BlockLMS(taps, step(name, taps), L=1),
        "NLMS": lambda: adaptive.NLMS(taps, step(name, taps)),
        "RLS": lambda: adaptive.RLS(taps, FORGETTING, DELTA, np.float64),
    }[name]()
    return lambda: ([*map(made.update, x, d)], made.w)[1]


def adafilt(name: str, taps: int, x: Any, d: Any) -> Run:
    import adafilt as library

    if name == "RLS":
        made = library.RLSFilter(taps, alpha=FORGETTING**-0.5, meas_noise_var=1, initial_covariance=1 / DELTA)
    else:
        made = library.LMSFilter(taps, step(name, taps), normalized=name == "NLMS")
    return lambda: (made(x, d), made.w)[1]


def rate(library: Callable[..., Run], name: str, taps: int) -> float:
    draw = np.random.default_rng(0).standard_normal
    length = 8000 if name != "RLS" else 4000 if taps < 100 else 1000
    truth, x = draw(taps) / taps**0.5, draw(length)
    d = np.convolve(x, truth)[:length] + 0.01 * draw(length)
    times = []
    for _ in range(3):
        run, began = library(name, taps, x, d), time.process_time()
        weights = run()
        times.append(time.process_time() - began)
        assert np.sum(abs(np.ravel(weights) - truth) ** 2) < 0.01, f"{library.__name__} {name} {taps} did not learn"
    return length / min(times)


if __name__ == "__main__":
    rates = {name: {f"{f} {taps}": rate(globals()[name], f, taps) for f, taps in CASES} for name in sys.argv[1:]}
    print(json.dumps(rates))
