"""What the workstation runs on a host over ssh: `python -m lmsnet_deploy.host_agent`.

Orders come as a line of JSON on standard input, followed by any archive, so that no name passes through a shell,
and the key never appears in a command line. They name a `run`, a `method` and a `verb`, and hold that verb's details.
"""

import io
import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

from lmsnet_deploy import control
from lmsnet_deploy.curves import CurveFollower
from lmsnet_deploy.folder import FAULTS, GO, LAUNCHER_LOG, Job
from lmsnet_deploy.launcher import LanOrders
from lmsnet_deploy.ssh import pack
from lmsnet_node.errors import BadInput, require
from lmsnet_node.threads import ONE_THREAD

FOLLOW_EVERY_S = 0.3
START_PATIENCE_S = 300.0


def start(job: Job, orders: LanOrders, archive_bytes: int) -> None:
    """Unpack the job's files, start its members, and print a line once they are ready.

    They begin when the workstation hangs up, for whatever reason.
    """
    for earlier in job.control.parent.glob("*/"):  # left running while this host was out of reach
        control.request(Job(job.root, earlier.name), "stop")
    job.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(archive_bytes))).extractall(job.root)
    launcher = _detach_launcher(job, orders)
    try:
        _wait_until_forked(job, launcher)
        print("ready", flush=True)
        sys.stdin.buffer.read()
    finally:
        (job.control / GO).touch()


def _detach_launcher(job: Job, orders: LanOrders) -> "subprocess.Popen[bytes]":
    """Start a launcher that outlives this login: it has a session of its own, and none of ssh's pipes."""
    job.control.mkdir(parents=True, exist_ok=True)
    with (job.control / LAUNCHER_LOG).open("ab") as log:
        launcher = subprocess.Popen(
            [sys.executable, "-I", "-m", "lmsnet_deploy.launcher", job.root, job.method, "lan"],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=job.control,
            env=os.environ | ONE_THREAD,
            start_new_session=True,
        )
    assert launcher.stdin
    with launcher.stdin:
        launcher.stdin.write(json.dumps(orders).encode())
    return launcher


def _wait_until_forked(job: Job, launcher: "subprocess.Popen[bytes]") -> None:
    """Wait for the launcher's first report, which it writes once it has forked every member."""
    gives_up_at = time.monotonic() + START_PATIENCE_S
    while True:
        is_alive = launcher.poll() is None
        if control.read_processes(job):
            return
        require(is_alive and time.monotonic() < gives_up_at, f"its processes did not start; see {job.control}")
        time.sleep(0.05)


def follow(job: Job, with_curves: bool) -> None:
    """Print the job's status as a line of JSON, again and again, until the pipe breaks."""
    curves = CurveFollower(job) if with_curves else None
    while True:
        print(json.dumps(control.read_status(job, curves)), flush=True)
        time.sleep(FOLLOW_EVERY_S)


def collect(job: Job) -> None:
    """Write the members' logs and the record of faults to standard output, as an archive."""
    logs = [path for path in job.path.glob("*/*/*") if not path.name.startswith(".")]
    sys.stdout.buffer.write(pack(job.root, [*logs, job.root / FAULTS]))


def main() -> None:
    orders = json.loads(sys.stdin.buffer.readline())
    job = Job(Path(sys.prefix).parent / "runs" / orders["run"], orders["method"])
    match orders["verb"]:
        case "start":
            for_launcher = LanOrders(members=orders["members"], addresses=orders["addresses"], key=orders["key"])
            start(job, for_launcher, orders["size"])
        case "request":
            control.request(job, orders["action"], orders["member"])
        case "follow":
            follow(job, orders["with_curves"])
        case "inspect":
            print(json.dumps(control.inspect(job, orders["member"])))
        case "collect":
            collect(job)


if __name__ == "__main__":
    try:
        main()
    except BadInput as error:
        sys.exit(str(error))
