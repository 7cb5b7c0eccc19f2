"""Finds sensors that report in turn under a label whose name says nothing, as in a column called "src".

Such sensors make the readings jump from row to row, though each alone is smooth. The *roughness* measures that: it is
the usual change between two rows of one label, over the usual change from any row to the next.
"""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lmsnet_node.arrays import Array

SENSORS_ROUGHNESS = 0.4  # below which the labels are sensors
ONE_SERIES_ROUGHNESS = 1.5  # from which on the rows are clearly one series
CYCLIC_SHARE = 0.8  # of the rows, which must follow the cycle


class Turns(NamedTuple):
    """What a column's labels show."""

    are_sensors: bool = False
    may_be_sensors: bool = False
    are_cyclic: bool = False  # each label is nearly always followed by the same other one


def turns_of(codes: Array, readings: Array, is_text: bool) -> Turns:
    """Return whether labels take turns. `codes` numbers each row's label from 0.

    Labels that are numbers may be readings, so they need more evidence than text.
    """
    mostly_stays = (codes[1:] == codes[:-1]).mean() > 0.5
    if mostly_stays:
        return Turns()
    label_count = int(codes.max()) + 1
    successions = Counter(pairwise(codes.tolist())).most_common(label_count)
    in_cycle = sum(count for (label, following), count in successions if label != following and count > 1)
    are_cyclic = in_cycle > CYCLIC_SHARE * len(codes)

    across_labels = _usual_change(readings)
    within_labels = _usual_change(readings[np.argsort(codes, kind="stable")])
    roughness = within_labels / across_labels if across_labels else 1.0
    are_sensors = roughness < SENSORS_ROUGHNESS and (is_text or are_cyclic)
    is_in_doubt = is_text and are_cyclic and roughness < ONE_SERIES_ROUGHNESS
    return Turns(are_sensors, are_sensors or is_in_doubt, are_cyclic)


def _usual_change(readings: Array) -> float:
    changes = abs(np.diff(readings[np.isfinite(readings)]))
    return float(np.median(changes)) if len(changes) else 0.0
