"""Describes the machine that it runs on. It is sent to hosts as text, so it uses the standard library alone.

python3 -c SOURCE facts FOLDER | listen PORT... | dial HOST:PORT...
"""

import importlib.util
import json
import os
import platform
import resource
import select
import socket
import sys
from pathlib import Path

BUILD_FILE = "build.txt"


def facts(folder: str) -> dict[str, object]:
    """Return what `checks.HostFacts` describes."""
    place = Path(folder).absolute()
    stamp = place / "env" / BUILD_FILE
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
        "build": stamp.read_text() if stamp.exists() else None,
    }


def listen(ports: list[str]) -> None:
    """Print the ports that are taken, and hold the others open until standard input closes."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    servers = []
    taken = []
    for port in map(int, ports):
        try:
            servers.append(socket.create_server(("", port), backlog=1024))
        except OSError:
            taken.append(port)
    print(json.dumps(taken), flush=True)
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


if __name__ == "__main__":
    verb, *words = sys.argv[1:]
    if verb == "listen":
        listen(words)
    elif verb == "facts":
        print(json.dumps(facts(words[0])))
    else:
        print(json.dumps(dial(words)))
