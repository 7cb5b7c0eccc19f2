"""The compiled filters give the numbers of their own source in numpy."""

import subprocess
import sys

import numpy as np
import pytest

from lmsnet import MomentRLS
from lmsnet_node import compiled
from lmsnet_node.filters import FILTERS
from support import cases, need

MAKERS = dict(FILTERS) | {"moment-rls with an intercept": lambda: MomentRLS(intercept=True)}
KINDS = [(name, dtype) for name in MAKERS for dtype in (float, complex)]


@pytest.fixture(autouse=True)
def numba():
    need(compiled._is_installed(), "numba")


def compiles_quickly(name, dtype):
    return name in ("nlms", "rls") if dtype is complex else name not in ("kalman", "moment-rls")


@pytest.mark.parametrize(("name", "dtype"), cases(KINDS, compiles_quickly))
def test_equal_to_numpy_with_and_without_lanes_and_across_calls(name, dtype):
    draw = np.random.default_rng(6).standard_normal
    for lanes in ((), (3,)):
        u = draw((150, *lanes, 5)) + (1j * draw((150, *lanes, 5)) if dtype is complex else 0)
        u[..., 0] = 1
        d = u @ draw(5) + 0.1 * draw((150, *lanes))
        plain = MAKERS[name]()
        fast = MAKERS[name]()
        expected, errors = plain.adapt_many(plain.start(lanes, 5, dtype), u, d)
        start = fast.start(lanes, 5, dtype)
        state, first = compiled.adapt_many(fast, start, u[:60], d[:60])
        state, second = fast.adapt_many(state, u[60:90], d[60:90])
        state, third = compiled.adapt_many(fast, state, u[90:], d[90:])
        assert not start.any()
        assert np.concatenate([first, second, third]) == pytest.approx(errors, abs=1e-10)
        assert fast.weights(state) == pytest.approx(plain.weights(expected), abs=1e-10)


def test_numba_is_loaded_only_where_it_repays_and_nothing_needs_it():
    script = """
import sys, numpy as np, lmsnet
{}
x = np.random.default_rng(0).standard_normal(400_000)
d = np.convolve(x, [0.5, -0.25])[:-1]
adaptive = lmsnet.Adaptive(lmsnet.LMS(), 2)
for rows in (slice(100), slice(100, None)):
    adaptive.learn(x[rows], d[rows])
    print(bool(sys.modules.get("numba")), end=" ")
print(*adaptive.weights.round(10))
"""
    said = [
        subprocess.check_output([sys.executable, "-c", script.format(line)], text=True)
        for line in ("", "sys.modules['numba'] = None")
    ]
    assert said == ["False True 0.5 -0.25\n", "False False 0.5 -0.25\n"]
