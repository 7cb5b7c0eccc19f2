"""Finds out what would stop a run on a LAN, and how to fix it."""

import json
import subprocess
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

from lmsnet_deploy import bundle, on_host
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.ssh import RemoteFailure, Ssh, Unreachable, in_parallel, naming_host, output_lines
from lmsnet_node.errors import BadInput
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.sockets import allow_descriptors

MACHINES = ("x86_64", "aarch64")
LEAST_FREE_MB = 200  # room to build an installation beside the one in use, or for a node's logs
CLOCK_TOLERANCE_S = 2.0
CLOCK_QUESTIONS = 3  # the first also waits for Python to start


class Contents(TypedDict):
    """What an installation holds besides lmsnet and a sensor's libraries, and for which Python."""

    python: str
    packages: list[str]
    is_full: bool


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
    free_bytes: int
    build: str | None  # of the lmsnet that is installed there
    contents: Contents | None  # None for the installation of an earlier release
    start_failure: str | None  # why that installation does not start
    has_leftovers: bool  # of an installation that was killed

    @property
    def python_series(self) -> str:
        """The part of Python's version that decides which wheels fit, such as 3.11."""
        major, minor, _ = self.python
        return f"{major}.{minor}"

    @property
    def is_full(self) -> bool:
        return self.contents is not None and self.contents["is_full"]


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


def examine(hosts: Hosts, listed: Host) -> HostCheck:
    """Check what a run needs of this one host."""
    ssh = Ssh(listed, hosts.ssh_config)
    host = HostCheck(ssh)
    host.findings["ssh"] = Finding(True, "ok")
    try:
        host.facts = HostFacts(**json.loads(host.probe("facts", listed.folder, bundle.START_CHECK)))
    except Unreachable as error:
        host.findings["ssh"] = Finding(False, str(error))
    except RemoteFailure as error:
        fix = "install Python 3.11 or later, or name it with the key python"
        host.findings["python"] = Finding(False, f"{error}; {fix}")
    else:
        _check_platform(host, host.facts)
        _check_address(host)
        _check_installation(host, host.facts, hosts.packages_of(listed))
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


def _check_installation(host: HostCheck, facts: HostFacts, packages: list[str]) -> None:
    host.note("folder", facts.is_writable, good=facts.folder, bad=f"cannot write to {facts.folder}; change dir")
    flaw = _flaw_of_installation(facts, packages)
    extent = ", with all libraries" if facts.is_full else ""
    host.note("lmsnet", not flaw, good=bundle.build() + extent, bad=f"{flaw}; run lmsnet hosts install")


def _flaw_of_installation(facts: HostFacts, packages: list[str]) -> str | None:
    """Return why the host needs a new installation, or None if it does not."""
    if not facts.build:
        return "lmsnet is not installed"
    if facts.build != bundle.build():
        return f"it has lmsnet {facts.build}, not {bundle.build()}"
    if facts.contents and facts.contents["python"] != facts.python_series:
        return f"its lmsnet was installed for Python {facts.contents['python']}, not {facts.python_series}"
    if facts.start_failure:
        return f"its lmsnet does not start ({facts.start_failure})"
    installed = facts.contents["packages"] if facts.contents else []
    if installed != packages:
        return f"it has the packages {installed}, and the hosts file asks for {packages}"
    return None


def examine_all(hosts: Hosts) -> list[HostCheck]:
    """Check what a run needs of each host, on all hosts at once."""
    return in_parallel(lambda host: examine(hosts, host), hosts.host)


def examine_space_and_clocks(examined: list[HostCheck]) -> None:
    """Add the checks of free space and of the clock to the findings. Neither keeps a run from starting."""
    for host in examined:
        if host.facts:
            free_mb = host.facts.free_bytes // 10**6
            fix = f"make that {LEAST_FREE_MB} MB, such as by deleting old runs in {host.facts.folder}/runs"
            free = f"{free_mb:,} MB free"
            host.note("space", free_mb >= LEAST_FREE_MB, good=free, bad=f"it has only {free}; {fix}")
    in_parallel(_check_clock, [host for host in examined if host.facts])


def _check_clock(host: HostCheck) -> None:
    try:
        lead_s = _clock_lead_s(host)
    except Unreachable as error:
        host.findings["clock"] = Finding(False, str(error))
        return
    direction = "ahead of" if lead_s > 0 else "behind"
    host.note(
        "clock",
        abs(lead_s) <= CLOCK_TOLERANCE_S,
        good=f"within {CLOCK_TOLERANCE_S:g} s of this machine's",
        bad=f"its clock is {abs(lead_s):,.0f} s {direction} this machine's, and live nodes match readings by time; "
        "give both a time server, as with sudo timedatectl set-ntp true",
    )


def _clock_lead_s(host: HostCheck) -> float:
    """Return by how much the host's clock is surely ahead of ours, or behind if negative.

    The host reads its clock between our question and its answer, so a slow link only makes the result smaller.
    """
    leads = []
    with suppress(BrokenPipeError), host.ssh.open(*host.probe_command("clock")) as login:
        assert login.stdin
        for _ in range(CLOCK_QUESTIONS):
            asked_at = time.time()
            login.stdin.write(b"\n")
            login.stdin.flush()
            if answer := next(output_lines(login), None):
                theirs = float(answer)
                nearest_of_ours = min(max(theirs, asked_at), time.time())
                leads.append(theirs - nearest_of_ours)
    if not leads:
        raise Unreachable("it did not tell the time; check its power and network")
    return max(leads, key=abs)


def examine_network(hosts: Hosts, examined: list[HostCheck], members: list[NodeId]) -> None:
    """Add the checks of the network to the findings: each host listens on its members' ports, and all dial them."""
    usable = [
        (host, [str(hosts.port(member)) for member in share])
        for host, share in zip(examined, hosts.place(members), strict=True)
        if host.facts and host.findings["address"].passed
    ]
    allow_descriptors()
    with ExitStack() as stack:
        targets = []
        listeners = in_parallel(lambda pair: _listen(*pair), usable)
        for (host, ports), listener in zip(usable, listeners, strict=True):
            if listener:
                stack.enter_context(listener)
                targets += [f"{host.ssh.address}:{port}" for port in ports]
        in_parallel(lambda host: _check_reach(host, targets), [host for host, _ in usable])


def _listen(host: HostCheck, ports: list[str]) -> "subprocess.Popen[bytes] | None":
    """Note whether the ports are free, and return the login that holds them open. Return None if that fails."""
    try:
        listener = host.ssh.open(*host.probe_command("listen", host.ssh.host.folder, *ports))
    except Unreachable as error:
        host.findings["ports"] = Finding(False, str(error))
        return None
    answer = next(output_lines(listener), None)
    if answer is None:
        _, stderr = listener.communicate()
        host.findings["ports"] = Finding(False, str(host.ssh.failure(listener.returncode, stderr)))
        return None
    taken = json.loads(answer)
    good = ", ".join(ports) or "none needed"
    if taken["deployed"]:
        good += f" (the deployment is on {', '.join(map(str, taken['deployed']))}, so a run needs another base_port)"
    foreign = ", ".join(map(str, taken["foreign"]))
    fix = "stop the run that uses it, or change base_port"
    host.note("ports", not foreign, good=good, bad=f"port {foreign} is in use; {fix}")
    return listener


def _check_reach(host: HostCheck, targets: list[str]) -> None:
    try:
        failures = json.loads(host.probe("dial", *targets))
    except (Unreachable, RemoteFailure) as error:
        failures = {"the others": str(error)}
    reasons = ", ".join(f"{address} ({reason})" for address, reason in failures.items())
    fix = "open the port in the firewall there, or correct that host's address"
    host.note("reaches", not failures, good="all hosts", bad=f"cannot reach {reasons}; {fix}")
