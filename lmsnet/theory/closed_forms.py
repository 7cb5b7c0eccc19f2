"""Steady states that have a formula."""

from math import erfc, exp, pi, sqrt

import numpy as np

from lmsnet_node.arrays import Array

LARGEST_DEVIATIONS = 10  # a Gaussian has less than 1e-20 of its power beyond this


def two_node_emse(mu: float, s: float, taps: int, v: Array, kept: Array, is_atc: bool) -> Array:
    """Zhao and Sayed's small-step EMSE of both nodes, where node k keeps the weight kept[k] for itself."""
    x, t, j = (1 - mu * s) ** 2, kept.sum() - 1, int(is_atc)
    p = (1 - kept[::-1]) / (2 - kept.sum())
    f = np.array([p[1], -p[0]])
    common = p**2 @ v / (1 - x)
    cross = 2 * f * (p[0] * v[0] - p[1] * v[1]) * t**j / (1 - x * t)
    return mu**2 * s**2 * taps * (common + cross + f**2 * v.sum() * t ** (2 * j) / (1 - x * t**2))


def two_node_optimum(v: Array) -> Array:
    """The weights to keep that minimise the mean EMSE, for both ATC and CTA."""
    return v[::-1] / v.sum()


def convex_ring(nodes: int, taps: int, mu: float, h: float, s: float, v: float, r: float) -> tuple[float, float] | None:
    """EMSE and MSD of the fixed mix h on equal nodes with link noise r; None if unstable."""
    b = 1 - mu * s
    if abs(b) >= 1:
        return None
    # The integrand has peaks as narrow as (1 - b) / nodes, which the grid must resolve.
    points = int(np.clip(40 * nodes / (1 - abs(b)), 2**14, 2**23))
    z = np.exp(-2j * np.pi * np.arange(points) / points)
    gain = float(np.mean(abs(1 - b * ((1 - h) * z + h * z**nodes)) ** -2.0))
    loop = (gain - 1) / max(b**2, 1e-12)
    drive, feedback = mu**2 * s * taps * v, mu**2 * s**2 * (taps + 1)
    if loop * feedback >= 1:
        return None
    mixed = (loop * drive + gain * (1 - h) ** 2 * taps * r) / (1 - loop * feedback)
    return s * mixed, (b**2 + feedback) * mixed + drive


def tracking_emse(taps: int, forgetting: float, v: Array, q: float, trace: Array, captured: float) -> Array:
    """RLS and CG on their own: the noise of the estimate, and its lag behind a random walk."""
    return v * taps * (1 - forgetting) / (1 + forgetting) / captured + q * trace / (1 - forgetting**2)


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
