"""How far ahead a user may ask for forecasts. A horizon is a number of steps, or a length such as "6h"."""

from collections.abc import Iterable
from datetime import timedelta
from numbers import Integral

from lmsnet_node import limits
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.parsing.steps import has_unit, step_seconds, step_text

Horizon = int | str
FORMS = 'write a whole number of steps above 0, or a length such as "6h"'


def parse_horizons(given: object) -> list[Horizon]:
    """Return the distinct horizons of a text such as "1,6h", of a list, or of one number. Raise BadInput if unsound."""
    if isinstance(given, str):
        given = given.split(",")
    listed = given if isinstance(given, Iterable) else [given]
    horizons = list(dict.fromkeys(map(_parse_horizon, listed)))
    require_range("the number of horizons", len(horizons), 0, limits.HORIZONS)
    return horizons


def _parse_horizon(given: object) -> Horizon:
    if isinstance(given, timedelta):
        given = step_text(given.total_seconds(), is_date=True)
    text = str(given).strip()
    complaint = f"a horizon is {given!r}; {FORMS}"
    require(isinstance(given, str | Integral) and len(text) < 100, complaint)
    if text.isdecimal():
        require_range("a horizon in steps", int(text), 1, limits.STEPS_AHEAD)
        return int(text)
    require(has_unit(text), complaint)
    try:
        step_seconds(text)
    except BadInput:
        raise BadInput(complaint) from None
    return text


def steps_ahead(horizon: Horizon, step_s: float | None) -> int:
    """Return a horizon as the nearest whole number of steps. `step_s` is None if the readings' times are not dates."""
    if isinstance(horizon, int):
        return horizon
    require(step_s, f"the horizon {horizon} is a length, but the readings have no dates; give a number of steps")
    assert step_s
    steps = round(step_seconds(horizon) / step_s)
    step = step_text(step_s, is_date=True)
    require(steps >= 1, f"the horizon {horizon} is shorter than a step, which is {step}; give at least that")
    require(
        steps <= limits.STEPS_AHEAD,
        f"the horizon {horizon} is {steps:,} steps of {step}, and the limit is {limits.STEPS_AHEAD:,}; "
        "give a shorter one, or a longer step",
    )
    return steps
