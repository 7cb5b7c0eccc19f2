"""Turns a plan into a node's state machine. A new filter or protocol is named here."""

from dataclasses import dataclass, field
from pathlib import Path

from lmsnet_node import plugins
from lmsnet_node.filters import CG, LMS, NLMS, RLS, Filter, Huber, MomentRLS, partial
from lmsnet_node.filters.blend import Blend
from lmsnet_node.filters.moment_rls import TRUSTED_ROWS
from lmsnet_node.filters.scaled import Scaled
from lmsnet_node.filters.users import UsersFilter
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.algorithm import Algorithm, Alone
from lmsnet_node.protocols.center import CenterSensor
from lmsnet_node.protocols.channel import Channel
from lmsnet_node.protocols.diffusion import AdaptThenCombine, CombineThenAdapt
from lmsnet_node.protocols.dlms import Bridged, BridgeFree
from lmsnet_node.protocols.election import Election
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.lockstep import LockStep
from lmsnet_node.protocols.member import Member, Parts
from lmsnet_node.protocols.neighbourhood import Neighbourhood
from lmsnet_node.protocols.ring import Ring, convex_mixer, take_token
from lmsnet_node.protocols.rules import AdaptiveDistance, AdaptiveHastings, Rule
from lmsnet_node.settings import Plan
from lmsnet_node.settings.fault import LINK_FAULTS, SENSOR_FAULTS
from lmsnet_node.settings.method import RINGS, is_users
from lmsnet_node.sources.samples import Source
from lmsnet_node.sources.synthetic import Synthetic
from lmsnet_node.streams import Seeds


@dataclass
class Assembly:
    plan: Plan
    code: Path | None = None  # where the user's own classes are
    trials: tuple[int, ...] = ()
    batch: int = 0
    seeds: Seeds = field(init=False)

    def __post_init__(self) -> None:
        self.seeds = Seeds(self.plan.run.seed, self.batch, self.trials)

    @property
    def trusted_rows(self) -> int:
        return TRUSTED_ROWS if self.plan.revision > 1 else 0

    def member(self, node: NodeId, boot: int, now: float, source: Source | None = None) -> Member:
        """`source` holds recorded or live samples; a synthetic signal needs none."""
        method = self.plan.method
        source = source or self.synthetic(node)
        parts = Parts(self.plan, node, boot, self.learner(node), source, self.channel(node))
        if method.protocol in RINGS:
            mixer = convex_mixer(method.mix, method.mix_gain) if method.protocol == "convex" else take_token
            return Ring(parts, mixer, now)
        return LockStep(parts, self.algorithm(node, parts.learner), now)

    def synthetic(self, node: NodeId) -> Synthetic:
        assert self.plan.signal
        faults = [f for f in self.plan.faults if f.kind in SENSOR_FAULTS and f.target == node]
        per_round, guard = self.plan.run.samples_per_round, bool(self.plan.method.guard)
        return Synthetic(self.plan.signal, node, self.seeds, per_round, faults, guard)

    def channel(self, member: NodeId) -> Channel | None:
        faults = [fault for fault in self.plan.faults if fault.kind in LINK_FAULTS]
        return Channel(member, faults, self.seeds) if faults else None

    def algorithm(self, node: NodeId, learner: Learner) -> Algorithm:
        method, layout = self.plan.method, self.plan.layout
        near = Neighbourhood(self.plan, node)
        match method.protocol:
            case "atc":
                return AdaptThenCombine(learner, near, self.rule())
            case "cta":
                return CombineThenAdapt(learner, near, self.rule())
            case "dlms" if layout.whole and not layout.motion:
                return BridgeFree(learner, near, lambda degree: method.pull(layout.largest_degree))
            case "dlms":
                return BridgeFree(learner, near, method.pull)
            case "dlms-bridge":
                election = Election(node, layout.graph, method.bridges or ())
                return Bridged(learner, near, method.pull(layout.largest_degree), election)
            case "center":
                return CenterSensor(learner, near)
            case "alone":
                return Alone(learner, near)
        raise NotImplementedError(f"Assembly.algorithm has no case for {method.protocol}")

    def rule(self) -> str | Rule:
        method = self.plan.method
        name = method.weights or "metropolis"
        if is_users(name):
            return plugins.instantiate(name, Rule, self.code, method.options)
        learnt = {"adaptive": AdaptiveHastings, "adaptive-distance": AdaptiveDistance}
        return learnt[name](method.flat_below) if name in learnt else name

    def learner(self, node: NodeId, blended: bool = True) -> Learner:
        method, model = self.plan.method, self.plan.model
        filter_ = self.filter(node)
        if model.offsets and model.spreads:
            filter_ = Scaled(filter_, model.offsets, model.spreads)
        if method.blend and blended:
            own = MomentRLS(method.forgetting, model.intercept, self.trusted_rows)
            filter_ = Blend(filter_, own, model.persistence, self.trusted_rows)
        return Learner(filter_, self.trials, model.taps, model.dtype)

    def filter(self, node: NodeId) -> Filter:
        method, model = self.plan.method, self.plan.model
        share = self.ring_share(node) if method.protocol == "incremental" else 1.0
        mu, selector = method.effective_mu * share, self.selector(node)
        match method.filter:
            case "lms":
                return LMS(mu, selector)
            case "nlms":
                return NLMS(mu, method.eps, selector)
            case "huber":
                return Huber(mu, method.threshold, selector)
            case "rls":
                return RLS(method.forgetting, method.delta, selector)
            case "cg":
                return CG(method.forgetting, method.eta, method.delta, selector)
            case "moment-rls":
                return MomentRLS(method.forgetting**share, model.intercept, self.trusted_rows)
        offered = {"mu": mu, "forgetting": method.forgetting, "taps": model.taps}
        return UsersFilter(plugins.instantiate(method.filter or "", Filter, self.code, offered | method.options))

    def ring_share(self, node: NodeId) -> float:
        """This node's part of a lap's step, so that one mu means one convergence rate in every protocol."""
        nodes = self.plan.layout.nodes
        if self.plan.method.weights == "uniform":
            return 1 / len(nodes)
        return 1 / self.plan.noise_var(node) / sum(1 / self.plan.noise_var(k) for k in nodes)

    def selector(self, node: NodeId) -> partial.Selector | None:
        name, taps = self.plan.method.partial, self.plan.method.updated_taps
        if name is None or taps is None:
            return None
        if name == "stochastic":
            return partial.Stochastic(taps, self.seeds.uniform("partial", node))
        return {"periodic": partial.Periodic, "sequential": partial.Sequential, "mmax": partial.MMax}[name](taps)
