"""What every schedule is, and what they share: ending a round, snapshots, recall, and leaving."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from typing import Protocol, runtime_checkable

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, StateDict
from lmsnet_node.faults.kinds import Slow
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.neighbours import LinkGate
from lmsnet_node.guard.own_model import CheckpointValidator
from lmsnet_node.live.forecast import Answer
from lmsnet_node.member.events import Barred, LetBack, Output, Snapshot, Waited, Warned
from lmsnet_node.member.membership import Membership, Peer
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.pacing import Pacer
from lmsnet_node.member.position import ENDLESS, FINISHED
from lmsnet_node.protocols.base import Reach
from lmsnet_node.round.payload import Payload
from lmsnet_node.round.runner import RoundDone, RoundRunner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Source

NOTICED_S = 0.002  # a shorter wait is the ordinary cost of an exchange
WINDOW_S, NOTICED_SHARE = 1.0, 0.2
SOURCE = "source"  # where a snapshot keeps what a live source has learnt of its sensor


@runtime_checkable
class LiveSource(Source, Protocol):
    """A source whose readings come as they are made, and are each answered."""

    @property
    def is_waiting(self) -> bool:
        """Whether it has a reading that no round has taken yet."""

    def answer(self, errors: Array, weights: Callable[[], Array | None]) -> tuple[Sequence[Answer], Sequence[str]]:
        """Return the answers to the readings that have been taken, and any warnings about those."""


class Waits:
    """A peer whose timetable is a little later is waited for in every round, at no cost. So short waits count only
    while the member falls short of its rate.
    """

    def __init__(self, output: Output, rate_hz: float | None) -> None:
        self._output, self._period_s = output, 1 / rate_hz if rate_hz else 0.0
        self._seconds: dict[NodeId, float] = {}
        self._long_waits_s, self._began_at, self._first_round = 0.0, 0.0, 0

    def add(self, awaited_until: Mapping[NodeId, float], wait_s: float, round_: int, now: float) -> None:
        """The peers share the wait by how late each was."""
        late_s = {peer: at - (now - wait_s) for peer, at in awaited_until.items() if at > now - wait_s}
        if not self._seconds:
            self._long_waits_s, self._began_at, self._first_round = 0.0, now - wait_s, round_
        all_late_s = sum(late_s.values())
        for peer, each in late_s.items():
            self._seconds[peer] = self._seconds.get(peer, 0.0) + wait_s * each / all_late_s
        self._long_waits_s += wait_s * (wait_s > 2 * self._period_s)
        if (span_s := now - self._began_at) < WINDOW_S:
            return
        keeps_pace = (round_ + 1 - self._first_round) * self._period_s > 0.9 * span_s
        if (self._long_waits_s if keeps_pace else sum(self._seconds.values())) >= NOTICED_SHARE * span_s:
            seconds = {k: round(each, 3) for k, each in self._seconds.items()}
            self._output.events.append(Waited(round_, seconds, round(span_s, 3), self._first_round))
        self._seconds = {}


class Schedule:
    """Decides when an exchange is over. A subclass overrides `on_payload`, `on_status` and `work`."""

    def __init__(self, plan: Plan, membership: Membership, runner: RoundRunner, source: Source) -> None:
        self._membership = membership
        self._runner = runner
        self._source = source
        self._id = membership.id
        self._own = membership.position
        self._peers = membership.peers
        self._output = membership.output
        is_ring, learner = plan.reach is Reach.RING, runner.learner
        startup_rounds = 2 if is_ring else plan.layout.diameter + 1
        self._pacer = Pacer(plan.rate_hz, startup_rounds, plan.faults_of(Slow, membership.id))
        self._saved: Checkpointed = learner if is_ring else runner
        self._wants_snapshot = False
        self._waits = Waits(self._output, plan.rate_hz)
        self._vetting: CheckpointValidator | None = None
        if plan.method.guard and learner.state.ndim == 1:
            self._vetting = CheckpointValidator(plan.run.samples_per_round, is_real_sensor=plan.signal is None)
        self._barred: Mapping[NodeId, str] = {}
        self._has_overshot, self._saves_mid_round = False, plan.goes_by_readings
        self._live = source if isinstance(source, LiveSource) else None

    def on_payload(self, peer: Peer, payload: Payload, now: float) -> bool:
        """Take a peer's numbers in, and return whether `work` may now have more to do."""
        raise NotImplementedError

    def on_status(self, peer: Peer, status: Heartbeat, now: float) -> None:
        """Take a peer's heartbeat in."""
        raise NotImplementedError

    def work(self, now: float) -> float:
        """Make what progress is possible, at most one round, and return when there will be more to do."""
        raise NotImplementedError

    def wind_up(self) -> None:
        """Note that the driver wants to stop between two rounds."""

    # What a review of the membership asks. `Watcher` explains each.

    def reconsider(self, now: float) -> float:
        return inf

    def audience(self, now: float) -> Iterable[Peer]:
        return self._peers.values()

    def extras(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        raise NotImplementedError

    def misses(self, peer: Peer) -> bool:
        return True

    # What all schedules share.

    def _complete(self, done: RoundDone, awaited_until: Mapping[NodeId, float] = {}, keeps_step: bool = False) -> None:
        self._output.rounds.append(done)
        if self._live is not None:
            self._answer(done.errors)
        if self._vetting is not None:
            self._guard(self._vetting, done)
        self._own.end_round(keeps_step)
        if done.wait_s > NOTICED_S:
            self._waits.add(awaited_until, done.wait_s, done.round, done.time_s)
        if self._wants_snapshot:
            self._output.snapshot = self.snapshot()

    def _answer(self, errors: Array) -> None:
        """Answer a live source's readings, as soon as their errors are known."""
        if self._live is not None:
            answers, warnings = self._live.answer(errors, lambda: self._runner.learner.model)
            self._output.answers += answers
            self._output.events += [Warned(self._own.round, text) for text in warnings]

    def _guard(self, vetting: CheckpointValidator, done: RoundDone) -> None:
        learner, began_with = self._runner.learner, self._runner.node.w
        if not self._own.has_learnt and vetting.best is None and began_with.any():
            vetting.best = learner.filter.weights(began_with)  # as its neighbours gave it
        vetting.add(done.samples)
        if learner.gate:
            self._tell_verdicts(learner.gate, done.round)

    def _tell_verdicts(self, gate: LinkGate, round_: int) -> None:
        events = self._output.events
        if (barred := gate.bars.reasons) is not self._barred:
            events += [LetBack(round_, k) for k in self._barred if k not in barred]
            events += [Barred(round_, k, why) for k, why in barred.items() if k not in self._barred]
            self._barred = barred
        if not self._has_overshot and gate.overshoots:
            self._has_overshot = True
            events.append(Warned(round_, "this node's step is far too large, so its neighbours may bar it; lower mu"))

    def snapshot(self) -> Snapshot | None:
        self._wants_snapshot = self._own.is_mid_round and not self._saves_mid_round
        if self._wants_snapshot:
            return None
        of_source = {SOURCE: self._source.save()} if isinstance(self._source, Checkpointed) else {}
        weights = self._runner.learner.model
        is_spoilt = self._vetting is not None and self._vetting.is_spoilt(weights)
        return Snapshot(self._own.round + self._own.is_mid_round, weights, self._saved.save() | of_source, is_spoilt)

    def resume(self, round_: int, memory: StateDict, weights: Array | None) -> None:
        learner = self._runner.learner
        self._saved.load({name: part for name, part in memory.items() if name != SOURCE})
        if isinstance(self._source, Checkpointed) and SOURCE in memory:
            self._source.load(memory[SOURCE])
        if weights is not None:
            learner.state = learner.filter.state_for(weights)
        if self._vetting:
            self._vetting.best = learner.model
        self._own.seek(round_)
        self._own.is_veteran = self._saves_mid_round

    def _after_training(self, now: float) -> float:
        """Recall with frozen weights, then linger while a neighbour may still need something resent."""
        position = self._own
        if position.round < position.rounds:
            if position.rounds == ENDLESS and now < (due := self._pacer.due(position.round)):
                return due
            self._complete(self._runner.recall(position.round, self._source.take(position.round), now))
            return now
        if position.phase is not FINISHED:
            position.finish()
            self._membership.announce(self.audience(now))
            return now
        self._output.is_done = not any(
            peer.alive and peer.phase is not FINISHED and peer.step <= position.step
            for peer in self._membership.peers.values()
        )
        return inf
