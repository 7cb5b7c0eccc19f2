"""Turns a plan into the objects that carry it out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from lmsnet_node import catalog
from lmsnet_node.arrays import Array, Shape
from lmsnet_node.faults.kinds import Delay, Kind, Lie, LinkFault, Loss, Noise, SensorFault
from lmsnet_node.faults.lies import Lies
from lmsnet_node.faults.links import Channel, Delays
from lmsnet_node.filters import Filter
from lmsnet_node.filters.blend import Blend
from lmsnet_node.filters.moment_rls import TRUSTED_ROWS
from lmsnet_node.filters.partial import SELECTORS, Selector
from lmsnet_node.filters.scaled import Scaled
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.neighbours import LinkGate, MomentGate, WeightGate
from lmsnet_node.member.member import Member
from lmsnet_node.plugins import loading
from lmsnet_node.plugins.adapters import Rule, UsersFilter, UsersProtocol, UsersRule, UsersSignal
from lmsnet_node.protocols.base import Protocol
from lmsnet_node.round.learner import Learner
from lmsnet_node.round.runner import RoundRunner
from lmsnet_node.rules.base import Weighting
from lmsnet_node.settings import Method, Plan
from lmsnet_node.settings.method import NUMBER_KEYS
from lmsnet_node.settings.run import NETWORK
from lmsnet_node.sources.samples import Source
from lmsnet_node.sources.signals import SIGNALS, ScoredAgainstOptimum
from lmsnet_node.sources.synthetic import Synthetic
from lmsnet_node.streams import BLOCK, Draws, Seeds, Stream
from lmsnet_node.table import each_of, is_users


@dataclass
class Builder:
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
        return 0 if self.plan.behaviour.trusts_few_rows else TRUSTED_ROWS

    def shape(self, nodes: Sequence[NodeId]) -> Shape:
        """Of the leading axes."""
        return self.trials if len(nodes) == 1 else (len(nodes) * (self.trials or (1,))[0],)

    def member(self, node: NodeId, boot: int, now: float, source: Source | None = None) -> Member:
        """`source` holds recorded or live samples; a synthetic signal needs none."""
        runner, plan = self.runner([node]), self.plan
        delays = Delays(node, plan.peers(node), plan.faults_of(Delay), self.seeds)
        losses = self._channel([node], runner.neighbourhood.senders, Loss) if plan.method.is_async else None
        return Member(plan, node, boot, runner, source or self.source(node), now, delays, losses)

    def source(self, node: NodeId) -> Source:
        return self.synthetic(node)

    def synthetic(self, node: NodeId) -> Synthetic:
        plan, signal = self.plan, self.plan.signal
        assert signal
        signal_model: Any = ScoredAgainstOptimum if plan.run.score_against == NETWORK else SIGNALS.get(signal.kind)
        if plan.has_users_signal:
            signal_model = partial(UsersSignal, loading.find_class(signal.kind, self.code))
        faults, guard = plan.faults_of(SensorFault, node), bool(plan.method.guard)
        return Synthetic(signal_model, signal, node, self.seeds, plan.run.samples_per_round, faults, guard)

    def runner(self, nodes: Sequence[NodeId]) -> RoundRunner:
        method = self.plan.method
        learner = self.learner(nodes, is_guarded=method.guard and method.co_operates)
        runner = self._at_work(self.protocol(nodes[0]), learner, nodes)
        # An endless node outlasts its neighbours' mistakes.
        runner.receiver.is_strict = is_users(method.protocol) and self.plan.run.rounds is not None
        runner.takes_weights = bool(self.plan.run.history) or self.plan.model.has_truth  # a blend's change by the row
        return runner

    def protocol(self, node: NodeId) -> Protocol:
        plan = self.plan.at(node)
        method, taps = plan.method, plan.model.taps
        if not is_users(method.protocol):
            supplied = {"plan": plan, "layout": plan.layout, "taps": taps}
            return catalog.build(method.protocol_class, method.settings() | supplied)
        numbers = {key: value for key, value in method.settings().items() if key in NUMBER_KEYS}
        offered = numbers | {"mu": method.effective_mu, "taps": taps, "plan": plan} | method.options
        return UsersProtocol(partial(catalog.build, loading.load(method.protocol, Protocol, self.code), offered))

    def _at_work(self, protocol: Protocol, learner: Learner, nodes: Sequence[NodeId]) -> RoundRunner:
        neighbourhood = self.plan.neighbourhood(nodes, self.shape(nodes))
        lies = Lies(faults, neighbourhood.at(0).id) if (faults := self.plan.faults_of(Lie, *nodes)) else None
        rule = self.rule(nodes[0], learner.filter)
        return RoundRunner(protocol, learner, rule, neighbourhood, partial(self.channel, nodes), lies)

    def channel(self, receivers: Sequence[NodeId], senders: Array) -> Channel | None:
        """A node that runs free has to lose messages earlier, before it picks the newest."""
        return self._channel(receivers, senders, *([Noise] if self.plan.method.is_async else [Loss, Noise]))

    def _channel(self, receivers: Sequence[NodeId], senders: Array, *kinds: type[Kind]) -> Channel | None:
        faults = [fault for fault in self.plan.faults_of(LinkFault) if not fault.is_a(Delay)]
        stride, shape = self.plan.steps_per_round, self.shape(receivers)
        return Channel(senders, receivers, faults, self.seeds, stride, shape, kinds) or None

    def rule(self, node: NodeId, filter_: Filter) -> Weighting:
        method = self.plan.method.at(node)
        if is_users(method.weights):
            rule = catalog.build(loading.load(method.weights, Rule, self.code), method.options)
            return UsersRule(rule, filter_.as_estimate)
        behaviour = self.plan.behaviour
        supplied = {"withdraws": behaviour.withdraws_on_bias, "sends_on_all_links": behaviour.sends_on_unweighted_links}
        return catalog.build(method.rule_class, method.settings() | supplied)

    def learner(self, nodes: Sequence[NodeId], blended: bool = True, is_guarded: bool | None = False) -> Learner:
        method, model = self.plan.method, self.plan.model
        share = self.plan.step_share(nodes[0])
        draws = Draws(self.seeds, nodes, self.shape(nodes))
        filter_ = self.filter(draws, share)
        if model.offsets and model.spreads:
            filter_ = Scaled(filter_, model.offsets, model.spreads)
        if method.blend and blended:
            filter_ = Blend(filter_, self.filter(draws), model.persistence, self.trusted_rows)
        gate = self._gate(filter_, nodes, share) if is_guarded else None
        return Learner(filter_, draws, model.taps, model.dtype, gate)

    def _gate(self, filter_: Filter, nodes: Sequence[NodeId], step_share: float) -> LinkGate:
        method, model, shape = self.plan.method, self.plan.model, self.shape(nodes)
        if method.filter_class.is_scale_free:
            forgetting = max(each_of(method.forgetting)) ** step_share
            return MomentGate(shape, forgetting, keeps_peak=self.plan.behaviour.remembers_largest_sums)
        return WeightGate(filter_, shape, model.taps, model.dtype, step_share if method.has_step else 1.0)

    def filter(self, draws: Draws, share: float = 1.0) -> Filter:
        """Of the nodes that have these draws. `share` is the part of each step that it takes."""
        plan, nodes = self.plan, draws.nodes
        method, model = plan.method.at(nodes[0]), plan.model
        if is_users(method.filter):
            offered = {"mu": method.effective_mu * share, "forgetting": method.forgetting, "taps": model.taps}
            cls = loading.load(method.filter, Filter, self.code)
            offered |= {"random": draws} if "random" in catalog.settings_of(cls) else {}
            return UsersFilter(catalog.build(cls, offered | method.options))
        cls = method.filter_class
        settings = catalog.defaults_of(cls) | cls.defaults(plan.filter_prior(nodes[0])) | method.settings()
        settings |= {"taps": model.taps, "intercept": model.intercept, "kept_rows": self.trusted_rows}
        settings |= {"partial": self.selector(method, nodes), "samples_per_round": plan.run.samples_per_round}
        return catalog.build(cls, cls.with_step_share(settings, share))

    def selector(self, method: Method, nodes: Sequence[NodeId]) -> Selector | None:
        if method.partial is None:
            return None
        draws = Stream.joined([self.seeds.uniform("partial", node) for node in nodes])
        return catalog.build(SELECTORS[method.partial], {"updated_taps": method.updated_taps, "draws": draws})
