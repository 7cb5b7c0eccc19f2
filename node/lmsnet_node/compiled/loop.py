"""Runs a filter's own `adapt` over many samples and lanes, with a numba struct in the place of `self`."""

import hashlib
import inspect
import shutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba import types
from numba.experimental import structref
from numba.extending import overload, overload_method, register_jitable

from lmsnet_node import arrays
from lmsnet_node.arrays import Array
from lmsnet_node.compiled import InParts, Unusable
from lmsnet_node.compiled.twins import EXACT
from lmsnet_node.filters import FILTERS, Filter

SETTING = (int, float, np.number, tuple, type(None))


@structref.register
class Self(types.StructRef):
    """The attributes of one lane of a filter: its settings, and then those that it keeps."""

    def __init__(self, place: str, fields: tuple[tuple[str, Any], ...]) -> None:
        self.place = place
        super().__init__(fields)
        self.name += place

    @property
    def filter_class(self) -> Any:
        module, name = self.place.split(":")
        return getattr(import_module(module), name)


def _teach_method(name: str) -> None:
    @overload_method(Self, name, jit_options=EXACT, strict=False)
    def method(self: Any, *arguments: Any) -> Any:
        own = _jitable(inspect.unwrap(getattr(self.filter_class, name)))
        return lambda self, *arguments: own(self, *arguments)


_jitable: Any = cache(register_jitable(**EXACT))
for _name in {name for cls in FILTERS.values() for name, _ in inspect.getmembers(cls, inspect.isfunction)}:
    if not _name.startswith("__"):
        _teach_method(_name)


def _statements(template: str) -> Callable[..., None]:
    """A function of (self, values, lane) that repeats a statement for each field, as numba has no setattr."""

    def each(self: Any, values: Any, lane: int) -> None:
        raise NotImplementedError

    @overload(each, jit_options=EXACT, strict=False)
    def compiled(self: Any, values: Any, lane: Any) -> Any:
        kept = self.filter_class.kept
        names = kept if "lane" in template else [name for name in self.field_dict if name not in kept]
        lines = [template.format(name=name, at=at) for at, name in enumerate(names)]
        exec("def each(self, values, lane):\n    pass\n    " + "\n    ".join(lines), found := {"put": _put})
        return found["each"]

    return each


@register_jitable(**EXACT)
def _put(by_lane: Any, lane: int, value: Any) -> None:
    """Most helpers have worked in place."""
    if by_lane.ndim == 1:
        by_lane[lane] = value
    elif by_lane[lane].ctypes.data != value.ctypes.data:
        flat, numbers = by_lane[lane].reshape(-1), value.reshape(-1)
        for i in range(len(flat)):  # assigning the slice takes seconds to compile
            flat[i] = numbers[i]


_set_settings = _statements("self.{name} = values[{at}]")
_load_lane, _store_lane = (
    _statements("self.{name} = values[{at}][lane]"),
    _statements("put(values[{at}], lane, self.{name})"),
)


def _learn(
    kind: Any, settings: Any, kept: Any, states: Any, u: Any, d: Any, errors: Any, first: int, stop: int
) -> None:
    self = structref.new(kind)
    _set_settings(self, settings, 0)
    for lane in range(first, stop):
        _load_lane(self, kept, lane)
        w = states[lane]
        for t in range(len(d)):
            w, errors[t, lane] = self.adapt(w, np.ascontiguousarray(u[t, lane]), d[t, lane])
        _put(states, lane, w)
        _store_lane(self, kept, lane)


def _cache_folder() -> str:
    """Named after all the source that may be compiled, since numba only notices changes in this file."""
    package = Path(arrays.__file__).parent
    sources = [package / "arrays.py", *sorted(package.glob("filters/*.py")), *sorted(package.glob("compiled/*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    return str(Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("lmsnet")) / digest)


@cache
def _dispatcher() -> Any:
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _cache_folder()
    try:
        Path(numba.config.CACHE_DIR).mkdir(0o700, parents=True, exist_ok=True)
        return numba.njit(cache=True, nogil=True, error_model="numpy")(_learn)
    except OSError:  # a home that cannot be written to
        return numba.njit(nogil=True, error_model="numpy")(_learn)
    finally:
        numba.config.CACHE_DIR = usual


_compiled: dict[Any, tuple[Any, Any]] = {}


def _entry_point(
    cls: type[Filter], settings: dict[str, Any], kept: tuple[Array, ...], states: Array
) -> tuple[Any, Any]:
    """The struct's type and the loop for it, which is called without numba's slow look at every argument."""
    if (key := (cls, states.dtype, *settings, *map(type, settings.values()))) not in _compiled:
        kept_types, of_settings = numba.typeof(kept), numba.typeof(tuple(settings.values()))
        of_a_lane = [each.copy(ndim=each.ndim - 1) if each.ndim > 1 else each.dtype for each in kept_types]
        fields = *zip(settings, of_settings, strict=True), *zip(cls.kept, of_a_lane, strict=True)
        kind, number = Self(f"{cls.__module__}:{cls.__name__}", fields), numba.from_dtype(states.dtype)
        u, d = (types.Array(number, ndim, "A", readonly=True) for ndim in (3, 2))
        signature = (
            types.TypeRef(kind),
            of_settings,
            kept_types,
            number[:, ::1],
            u,
            d,
            number[:, ::1],
            types.intp,
            types.intp,
        )
        _compiled[key] = kind, _dispatcher().compile(signature)
    return _compiled[key]


def adapt_many(filter_: Filter, w: Array, u: Array, d: Array, in_parts: InParts) -> tuple[Array, Array]:
    """With or without lanes. The loop does not check its arguments, so their types and shapes are made sure of here."""
    lanes, dtype = w.shape[:-1], np.result_type(w, u, d)
    assert u.shape[:-1] == d.shape == (len(d), *lanes) and len(lanes) <= 1
    states, kept = np.array(w, dtype, order="C", ndmin=2), []
    for name in filter_.kept:
        part = getattr(filter_, name)
        part = np.require(part, dtype if np.ndim(part) > len(lanes) else float, ["C", "W"])
        setattr(filter_, name, part)
        kept.append(part if lanes else part[None])
    settings = {
        k: v for k, v in vars(filter_).items() if k not in (*filter_.kept, "_solved") and isinstance(v, SETTING)
    }
    u, d = np.asarray(u, dtype), np.asarray(d, dtype)
    u, d = (np.ascontiguousarray(u), d) if lanes else (u[:, None], d[:, None])
    try:
        kind, learn = _entry_point(type(filter_), settings, tuple(kept), states)
    except Exception as error:
        shutil.rmtree(_cache_folder(), ignore_errors=True)  # if that was damaged, the next process makes it anew
        raise Unusable(repr(error)[:200]) from error
    arguments = kind, tuple(settings.values()), tuple(kept), states, u, d, (errors := np.empty(d.shape, dtype))
    in_parts(lambda part: learn(*arguments, *part.indices(len(states))[:2]), len(states))
    return (np.asfortranarray(states), errors) if lanes else (states[0], errors[:, 0])
