"""The length of a time step: as a user writes it, and as the gaps between readings show it.

`is_date` says throughout that times are in seconds. Otherwise they are a plain count, with no unit.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from math import nan

from lmsnet_node.arrays import Array
from lmsnet_node.errors import require

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
SECONDS_PER_UNIT = {
    "us": 1e-6,
    "ms|milli": 1e-3,
    "s|sec|second|": 1,  # or no unit at all
    "m|t|min|minute": MINUTE,
    "h|hr|hour": HOUR,
    "d|day": DAY,
    "w|week": 7 * DAY,
}
LENGTH = re.compile(r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+) *([a-z]*) *")  # 10min, 1.5 h, 30
NEAT_STEPS = (1, 2, 5, 10, 15, 30, *(MINUTE * n for n in (1, 2, 5, 10, 15, 30)), *(HOUR * n for n in (1, 3, 6, 24)))
LARGEST_DRIFT = 0.025  # of a logger's clock, or of a loop that sleeps for a step
MEASURING_ERROR = 1.25  # the factor by which a measured step may be off
LONGEST_BURST_S = 2.0  # between two messages about one reading


def step_seconds(step: float | str) -> float:
    """Return the seconds of a plain number, or of a length such as "10min" or "1h 30min"."""
    text = str(step).strip().lower()
    seconds = sum(float(count) * _seconds_per(unit) for count, unit in LENGTH.findall(text))
    is_valid = not LENGTH.sub("", text) and 0 < seconds < 1e300
    require(is_valid, f'data.step is {step!r}; write a number above 0, or a length such as "10min"')
    return seconds


def _seconds_per(unit: str) -> float:
    for names, seconds in SECONDS_PER_UNIT.items():
        if re.fullmatch(f"({names})s?", unit):
            return seconds
    return nan


def has_unit(step: float | str) -> bool:
    """Return whether a step is written like "10min", and not as a plain number."""
    return str(step)[-1:].isalpha()


def step_text(step: float, is_date: bool) -> str:
    """Return a step as a user would write it, in the largest unit that divides it."""
    if not is_date:
        return f"{step:.6g}"
    for size, unit in ((DAY, "D"), (HOUR, "h"), (MINUTE, "min")):
        if step % size == 0:
            return f"{step / size:.6g}{unit}"
    return f"{step:.6g}s"


def is_same_step(one: float, other: float) -> bool:
    """Return whether two lengths of a time step differ by no more than a measured one may be off."""
    return max(one, other) <= MEASURING_ERROR * min(one, other)


def burst_gap(step: float, is_date: bool) -> float:
    """Return the longest gap between two messages that are one reading. It is at most a tenth of a step."""
    return min(step / 10, LONGEST_BURST_S) if is_date else 0.0


def usual_gap(gaps: Sequence[float] | Array, is_date: bool) -> float:
    """Return the median of some sorted gaps, leaving out those within bursts of up to ten messages."""
    # Even then the longest tenth lie between readings. The longest of all does not count, as it may be an outage.
    long_one = min(int(0.9 * len(gaps)), len(gaps) - 2)
    within_bursts = bisect_right(gaps, burst_gap(gaps[max(long_one, 0)], is_date))
    return float(gaps[(within_bursts + len(gaps) - 1) // 2])


@lru_cache(64)
def neat_step(step: float, is_date: bool) -> float:
    """Return the length that a person would have set, if readings come about this far apart."""
    in_whole_units = [size * round(step / size) for size in (DAY, HOUR, MINUTE)]
    rounded = [float(f"{step:.{digits}g}") for digits in (1, 2, 3)]
    neatest_first = [*NEAT_STEPS, *in_whole_units, *rounded] if is_date else rounded
    return float(next(length for length in neatest_first if abs(length / step - 1) <= LARGEST_DRIFT))
