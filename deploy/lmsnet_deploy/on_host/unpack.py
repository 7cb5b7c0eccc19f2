"""Builds a new installation beside the one in use, and switches to it. It is sent as text: standard library only.

python3 -c SOURCE prepare FOLDER    clears what a killed installation has left, and prints the wheels that are intact
python3 -c SOURCE install FOLDER    reads `Orders` as a line of JSON, and then the wheels that are sent, end to end

Wheels that the host has already are not sent. Their files are hard-linked from the installation in use.
"""

import base64
import csv
import ctypes
import fcntl
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

IN_USE = "env"
NEW = "env.new"
LAST = "env.last"  # the one in use, while a switch that takes two steps is between them
BUILD_FILE = "build.txt"  # marks an environment as ours, and is empty until that is usable
CONTENTS_FILE = "contents.json"
SITE_PACKAGES = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
SPARE_BYTES = 20_000_000  # for the bytecode that Python writes at the first start
PIECE_BYTES = 2**16


class Wheel(TypedDict):
    """One wheel of an installation."""

    name: str
    digest: str  # of its name and its files, but not of when it was packed
    info: str  # the name of its .dist-info folder
    size: int
    unpacked_size: int


class Orders(TypedDict):
    """What to install."""

    build: str
    contents: object  # which is stored for `probe.py` to report
    start_check: str  # code that the new installation must be able to run
    kept: list[Wheel]
    sent: list[Wheel]


# Clearing up.


def lock(folder: Path) -> None:
    """Wait for any other installation into this folder, and keep others out until this process and its children end."""
    descriptor = os.open(folder, os.O_RDONLY)
    os.set_inheritable(descriptor, True)
    with suppress(OSError):  # NFS cannot lock a folder
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def is_finished(environment: Path) -> bool:
    mark = environment / BUILD_FILE
    return mark.exists() and mark.stat().st_size > 0


def remove(environment: Path) -> None:
    """Delete an environment. Its mark goes last, so that what a kill leaves is still known to be ours."""
    if environment.is_symlink():
        environment.unlink()
    elif environment.exists():
        for path in environment.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path.name != BUILD_FILE:
                path.unlink()
        shutil.rmtree(environment)


def clear_leftovers(folder: Path) -> None:
    """Leave only a finished installation, if there is one. Earlier releases built in place, so theirs may be torn."""
    for path in (folder / IN_USE, folder / NEW, folder / LAST):
        if path.exists() and any(path.iterdir()) and not (path / BUILD_FILE).exists():
            sys.exit(f"{path} exists and is not ours; choose another dir")
    if not is_finished(folder / IN_USE):
        remove(folder / IN_USE)
        if is_finished(folder / LAST):
            (folder / LAST).rename(folder / IN_USE)
    remove(folder / NEW)
    remove(folder / LAST)
    for scratch in folder.glob("tmp????????/"):  # into which earlier releases unpacked their wheels
        if any(scratch.glob("lmsnet-*.whl")) and all(path.suffix == ".whl" for path in scratch.iterdir()):
            shutil.rmtree(scratch)


# What can be kept.


def files_of(environment: Path, wheel: Wheel) -> dict[Path, str]:
    """Return the files that pip has installed from a wheel, relative to the environment, each with any digest."""
    record = environment / SITE_PACKAGES / wheel["info"] / "RECORD"
    rows = csv.reader(record.read_text(encoding="utf-8").splitlines())
    return {Path(os.path.normpath(f"{SITE_PACKAGES}/{name}")): digest for name, digest, _ in rows}


def is_intact(environment: Path, wheel: Wheel) -> bool:
    """Return whether all of a wheel's files are as pip has written them. Scripts need only exist; see `relocate`."""
    try:
        files = files_of(environment, wheel)
        for path, recorded in files.items():
            content = (environment / path).read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            if recorded and path.parts[0] != "bin" and recorded != f"sha256={digest}":
                return False
    except (OSError, ValueError):
        return False
    return bool(files)


def intact_wheels(environment: Path) -> list[str]:
    """Return the digest of each wheel that need not be sent again."""
    try:
        wheels = json.loads((environment / CONTENTS_FILE).read_text())["wheels"]
    except (OSError, ValueError):
        return []
    return [wheel["digest"] for wheel in wheels if is_intact(environment, wheel)]


# Building.


def install(folder: Path, orders: Orders) -> None:
    """Build the new installation, and switch to it if it starts. Until then the one in use is not touched."""
    needed = SPARE_BYTES + sum(wheel["size"] + wheel["unpacked_size"] for wheel in orders["sent"])
    free = shutil.disk_usage(folder).free
    if free < needed:
        sys.exit(f"{folder} has {free / 1e6:.0f} MB free, and the installation needs {needed / 1e6:.0f} MB; make room")
    try:
        build(folder / NEW, folder / IN_USE, orders)
        switch(folder)
    finally:
        clear_leftovers(folder)


def build(new: Path, in_use: Path, orders: Orders) -> None:
    new.mkdir()
    (new / BUILD_FILE).touch()
    venv.create(new, symlinks=True)
    python = [str(new / "bin" / "python"), "-I"]
    received = new / "wheels"
    received.mkdir()
    for wheel in orders["sent"]:
        receive(wheel, received)
    for wheel in orders["kept"]:
        for path in files_of(in_use, wheel):
            link_or_copy(in_use / path, new / path)

    names = [wheel["name"] for wheel in orders["sent"]]  # alone, since pip reads a ; or # in a path as syntax
    pip = next(([f"{name}/pip"] for name in names if name.startswith("pip-")), ["-m", "pip"])
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir"]
    if names:
        run([*python, *pip, "--isolated", "install", *options, *names], received, "pip could not install there")
    shutil.rmtree(received)
    run([*python, "-c", orders["start_check"]], new, "the new installation does not start")

    relocate(new)
    wheels = orders["kept"] + orders["sent"]
    (new / CONTENTS_FILE).write_text(json.dumps({"contents": orders["contents"], "wheels": wheels}))
    (new / BUILD_FILE).write_text(orders["build"])
    os.sync()  # a power cut must not leave the switch without the files


def receive(wheel: Wheel, folder: Path) -> None:
    """Copy the next wheel from standard input into a folder, in pieces, since a host may have little memory."""
    with (folder / wheel["name"]).open("wb") as file:
        for start in range(0, wheel["size"], PIECE_BYTES):
            file.write(sys.stdin.buffer.read(min(PIECE_BYTES, wheel["size"] - start)))
        if file.tell() < wheel["size"]:
            sys.exit(f"{wheel['name']} did not arrive whole; install again")


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except FileExistsError:
        pass  # two wheels share this file
    except OSError:  # this file system has no hard links
        shutil.copy2(source, target)


def run(command: list[str], folder: Path, failure: str) -> None:
    """Run a command in a folder, which also takes its temporary files. If it fails, exit with its last words."""
    variables = os.environ | {"TMPDIR": str(folder)}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, close_fds=False)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        sys.exit(f"{failure}, so nothing was changed: {last_line or f'it ended with status {done.returncode}'}")


def relocate(new: Path) -> None:
    """Make the scripts name the path that the environment will have after the switch."""
    before = os.fsencode(f"{new.parent.name}/{NEW}")
    after = os.fsencode(f"{new.parent.name}/{IN_USE}")
    for script in (new / "bin").iterdir():
        if script.is_file() and not script.is_symlink():
            content = script.read_bytes()
            if before in content:
                script.write_bytes(content.replace(before, after))


def switch(folder: Path) -> None:
    """Put the new installation in the place of the one in use, in one step wherever the file system can."""
    if not (folder / IN_USE).exists():
        (folder / NEW).rename(folder / IN_USE)
    elif not exchange(folder / NEW, folder / IN_USE):
        (folder / IN_USE).rename(folder / LAST)
        (folder / NEW).rename(folder / IN_USE)
    os.sync()  # before the old one is deleted


def exchange(one: Path, other: Path) -> bool:
    """Swap two folders by Linux's renameat2, and return whether that worked. NFS, for one, cannot."""
    at_fdcwd = -100
    rename_exchange = 2
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return renameat2 is not None and renameat2(at_fdcwd, bytes(one), at_fdcwd, bytes(other), rename_exchange) == 0


def main(verb: str, folder: Path) -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit("the installation was stopped"))  # so that it clears up
    folder.mkdir(parents=True, exist_ok=True)
    lock(folder)
    clear_leftovers(folder)
    if verb == "prepare":
        print(json.dumps(intact_wheels(folder / IN_USE)))
    else:
        install(folder, json.loads(sys.stdin.buffer.readline()))


if __name__ == "__main__":
    try:
        main(sys.argv[1], Path(sys.argv[2]).absolute())
    except OSError as error:
        sys.exit(f"{error.filename or sys.argv[2]}: {error.strerror}")
