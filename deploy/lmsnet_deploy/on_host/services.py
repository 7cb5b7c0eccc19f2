"""Makes a host's systemd user units match what is wanted. It is sent to hosts as text: standard library only.

python3 -c SOURCE read|apply FOLDER, with JSON on standard input and output
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

RECORD = "deployed.json"
KEY = "lab.key"
UNITS = "lmsnet-*.service"


class Wanted(TypedDict):
    """The files and the units that a host is to have, each as its text by its name."""

    files: dict[str, str]
    units: dict[str, str]


class Applied(TypedDict):
    """What `apply` has done, in words for the user, and whether the units will outlast a logout."""

    done: list[str]
    will_last: bool


def systemctl(*words: object) -> None:
    done = subprocess.run(["systemctl", "--user", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"systemctl --user {words[0]} failed: {done.stderr.strip()}")


def read(folder: Path) -> dict[str, object]:
    """Return what earlier deployments have left, as the fields of a `HostRecord`."""
    found: dict[str, object] = {"units": sorted(path.name for path in folder.glob(UNITS))}
    with suppress(OSError):
        found["key"] = (folder / KEY).read_text().strip()
    with suppress(OSError, ValueError):
        found |= json.loads((folder / RECORD).read_text())
    return found


def write(path: Path, text: str) -> bool:
    """Write a file whole, for this user only, and return whether it differs from what was there."""
    if path.exists() and path.read_bytes() == text.encode():
        return False
    temporary = path.with_name(f".{path.name}")
    temporary.unlink(missing_ok=True)
    with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
    return True


def apply(folder: Path, wanted: Wanted) -> Applied:
    """Remove the units that are not wanted, write the files, and start the wanted units."""
    done = []
    for path in sorted(folder.glob(UNITS)):
        if path.name not in wanted["units"]:
            remove_unit(path)
            done.append(f"removed {path.stem}")
    if folder.exists():  # a host that is being cleared may never have had one
        for name, text in wanted["files"].items():
            write(folder / name, text)
    for name, text in wanted["units"].items():
        outcome = start_unit(folder / name, text)
        done.append(f"{outcome} {Path(name).stem}")
    if not wanted["units"]:
        (folder / KEY).unlink(missing_ok=True)
        return {"done": done, "will_last": True}
    return {"done": done, "will_last": will_last()}


def remove_unit(path: Path) -> None:
    systemctl("enable", path)  # one that systemd does not know cannot be disabled
    systemctl("daemon-reload")
    systemctl("stop", path.name)
    systemctl("disable", path.name)
    path.unlink()
    systemctl("daemon-reload")


def start_unit(path: Path, text: str) -> str:
    """Have a unit run with this text, and return whether it was "started", "restarted" or "kept"."""
    is_new = not path.exists()
    has_changed = write(path, text)
    systemctl("enable", path)
    systemctl("daemon-reload")
    systemctl("restart" if has_changed else "start", path.name)
    if is_new:
        return "started"
    return "restarted" if has_changed else "kept"


def will_last() -> bool:
    """Turn lingering on if it is off, and return whether the user's units now outlast a logout."""
    with suppress(OSError):
        question = ["loginctl", "show-user", str(os.getuid()), "--property=Linger"]
        state = subprocess.run(question, capture_output=True, env=os.environ | {"LC_ALL": "C"})
        # Where systemd is not the init system, as in a container, there are no logins whose end could stop a unit.
        if b"=yes" in state.stdout or b"not been booted with systemd" in state.stderr:
            return True
        return subprocess.run(["loginctl", "--no-ask-password", "enable-linger"], capture_output=True).returncode == 0
    return False


if __name__ == "__main__":
    os.environ.setdefault("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    verb = sys.argv[1]
    place = Path(sys.argv[2]).absolute()
    try:
        print(json.dumps(read(place) if verb == "read" else apply(place, json.load(sys.stdin))))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
