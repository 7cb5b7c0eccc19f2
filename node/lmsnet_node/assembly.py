"""Turns a plan into the objects that carry it out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from lmsnet_node import catalog, plugins
from lmsnet_node.arrays import Array, Shape
from lmsnet_node.faults.channel import Channel
from lmsnet_node.faults.delays import Delays
from lmsnet_node.faults.kinds import Delay, Kind, Lie, LinkFault, Loss, Noise, SensorFault
from lmsnet_node.faults.lies import Lies
from lmsnet_node.filters import Filter
from lmsnet_node.filters.blend import Blend
from lmsnet_node.filters.moment_rls import TRUSTED_ROWS
from lmsnet_node.filters.partial import SELECTORS, Selector
from lmsnet_node.filters.scaled import Scaled
from lmsnet_node.filters.users import UsersFilter
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.bars import LinkGate
from lmsnet_node.guard.moments import MomentGate
from lmsnet_node.guard.weights import WeightGate
from lmsnet_node.member.member import Member
from lmsnet_node.protocols.base import Protocol
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.neighbourhood import Neighbourhood
from lmsnet_node.protocols.participant import Participant
from lmsnet_node.rules.base import Weighting
from lmsnet_node.rules.users import Rule, UsersRule
from lmsnet_node.settings import Plan
from lmsnet_node.settings.method import is_users
from lmsnet_node.sources.samples import Source
from lmsnet_node.sources.synthetic import Synthetic
from lmsnet_node.streams import BLOCK, Draws, Seeds, Stream


@dataclass
class Assembly:
    """Its methods that take `nodes` build for one node, or for a group whose nodes are lanes of one array."""

    plan: Plan
    code: Path | None = None  # where the user's own classes are
    trials: Shape = ()  # one trial has no axis, and so does the very arithmetic of a real node
    batch: int = 0
    block: int = BLOCK

    @cached_property
    def seeds(self) -> Seeds:
        return Seeds(self.plan.run.seed, self.batch, self.trials, self.block)

    @property
    def trusted_rows(self) -> int:
        return TRUSTED_ROWS if self.plan.revision > 1 else 0

    def shape(self, nodes: Sequence[NodeId]) -> Shape:
        """Of the leading axes."""
        return self.trials if len(nodes) == 1 else (len(nodes) * (self.trials or (1,))[0],)

    def member(self, node: NodeId, boot: int, now: float, source: Source | None = None) -> Member:
        """`source` holds recorded or live samples; a synthetic signal needs none."""
        participant, plan = self.participant([node]), self.plan
        delays = Delays(node, plan.peers(node), plan.faults_of(Delay), self.seeds)
        losses = self._channel([node], participant.neighbourhood.senders, Loss) if plan.method.runs_free else None
        return Member(plan, node, boot, participant, source or self.source(node), now, delays, losses)

    def source(self, node: NodeId) -> Source:
        return self.synthetic(node)

    def synthetic(self, node: NodeId) -> Synthetic:
        assert self.plan.signal
        faults = self.plan.faults_of(SensorFault, node)
        per_round, guard = self.plan.run.samples_per_round, bool(self.plan.method.guard)
        return Synthetic(self.plan.signal, node, self.seeds, per_round, faults, guard)

    def participant(self, nodes: Sequence[NodeId]) -> Participant:
        method = self.plan.method
        protocol = catalog.build(method.protocol_class, method.settings() | {"plan": self.plan})
        return self._at_work(protocol, self.learner(nodes, is_guarded=method.guard and method.co_operates), nodes)

    def _at_work(self, protocol: Protocol, learner: Learner, nodes: Sequence[NodeId]) -> Participant:
        neighbourhood = Neighbourhood(self.plan, nodes, self.shape(nodes))
        lies = Lies(faults, neighbourhood.at(0).id) if (faults := self.plan.faults_of(Lie, *nodes)) else None
        rule = self.rule(learner.filter)
        return Participant(protocol, learner, rule, neighbourhood, partial(self.channel, nodes), lies)

    def channel(self, receivers: Sequence[NodeId], senders: Array) -> Channel | None:
        """A node that runs free has to lose messages earlier, before it picks the newest."""
        return self._channel(receivers, senders, *([Noise] if self.plan.method.runs_free else [Loss, Noise]))

    def _channel(self, receivers: Sequence[NodeId], senders: Array, *kinds: type[Kind]) -> Channel | None:
        faults = [fault for fault in self.plan.faults_of(LinkFault) if not fault.is_a(Delay)]
        stride, shape = self.plan.steps_per_round, self.shape(receivers)
        return Channel(senders, receivers, faults, self.seeds, stride, shape, kinds) or None

    def rule(self, filter_: Filter) -> Weighting:
        method = self.plan.method
        if method.weights and is_users(method.weights):
            return UsersRule(plugins.instantiate(method.weights, Rule, self.code, method.options), filter_.as_estimate)
        return catalog.build(method.rule_class, method.settings())

    def learner(self, nodes: Sequence[NodeId], blended: bool = True, is_guarded: bool | None = False) -> Learner:
        method, model = self.plan.method, self.plan.model
        share = method.protocol_class.step_share(self.plan, nodes[0])
        filter_ = self.filter(nodes, share)
        if model.offsets and model.spreads:
            filter_ = Scaled(filter_, model.offsets, model.spreads)
        if method.blend and blended:
            filter_ = Blend(filter_, self.filter(nodes), model.persistence, self.trusted_rows)
        gate = self._gate(filter_, self.shape(nodes), share) if is_guarded else None
        return Learner(filter_, Draws(self.seeds, nodes, self.shape(nodes)), model.taps, model.dtype, gate)

    def _gate(self, filter_: Filter, shape: Shape, step_share: float) -> LinkGate:
        method, model = self.plan.method, self.plan.model
        if method.filter_class.shares_moments:
            return MomentGate(shape, method.forgetting**step_share)
        return WeightGate(filter_, shape, model.taps, model.dtype, step_share if method.has_step else 1.0)

    def filter(self, nodes: Sequence[NodeId], share: float = 1.0) -> Filter:
        """`share` is the part of each step that it takes."""
        method, model = self.plan.method, self.plan.model
        if method.filter and is_users(method.filter):
            offered = {"mu": method.effective_mu * share, "forgetting": method.forgetting, "taps": model.taps}
            return UsersFilter(plugins.instantiate(method.filter, Filter, self.code, offered | method.options))
        of_data = {"taps": model.taps, "intercept": model.intercept, "kept_rows": self.trusted_rows}
        settings = method.settings() | of_data | {"partial": self.selector(nodes)}
        return catalog.build(method.filter_class, method.filter_class.with_step_share(settings, share))

    def selector(self, nodes: Sequence[NodeId]) -> Selector | None:
        method = self.plan.method
        if method.partial is None:
            return None
        draws = Stream.joined([self.seeds.uniform("partial", node) for node in nodes])
        return catalog.build(SELECTORS[method.partial], {"updated_taps": method.updated_taps, "draws": draws})
