"""A node's lines all arrive, or it says how many did not. No output blocks it."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from lmsnet_node.live import backlog
from support import ask, cli, free_ports, need, until


def readings(count):
    return "".join(f"{20 + 5 * np.sin(n / 4):.3f}\n" for n in range(count))


def live_node(port=None):
    return ["node", "start", "--id", 0, "--listen", f":{port or free_ports(1)[0]}", "--data", "-", "--target", "temp"]


def rounds_in(name):
    path = Path(name)
    return [json.loads(line)["round"] for line in path.read_text().splitlines()] if path.exists() else []


def status_at(port):
    return ask("--peers", f"0=:{port}")[1]["0"]


def test_a_slow_command_gets_every_line_after_the_input_has_ended():
    command = 'while read -r line; do echo "$line" >> got; sleep 0.04; done'
    cli(*live_node(), "--output-command", command, stdin=readings(120))
    assert rounds_in("got") == list(range(120))


@pytest.mark.parametrize(
    "command",
    [
        "sleep 0.2; test -f tried || { touch tried; exit 1; }; cat >> got",
        "while read -r line; do case $line in *'\"round\": 7,'*) mkdir tried && exit 2;; esac; "
        'echo "$line" >> got; done',
        "head -n 1 >> got",
    ],
    ids=["fails before it reads", "fails on one line", "takes one line each time"],
)
def test_a_command_that_ends_loses_no_line_and_gets_none_twice(command):
    cli(*live_node(), "--output-command", command, stdin=readings(30))
    assert rounds_in("got") == list(range(30))


def test_a_filter_that_matches_nothing_is_no_failure():
    cli(*live_node(), "--output-command", "grep nothing", stdin=readings(30))


def test_a_failing_command_is_unhealthy_and_its_lines_are_counted(spawn):
    port = free_ports(1)[0]
    node = spawn(*live_node(port), "--output-command", "exit 3", "--json", stdin=subprocess.PIPE)
    node.stdin.write(readings(30))
    node.stdin.flush()
    entry = until(lambda: (found := status_at(port))["round"] >= 30 and found)
    assert (entry["status"], entry["reason"]) == ("blocked", "the output command ended with status 3")
    node.terminate()
    printed, said = node.communicate(timeout=20)
    assert (node.returncode, json.loads(printed)["undelivered"]) == (1, 30)
    assert "30 of this node's lines were not delivered to the output command" in said


def test_close_raises_if_lines_are_lost(monkeypatch):
    monkeypatch.setattr(backlog, "PATIENCE_IF_FAILING_S", 0.2)
    node = lmsnet.Node(0, listen=free_ports(1)[0], output_command="exit 3").start()
    node.feed(20.0)
    with pytest.raises(OSError, match="1 of this node's lines"):
        node.close()


@pytest.mark.long
def test_a_node_whose_streams_nobody_reads_answers_and_stops(spawn):
    port = free_ports(1)[0]
    unread, full = os.pipe()
    os.write(full, bytes(2**16))
    node = spawn(*live_node(port), "--predictions", stdin=subprocess.PIPE, stdout=full, stderr=full)
    node.stdin.write(readings(500))
    node.stdin.flush()
    entry = until(lambda: (found := status_at(port))["status"] in ("blocked", "silent") and found)
    assert entry["round"] >= 500
    node.send_signal(signal.SIGTERM)
    assert node.wait(20) == 1
    os.close(unread)
    os.close(full)


@pytest.mark.long
def test_a_file_of_readings_waits_for_a_pager(spawn):
    count, port = backlog.LONGEST_BACKLOG + 3000, free_ports(1)[0]
    Path("readings").write_text(readings(count))
    with Path("readings").open() as file:
        node = spawn(*live_node(port), "--predictions", stdin=file)
    until(lambda: status_at(port)["status"] == "blocked", 60)
    printed, _ = node.communicate(timeout=60)
    assert (node.returncode, printed.count("\n")) == (0, count)


def test_a_sensor_never_waits_and_its_oldest_lines_are_dropped():
    lines = backlog.Backlog("a pipe", node_can_wait=False, may_pause=True)
    for number in range(backlog.LONGEST_BACKLOG + 7):
        lines.put(b"%d" % number)
    assert (lines.holds_node_back, lines.dropped, lines.take(1)) == (False, 7, [b"7"])


def test_a_named_file_is_only_appended_to():
    with Path("mine.jsonl").open("wb") as file:
        file.truncate(70_000_000)
    Path("mine.old.jsonl").write_text("older")
    cli(*live_node(), "--output", "mine.jsonl", stdin=readings(5))
    assert Path("mine.jsonl").stat().st_size > 70_000_000
    assert Path("mine.old.jsonl").read_text() == "older"


def test_under_a_limit_a_named_file_stays_where_its_link_points():
    Path("usb").mkdir()
    Path("out.jsonl").symlink_to("usb/out.jsonl")
    cli(*live_node(), "--output", "out.jsonl", "--set", "log_limit_mb=0.1", stdin=readings(400))
    assert Path("out.jsonl").is_symlink()
    assert rounds_in("usb/out.old.jsonl") + rounds_in("usb/out.jsonl") == list(range(400))
    assert max(path.stat().st_size for path in Path("usb").iterdir()) <= 100_000


def test_an_alert_command_that_exits_outlasts_a_broker_that_is_away(spawn, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin")
    need(subprocess.run("command -v mosquitto mosquitto_pub", shell=True).returncode == 0, "mosquitto")
    broker_port, port = free_ports(2)
    publish = f'mosquitto_pub -h 127.0.0.1 -p {broker_port} -q 1 -t alerts -m "$line"'
    command = f"""while read -r line; do
        case $line in *\\"anomaly\\":\\ true*) {publish} || exit 2;; esac
    done"""
    node = spawn(*live_node(port), "--output", "all", "--output-command", command, stdin=subprocess.PIPE)
    node.stdin.write(readings(100) + "900\n" + readings(3))
    node.stdin.flush()
    until(lambda: status_at(port)["status"] == "blocked")
    Path("broker.conf").write_text(f"listener {broker_port} 127.0.0.1\nallow_anonymous true\n")
    broker = spawn("mosquitto", "-v", "-c", "broker.conf", stderr=subprocess.STDOUT)
    node.communicate(timeout=60)
    broker.terminate()
    alerts = Path("all").read_text().count('"anomaly": true')
    assert node.returncode == 0
    assert broker.communicate()[0].count("Received PUBLISH") == alerts > 0


@pytest.mark.long
def test_on_a_full_disk_a_node_goes_on_and_saves_again_once_there_is_room(spawn):
    need(subprocess.run(["unshare", "-rm", "true"]).returncode == 0, "a mount namespace")
    Path("card").mkdir()
    port = free_ports(1)[0]
    on_a_full_card = 'mount -t tmpfs -o size=1m tmpfs card; cat /dev/zero > card/fill; exec "$@"'
    words = [*live_node(port), "--out", "card/node", "--output-command", "cat >> got"]
    node = spawn("unshare", "-rm", "sh", "-c", on_a_full_card, "sh", *words, stdin=subprocess.PIPE)

    def feed_until(wanted):
        def look():
            node.stdin.write(readings(2))
            node.stdin.flush()
            return status_at(port)["status"] == wanted

        until(look)

    feed_until("unsaved")
    until(lambda: rounds_in("got"))
    card = Path(f"/proc/{node.pid}/cwd/card")
    (card / "fill").unlink()
    feed_until("alone")
    assert (card / "node/001/model.json").exists()
    _, said = node.communicate(timeout=20)
    assert node.returncode == 0
    assert "this node goes on without its logs" in said
