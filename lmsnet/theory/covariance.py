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
from typing import Protocol

import numpy as np

from lmsnet.theory import matrices
from lmsnet.theory.conditions import Conditions
from lmsnet_node.arrays import Array
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.settings import Plan

Levels = Array  # (2, nodes): each node's EMSE and MSD
EMSE = 0
MSD = 1
MOST_DOUBLINGS = 24
NUMPY_OVERHEAD_FLOPS = 3e5  # the time that one step's small numpy calls take, in flops


class Dynamics(Protocol):
    """How the errors of one method develop, under conditions that do not change."""

    flops_per_round: float

    def rounds(self) -> Iterator[Levels]:
        """Yield the levels of each round, without end, starting from weights of zero."""

    def steady_state(self) -> Levels | None:
        """Return the limit of the levels, or None if they diverge."""

    def converges_in_the_mean(self) -> bool: ...


def dynamics(plan: Plan, conditions: Conditions) -> Dynamics:
    """Return the recursion that suits the plan's protocol."""
    if plan.method.protocol == "incremental":
        return Incremental(plan, conditions)
    return Simultaneous(plan, conditions)


class Inputs:
    """The signal's side of the recursion.

    `lam` is (modes, nodes) and `v` is (nodes,). `repeats` counts the taps that each mode stands for, and `start` is
    each mode's squared error before the first round.
    """

    def __init__(self, plan: Plan) -> None:
        signal = plan.signal
        assert signal
        eigenvalues, self.repeats, self.start = matrices.input_modes(signal)
        self.lam = np.outer(eigenvalues, [signal.number("input_var", k) for k in plan.layout.nodes])
        # Instability shows as the growth of what noise drives, so there has to be a trace of it.
        self.v = np.maximum(matrices.noise_variances(plan), 1e-30 * self.lam.max())
        self.q = signal.number("drift_var", 0)
        self.kurtosis = 0.0 if signal.complex else 1.0  # circular inputs lack the term lam_k V_k


class Simultaneous(Inputs):
    """The recursion of every protocol in which all nodes step at once, in the symbols that head this file.

    B, X and Y are (modes, state, state), Z is (state, state) and G is (state, nodes). E is (nodes, state), and so is
    `own`, which picks each node's own weight error out of the state.
    """

    def __init__(self, plan: Plan, conditions: Conditions) -> None:
        super().__init__(plan)
        protocol = plan.method.protocol
        if protocol == "center" and COORDINATOR in conditions.absent:
            protocol = "alone"

        # These hold unless the protocol says otherwise.
        count = len(plan.layout.nodes)
        eye = np.eye(count)
        self.mu = np.full(count, plan.method.effective_mu)
        self.rho = np.zeros(count)
        self.G = self.E = self.own = eye
        self._decay = 1 - self.mu * self.lam  # (modes, nodes): what a step leaves of the mean error
        self._combines_first = protocol == "cta"
        self._weight_variances: Array | None = None  # c (1 - c) a^2, if any link loses messages

        D = self._decay[:, :, None] * eye
        if protocol == "center":
            self._set_up_center(plan, conditions.absent)
        elif protocol in matrices.DLMS:
            self._set_up_dlms(plan, conditions, D)
        elif protocol == "alone":
            self._set_up_diffusion(eye, conditions, D)
        else:
            self._set_up_diffusion(matrices.combination(plan, conditions.absent), conditions, D)

        is_error = self.own.any(axis=0)
        self.oo = np.outer(is_error, is_error).astype(float)
        self.flops_per_round = 6.0 * len(self.B) * len(self.oo) ** 3

    def _set_up_diffusion(self, weights: Array, conditions: Conditions, D: Array) -> None:
        """Set up a state of one error for each node. A lost message's weight goes to the node itself."""
        r = conditions.link_noise[:-1, :-1]
        c = conditions.link_chance[:-1, :-1]
        link_weights = weights * (1 - np.eye(len(weights)))
        mean_link_weights = c * link_weights
        A = mean_link_weights + np.diag(1 - mean_link_weights.sum(axis=1))
        heard_noise = (r * c * link_weights**2).sum(axis=1)
        variances = c * (1 - c) * link_weights**2
        if variances.any():
            self._weight_variances = variances
        if self._combines_first:
            self.B = D @ A
            self.E = A
            self.rho = heard_noise
            self.Z = (D * heard_noise) @ D
        else:
            self.B = A @ D
            self.G = A
            self.Z = np.diag(heard_noise)

    def _set_up_center(self, plan: Plan, absent: Collection[NodeId]) -> None:
        """Set up a state of one error, which all nodes share and to which each adds its share of the step."""
        is_present = [k not in absent for k in plan.layout.nodes]
        self.mu = self.mu * matrices.shares(plan) * is_present
        self.B = (1 - self.lam @ self.mu)[:, None, None]
        self.G = np.ones((1, len(self.mu)))
        self.Z = np.zeros((1, 1))
        self.E = self.own = self.G.T

    def _set_up_dlms(self, plan: Plan, conditions: Conditions, D: Array) -> None:
        """Set up a state of the errors e, each node's sum y of multipliers, and a one-round memory m of link noise.

        e <- (D - 2 pull L) e - pull y + gain pull H m;   y <- y + L e - H m;   each plus J times fresh link noise.
        H maps a slot of m to the nodes that it disturbs: its own node, or a bridge's group.
        """
        count = len(self.mu)
        eye = np.eye(count)
        pull = plan.method.pull(plan.layout.largest_degree)
        L = matrices.consensus_laplacian(plan, conditions.absent)
        if plan.method.protocol == "dlms":
            H = eye
            gain = 1
            noise_columns = _dlms_noise_columns(plan, conditions, pull)
        else:
            H = matrices.groups(plan, conditions.absent)
            gain = 2
            noise_columns = _bridge_noise_columns(plan, conditions, pull, H)

        size = 2 * count + H.shape[1]
        self.B = np.zeros((len(D), size, size))
        self.B[:, : 2 * count] = np.block([[-2 * pull * L, -pull * eye, gain * pull * H], [L, eye, -H]])
        self.B[:, :count, :count] += D
        J = np.reshape(noise_columns, (-1, size)).T
        self.Z = J @ J.T
        self.G = np.eye(size, count)
        self.E = self.own = self.G.T

    def _drive(self, Y: Array, with_noise: bool = True) -> Array:
        """Return G diag(t) G' plus the scatter. Without the noises rho and v, that is linear in Y."""
        rho = self.rho if with_noise else 0.0
        v = self.v if with_noise else 0.0
        scatter = self._scatter(Y) if self._combines_first else 0.0
        excess = self.lam * (_diagonal(self.E, Y) + scatter + rho)
        t = self.mu**2 * self.lam * (self.kurtosis * excess + self.repeats @ excess + v)
        drive = (self.G * t[:, None, :]) @ self.G.T
        if self._weight_variances is None:
            return drive

        eye = np.eye(len(self.mu))
        decay = self._decay
        if self._combines_first:
            added_variances = decay**2 * scatter
        else:
            after_step = decay[:, :, None] * Y * decay[:, None, :] + t[:, None, :] * eye
            added_variances = self._scatter(after_step)
        return drive + added_variances[:, None, :] * eye

    def _scatter(self, S: Array) -> Array:
        """Return the variance, as (modes, nodes), that lossy links add when estimates of covariance S are combined."""
        if self._weight_variances is None:
            return np.zeros(self.lam.shape)
        variances = np.einsum("mii->mi", S)
        difference_variances = variances[:, :, None] + variances[:, None, :] - 2 * S
        return (self._weight_variances * difference_variances).sum(axis=-1)

    def _levels(self, Y: Array, X: Array) -> Levels:
        """Return the EMSE, from the covariance Y before a round, and the MSD, from the covariance X after it."""
        emse = self.repeats @ (self.lam * _diagonal(self.own, Y))
        msd = self.repeats @ _diagonal(self.own, X)
        return np.array([emse, msd])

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
        """Return the limit of the levels, or None if they diverge.

        The limit is a series. Its first term is the covariance that the noises build up through B. Each further term is
        what the one before builds up by raising t.
        """
        powers = self._doubled_powers()
        if powers is None:
            return None

        def built_up(X: Array) -> Array:
            """Return the sum of B^n X B^n' over all n. Lyapunov solvers would fail on D-LMS's eigenvalue at 1."""
            for B in powers:
                X = X + B @ X @ B.mT
            return X

        drift = self.q * self.oo
        term = built_up(self.B @ drift @ self.B.mT + self._drive(drift[None]) + self.Z)
        total = term
        size = self._error_size(term)
        ratio = np.inf
        while size > 1e-7 * self._error_size(total):
            earlier_size = size
            earlier_ratio = ratio
            term = built_up(self._drive(term, with_noise=False))
            total = total + term
            size = self._error_size(term)
            ratio = size / earlier_size
            if abs(ratio - earlier_ratio) < 1e-4 * ratio:  # the rest is a geometric series
                if ratio >= 1:
                    return None
                total = total + term * ratio / (1 - ratio)
                break
            if not size < 1e100:
                return None
        return self._levels(total + drift, total)

    def _doubled_powers(self) -> list[Array] | None:
        """Return B, B^2, B^4 and so on, until they leave nothing of the errors. Return None if they grow."""
        count = len(self.mu)
        powers = [self.B]
        while len(powers) < MOST_DOUBLINGS and 1e-9 < abs(powers[-1][:, :count, :count]).max() < 1e9:
            powers.append(powers[-1] @ powers[-1])
        return powers if abs(powers[-1]).max() < 1e9 else None

    def _error_size(self, X: Array) -> float:
        """Return the variance of the weight errors in X, summed over the modes and nodes."""
        return float(_diagonal(self.own, X).sum())


def _dlms_noise_columns(plan: Plan, conditions: Conditions, pull: float) -> list[Array]:
    """Return the columns of J for plain D-LMS. Each says how the noise on one vector enters (e, y, m)."""
    r = conditions.link_noise[:-1, :-1]
    eye = np.eye(len(r))
    columns = []
    for k, sender in np.argwhere(matrices.adjacency(plan, conditions.absent) * r):
        both = eye[k] + eye[sender]
        deviation = r[k, sender] ** 0.5
        on_weights = np.concatenate([2 * pull * eye[k], -eye[k], -both / 2])
        on_multipliers = np.concatenate([pull * eye[k] / 2, -eye[k] / 2, -both / 4])
        columns += [deviation * on_weights, deviation * on_multipliers]
    return columns


def _bridge_noise_columns(plan: Plan, conditions: Conditions, pull: float, H: Array) -> list[Array]:
    """Return the columns of J for D-LMS with bridges: for each link, one for either direction."""
    r = conditions.link_noise[:-1, :-1]
    eye = np.eye(len(r))
    bridges = matrices.bridges(plan, conditions.absent)
    columns = []
    for k, group in np.argwhere(H):
        bridge = bridges[group]
        if k == bridge:
            continue
        members = H[:, group]
        size = members.sum()
        slot = np.eye(len(bridges))[group]
        from_bridge = r[k, bridge] ** 0.5 * np.concatenate([2 * pull * eye[k], -eye[k], -slot / size])
        to_bridge = r[bridge, k] ** 0.5 * np.concatenate([2 * pull * members, -members, -slot]) / size
        columns += [from_bridge, to_bridge]
    return columns


def _diagonal(M: Array, X: Array) -> Array:
    """Return the diagonal of M X M' for each mode, as (modes, rows of M)."""
    picks_first_entries = np.count_nonzero(M) == len(M) and (M.diagonal() == 1).sum() == len(M)
    if picks_first_entries:
        return np.einsum("mii->mi", X)[:, : len(M)]
    return (M @ X * M).sum(axis=-1)


class Incremental(Inputs):
    """The recursion of the ring. One estimate visits the live nodes in turn, so each mode's covariance is a number."""

    def __init__(self, plan: Plan, conditions: Conditions) -> None:
        super().__init__(plan)
        self.mu = matrices.shares(plan) * plan.method.effective_mu
        self.order = [k for k in plan.layout.nodes if k not in conditions.absent]
        # The noise on the link into each node. A lone node has no link.
        if len(self.order) > 1:
            self.r = conditions.link_noise[self.order, np.roll(self.order, 1)]
        else:
            self.r = np.zeros(len(self.order))
        self.flops_per_round = NUMPY_OVERHEAD_FLOPS * len(self.order)

    def _lap(self, x: Array) -> tuple[Array, Levels]:
        """Take the modes' variances x once round the ring. Return them, and the levels on the way."""
        levels = np.zeros((2, len(self.mu)))
        x = x + self.q
        for k, r in zip(self.order, self.r, strict=True):
            mu = self.mu[k]
            lam = self.lam[:, k]
            x = x + r
            emse = self.repeats @ (lam * x)
            x = (1 - mu * lam) ** 2 * x + mu**2 * lam * (self.kurtosis * lam * x + emse + self.v[k])
            levels[EMSE, k] = emse
            levels[MSD, k] = self.repeats @ x
        return x, levels

    def rounds(self) -> Iterator[Levels]:
        x = self.start
        while True:
            x, levels = self._lap(x)
            yield levels

    def converges_in_the_mean(self) -> bool:
        decay_per_lap = (1 - self.mu * self.lam)[:, self.order].prod(axis=1)
        return bool(abs(decay_per_lap).max() <= 1)

    def steady_state(self) -> Levels | None:
        """Return the limit of the levels, or None if they diverge. A lap is an affine map, so this is one solve."""
        modes = len(self.start)
        eye = np.eye(modes)
        constant, _ = self._lap(np.zeros(modes))
        linear = np.column_stack([self._lap(unit)[0] - constant for unit in eye])
        if not np.isfinite(linear).all() or abs(np.linalg.eigvals(linear)).max() >= 1:
            return None
        fixed_point = np.linalg.solve(eye - linear, constant)
        _, levels = self._lap(fixed_point)
        return levels
