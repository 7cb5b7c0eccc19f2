"""Puts this lmsnet on the hosts. They need no internet, no root and no compiler."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lmsnet_deploy import bundle, on_host
from lmsnet_deploy.checks import HostCheck, HostFacts, examine_all
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.ssh import RemoteFailure, Unreachable, in_parallel, pack


class _Platform(NamedTuple):
    """What decides the wheels that a host needs."""

    python: str
    machine: str
    glibc: str

    @classmethod
    def of(cls, facts: HostFacts) -> "_Platform":
        major, minor, _ = facts.python
        _, glibc = facts.libc
        return cls(f"{major}.{minor}", facts.machine, glibc)


def install(
    hosts: Hosts, say: Callable[[str], None], on_ready: Callable[[Host], None] = lambda host: None
) -> dict[tuple[str, str], str]:
    """Install on every host that has another build, and return what failed, by each host's place.

    One host's trouble does not hold up the others. `on_ready` is called once for each host that has this build, as soon
    as it has, and from several threads at once. It is not called for a host that has failed.
    """
    failures = {}
    current = []
    outdated: dict[_Platform, list[HostCheck]] = {}
    for check in examine_all(hosts):
        host = check.ssh.host
        if obstacles := check.failures(ignoring=("lmsnet", "address")):
            failures[host.place] = "\n".join(obstacles)
        elif check.findings["lmsnet"].passed:
            say(f"{host.ssh}: up to date")
            current.append(host)
        else:
            assert check.facts
            outdated.setdefault(_Platform.of(check.facts), []).append(check)

    def send(wheels: bytes, check: HostCheck) -> None:
        host = check.ssh.host
        assert check.facts
        try:
            check.ssh.run(*on_host.command(host.python, "unpack", host.folder, bundle.build()), stdin=wheels)
            say(f"{host.ssh}: installed lmsnet {bundle.build()} in {check.facts.folder}")
        except (Unreachable, RemoteFailure) as error:
            failures[host.place] = f"{host.ssh}: {error}"
        else:
            on_ready(host)

    in_parallel(on_ready, current)
    for platform, checks in outdated.items():
        in_parallel(partial(send, _archive_of_wheels(platform, say)), checks)
    return failures


def _archive_of_wheels(platform: _Platform, say: Callable[[str], None]) -> bytes:
    say(f"gathering wheels for Python {platform.python} on {platform.machine}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "wheels"
        wheels = bundle.gather(folder, platform.python, platform.machine, platform.glibc, say)
        return pack(folder, wheels, compress=False)
