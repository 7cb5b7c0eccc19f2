"""Puts this lmsnet on the hosts. They need no internet, no root and no compiler.

Each host goes its own way: it is examined, says which wheels it has, and gets the rest. `on_host/unpack.py` does the
work there.
"""

import hashlib
import json
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from lmsnet_deploy import bundle, on_host
from lmsnet_deploy.checks import Contents, HostCheck, examine
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.on_host.unpack import PIECE_BYTES, Orders, Wheel
from lmsnet_deploy.ssh import RemoteFailure, Ssh, Unreachable, in_parallel, naming_host
from lmsnet_node.errors import BadInput

PROGRESS_STEPS = 4  # a transfer is reported in quarters,
LEAST_PROGRESS_BYTES = 2_000_000  # or in steps of this size if those are larger


class _Kind(NamedTuple):
    """What decides the wheels that a host needs."""

    python: str
    machine: str
    glibc: str
    packages: tuple[str, ...]
    is_full: bool


class _Bundle(NamedTuple):
    """The wheels for one kind of host, which lie in `folder`."""

    folder: Path
    wheels: list[Wheel]


class _Bundles:
    """Gathers each kind of host's wheels into `scratch`, once, when the first such host asks."""

    def __init__(self, scratch: Path, say: Callable[[str], None]) -> None:
        self._scratch = scratch
        self._say = say
        self._locks: dict[_Kind, threading.Lock] = {}
        self._outcomes: dict[_Kind, _Bundle | BadInput] = {}

    def get(self, kind: _Kind) -> _Bundle:
        with self._locks.setdefault(kind, threading.Lock()):
            if kind not in self._outcomes:
                try:
                    self._outcomes[kind] = self._gather(kind)
                except BadInput as error:
                    self._outcomes[kind] = error
        outcome = self._outcomes[kind]
        if isinstance(outcome, BadInput):
            raise outcome
        return outcome

    def _gather(self, kind: _Kind) -> _Bundle:
        self._say(f"gathering wheels for Python {kind.python} on {kind.machine}")
        folder = Path(tempfile.mkdtemp(dir=self._scratch)) / "wheels"
        paths = bundle.gather(folder, kind.python, kind.machine, kind.glibc, self._say, kind.packages, kind.is_full)
        return _Bundle(folder, [_describe(path) for path in paths])


def _describe(path: Path) -> Wheel:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        top_folders = {entry.filename.partition("/")[0] for entry in entries}
        info = next(name for name in top_folders if name.endswith(".dist-info"))
        digests_of_files = archive.read(f"{info}/RECORD")
    return Wheel(
        name=path.name,
        digest=hashlib.sha256(path.name.encode() + digests_of_files).hexdigest(),
        info=info,
        size=path.stat().st_size,
        unpacked_size=sum(entry.file_size for entry in entries),
    )


def install(
    hosts: Hosts,
    say: Callable[[str], None],
    on_ready: Callable[[Host], None] = lambda host: None,
    full: bool | None = None,
) -> dict[tuple[str, str], str]:
    """Install on every host that lacks a working copy of this build, and return what failed, by each host's place.

    One host's trouble does not hold up the others. `on_ready` is called once for each host that has this build, as soon
    as it has, and from several threads at once. It is not called for a host that has failed.

    `full` says whether hosts get all of a workstation's libraries. With None, each stays as it was last told.
    """
    failures = {}
    saying = threading.Lock()

    def say_in_turn(text: str) -> None:
        with saying:
            say(text)

    def attend_to(host: Host) -> None:
        check = examine(hosts, host)
        if obstacles := check.failures(ignoring=("lmsnet", "address")):
            failures[host.place] = "\n".join(obstacles)
            return
        try:
            _bring_up_to_date(check, hosts.packages_of(host), full, bundles, say_in_turn)
        except (Unreachable, RemoteFailure, BadInput) as error:
            failures[host.place] = naming_host(host, str(error))
        else:
            on_ready(host)

    with tempfile.TemporaryDirectory() as scratch:
        bundles = _Bundles(Path(scratch), say_in_turn)
        in_parallel(attend_to, hosts.host)
    return {host.place: failures[host.place] for host in hosts.host if host.place in failures}


def _bring_up_to_date(
    check: HostCheck, packages: list[str], full: bool | None, bundles: _Bundles, say: Callable[[str], None]
) -> None:
    facts = check.facts
    assert facts
    ssh = check.ssh
    is_full = facts.is_full if full is None else full
    if check.findings["lmsnet"].passed and is_full == facts.is_full:
        if facts.has_leftovers:
            _prepare(ssh)
        say(f"{ssh.host.ssh}: up to date")
        return

    intact = _prepare(ssh)
    _, glibc = facts.libc
    folder, wheels = bundles.get(_Kind(facts.python_series, facts.machine, glibc, tuple(packages), is_full))
    orders = Orders(
        build=bundle.build(),
        contents=Contents(python=facts.python_series, packages=packages, is_full=is_full),
        start_check=bundle.START_CHECK,
        kept=[wheel for wheel in wheels if wheel["digest"] in intact],
        sent=[wheel for wheel in wheels if wheel["digest"] not in intact],
    )
    size = sum(wheel["size"] for wheel in orders["sent"])
    say(f"{ssh.host.ssh}: sending {len(orders['sent'])} of {len(wheels)} wheels, {size / 1e6:.1f} MB")
    command = on_host.command(ssh.host.python, "unpack", "install", ssh.host.folder)
    ssh.run(*command, stdin=lambda: _transfer(orders, folder, lambda text: say(f"{ssh.host.ssh}: {text}")))
    say(f"{ssh.host.ssh}: installed lmsnet {bundle.build()} in {facts.folder}")


def _prepare(ssh: Ssh) -> list[str]:
    """Clear what a killed installation has left on a host, and return the digests of the wheels that it has intact."""
    answer = ssh.run(*on_host.command(ssh.host.python, "unpack", "prepare", ssh.host.folder))
    return json.loads(answer.splitlines()[0])


def _transfer(orders: Orders, folder: Path, say: Callable[[str], None]) -> Iterator[bytes]:
    """Yield the orders and then the wheels, in pieces, and say how far that has got."""
    yield json.dumps(orders).encode() + b"\n"
    size = sum(wheel["size"] for wheel in orders["sent"])
    step = max(size / PROGRESS_STEPS, LEAST_PROGRESS_BYTES)
    sent = 0
    for wheel in orders["sent"]:
        with (folder / wheel["name"]).open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                yield piece
                steps_before = sent // step
                sent += len(piece)
                if sent // step > steps_before:
                    say(f"sent {sent / 1e6:.1f} of {size / 1e6:.1f} MB")
