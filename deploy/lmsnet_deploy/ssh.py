"""Runs commands on a host through the system's OpenSSH, so the user's config, agent and host keys apply."""

import shlex
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

from lmsnet_deploy.hosts import Host
from lmsnet_deploy.site import Unreachable
from lmsnet_node.errors import BadInput

T = TypeVar("T")
R = TypeVar("R")

OPTIONS = ("BatchMode=yes", "ConnectTimeout=8", "ServerAliveInterval=3", "ServerAliveCountMax=3")
SSH_FAILED = 255
FIXES = {
    "host key": "log in once with plain ssh, check the host's fingerprint and accept it",
    "permission denied": "install your public key there with ssh-copy-id, and load it with ssh-add",
    "resolve": "check the name, or use the host's IP address",
    "invalid characters": "correct the ssh entry, or give the host a plain alias in your ssh config",
    "refused": "enable the ssh server on the host",
}


class RemoteFailure(Exception):
    """The login worked, and the command failed."""


class Ssh:
    def __init__(self, host: Host, config: str | None) -> None:
        self.host = host
        self._program = ["ssh", *(["-F", config] if config else []), *(f"-o{option}" for option in OPTIONS)]

    def command(self, words: Iterable[str]) -> list[str]:
        """ssh hands its arguments to the remote shell as one string, so each word is quoted."""
        return [*self._program, "-T", "--", self.host.ssh, shlex.join(words)]

    def run(self, *words: str, stdin: bytes = b"") -> bytes:
        return self._call(self.command(words), stdin)

    @cached_property
    def address(self) -> str:
        """What peers dial: unless given, the host name behind any alias in the ssh config."""
        if self.host.address:
            return self.host.address
        lines = self._call([*self._program, "-G", "--", self.host.ssh], b"").decode().splitlines()
        return next(line.removeprefix("hostname ") for line in lines if line.startswith("hostname "))

    def _call(self, command: list[str], stdin: bytes) -> bytes:
        try:
            done = subprocess.run(command, input=stdin, capture_output=True, start_new_session=True)
        except FileNotFoundError:
            raise BadInput("there is no ssh on this machine; install the OpenSSH client") from None
        if done.returncode:
            raise self.failure(done.returncode, done.stderr)
        return done.stdout

    def failure(self, status: int, stderr: bytes) -> Exception:
        said = " ".join(stderr.decode(errors="replace").strip().splitlines()[-3:])
        if status != SSH_FAILED:
            return RemoteFailure(said)
        fix = next((fix for clue, fix in FIXES.items() if clue in said.lower()), "check its power and network")
        return Unreachable(f"cannot log in to {self.host.ssh} ({said or 'the connection dropped'}); {fix}")


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(action, items))
