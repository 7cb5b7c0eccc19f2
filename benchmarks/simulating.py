"""Whole `simulate` commands, against the plain numpy that a researcher would write instead."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import tomli_w

from benchmarks.tools import BIN, YARDSTICKS, Finding, Usage, scratch, timed

PLAIN = YARDSTICKS / "plain_numpy.py"
FROM_PYTHON = "import lmsnet; lmsnet.simulate('case.toml')"


class Case(NamedTuple):
    """On a ring. Each takes plain numpy some 2 to 5 s."""

    protocol: str
    filter: str = "lms"
    nodes: int = 20
    taps: int = 8
    rounds: int = 1500
    trials: int = 700
    loss: float = 0.0

    def __str__(self) -> str:
        return f"{self.protocol} {self.filter} {self.nodes}x{self.taps}x{self.trials}" + " loss" * bool(self.loss)

    def plain(self, values: int = 1) -> Usage:
        return timed(sys.executable, PLAIN, *self, values)

    def ours(self, *words: str, protocols: tuple[str, ...] = (), from_python: bool = False) -> Usage:
        filter_ = {"partial": "mmax", "updated_taps": 4} if self.filter == "mmax" else {"filter": self.filter}
        tables = {
            "run": {"rounds": self.rounds, "trials": self.trials},
            "network": {"nodes": self.nodes},
            "signal": {"taps": self.taps},
            "method": [{"protocol": protocol} | filter_ for protocol in protocols or [self.protocol]],
            "fault": [{"kind": "loss", "rate": self.loss}] * bool(self.loss),
        }
        with scratch() as folder:
            (folder / "case.toml").write_text(tomli_w.dumps(tables))
            command = [BIN / "lmsnet", "simulate", "case.toml", "--no-report", *words]
            return timed(*([sys.executable, "-c", FROM_PYTHON] if from_python else command), folder=folder)


CASES = [
    *map(Case, ("alone", "atc", "cta", "incremental", "convex", "center")),
    *(Case(protocol, trials=400) for protocol in ("dlms", "dlms-bridge")),
    Case("atc", loss=0.2),
    Case("atc", nodes=8, taps=4, rounds=50_000, trials=100),
    Case("atc", nodes=6, taps=128, trials=200),
    Case("atc", nodes=300, taps=10, trials=30),
    Case("atc", nodes=500, taps=10, rounds=25_000, trials=1),
    Case("atc", "mmax", taps=16, trials=200),
    *(Case("atc", name, trials=150) for name in ("rls", "cg")),
    Case("atc", "moment-rls", trials=50),
]


def _against(
    name: str, ours: Callable[[], Usage], plain: Callable[[], Usage], cpu: float, wall: float | None
) -> Iterator[Finding]:
    pairs, form = [(ours(), plain()) for _ in range(3)], "{:.1f} and {:.1f} s"
    yield Finding.of_pairs(f"{name}: CPU over numpy's", [(a.cpu_s, b.cpu_s) for a, b in pairs], form, at_most=cpu)
    if wall:
        yield Finding.of_pairs(f"{name}: wall time", [(a.wall_s, b.wall_s) for a, b in pairs], form, at_most=wall)


def simulate() -> Iterator[Finding]:
    for case in CASES if PLAIN.exists() else ():
        yield from _against(str(case), case.ours, case.plain, 1.0, 0.6)
    if PLAIN.exists():
        case = CASES[1]
        yield from _against(f"{case} from Python", partial(case.ours, from_python=True), case.plain, 1.0, 0.6)


def several() -> Iterator[Finding]:
    if not PLAIN.exists():
        return
    case, protocols = Case("atc", trials=500), ("alone", "atc", "cta", "incremental")

    def one_by_one() -> Usage:
        plains = [case._replace(protocol=protocol).plain() for protocol in protocols]
        return Usage("", sum(each.wall_s for each in plains), sum(each.cpu_s for each in plains), 0)

    yield from _against("four methods", partial(case.ours, protocols=protocols), one_by_one, 0.5, None)
    sweep = "mu=" + ",".join(f"{0.005 * step:g}" for step in range(1, 9))
    yield from _against("a sweep of eight", partial(case.ours, "--sweep", sweep), partial(case.plain, 8), 0.5, None)


def tiny() -> Iterator[Finding]:
    case = Case("atc", nodes=3, taps=4, rounds=100, trials=5)
    pairs = [(case.ours().cpu_s, timed(sys.executable, "-c", "import numpy").cpu_s) for _ in range(7)]
    yield Finding.of_pairs("a tiny simulate, over importing numpy", pairs, "{:.2f} and {:.2f} s", at_most=4)
