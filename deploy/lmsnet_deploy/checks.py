"""Finds out what would stop a run on a LAN, and how to fix it."""

import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from lmsnet_deploy import bundle, on_host
from lmsnet_deploy.hosts import Hosts
from lmsnet_deploy.site import Unreachable
from lmsnet_deploy.ssh import RemoteFailure, Ssh, in_parallel, output_lines
from lmsnet_node.errors import BadInput
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.sockets import allow_descriptors

MACHINES = ("x86_64", "aarch64")


@dataclass
class HostCheck:
    """One host's findings, as check: (passed, text)."""

    ssh: Ssh
    facts: dict[str, Any] = field(default_factory=dict)
    findings: dict[str, tuple[bool, str]] = field(default_factory=dict)

    def note(self, check: str, passed: bool, good: str, bad: str) -> None:
        self.findings[check] = passed, good if passed else bad

    def failures(self, *but: str) -> list[str]:
        texts = [text for check, (passed, text) in self.findings.items() if not passed and check not in but]
        return [text if self.ssh.host.ssh in text else f"{self.ssh.host.ssh}: {text}" for text in texts]

    def probe(self, *words: str) -> list[str]:
        return on_host.command(self.ssh.host.python, "probe", *words)


def examine(ssh: Ssh) -> HostCheck:
    """The checks that need only this host."""
    host = HostCheck(ssh)
    try:
        facts = host.facts = json.loads(ssh.run(*host.probe("facts", ssh.host.folder)).splitlines()[0])
    except Unreachable as error:
        host.findings["ssh"] = False, str(error)
        return host
    except RemoteFailure as error:
        host.findings["ssh"] = True, "ok"
        host.findings["python"] = (False, f"{error}; install Python 3.11 or later, or name it with the key python")
        return host
    version, machine = ".".join(map(str, facts["python"])), f"{facts['system']} {facts['machine']}"
    host.findings["ssh"] = True, "ok"
    host.note(
        "python",
        facts["python"] >= [3, 11] and facts["has_venv"],
        version,
        f"its Python is {version}; install 3.11 or later with its venv module, and name it with the key python",
    )
    host.note(
        "architecture",
        facts["machine"] in MACHINES and (facts["system"], facts["bits"], facts["libc"][0]) == ("Linux", 64, "glibc"),
        machine,
        f"it runs {facts['bits']}-bit {machine}; install a 64-bit Linux with glibc, such as Raspberry Pi OS (64-bit)",
    )
    try:
        host.findings["address"] = True, ssh.address
    except BadInput as error:
        host.findings["address"] = False, str(error)
    host.note("folder", facts["is_writable"], facts["folder"], f"cannot write to {facts['folder']}; change dir")
    found = f"it has lmsnet {facts['build']}, not {bundle.build()}" if facts["build"] else "lmsnet is not installed"
    host.note("lmsnet", facts["build"] == bundle.build(), bundle.build(), f"{found}; run lmsnet hosts install")
    return host


def examine_all(hosts: Hosts) -> list[HostCheck]:
    return in_parallel(examine, [Ssh(host, hosts.ssh_config) for host in hosts.host])


def examine_network(hosts: Hosts, examined: list[HostCheck], members: list[NodeId]) -> None:
    """Each host listens on its members' ports, and every other one dials them."""
    shares = zip(examined, hosts.place(members), strict=True)
    ports = {id(host): [str(hosts.port(member)) for member in share] for host, share in shares}
    usable = [host for host in examined if host.facts and host.findings["address"][0]]
    allow_descriptors()
    with ExitStack() as stack:
        listeners = [stack.enter_context(host.ssh.open(*host.probe("listen", *ports[id(host)]))) for host in usable]
        for host, listener in zip(usable, listeners, strict=True):
            taken = json.loads(next(output_lines(listener), b"[]"))
            host.note(
                "ports",
                not taken,
                ", ".join(ports[id(host)]) or "none needed",
                f"port {', '.join(map(str, taken))} is in use; stop the run that uses it, or change base_port",
            )

        def dial_from(host: HostCheck) -> None:
            targets = [f"{other.ssh.address}:{port}" for other in usable for port in ports[id(other)]]
            try:
                failures = json.loads(host.ssh.run(*host.probe("dial", *targets)).splitlines()[0])
            except (Unreachable, RemoteFailure) as error:
                failures = {"the others": str(error)}
            reasons = ", ".join(f"{address} ({reason})" for address, reason in failures.items())
            fix = "open the port in the firewall there, or correct that host's address"
            host.note("reaches", not failures, "all hosts", f"cannot reach {reasons}; {fix}")

        in_parallel(dial_from, usable)
