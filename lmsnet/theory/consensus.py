"""The bound on the penalty of D-LMS."""

from collections.abc import Callable

import numpy as np

from lmsnet.theory.matrices import DLMS, consensus_laplacian, largest_input_power
from lmsnet_node.errors import BadInput
from lmsnet_node.settings import Method, Plan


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
