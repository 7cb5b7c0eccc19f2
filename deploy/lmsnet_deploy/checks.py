"""Finds out what would stop a run on a LAN, and how to fix it."""

import json
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from lmsnet_deploy import bundle, on_host
from lmsnet_deploy.hosts import Hosts
from lmsnet_deploy.ssh import RemoteFailure, Ssh, Unreachable, in_parallel, naming_host, output_lines
from lmsnet_node.errors import BadInput
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.sockets import allow_descriptors

MACHINES = ("x86_64", "aarch64")


class HostFacts(NamedTuple):
    """What `on_host/probe.py` reports of a host."""

    python: list[int]  # its version
    system: str
    machine: str
    bits: int
    libc: list[str]  # its name and its version
    has_venv: bool
    is_writable: bool  # whether the folder can be made or written
    folder: str  # the absolute path of the host's `dir`
    build: str | None  # of the lmsnet that is installed there


class Finding(NamedTuple):
    """The outcome of one check. The text of a failure says how to fix it."""

    passed: bool
    text: str


@dataclass
class HostCheck:
    """One host's findings, by the name of each check."""

    ssh: Ssh
    facts: HostFacts | None = None  # None if the probe could not run
    findings: dict[str, Finding] = field(default_factory=dict)

    def note(self, check: str, passed: bool, good: str, bad: str) -> None:
        """Record a finding, with the text that fits its outcome."""
        self.findings[check] = Finding(passed, good if passed else bad)

    def failures(self, ignoring: Collection[str] = ()) -> list[str]:
        """Return the text of each check that has failed."""
        return [
            naming_host(self.ssh.host, finding.text)
            for check, finding in self.findings.items()
            if not finding.passed and check not in ignoring
        ]

    def probe_command(self, *words: str) -> list[str]:
        return on_host.command(self.ssh.host.python, "probe", *words)

    def probe(self, *words: str) -> bytes:
        """Run the probe on the host, and return its line of JSON."""
        return self.ssh.run(*self.probe_command(*words)).splitlines()[0]


def examine(ssh: Ssh) -> HostCheck:
    """Make the checks that need only this host."""
    host = HostCheck(ssh)
    host.findings["ssh"] = Finding(True, "ok")
    try:
        host.facts = HostFacts(**json.loads(host.probe("facts", ssh.host.folder)))
    except Unreachable as error:
        host.findings["ssh"] = Finding(False, str(error))
    except RemoteFailure as error:
        fix = "install Python 3.11 or later, or name it with the key python"
        host.findings["python"] = Finding(False, f"{error}; {fix}")
    else:
        _check_platform(host, host.facts)
        _check_address(host)
        _check_installation(host, host.facts)
    return host


def _check_platform(host: HostCheck, facts: HostFacts) -> None:
    version = ".".join(map(str, facts.python))
    host.note(
        "python",
        facts.python >= [3, 11] and facts.has_venv,
        good=version,
        bad=f"its Python is {version}; install 3.11 or later with its venv module, and name it with the key python",
    )
    machine = f"{facts.system} {facts.machine}"
    host.note(
        "architecture",
        facts.system == "Linux" and facts.machine in MACHINES and facts.bits == 64 and facts.libc[0] == "glibc",
        good=machine,
        bad=f"it runs {facts.bits}-bit {machine}; install a 64-bit Linux with glibc, such as Raspberry Pi OS (64-bit)",
    )


def _check_address(host: HostCheck) -> None:
    try:
        host.findings["address"] = Finding(True, host.ssh.address)
    except BadInput as error:
        host.findings["address"] = Finding(False, str(error))


def _check_installation(host: HostCheck, facts: HostFacts) -> None:
    host.note("folder", facts.is_writable, good=facts.folder, bad=f"cannot write to {facts.folder}; change dir")
    ours = bundle.build()
    found = f"it has lmsnet {facts.build}, not {ours}" if facts.build else "lmsnet is not installed"
    host.note("lmsnet", facts.build == ours, good=ours, bad=f"{found}; run lmsnet hosts install")


def examine_all(hosts: Hosts) -> list[HostCheck]:
    """Make the checks that need only one host, on all hosts at once."""
    return in_parallel(examine, [Ssh(host, hosts.ssh_config) for host in hosts.host])


def examine_network(hosts: Hosts, examined: list[HostCheck], members: list[NodeId]) -> None:
    """Add the checks of the network to the findings: each host listens on its members' ports, and all dial them."""
    usable = [
        (host, [str(hosts.port(member)) for member in share])
        for host, share in zip(examined, hosts.place(members), strict=True)
        if host.facts and host.findings["address"].passed
    ]
    targets = [f"{host.ssh.address}:{port}" for host, ports in usable for port in ports]
    allow_descriptors()
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(host.ssh.open(*host.probe_command("listen", *ports))) for host, ports in usable
        ]
        for (host, ports), listener in zip(usable, listeners, strict=True):
            taken = json.loads(next(output_lines(listener), b"[]"))
            host.note(
                "ports",
                not taken,
                good=", ".join(ports) or "none needed",
                bad=f"port {', '.join(map(str, taken))} is in use; stop the run that uses it, or change base_port",
            )
        in_parallel(lambda host: _check_reach(host, targets), [host for host, _ in usable])


def _check_reach(host: HostCheck, targets: list[str]) -> None:
    try:
        failures = json.loads(host.probe("dial", *targets))
    except (Unreachable, RemoteFailure) as error:
        failures = {"the others": str(error)}
    reasons = ", ".join(f"{address} ({reason})" for address, reason in failures.items())
    fix = "open the port in the firewall there, or correct that host's address"
    host.note("reaches", not failures, good="all hosts", bad=f"cannot reach {reasons}; {fix}")
