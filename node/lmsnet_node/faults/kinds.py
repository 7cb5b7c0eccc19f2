"""A [[fault]] table, and one class for each kind of fault: the keys that it takes, and what it does."""

from dataclasses import dataclass

import numpy as np

from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import require, require_choice, require_moderate, require_range
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.streams import Seeds
from lmsnet_node.table import Table


def member_id(name: int | str) -> NodeId:
    """Return the id of a node or of the coordinator, given its name as users write it."""
    if name == "coordinator":
        return COORDINATOR
    require(str(name).isdecimal(), f"{name!r} is not a node; give an id such as 3, or 'coordinator'")
    return int(name)


@dataclass(frozen=True)
class Fault(Table):
    """A fault is something that is done to a process, a link or a sensor. docs/faults.md explains the keys."""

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
        kind = KINDS[self.kind]
        self.allow_only(["kind", "round", *kind.needs, *kind.may_have], f"a {self.kind} fault")
        for key in kind.needs:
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
        self.members()  # which refuses a name that is no node's

    @property
    def target(self) -> NodeId | None:
        """The member that the key `node` names, or None for a fault on links."""
        return None if self.node is None else member_id(self.node)

    @property
    def lasts_s(self) -> float | None:
        """The time for which a killed or paused process stays so, or None if that is for good."""
        return self.for_s if self.restart_after_s is None else self.restart_after_s

    def pairs(self) -> list[tuple[NodeId, NodeId]]:
        """Return the ids at the two ends of each link that the fault names."""
        return [(member_id(a), member_id(b)) for a, b in self.links or []]

    def members(self) -> set[NodeId]:
        """Return the ids of all members that the fault names."""
        if self.target is not None:
            return {self.target}
        return {end for pair in self.pairs() for end in pair}

    def covers(self, sender: NodeId, receiver: NodeId) -> bool:
        """Return whether the fault applies to messages in this direction. One that names no links applies to all."""
        pairs = self.pairs()
        if not pairs or (sender, receiver) in pairs:
            return True
        return not self.one_way and (receiver, sender) in pairs

    def is_a(self, *kinds: type["Kind"]) -> bool:
        """Return whether the fault is of one of these kinds, or of a kind that derives from one."""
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
    """The base of the kinds of fault. A kind is only a description, and is never instantiated."""

    needs: tuple[str, ...] = ()  # the keys that its table must have
    may_have: tuple[str, ...] = ()  # the keys that are optional
    plays_out_in_seconds = False  # if so, rounds must be paced, and the simulator needs a clock
    distorts = False  # whether it changes numbers, so that large errors need not mean divergence


class ProcessFault(Kind):
    """A process fault is a real signal, which the process sends to itself."""

    needs = ("node",)
    plays_out_in_seconds = True
    signal = ""


class Kill(ProcessFault):
    """The process dies at once. With `restart_after_s`, it is started again."""

    may_have = ("restart_after_s",)
    signal = "SIGKILL"


class Pause(ProcessFault):
    """The process freezes. With `for_s`, it goes on after that time."""

    may_have = ("for_s",)
    signal = "SIGSTOP"


class LinkFault(Kind):
    """A link fault harms messages. The receiver applies it, with numbers from the seed, so that it can be repeated."""

    may_have: tuple[str, ...] = ("links", "until", "one_way")


class Cut(LinkFault):
    """Nothing passes the link, not even a heartbeat."""

    needs = ("links",)
    plays_out_in_seconds = True


class Loss(LinkFault):
    """Each message of each trial is lost with the chance `rate`."""

    needs = ("rate",)


class Noise(LinkFault):
    """Gaussian noise of variance `var` is added to each estimate that passes."""

    needs = ("var",)
    distorts = True


class Delay(LinkFault):
    """Each message comes `ms` late, give or take up to `jitter_ms`."""

    needs = ("ms",)
    may_have = (*LinkFault.may_have, "jitter_ms")
    plays_out_in_seconds = True


class Slow(Kind):
    """A round takes the node at least `ms`."""

    needs = ("node", "ms")
    may_have = ("until",)
    plays_out_in_seconds = True


class Lie(Kind):
    """The node sends something other than its estimate; see lies.py."""

    needs = ("node",)
    may_have = ("until", "value", "drift")
    distorts = True


class SensorFault(Kind):
    """A sensor fault spoils the readings of a node's target."""

    may_have: tuple[str, ...] = ("until",)
    distorts = True

    @classmethod
    def distorted(cls, fault: Fault, readings: Array, start: int, first: int, seeds: Seeds) -> float | Array:
        """Return what the readings would be if the fault were active during all of them.

        The readings begin with sample number `start`, and the fault began at sample number `first`.
        """
        raise NotImplementedError


class Stuck(SensorFault):
    """Every reading is `value`, or 0 if there is none."""

    needs = ("node",)
    may_have = ("until", "value")

    @classmethod
    def distorted(cls, fault: Fault, readings: Array, start: int, first: int, seeds: Seeds) -> float | Array:
        return fault.value or 0.0


class Spike(SensorFault):
    """One reading, or each with the chance `rate`, is replaced by `value`."""

    needs = ("node", "value")
    may_have = ("until", "rate")

    @classmethod
    def distorted(cls, fault: Fault, readings: Array, start: int, first: int, seeds: Seeds) -> float | Array:
        if fault.rate is None:
            is_hit = _sample_numbers(readings, start) == first
        else:
            draws = seeds.uniform(fault.kind, fault.node, fault.round).read(start, start + len(readings))
            is_hit = draws < fault.rate
        return np.where(is_hit, fault.value or 0.0, readings)


class Noisy(SensorFault):
    """Gaussian noise of variance `var` is added to each reading."""

    needs = ("node", "var")

    @classmethod
    def distorted(cls, fault: Fault, readings: Array, start: int, first: int, seeds: Seeds) -> float | Array:
        noise = seeds.normal(fault.kind, fault.node, fault.round).read(start, start + len(readings))
        return readings + noise * (fault.var or 0.0) ** 0.5


KINDS: dict[str, type[Kind]] = {
    kind.__name__.lower(): kind for kind in (Kill, Pause, Cut, Loss, Noise, Delay, Slow, Lie, Stuck, Spike, Noisy)
}


def distort(readings: Array, start: int, per_round: int, fault: Fault, seeds: Seeds) -> Array:
    """Return the readings with a sensor fault applied. They begin with sample number `start`."""
    kind = KINDS[fault.kind]
    assert issubclass(kind, SensorFault)
    numbers = _sample_numbers(readings, start)
    first = fault.round * per_round
    is_active = numbers >= first
    if fault.until is not None:
        is_active &= numbers < fault.until * per_round
    return np.where(is_active, kind.distorted(fault, readings, start, first, seeds), readings)


def _sample_numbers(readings: Array, start: int) -> Array:
    """Return the number of each reading's sample, in a shape that broadcasts against the readings."""
    return np.arange(start, start + len(readings)).reshape(-1, *[1] * (readings.ndim - 1))
