"""Runs an algorithm in lock-step rounds, through silence, restarts and rejoining."""

from collections.abc import Sequence
from math import inf

from lmsnet_node.arrays import Array
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.protocols.algorithm import Algorithm, Heard, Round
from lmsnet_node.protocols.member import Member, Parts
from lmsnet_node.protocols.messages import FINISHED, GREETING, RUNNING, STEPS_PER_ROUND, Payload, Status
from lmsnet_node.protocols.peers import Peer
from lmsnet_node.protocols.presence import ENDLESS
from lmsnet_node.sources.samples import Samples

WINDOW = 64 * STEPS_PER_ROUND  # a lag of more steps than this is jumped, not worked off


class LockStep(Member):
    """Waits for a neighbour only while that one is alive and behind, so waiting cannot form a cycle."""

    _samples: Samples
    _rest_of_round: Round

    def __init__(self, parts: Parts, algorithm: Algorithm, now: float) -> None:
        super().__init__(parts, algorithm, parts.plan.layout.diameter + 1, now)
        self.algorithm = algorithm
        self._expected: Sequence[NodeId] | None = None  # in the present exchange
        self._awaited: set[NodeId] = set()
        self._heard_boots: dict[NodeId, int] = {}
        self._notes: tuple[int, ...] = ()
        self._diameter, self._unsettled_until = parts.plan.layout.diameter, -1
        self._joins_at = self._joined_at = inf
        self._catching_up = self._was_outrun = False
        # A coordinator with no count of its own has nothing to do while no sensor runs.
        self._only_serves = parts.plan.follows_longest and parts.id == COORDINATOR
        self._began_at, self._missed = now, 0

    def _take(self, peer: Peer, data: Payload, now: float) -> None:
        if not self.algorithm.fits(data):
            self.dropped["misshapen"] += 1
            return
        step, lead = data.step, data.step - self.step
        if lead < 0 or (lead == 0 and self._expected is None):
            self.dropped["stale"] += step < peer.step  # a resend of its newest message is no fault
        elif len(peer.inbox) < WINDOW or self._make_room(peer):
            peer.inbox[step] = data
        if step > peer.step:
            peer.step = step
        if lead >= 0:
            self._awaited.discard(peer.id)
            if lead > WINDOW and not self._catching_up:
                self.review_at = min(self.review_at, now)

    def _make_room(self, peer: Peer) -> bool:
        """The oldest message goes, unless it is still to be used."""
        oldest = next(iter(peer.inbox))
        if self.phase is GREETING or oldest < self.step:
            del peer.inbox[oldest]
            return True
        self.dropped["early"] += 1
        return False

    def _hear(self, peer: Peer, status: Status, now: float) -> None:
        self.algorithm.neighbourhood.learn(peer.id, status.facts)
        if self.algorithm.hear_gossip(status.notes) or peer.step > self.step + WINDOW:
            self.review_at = -inf
        if peer.step >= self.step:
            self._awaited.discard(peer.id)
        if self.phase is GREETING and peer.hears_us and status.offer is not None:
            peer.offer = status.offer

    def _extras(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        has_offer = peer.alive and peer.phase is GREETING and self.phase is not GREETING
        return (self.learner.state if has_offer and self.round else None), self._notes

    def _reconsider(self, now: float) -> float:
        self._awaited = {k for k in self._awaited if self.peers[k].is_running}
        if self.phase is not RUNNING or self.round >= self.training_rounds:
            return inf
        if self._judge_lag(now):
            self._listen_again(now)
            return inf
        silent = frozenset(
            k for k, peer in self.peers.items() if not peer.alive or (self.round and peer.phase is GREETING)
        )
        if (notes := self.algorithm.gossip(silent)) != self._notes:
            self._notes, self._unsettled_until = notes, self.round + self._diameter + 1
            self.announce(now)
        return inf

    def _judge_lag(self, now: float) -> bool:
        """Note how this node stands to the neighbours that it really hears, and return whether it must rejoin.

        It must if they are all far ahead, as after a freeze. Or if it is outrun: one has a head start that the
        timetable would never let this node work off.
        """
        near = (self.peers[k] for k in self.algorithm.neighbourhood.at(self.round).peers)
        leads = [p.step - self.step for p in near if p.is_running and p.heard_at != self.woke_at]
        if not leads:
            return False
        # Neighbours move on while a node joins. That lag is worked off, or it would join for ever.
        self._catching_up &= min(leads) > STEPS_PER_ROUND and self.woke_at < self._joined_at
        not_due_for_long = self.timetable.due(self.round + (max(leads) - WINDOW) // STEPS_PER_ROUND) > now
        is_paced_by_others = self._only_serves and self.rounds == ENDLESS
        self._was_outrun = max(leads) > WINDOW and (not_due_for_long or is_paced_by_others)
        return (self._was_outrun or min(leads) > WINDOW) and not self._catching_up

    def _wake(self, now: float) -> None:
        super()._wake(now)
        self._began_at = now  # its own downtime is no wait for others

    def _listen_again(self, now: float) -> None:
        self.tell("left behind")
        self.phase, self._expected, self._awaited = GREETING, None, set()
        self.boot += 1  # so that only fresh answers count, not the backlog
        self._joins_at, self.gives_up_at = inf, now + self.timeout_s
        for peer in self.peers.values():
            peer.hears_us, peer.offer, peer.last_sent = False, None, None
        self.announce(now)

    def _greet(self, now: float) -> float:
        """Start once all neighbours have answered. Join those under way, if any, after a short listen."""
        peers = self.peers.values()
        under_way = [p for p in peers if p.alive and p.phase is not GREETING and p.step > 1]
        if any(p.offer is not None for p in under_way):
            self._joins_at = min(self._joins_at, now + self.beat_s)
        elif under_way:
            self._joins_at = min(self._joins_at, now + self.timeout_s)  # they may not hear us at all
        deadline = min(self._joins_at, self.gives_up_at)
        answered = all(p.hears_us for p in peers) and all(p.offer is not None for p in under_way)
        if not answered and now < deadline:
            return deadline

        if offers := [p.offer for p in peers if p.alive and p.offer is not None]:
            self.learner.join(offers)
        if under_way:
            steps = [p.step + 1 for p in under_way]
            steps = [step for step in steps if step > max(steps) - WINDOW] if self._was_outrun else steps
            lowest = min(min(steps) // STEPS_PER_ROUND, self.rounds)
            self.round = max(lowest, self.round) if self.has_learnt else lowest  # no round is done twice
        if absent := [p.id for p in peers if not p.alive]:
            self.tell("absent", peers=absent)
        self.phase, self.step = RUNNING, self.round * STEPS_PER_ROUND - 1
        self._joined_at, self._catching_up, self._heard_boots = now, bool(under_way), {}
        self.algorithm.restart()
        self.timetable.admit(self.round, now)
        self.tell("joined", boot=self.boot, memory=self.remembered.save() if self.round else None)
        self.announce(now)
        return now

    def _work(self, now: float) -> float:
        if self._awaited:
            return inf
        if self._expected is not None:
            self._continue_round(self._collect(self._expected), now)
            if self._expected is not None:
                return inf if self._awaited else now
        if self.phase is GREETING:
            return self._greet(now)
        if self.round >= self.training_rounds:
            return self.after_training(now)
        if self.round == 0 and any(p.alive and p.phase is GREETING for p in self.peers.values()):
            return inf  # it is waiting for a neighbour of its own
        if self._only_serves and not any(p.is_running or p.phase is FINISHED for p in self.peers.values()):
            return inf
        if now < (due := self.timetable.due(self.round)):
            return due
        self._samples = self.source.take(self.round)
        self._rest_of_round = self.algorithm.play(self.round, self._samples)
        self._began_at, self._missed, self.is_mid_round = now, 0, True
        self._continue_round(None, now)
        return inf if self._awaited else now

    def _continue_round(self, heard: Heard | None, now: float) -> None:
        try:
            sends, expected = self._rest_of_round.send(heard)  # type: ignore[arg-type]
        except StopIteration as end:
            self._expected, self.step = None, (self.round + 1) * STEPS_PER_ROUND - 1
            wait_s = self.timetable.waited(self.round, self._began_at, now)
            self.complete_round(self._samples, end.value, now, wait_s, self._missed)
            return
        self._expected = expected
        self.step += 1
        for to, vector, side in sends:
            self.send(to, vector, side)
        if self.round <= self._unsettled_until:
            self.announce(now)  # while gossip spreads, a neighbour may await a message that is not coming
        for k in expected:
            peer = self.peers[k]
            if peer.step < self.step and peer.alive and peer.phase is RUNNING:
                self._awaited.add(k)

    def _collect(self, expected: Sequence[NodeId]) -> Heard:
        heard, boots = {}, {}
        for k in expected:
            if data := self.peers[k].inbox.pop(self.step, None):
                boots[k] = data.boot
                if self.channel is None or (data := self.channel.carry(data)):
                    heard[k] = data
        self._missed += len(expected) - len(heard)
        if boots != self._heard_boots and self.algorithm.is_replayable:
            self._heard_boots = boots
            self.tell("hearing", boots=boots)
        return heard
