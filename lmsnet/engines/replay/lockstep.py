"""Replays a lock-step run, round by round."""

from contextlib import suppress

from lmsnet.engines.replay.base import Replay
from lmsnet.engines.replay.sessions import Session
from lmsnet_node.errors import Diverged
from lmsnet_node.graph import NodeId


class LockStepReplay(Replay):
    def _play_all(self) -> None:
        self._last_named: dict[tuple[NodeId, int], int] = {}  # the last round in which anyone begins to hear a boot
        hearings = (pair for session in self._sessions for pair in session.hearing.items())
        for (round_, _), hearing in sorted(hearings, key=lambda pair: pair[0]):
            self._last_named |= dict.fromkeys(hearing.boots.items(), round_)
        starting: dict[int, list[Session]] = {}
        for session in self._sessions:
            starting.setdefault(session.start, []).append(session)
        active: list[Session] = []
        for round_ in range(self._rounds):
            active += map(self._seated, starting.get(round_, []))
            active = self._play(round_, self._still_needed(round_, active))

    def _still_needed(self, round_: int, active: list[Session]) -> list[Session]:
        """A killed node got further than its log shows, for as long as anyone still heard it."""
        by_name = {(session.node, session.boot): session for session in active}
        # One that nobody hears in this round may yet be heard in the next, by a node that is just joining.
        needed = {s: None for name, s in by_name.items() if round_ < s.stop or round_ <= self._last_named.get(name, -1)}
        frontier = list(needed) if len(needed) < len(active) else []
        while frontier:
            for name in frontier.pop().heard.boots.items():
                if name in by_name and by_name[name] not in needed:
                    needed[by_name[name]] = None
                    frontier.append(by_name[name])
        return [session for session in active if session in needed]

    def _play(self, round_: int, sessions: list[Session]) -> list[Session]:
        """Returns those that live through the round."""
        if round_ >= self._training_rounds:
            for session in sessions:
                self._recall(session, round_)
            return sessions
        alive = []
        for session in sessions:
            with suppress(Diverged):
                session.seat.begin(round_)
                alive.append(session)
        while alive and alive[0].seat.runner.share:
            alive = self._exchange(round_, alive)
        for session in alive:
            self._count(session, session.seat.runner.end())
        return alive

    def _exchange(self, round_: int, sessions: list[Session]) -> list[Session]:
        seats, alive = {(session.node, session.boot): session.seat for session in sessions}, []
        for seat in seats.values():
            seat.post()
        for session in sessions:
            seat = session.seat
            session.heard = session.hearing.get((round_, seat.runner.exchange), session.heard)
            if all(name in seats for name in session.heard.boots.items()):  # or else it died before this round ended
                seat.senders = {k: seats[k, boot] for k, boot in session.heard.boots.items()}
                with suppress(Diverged):
                    seat.collect(session.heard.down)
                    alive.append(session)
        return alive
