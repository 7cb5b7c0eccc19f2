"""Samples per CPU second of LMS, NLMS and RLS on a whole signal: filter_libraries.py LIBRARY...

Each library goes through its own fastest call, and must find the system. Prints JSON.
"""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

FORGETTING, DELTA = 0.999, 0.01
CASES = [(name, taps) for name in ("LMS", "NLMS", "RLS") for taps in (16, 256)]
Run = Callable[[], Any]  # returns the final weights, or else the errors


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


def franc(name: str, taps: int, x: Any, d: Any) -> Run | None:
    from franc.filtering import LMSFilter

    made = LMSFilter(1, taps, 0, name == "NLMS", step(name, taps) / 2)
    return None if name == "RLS" else lambda: d - made.apply(x, d)


def polars_ols(name: str, taps: int, x: Any, d: Any) -> Run | None:
    import polars as pl
    import polars_ols  # noqa: F401  (which adds least_squares to columns)

    lags = [pl.col("x").shift(lag, fill_value=0.0).alias(str(lag)) for lag in range(taps)]
    options = {"half_life": float(np.log(0.5) / np.log(FORGETTING)), "initial_state_covariance": 1 / DELTA}
    errors = pl.col("d").least_squares.rls(*lags, mode="residuals", **options)
    return (lambda: pl.DataFrame({"x": x, "d": d}).select(errors).to_numpy()) if name == "RLS" else None


def liquid(name: str, taps: int, x: Any, d: Any) -> Run | None:
    """In single precision, through a loop in C. Its RLS takes seconds for each sample of 256 taps."""
    if name == "LMS" or (name == "RLS" and taps > 16):
        return None
    loop = getattr(ctypes.CDLL(os.environ["LIQUID_LOOPS"]), f"liquid_{name.lower()}")
    arrays = np.append(x[::-1], np.zeros(taps)), d, np.zeros(len(d))
    return lambda: (
        loop(taps, len(d), *(each.ctypes for each in arrays), ctypes.c_double(step(name, taps))),
        arrays[2],
    )[1]


def rate(library: Callable[..., Run | None], name: str, taps: int) -> float:
    draw = np.random.default_rng(0).standard_normal
    length = 8000 if name != "RLS" else 4000 if taps < 100 else 1000
    length *= 1 if library not in (lmsnet, franc, liquid) else 50 if name != "RLS" else 2
    truth, x = draw(taps) / taps**0.5, draw(length)
    d = np.convolve(x, truth)[:length] + 0.01 * draw(length)
    times = []
    for _ in range(3):
        if not (run := library(name, taps, x, d)):
            return 0.0
        began, found = time.process_time(), np.ravel(run())
        times.append(time.process_time() - began)
        miss = np.sum(abs(found - truth) ** 2) if len(found) == taps else np.mean(found[-400:-300] ** 2)
        assert miss < 0.01, f"{library.__name__} {name} {taps} did not learn"
    return length / min(times)


if __name__ == "__main__":
    rates = {name: {f"{f} {taps}": rate(globals()[name], f, taps) for f, taps in CASES} for name in sys.argv[1:]}
    print(json.dumps(rates))
