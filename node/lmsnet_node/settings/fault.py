"""A [[fault]] table: something done to a process, a link or a sensor."""

from dataclasses import dataclass

from lmsnet_node import limits
from lmsnet_node.errors import require, require_choice, require_moderate, require_range
from lmsnet_node.faults.kinds import KINDS, Kind, Lie
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.settings.table import Table


def member_id(name: int | str) -> NodeId:
    """A node's id, or the coordinator's, as users write it."""
    if name == "coordinator":
        return COORDINATOR
    require(str(name).isdecimal(), f"{name!r} is not a node; give an id such as 3, or 'coordinator'")
    return int(name)


@dataclass(frozen=True)
class Fault(Table):
    kind: str
    node: int | str | None = None
    links: list[list[int | str]] | None = None
    one_way: bool = False
    round: int = 0
    until: int | None = None
    restart_after_s: float | None = None
    for_s: float | None = None
    rate: float | None = None
    var: float | None = None
    value: float | None = None
    drift: float | None = None
    ms: float | None = None
    jitter_ms: float | None = None

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, KINDS)
        needed, optional = KINDS[self.kind].needs, KINDS[self.kind].may_have
        self.allow_only(["kind", "round", *needed, *optional], f"a {self.kind} fault")
        for key in needed:
            require(getattr(self, key) not in (None, []), f"a {self.kind} fault needs the key {key}")
        for key in ("round", "var"):
            require_range(key, getattr(self, key), 0)
        for key in ("restart_after_s", "for_s"):
            require_range(key, getattr(self, key), 0, limits.SECONDS)
        require_moderate("var", self.var)
        require_range("ms", self.ms, 0, limits.DELAY_MS)
        require_range("jitter_ms", self.jitter_ms, 0, self.ms or 0)
        if self.is_a(Lie):
            require(self.value is not None or self.drift is not None, "a lie fault needs the key value or drift")
            require_moderate("value", self.value)
            require_moderate("drift", self.drift)
        require_range("until", self.until, self.round + 1)
        require_range("rate", self.rate, 0, 1)
        for link in self.links or []:
            require(len(link) == 2, f"links holds {link}; write each link as a pair, such as [0, 1]")
        self.members()

    @property
    def target(self) -> NodeId | None:
        return None if self.node is None else member_id(self.node)

    @property
    def lasts_s(self) -> float | None:
        """How long a killed or paused process stays so. None is for good."""
        return self.for_s if self.restart_after_s is None else self.restart_after_s

    def pairs(self) -> list[tuple[NodeId, NodeId]]:
        return [(member_id(a), member_id(b)) for a, b in self.links or []]

    def members(self) -> set[NodeId]:
        named = {end for pair in self.pairs() for end in pair}
        return named if self.target is None else {self.target}

    def covers(self, sender: NodeId, receiver: NodeId) -> bool:
        pairs = self.pairs()
        return not pairs or (sender, receiver) in pairs or (not self.one_way and (receiver, sender) in pairs)

    def is_a(self, *kinds: type[Kind]) -> bool:
        return issubclass(KINDS[self.kind], kinds)

    @property
    def plays_out_in_seconds(self) -> bool:
        return KINDS[self.kind].plays_out_in_seconds

    @property
    def distorts(self) -> bool:
        return KINDS[self.kind].distorts

    def is_active(self, round_: int) -> bool:
        return self.round <= round_ and (self.until is None or round_ < self.until)
