"""A sweep: every combination of some keys' values."""

from collections.abc import Iterable, Mapping
from inspect import isclass
from itertools import product
from math import prod
from typing import Any

from lmsnet.experiment.classes import title_of
from lmsnet.experiment.definition import Experiment, plain
from lmsnet_node.errors import require, require_range

MOST_POINTS = 1000
FORM = 'give a dict of lists, such as {"mu": [0.01, 0.02]}'


class Sweep:
    """The values that some keys are to take. Each combination of them is a point.

    It is made from one (key, values), a list of those, or a dict. With nothing, it has one point that changes nothing.
    """

    def __init__(self, given: object = ()) -> None:
        self.values: dict[str, list[object]] = {}
        for pair in _as_pairs(given):
            require(isinstance(pair, tuple | list) and len(pair) == 2, f"sweep is {given!r}; {FORM}")
            key, values = pair
            require(isinstance(values, Iterable) and not isinstance(values, str), f"{key} has no list to sweep; {FORM}")
            require(key not in self.values, f"{key} is swept twice; list all its values at once")
            values = plain(list(values))
            require(values, f"{key} has no values to sweep; list some")
            labels = {str(label_of(value)) for value in values}
            require(len(labels) == len(values), "the sweep repeats a value; list each once")
            self.values[key] = values
        require_range("the number of points to sweep", prod(map(len, self.values.values())), 1, MOST_POINTS)

    def __bool__(self) -> bool:
        return bool(self.values)

    @property
    def points(self) -> list[dict[str, Any]]:
        """The keys and values of each point, in the order of `variants`. A class stands as its name."""
        return [dict(zip(self.values, map(label_of, point), strict=True)) for point in product(*self.values.values())]

    def variants(self, experiment: Experiment) -> list[Experiment]:
        """Return a copy of the experiment for each point. The last key varies fastest."""
        variants = [experiment]
        for key, values in self.values.items():
            variants = [variant.set(key, value) for variant in variants for value in values]
        return variants


def _as_pairs(given: Any) -> Iterable[Any]:
    """Return what should be the (key, values) pairs of a sweep, in whichever form it is given."""
    if isinstance(given, Mapping):
        return given.items()
    is_one_pair = isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str)
    if is_one_pair:
        return [given]
    return given or []


def label_of(value: object) -> object:
    """Return what stands for a swept value in results: the name of a class, or else the value itself."""
    return title_of(value) if isclass(value) else value
