"""A [[fault]] table, and one class for each kind of fault: the keys that it takes, and what it does."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import require, require_choice, require_moderate, require_range
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.streams import Seeds
from lmsnet_node.table import Table


def member_id(name: int | str) -> NodeId:
    """A node's id, or the coordinator's, as users write it."""
    if name == "coordinator":
        return COORDINATOR
    require(str(name).isdecimal(), f"{name!r} is not a node; give an id such as 3, or 'coordinator'")
    return int(name)


@dataclass(frozen=True)
class Fault(Table):
    """Something that is done to a process, a link or a sensor. docs/faults.md explains the keys."""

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

    def is_a(self, *kinds: type["Kind"]) -> bool:
        return issubclass(KINDS[self.kind], kinds)

    @property
    def plays_out_in_seconds(self) -> bool:
        return KINDS[self.kind].plays_out_in_seconds

    @property
    def distorts(self) -> bool:
        return KINDS[self.kind].distorts

    def is_active(self, round_: int) -> bool:
        return self.round <= round_ and (self.until is None or round_ < self.until)


class Kind:
    needs: tuple[str, ...] = ()  # keys
    may_have: tuple[str, ...] = ()
    plays_out_in_seconds = False  # so that rounds need a timetable, and the simulator a clock
    distorts = False  # it changes numbers, so that large errors need not mean divergence


class ProcessFault(Kind):
    """A real signal, which the process sends to itself."""

    needs, plays_out_in_seconds = ("node",), True
    signal = ""


class Kill(ProcessFault):
    may_have, signal = ("restart_after_s",), "SIGKILL"


class Pause(ProcessFault):
    may_have, signal = ("for_s",), "SIGSTOP"


class LinkFault(Kind):
    """The receiver applies it, from the seed, so that it can be repeated."""

    may_have: tuple[str, ...] = ("links", "until", "one_way")


class Cut(LinkFault):
    """Nothing passes, not even a heartbeat."""

    needs, plays_out_in_seconds = ("links",), True


class Loss(LinkFault):
    """Each message of each trial is lost with the chance `rate`."""

    needs = ("rate",)


class Noise(LinkFault):
    """Gaussian noise of variance `var` is added to each estimate that passes."""

    needs, distorts = ("var",), True


class Delay(LinkFault):
    """Each message comes `ms` late, give or take up to `jitter_ms`."""

    needs, may_have, plays_out_in_seconds = ("ms",), (*LinkFault.may_have, "jitter_ms"), True


class Slow(Kind):
    """A round takes the node at least `ms`."""

    needs, may_have, plays_out_in_seconds = ("node", "ms"), ("until",), True


class Lie(Kind):
    """The node sends something other than its estimate; see lies.py."""

    needs, may_have, distorts = ("node",), ("until", "value", "drift"), True


class SensorFault(Kind):
    """It spoils the readings of a node's target."""

    may_have: tuple[str, ...] = ("until",)
    distorts = True

    @classmethod
    def spoilt(cls, fault: Fault, readings: Array, start: int, first: int, seeds: Seeds) -> Any:
        """What the readings from sample number `start` on would be, for a fault that began at sample `first`."""
        raise NotImplementedError


class Stuck(SensorFault):
    needs, may_have = ("node",), ("until", "value")

    @classmethod
    def spoilt(cls, fault: Fault, readings: Array, start: int, first: int, seeds: Seeds) -> Any:
        return fault.value or 0.0


class Spike(SensorFault):
    """One reading, or each with the chance `rate`, is replaced by `value`."""

    needs, may_have = ("node", "value"), ("until", "rate")

    @classmethod
    def spoilt(cls, fault: Fault, readings: Array, start: int, first: int, seeds: Seeds) -> Any:
        if fault.rate is None:
            return np.where(_sample_numbers(readings, start) == first, fault.value or 0.0, readings)
        draws = seeds.uniform(fault.kind, fault.node, fault.round).read(start, start + len(readings))
        return np.where(draws < fault.rate, fault.value or 0.0, readings)


class Noisy(SensorFault):
    needs = ("node", "var")

    @classmethod
    def spoilt(cls, fault: Fault, readings: Array, start: int, first: int, seeds: Seeds) -> Any:
        noise = seeds.normal(fault.kind, fault.node, fault.round).read(start, start + len(readings))
        return readings + noise * (fault.var or 0.0) ** 0.5


KINDS: dict[str, type[Kind]] = {
    kind.__name__.lower(): kind for kind in (Kill, Pause, Cut, Loss, Noise, Delay, Slow, Lie, Stuck, Spike, Noisy)
}


def distort(readings: Array, start: int, per_round: int, fault: Fault, seeds: Seeds) -> Array:
    """Applies a sensor's fault to readings whose first is sample number `start`."""
    kind, numbers, first = KINDS[fault.kind], _sample_numbers(readings, start), fault.round * per_round
    assert issubclass(kind, SensorFault)
    is_active = (numbers >= first) & (fault.until is None or numbers < fault.until * per_round)
    return np.where(is_active, kind.spoilt(fault, readings, start, first, seeds), readings)


def _sample_numbers(readings: Array, start: int) -> Array:
    return np.arange(start, start + len(readings)).reshape(-1, *[1] * (readings.ndim - 1))
