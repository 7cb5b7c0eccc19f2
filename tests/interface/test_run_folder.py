"""A run folder is data: it may be someone else's, and it may be damaged."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from support import cli, free_ports, save, summary

SMALL = lmsnet.Experiment(run={"rounds": 50}, network={"nodes": 2}, method=[{}])
# A user's rule that leaves a file behind as soon as it is imported.
MARKING_RULE = """
open("marker", "w").close()

class Half:
    def weights(self, own, heard):
        return dict.fromkeys(heard, 0.5)
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A small run folder, which the tests must not change."""
    return lmsnet.run(SMALL, out=tmp_path_factory.mktemp("made"), report=False).folder


@pytest.fixture
def theirs(made):
    """A copy of that folder, for a test to tamper with."""
    return Path(shutil.copytree(made, "theirs"))


def edit(path, change):
    """Rewrite a JSON file, after `change` has altered its content in place."""
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_its_ssh_settings_are_used_only_when_trusted(theirs):
    Path("config").write_text('Host *\n  ProxyCommand sh -c "echo ran > marker"\n')
    hosts = {"host": [{"ssh": "localhost"}], "ssh_config": "config", "base_port": 5600}
    edit(theirs / "manifest.json", lambda manifest: manifest.update(hosts=hosts))
    for words in (["report", "--no-report"], ["status"], ["replay", "--no-report"]):
        assert "--trust" in cli(words[0], theirs, *words[1:]).stderr
    for words in (["watch"], ["stop"], ["kill", 0], ["attend"]):
        cli(words[0], theirs, *words[1:], status=2)
    assert lmsnet.load(theirs)["atc"].summary["status"] == "ok"
    assert not Path("marker").exists()
    cli("status", theirs, "--trust")
    assert Path("marker").exists()


def test_its_classes_run_only_for_the_user_who_made_it_as_it_is(monkeypatch):
    Path("mine.py").write_text(MARKING_RULE)
    lmsnet.run(lmsnet.Experiment(**SMALL.raw).set("weights", "mine:Half"), out="made", report=False)
    assert summary("replay", shutil.move("made", "moved"))["largest_difference"] < 1e-9
    Path("marker").unlink()

    shutil.copytree("moved", "edited")
    Path("edited/code/mine.py").write_text(MARKING_RULE + "\n")
    assert "mine:Half" in cli("replay", "edited", status=2).stderr
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another user").absolute()))
    assert "--trust" in cli("replay", "moved", status=2).stderr
    Path("new.csv").write_text("u0,u1,u2,u3\n1,2,3,4\n")
    for words in (["report", "moved"], ["status", "moved"], ["apply", "moved", "new.csv"]):
        cli(*words)
    assert not Path("marker").exists()
    assert summary("replay", "moved", "--trust")["largest_difference"] < 1e-9


@pytest.mark.parametrize("name", ["experiment.toml", "manifest.json", "figures", "atc/node-0/001/model.json", "atc"])
def test_no_link_is_followed_out_of_it(theirs, name):
    if not (theirs / name).exists():
        (theirs / name).mkdir()
    (theirs / name).symlink_to((theirs / name).rename("private").absolute())
    assert "is a link" in cli("report", theirs, status=2).stderr


def test_a_pipe_in_it_hangs_nothing(theirs):
    (theirs / "faults.jsonl").unlink()
    os.mkfifo(theirs / "faults.jsonl")
    assert "special file" in cli("report", theirs, status=2).stderr


@pytest.mark.parametrize("key", ["folder", "samples"])
def test_its_manifest_cannot_point_outside(theirs, made, key):
    edit(theirs / "manifest.json", lambda manifest: manifest["methods"][0].update({key: str(made / "atc")}))
    assert "not one of its own" in cli("report", theirs, status=2).stderr


@pytest.mark.parametrize("name", ["manifest.json", "atc/plan.json"])
@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}'])
def test_damage_to_its_settings_is_named(theirs, name, content):
    (theirs / name).write_text(content)
    assert f"{name} is damaged" in cli("report", theirs, status=2).stderr


def test_damaged_lines_and_models_are_left_out_and_named(theirs):
    boot = theirs / "atc/node-0/001"
    for log in (boot / "rounds.csv", boot / "events.jsonl", theirs / "faults.jsonl"):
        lines = log.read_bytes().splitlines(keepends=True)
        log.write_bytes(b"".join([*lines[:3], bytes(300) + b"\n", *lines[3:]]))
    (theirs / "atc/node-1/001/model.json").write_text('{"format": 1, "rou')
    done = cli("report", theirs, "--json")
    nodes = json.loads(done.stdout)["methods"]["atc"]["nodes"].values()
    assert [(node["rounds"], node["weights"] is None) for node in nodes] == [(50, False), (50, True)]
    assert "rounds.csv has 1 damaged line" in done.stderr
    assert "node-1/001/model.json is damaged" in done.stderr
    cli("status", theirs)
    assert summary("replay", theirs)["largest_difference"] < 1e-9


def test_resume_falls_back_on_the_last_whole_model_and_says_so():
    def start(rounds):
        words = f"node start --id 0 --listen :{free_ports(1)[0]} --protocol alone --resume --json --rounds {rounds}"
        done = cli(*words.split())
        return json.loads(done.stdout)["rounds"], done.stderr

    assert "no model to resume" in start(100)[1]
    start(150)
    Path("runs/node-0/002/model.json").write_text("")
    rounds, said = start(170)
    assert rounds == 70
    assert "002/model.json is damaged" in said


def test_node_start_and_report_give_the_same_figures_of_one_folder(spawn):
    lie = {"kind": "lie", "node": 2, "round": 300, "drift": 0.5}
    spike = {"kind": "spike", "node": 0, "round": 100, "value": 500, "rate": 0.05}
    experiment = save(lmsnet.Experiment(run={"rounds": 350}, network={"nodes": 3}, fault=[lie, spike]))
    ports = free_ports(3)

    def start(node):
        peers = ",".join(f"{peer}=:{ports[peer]}" for peer in range(3) if peer != node)
        wiring = ["--id", node, "--listen", f":{ports[node]}", "--peers", peers]
        return spawn("node", "start", *wiring, "--experiment", experiment, "--json")

    processes = [start(node) for node in range(3)]
    printed = [json.loads(process.communicate(timeout=90)[0]) for process in processes]
    assert printed[0]["refused_rows"] > 0
    for node in (0, 1):
        reported = summary("report", f"runs/node-{node}")
        assert reported["barred"]["2"] > 0
        assert reported["refused_messages"] == sum(reported["barred"].values())
        # A report names the folder and not the sensor, and its steady rounds are the later half, whatever the plan.
        same_keys = {key for key in printed[node] if key not in ("name", "undelivered") and "steady" not in key}
        for key in same_keys:
            assert reported[key] == pytest.approx(printed[node][key]), key


def test_a_model_resumes_under_the_scaling_of_a_longer_run():
    x = np.random.default_rng(17).standard_normal((400, 2)) * np.linspace(1, 9, 400)[:, None] + 100
    rows = "".join(f"{k},{value},{3 * value + 7}\n" for k in range(2) for value in x[:, k])
    Path("log.csv").write_text("id,x,d\n" + rows)
    words = f"node start --id 0 --listen :{free_ports(1)[0]} --protocol alone --filter nlms --data log.csv --target d"
    for rounds in (200, 201):
        done = cli(*words.split(), "--input", "x=0", "--set", "sensor=id", "--rounds", rounds, "--resume", "--json")
    assert json.loads(done.stdout)["mse_db"] < -100


LOAD_AND_TELL = """
import sys, lmsnet
print(lmsnet.load(sys.argv[1])["atc"].summary["nodes"]["0"]["rounds"], open("/proc/self/status").read())
"""


def test_reading_long_logs_takes_bounded_memory(theirs):
    def rounds_and_peak_kb():
        said = subprocess.check_output([sys.executable, "-c", LOAD_AND_TELL, theirs], text=True)
        return int(said.split()[0]), int(said.partition("VmHWM:")[2].split()[0])

    rounds = 1_500_000
    _, short_kb = rounds_and_peak_kb()
    edit(theirs / "atc/plan.json", lambda plan: plan["run"].update(rounds=rounds))
    with (theirs / "atc/node-0/001/rounds.csv").open("a") as log:
        log.writelines(f"{n},1.0,0.0,0,1,52,1,0.01,0.001,0.001,256\n" for n in range(50, rounds))
    read, long_kb = rounds_and_peak_kb()
    assert read == rounds
    assert long_kb - short_kb < 150_000  # of which the curves, which have a fixed largest size, take 72 MB


def test_a_sensors_name_cannot_steer_a_terminal_through_a_csv():
    name = "a\x1b[2J"
    Path("log.csv").write_text(f"{name},b\n" + "".join(f"{np.sin(n)},{np.cos(n)}\n" for n in range(40)))
    lmsnet.simulate(lmsnet.Experiment(data={"files": "log.csv", "wide": True}), out="out")
    texts = [cli("apply", "out", "log.csv").stdout, Path("out/figures/nodes.csv").read_text()]
    assert all("a\\x1b[2J" in text and "\x1b" not in text for text in texts)


def test_the_band_of_three_trials_is_drawn_from_the_stored_moments_with_students_t():
    method = lmsnet.simulate(SMALL, trials=3, out="out", report=False)["atc"]
    with np.load("out/atc/simulated.npz") as stored:
        mean, mean_square = stored["moments"][..., 0]
    standard_error = np.sqrt((mean_square - mean**2) / 2)
    t = 0.95 * np.sqrt(2 / (1 - 0.95**2))  # 4.30, from the closed form for two degrees of freedom
    _, upper = method.band("mse")
    assert upper == pytest.approx(mean + t * standard_error)
