"""Runs commands on a host through the system's OpenSSH, so the user's config, agent and host keys apply."""

import io
import os
import random
import re
import selectors
import shlex
import subprocess
import threading
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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
    "open failed": "check its power and network, as the jump host does not reach it",
}

# By its default MaxStartups, sshd drops connections once ten are logging in, and one jump host may carry them all.
LOGINS_AT_ONCE = 8
LONGEST_TURN_S = 3.0  # after which a login no longer counts, so that hosts that are off do not hold up the rest
PAUSES_AFTER_A_DROP_S = (0.5, 1.0, 2.0)  # others may be using that sshd too
DROPPED = re.compile(r"exchange_identification|Connection (closed|reset) by \S+ port")  # before any command has run
_turns = threading.Semaphore(LOGINS_AT_ONCE)

Content = Callable[[], Iterable[bytes]]  # gives a command's standard input in pieces, anew for each try


class Unreachable(Exception):
    """A host did not answer. The text says which, why, and what to try."""


class _Dropped(Unreachable):
    """sshd has hung up before the login, as it does when it is busy."""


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

    def run(self, *words: str, stdin: bytes | Content = b"") -> bytes:
        """Run a command on the host, and return its output. Raise Unreachable or RemoteFailure if that fails."""
        content = (lambda: [stdin]) if isinstance(stdin, bytes) else stdin
        login = self._log_in(words, content)
        output, stderr = login.communicate()
        if login.returncode:
            raise self.failure(login.returncode, stderr)
        return output

    def open(self, *words: str) -> "subprocess.Popen[bytes]":
        """Start a command on the host, to converse with through pipes. Raise Unreachable if the login fails."""
        return self._log_in(words, None)

    def _log_in(self, words: Iterable[str], content: Content | None) -> "subprocess.Popen[bytes]":
        """Return ssh once the command has started. A login that a busy sshd drops is tried again."""
        command = self.command(words)
        for pause_s in PAUSES_AFTER_A_DROP_S:
            with suppress(_Dropped):
                return self._log_in_once(command, content)
            time.sleep(pause_s * random.uniform(0.5, 1.5))
        return self._log_in_once(command, content)

    def _log_in_once(self, command: list[str], content: Content | None) -> "subprocess.Popen[bytes]":
        with _turns, selectors.DefaultSelector() as selector:
            login = _start(command, content)
            assert login.stdout
            selector.register(login.stdout, selectors.EVENT_READ)
            selector.select(LONGEST_TURN_S)  # any output, or its end, shows that the login is over
        if _skip_to_mark(login.stdout.fileno()):
            return login
        _, stderr = login.communicate()
        if login.returncode == SSH_FAILED:
            raise self.failure(login.returncode, stderr)
        said = f" ({_last_lines(stderr)})" if stderr.strip() else ""
        raise Unreachable(f"the login to {self.host.ssh} does not run commands{said}; remove any forced command there")

    @cached_property
    def address(self) -> str:
        """The name that peers dial: that in the hosts file, or else the one behind any alias in the ssh config."""
        if self.host.address:
            return self.host.address
        query = _start([*self._program, "-G", "--", self.host.ssh], None)
        settings, stderr = query.communicate()
        if query.returncode:
            raise self.failure(query.returncode, stderr)
        lines = settings.decode().splitlines()
        name = next(line.removeprefix("hostname ") for line in lines if line.startswith("hostname "))
        require(
            ":" not in name,
            f"ssh reaches {self.host.ssh} at {name}, but nodes need IPv4; "
            "give that host an address in the hosts file: a name or an IPv4 address",
        )
        return name

    def failure(self, status: int, stderr: bytes) -> Exception:
        """Return the exception that explains an ssh that ended with this status and output."""
        said = _last_lines(stderr)
        if status != SSH_FAILED:
            return RemoteFailure(said or f"the command ended with status {status}")
        failed = f"cannot log in to {self.host.ssh} ({said or 'the connection dropped'})"
        for clue, fix in FIXES.items():
            if clue in stderr.decode(errors="replace").lower():
                return Unreachable(f"{failed}; {fix}")
        if DROPPED.search(said):
            return _Dropped(f"{failed}; see why its sshd or the jump host's hangs up, such as for MaxStartups")
        return Unreachable(f"{failed}; check its power and network")


def _last_lines(stderr: bytes) -> str:
    return " ".join(stderr.decode(errors="replace").strip().splitlines()[-3:])


def _start(command: list[str], content: Content | None) -> "subprocess.Popen[bytes]":
    """Start ssh. A thread feeds it any `content`; without that, its standard input is the caller's to write to."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    except FileNotFoundError:
        raise BadInput("there is no ssh on this machine; install the OpenSSH client") from None
    if content:
        threading.Thread(target=_feed, args=(process.stdin, content), daemon=True).start()
        process.stdin = None  # or `communicate` would close it under the thread
    return process


def _feed(stdin: io.BufferedWriter, content: Content) -> None:
    with suppress(BrokenPipeError), stdin:  # the command or ssh has failed, and says why
        for piece in content():
            stdin.write(piece)


def _skip_to_mark(descriptor: int) -> bool:
    """Read up to the end of `MARK` and not a byte further, and return whether it came."""
    seen = b""
    while seen != MARK:
        byte = os.read(descriptor, 1)
        if not byte:
            return False
        seen = (seen + byte)[-len(MARK) :]
    return True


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
    """Return the lines of a command from `Ssh.open`, as they come. One that a lost connection tears is dropped."""
    assert command.stdout
    return (line for line in command.stdout if line.endswith(b"\n"))


def pack(root: Path, paths: Iterable[Path]) -> bytes:
    """Return these files as one zip archive, in which form they cross ssh. Paths that are not files are left out."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in filter(Path.is_file, paths):
            archive.writestr(str(path.relative_to(root)), path.read_bytes())
    return buffer.getvalue()


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return the result of `action` on each item, in order, from a pool of threads."""
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(action, items))
