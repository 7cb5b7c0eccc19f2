"""`Adaptive` on inputs and filters of every sort, and with a numba that cannot be used."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from lmsnet_node.filters import FILTERS

RESPONSE = [0.5, -0.3, 0.1]


def filtered(x):
    return np.convolve(x, RESPONSE)[: len(x)]


def test_learning_goes_on_after_a_held_out_block_of_plus_and_minus_one():
    for seed in range(40):
        x = np.sign(np.random.default_rng(seed).standard_normal(500))
        d = filtered(x)
        adaptive = lmsnet.Adaptive(lmsnet.NLMS(0.5), 3)
        adaptive.learn(x[:300], d[:300])
        adaptive.predict(x[300:400])
        assert [adaptive.learn(x[t], d[t]) for t in range(400, 500)] == pytest.approx([0] * 100, abs=1e-9), seed


def test_one_filter_object_may_serve_two_signals():
    x = np.random.default_rng(1).standard_normal(40)
    rls = lmsnet.RLS(1.0, delta=1e-9)
    first = lmsnet.Adaptive(rls, 3)
    second = lmsnet.Adaptive(rls, 3)
    first.learn(x, filtered(x))
    second.learn(x, 2 * filtered(x))
    assert np.array([first.weights, second.weights / 2]) == pytest.approx(np.array([RESPONSE] * 2))


def test_a_plain_class_is_started():
    class FromOnes:
        """This filter derives from nothing, starts from weights of 1, and counts its steps."""

        def start(self, shape, taps, dtype):
            self.calls = 0
            return np.ones((*shape, taps))

        def adapt(self, w, u, d):
            self.calls += 1
            return w, d - u @ w

    mine = FromOnes()
    assert lmsnet.Adaptive(mine, 3).learn(2.0, 5.0) == 3.0
    assert mine.calls == 1


def test_dir_lists_every_filter():
    assert {cls.__name__ for cls in FILTERS.values()} <= set(dir(lmsnet))


def run_job(signals, **environment):
    """Return the last weight that RLS finds in a new process, and whether that has loaded numba."""
    job = f"""
import sys, numpy as np, lmsnet
x = np.random.default_rng(0).standard_normal(2000)
for _ in range({signals}):
    adaptive = lmsnet.Adaptive(lmsnet.RLS(), taps=3)
    adaptive.learn(x, np.convolve(x, {RESPONSE})[:2000])
print(adaptive.weights[-1].round(6), "numba" in sys.modules)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache", "LMSNET_FAST": "always"} | environment
    weight, has_numba = subprocess.check_output([sys.executable, "-c", job], env=environment, text=True).split()
    return float(weight), has_numba == "True"


def test_many_short_signals_never_wait_for_numba():
    assert run_job(60, LMSNET_FAST="auto") == (0.1, False)


def test_numpy_works_when_numba_cannot():
    assert run_job(1, NUMBA_DISABLE_JIT="1")[0] == 0.1
    Path("old/numba").mkdir(parents=True)
    Path("old/numba/__init__.py").write_text("raise ImportError('Numba needs an older NumPy')")
    assert run_job(1, PYTHONPATH=os.pathsep.join(["old", *sys.path]))[0] == 0.1


def test_a_damaged_cache_is_passed_over_and_removed():
    pytest.importorskip("numba")
    run_job(1)
    (index,) = Path("cache").rglob("*.nbi")
    index.write_bytes(b"")
    assert run_job(1)[0] == 0.1
    assert not index.exists()


@pytest.mark.parametrize("delay", [1, 3])
@pytest.mark.parametrize("piece", [1, 10])
@pytest.mark.parametrize("coarsen", [np.asarray, np.round, np.sign])
def test_labels_may_come_some_pieces_late(coarsen, piece, delay):
    for seed in range(10):
        x = coarsen(np.random.default_rng(seed).standard_normal(200))
        pieces = x.reshape(-1, piece)
        labels = filtered(x).reshape(-1, piece)
        adaptive = lmsnet.Adaptive(lmsnet.RLS(1.0, delta=1e-9), 3)
        for now in range(len(pieces)):
            adaptive.predict(pieces[now].squeeze()[()])
            if now >= delay:
                adaptive.learn(pieces[now - delay].squeeze()[()], labels[now - delay].squeeze()[()])
        assert adaptive.weights == pytest.approx(RESPONSE), seed
