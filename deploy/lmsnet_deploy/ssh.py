"""Runs commands on a host through the system's OpenSSH, so the user's config, agent and host keys apply."""

import io
import re
import shlex
import subprocess
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.addresses import Address

T = TypeVar("T")
R = TypeVar("R")

OPTIONS = ("BatchMode=yes", "ConnectTimeout=8", "ServerAliveInterval=3", "ServerAliveCountMax=3", "RemoteCommand=none")
MARK = b"lmsnet output follows\n"  # whatever comes before it, a login script has printed
SSH_FAILED = 255  # the exit status of ssh itself; any other is the command's
FIXES = {  # by a clue in what ssh says
    "host key": "log in once with plain ssh, check the host's fingerprint and accept it",
    "permission denied": "install your public key there with ssh-copy-id, and load it with ssh-add",
    "resolve": "check the name, or use the host's IP address",
    "invalid characters": "correct the ssh entry, or give the host a plain alias in your ssh config",
    "refused": "enable the ssh server on the host",
}


class Unreachable(Exception):
    """A host did not answer. The text says which, why, and what to try."""


class RemoteFailure(Exception):
    """The login worked, and the command failed."""


class Ssh:
    """The login to one host. `config` is a file to use in place of the user's ssh config."""

    def __init__(self, host: Host, config: str | None) -> None:
        self.host = host
        self._program = ["ssh"]
        if config:
            self._program += ["-F", config]
        self._program += [f"-o{option}" for option in OPTIONS]

    def command(self, words: Iterable[str]) -> list[str]:
        """Return the local command that prints `MARK` on the host, and then runs these words there.

        ssh hands one string to the login shell, which may be tcsh or fish, with other rules of quoting. So the
        command goes to sh, with all but plain characters spelt as printf's octal escapes.
        """
        script = f"echo {MARK.decode()}exec {shlex.join(words)}".encode()
        escaped = re.sub(rb"[^\w ./:=,-]", lambda match: b"\\%03o" % ord(match[0]), script).decode()
        return [*self._program, "-T", "--", self.host.ssh, f"""exec sh -c 'eval "$(printf "{escaped}")"'"""]

    def run(self, *words: str, stdin: bytes = b"") -> bytes:
        """Run a command on the host, and return its output. Raise Unreachable or RemoteFailure if that fails."""
        _, mark, output = self._call(self.command(words), stdin).partition(MARK)
        if not mark:
            raise Unreachable(f"the login to {self.host.ssh} does not run commands; remove any forced command there")
        return output

    def open(self, *words: str) -> "subprocess.Popen[bytes]":
        """Start a command on the host, to converse with through pipes. Read it with `output_lines`."""
        pipe = subprocess.PIPE
        return subprocess.Popen(self.command(words), stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)

    @cached_property
    def address(self) -> str:
        """The name that peers dial: that in the hosts file, or else the one behind any alias in the ssh config."""
        if self.host.address:
            return self.host.address
        lines = self._call([*self._program, "-G", "--", self.host.ssh], b"").decode().splitlines()
        name = next(line.removeprefix("hostname ") for line in lines if line.startswith("hostname "))
        require(
            ":" not in name,
            f"ssh reaches {self.host.ssh} at {name}, but nodes need IPv4; "
            "give that host an address in the hosts file: a name or an IPv4 address",
        )
        return name

    def _call(self, command: list[str], stdin: bytes) -> bytes:
        try:
            done = subprocess.run(command, input=stdin, capture_output=True, start_new_session=True)
        except FileNotFoundError:
            raise BadInput("there is no ssh on this machine; install the OpenSSH client") from None
        if done.returncode:
            raise self.failure(done.returncode, done.stderr)
        return done.stdout

    def failure(self, status: int, stderr: bytes) -> Exception:
        """Return the exception that explains an ssh that ended with this status and output."""
        said = " ".join(stderr.decode(errors="replace").strip().splitlines()[-3:])
        if status != SSH_FAILED:
            return RemoteFailure(said)
        fix = next((fix for clue, fix in FIXES.items() if clue in said.lower()), "check its power and network")
        return Unreachable(f"cannot log in to {self.host.ssh} ({said or 'the connection dropped'}); {fix}")


def member_addresses(hosts: Hosts, logins: list[Ssh], members: list[NodeId]) -> dict[NodeId, Address]:
    """Return the address at which each member is dialled. `logins` has one login for each of the hosts."""
    addresses = {}
    for login, share in zip(logins, hosts.place(members), strict=True):
        for member in share:
            addresses[member] = Address(login.address, hosts.port(member))
    return addresses


def naming_host(host: Host, text: str) -> str:
    """Return the text of a failure, with the host's name in front unless it names the host already."""
    return text if host.ssh in text else f"{host.ssh}: {text}"


def output_lines(command: "subprocess.Popen[bytes]") -> Iterator[bytes]:
    """Yield the whole lines that the command itself prints, and none of a login script's."""
    assert command.stdout
    for line in command.stdout:
        if line.endswith(MARK):
            yield from (line for line in command.stdout if line.endswith(b"\n"))


def pack(root: Path, paths: Iterable[Path], compress: bool = True) -> bytes:
    """Return these files as one zip archive, in which form they cross ssh. Paths that are not files are left out."""
    buffer = io.BytesIO()
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(buffer, "w", method, compresslevel=1) as archive:
        for path in filter(Path.is_file, paths):
            archive.writestr(str(path.relative_to(root)), path.read_bytes())
    return buffer.getvalue()


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return the result of `action` on each item, in order, from a pool of threads."""
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(action, items))
