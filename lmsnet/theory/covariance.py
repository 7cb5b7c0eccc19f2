"""The covariance recursion of networked LMS.

It is exact for Gaussian inputs that are independent over time and nodes and share eigenvectors. Each input
mode has a small covariance X of a state that starts with the weight errors, and each round does

    Y = X + q o o';   V_k = (E Y E')_kk + rho_k;   t_k = mu_k^2 lam_k (lam_k V_k + sum over modes of lam V + v_k)
    X = B Y B' + G diag(t) G' + Z

lam is the mode's input power, v the noise variance and q the drift's. o marks the weight errors in the state.
B moves the mean, E picks the error that each node steps from, and G spreads that step's noise. Link noise adds
rho to the error before a step, and Z to the state.

Under diffusion, a link that works with the chance c has the mean weight c a. Combining estimates whose covariance is
S then adds, to node k's variance alone, the *scatter*  sum_l c (1 - c) a_kl^2 (S_kk + S_ll - 2 S_kl).
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from lmsnet.theory import matrices
from lmsnet_node.arrays import Array
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.settings import Plan

DOUBLINGS = 24
Levels = Array  # (2, nodes): EMSE and MSD


@dataclass(frozen=True)
class Conditions:
    """What holds during one stretch of a run."""

    absent: Collection[NodeId]
    link_noise: Array  # [receiver, sender]; the last row and column are the coordinator's
    link_chance: Array  # the same, that a message gets through


class Dynamics(Protocol):
    flops_per_round: float

    def rounds(self) -> Iterator[Levels]: ...

    def steady_state(self) -> Levels | None:
        """None if unstable."""

    def converges_in_the_mean(self) -> bool: ...


class Inputs:
    """The signal's side of the recursion."""

    def __init__(self, plan: Plan) -> None:
        signal = plan.signal
        assert signal
        shape, self.repeats, self.start = matrices.input_modes(signal)
        self.lam = np.outer(shape, [signal.number("input_var", k) for k in plan.layout.nodes])  # (modes, nodes)
        # Instability shows as the growth of what noise drives, so there has to be a trace of it.
        self.v, self.q = (
            np.maximum(matrices.noise_variances(plan), 1e-30 * self.lam.max()),
            signal.number("drift_var", 0),
        )
        self.kurtosis = 0.0 if signal.complex else 1.0  # circular inputs lack the term lam_k V_k


class Simultaneous(Inputs):
    """Every protocol in which all nodes step at once."""

    def __init__(self, plan: Plan, conditions: Conditions) -> None:
        super().__init__(plan)
        method, count = plan.method, len(plan.layout.nodes)
        absent, r = conditions.absent, conditions.link_noise[:-1, :-1]
        protocol = "alone" if method.protocol == "center" and COORDINATOR in absent else method.protocol
        self.mu, eye = np.full(count, method.effective_mu), np.eye(count)
        D = (1 - self.mu * self.lam)[:, :, None] * eye
        self.rho, self.G, self.E, self.own = np.zeros(count), eye, eye, eye
        self._decay, self._combines_first = 1 - self.mu * self.lam, protocol == "cta"
        self._weight_variances: Array | None = None
        if protocol == "center":
            self.mu = self.mu * matrices.shares(plan) * [k not in absent for k in plan.layout.nodes]
            self.B = (1 - self.lam @ self.mu)[:, None, None]
            self.G, self.Z = np.ones((1, count)), np.zeros((1, 1))
            self.E = self.own = self.G.T
        elif protocol in ("dlms", "dlms-bridge"):
            self._set_up_dlms(plan, absent, r, D)
        else:
            A = eye if protocol == "alone" else matrices.combination(plan, absent)
            c, theirs = conditions.link_chance[:-1, :-1], A * (1 - eye)
            A = c * theirs + np.diag(1 - (c * theirs).sum(axis=1))
            heard_noise = (r * c * theirs**2).sum(axis=1)
            if (variances := c * (1 - c) * theirs**2).any():
                self._weight_variances = variances
            if protocol == "cta":
                self.B, self.E, self.rho, self.Z = D @ A, A, heard_noise, D * heard_noise @ D
            else:
                self.B, self.G, self.Z = A @ D, A, np.diag(heard_noise)
        is_error = self.own.any(axis=0)
        self.oo = np.outer(is_error, is_error).astype(float)
        self.flops_per_round = 6.0 * len(self.B) * len(self.oo) ** 3

    def _set_up_dlms(self, plan: Plan, absent: Collection[NodeId], r: Array, D: Array) -> None:
        """The state is the errors e, each node's sum y of multipliers, and a one-round memory m of link noise.

        e <- (D - 2 pull L) e - pull y + gain pull H m;   y <- y + L e - H m;   each plus J times fresh link noise.
        H maps a slot of m to the nodes that it disturbs: its own node, or a bridge's group.
        """
        count, pull = len(r), plan.method.pull(plan.layout.largest_degree)
        L, eye = matrices.consensus_laplacian(plan, absent), np.eye(count)
        columns = []  # of J: how each noisy vector enters (e, y, m)
        if plan.method.protocol == "dlms":
            H, gain = eye, 1
            for k, sender in np.argwhere(matrices.adjacency(plan, absent) * r):
                both, deviation = eye[k] + eye[sender], r[k, sender] ** 0.5
                columns.append(deviation * np.concatenate([2 * pull * eye[k], -eye[k], -both / 2]))  # on w
                columns.append(deviation * np.concatenate([pull * eye[k] / 2, -eye[k] / 2, -both / 4]))  # on y
        else:
            H, gain, bridges = matrices.groups(plan, absent), 2, matrices.bridges(plan, absent)
            for k, b in np.argwhere(H):
                slot, size = np.eye(len(bridges))[b], H[:, b].sum()
                if k != bridges[b]:
                    down, up = r[k, bridges[b]] ** 0.5, r[bridges[b], k] ** 0.5
                    columns.append(down * np.concatenate([2 * pull * eye[k], -eye[k], -slot / size]))
                    columns.append(up * np.concatenate([2 * pull * H[:, b], -H[:, b], -slot]) / size)
        size = 2 * count + H.shape[1]
        self.B = np.zeros((len(D), size, size))
        self.B[:, : 2 * count] = np.block([[-2 * pull * L, -pull * eye, gain * pull * H], [L, eye, -H]])
        self.B[:, :count, :count] += D
        J = np.reshape(columns, (-1, size)).T
        self.G, self.Z = np.eye(size, count), J @ J.T
        self.E = self.own = self.G.T

    def _drive(self, Y: Array, is_driven: bool = True) -> Array:
        """G diag(t) G', and the scatter."""
        scatter = self._scatter(Y) if self._combines_first else 0.0
        excess = self.lam * (_diagonal(self.E, Y) + scatter + is_driven * self.rho)
        t = self.mu**2 * self.lam * (self.kurtosis * excess + self.repeats @ excess + is_driven * self.v)
        drive, decay = self.G * t[:, None, :] @ self.G.T, self._decay
        if self._weight_variances is None:
            return drive
        eye = np.eye(len(self.mu))
        if self._combines_first:
            return drive + (decay**2 * scatter)[:, None, :] * eye
        return drive + self._scatter(decay[:, :, None] * Y * decay[:, None, :] + t[:, None, :] * eye)[:, None, :] * eye

    def _scatter(self, S: Array) -> Any:
        if self._weight_variances is None:
            return 0.0
        own = np.einsum("mii->mi", S)
        return (self._weight_variances * (own[:, :, None] + own[:, None, :] - 2 * S)).sum(axis=-1)

    def _levels(self, Y: Array, X: Array) -> Levels:
        return np.array([self.repeats @ (self.lam * _diagonal(self.own, Y)), self.repeats @ _diagonal(self.own, X)])

    def rounds(self) -> Iterator[Levels]:
        X = self.start[:, None, None] * self.oo
        while True:
            Y = X + self.q * self.oo
            X = self.B @ Y @ self.B.mT + self._drive(Y) + self.Z
            yield self._levels(Y, X)

    def converges_in_the_mean(self) -> bool:
        # D-LMS has an eigenvalue at 1 that nothing excites. The extreme modes decide.
        return bool(abs(np.linalg.eigvals(self.B[[0, -1]])).max() < 1 + 1e-6)

    def steady_state(self) -> Levels | None:
        """Sums the series in B by doubling (Lyapunov solvers fail on that eigenvalue), then refreshes t."""
        powers = [self.B]
        while len(powers) < DOUBLINGS and 1e-9 < abs(powers[-1][:, : len(self.mu), : len(self.mu)]).max() < 1e9:
            powers.append(powers[-1] @ powers[-1])
        if not abs(powers[-1]).max() < 1e9:
            return None

        def settle(X: Array) -> Array:
            for B in powers:
                X = X + B @ X @ B.mT
            return X

        drift = self.q * self.oo
        total = term = settle(self.B @ drift @ self.B.mT + self._drive(drift[None]) + self.Z)
        size, ratio = float(_diagonal(self.own, term).sum()), np.inf
        while size > 1e-7 * _diagonal(self.own, total).sum():
            term = settle(self._drive(term, is_driven=False))
            before, size, earlier_ratio = size, float(_diagonal(self.own, term).sum()), ratio
            ratio, total = size / before, total + term
            if abs(ratio - earlier_ratio) < 1e-4 * ratio:  # the rest is a geometric series
                if ratio >= 1:
                    return None
                total = total + term * ratio / (1 - ratio)
                break
            if not size < 1e100:
                return None
        return self._levels(total + drift, total)


def _diagonal(M: Array, X: Array) -> Array:
    """(modes, rows of M): the diagonal of M X M'."""
    if np.count_nonzero(M) == len(M) and (M.diagonal() == 1).sum() == len(M):
        return np.einsum("mii->mi", X)[:, : len(M)]
    return (M @ X * M).sum(axis=-1)


class Incremental(Inputs):
    """One estimate visits the live nodes in turn, so each mode's covariance is a single number."""

    def __init__(self, plan: Plan, conditions: Conditions) -> None:
        super().__init__(plan)
        self.mu = matrices.shares(plan) * plan.method.effective_mu
        self.order = [k for k in plan.layout.nodes if k not in conditions.absent]
        self.r = conditions.link_noise[self.order, np.roll(self.order, 1)] * (len(self.order) > 1)
        self.flops_per_round = 3e5 * len(self.order)  # the time of a small numpy call, in flops

    def _lap(self, x: Array) -> tuple[Array, Levels]:
        levels = np.zeros((2, len(self.mu)))
        x = x + self.q
        for k, r in zip(self.order, self.r, strict=True):
            mu, lam, x = self.mu[k], self.lam[:, k], x + r
            levels[0, k] = emse = self.repeats @ (lam * x)
            x = (1 - mu * lam) ** 2 * x + mu**2 * lam * (self.kurtosis * lam * x + emse + self.v[k])
            levels[1, k] = self.repeats @ x
        return x, levels

    def rounds(self) -> Iterator[Levels]:
        x = self.start
        while True:
            x, levels = self._lap(x)
            yield levels

    def converges_in_the_mean(self) -> bool:
        return bool(abs((1 - self.mu * self.lam)[:, self.order].prod(axis=1)).max() <= 1)

    def steady_state(self) -> Levels | None:
        """A lap is an affine map, so its fixed point is one solve."""
        eye = np.eye(len(self.start))
        constant = self._lap(0 * self.start)[0]
        linear = np.column_stack([self._lap(unit)[0] - constant for unit in eye])
        if not np.isfinite(linear).all() or abs(np.linalg.eigvals(linear)).max() >= 1:
            return None
        return self._lap(np.linalg.solve(eye - linear, constant))[1]


def dynamics(plan: Plan, conditions: Conditions) -> Dynamics:
    return Incremental(plan, conditions) if plan.method.protocol == "incremental" else Simultaneous(plan, conditions)
