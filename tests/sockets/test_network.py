"""Live nodes that are left running: their readers and outputs, their health, and a network that changes."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from lmsnet_node.runtime import files
from lmsnet_node.runtime.keys import Key
from support import ROOT, ask, cli, free_ports, is_alive, need, until

TICKING = "while sleep 0.05; do echo $(date +%N | cut -c 4-5); done"


@pytest.fixture
def start_live(start):
    """Starts a node that resumes, and learns from what its reader prints."""

    def start_live(node, peers, *options, reader=TICKING, port=None):
        return start(node, peers, "--target", "x", "--reader", reader, "--resume", *options, port=port)

    return start_live


def links_of(nodes):
    return {int(k): [int(j) for j, peer in node["peers"].items() if peer["alive"]] for k, node in nodes.items()}


def test_a_network_grows_follows_a_move_drops_a_node_and_remembers_it_all(start_live, ports):
    def settles_as(links):
        until(lambda: links_of((found := ask("--peers", f"0=:{ports[0]}"))[1]) == links and not found[0])

    nodes = [start_live(0, []), start_live(1, [0]), start_live(2, [1])]
    settles_as({0: [1], 1: [0, 2], 2: [1]})
    nodes[2].kill()
    seen = until(lambda: (found := ask("--peers", f"0=:{ports[0]}"))[0] and found[1])
    assert [node["status"] for node in seen.values()] == ["ok", "ok", "unreachable"]

    nodes[2] = start_live(2, [1], port=ports[3])
    settles_as({0: [1], 1: [0, 2], 2: [1]})
    twin = start_live(2, [1], "--out", "twin", "--set", "start_timeout_s=1", port=ports[4])
    assert next(line for line in twin.stderr if "already hears a node 2 at another address" in line)
    twin.kill()

    cli("node", "remove", 2, "--peers", f"0=:{ports[0]}")
    nodes[1].kill()
    nodes[1] = start_live(1, [0])
    settles_as({0: [1], 1: [0]})
    refused = start_live(2, [1], "--out", "again", port=ports[5])
    said = refused.communicate(timeout=20)[1]
    assert "node 1 has removed node 2" in said and f"tried node 1 at 127.0.0.1:{ports[1]}" in said
    cli("node", "admit", 2, "--peers", f"0=:{ports[0]}")
    settles_as({0: [1], 1: [0, 2], 2: [1]})


def test_without_the_key_a_query_learns_nothing(start_live, ports):
    for name in ("lab.key", "other.key"):
        Key.generate().write(Path(name))
    start_live(0, [], "--key", "lab.key", "--protocol", "alone")
    until(lambda: ask("--peers", f"0=:{ports[0]}", "--key", "lab.key")[0] == 0)
    for key in ([], ["--key", "other.key"]):
        code, nodes = ask("--peers", f"0=:{ports[0]}", *key)
        assert (code, nodes["0"]["status"], nodes["0"]["weights"]) == (1, "unreachable", None)
        assert "another key" in nodes["0"]["reason"]


def test_watch_tells_of_changes_and_a_stuck_sensor_is_unwell(start_live, spawn, ports):
    reader = (
        "seq 200 | awk '{ print sin($1) }'; until [ -e stuck ]; do sleep 0.1; done; while sleep 0.01; do echo 0.5; done"
    )
    node = start_live(0, [], "--protocol", "alone", reader=reader)
    watch = spawn("lmsnet", "watch", "--peers", f"0=:{ports[0]}")
    assert next(line for line in watch.stderr if "node 0 is ok" in line)
    Path("stuck").touch()
    assert next(line for line in watch.stderr if "node 0 is refused" in line)
    node.terminate()
    assert next(line for line in watch.stderr if "node 0 is unreachable" in line)
    watch.send_signal(signal.SIGINT)
    assert watch.wait(10) == 0


def test_commands_that_fail_are_started_again_and_end_with_a_killed_node(start_live):
    reader = f"[ -e tried ] || {{ touch tried; exit 1; }}; echo $$ > reader; trap '' PIPE; {TICKING}"
    node = start_live(0, [], "--output-command", "head -n 2 >> lines", reader=reader)
    until(lambda: len(files.read_records(Path("lines"))) > 2)
    node.kill()
    until(lambda: not is_alive(int(Path("reader").read_text())))


def test_however_often_it_restarts_a_node_keeps_its_model_and_few_boots():
    options = {"listen": free_ports(1)[0], "out": "mine", "resume": True}
    with lmsnet.Node(0, **options) as first:
        for n in range(40):
            first.feed(np.sin(n))
    for _ in range(30):
        with lmsnet.Node(0, **options) as last:
            pass
    assert len(files.boots(Path("mine"))) == 20
    assert last.weights == pytest.approx(first.weights)


def test_behind_a_real_mosquitto(spawn, ports):
    need(shutil.which("mosquitto") and shutil.which("mosquitto_sub"), "mosquitto and mosquitto-clients")
    Path("conf").write_text(
        f"listener {ports[5]} 127.0.0.1\nallow_anonymous true\nlog_type subscribe\nlog_dest stderr\n"
    )
    broker, at = spawn("mosquitto", "-c", "conf"), f"-h 127.0.0.1 -p {ports[5]} -q 1"
    until(lambda: socket.socket().connect_ex(("127.0.0.1", ports[5])) == 0)
    listener = spawn("sh", "-c", f"exec mosquitto_sub {at} -t out -C 60")
    node = f"node start --id 0 --listen :{ports[0]} --data - --target temp --set where.room=attic --predictions"
    pipeline = spawn("bash", "-c", f"mosquitto_sub {at} -t 'lab/#' -C 120 | {node} | mosquitto_pub {at} -l -t out")
    assert "out" in broker.stderr.readline() + broker.stderr.readline()
    messages = [
        {"room": room, "ts": 1_800_000_000 + 10 * n, "temp": level + np.sin(n / 3)}
        for n in range(60)
        for room, level in (("attic", 30), ("cellar", 8))
    ]
    subprocess.run(
        f"mosquitto_pub {at} -l -t lab/all".split(),
        input="".join(json.dumps(m) + "\n" for m in messages),
        text=True,
        check=True,
    )
    steps = [json.loads(line) for line in listener.communicate(timeout=30)[0].splitlines()]
    assert [(step["time"], step["target"]) for step in steps] == [(m["ts"], m["temp"]) for m in messages[::2]]
    assert steps[-1]["forecast"] == pytest.approx(30 + np.sin(20), abs=0.05)
    assert pipeline.wait(20) == 0


def test_a_peer_written_from_the_wire_page_teaches_and_learns(spawn, ports):
    Key.generate().write(Path("lab.key"))
    options = {
        "target": "d",
        "inputs": {"a": 0, "b": 0},
        "intercept": False,
        "filter": "lms",
        "mu": 0.1,
        "guard": False,
    }
    with lmsnet.Node(0, listen=f"127.0.0.1:{ports[0]}", key="lab.key", **options) as node:
        peer = spawn(
            sys.executable,
            "-I",
            ROOT / "tests" / "foreign_peer.py",
            ports[1],
            ports[0],
            "lab.key",
            env={"PATH": os.defpath},
        )
        until(lambda: node.status()["status"] == "ok")
        # Each sensor excites one tap, so neither could learn both alone.
        signs = iter(np.random.default_rng(1).choice([-1.0, 1.0], 5000))
        until(lambda: node.feed({"a": (a := next(signs)), "b": 0, "d": 0.5 * a}) and peer.poll() is not None)
        out, err = peer.communicate()
        assert node.weights == pytest.approx([0.5, -2], abs=0.01)
    assert json.loads(out) == {"weights": pytest.approx([0.5, -2], abs=0.01), "status": "ok"}, err
