"""lmsnet on machines that lack something: a listener, disk space, memory, POSIX, or room for open files."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import cli, events, free_ports, is_alive, last_round, until

QUICK = "ring --method atc --set nodes=2 --set rounds=50 --no-report --out out"
WITHOUT_POSIX = """
import os, signal, sys
import numpy, zmq, platformdirs, rich.console, subprocess  # they would look at the platform, which is not faked
for name in ("fcntl", "resource", "termios", "pwd", "grp"):
    sys.modules[name] = None
for module, names in ((os, "fork sched_setaffinity getuid geteuid"), (signal, "SIGKILL SIGSTOP SIGCONT SIGPIPE")):
    for name in names.split():
        delattr(module, name)
from lmsnet.cli import main
main(sys.argv[1:])
"""
FILTER_THAT_NOTES_MODULES = """
import os, pathlib, sys

class Probe:
    def adapt(self, w, u, d):
        pathlib.Path(os.environ["NOTES"], f"modules-{os.getpid()}").write_text(" ".join(sys.modules))
        return w, d
"""


def shell(line):
    return subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True, timeout=60)


def parent_of(pid):
    fields_after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields_after_name[1])


@pytest.mark.parametrize("ending", ["2>&-", ">&-", "<&- >&- 2>&-", "| true", "2>&1 | true", "2>/dev/full"])
def test_a_run_needs_no_listener(ending):
    done = shell(f"lmsnet run {QUICK} {ending}")
    assert done.returncode == 0
    assert "Traceback" not in done.stderr + done.stdout
    assert json.loads(Path("out/summary.json").read_text())["methods"]["atc"]["status"] == "ok"


def test_results_that_cannot_be_written_are_an_error():
    done = shell(f"lmsnet simulate {QUICK} --json >/dev/full")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "error: No space left on device")


def test_a_live_node_ends_when_its_reader_goes():
    node = f"node start --id 0 --listen :{free_ports(1)[0]} --protocol alone --data - --target x --predictions"
    done = shell(f"(echo x; seq 1000000000 || true) | {node} | head -n 1")
    assert (done.returncode, json.loads(done.stdout)["target"]) == (0, 1)


def imported_packages(line):
    """Run a shell line, and return the top-level packages that its Python processes have imported."""
    done = shell(f"export PYTHONPROFILEIMPORTTIME=1; {line}")
    assert done.returncode == 0, done.stderr
    modules = [line.split()[-1] for line in done.stderr.splitlines() if line.startswith("import time:")]
    return {module.partition(".")[0] for module in modules}


@pytest.mark.parametrize("options", ["", "--set forgetting=0.9"])
def test_a_live_node_loads_no_workstation_library(options):
    node = f"node start --id 0 --listen :{free_ports(1)[0]} --data - --target x {options}"
    imported = imported_packages(f"(echo x; seq 20) | {node}")
    assert "zmq" in imported
    assert not imported & {"pandas", "pyarrow", "scipy", "networkx", "matplotlib", "bokeh", "rich"}


def test_the_node_command_loads_nothing_heavy_on_its_way_to_node_js():
    imported = imported_packages("python -c 'import lmsnet.cli.node_alias'")
    assert "lmsnet" in imported
    assert not imported & {"typer", "numpy"}


def test_the_nodes_of_a_run_do_not_load_typer(monkeypatch):
    monkeypatch.setenv("NOTES", str(Path.cwd()))
    Path("probe.py").write_text(FILTER_THAT_NOTES_MODULES)
    cli("run", *QUICK.split(), "--set", "filter=probe:Probe")
    pids = [event["pid"] for event in events("out", "started")]
    assert len(pids) == 2
    for pid in pids:
        modules = Path(f"modules-{pid}").read_text().split()
        assert "zmq" in modules
        assert "typer" not in modules


def test_ctrl_c_ends_a_run_whose_launcher_is_frozen(spawn):
    run = spawn("lmsnet", "run", "ring", "--set", "rate_hz=200", "--out", "out", "--no-report")
    until(lambda: last_round("out") > 10)
    pids = [event["pid"] for event in events("out", "started")]
    os.kill(parent_of(pids[0]), signal.SIGSTOP)
    for _ in range(2):
        run.send_signal(signal.SIGINT)
        time.sleep(0.05)
    assert run.wait(20) == 130
    until(lambda: not any(map(is_alive, pids)), 5)


@pytest.mark.parametrize("words", [["simulate", "weather", "--set", "rounds=50"], ["predict", "ring", "--no-report"]])
def test_simulate_and_predict_need_nothing_of_posix(words):
    for command in ([*words, "--out", "out"], ["report", "out", "--no-report"]):
        done = subprocess.run([sys.executable, "-c", WITHOUT_POSIX, *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_the_report_ignores_a_matplotlibrc():
    Path("matplotlibrc").write_text("text.usetex: True\naxes.facecolor: 123456\n")
    cli("predict", "two-nodes", "--method", "alone", "--out", "out")
    assert "#123456" not in Path("out/report.html").read_text()


@pytest.mark.parametrize(("limit", "status", "words"), [("-Sn", 0, "finished"), ("-n", 2, "ulimit -Hn")])
def test_more_peers_than_the_usual_limit_of_open_files_allows(limit, status, words):
    own, absent = free_ports(2)
    peers = ",".join(f"{k}=:{absent}" for k in range(1, 120))
    done = shell(
        f"ulimit {limit} 256; node start --id 0 --listen :{own} --peers {peers} --rounds 5 --set start_timeout_s=1"
    )
    assert done.returncode == status, done.stderr
    assert words in done.stderr
