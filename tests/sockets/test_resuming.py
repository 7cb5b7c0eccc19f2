"""A live node goes on from its model by default, and no start buries that model or its logs."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from lmsnet_node.live import commands
from lmsnet_node.runtime import files
from support import cli, free_ports, until

FOLDER = Path("runs/node-0")


def train(count=200, step=60, **options):
    """Return a node that has been fed so many readings, and its first step."""
    with lmsnet.Node(0, listen=free_ports(1)[0], out=FOLDER, **options) as node:
        steps = [node.feed(20 + 5 * np.sin(n / 9), time=1.8e9 + step * n) for n in range(count)]
    return node, steps[0]


def start(*words, **options):
    return cli("node", "start", "--id", 0, "--listen", f":{free_ports(1)[0]}", *words, **options)


def test_a_live_node_resumes_by_default():
    trained, _ = train()
    entry = json.loads(start("--data", "-", "--target", "value", "--json", stdin="20\n").stdout)
    assert entry["weights"] == pytest.approx(trained.weights)


@pytest.mark.parametrize(
    "words",
    [
        ["--data", "-", "--target", "value", "--fresh"],
        ["--data", "-", "--target", "hum"],
        ["--protocol", "alone", "--rounds", 20],
    ],
    ids=["fresh", "another target", "synthetic"],
)
def test_a_start_that_does_not_resume_keeps_the_model_aside(words):
    trained, _ = train()
    said = start(*words, stdin="1\n2\n4\n3\n5\n").stderr
    assert "that model is now in runs/node-0.1" in said
    assert files.last_model(Path("runs/node-0.1"))["weights"] == pytest.approx(trained.weights)
    assert [boot.name for boot in files.boots(FOLDER)] == ["001"]


@pytest.mark.parametrize(
    ("before", "after", "difference"),
    [
        ({"set": {"step": "1h"}}, {"set": {"step": "60s"}}, "step = 3600 s, and this node has 60 s"),
        ({}, {"set": {"step": "1h"}}, "step = 60 s, and this node has 3600 s"),
        ({"filter": "apa"}, {"filter": "apa", "order": 8}, "order = 2, and this node has 8"),
    ],
)
def test_resume_names_a_setting_that_does_not_fit(before, after, difference):
    train(step=3600 if "set" in before else 60, **before)
    with pytest.raises(lmsnet.BadInput, match=difference):
        train(resume=True, **after)


def test_resume_names_a_setting_that_it_adapts_to(caplog):
    train(forgetting=0.99)
    _, first_step = train(1, forgetting=0.9)
    assert first_step.round >= 200
    assert "forgetting = 0.99, and this node has 0.9" in caplog.text


def test_a_model_of_a_recording_goes_on_live_with_a_scaled_filter():
    Path("log.csv").write_text("temp\n" + "".join(f"{20 + 5 * np.sin(n / 9)}\n" for n in range(200)))
    words = ["--protocol", "alone", "--target", "temp", "--filter", "rls", "--json"]
    recorded = json.loads(start(*words, "--data", "log.csv").stdout)
    live = json.loads(start(*words, "--data", "-", "--resume", stdin="20\n").stdout)
    assert live["weights"] == pytest.approx(recorded["weights"])


@pytest.mark.parametrize("target", ["value", "hum"])
def test_a_failed_start_leaves_the_folder_as_it_was(target):
    train()
    Path("usb").touch()
    before = sorted(Path("runs").rglob("*"))
    with pytest.raises(lmsnet.BadInput, match="cannot be opened"):
        train(target=target, output="usb/out.jsonl")
    assert sorted(Path("runs").rglob("*")) == before


def test_boots_that_did_nothing_are_the_first_to_go():
    for _ in range(2):
        train(20)
    for _ in range(22):
        lmsnet.Node(0, listen=free_ports(1)[0], out=FOLDER).start().close()
    assert [boot.name for boot in files.boots(FOLDER)][:3] == ["001", "002", "007"]


def status_if_silent(node):
    status = node.status()
    return status if status["sensor"] == "silent" else None


def test_a_retained_message_is_no_new_reading(monkeypatch, caplog):
    monkeypatch.setattr(commands, "SHORTEST_HANG_S", 0.5)
    monkeypatch.setattr(commands, "HUNG_SILENCES", 0.1)
    reader = "test -f starts || { echo 20.1; echo 20.2; }; echo 20.3; echo >> starts; sleep 100"
    with lmsnet.Node(0, listen=free_ports(1)[0], reader=reader) as node:
        until(lambda: Path("starts").exists() and len(Path("starts").read_text()) >= 3)
        entry = until(lambda: status_if_silent(node))
    assert (entry["round"], entry["last"]["target"]) == (3, 20.3)
    assert entry["reason"].startswith("no reading for")
    assert "137" not in caplog.text


def test_a_mistyped_start_that_learns_nothing_leaves_the_model_in_its_place():
    trained, _ = train()
    lmsnet.Node(0, listen=free_ports(1)[0], out=FOLDER, target="vlaue").start().close()
    assert files.last_model(FOLDER)["weights"] == pytest.approx(trained.weights)


def test_a_closed_terminal_saves_the_model(spawn):
    words = ["--id", 0, "--listen", f":{free_ports(1)[0]}", "--data", "-", "--target", "temp", "--predictions"]
    node = spawn("node", "start", *words, stdin=subprocess.PIPE)
    node.stdin.write("".join(f"{n % 7}\n" for n in range(50)))
    node.stdin.flush()
    assert all(node.stdout.readline() for _ in range(50))
    node.send_signal(signal.SIGHUP)
    assert node.wait(20) == 0
    assert files.last_model(FOLDER)["round"] == 50
