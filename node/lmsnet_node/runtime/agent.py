"""The ZeroMQ driver: one synchronous loop that feeds a state machine and carries out what it asks."""

import os
import signal
from collections.abc import Sequence
from math import inf
from time import monotonic

from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput
from lmsnet_node.graph import label
from lmsnet_node.protocols.member import Member
from lmsnet_node.protocols.messages import Event, Outcome, Payload, Status
from lmsnet_node.runtime.links import Links
from lmsnet_node.runtime.recorder import Recorder
from lmsnet_node.runtime.wire import Rejected, Wire
from lmsnet_node.settings import Fault

FLUSH_S = 0.25
FLUSH_ROUNDS = 256  # all members pause to write at the same rounds, so that none waits for another
SAVING_SHARE = 0.05  # of the time; a large model or a slow disk is saved less often


class Observer:
    """Told what the agent does. The command line uses it to show progress."""

    wants_each_round = False

    def saw_event(self, event: Event) -> None:
        pass

    def saw_rounds(self, outcomes: Sequence[Outcome], rows: Array) -> None:
        pass

    def has_had_enough(self) -> bool:
        return False


class Agent:
    def __init__(
        self, member: Member, links: Links, wire: Wire, recorder: Recorder, observer: Observer, faults: dict[int, Fault]
    ) -> None:
        """`faults` are the kills and pauses that this process is still to suffer, by index."""
        self._member, self._links, self._wire = member, links, wire
        self._recorder, self._observer = recorder, observer
        self._faults = sorted(faults.items(), key=lambda item: item[1].round)
        self._flush_at, self._save_at = monotonic(), monotonic() + recorder.save_every_s
        self._flush_round = self._round_at_chores = 0
        self._stop_by = inf
        self._warned: set[int | str] = set()  # of these peers and host names

    def stop(self, *_: object) -> None:
        """Stop between two rounds if that comes soon, so that the last model is saved. Safe in a handler."""
        self._stop_by = min(self._stop_by, monotonic() + 0.5)

    def run(self) -> str:
        """Returns "finished" or "stopped"."""
        try:
            self._loop()
        except BadInput:
            for to, message in self._member.outbox:  # the other side should learn of the disagreement too
                for peer in to:
                    self._links.send_last(peer, self._wire.encode(message))
            raise
        finally:
            self._record_events()
            self._flush()
        self._member.request_snapshot()
        self._save()
        return "finished" if self._member.round >= self._member.rounds else "stopped"

    def _loop(self) -> None:
        member, links, wire = self._member, self._links, self._wire
        now = chores_done_at = monotonic()
        while not member.done:
            frame = links.receive(member.due_at - now)
            now, message = monotonic(), None
            if frame is not None:
                try:
                    message = wire.decode(frame)
                except Rejected as reason:
                    member.dropped[str(reason)] += 1
                else:
                    if message.sender not in member.peers and isinstance(message, Status):
                        links.meet(message.sender, message.address)
                    member.receive(message, now)
            if now >= chores_done_at + links.next_tick_s or (frame is None and self._observer.wants_each_round):
                chores_done_at = now
                if not self._chores(now, isinstance(message, Payload)):
                    return
            member.advance(now)
            if member.events:
                self._record_events()  # first, so that replay can account for whatever is sent
            if self._faults and member.round >= self._faults[0][1].round:
                self._suffer(*self._faults.pop(0))
            if member.outbox:
                for to, message in member.outbox:
                    frame = wire.encode(message)
                    for peer in to:
                        links.send(peer, frame)
                member.outbox.clear()
            if member.round >= self._flush_round:
                self._flush()

    def _chores(self, now: float, has_payload: bool) -> bool:
        """Returns whether to go on."""
        member = self._member
        is_flowing = has_payload and member.round > self._round_at_chores  # heartbeats also come during a stall
        self._round_at_chores = member.round
        for peer, is_open in self._links.changes(now, is_flowing):
            member.link_changed(peer, is_open)
        self._report_wrong_keys(now)
        for host, text in self._links.names.failures.items():
            if host not in self._warned:
                self._warned.add(host)
                member.tell("warning", text=f"{text}. This node keeps looking")
        if now >= self._flush_at or self._observer.wants_each_round:
            self._flush()
        if member.snapshot:
            self._save()
            if self._stop_by < inf:
                return False
        if self._observer.has_had_enough():
            self.stop()
        if member.has_learnt and (now >= self._save_at or self._stop_by < inf):
            self._save_at = inf
            member.request_snapshot()
        return self._stop_by == inf or (member.is_mid_round and now < self._stop_by)

    def _report_wrong_keys(self, now: float) -> None:
        member = self._member
        for peer, since in self._links.mistrusted.items():
            if now - since > 1 and peer not in self._warned:  # the other side needs a moment to notice too
                text = f"{label(peer)} does not accept this node's key; give both the same --key file"
                if not member.has_learnt and not any(other.alive for other in member.peers.values()):
                    raise BadInput(text)
                self._warned.add(peer)
                member.tell("warning", text=text)

    def _record_events(self) -> None:
        events, self._member.events = self._member.events, []
        for event in events:
            self._recorder.event(event)
            self._observer.saw_event(event)

    def _flush(self) -> None:
        self._flush_at = monotonic() + FLUSH_S - self._links.tick_s
        self._flush_round = (self._member.round // FLUSH_ROUNDS + 1) * FLUSH_ROUNDS
        outcomes, self._member.outcomes = self._member.outcomes, []
        if outcomes:
            self._observer.saw_rounds(outcomes, self._recorder.rounds(outcomes, self._member.learner.filter))

    def _save(self) -> None:
        snapshot, self._member.snapshot = self._member.snapshot, None
        if snapshot and self._member.has_learnt:
            self._flush()  # a resumed node must leave no hole in the log
            began = monotonic()
            self._recorder.model(snapshot, self._member.dropped)
            self._save_at = began + max(self._recorder.save_every_s, min((monotonic() - began) / SAVING_SHARE, 60))

    def _suffer(self, index: int, fault: Fault) -> None:
        """The process signals itself, which is the only way to hit an exact round."""
        self._flush()
        self._recorder.event(Event("fault", self._member.round, {"index": index, "kind": fault.kind}))
        os.kill(os.getpid(), signal.SIGKILL if fault.kind == "kill" else signal.SIGSTOP)
