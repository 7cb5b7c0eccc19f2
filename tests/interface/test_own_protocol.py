"""A user's protocol or signal: in a file, in a script and in a notebook."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel

import lmsnet
from oracles import network
from support import cli, free_ports, s8, s8_adjacency, save, summary

MINE = """
import numpy as np
import lmsnet

class Plain:
    def round(self, node):
        heard = yield lmsnet.Share(node.adapt(node.w))
        return heard.mix()

class Busy(lmsnet.Protocol):
    # It uses all that a protocol is offered, and changes its arrays in place.

    def __init__(self, chance=0.5):
        self.chance, self.rounds = chance, 0

    def start(self, node):
        self.gone = np.zeros((node.degree, *node.w.shape))

    def round(self, node):
        self.rounds += 1
        w = node.w
        w += node.adapt(w) - w + 1e-4 * node.normal(w.shape[-1]) / self.rounds
        if node.round % 5 == 4:
            return w
        speaks = node.uniform(1) < self.chance
        heard = yield lmsnet.Share(w.astype(np.float32), per_link=(self.gone + w > 0.5), when=speaks)
        self.gone += 1e-3 * ~heard.up
        w = heard.mix() + 1e-4 * heard.per_link.sum(0) + self.gone.sum(0)
        heard = yield lmsnet.Share(np.sign(w[..., : 1 + node.round % 2]).astype(np.int8), bits=2)
        return w + 1e-5 * heard.values.sum((0, -1))[..., None]

class Free:
    most_exchanges, needs_lockstep = 1, None

    def round(self, node):
        heard = yield lmsnet.Share(node.adapt(node.w), when=node.uniform(1) < 0.7)
        return heard.mix() + 1e-4 * (~heard.up).sum(0)

class WholeSum:
    def round(self, node):
        heard = yield lmsnet.Share(psi := node.adapt(node.w))
        return heard.mix(1 / (1 + np.sum((heard.values - psi) ** 2)))

class FirstTap:
    def round(self, node):
        heard = yield lmsnet.Share(node.adapt(node.w))
        return heard.mix() + 1e-3 * node.w[0]

class Branching:
    def round(self, node):
        heard = yield lmsnet.Share(psi := node.adapt(node.w))
        return heard.mix() if psi.sum(axis=-1) > 1 else psi

class ById:
    def round(self, node):
        heard = yield lmsnet.Share(psi := node.adapt(node.w))
        return psi if node.id == 0 else heard.mix()

class Scalar:
    def round(self, node):
        yield lmsnet.Share(node.adapt(node.w).sum(axis=-1))
        return node.w

class Uneven:
    def round(self, node):
        w = node.adapt(node.w)
        for _ in range(node.degree):
            w = (yield lmsnet.Share(w)).mix()
        return w

class Ragged:
    def round(self, node):
        yield lmsnet.Share(node.w[..., : node.degree])
        return node.adapt(node.w)

class Bare:
    def round(self, node):
        return (yield node.w).mix()

class Mute:
    def round(self, node):
        yield lmsnet.Share(node.w)

class Sampled:
    def __init__(self, mu, random):
        self.mu, self.random = mu, random

    def adapt(self, w, u, d):
        e = d - np.vecdot(u, w)
        return w + self.mu * self.chosen(e) * e[..., None] * u, e

    def chosen(self, e):
        return self.random.uniform(1) < 0.5

class Global(Sampled):
    def chosen(self, e):
        return np.random.random((*np.shape(e), 1)) < 0.5

class Unseeded(Sampled):
    def chosen(self, e):
        return np.random.default_rng().random((*np.shape(e), 1)) < 0.5

class PerTap:
    def weights(self, own, heard):
        return {k: np.full(4, 0.1) for k in heard}

class Walk:
    def __init__(self, taps, rng, common_rng, noise_var, size=1.0):
        self.rng, self.noise_var, self.truth, self.x = rng, noise_var, size * common_rng.standard_normal(taps), 0.0

    def samples(self, t):
        u = self.rng.standard_normal((len(t), len(self.truth)))
        self.x += 1
        return u, u @ self.truth + self.noise_var**0.5 * self.rng.standard_normal(len(t)), self.truth
"""
KILL = {"kind": "kill", "node": 2, "round": 60, "restart_after_s": 0.1}


@pytest.fixture(autouse=True)
def mine():
    Path("mine.py").write_text(MINE)


def test_a_copy_of_atc_gives_its_numbers_under_faults():
    faults = [{"kind": "loss", "rate": 0.2}, {"kind": "lie", "node": 1, "value": 1e9, "round": 80}]
    experiment = s8({"guard": True}, {"protocol": "mine:Plain", "guard": True}, fault=faults, rounds=120, trials=3)
    for each in (experiment, lmsnet.Experiment(**experiment.raw | {"fault": [*faults, KILL]})):
        built_in, own = lmsnet.simulate(each).values()
        assert (own.name, own.summary["bits"]) == ("Plain", built_in.summary["bits"])
        assert own.weights == pytest.approx(built_in.weights, abs=1e-12)


def test_sockets_and_both_simulators_agree_and_a_run_with_a_kill_replays():
    experiment = s8({"protocol": "mine:Busy", "options": {"chance": np.linspace(0.3, 1, 8)}}, rounds=150, rate_hz=150)
    measured = lmsnet.run(experiment, report=False)["Busy"]
    simulated = lmsnet.simulate(experiment, trials=1)["Busy"]
    assert measured.weights == pytest.approx(simulated.weights, abs=1e-12)
    assert measured.summary["bits"] == simulated.summary["bits"]
    in_arrays, by_events = (
        lmsnet.simulate(e, trials=3)["Busy"]
        for e in (experiment, lmsnet.Experiment(**experiment.raw | {"fault": [KILL | {"round": 999}]}))
    )
    assert in_arrays.weights == pytest.approx(by_events.weights, abs=1e-9)
    assert in_arrays.summary["bits"] == pytest.approx(by_events.summary["bits"], abs=1)

    experiment.raw["fault"] = [KILL]
    experiment.raw["method"].append({"protocol": "mine:Free", "schedule": "async"})
    struck = lmsnet.run(experiment, report=False)
    Path("mine.py").unlink()
    assert [method.summary["nodes"]["2"]["boots"] for method in struck.values()] == [2, 2]
    assert summary("replay", struck.folder)["largest_difference"] < 1e-9


def test_a_protocol_of_ones_own_runs_by_hand(spawn):
    ports = free_ports(2)
    words = "lmsnet node start --protocol mine:Busy --set chance=0.9 --rounds 300 --mu 0.05 --json --id"
    nodes = [
        spawn(*words.split(), k, "--listen", f":{ports[k]}", "--peers", f"{1 - k}=:{ports[1 - k]}") for k in (0, 1)
    ]
    for node in nodes:
        entry = json.loads(node.communicate(timeout=60)[0])
        assert (entry["missed"], entry["weights"]) == (0, pytest.approx([0.5] * 4, abs=0.1))


def test_opening_a_folder_runs_none_of_its_code():
    lmsnet.simulate(
        s8({"protocol": "mine:Plain"}, signal={"kind": "mine:Walk"}, rounds=20), trials=2, out="out", report=False
    )
    Path("out/code/mine.py").write_text("raise SystemExit(7)")
    Path("mine.py").unlink()
    assert cli("report", "out").returncode == 0


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("WholeSum", "WholeSum mixes the simulator's trials"),
        ("FirstTap", "FirstTap mixes the simulator's trials"),
        ("Branching", "choose with np.where"),
        ("Scalar", "Scalar shares a value of the shape"),
        ("Uneven", "Uneven must make equally many exchanges on every node"),
        ("Ragged", "shares arrays of another shape or dtype"),
        ("Bare", "yield lmsnet.Share"),
        ("Mute", "must return the new node.w"),
    ],
)
def test_a_mistake_is_named(name, words):
    with pytest.raises(lmsnet.RunFailed, match=words):
        lmsnet.simulate(s8({"protocol": f"mine:{name}"}, rounds=50), trials=4)  # as many as taps, which would broadcast


@pytest.mark.parametrize(("name", "words"), [("Uneven", "equally many exchanges"), ("Ragged", "of another shape")])
def test_nodes_that_differ_are_named_on_sockets(name, words):
    assert words in cli("run", save(s8({"protocol": f"mine:{name}"}, rounds=50)), "--no-report", status=1).stderr


@pytest.mark.parametrize(("name", "run"), [("WholeSum", {"trials_per_batch": 1}), ("ById", {})])
def test_code_that_suits_only_a_single_node_gets_one(name, run):
    experiment = lmsnet.Experiment(
        run={"rounds": 300} | run, network={"nodes": 12}, method=[{"protocol": f"mine:{name}", "mu": 0.05}]
    )
    assert lmsnet.simulate(experiment, trials=2)[name].summary["steady_msd_db"] < -25


def test_filters_that_draw_random_numbers():
    methods = [{"name": name, "filter": f"mine:{name}", "mu": 0.05} for name in ("Sampled", "Global", "Unseeded")]
    result = lmsnet.simulate(s8(*methods, {"mu": 0.025}, rounds=100), trials=600)
    assert [method.msd[-1] for method in result.values()] == pytest.approx([result["atc"].msd[-1]] * 4, rel=0.25)
    assert "not checked" in result["Unseeded"].summary["note"]
    assert "global stream" in result["Global"].summary["note"]
    once = s8(methods[0], rounds=50, trials=1)
    assert lmsnet.run(once, report=False)["Sampled"].weights == pytest.approx(
        lmsnet.simulate(once)["Sampled"].weights, abs=1e-12
    )


@pytest.mark.parametrize("trials", [1, 4, 5])
def test_a_rule_with_a_weight_per_tap_is_refused(trials):
    with pytest.raises(lmsnet.RunFailed, match="one number for each trial"):
        lmsnet.simulate(s8({"weights": "mine:PerTap"}, rounds=20), trials=trials)


def test_a_signal_of_ones_own():
    signal = {"kind": "mine:Walk", "options": {"size": 2}}
    result = lmsnet.simulate(s8({}, signal=signal, rounds=2000), trials=40)["atc"]
    assert result.msd[0] == pytest.approx(16, rel=0.3)
    assert result.summary["steady_msd_db"] == pytest.approx(-35.1, abs=0.5)  # as with the built-in signal

    struck = lmsnet.run(s8({}, signal=signal, fault=[KILL | {"round": 300}], rounds=600, rate_hz=500), report=False)
    assert lmsnet.replay(struck.folder).summary["largest_difference"] < 1e-9


def test_a_class_or_an_option_that_does_not_fit_is_refused():
    signal = {"kind": "mine:Walk"}
    with pytest.raises(lmsnet.BadInput, match="Plain is no signal"):
        lmsnet.simulate(s8({}, signal={"kind": "mine:Plain"}))
    with pytest.raises(lmsnet.BadInput, match="Walk is no protocol"):
        lmsnet.simulate(s8({"protocol": "mine:Walk"}))
    with pytest.raises(lmsnet.BadInput, match="size has 4 entries"):
        lmsnet.simulate(s8({}, signal=signal).set("size", [1, 2, 3, 4]))
    with pytest.raises(lmsnet.BadInput, match="chance has 4 entries"):
        lmsnet.simulate(s8({"protocol": "mine:Busy", "chance": [1, 1, 0, 0]}))
    with pytest.raises(lmsnet.BadInput, match="did you mean 'size'"):
        lmsnet.simulate(s8({}, signal=signal).set("signal.options.sise", 1))


SCRIPT = """
import numpy as np
from numpy import sqrt
import lmsnet

GAINS, u = np.array([0.5, 0.5, np.inf])[:2], "a global that a local hides"
half = lambda x: x * GAINS.sum() / 2

class Base:
    def step(self, node):
        u = node.adapt(node.w)
        return u

class Lazy(Base):
    def __init__(self, pace=1.0):
        self.pace = sqrt(pace)

    def round(self, node):
        heard = yield lmsnet.Share(self.step(node))
        return heard.mix(half(self.pace))

method = {"protocol": Lazy, "filter": "lms"}
experiment = lmsnet.Experiment(network={"edges": EDGES}, data={"standardize": False}, method=[method])
"""


def lazy_case():
    """Return the code that sets up Lazy on some rows, and the weights that a plain recursion gives on them."""
    u = np.random.default_rng(3).standard_normal((8, 30, 2))
    d = u.sum(axis=-1)
    w = np.zeros((8, 2))
    for t in range(30):
        psi = w + 0.01 * (d[:, t] - np.vecdot(u[:, t], w))[:, None] * u[:, t]
        w = (psi + network.weights(s8_adjacency(), "metropolis") @ psi) / 2
    np.savez("rows", u=u, d=d)
    return f"EDGES = {np.argwhere(s8_adjacency()).tolist()}\n{SCRIPT}data = tuple(np.load('rows.npz').values())\n", w


def test_a_class_in_a_script():
    code, expected = lazy_case()
    Path("script.py").write_text(
        code + "for job in (lmsnet.run, lmsnet.simulate): print(job(experiment, data=data)['Lazy'].weights.tolist())"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    assert np.array(list(map(json.loads, done.stdout.splitlines()))) == pytest.approx(
        np.array([expected] * 2), abs=1e-12
    )
    (kept,) = Path("runs").glob("*/code/*.py")
    assert "hides" not in kept.read_text()


dice = np.random.default_rng(0)


def test_a_class_that_cannot_be_written_down_is_simulated_but_not_run():
    class Noisy:
        def round(self, node):
            return node.adapt(node.w) + 1e-6 * dice.standard_normal(node.w.shape)

    experiment = s8({"protocol": Noisy}, {"filter": lmsnet.NLMS}, rounds=30)
    assert [m.summary["status"] for m in lmsnet.simulate(experiment, trials=2, workers=2).values()] == ["ok", "ok"]
    with pytest.raises(lmsnet.BadInput, match=r"it uses dice, a Generator .* node\.normal"):
        lmsnet.run(experiment)
    with pytest.raises(lmsnet.BadInput, match="pass the class itself"):
        lmsnet.simulate(s8({"protocol": Noisy()}))


def test_a_class_that_uses_a_local_variable_is_simulated_but_not_run():
    KILL = 0.5  # the global of this name must not be taken for it
    calls = 0

    class Shrinking:
        def round(self, node):
            return KILL * node.adapt(node.w)

    class Counting:
        def round(self, node):
            nonlocal calls
            calls += 1
            return node.adapt(node.w)

    for protocol, variable in ((Shrinking, "KILL"), (Counting, "calls")):
        experiment = s8({"protocol": protocol}, rounds=30)
        assert lmsnet.simulate(experiment, trials=1, workers=2)[protocol.__name__].summary["status"] == "ok"
        with pytest.raises(
            lmsnet.BadInput, match=f"uses {variable}, a variable of the function .* top level of a file"
        ):
            lmsnet.run(experiment)


SCALED = """
import lmsnet

GAIN = 1.0
once, twice = lambda x: x, lambda x: 2 * x

class Scaled:
    _gain = 1.0

    def round(self, node, *, gain=GAIN):
        return gain * self._gain * self.step(node)

    def step(self, node):
        return node.adapt(node.w)

class Once(Scaled):
    def step(self, node):
        return once(node.adapt(node.w))

def step(self, node):
    return node.w

protocol = Scaled
"""


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("Scaled.step = step", "Scaled is no longer what its source says"),
        ("Scaled._gain = 0.5", "Scaled is no longer what its source says"),
        ("GAIN = 0.5", "Scaled is no longer what its source says"),
        ("protocol = Once", "one of several lambdas on a line"),
    ],
)
def test_a_class_whose_source_would_compute_something_else_is_not_run(change, words):
    Path("script.py").write_text(SCALED + change)
    protocol = runpy.run_path("script.py")["protocol"]
    with pytest.raises(lmsnet.BadInput, match=words):
        lmsnet.run(s8({"protocol": protocol}, rounds=30))


def test_a_class_in_a_notebooks_cell():
    code, expected = lazy_case()
    cells = [
        "%env NOTEBOOK=yes\n" + code,
        "np.save('run', lmsnet.run(experiment, data=data, report=False)['Lazy'].weights)",
        "signal = lmsnet.Experiment(run={'rounds': 200}, method=[{'protocol': Lazy}])\n"
        "grid = lmsnet.simulate(signal, trials=3, workers=2, sweep={'mu': [0.05, 0.1], 'pace': [0.1, 1]})\n"
        "grid.save_figure('grid.pdf', 'sweep')\n"
        "assert '<table' in grid._repr_html_() and len(set(grid.to_frame('summary').mse_db)) == 4",
    ]
    kernel, client = start_new_kernel(cwd=str(Path.cwd()))
    try:
        for cell in cells:
            reply = client.execute_interactive(cell, timeout=120)["content"]
            assert reply["status"] == "ok", "\n".join(reply["traceback"])
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert np.load("run.npy") == pytest.approx(expected, abs=1e-12)
    assert Path("grid.pdf").read_bytes().startswith(b"%PDF")
