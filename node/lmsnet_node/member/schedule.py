"""The base of all schedules. A schedule decides when a round begins, and when each of its exchanges is over.

The subclasses, in lockstep.py, asynchronous.py and ring.py, differ only in that. They share what follows a round:

- Every round ends in `_complete`, which puts it in the output, answers a live sensor's readings, reports the guard's
  verdicts and any long waits, and moves the position on.
- A snapshot is taken between two rounds. Only a node that goes by its readings is saved in the middle of one, since
  its round may stay open for an hour.
- After training a member recalls with frozen weights, and then lingers until no live peer is behind it.
"""

from collections.abc import Iterable, Mapping
from math import inf

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, StateDict
from lmsnet_node.faults.kinds import Slow
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.neighbours import LinkGate
from lmsnet_node.guard.own_model import CheckpointValidator
from lmsnet_node.member.events import Barred, LetBack, Output, Snapshot, Waited, Warned
from lmsnet_node.member.membership import Membership, Peer
from lmsnet_node.member.messages import Heartbeat, SharedReading
from lmsnet_node.member.pacing import Pacer
from lmsnet_node.member.position import ENDLESS, FINISHED
from lmsnet_node.member.sharing import LiveSource
from lmsnet_node.protocols.base import Reach
from lmsnet_node.round.payload import Payload
from lmsnet_node.round.runner import RoundDone, RoundRunner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Source

NOTICED_S = 0.002  # a shorter wait is the ordinary cost of an exchange
WINDOW_S = 1.0  # waits are summed over at least this long
NOTICED_SHARE = 0.2  # of a window, that the waits must fill to be reported
LONG_WAIT_ROUNDS = 2
KEPT_PACE_SHARE = 0.9  # of its rate, above which a member counts as keeping pace
SOURCE = "source"  # where a snapshot keeps what a live source has learnt of its sensor


class WaitTracker:
    """Sums up how long a member waits for each peer, and reports the windows of time in which that held it up.

    A peer whose timetable is a little later is waited for in every round, at no cost. So short waits count only
    while the member falls short of its rate.
    """

    def __init__(self, output: Output, rate_hz: float | None) -> None:
        self._output = output
        self._period_s = 1 / rate_hz if rate_hz else 0.0
        # The present window.
        self._seconds: dict[NodeId, float] = {}  # by peer; empty if no window is open
        self._long_waits_s = 0.0
        self._began_at = 0.0
        self._first_round = 0

    def add(self, awaited_until: Mapping[NodeId, float], wait_s: float, round_: int, now: float) -> None:
        """Count a wait that has just ended. The peers share it by how late each was."""
        wait_began_at = now - wait_s
        if not self._seconds:
            self._long_waits_s = 0.0
            self._began_at = wait_began_at
            self._first_round = round_

        lateness = {peer: until - wait_began_at for peer, until in awaited_until.items() if until > wait_began_at}
        all_late_s = sum(lateness.values())
        for peer, late_s in lateness.items():
            self._seconds[peer] = self._seconds.get(peer, 0.0) + wait_s * late_s / all_late_s
        if wait_s > LONG_WAIT_ROUNDS * self._period_s:
            self._long_waits_s += wait_s

        span_s = now - self._began_at
        if span_s >= WINDOW_S:
            self._close_window(round_, span_s)

    def _close_window(self, last_round: int, span_s: float) -> None:
        rounds = last_round + 1 - self._first_round
        keeps_pace = rounds * self._period_s > KEPT_PACE_SHARE * span_s
        counted_s = self._long_waits_s if keeps_pace else sum(self._seconds.values())
        if counted_s >= NOTICED_SHARE * span_s:
            seconds = {peer: round(waited_s, 3) for peer, waited_s in self._seconds.items()}
            self._output.events.append(Waited(last_round, seconds, round(span_s, 3), self._first_round))
        self._seconds = {}


class Schedule:
    """Decides when an exchange is over.

    A subclass overrides at least `on_payload`, `on_heartbeat`, `work` and `offer_and_notes`.
    """

    def __init__(self, plan: Plan, membership: Membership, runner: RoundRunner, source: Source) -> None:
        self._membership = membership
        self._runner = runner
        self._source = source
        self._live = source if isinstance(source, LiveSource) else None
        self._id = membership.id
        self._position = membership.position
        self._peers = membership.peers
        self._output = membership.output

        is_ring = plan.reach is Reach.RING
        startup_rounds = 2 if is_ring else plan.layout.diameter + 1
        self._pacer = Pacer(plan.rate_hz, startup_rounds, plan.faults_of(Slow, membership.id))
        self._waits = WaitTracker(self._output, plan.rate_hz)

        self._saved: Checkpointed = runner.learner if is_ring else runner  # what a snapshot holds
        self._saves_mid_round = plan.goes_by_readings
        self._wants_snapshot = False  # one was asked for in the middle of this round
        self._validator: CheckpointValidator | None = None
        has_lanes = runner.learner.state.ndim > 1
        if plan.method.guard and not has_lanes:
            self._validator = CheckpointValidator(plan.run.samples_per_round, is_real_sensor=plan.signal is None)

        # What has been reported of the guard's verdicts.
        self._barred: Mapping[NodeId, str] = {}
        self._has_overshot = False

    # What the member calls.

    def on_payload(self, peer: Peer, payload: Payload, now: float) -> bool:
        """Take a peer's numbers in, and return whether `work` may now have more to do."""
        raise NotImplementedError

    def on_heartbeat(self, peer: Peer, heartbeat: Heartbeat, now: float) -> None:
        """Take a peer's heartbeat in."""
        raise NotImplementedError

    def on_reading(self, reading: SharedReading) -> None:
        """Take a peer's reading in. Only the asynchronous schedules ask for any."""

    def work(self, now: float) -> float:
        """Make what progress is possible, at most one round, and return when there will be more to do.

        That is `now` if there is more already, and `inf` if only a message or a review can bring any.
        """
        raise NotImplementedError

    def wind_up(self) -> None:
        """Note that the driver wants to stop between two rounds."""

    def snapshot(self) -> Snapshot | None:
        """Return the state to save, or None in the middle of a round. The end of that round then outputs it."""
        position = self._position
        self._wants_snapshot = position.is_mid_round and not self._saves_mid_round
        if self._wants_snapshot:
            return None
        memory = self._saved.save()
        if isinstance(self._source, Checkpointed):
            memory = memory | {SOURCE: self._source.save()}
        weights = self._runner.learner.model
        is_degraded = self._validator is not None and self._validator.is_degraded(weights)
        next_round = position.round + 1 if position.is_mid_round else position.round
        return Snapshot(next_round, weights, memory, is_degraded)

    def resume(self, round_: int, memory: StateDict, weights: Array | None) -> None:
        """Take on a saved state, and go on with this round. `weights`, if given, replace those of that state."""
        learner = self._runner.learner
        self._saved.load({name: part for name, part in memory.items() if name != SOURCE})
        if isinstance(self._source, Checkpointed):
            self._source.load(memory.get(SOURCE, {}))
        if weights is not None:
            learner.state = learner.filter.state_for(weights)
        if self._validator is not None:
            self._validator.best = learner.model
        self._position.seek(round_)
        self._position.has_resumed_or_begun = self._saves_mid_round  # only a node that goes by its readings

    # What a review of the membership calls. `ReviewHooks` explains each.

    def reconsider(self, now: float) -> float:
        return inf

    def audience(self, now: float) -> Iterable[Peer]:
        return self._peers.values()

    def offer_and_notes(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        raise NotImplementedError

    def misses(self, peer: Peer) -> bool:
        return True

    # What the subclasses call.

    def _complete(self, done: RoundDone, awaited_until: Mapping[NodeId, float] = {}, keeps_step: bool = False) -> None:
        """Output a round that has ended, and move on to the next. `awaited_until` is when each peer's wait ended."""
        self._output.rounds.append(done)
        if self._live is not None:
            self._answer(done.errors)
        if self._validator is not None:
            self._follow_guard(self._validator, done)
        self._position.end_round(keeps_step)
        if done.wait_s > NOTICED_S:
            self._waits.add(awaited_until, done.wait_s, done.round, done.time_s)
        if self._wants_snapshot:
            self._output.snapshot = self.snapshot()

    def _answer(self, errors: Array) -> None:
        """Give a live source the errors of its readings as soon as they are known, so that it can answer them."""
        if self._live is not None:
            self._live.note_errors(errors, lambda: self._runner.learner.model)

    def _follow_guard(self, validator: CheckpointValidator, done: RoundDone) -> None:
        """Show the validator a round's samples, and report what the guard has decided in that round."""
        learner = self._runner.learner
        began_with = self._runner.node.w
        if not self._position.has_learnt and validator.best is None and began_with.any():
            validator.best = learner.filter.weights(began_with)  # as its neighbours gave it
        validator.add(done.samples)
        if learner.gate:
            self._report_verdicts(learner.gate, done.round)

    def _report_verdicts(self, gate: LinkGate, round_: int) -> None:
        events = self._output.events
        barred = gate.bars.reasons
        if barred is not self._barred:  # it is a new object whenever it changes
            events += [LetBack(round_, peer) for peer in self._barred if peer not in barred]
            events += [Barred(round_, peer, why) for peer, why in barred.items() if peer not in self._barred]
            self._barred = barred
        if not self._has_overshot and gate.overshoots:
            self._has_overshot = True
            events.append(Warned(round_, "this node's step is far too large, so its neighbours may bar it; lower mu"))

    def _after_training(self, now: float) -> float:
        """Recall with frozen weights, then linger while a neighbour may still need something resent.

        This takes the place of `work`, and returns what that does.
        """
        position = self._position
        if position.round < position.rounds:
            if position.rounds == ENDLESS:  # only an endless recall keeps to the timetable
                due = self._pacer.due(position.round)
                if now < due:
                    return due
            samples = self._source.take(position.round)
            self._complete(self._runner.recall(position.round, samples, now))
            return now
        if position.phase is not FINISHED:
            position.finish()
            self._membership.announce(self.audience(now))
            return now
        is_needed = any(
            peer.alive and peer.phase is not FINISHED and peer.step <= position.step for peer in self._peers.values()
        )
        self._output.is_done = not is_needed
        return inf
