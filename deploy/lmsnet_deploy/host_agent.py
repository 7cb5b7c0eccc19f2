"""What the workstation runs on a host over ssh: `python -m lmsnet_deploy.host_agent`.

Orders come as a line of JSON on standard input, followed by any archive, so that no name or key ever
passes through a shell or appears in a command line.
"""

import io
import json
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

from lmsnet_deploy import archive, control, supervised
from lmsnet_deploy.curves import CurveFollower
from lmsnet_deploy.folder import FAULTS, GO, READY, Job
from lmsnet_node.errors import BadInput, require
from lmsnet_node.runtime.keys import Key

FOLLOW_EVERY_S = 0.3
START_PATIENCE_S = 300.0


def start(job: Job, orders: dict[str, Any]) -> None:
    """Prints a line when the members are ready. They begin when the workstation hangs up, for whatever reason."""
    for earlier in job.control.parent.glob("*/"):  # left running while this host was out of reach
        control.request(Job(job.root, earlier.name), "stop")
    job.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(orders["size"]))).extractall(job.root)
    supervised.launch(job, orders["members"], orders["addresses"], Key(orders["key"]))
    gives_up_at = time.monotonic() + START_PATIENCE_S
    try:
        while not _is_ready(job):
            require(time.monotonic() < gives_up_at, f"its processes did not start; see {job.control}")
            time.sleep(0.05)
        print("ready", flush=True)
        sys.stdin.buffer.read()
    finally:
        (job.control / GO).touch()


def _is_ready(job: Job) -> bool:
    members = control.read_status(job, detail=False)["members"]
    is_starting = (m["state"] == "running" and not (job.control / f"{m['id']}{READY}").exists() for m in members)
    return bool(members) and not any(is_starting)


def main() -> None:
    orders = json.loads(sys.stdin.buffer.readline())
    job = Job(Path(sys.prefix).parent / "runs" / orders["run"], orders["method"])
    match orders["verb"]:
        case "start":
            start(job, orders)
        case "request":
            control.request(job, orders["action"], orders["member"])
        case "follow":
            curves = CurveFollower(job) if orders["with_curves"] else None
            while True:  # ends with a broken pipe
                print(json.dumps(control.read_status(job, curves=curves)), flush=True)
                time.sleep(FOLLOW_EVERY_S)
        case "inspect":
            print(json.dumps(control.inspect(job, orders["member"])))
        case "collect":
            logs = [path for path in job.path.glob("*/*/*") if not path.name.startswith(".")]
            sys.stdout.buffer.write(archive.pack(job.root, [*logs, job.root / FAULTS]))


if __name__ == "__main__":
    try:
        main()
    except BadInput as error:
        sys.exit(str(error))
