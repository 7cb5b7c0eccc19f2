"""The filter and the protocol of docs/architecture.md, added as it says to a copy of the sensor's package."""

import re
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

from lmsnet.results.summary_types import RunSummary
from lmsnet_node.build import Builder
from oracles import network
from support import ROOT, cli, plan_of, s8, s8_adjacency, save, summary

METHOD = {"protocol": "repeated", "filter": "dead-zone", "mu": 0.05, "zone": 0.5}


@pytest.fixture(autouse=True)
def added(monkeypatch):
    page = (ROOT / "docs/architecture.md").read_text()
    shutil.copytree(ROOT / "node/lmsnet_node", "node/lmsnet_node")
    for name, code, line in re.findall(r"```python\n# (\S+)\n(.*?)```\s+Add `(.*?)`", page, re.S):
        Path(name).write_text(code)
        index = Path(name).with_name("__init__.py")
        index.write_text(index.read_text().replace("    {\n", "    {\n" + line, 1))
    monkeypatch.setenv("PYTHONPATH", str(Path("node").absolute()))


def weights(found):
    msgspec.convert(found, RunSummary)
    return np.array([node["weights"] for node in found["methods"]["repeated"]["nodes"].values()])


def test_three_exchanges_a_round_equal_the_recursion_on_sockets_and_in_arrays():
    sources, w = [Builder(plan_of(s8({}))).synthetic(k) for k in range(8)], np.zeros((8, 4))
    for round_ in range(50):
        u, d = (np.concatenate([getattr(source.take(round_), part) for source in sources]) for part in "ud")
        errors = d - (u * w).sum(axis=1)
        psi = w + 0.05 * np.where(abs(errors) > 0.5, errors, 0)[:, None] * u
        w = np.linalg.matrix_power(network.weights(s8_adjacency(), "metropolis"), 3) @ psi
    for command in ("run", "simulate"):
        assert weights(summary(command, save(s8(METHOD, rounds=50, trials=1)))) == pytest.approx(w, abs=1e-12)


def test_it_survives_faults_and_replays():
    faults = [{"kind": "kill", "node": 3, "round": 40, "restart_after_s": 0.1}, {"kind": "loss", "rate": 0.2}]
    found = summary("run", save(s8(METHOD, fault=faults, rounds=200, rate_hz=100)), "--set", "mixes=4", "--out", "out")
    assert found["methods"]["repeated"]["nodes"]["3"]["boots"] == 2
    assert summary("replay", "out")["largest_difference"] < 1e-12


@pytest.mark.parametrize(("setting", "words"), [("zone=-2", "zone is -2"), ("mixes=many", "mixes is 'many'")])
def test_its_keys_are_checked(setting, words):
    assert words in cli("simulate", save(s8(METHOD)), "--set", setting, status=2).stderr


@pytest.mark.parametrize("slip", ["w.astype(object)", "w[None]"])
def test_a_share_that_no_neighbour_could_read_is_an_error(slip):
    path = Path("node/lmsnet_node/protocols/repeated.py")
    path.write_text(path.read_text().replace("Share(w)", f"Share({slip})"))
    for command in ("run", "simulate"):
        assert "Repeated shares a value of" in cli(command, save(s8(METHOD, rounds=5)), status=1).stderr


@pytest.mark.parametrize(("mu", "status"), [(0.05, "ok"), (5, "diverged")])
def test_a_protocol_that_is_its_own_filter_is_judged_too(mu, status):
    path = Path("node/lmsnet_node/protocols/repeated.py")
    step = f"node.w + {mu} * ((node.d - (node.u * node.w).sum(-1))[..., None] * node.u).sum(0)"
    path.write_text(path.read_text().replace("node.adapt(node.w)", step))
    found = summary("simulate", save(s8(METHOD, rounds=400, trials=2)), status=int(status != "ok"))
    assert found["methods"]["repeated"]["status"] == status
