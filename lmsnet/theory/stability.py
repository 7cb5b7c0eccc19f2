"""How large the step and the penalty of D-LMS may be, and which step is best."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lmsnet.theory import matrices
from lmsnet.theory.covariance import Dynamics, dynamics
from lmsnet.theory.matrices import DLMS, consensus_laplacian, largest_input_power
from lmsnet.theory.prediction import stretches_of
from lmsnet_node.arrays import decibels
from lmsnet_node.errors import BadInput
from lmsnet_node.settings import Method, Plan

AFFORDABLE_FLOPS = 2e8  # per round; a search solves some twenty times, in a few seconds
LOG_MU_TOLERANCE = 1e-3  # how closely the best step is found, in decades
UNSTABLE_COST = 1000.0  # above the logarithm of any EMSE


def require_stable_penalty(plan: Plan, recorded_power: Callable[[], float] | None) -> None:
    """The mean converges if mu (2 maxeig R + 3 c maxeig L) < 4. `recorded_power` gives maxeig R of a recording."""
    if plan.method.protocol not in DLMS:
        return
    if plan.layout.motion and plan.method.penalty is None:
        return  # each link's penalty then follows its ends' degrees, which meets the bound
    spread = float(np.linalg.eigvalsh(consensus_laplacian(plan)).max())
    power = recorded_power() if recorded_power else largest_input_power(plan)
    for node in plan.layout.nodes if plan.method.by_node else plan.layout.nodes[:1]:
        _require_within_bound(plan.method.at(node), plan.layout.largest_degree, spread, power)


def _require_within_bound(method: Method, degree: int, spread: float, power: float) -> None:
    own = 2 * method.effective_mu * power if method.filter in ("lms", "huber") else 0.0
    if own + 3 * method.pull(degree) * spread < 4:
        return
    unit = method.effective_mu if method.has_step else 1.0
    penalty = method.pull(degree) / unit
    fixes = [f"a penalty below {(4 - own) / (3 * unit * spread):.4g}"] if own < 4 else []
    if method.has_step and method.penalty is not None:
        fixes.append(f"mu below {4 * unit / (own + 3 * method.pull(degree) * spread):.4g}")
    elif own:
        fixes.append(f"mu below {(4 - 3 * method.pull(degree) * spread) / (2 * power):.4g}")
    step = f"mu = {method.mu} with " if method.has_step else ""
    raise BadInput(f"{step}penalty = {penalty:.4g} is outside the stability bound; use {' or '.join(fixes)}")


def has_step_theory(plan: Plan) -> bool:
    return (
        plan.method.filter == "lms"
        and not plan.method.by_node
        and plan.method.protocol != "convex"
        and matrices.largest_input_power(plan) > 0
        and bool(_at(plan, plan.method.effective_mu))
    )


def _at(plan: Plan, mu: float) -> list[Dynamics]:
    """Under each set of conditions that the run meets, the start's first."""
    stepped, nodes = replace(plan, method=replace(plan.method, mu=mu)), set(plan.layout.nodes)
    distinct = {(frozenset(each.absent), each.link_chance.tobytes()): each for _, _, each in stretches_of(plan)}
    return [dynamics(stepped, conditions) for (absent, _), conditions in distinct.items() if not nodes <= absent]


def _largest(holds: Callable[[float], bool], high: float) -> float:
    low = high * 1e-6
    while high / low > 1.0005:
        middle = (low * high) ** 0.5
        low, high = (middle, high) if holds(middle) else (low, middle)
    return float(f"{low:.4g}")


def stability(plan: Plan) -> dict[str, float | None]:
    """The largest stable mu, in the mean and in the mean square; for D-LMS also the largest penalty."""
    method, power = plan.method, matrices.largest_input_power(plan)
    bounds: dict[str, float | None] = {"mu_mean": None, "mu_mean_square": None}
    ceiling = 4 * len(plan.layout.nodes) / power
    if (
        method.protocol in matrices.DLMS
        and (spread := np.linalg.eigvalsh(matrices.consensus_laplacian(plan)).max()) > 0
    ):
        bounds["penalty"] = float(f"{(4 / method.effective_mu - 2 * power) / (3 * spread):.4g}")
    with np.errstate(all="ignore"):
        cost = sum(system.flops_per_round for system in _at(plan, method.effective_mu))
        if cost <= 2 * AFFORDABLE_FLOPS:
            bounds["mu_mean"] = ceiling = _largest(
                lambda mu: all(s.converges_in_the_mean() for s in _at(plan, mu)), ceiling
            )
        if cost <= AFFORDABLE_FLOPS:
            bounds["mu_mean_square"] = _largest(
                lambda mu: all(s.steady_state() is not None for s in _at(plan, mu)), ceiling
            )
    return bounds


def best_step(plan: Plan) -> dict[str, float | str | None]:
    """Return the mu with the least steady EMSE and that EMSE, or a note if a smaller step is always better."""
    from scipy.optimize import minimize_scalar  # slow to load, and hosts do not have it

    def log_emse(log_mu: float) -> float:
        with np.errstate(all="ignore"):
            levels = _at(plan, 10**log_mu)[0].steady_state()
        if levels is None:
            # The cost grows with the step, which leads the search back to the stable ones.
            return UNSTABLE_COST + log_mu
        return float(np.log10(levels[0].mean()))

    power = matrices.largest_input_power(plan)
    lowest = np.log10(1e-5 / power)
    highest = np.log10(2 / power)
    best = minimize_scalar(log_emse, bounds=(lowest, highest), method="bounded", options={"xatol": LOG_MU_TOLERANCE})
    if best.x - lowest < LOG_MU_TOLERANCE:
        return {"mu": None, "note": "a smaller step is always better here; a best one needs signal.drift_var"}
    return {"mu": float(f"{10**best.x:.3g}"), "steady_emse_db": decibels(10**best.fun)}
