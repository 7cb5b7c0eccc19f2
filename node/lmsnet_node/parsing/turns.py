"""Finds sensors that report in turn under a label whose name says nothing, as in a column called "src"."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lmsnet_node.arrays import Array


class Turns(NamedTuple):
    """What a column's labels show. Such sensors make the readings jump from row to row, though each alone is smooth."""

    are_sensors: bool = False
    may_be_sensors: bool = False
    are_cyclic: bool = False  # each label is nearly always followed by the same other one


def turns_of(codes: Array, readings: Array, is_text: bool) -> Turns:
    """`codes` numbers each row's label from 0. Labels that are numbers may be readings, so they need more evidence."""
    if (codes[1:] == codes[:-1]).mean() > 0.5:
        return Turns()
    successions = Counter(pairwise(codes.tolist())).most_common(int(codes.max()) + 1)
    are_cyclic = sum(count for (a, b), count in successions if a != b and count > 1) > 0.8 * len(codes)
    across = _usual_change(readings)
    roughness = _usual_change(readings[np.argsort(codes, kind="stable")]) / across if across else 1.0
    are_sensors = roughness < 0.4 and (is_text or are_cyclic)
    return Turns(are_sensors, are_sensors or (is_text and are_cyclic and roughness < 1.5), are_cyclic)


def _usual_change(readings: Array) -> float:
    changes = abs(np.diff(readings[np.isfinite(readings)]))
    return float(np.median(changes)) if len(changes) else 0.0
