"""S8 with neighbours that are wrong or slow."""

from dataclasses import dataclass

import numpy as np

from lmsnet.engines.batch import Batch
from lmsnet_coordinator.build import NetworkBuilder
from lmsnet_node.filters.lms import LMS
from support import db, plan_of, s8

BAD, START, ROUNDS = 3, 1000, 3500
HEALTHY = [k for k in range(8) if k != BAD]


def lie(**keys):
    return {"fault": [{"kind": "lie", "node": BAD, "round": START} | keys]}


FAULTS = {
    "none": {},
    "mu 3 from the start": {"mu": 3, "start": 0},
    "mu jumps to 3": {"mu": 3},
    "mu jumps to 1": {"mu": 1},
    "sends 1e6": lie(value=1e6),
    "drift 0.01": lie(drift=0.01),
    "drift 0.001": lie(drift=0.001),
    "off by 0.3": lie(value=0.65),
}


class Mistuned(LMS):
    """Its step changes after some samples. Its weights are capped, so that the node lives on and keeps sending."""

    can_run_away = False

    def __init__(self, before, after, start):
        super().__init__(before)
        self._after, self._left = after, start

    def adapt(self, w, u, d):
        self.mu, self._left = self.mu if self._left > 0 else self._after, self._left - 1
        w, e = super().adapt(w, u, d)
        return np.clip(w.real, -1e50, 1e50) if np.isrealobj(w) else w * 1e50 / np.maximum(abs(w), 1e50), e


@dataclass
class WithMistuned(NetworkBuilder):
    bad_step: tuple = ()

    def filter(self, draws, share=1.0):
        usual = super().filter(draws, share)
        mu, start = self.bad_step
        return Mistuned(usual.mu, mu * share, start) if list(draws.nodes) == [BAD] else usual


@dataclass(frozen=True)
class MistunedBatch(Batch):
    bad_step: tuple = ()

    def _builder(self, plan):
        return WithMistuned(**vars(super()._builder(plan)), bad_step=self.bad_step)


def play(method, fault=(), mu=None, start=START, trials=8, signal=None, rounds=ROUNDS, **run):
    plan = plan_of(s8({"guard": True} | method, fault=fault, signal=signal, rounds=rounds, **run))
    if mu is None:
        return Batch(plan, 0, trials).run()
    return MistunedBatch(plan, 0, trials, bad_step=(mu, start)).run()


def peak_and_end(run):
    """The healthy nodes' MSD in dB: its peak since the fault, and its mean over the last 500 rounds."""
    assert all(run.node_results[k].status == "finished" for k in HEALTHY), run.node_results
    msd = run.sums.curve("msd", HEALTHY)[1]
    return db(np.nanmax(msd[START:])), db(np.nanmean(msd[-500:]))


# With a tick of 1 ms.
SLOW = [{"kind": "slow", "node": k, "ms": 10} for k in (1, 2, 4, 7)]
DELAY, LOSS = [{"kind": "delay", "ms": 10.5, "jitter_ms": 10.5}], [{"kind": "loss", "rate": 0.3}]
UNEVEN = {
    "ideal": [],
    "rates": SLOW,
    "delay": DELAY,
    "far": [{"kind": "delay", "ms": 20, "links": [[0, k] for k in (1, 2, 4, 7)]}],
    "loss": LOSS,
    "all": SLOW + DELAY + LOSS,
}


def run_async(faults, method=None, trials=30, flip_at=300, rounds=2600):
    """The steady MSD in dB, and the ticks from a sign flip to -15 dB."""
    method = {"schedule": "async", "guard": False} | (method or {})
    run = play(method, faults, trials=trials, signal={"flip_at": flip_at}, rounds=rounds, rate_hz=1000)
    assert run.status == "ok"
    by_node = np.array([run.sums.curve("msd", [k], 10)[1] for k in range(8)])  # slow nodes count as much as fast ones
    msd = db(np.nanmean(by_node, axis=0))
    return db(np.nanmean(by_node[:, -100:])), 10 * np.argmax(msd[flip_at // 10 + 1 :] < -15) + 10
