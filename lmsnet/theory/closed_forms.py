"""Steady states that have a formula.

Throughout, `s` is the input's power per tap and `v` is the variance of the measurement noise.
"""

from math import erfc, exp, pi, sqrt

import numpy as np

from lmsnet_node.arrays import Array

LARGEST_DEVIATIONS = 10  # a Gaussian has less than 1e-20 of its power beyond this


def two_node_emse(mu: float, s: float, taps: int, v: Array, kept: Array, is_atc: bool) -> Array:
    """Return Zhao and Sayed's small-step EMSE of two diffusing nodes, where node k keeps the weight kept[k] for itself.

    `v`, `kept` and the result are (2,). The error has a part that both nodes share, and a part in which they differ.
    The combination leaves the first as it is, and multiplies the second by its second eigenvalue.
    """
    decay = (1 - mu * s) ** 2
    second_eigenvalue = kept.sum() - 1
    p = (1 - kept[::-1]) / (2 - kept.sum())  # each node's weight in the shared part
    f = np.array([p[1], -p[0]])  # how much of the difference each node has
    # ATC combines after the step, so even the newest noise has been mixed once.
    mixed = second_eigenvalue if is_atc else 1.0

    shared = p**2 @ v / (1 - decay)
    cross = 2 * f * (p[0] * v[0] - p[1] * v[1]) * mixed / (1 - decay * second_eigenvalue)
    differing = f**2 * v.sum() * mixed**2 / (1 - decay * second_eigenvalue**2)
    return mu**2 * s**2 * taps * (shared + cross + differing)


def two_node_optimum(v: Array) -> Array:
    """Return the weights that two nodes should keep for themselves to minimise the mean EMSE, under ATC or CTA."""
    return v[::-1] / v.sum()


def convex_ring(nodes: int, taps: int, mu: float, h: float, s: float, v: float, r: float) -> tuple[float, float] | None:
    """Return the EMSE and MSD of a ring of equal nodes with the fixed mix h and link noise r, or None if unstable."""
    b = 1 - mu * s
    if abs(b) >= 1:
        return None
    # The ring's power gain is an integral round the unit circle.
    # The integrand has peaks as narrow as (1 - b) / nodes, which the grid must resolve.
    points = int(np.clip(40 * nodes / (1 - abs(b)), 2**14, 2**23))
    z = np.exp(-2j * np.pi * np.arange(points) / points)
    gain = float(np.mean(abs(1 - b * ((1 - h) * z + h * z**nodes)) ** -2.0))
    loop = (gain - 1) / max(b**2, 1e-12)

    # A step adds `drive` to the MSD, and `feedback` times the MSD that it starts from.
    drive = mu**2 * s * taps * v
    feedback = mu**2 * s**2 * (taps + 1)
    if loop * feedback >= 1:
        return None
    msd_before_step = (loop * drive + gain * (1 - h) ** 2 * taps * r) / (1 - loop * feedback)
    emse = s * msd_before_step
    msd = (b**2 + feedback) * msd_before_step + drive
    return emse, msd


def tracking_emse(taps: int, forgetting: float, v: Array, q: float, trace: Array, captured: float) -> Array:
    """Return each node's EMSE under RLS or CG on its own, while the truth takes a random walk of variance q.

    `trace` is that of each node's input covariance, and `captured` is the share of input power that is updated.
    """
    noise = v * taps * (1 - forgetting) / (1 + forgetting) / captured
    lag = q * trace / (1 - forgetting**2)
    return noise + lag


def mmax_capture(taps: int, updated: int) -> float:
    """Return the share of white Gaussian input power that lies in the `updated` largest of `taps` entries.

    An entry of size x counts if fewer than `updated` of the others exceed it. So the share is the integral of x^2,
    times that binomial chance, over the density of |x|.
    """
    if updated >= taps:
        return 1.0
    from scipy import integrate, special  # slow to load, and hosts do not have it

    def counted_power(x: float) -> float:
        density = sqrt(2 / pi) * exp(-(x**2) / 2)
        chance_of_a_larger = erfc(x / sqrt(2))
        return x**2 * density * special.bdtr(updated - 1, taps - 1, chance_of_a_larger)

    # With many taps the chance rises from 0 to 1 in a narrow step, so the integrator is told where that is.
    step_at = sqrt(2) * special.erfcinv(updated / taps)
    share, _ = integrate.quad(counted_power, 0, LARGEST_DEVIATIONS, points=[step_at], epsabs=1e-13, epsrel=1e-12)
    return share
