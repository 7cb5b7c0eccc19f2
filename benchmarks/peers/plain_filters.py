"""Each filter's recursion as a plain numpy loop: a generator that is sent (u, d), and yields the error."""

from collections.abc import Generator
from typing import Any

import numpy as np

Loop = Generator[Any, Any, None]
FORGETTING = 0.999


def lms(taps: int, shape: Any = lambda e: e, mu: float = 0.01, keeps: float = 1.0) -> Loop:
    w, e = np.zeros(taps), 0.0
    while True:
        u, d = yield e
        e = d - u @ w
        if keeps < 1:
            w *= keeps
        w += mu * shape(e) * u


def nlms(taps: int) -> Loop:
    w, e = np.zeros(taps), 0.0
    while True:
        u, d = yield e
        e = d - u @ w
        w += 0.5 * e / (0.01 + u @ u) * u


def zero_attracting(taps: int) -> Loop:
    w, e = np.zeros(taps), 0.0
    while True:
        u, d = yield e
        e = d - u @ w
        w += 0.01 * e * u - 1e-4 * np.sign(w)


def ipnlms(taps: int) -> Loop:
    w, e = np.zeros(taps), 0.0
    while True:
        u, d = yield e
        e, sizes = d - u @ w, abs(w)
        x = (0.75 + 0.25 * taps / (sizes.sum() + 1e-12) * sizes) * u
        w += 0.5 * e / (0.01 + u @ x) * x


def variable_step(taps: int) -> Loop:
    w, mean, power, e = np.zeros(taps), np.zeros(taps), 0.0, 0.0
    while True:
        u, d = yield e
        e = d - u @ w
        g = e * u
        mean, power = 0.99 * mean + 0.01 * g, 0.99 * power + 0.01 * (g @ g)
        w += min(max(0.05 * (taps + 2) * (mean @ mean) / (power + 1e-300), 0.002), 0.05) * g


def apa(taps: int) -> Loop:
    w, rows, targets, errors, loading = np.zeros(taps), np.zeros((2, taps)), np.zeros(2), np.zeros(2), 0.01 * np.eye(2)
    while True:
        u, d = yield errors[0]
        rows[1], targets[1] = rows[0], targets[0]
        rows[0], targets[0] = u, d
        errors = targets - rows @ w
        w += 0.2 * np.linalg.solve(rows @ rows.T + loading, errors) @ rows


def rls(taps: int) -> Loop:
    w, Q, e = np.zeros(taps), 100 * np.eye(taps), 0.0
    while True:
        u, d = yield e
        e, z = d - u @ w, Q @ u
        s = FORGETTING + u @ z
        w += e / s * z
        Q = (Q - np.outer(z, z) / s) / FORGETTING


def cg(taps: int) -> Loop:
    w, g, p, R, e = np.zeros(taps), np.zeros(taps), np.zeros(taps), np.zeros((taps, taps)), 0.0
    while True:
        u, d = yield e
        e, R = d - u @ w, 0.99 * R + np.outer(u, u)
        z = R @ p + 0.01 * p
        alpha = 0.6 * (p @ g) / (p @ z + 1e-200)
        w, new = w + alpha * p, 0.99 * g - alpha * z + e * u
        p, g = new + ((new - g) @ new / size if (size := g @ g) else 0) * p, new


def moment_rls(taps: int) -> Loop:
    """Without the scaling, and the weights that play down outliers."""
    R, b, e, ridge = np.zeros((taps, taps)), np.zeros(taps), 0.0, 0.01 * np.eye(taps)
    while True:
        u, d = yield e
        e = d - u @ np.linalg.solve(R + ridge, b)
        R, b = 0.99 * R + np.outer(u, u), 0.99 * b + d * u


def kalman(taps: int) -> Loop:
    """In information form, as ours has to be for nodes to share it."""
    omega, xi, e, eye = 0.01 * np.eye(taps), np.zeros(taps), 0.0, np.eye(taps)
    while True:
        u, d = yield e
        e = d - u @ np.linalg.solve(omega, xi)
        both = np.linalg.solve(eye + 1e-5 * omega, np.column_stack([omega, xi]))
        omega, xi = both[:, :-1] + 100 * np.outer(u, u), both[:, -1] + 100 * d * u


LOOPS = {
    "lms": lms,
    "nlms": nlms,
    "huber": lambda taps: lms(taps, lambda e: max(min(e, 0.3), -0.3)),
    "sign-error": lambda taps: lms(taps, np.sign, 0.005),
    "leaky": lambda taps: lms(taps, keeps=0.9999),
    "correntropy": lambda taps: lms(taps, lambda e: e * np.exp(-e * e / 8)),
    "zero-attracting": zero_attracting,
    "ipnlms": ipnlms,
    "variable-step": variable_step,
    "apa": apa,
    "rls": rls,
    "cg": cg,
    "moment-rls": moment_rls,
    "kalman": kalman,
}
