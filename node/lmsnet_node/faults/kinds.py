"""One class per kind of [[fault]]: the keys that it takes, and what it does."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.streams import Seeds

if TYPE_CHECKING:
    from lmsnet_node.settings import Fault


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
    def spoilt(cls, fault: "Fault", readings: Array, start: int, first: int, seeds: Seeds) -> Any:
        """What the readings from sample number `start` on would be, for a fault that began at sample `first`."""
        raise NotImplementedError


class Stuck(SensorFault):
    needs, may_have = ("node",), ("until", "value")

    @classmethod
    def spoilt(cls, fault: "Fault", readings: Array, start: int, first: int, seeds: Seeds) -> Any:
        return fault.value or 0.0


class Spike(SensorFault):
    """One reading, or each with the chance `rate`, is replaced by `value`."""

    needs, may_have = ("node", "value"), ("until", "rate")

    @classmethod
    def spoilt(cls, fault: "Fault", readings: Array, start: int, first: int, seeds: Seeds) -> Any:
        if fault.rate is None:
            return np.where(_sample_numbers(readings, start) == first, fault.value or 0.0, readings)
        draws = seeds.uniform(fault.kind, fault.node, fault.round).read(start, start + len(readings))
        return np.where(draws < fault.rate, fault.value or 0.0, readings)


class Noisy(SensorFault):
    needs = ("node", "var")

    @classmethod
    def spoilt(cls, fault: "Fault", readings: Array, start: int, first: int, seeds: Seeds) -> Any:
        noise = seeds.normal(fault.kind, fault.node, fault.round).read(start, start + len(readings))
        return readings + noise * (fault.var or 0.0) ** 0.5


KINDS: dict[str, type[Kind]] = {
    kind.__name__.lower(): kind for kind in (Kill, Pause, Cut, Loss, Noise, Delay, Slow, Lie, Stuck, Spike, Noisy)
}


def distort(readings: Array, start: int, per_round: int, fault: "Fault", seeds: Seeds) -> Array:
    """Applies a sensor's fault to readings whose first is sample number `start`."""
    kind, numbers, first = KINDS[fault.kind], _sample_numbers(readings, start), fault.round * per_round
    assert issubclass(kind, SensorFault)
    is_active = (numbers >= first) & (fault.until is None or numbers < fault.until * per_round)
    return np.where(is_active, kind.spoilt(fault, readings, start, first, seeds), readings)


def _sample_numbers(readings: Array, start: int) -> Array:
    return np.arange(start, start + len(readings)).reshape(-1, *[1] * (readings.ndim - 1))
