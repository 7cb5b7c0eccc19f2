"""Looks after a deployment's units, key and models on one host. It is sent there as text: standard library only.

python3 -c SOURCE read|apply|update|back-up|restore FOLDER, with JSON on standard input and output
"""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypedDict

RECORD = "deployed.json"
KEY = "lab.key"
PASSWORD = "mqtt.password"
UNITS = "lmsnet-*.service"
# It lies in the folder from before a secret is changed until the nodes have restarted, so that a repeat finishes that.
RESTART_DUE = ".restart-due"
# It lies in a member's folder, and holds a random word that all backups of the models in that folder share.
LINEAGE = "lineage"
MODEL = "model.json"
LISTENING = "0A"  # the state of such a socket in /proc/net/tcp


class Wanted(TypedDict):
    """The files and the units that a host is to have, each as its text by its name."""

    files: dict[str, str]
    units: dict[str, str]


class Applied(TypedDict):
    """What `apply` has done, in words for the user, and whether the units will outlast a logout."""

    done: list[str]
    will_last: bool


class SavedModel(TypedDict):
    """The text of a member's latest model, and the lineage of the folder that it comes from."""

    text: str
    lineage: str


class ToRestore(TypedDict):
    """The models for a host, by the names of its members' folders, and whether they replace later ones."""

    models: dict[str, SavedModel]
    roll_back: bool


def systemctl(*words: object) -> None:
    done = subprocess.run(["systemctl", "--user", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"systemctl --user {words[0]} failed: {done.stderr.strip()}")


# What is there.


def read(folder: Path) -> dict[str, object]:
    """Return what earlier deployments have left, as the fields of a `HostRecord`."""
    found: dict[str, object] = {"units": sorted(path.name for path in folder.glob(UNITS))}
    with suppress(OSError):
        found["key"] = (folder / KEY).read_text().strip()
    with suppress(OSError, ValueError):
        found["password"] = (folder / PASSWORD).read_bytes().decode()
    found["foreign_units"] = [describe_unit(path) for path in foreign_units(folder).values()]
    found["foreign_ports"] = ports_of_other_users()
    return found | read_record(folder)


def read_record(folder: Path) -> dict[str, object]:
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / RECORD).read_text()))
    return {}


def foreign_units(folder: Path) -> dict[str, Path]:
    """Return the files of the units that are enabled from other folders, by name. Enabling a file links to it."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = {link.name: link.resolve() for link in sorted((config / "systemd" / "user").glob(UNITS))}
    return {name: path for name, path in files.items() if path.is_file() and path.parent != folder.resolve()}


def describe_unit(path: Path) -> dict[str, object]:
    """Return the fields of a `ForeignUnit`."""
    ports = re.findall(r'"--(?:listen|metrics)" "(?:[^"]*:)?(\d+)"', path.read_text(errors="replace"))
    roster = read_record(path.parent).get("roster")
    return {"name": path.name, "folder": str(path.parent), "ports": list(map(int, ports)), "roster": roster}


def ports_of_other_users() -> list[int]:
    """Return the TCP ports on which other users listen. Their deployments show in no other way."""
    ports = set()
    with suppress(OSError):
        for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
            _, address, _, state, _, _, _, user, *_ = line.split()
            if state == LISTENING and int(user) != os.getuid():
                ports.add(int(address.rpartition(":")[2], 16))
    return sorted(ports)


def own_units(folder: Path) -> list[Path]:
    """Return the folder's units, but for any whose name systemd knows as that of another folder's."""
    foreign = foreign_units(folder)
    return [path for path in sorted(folder.glob(UNITS)) if path.name not in foreign]


# Files and units.


def holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_bytes() == text.encode()


def write(path: Path, text: str) -> bool:
    """Write a file whole, for this user only, and return whether it differs from what was there."""
    if holds(path, text):
        return False
    temporary = path.with_name(f".{path.name}")
    temporary.unlink(missing_ok=True)
    with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
    return True


def write_files(folder: Path, files: dict[str, str]) -> None:
    """Write files. A node reads its secrets only as it starts, so a change to one makes a restart due."""
    for name, text in files.items():
        if name in (KEY, PASSWORD) and not holds(folder / name, text):
            write(folder / RESTART_DUE, "")
        write(folder / name, text)


def apply(folder: Path, wanted: Wanted) -> Applied:
    """Remove the units that are not wanted, write the files, and start the wanted units."""
    done = []
    own = own_units(folder)
    for path in sorted(folder.glob(UNITS)):
        if path.name not in wanted["units"]:
            if path in own:
                disable_unit(path)
            path.unlink()
            done.append(f"removed {path.stem}")
    if folder.exists():  # a host that is being cleared may never have had one
        write_files(folder, wanted["files"])
    for name, text in wanted["units"].items():
        outcome = start_unit(folder / name, text)
        done.append(f"{outcome} {Path(name).stem}")
    (folder / RESTART_DUE).unlink(missing_ok=True)
    if PASSWORD not in wanted["files"]:
        (folder / PASSWORD).unlink(missing_ok=True)
    if not wanted["units"]:
        (folder / KEY).unlink(missing_ok=True)
        return {"done": done, "will_last": True}
    return {"done": done, "will_last": will_last()}


def update(folder: Path, files: dict[str, str]) -> list[str]:
    """Write files, restart the units as they are if that is due, and return what was done."""
    write_files(folder, files)
    units = own_units(folder)
    if not (units and (folder / RESTART_DUE).exists()):
        return []
    systemctl("enable", *units)  # one that systemd does not know cannot be restarted
    systemctl("restart", *(path.name for path in units))
    (folder / RESTART_DUE).unlink()
    return [f"restarted {path.stem}" for path in units]


def stop_unit(path: Path) -> None:
    systemctl("enable", path)  # one that systemd does not know can be neither stopped nor disabled
    systemctl("daemon-reload")
    systemctl("stop", path.name)


def disable_unit(path: Path) -> None:
    stop_unit(path)
    systemctl("disable", path.name)
    systemctl("daemon-reload")


def start_unit(path: Path, text: str) -> str:
    """Have a unit run with this text, and return whether it was "started", "restarted" or "kept"."""
    is_new = not path.exists()
    has_changed = write(path, text) or path.with_name(RESTART_DUE).exists()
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


# Models. They lie as `lmsnet_node.runtime.files` lays them out, which cannot be imported here.


def boots(member: Path) -> list[Path]:
    """Return the folders of a member's boots, oldest first."""
    return sorted((path for path in member.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))


def round_of(model: str) -> int:
    return int(json.loads(model)["round"])


def last_model(member: Path) -> str:
    """Return the text of the latest model in a member's folder that is not damaged, or "" if there is none."""
    for boot in reversed(boots(member)):
        with suppress(OSError, ValueError, KeyError, TypeError):
            text = (boot / MODEL).read_text(encoding="utf-8")
            round_of(text)
            return text
    return ""


def lineage_of(member: Path) -> str:
    with suppress(OSError, ValueError):
        return (member / LINEAGE).read_text()
    return ""


def back_up(folder: Path, members: list[str]) -> dict[str, SavedModel]:
    """Return the latest model of each member that has one, by the name of its folder."""
    models = {}
    for name in members:
        member = folder / "runs" / name
        text = last_model(member)
        if not text:
            continue
        if not lineage_of(member):
            with suppress(OSError):  # a worn card that has turned read-only is the one that most needs a backup
                write(member / LINEAGE, secrets.token_hex(8))
        models[name] = SavedModel(text=text, lineage=lineage_of(member))
    return models


def has_gone_on_from(member: Path, saved: SavedModel) -> bool:
    """Return whether a member's model is the saved one, or has learnt on from it.

    The round alone does not tell, since a node that starts afresh joins in its neighbours' round.
    """
    present = last_model(member)
    if not (present and saved["lineage"]):
        return False
    return lineage_of(member) == saved["lineage"] and round_of(present) >= round_of(saved["text"])


def restore(folder: Path, wanted: ToRestore) -> list[str]:
    """Put saved models in their members' folders, and return what was done. Their units are left stopped."""
    done = []
    for name, saved in wanted["models"].items():
        member = folder / "runs" / name
        if has_gone_on_from(member, saved) and not wanted["roll_back"]:
            done.append(f"kept the model of {name}, which is at least as new as the backup's")
            continue
        for unit in own_units(folder):
            if unit.name.endswith(f"-{name}.service"):
                stop_unit(unit)  # a node saves its model as it stops
        if boots(member):
            done.append(f"moved the model that {name} had to {set_aside(member)}")
        boot = member / "001"
        boot.mkdir(parents=True)
        write(boot / MODEL, saved["text"])
        write(boot / "endless", "")
        write(member / LINEAGE, saved["lineage"])
        done.append(f"restored the model of {name}")
    return done


def set_aside(member: Path) -> Path:
    """Move a member's boots and its list of peers to a new folder beside its own, and return that."""
    candidates = (member.with_name(f"{member.name}.{number}") for number in count(1))
    aside = next(path for path in candidates if not path.exists())
    aside.mkdir()
    for path in (*boots(member), *member.glob("peers.json")):
        path.rename(aside / path.name)
    return aside


def answer(verb: str, folder: Path) -> object:
    """Carry out a verb, with the request on standard input, and return its result."""
    if verb == "read":
        return read(folder)
    request = json.load(sys.stdin)
    if verb == "apply":
        return apply(folder, request)
    if verb == "update":
        return update(folder, request)
    if verb == "back-up":
        return back_up(folder, request)
    return restore(folder, request)


if __name__ == "__main__":
    os.environ.setdefault("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    os.umask(0o077)  # as in the units
    try:
        print(json.dumps(answer(sys.argv[1], Path(sys.argv[2]).absolute())))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
