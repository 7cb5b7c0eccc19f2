"""Real processes that share their readings: one is killed, and one drifts."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from signals import drift_and_front, weather
from support import cli, free_ports, until

NODES = range(3)


def start_sensor(start, node):
    options = ["--data", "-", "--target", "temp", "--name", f"bed {node}", "--horizon", "1,6h", "--predictions"]
    peers = [peer for peer in NODES if peer != node]
    return start(node, peers, *options, "--output", f"{node}.jsonl", stdin=subprocess.PIPE)


def feed_in_step(processes, readings, hours):
    for hour in hours:
        for node, process in processes.items():
            process.stdin.write(json.dumps({"ts": 3600 * (480_000 + hour), "temp": readings[hour, node]}) + "\n")
            process.stdin.flush()
        for process in processes.values():
            while json.loads(process.stdout.readline())["target"] is None:
                pass


def lines_about(node):
    lines = [json.loads(line) for writer in NODES for line in Path(f"{writer}.jsonl").read_text().splitlines()]
    return sorted((line for line in lines if line["node"] == node), key=lambda line: line["time"])


def end(processes):
    for process in processes.values():
        process.communicate()
        assert process.returncode == 0


def test_each_step_of_a_killed_node_is_published_exactly_once(start):
    truth = weather(260, 3)
    processes = {node: start_sensor(start, node) for node in NODES}
    feed_in_step(processes, truth, range(220))
    until(lambda: len(lines_about(1)) == 220)
    killed = processes.pop(1)
    killed.kill()
    killed.wait()
    feed_in_step(processes, truth, range(220, 244))
    processes[1] = start_sensor(start, 1)
    feed_in_step({1: processes[1]}, truth, [244])  # its answer shows that it is up
    feed_in_step({node: processes[node] for node in (0, 2)}, truth, [244])
    feed_in_step(processes, truth, range(245, 260))
    end(processes)

    lines = lines_about(1)
    assert [line["time"] // 3600 - 480_000 for line in lines] == list(range(260))
    assert [line.get("stand_in") for line in lines] == [None] * 220 + [0] * 24 + [None] * 16
    assert {line["sensor"] for line in lines} == {"bed 1"}
    assert np.mean(abs([line["filled"] for line in lines] - truth[:, 1])[220:244]) < 0.3
    assert [(each["steps"], each["time"] - lines[230]["time"]) for each in lines[230]["forecasts"]] == [
        (1, 3600),
        (6, 21_600),
    ]


@pytest.mark.long
def test_only_the_drifting_sensor_is_suspect_and_status_still_succeeds(start, ports):
    readings = drift_and_front()
    processes = {node: start_sensor(start, node) for node in NODES}
    feed_in_step(processes, readings, range(100))
    feed_in_step({node: processes[node] for node in (0, 2)}, readings, range(100, 124))
    feed_in_step(processes, readings, range(124, 600))
    status = ["status", "--peers", f"0=:{ports[0]}"]
    assert cli(*status).stdout.count("suspect") == 1
    feed_in_step(processes, readings, [600])  # lest the sensors count as silent
    nodes = json.loads(cli(*status, "--json").stdout)["nodes"]
    assert [nodes[str(node)]["sensor"] for node in NODES] == ["ok", "ok", "suspect"]
    feed_in_step(processes, readings, range(601, 760))
    end(processes)

    states = [[line["state"] for line in lines_about(node)] for node in NODES]
    assert states[0] == ["ok"] * 760
    assert states[1] == ["ok"] * 100 + ["missing"] * 24 + ["ok"] * 636
    assert set(states[2][:300]) == {"ok"} and set(states[2][420:690]) == {"suspect"}


def test_a_program_gets_the_neighbours_estimate_for_a_missing_reading():
    truth = weather(220, 2)
    ports = free_ports(2)
    with (
        lmsnet.Node(0, {1: ports[1]}, listen=ports[0], name="north", horizons=[6]) as north,
        lmsnet.Node(1, {0: ports[0]}, listen=ports[1]) as south,
    ):
        steps = []
        for hour, row in enumerate(truth):
            south.feed(row[1], time=3600 * (480_000 + hour))
            steps.append(north.feed(row[0] if hour < 200 else None, time=3600 * (480_000 + hour)))
    assert np.mean(abs([step.filled for step in steps] - truth[:, 0])[200:]) < 0.3
    last = steps[-1]
    assert (last.sensor, last.state, last.prediction) == ("north", "missing", last.filled)
    assert last.filled_low < last.filled < last.filled_high
    assert [each["steps"] for each in last.forecasts] == [6]
