"""The asynchronous schedules, in which no node ever waits for another.

- An exchange stays open until the next round is due, and then takes what has come, except a message of that next
  round. So with equal rates and prompt links, the numbers are those of lock-step, whoever ticks first.
- Only a neighbour's newest message is used, and only once. Old estimates would act as ballast.
- Its weight shrinks with its *lag*: the round trip, in this node's own rounds. A message echoes the newest that its
  sender has had, so no clocks are compared.
- A round's number stands for a time, so that all nodes see the same world. One that cannot keep up skips rounds.
  It still predicts a recording's rows in them, so that all methods are scored on the same rows.
- Which messages a round has used is an event, written before the next message is sent.

- It has a round for each reading, and no timetable. Its rounds are its own count, and stand for no time.
- It relays when a neighbour has sent twice since its last round. That is at most half the neighbour's pace, so
  nodes whose sensors are all silent come to rest.
- After a reading of its own it waits for four. Otherwise jitter sets off relays, which keep each other going.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from lmsnet_node.arrays import Array
from lmsnet_node.faults.links import Channel, Delays
from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Combined
from lmsnet_node.member.joining import Joining
from lmsnet_node.member.membership import Membership, Peer
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.position import GREETING
from lmsnet_node.member.schedule import Schedule
from lmsnet_node.round.payload import Payload
from lmsnet_node.round.receive import FULL_WEIGHT_LAG
from lmsnet_node.round.runner import RoundRunner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Source

MOST_UNOPENED = 1024
LONGEST_BACKLOG = 1000  # messages that are read before an overdue round goes ahead all the same


class Posted(NamedTuple):
    payload: Payload
    earliest: float  # no trial can use it sooner
    usable_at: Any  # a time, or one for each trial; NaN where it is lost


class Mailbox:
    """For one boot of one neighbour. Simulated trials have their own losses and delays, so each may hold another."""

    def __init__(self, boot: int) -> None:
        self.boot = boot
        self.newest: Any = -1  # the highest `count` that has come
        self._on_the_way: deque[Posted] = deque()
        self._fresh: Payload | None = None
        self._has_come: Any = False

    def put(self, posted: Posted, now: float) -> None:
        self._on_the_way.append(posted)
        if len(self._on_the_way) > MOST_UNOPENED:
            self._open(now)

    def take(self, now: float, too_early: int) -> tuple[Payload | None, Any]:
        """The message, and which trials have it: True, False or a mask. One of the step `too_early` is kept."""
        self._open(now, too_early)
        taken, self._fresh, self._has_come = (self._fresh, self._has_come), None, False
        return taken

    def _open(self, now: float, too_early: int | None = None) -> None:
        for_later = []
        while self._on_the_way and self._on_the_way[0].earliest <= now:
            payload, _, usable_at = posted = self._on_the_way.popleft()
            if payload.step == too_early:
                for_later.append(posted)
                continue
            is_new = (usable_at <= now) & (payload.count > self.newest)
            if is_new is True:
                self._fresh, self._has_come, self.newest = payload, True, payload.count
                continue
            if np.count_nonzero(is_new):
                self._fresh = payload if self._fresh is None else _merged(is_new, payload, self._fresh)
                self._has_come, self.newest = self._has_come | is_new, np.where(is_new, payload.count, self.newest)
            if np.count_nonzero((usable_at > now) & (payload.count > self.newest)):
                for_later.append(posted)
        self._on_the_way.extendleft(reversed(for_later))


def _merged(is_new: Any, new: Payload, old: Payload) -> Payload:
    def chosen(part: str) -> Any:
        ours, theirs = getattr(new, part), getattr(old, part)
        return ours if ours is theirs else np.where(is_new, np.transpose(ours), np.transpose(theirs)).T

    return replace(
        new, **{part: chosen(part) for part in ("value", "per_link", "side", "overshoots", "speaks", "echo")}
    )


class Asynchronous(Schedule):
    def __init__(
        self,
        plan: Plan,
        membership: Membership,
        runner: RoundRunner,
        source: Source,
        losses: Channel | None,
        delays: Delays,
    ) -> None:
        super().__init__(plan, membership, runner, source)
        self._joining, self._losses, self._delays = Joining(membership, self._runner), losses, delays
        self._trials = self._runner.learner.state.shape[:-1]
        self._mailboxes = {k: Mailbox(0) for k in self._peers}
        self._expected: Sequence[NodeId] = ()
        self._scores_skipped, self._is_replayed = plan.is_recorded, not (self._trials or plan.model.live)
        self._count = 0  # of the rounds that it has begun
        self._backlog, self._has_news, self._is_winding_up = 0, False, False
        self._last_combined: tuple[Any, int, list[NodeId]] = {}, 0, []
        self._boots: dict[NodeId, int] = {}  # of the neighbours that were up in the last round

    def on_payload(self, peer: Peer, payload: Payload, now: float) -> bool:
        if not self._runner.could_use(payload, 0):
            self._membership.dropped["misshapen"] += 1
            return False
        peer.step, self._has_news = max(peer.step, payload.step), True
        if self._mailboxes[peer.id].boot != peer.boot:
            self._mailboxes[peer.id] = Mailbox(peer.boot)
        round_ = max(payload.step, 0) // self._own.stride
        least_s, delay_s = self._delays.draw(peer.id, round_, self._trials)
        usable_at = now + delay_s
        if self._losses and (passed := self._losses.passes(round_, 0)) is not None:
            by_trial = np.where(passed[self._runner.peers.index(peer.id), ..., 0], usable_at, np.nan)
            usable_at = by_trial if self._trials else float(by_trial)
        self._mailboxes[peer.id].put(Posted(payload, now + least_s, usable_at), now)
        return True

    def on_status(self, peer: Peer, status: Heartbeat, now: float) -> None:
        self._joining.on_status(peer, status)
        self._has_news = True

    def extras(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        return self._joining.offer_to(peer), ()

    def wind_up(self) -> None:
        self._is_winding_up = True

    def set_peers(self, relink: Callable[[], None], now: float) -> None:
        """Between two rounds."""
        if self._own.is_mid_round:
            self._end_round(self._own.round + 1, now)
        relink()
        self._mailboxes = {k: self._mailboxes.get(k) or Mailbox(0) for k in self._peers}

    def work(self, now: float) -> float:
        own, has_news, self._has_news = self._own, self._has_news, False
        if own.phase is GREETING:
            return self._greet(now)
        if own.round >= own.training_rounds:
            return self._after_training(now)
        if self._is_winding_up:
            return self._end_round(own.round + 1, now) if own.is_mid_round else inf
        if not self._count:
            if own.round == 0 and self._joining.holds_back_round_0():
                return inf
            self._pacer.admit(own.round, now)
        return self._next_round(has_news, now)

    def _next_round(self, has_news: bool, now: float) -> float:
        own = self._own
        coming = own.round + own.is_mid_round
        if now < (due := self._pacer.ready_at(coming)):
            return due
        if self._reads_on(has_news):
            return now
        if own.is_mid_round:
            self._end_round(max(min(self._pacer.present(coming, now), own.training_rounds - 1), coming), now)
        if own.round < own.training_rounds:
            self._begin_round(now)
        return self._pacer.ready_at(own.round + 1) if own.is_mid_round else now

    def _reads_on(self, has_news: bool) -> bool:
        """More messages may be waiting, and only the newest counts."""
        self._backlog += has_news
        return has_news and self._backlog <= LONGEST_BACKLOG

    def _greet(self, now: float) -> float:
        if now < (until := self._joining.listens_until(now)):
            return until
        self._joining.join(self._round_to_join())
        return now

    def _round_to_join(self) -> int:
        own = self._own
        return min(max((p.step // own.stride + 1 for p in self._joining.under_way()), default=own.round), own.rounds)

    def _begin_round(self, now: float) -> None:
        own, runner = self._own, self._runner
        self._pacer.begin(own.round, now)
        runner.begin(own.round, self._source.take(own.round))
        self._count, self._backlog = self._count + 1, 0
        if runner.share is None:
            self._complete(runner.end(now))
            return
        if runner.node.errors is not None:
            self._answer(runner.node.errors)
        outgoing = runner.outgoing(own.boot, own.next_exchange(), self._count - 1)
        self._expected = runner.receiver.expected
        for receivers, payload in outgoing:
            for peer in receivers:
                mailbox = self._mailboxes[peer]
                echo = mailbox.newest if mailbox.boot == self._peers[peer].boot else -1
                self._membership.send((peer,), replace(payload, echo=echo))

    def _end_round(self, next_round: int, now: float) -> float:
        own, payloads, came, lags, gone = self._own, {}, {}, {}, self._gone()
        for k, box in self._mailboxes.items():
            payload, has_come = box.take(now, too_early=next_round * own.stride)
            if payload and k in self._expected and k not in gone:
                payloads[k], came[k], lags[k] = payload, has_come, self._count - payload.echo
        # Before it combines, since its neighbours have already learnt the rows of those times.
        unlearnt = range(own.round + 1, next_round) if self._scores_skipped else ()
        predicted = [self._runner.recall(round_, self._source.take(round_), now) for round_ in unlearnt]
        self._runner.receive_late(payloads, lags, came, gone)
        if self._is_replayed:
            used = {
                k: (payload.boot, own.round - payload.step // own.stride, max(lags[k], FULL_WEIGHT_LAG))
                for k, payload in payloads.items()
            }
            if (combined := (used, next_round - own.round - 1, gone)) != self._last_combined:
                self._last_combined = combined
                self._output.events.append(Combined(own.round, *combined))
        for done in (self._runner.end(now), *predicted):
            self._complete(done)
        if skipped := next_round - self._runner.node.round - 1:
            self._runner.learner.skipped_rounds += skipped
        own.seek(next_round)
        return now

    def _gone(self) -> list[NodeId]:
        """One that has just been replaced by its next boot is gone for a round."""
        earlier = self._boots
        self._boots = {k: p.boot for k, p in self._peers.items() if p.alive and earlier.get(k, p.boot) == p.boot}
        return [k for k in self._peers if k not in self._boots]


class PerReading(Asynchronous):
    def __init__(
        self,
        plan: Plan,
        membership: Membership,
        runner: RoundRunner,
        source: Source,
        losses: Channel | None,
        delays: Delays,
    ) -> None:
        super().__init__(plan, membership, runner, source, losses, delays)
        self._unused: Counter[NodeId] = Counter()  # messages since the last round, by sender
        self._relays_after = 2

    def on_payload(self, peer: Peer, payload: Payload, now: float) -> bool:
        is_taken = super().on_payload(peer, payload, now)
        self._unused[peer.id] += is_taken
        return is_taken

    def _next_round(self, has_news: bool, now: float) -> float:
        is_waiting = self._live is not None and self._live.is_waiting
        if not is_waiting and max(self._unused.values(), default=0) < self._relays_after:
            return inf
        if not self._reads_on(has_news):
            if self._own.is_mid_round:
                self._end_round(self._own.round + 1, now)
            self._unused.clear()
            self._relays_after = 4 if is_waiting else 2
            self._begin_round(now)
            self._own.is_veteran = True  # the round may stay open for an hour
        return now

    def _round_to_join(self) -> int:
        return self._own.round
