"""Replays a lock-step run in which every node heard all its neighbours throughout. That is the array engine's case."""

import numpy as np

from lmsnet.engines.arrays import ArrayEngine
from lmsnet.engines.replay.base import Replay
from lmsnet.engines.replay.sessions import Session
from lmsnet_node.settings import Plan
from lmsnet_node.sources.recorded import Recorded


def is_undisturbed(plan: Plan, sessions: list[Session]) -> bool:
    boots = {session.node: session.boot for session in sessions}

    def is_whole(session: Session) -> bool:
        everyone = {k: boots.get(k) for k in plan.peers(session.node)}
        is_from_start_to_end = session.start == 0 and session.saved and session.saved[0] == plan.run.rounds
        return bool(is_from_start_to_end) and session.hearing == ({(0, 0): everyone} if everyone else {})

    return len(sessions) == len(plan.members) and not plan.users_classes and all(map(is_whole, sessions))


class UndisturbedReplay(Replay):
    def _play_all(self) -> None:
        recording = [source for source in self._sources.values() if isinstance(source, Recorded)]
        (engine := ArrayEngine(self._builder, recording)).run(self._meter)
        for seat in engine.seats:
            self._weights.update(zip(seat.nodes, np.atleast_2d(seat.runner.learner.weights), strict=True))
        for session in self._sessions:
            assert session.saved
            self._differences.append(float(abs(self._weights[session.node] - session.saved[1]).max()))
            session.saved = None
