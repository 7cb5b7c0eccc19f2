"""The graph and the signal as matrices. In every [k, l], k receives from l."""

from collections.abc import Callable, Collection

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId, bridges_are_valid, choose_bridges, component
from lmsnet_node.settings import Plan, Signal


def _in_proportion(scores: Array) -> Array:
    return scores / scores.sum(axis=1, keepdims=True)


# From who is near whom (itself included), the count of those, and the noise variances.
DIFFUSION, DLMS = ("atc", "cta"), ("dlms", "dlms-bridge")
RULES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "uniform": lambda near, n, v: _in_proportion(near),
    "relative-degree": lambda near, n, v: _in_proportion(near * n),
    "relative-variance": lambda near, n, v: _in_proportion(near / v),
    "metropolis": lambda near, n, v: near / np.maximum.outer(n, n),
    "hastings": lambda near, n, v: near * v[:, None] / np.maximum.outer(n * v, n * v),
    "max-degree": lambda near, n, v: near / n.max(),
}


def adjacency(plan: Plan, absent: Collection[NodeId] = ()) -> Array:
    index = {node: at for at, node in enumerate(plan.layout.nodes)}
    linked = np.zeros((len(index), len(index)))
    for a, b in plan.layout.edges:
        if a not in absent and b not in absent:
            linked[index[a], index[b]] = linked[index[b], index[a]] = 1
    return linked


def combination(plan: Plan, absent: Collection[NodeId] = ()) -> Array:
    """The weights of the whole graph, with each absent neighbour's moved to the node itself."""
    near = adjacency(plan) + np.eye(len(plan.layout.nodes))
    n, v = near.sum(axis=1), np.array([plan.noise_var(k) for k in plan.layout.nodes])
    rule = plan.method.weights
    weights = np.array(rule) if isinstance(rule, list) else RULES[rule or ""](near, n, v)
    weights = weights * adjacency(plan, absent)
    return weights + np.diag(1 - weights.sum(axis=1))


def shares(plan: Plan) -> Array:
    """p_k of the center and the incremental ring."""
    is_weighted = plan.method.weights == "relative-variance"
    trust = np.array([1 / plan.noise_var(k) if is_weighted else 1.0 for k in plan.layout.nodes])
    return trust / trust.sum()


def bridges(plan: Plan, absent: Collection[NodeId] = ()) -> list[NodeId]:
    """In each part of the graph that is left, the planned bridges if they still do, else new ones."""
    left = {k: [n for n in near if n not in absent] for k, near in plan.layout.graph.items() if k not in absent}
    chosen: list[NodeId] = []
    while left:
        part = {k: left.pop(k) for k in component(left, min(left))}
        planned = [b for b in plan.method.bridges or [] if b in part]
        chosen += planned if bridges_are_valid(part, planned) else choose_bridges(part)
    return sorted(chosen)


def groups(plan: Plan, absent: Collection[NodeId] = ()) -> Array:
    """H: one column per bridge, marking its group."""
    return (adjacency(plan, absent) + np.eye(len(plan.layout.nodes)))[:, bridges(plan, absent)]


def consensus_laplacian(plan: Plan, absent: Collection[NodeId] = ()) -> Array:
    if plan.method.protocol == "dlms-bridge":
        members = groups(plan, absent)
        return np.diag(members.sum(axis=1)) - members / members.sum(axis=0) @ members.T
    linked = adjacency(plan, absent)
    return np.diag(linked.sum(axis=1)) - linked


def input_modes(signal: Signal, node: int = 0) -> tuple[Array, Array, Array]:
    """The distinct eigenvalues of the input at unit variance, how often each occurs, and the mean square of
    the true weights along each."""
    taps, truth = signal.length, signal.vector("truth", node)
    values = signal.vector("tap_var", node)
    if pole := signal.number("input_ar", node):
        values, vectors = np.linalg.eigh(pole ** abs(np.arange(taps)[:, None] - np.arange(taps)))
        truth = vectors.T @ truth
    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return distinct, counts, np.bincount(which, truth**2) / counts


def noise_variances(plan: Plan) -> Array:
    """Impulses count at their share."""
    signal = plan.signal
    assert signal
    keys = "noise_var", "impulse_rate", "impulse_var"
    usual, rate, impulse = np.array([[signal.number(key, k) for k in plan.layout.nodes] for key in keys])
    return (1 - rate) * usual + rate * impulse


def largest_input_power(plan: Plan) -> float:
    """maxeig(R) over all nodes, where the settings alone tell it; otherwise 0."""
    signal = plan.signal
    if signal is None or signal.kind != "identification":
        return 0.0
    poles = {abs(signal.number("input_ar", k)): k for k in plan.layout.nodes}
    if not (pole := max(poles)):
        shape = max(signal.vector("tap_var", k).max() for k in plan.layout.nodes)
    elif signal.length > 256:
        shape = (1 + pole) / (1 - pole)  # the peak of the spectrum, which long lines approach
    else:
        shape = input_modes(signal, poles[pole])[0].max()
    return float(shape * max(signal.number("input_var", k) for k in plan.layout.nodes))
