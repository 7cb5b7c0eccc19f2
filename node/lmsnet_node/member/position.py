"""Where a member stands in its run. Nothing else changes its phase, round or step."""

from enum import IntEnum

from lmsnet_node.settings import Plan

ENDLESS = 2**60  # rounds


class Phase(IntEnum):
    GREETING = 0  # it listens, and nobody waits for it
    RUNNING = 1
    FINISHED = 2  # it lingers while a peer may need something resent


GREETING, RUNNING, FINISHED = Phase  # looking a member up on its class is slow

TRANSITIONS = {
    (GREETING, "join"): RUNNING,  # its peers have answered, or it has given up on them
    (RUNNING, "fall behind"): GREETING,  # they have gone on without it
    (RUNNING, "finish"): FINISHED,
}


class Position:
    __slots__ = (
        "boot",
        "has_learnt",
        "is_established",
        "is_mid_round",
        "is_veteran",
        "phase",
        "round",
        "rounds",
        "step",
        "stride",
        "training_rounds",
    )

    def __init__(self, plan: Plan, boot: int) -> None:
        self.phase = GREETING
        self.boot = boot  # above 0, and new whenever the member has to be greeted anew
        self.round = 0  # the one under way, or else the next
        self.step = -1  # the last exchange for which it has sent everything
        self.stride = plan.steps_per_round
        self.rounds = plan.run.rounds or ENDLESS
        self.training_rounds = plan.run.training_rounds or ENDLESS  # the rest are recall
        self.has_learnt = False  # it has completed a round since it was started
        self.is_mid_round = False
        self.is_veteran = False  # a live node that has resumed or begun: it keeps its model, and outlasts a bad peer
        self.is_established = False  # a live node that was there first, though its sensor may not have spoken yet

    @property
    def is_newcomer(self) -> bool:
        """Such a member stops at a disagreement. One that is already learning must not be stopped by it."""
        return not (self.has_learnt or self.is_veteran or self.is_established)

    def join(self, round_: int) -> None:
        self.phase = TRANSITIONS[self.phase, "join"]
        self.seek(round_)

    def fall_behind(self) -> None:
        self.phase = TRANSITIONS[self.phase, "fall behind"]
        self.boot += 1  # so that only fresh answers count, not the backlog

    def finish(self) -> None:
        self.phase = TRANSITIONS[self.phase, "finish"]
        self.step = self.rounds * self.stride - 1

    def seek(self, round_: int) -> None:
        """To just before a round."""
        self.round, self.step = round_, round_ * self.stride - 1

    def extend(self, rounds: int) -> None:
        self.rounds = self.training_rounds = rounds

    def next_exchange(self) -> int:
        self.step += 1
        self.is_mid_round = True
        return self.step

    def end_round(self, keeps_step: bool = False) -> None:
        """A ring's member stays at the step of its token."""
        self.round += 1
        self.has_learnt, self.is_mid_round = True, False
        if not keeps_step:
            self.step = self.round * self.stride - 1
