"""How a simulation uses several processes. Each case is a script, since its threads decide which kind it gets."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

PRELUDE = """
import multiprocessing, threading
import lmsnet
from lmsnet.engines.monte_carlo import simulate_all
from lmsnet.experiment.resolved import resolve

def ring(rounds):
    return lmsnet.Experiment(run={"rounds": rounds, "trials": 4, "trials_per_batch": 2}, network={"nodes": 4})

def final_weights(workers):
    return lmsnet.simulate(ring(50), workers=workers)["atc"].weights.tolist()

def simulate(rounds, progress):
    list(simulate_all([(resolve(ring(rounds)).plans[0], None, [])], progress, workers=2))
"""
AS_IN_A_NOTEBOOK = "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"  # so it cannot fork


@pytest.fixture
def script(spawn):
    """Give a function that starts a script, with the prelude before it."""

    def start(text):
        Path("script.py").write_text(PRELUDE + text)
        return spawn(sys.executable, "-u", "script.py")

    return start


def assert_succeeds(process):
    _, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "")


def is_running(pid):
    return Path(f"/proc/{pid}").exists()


def test_a_notebook_gets_the_same_numbers_keeps_its_workers_and_can_still_use_joblib(script):
    text = """
assert final_weights(workers=2) == final_weights(workers=1)
workers = set(multiprocessing.active_children())
shares = []
simulate(50, shares.append)
assert sum(shares) == 1
assert len(workers) == 2 and set(multiprocessing.active_children()) == workers

import joblib
assert joblib.Parallel(2)(joblib.delayed(abs)(x) for x in (-1, -2)) == [1, 2]
"""
    assert_succeeds(script(AS_IN_A_NOTEBOOK + text))


def test_a_worker_of_the_users_own_pool_simulates_by_itself(script):
    text = """
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(final_weights, [2]) == final_weights(workers=1)
"""
    assert_succeeds(script(text))


@pytest.mark.parametrize("can_fork", [True, False], ids=["forks", "notebook"])
def test_ctrl_c_ends_the_workers_in_the_middle_of_their_jobs(script, can_fork):
    """The jobs would take minutes. Forks must have reported progress from within them."""
    text = f"""
def show_workers(share):
    if share > 0 or not {can_fork}:
        print(*(worker.pid for worker in multiprocessing.active_children()))

try:
    simulate(2_000_000, show_workers)
except KeyboardInterrupt:
    print("interrupted")
    threading.Event().wait(60)  # like a notebook, it lives on
"""
    process = script(text if can_fork else AS_IN_A_NOTEBOOK + text)
    workers = process.stdout.readline().split()
    assert len(workers) == 2, process.stderr.read()
    os.kill(process.pid, signal.SIGINT)
    assert "interrupted\n" in process.stdout
    deadline = time.monotonic() + 10
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, workers))
