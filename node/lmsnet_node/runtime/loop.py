"""The ZeroMQ driver: one synchronous loop that feeds a state machine and carries out what it asks."""

import os
import signal
from collections import Counter, deque
from collections.abc import Callable
from math import inf
from time import monotonic

from lmsnet_node.errors import BadInput
from lmsnet_node.faults.kinds import KINDS, ProcessFault
from lmsnet_node.graph import label
from lmsnet_node.member.events import FaultInjected, Poll, Snapshot, Warned
from lmsnet_node.member.member import Member
from lmsnet_node.member.messages import Heartbeat, Message
from lmsnet_node.round.payload import Payload
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.runtime.admin import AdminHandler
from lmsnet_node.runtime.observer import EventLog, Observer
from lmsnet_node.runtime.recorder import Unrecorded
from lmsnet_node.runtime.sockets import Links
from lmsnet_node.runtime.status import ARRAY_OF_THREE
from lmsnet_node.runtime.wire import OtherVersion, Rejected, Wire
from lmsnet_node.settings import Fault

FLUSH_ROUNDS = 256  # all members pause to write at the same rounds, so that none waits for another
SPOILT_RETRY_S = 20.0
SAVING_SHARE = 0.05  # of the time; a large model or a slow disk is saved less often


class EventLoop:
    def __init__(
        self,
        member: Member,
        links: Links,
        wire: Wire,
        recorder: Unrecorded,
        observer: Observer,
        log: EventLog,
        faults: dict[int, Fault],
        admin: AdminHandler | None,
    ) -> None:
        """`faults` are the kills and pauses that this process is still to suffer, by index."""
        self._member, self._links, self._wire = member, links, wire
        self._recorder, self._observer, self._admin = recorder, observer, admin
        self._log = log
        self._calls: deque[Callable[[], None]] = deque()
        self._is_poked = False
        self._faults = sorted(faults.items(), key=lambda item: item[1].round)
        self._flush_at, self._save_at = monotonic(), monotonic() + recorder.save_every_s(monotonic())
        self._flush_round = self._round_at_chores = 0
        self._saved_step: int | None = None
        self._stop_by = inf
        self._warned: set[int | str] = set()  # of these peers, host names and topics
        self._rejected: Counter[str] = Counter()  # frames, by the reason
        self._unlogged: list[RoundDone] = []
        self._unsaved: Snapshot | None = None

    def stop(self, *_: object) -> None:
        """Stop between two rounds if that comes soon, so that the last model is saved. Safe in a handler."""
        self._stop_by = min(self._stop_by, monotonic() + 0.5)
        self.poke()

    def poke(self) -> None:
        """Has it look at its chores at once. Any thread may."""
        self._is_poked = True
        self._links.wake()

    def call_soon(self, action: Callable[[], None]) -> None:
        """In its own thread, between two polls."""
        self._calls.append(action)
        self.poke()

    def run(self) -> str:
        """Returns "finished" or "stopped"."""
        try:
            self._loop()
        except Exception as error:
            self._keep(last := self._member.last_words())
            for to, message in last.sends if isinstance(error, BadInput) else ():
                for peer in to:  # the other side should learn of the disagreement too
                    self._links.send_last(peer, self._wire.encode(message))
            raise
        finally:
            self.flush()
        self._unsaved = self._member.snapshot() or self._unsaved
        position = self._member.position
        if self._unsaved and self._unsaved.is_spoilt:
            self._log.record(
                Warned(position.round, "this node's last model is spoilt, so it keeps the one saved before")
            )
            self._recorder.counts(self._unsaved, self._member.dropped + self._rejected)
        self._save()
        return "finished" if position.round >= position.rounds else "stopped"

    def _loop(self) -> None:
        member, position, links, wire = self._member, self._member.position, self._links, self._wire
        now = chores_done_at = monotonic()
        poll = Poll(due_at=now)
        admin = self._admin
        is_behind = self._observer.is_behind
        while not poll.is_done:
            frame = links.receive(poll.due_at - now)
            before, now, message = now, monotonic(), None
            if frame is not None:
                try:
                    message = wire.decode(frame) if admin is None else self._by_way_of(admin, frame)
                except Rejected as reason:
                    self._reject(reason)
                else:
                    if (
                        message is not None
                        and not member.receive(message, now)
                        and now < poll.due_at
                        and now < chores_done_at + links.next_tick_s
                    ):
                        continue
            if (
                now >= chores_done_at + links.next_tick_s
                or self._is_poked
                or (frame is None and self._observer.wants_each_round)
            ):
                chores_done_at = now
                if now - before > 1.5 * links.tick_s:  # no call blocks that long
                    member.was_frozen(now)
                if not self._chores(now, isinstance(message, Payload)):
                    self._keep(member.last_words())
                    return
            poll = member.poll(now, is_held=is_behind() and self._stop_by == inf)
            if self._stop_by < inf and not position.is_mid_round:
                self._is_poked, poll.due_at = True, now  # there is no need to wait for the next tick
            if poll.events or poll.snapshot or poll.answers:
                self._keep(poll)
            else:
                self._unlogged += poll.rounds
            if self._faults and position.round >= self._faults[0][1].round:
                self._inject_fault(*self._faults.pop(0))
            for to, message in poll.sends:
                frame = wire.encode(message)
                for peer in to:
                    links.send(peer, frame)
            if position.round >= self._flush_round:
                self.flush()

    def _by_way_of(self, admin: AdminHandler, frame: bytes) -> Message | None:
        if frame and frame[0] == ARRAY_OF_THREE:
            self.flush()
            admin.answer(frame)
            return None
        message = self._wire.decode(frame)
        return None if isinstance(message, Heartbeat) and admin.screens_out(message, self._wire) else message

    def _reject(self, reason: Rejected) -> None:
        self._rejected[str(reason)] += 1
        if isinstance(reason, OtherVersion):
            self._warn_once("/version", "a peer runs another release of lmsnet, and is ignored; upgrade all nodes")

    def _keep(self, poll: Poll) -> None:
        for event in poll.events:
            self._log.record(event)
        if poll.answers:
            self._observer.saw_answers(poll.answers)
        self._unlogged += poll.rounds
        self._unsaved = poll.snapshot or self._unsaved

    def _chores(self, now: float, has_payload: bool) -> bool:
        """Returns whether to go on."""
        member, position = self._member, self._member.position
        is_flowing = has_payload and position.round > self._round_at_chores  # heartbeats also come during a stall
        self._round_at_chores, self._is_poked = position.round, False
        while self._calls:
            self._calls.popleft()()
        for peer, is_open in self._links.changes(now, is_flowing):
            member.link_changed(peer, is_open)
        self._report_wrong_keys(now)
        for host, text in self._links.names.failures.items():
            self._warn_once(host, f"{text}. This node keeps looking")
        if now >= self._flush_at or self._observer.wants_each_round:
            self.flush()
        if self._unsaved:
            self._save()
            if self._stop_by < inf and not position.is_mid_round:
                return False
        self._observer.look_around()
        if self._observer.has_had_enough():
            self.stop()
        if self._stop_by < inf:
            member.wind_up()
        if position.has_learnt and (
            self._stop_by < inf or (now >= self._save_at and position.step != self._saved_step)
        ):
            self._save_at, self._saved_step, self._unsaved = inf, position.step, member.snapshot()
        return self._stop_by == inf or (position.is_mid_round and now < self._stop_by)

    def _report_wrong_keys(self, now: float) -> None:
        for peer, since in self._links.mistrusted.items():
            if (
                now - since > 1 and peer not in self._warned and self._member.lists(peer)
            ):  # the other side needs a moment to notice too
                place = f"{label(peer)} at {self._links.addresses[peer]}"
                text = f"{place} does not accept this node's key; give both the same --key file"
                if self._member.position.is_newcomer and not self._member.hears_anyone:
                    raise BadInput(text)
                self._warn_once(peer, text)

    def _warn_once(self, about: int | str, text: str) -> None:
        if about not in self._warned:
            self._warned.add(about)
            self.warn(text)

    def warn(self, text: str) -> None:
        self._log.record(Warned(self._member.position.round, text))

    def flush(self) -> None:
        self._flush_at = (now := monotonic()) + 0.8 * self._recorder.flush_every_s(now)
        self._flush_round = (self._member.position.round // FLUSH_ROUNDS + 1) * FLUSH_ROUNDS
        rounds, self._unlogged = self._unlogged, []
        if rounds:
            self._observer.saw_rounds(rounds, rows := self._recorder.rounds(rounds, self._member.learner.filter))
            if self._admin:
                self._admin.saw_rows(rows)

    def _save(self) -> None:
        snapshot, self._unsaved = self._unsaved, None
        if snapshot and snapshot.is_spoilt:
            self._save_at = monotonic() + min(self._recorder.save_every_s(monotonic()), SPOILT_RETRY_S)
            self._saved_step = None
        elif snapshot and self._member.position.has_learnt:
            self.flush()  # a resumed node must leave no hole in the log
            began = monotonic()
            self._recorder.model(snapshot, self._member.dropped + self._rejected)
            if self._recorder.trouble:
                self._saved_step = None
            self._save_at = began + max(
                self._recorder.save_every_s(began), min((monotonic() - began) / SAVING_SHARE, 60)
            )

    def _inject_fault(self, index: int, fault: Fault) -> None:
        """The process signals itself, which is the only way to hit an exact round."""
        kind = KINDS[fault.kind]
        assert issubclass(kind, ProcessFault)
        self.flush()
        self._recorder.event(FaultInjected(self._member.position.round, index, fault.kind))
        os.kill(os.getpid(), signal.Signals[kind.signal])
