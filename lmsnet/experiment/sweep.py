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
    def __init__(self, given: Any = ()) -> None:
        """From (key, values), a list of those, or a dict. With nothing, it has the one point that changes nothing."""
        is_one = isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str)
        pairs = list(given.items()) if isinstance(given, Mapping) else [given] if is_one else given or []
        self.values: dict[str, list[Any]] = {}
        for pair in pairs:
            require(isinstance(pair, tuple | list) and len(pair) == 2, f"sweep is {given!r}; {FORM}")
            key, values = pair
            require(isinstance(values, Iterable) and not isinstance(values, str), f"{key} has no list to sweep; {FORM}")
            require(key not in self.values, f"{key} is swept twice; list all its values at once")
            self.values[key] = values = plain(list(values))
            require(values, f"{key} has no values to sweep; list some")
            require(len({str(label_of(v)) for v in values}) == len(values), "the sweep repeats a value; list each once")
        require_range("the number of points to sweep", prod(map(len, self.values.values())), 1, MOST_POINTS)

    def __bool__(self) -> bool:
        return bool(self.values)

    @property
    def points(self) -> list[dict[str, Any]]:
        """In the order of `variants`, with a class's name in its place."""
        return [dict(zip(self.values, map(label_of, point), strict=True)) for point in product(*self.values.values())]

    def variants(self, experiment: Experiment) -> list[Experiment]:
        variants = [experiment]
        for key, values in self.values.items():
            variants = [variant.set(key, value) for variant in variants for value in values]
        return variants


def label_of(value: Any) -> Any:
    return title_of(value) if isclass(value) else value
