"""Finds the time step of some sensors' rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lmsnet.data.stamps import DAY
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require_positive

HOUR, MINUTE = 3600, 60
UNITS = ((DAY, "D"), (HOUR, "h"), (MINUTE, "min"))
NEAT_STEPS = (1, 2, 5, 10, 15, 30, *(MINUTE * n for n in (1, 2, 5, 10, 15, 30)), *(HOUR * n for n in (1, 3, 6, 24)))


def step_text(step: float, is_date: bool) -> str:
    if not is_date:
        return f"{step:.6g}"
    size, unit = next(((size, unit) for size, unit in UNITS if step % size == 0), (1, "s"))
    return f"{step / size:.6g}{unit}"


def given_step(step: float | str | None, is_date: bool) -> float | None:
    wanted = 'seconds, or a length such as "10min"' if is_date else "a plain number, since the times are not dates"
    if isinstance(step, str):
        try:
            step = pd.Timedelta(step).total_seconds() if is_date and step.strip()[-1:].isalpha() else float(step)
        except ValueError:
            raise BadInput(f"data.step is {step!r}; write {wanted}") from None
    require_positive("data.step", step)
    return step


def typical_step(sensors: Sequence[Array], quantile: float = 0.5) -> float:
    """Each sensor's times are in order, and distinct."""
    gaps = np.concatenate([np.diff(times) for times in sensors])
    return float(np.quantile(gaps, quantile, method="lower", overwrite_input=True)) if len(gaps) else 1.0


def common_step(sensors: Sequence[Array], is_date: bool) -> float:
    """The median sensor's, so that one odd clock does not spoil the grid. Of two, the rounder."""
    steps = sorted(_fitted_step(times, is_date) for times in sensors if len(times) > 2)
    middle = steps[(len(steps) - 1) // 2 : len(steps) // 2 + 1]
    alike = [step for step in middle if step < 1.1 * middle[0]]
    return min(alike, key=lambda step: len(repr(step))) if alike else typical_step(sensors)


def _fitted_step(times: Array, is_date: bool) -> float:
    """The slope of time against step count, since the error of a median would add up over a long record."""
    step, gaps, elapsed = typical_step([times]), np.diff(times), times[-1] - times[0]
    if not (gaps % step).any():
        return step
    step = float(gaps[np.round(gaps / step) == 1].mean())
    for longest in (3, np.inf):  # first within unbroken stretches, whose counts are sure
        strides = np.append(0, np.round(gaps / step))
        stretch = (strides > longest).cumsum()
        count, time = (
            x - (np.bincount(stretch, x) / np.bincount(stretch))[stretch] for x in (strides.cumsum(), times - times[0])
        )
        step = float(count @ time / (count @ count))
    whole = [float(size * round(step / size)) for size, _ in UNITS if is_date]
    rounded = [*whole, *(float(f"{step:.{digits}g}") for digits in range(1, 7))]
    leeway = min(0.1 * step, 8 * float(np.std(time - step * count)) + 1e-6 * step)
    return next((neat for neat in rounded if abs(neat / step - 1) * elapsed < leeway), step)


def step_for_holding(sensors: Sequence[Array], is_date: bool) -> float:
    """The step that all times fall on, or else a neat one that is shorter than nine gaps in ten."""
    times, short = np.concatenate(sensors), typical_step(sensors, 0.1)
    tick = float(np.gcd.reduce(np.round(1000 * (times - times.min())).astype(np.int64))) / 1000
    if 30 * tick >= short:
        return tick
    return max((step for step in NEAT_STEPS if step <= short and is_date), default=float(f"{short:.1g}"))
