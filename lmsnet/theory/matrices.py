"""The graph and the signal as matrices. In every [k, l], k receives from l."""

from collections.abc import Callable, Collection

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId, bridges_are_valid, choose_bridges, component
from lmsnet_node.settings import Plan, Signal

DIFFUSION = ("atc", "cta")
DLMS = ("dlms", "dlms-bridge")


def _in_proportion(scores: Array) -> Array:
    """Return the scores, scaled so that each row sums to 1."""
    return scores / scores.sum(axis=1, keepdims=True)


# Each rule gives the links' weights. `near` marks each node's neighbours and the node itself, `n` counts those, and `v`
# holds the noise variances.
RULES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "uniform": lambda near, n, v: _in_proportion(near),
    "relative-degree": lambda near, n, v: _in_proportion(near * n),
    "relative-variance": lambda near, n, v: _in_proportion(near / v),
    "metropolis": lambda near, n, v: near / np.maximum.outer(n, n),
    "hastings": lambda near, n, v: near * v[:, None] / np.maximum.outer(n * v, n * v),
    "max-degree": lambda near, n, v: near / n.max(),
}


def adjacency(plan: Plan, absent: Collection[NodeId] = ()) -> Array:
    """Return a matrix that is 1 where two nodes are linked and both are there, and 0 elsewhere."""
    index = {node: at for at, node in enumerate(plan.layout.nodes)}
    linked = np.zeros((len(index), len(index)))
    for a, b in plan.layout.edges:
        if a not in absent and b not in absent:
            linked[index[a], index[b]] = linked[index[b], index[a]] = 1
    return linked


def combination(plan: Plan, absent: Collection[NodeId] = ()) -> Array:
    """Return the diffusion weights of the whole graph, with each absent neighbour's moved to the node itself."""
    near = adjacency(plan) + np.eye(len(plan.layout.nodes))
    n = near.sum(axis=1)
    v = np.array([plan.noise_var(k) for k in plan.layout.nodes])
    rule = plan.method.weights
    weights = np.array(rule) if isinstance(rule, list) else RULES[rule or ""](near, n, v)
    weights = weights * adjacency(plan, absent)
    return weights + np.diag(1 - weights.sum(axis=1))


def shares(plan: Plan) -> Array:
    """Return each node's share p_k of the step, at a fusion center or on the incremental ring. They sum to 1."""
    is_weighted = plan.method.weights == "relative-variance"
    trust = np.array([1 / plan.noise_var(k) if is_weighted else 1.0 for k in plan.layout.nodes])
    return trust / trust.sum()


def bridges(plan: Plan, absent: Collection[NodeId] = ()) -> list[NodeId]:
    """Return the bridges of D-LMS. Each part of the graph that is left keeps the planned ones if they still serve."""
    left = {k: [n for n in near if n not in absent] for k, near in plan.layout.graph.items() if k not in absent}
    chosen: list[NodeId] = []
    while left:
        part = {k: left.pop(k) for k in component(left, min(left))}
        planned = [b for b in plan.method.bridges or [] if b in part]
        chosen += planned if bridges_are_valid(part, planned) else choose_bridges(part)
    return sorted(chosen)


def groups(plan: Plan, absent: Collection[NodeId] = ()) -> Array:
    """Return H, which is (nodes, bridges). Each column marks a bridge and its neighbours."""
    near = adjacency(plan, absent) + np.eye(len(plan.layout.nodes))
    return near[:, bridges(plan, absent)]


def consensus_laplacian(plan: Plan, absent: Collection[NodeId] = ()) -> Array:
    """Return L, where (L w)_k adds up how far node k lies from each neighbour, or from the mean of each group."""
    if plan.method.protocol == "dlms-bridge":
        members = groups(plan, absent)
        return np.diag(members.sum(axis=1)) - members / members.sum(axis=0) @ members.T
    linked = adjacency(plan, absent)
    return np.diag(linked.sum(axis=1)) - linked


def input_modes(signal: Signal, node: int = 0) -> tuple[Array, Array, Array]:
    """Return three arrays of shape (modes,), where a mode is a distinct eigenvalue of the input at unit variance.

    They hold the eigenvalues in rising order, how often each occurs, and the true weights' mean square along each.
    """
    truth = signal.vector("truth", node)
    eigenvalues = signal.vector("tap_var", node)
    pole = signal.number("input_ar", node)
    if pole:
        taps = np.arange(signal.length)
        covariance = pole ** abs(taps[:, None] - taps)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        truth = eigenvectors.T @ truth
    distinct, which, counts = np.unique(eigenvalues, return_inverse=True, return_counts=True)
    return distinct, counts, np.bincount(which, truth**2) / counts


def noise_variances(plan: Plan) -> Array:
    """Return each node's variance of measurement noise, in which impulses count at their share."""
    signal = plan.signal
    assert signal
    keys = "noise_var", "impulse_rate", "impulse_var"
    usual, rate, impulse = np.array([[signal.number(key, k) for k in plan.layout.nodes] for key in keys])
    return (1 - rate) * usual + rate * impulse


def largest_input_power(plan: Plan) -> float:
    """Return the largest eigenvalue of any node's input covariance, or 0 if the settings alone do not tell it."""
    signal = plan.signal
    if signal is None or signal.kind != "identification":
        return 0.0
    node_by_pole = {abs(signal.number("input_ar", k)): k for k in plan.layout.nodes}
    pole = max(node_by_pole)
    if not pole:
        at_unit_variance = max(signal.vector("tap_var", k).max() for k in plan.layout.nodes)
    elif signal.length > 256:
        at_unit_variance = (1 + pole) / (1 - pole)  # the peak of the spectrum, which long lines approach
    else:
        eigenvalues, _, _ = input_modes(signal, node_by_pole[pole])
        at_unit_variance = eigenvalues.max()
    return float(at_unit_variance * max(signal.number("input_var", k) for k in plan.layout.nodes))
