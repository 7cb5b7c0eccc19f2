"""Checks that need a whole plan: a method against its graph, its data and its faults."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lmsnet_node import limits
from lmsnet_node.assembly import Assembly
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.graph import bridges_are_valid, choose_bridges
from lmsnet_node.settings import Plan
from lmsnet_node.settings.method import DLMS, RINGS, VARIANCE_RULES

if TYPE_CHECKING:
    from lmsnet.data.recording import Recording


def completed(plan: Plan, code: Path | None, recording: "Recording | None") -> tuple[Plan, list[str]]:
    """The plan with its bridges chosen and only its own faults, and what the user should know about it.

    Raises BadInput if it is unsound.
    """
    plan = replace(plan, faults=[fault for fault in plan.faults if fault.applies_to(plan.method.protocol)])
    method, layout = plan.method, plan.layout
    require(
        plan.model.taps * plan.run.samples_per_round <= limits.NUMBERS_PER_ROUND,
        f"samples_per_round is {plan.run.samples_per_round:,}, and with {plan.model.taps:,} taps the limit is "
        f"{limits.NUMBERS_PER_ROUND // plan.model.taps:,}; lower it",
    )
    require(
        plan.largest_message_bytes <= limits.MESSAGE_BYTES,
        f"a message could take {plan.largest_message_bytes:,} bytes, and the limit is {limits.MESSAGE_BYTES:,}; "
        "lower samples_per_round or the number of taps",
    )
    require(
        not layout.motion or method.protocol not in (*RINGS, "dlms-bridge"),
        f"{method.protocol} needs links that stay; on a mobile network use atc, cta or dlms",
    )
    require(
        method.filter != "moment-rls" or not any(fault.kind == "noise" for fault in plan.faults),
        "noise on a link would corrupt the moments that moment-rls shares; choose another filter",
    )
    require(
        method.weights not in VARIANCE_RULES or min(map(plan.noise_var, layout.nodes)) > 0,
        f"{method.weights} weights divide by noise_var, and it is 0 for a node; raise it",
    )
    if method.protocol == "dlms-bridge":
        plan = replace(plan, method=replace(method, bridges=_bridges(plan)))
    if method.protocol in DLMS:
        _require_stable(plan, recording)
    if method.users_classes:
        _require_classes(Assembly(plan, code))
    return plan, _remarks(plan)


def _bridges(plan: Plan) -> list[int]:
    graph, given = plan.layout.graph, plan.method.bridges
    if given is None:
        return choose_bridges(graph)
    for bridge in given:
        require_range("an entry of bridges", bridge, 0, len(graph) - 1)
    require(
        bridges_are_valid(graph, given),
        f"bridges is {given}, but their groups must cover every node and overlap in one chain; "
        f"{choose_bridges(graph)} would do",
    )
    return sorted(set(given))


def _require_stable(plan: Plan, recording: "Recording | None") -> None:
    """The mean of D-LMS converges if mu (2 maxeig R + 3 c maxeig L) < 4."""
    from lmsnet.theory.matrices import consensus_laplacian, largest_input_power

    method, degree = plan.method, plan.layout.largest_degree
    if plan.layout.motion and method.penalty is None:
        return  # each link's penalty then follows its ends' degrees, which meets the bound
    spread = float(np.linalg.eigvalsh(consensus_laplacian(plan)).max())
    power = recording.largest_input_power(plan.model, plan.run) if recording else largest_input_power(plan)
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


def _require_classes(assembly: Assembly) -> None:
    """A wrong name is bad input. A mistake inside the class is left for a node to report with its traceback."""
    try:
        assembly.rule()
        assembly.filter(assembly.plan.layout.nodes[0])
    except BadInput:
        raise
    except Exception:
        return


def _remarks(plan: Plan) -> list[str]:
    method, nodes, remarks = plan.method, plan.layout.nodes, []
    if method.protocol in RINGS and plan.layout.whole and len(nodes) > 1:
        hops = zip(nodes, nodes[1:] + nodes[:1], strict=True)
        if absent := [f"{a}-{b}" for a, b in hops if b not in plan.layout.graph[a]]:
            listed = ", ".join(absent[:20]) + (f" and {len(absent) - 20} more" if len(absent) > 20 else "")
            remarks.append(f"the ring visits the nodes by id, so it also uses links that the graph lacks: {listed}")
    if (strain := method.mmax_strain(plan.model.taps)) > 0.2 + 1e-9:
        remarks.append(f"(1 - forgetting) * taps / updated_taps is {strain:.2g}; above 0.2, mmax may burst")
    return remarks
