"""What a member knows of another."""

from collections import deque
from dataclasses import dataclass, field
from math import inf

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.member.messages import Payload
from lmsnet_node.member.position import GREETING, RUNNING, Phase

NO_STEP = -(2**31)


@dataclass(slots=True, eq=False)
class Peer:
    id: NodeId
    boot: int = 0  # 0 until it has greeted
    earlier_boots: deque[int] = field(default_factory=lambda: deque(maxlen=16))
    refused_boot: int = 0
    refused_at: float = -inf
    phase: Phase = GREETING
    step: int = NO_STEP
    heard_at: float = -inf
    alive: bool = False
    closed: bool = False  # our connection to it has dropped
    hears_us: bool = False
    owed_status: bool = False
    offer: Array | None = None
    inbox: dict[int, Payload] = field(default_factory=dict)  # by step
    last_sent: Payload | None = None

    def reboot(self, boot: int) -> None:
        if self.boot:
            self.earlier_boots.append(self.boot)
        self.boot, self.step, self.phase = boot, NO_STEP, GREETING
        self.alive, self.closed, self.offer = False, False, None
        self.inbox.clear()

    @property
    def is_running(self) -> bool:
        return self.alive and self.phase is RUNNING
