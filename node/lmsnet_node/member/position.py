"""Where a member stands in its run. Nothing else changes its phase, round or step."""

from enum import IntEnum

from lmsnet_node.settings import Plan

ENDLESS = 2**60  # the number of rounds in a run that has no end


class Phase(IntEnum):
    """The stages of a member's life. Their numbers go on the wire."""

    GREETING = 0  # it listens, and nobody waits for it
    RUNNING = 1
    FINISHED = 2  # it lingers while a peer may need something resent


GREETING, RUNNING, FINISHED = Phase  # looking these up on their class is slow

TRANSITIONS = {
    (GREETING, "join"): RUNNING,  # its peers have answered, or it has given up on them
    (RUNNING, "fall behind"): GREETING,  # they have gone on without it
    (RUNNING, "finish"): FINISHED,
}


class Position:
    """A member's phase, boot, round and step. A step is round * stride + exchange."""

    __slots__ = (
        "boot",
        "has_learnt",
        "has_resumed_or_begun",
        "is_established",
        "is_mid_round",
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
        self.training_rounds = plan.run.training_rounds or ENDLESS  # the rest are recall, with frozen weights
        self.has_learnt = False  # it has completed a round since it was started
        self.is_mid_round = False
        # The next two are only ever set for a live node. Either one lets it outlast a peer that disagrees.
        self.has_resumed_or_begun = False  # it has a model of its own, which it keeps when it joins
        self.is_established = False  # it was there first, though its sensor may not have spoken yet

    @property
    def is_newcomer(self) -> bool:
        """Whether the member is to stop at a disagreement. One that is already learning must not be stopped by it."""
        return not (self.has_learnt or self.has_resumed_or_begun or self.is_established)

    def join(self, round_: int) -> None:
        """Stop greeting, and start running with this round."""
        self.phase = TRANSITIONS[self.phase, "join"]
        self.seek(round_)

    def fall_behind(self) -> None:
        """Go back to greeting, as a new boot."""
        self.phase = TRANSITIONS[self.phase, "fall behind"]
        self.boot += 1  # so that only fresh answers count, not the backlog

    def finish(self) -> None:
        """Stop running, at the last step of the run."""
        self.phase = TRANSITIONS[self.phase, "finish"]
        self.step = self.rounds * self.stride - 1

    def seek(self, round_: int) -> None:
        """Move to just before the first exchange of a round."""
        self.round = round_
        self.step = round_ * self.stride - 1

    def extend(self, rounds: int) -> None:
        """Make the run this many rounds long, and train in all of them."""
        self.rounds = rounds
        self.training_rounds = rounds

    def next_exchange(self) -> int:
        """Move on to the next exchange, and return its step."""
        self.step += 1
        self.is_mid_round = True
        return self.step

    def end_round(self, keeps_step: bool = False) -> None:
        """Move to just before the next round. A ring's member `keeps_step`, to stay at the step of its token."""
        self.round += 1
        self.has_learnt = True
        self.is_mid_round = False
        if not keeps_step:
            self.step = self.round * self.stride - 1
