"""The length of a time step: as a user writes it, and as the gaps between readings show it."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from lmsnet_node.errors import require

MINUTE, HOUR, DAY = 60, 3600, 86_400
SECONDS_PER = {"us": 1e-6, "ms|milli": 1e-3, "s|sec|second|": 1, "m|t|min|minute": MINUTE}
SECONDS_PER |= {"h|hr|hour": HOUR, "d|day": DAY, "w|week": 7 * DAY}
LENGTH = re.compile(r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+) *([a-z]*) *")
NEAT_STEPS = (1, 2, 5, 10, 15, 30, *(MINUTE * n for n in (1, 2, 5, 10, 15, 30)), *(HOUR * n for n in (1, 3, 6, 24)))
LARGEST_DRIFT = 0.025  # of a logger's clock, or of a loop that sleeps for a step
LONGEST_BURST_S = 2.0  # between two messages about one reading


def step_seconds(step: float | str) -> float:
    """Read a plain number, or a length such as "10min" or "1h 30min"."""
    text = str(step).strip().lower()
    seconds = 0.0 if LENGTH.sub("", text) else sum(float(n) * _seconds_per(unit) for n, unit in LENGTH.findall(text))
    require(0 < seconds < 1e300, f'data.step is {step!r}; write a number above 0, or a length such as "10min"')
    return seconds


def _seconds_per(unit: str) -> float:
    return next((length for names, length in SECONDS_PER.items() if re.fullmatch(f"({names})s?", unit)), float("nan"))


def step_text(step: float, is_date: bool) -> str:
    units = ((DAY, "D"), (HOUR, "h"), (MINUTE, "min"))
    size, unit = next(((size, unit) for size, unit in units if step % size == 0), (1, "s")) if is_date else (1, "")
    return f"{step / size:.6g}{unit}"


def is_same_step(one: float, other: float) -> bool:
    """Return whether two lengths of a time step differ by no more than a measured one may be off."""
    return max(one, other) <= 1.25 * min(one, other)


def burst_gap(step: float, is_date: bool) -> float:
    """Return the longest gap between two messages that are one reading."""
    return min(step / 10, LONGEST_BURST_S) if is_date else 0.0


def usual_gap(gaps: Sequence[float], is_date: bool) -> float:
    """Return the median of some sorted gaps, leaving out those within bursts of up to ten messages."""
    long_gap = gaps[max(min(int(0.9 * len(gaps)), len(gaps) - 2), 0)]  # one alone may be an outage
    within_bursts = bisect_right(gaps, burst_gap(long_gap, is_date))
    return float(gaps[(within_bursts + len(gaps) - 1) // 2])


@lru_cache(64)
def neat_step(step: float, is_date: bool) -> float:
    """Return the length that a person would have set, if readings come about this far apart."""
    whole = [size * round(step / size) for size in (DAY, HOUR, MINUTE)]
    rounded = [float(f"{step:.{digits}g}") for digits in (1, 2, 3)]
    lengths = [*NEAT_STEPS, *whole, *rounded] if is_date else rounded
    return float(next(length for length in lengths if abs(length / step - 1) <= LARGEST_DRIFT))
