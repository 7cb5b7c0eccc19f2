"""Describes the machine that it runs on. It is sent to hosts as text, so it uses the standard library alone.

python3 -c SOURCE facts FOLDER START_CHECK | listen FOLDER PORT... | dial HOST:PORT... | clock
"""

import importlib.util
import json
import os
import platform
import resource
import select
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

BUILD_FILE = "build.txt"
CONTENTS_FILE = "contents.json"
LEFTOVERS = ("env.new", "env.last")  # of an installation that was killed
START_PATIENCE_S = 120


def facts(folder: str, start_check: str) -> dict[str, object]:
    """Return what `checks.HostFacts` describes."""
    place = Path(folder).absolute()
    environment = place / "env"
    build = read(environment / BUILD_FILE)
    nearest_existing = next(path for path in (place, *place.parents) if path.exists())
    return {
        "python": list(sys.version_info[:3]),
        "system": platform.system(),
        "machine": platform.machine(),
        "bits": 64 if sys.maxsize > 2**32 else 32,
        "libc": platform.libc_ver(),
        "has_venv": importlib.util.find_spec("venv") is not None,
        "is_writable": os.access(nearest_existing, os.W_OK),
        "folder": str(place),
        "free_bytes": shutil.disk_usage(nearest_existing).free,
        "build": build,
        "contents": contents_of(environment),
        "start_failure": start_failure(environment, start_check) if build else None,
        "has_leftovers": any(os.path.lexists(place / name) for name in LEFTOVERS),
    }


def read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return None


def contents_of(environment: Path) -> object:
    """Return what the installation was asked to hold, or None if it does not say."""
    try:
        return json.loads(read(environment / CONTENTS_FILE) or "")["contents"]
    except (ValueError, KeyError):
        return None


def start_failure(environment: Path, start_check: str) -> str | None:
    """Return why the installation does not start, or None if it does."""
    command = [str(environment / "bin" / "python"), "-I", "-c", start_check]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=START_PATIENCE_S)
    except OSError as error:
        return f"its Python cannot be run: {error.strerror}"
    except subprocess.TimeoutExpired:
        return "it hangs"
    if done.returncode == 0:
        return None
    return done.stderr.strip().rpartition("\n")[2] or f"it ends with status {done.returncode}"


def deployed_ports(folder: str) -> set[int]:
    """Return the ports on which the deployed members of this folder are listening."""
    place = Path(folder).resolve()
    open_files: set[str] = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it is another user's, or has ended
            words = (process / "cmdline").read_bytes().split(b"\0")
            is_member = b"lmsnet" in words and b"start" in words
            if is_member and (process / "cwd").resolve().is_relative_to(place):
                open_files.update(descriptor.resolve().name for descriptor in (process / "fd").iterdir())
    ports = set()
    for line in (read(Path("/proc/net/tcp")) or "").splitlines()[1:]:
        _, address, _, state, _, _, _, _, _, inode = line.split()[:10]
        is_listening = state == "0A"
        if is_listening and f"socket:[{inode}]" in open_files:
            ports.add(int(address.rpartition(":")[2], 16))
    return ports


def listen(folder: str, ports: list[str]) -> None:
    """Print the ports that deployed members hold, and those that others do. Hold the rest until the input closes."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    servers = []
    taken = []
    for port in map(int, ports):
        try:
            servers.append(socket.create_server(("", port), backlog=1024))
        except OSError:
            taken.append(port)
    deployed = deployed_ports(folder).intersection(taken)
    print(json.dumps({"deployed": sorted(deployed), "foreign": sorted(set(taken) - deployed)}), flush=True)
    select.select([sys.stdin], [], [], 120)


def dial(addresses: list[str]) -> dict[str, str]:
    """Return the reason for each address that cannot be reached. A host that fails once is not tried again."""
    failures: dict[str, str] = {}
    for address in addresses:
        host, _, port = address.rpartition(":")
        if any(failed.startswith(host + ":") for failed in failures):
            continue
        try:
            socket.create_connection((host, int(port)), timeout=3).close()
        except OSError as error:
            failures[address] = error.strerror or "no answer"
    return failures


def tell_time() -> None:
    """Answer each line of input with this host's time."""
    for _ in sys.stdin:
        print(time.time(), flush=True)


if __name__ == "__main__":
    verb, *words = sys.argv[1:]
    if verb == "listen":
        listen(words[0], words[1:])
    elif verb == "clock":
        tell_time()
    elif verb == "facts":
        print(json.dumps(facts(*words)))
    else:
        print(json.dumps(dial(words)))
