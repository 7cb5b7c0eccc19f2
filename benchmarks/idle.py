"""What a live node with two neighbours costs, at one reading a second."""

import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.tools import BIN, Finding, timed

SETTLING_S, MEASURED_S, DAY_S = 280, 240, 86_400  # until saves are at their rarest; then one of them
PACKET_BYTES = 66  # Ethernet, IP and TCP headers
READER = """n=0; while sleep 1; do n=$((n + 1)); echo "{\\"temp\\": 2$((n / 40 % 3)).$(date +%N | cut -c 4-5)}"; done"""


def _usage(pid: int) -> tuple[float, int, int]:
    """CPU seconds of all its threads, bytes written to the disk, and bytes sent, with their headers."""
    cpu_ns = sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    written = int(re.search(r"^write_bytes: (\d+)", Path(f"/proc/{pid}/io").read_text(), re.M)[1])
    lines = subprocess.run(["ss", "-tinpOH"], capture_output=True, text=True, check=True).stdout.splitlines()
    own = " ".join(line for line in lines if f"pid={pid}," in line)
    payload, packets = (sum(map(int, re.findall(rf"\b{name}:(\d+)", own))) for name in ("bytes_sent", "segs_out"))
    return cpu_ns / 1e9, written, payload + PACKET_BYTES * packets


def idle() -> Iterator[Finding]:
    """As deployed: with a key, a reader and an output file. The folder is on a disk, which /tmp may not be."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        with ExitStack() as servers:
            ports = [servers.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
        timed(BIN / "lmsnet", "keygen", "key", folder=folder)
        for k in range(3):
            peers = ",".join(f"{j}=:{ports[j]}" for j in range(3) if j != k)
            words = [f"--id={k}", f"--listen=127.0.0.1:{ports[k]}", f"--peers={peers}", "--key=key", "--target=temp"]
            command = [BIN / "node", "start", *words, "--reader", READER, f"--output=runs/node-{k}/predictions.jsonl"]
            node = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(node.terminate)
        time.sleep(SETTLING_S)
        before = _usage(node.pid)
        time.sleep(MEASURED_S)
        cpu_s, written, sent = (
            (late - early) / MEASURED_S for early, late in zip(before, _usage(node.pid), strict=True)
        )
        timed(BIN / "lmsnet", "status", f"--peers=0=:{ports[0]}", "--key=key", folder=folder)
    yield Finding("an idle live node, % of a core", 100 * cpu_s, "", at_most=0.5)
    yield Finding("an idle live node, MB written a day", written * DAY_S / 1e6, "", at_most=50)
    yield Finding("an idle live node, MB sent a day", sent * DAY_S / 1e6, "with TCP's headers", at_most=150)
