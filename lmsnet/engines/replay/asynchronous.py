"""Replays nodes that ran free. Each is played only as far as its own log goes, or another's needs it to."""

from contextlib import suppress
from dataclasses import dataclass, field

from lmsnet.engines.replay.base import INCOMPLETE, Replay
from lmsnet.engines.replay.sessions import Session
from lmsnet_node.errors import Diverged, require
from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Combined
from lmsnet_node.round.payload import Payload

UNLOGGED_ROUNDS = 1024  # more than a killed node can have done beyond its log


@dataclass(eq=False)
class Progress:
    session: Session
    round: int  # under way, or else the next
    combining: Combined = field(default_factory=lambda: Combined(0, {}, 0))
    sent: dict[int, dict[NodeId, Payload]] = field(default_factory=dict)  # by round and receiver
    is_mid_round: bool = False
    is_blocked: bool = False  # on another's message, or for good


class FreeReplay(Replay):
    def _play_all(self) -> None:
        self._by_name = {(s.node, s.boot): Progress(self._seated(s), s.start) for s in self._sessions}
        ages = (age for s in self._sessions for each in s.combined.values() for _, age, _ in each.messages.values())
        kept_rounds = UNLOGGED_ROUNDS + 2 * max(max(ages, default=0), 0)
        for round_ in range(self._rounds):
            for progress in self._by_name.values():
                self._play(progress, until=min(round_ + 1, progress.session.stop))
                progress.sent.pop(round_ - kept_rounds, None)

    def _play(self, progress: Progress, until: int) -> None:
        """Ends all rounds before this one."""
        while progress.round < until and not progress.is_blocked:
            progress.is_blocked = True
            with suppress(Diverged):
                self._end_round(progress)
                progress.is_blocked = False

    def _begin_round(self, progress: Progress) -> None:
        seat = progress.session.seat
        seat.begin(progress.round)
        progress.is_mid_round = True
        if seat.runner.share:
            seat.post()
            progress.sent[progress.round] = seat.mail

    def _end_round(self, progress: Progress) -> None:
        session, round_ = progress.session, progress.round
        if round_ == session.start:  # so that the node's rounds are counted in order
            for earlier in self._by_name.values():
                if earlier.session.node == session.node and earlier.session.stop <= session.counts_from:
                    self._play(earlier, earlier.session.stop)
        if round_ >= self._training_rounds:
            self._recall(session, round_)
            progress.round += 1
            return
        if not progress.is_mid_round:
            self._begin_round(progress)
        runner = session.seat.runner
        progress.combining = used = session.combined.get(round_, progress.combining)
        skipped = range(round_ + 1, round_ + 1 + used.skips) if self._builder.plan.is_recorded else ()
        predicted = [runner.recall(each, session.seat.source.take(each)) for each in skipped]
        if runner.share:
            payloads = {
                k: self._payload(k, boot, round_ - age, session.node) for k, (boot, age, _) in used.messages.items()
            }
            runner.receive_late(payloads, {k: lag for k, (_, _, lag) in used.messages.items()}, {}, used.gone)
        for done in (runner.end(), *predicted):
            self._count(session, done)
        progress.round, progress.is_mid_round = round_ + 1 + used.skips, False

    def _payload(self, sender: NodeId, boot: int, round_: int, receiver: NodeId) -> Payload:
        require((sender, boot) in self._by_name, INCOMPLETE)
        progress = self._by_name[sender, boot]
        self._play(progress, until=round_)
        if progress.round == round_ and not (progress.is_mid_round or progress.is_blocked):
            self._begin_round(progress)
        require(receiver in progress.sent.get(round_, ()), INCOMPLETE)
        return progress.sent[round_][receiver]
