"""A LAN host as a site."""

import io
import json
import re
import subprocess
import threading
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from lmsnet_deploy.control import SiteStatus
from lmsnet_deploy.folder import FAULTS, PLAN, SAMPLES, Job
from lmsnet_deploy.hosts import Hosts
from lmsnet_deploy.site import Site, Unreachable
from lmsnet_deploy.ssh import RemoteFailure, Ssh, output_lines, pack
from lmsnet_node.graph import NodeId
from lmsnet_node.plugins.loading import CODE
from lmsnet_node.runtime import files
from lmsnet_node.runtime.keys import Key
from lmsnet_node.runtime.sockets import allow_descriptors
from lmsnet_node.sources.recorded import sample_files

RETRY_S, INSPECT_EVERY_S = 1.0, 2.0


class Lan:
    """What the hosts of one run have in common."""

    def __init__(self, hosts: Hosts, run_id: str) -> None:
        self.hosts, self.run_id, self.key = hosts, run_id, Key.generate()
        allow_descriptors()  # each host takes a standing connection
        self.logins = [Ssh(host, hosts.ssh_config) for host in hosts.host]

    def sites(self, job: Job, with_curves: bool) -> list[Site]:
        shares = self.hosts.place(job.plan().members)
        return [RemoteHost(self, index, members, with_curves) for index, members in enumerate(shares) if members]

    def addresses(self, members: list[NodeId]) -> dict[NodeId, tuple[str, int]]:
        shares = zip(self.logins, self.hosts.place(members), strict=True)
        return {member: (ssh.address, self.hosts.port(member)) for ssh, share in shares for member in share}


class RemoteHost:
    def __init__(self, lan: Lan, index: int, members: list[NodeId], with_curves: bool) -> None:
        self._with_curves, self._inspected = with_curves, dict[NodeId, tuple[float, dict[str, Any]]]()
        self._lan, self._index, self._ssh, self.members = lan, index, lan.logins[index], members
        self.name = self._ssh.host.ssh
        self._event_loop = f"{self._ssh.host.folder}/env/bin/python", "-I", "-m", "lmsnet_deploy.host_agent"
        self._latest: SiteStatus | Exception | None = None
        self._answered, self._closed = threading.Event(), threading.Event()
        self._starter: subprocess.Popen[bytes] | None = None
        self._follower: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None

    def _orders(self, job: Job, verb: str, **details: Any) -> bytes:
        return json.dumps({"run": self._lan.run_id, "method": job.method, "verb": verb, **details}).encode() + b"\n"

    def _tell(self, orders: bytes) -> bytes:
        try:
            return self._ssh.run(*self._event_loop, stdin=orders)
        except RemoteFailure as failure:
            raise self._unreachable(failure) from None

    def _unreachable(self, failure: Exception) -> Exception:
        is_explained = isinstance(failure, Unreachable)
        return failure if is_explained else Unreachable(f"{self.name}: {failure}; see what lmsnet hosts check says")

    def prepare(self, job: Job) -> None:
        """The login stays open, so that `release` takes no time."""
        samples = [path for member in self.members for path in sample_files(job.root / SAMPLES, member)]
        bundle = pack(job.root, [job.path / PLAN, *samples, *(job.root / CODE).rglob("*.py")])
        addresses, key = self._lan.addresses(job.plan().members), self._lan.key.secret
        orders = self._orders(job, "start", members=self.members, addresses=addresses, key=key, size=len(bundle))
        ssh = self._starter = self._ssh.open(*self._event_loop)
        assert ssh.stdin
        with suppress(BrokenPipeError):  # ssh may have failed already; it says why on release
            ssh.stdin.write(orders + bundle)
            ssh.stdin.flush()
        if not next(output_lines(ssh), None):
            self.release()

    def release(self) -> None:
        if ssh := self._starter:
            self._starter = None
            said = ssh.communicate()[1]
            if ssh.returncode:
                raise self._unreachable(self._ssh.failure(ssh.returncode, said))

    def inspect(self, job: Job, member: NodeId) -> dict[str, Any]:
        """It takes a login, so an answer serves for a while."""
        if time.monotonic() >= self._inspected.get(member, (0, {}))[0]:
            answer = json.loads(self._tell(self._orders(job, "inspect", member=member)))
            self._inspected[member] = time.monotonic() + INSPECT_EVERY_S, answer
        return self._inspected[member][1]

    def request(self, job: Job, action: str, member: Any = None) -> None:
        self._tell(self._orders(job, "request", action=action, member=member))

    def read_status(self, job: Job) -> SiteStatus:
        """From one standing connection: a login per look would disturb a small host."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._follow, args=(job,), daemon=True)
            self._thread.start()
        self._answered.wait()
        if isinstance(latest := self._latest, dict):
            return latest
        raise Unreachable(str(latest))

    def _follow(self, job: Job) -> None:
        while not self._closed.is_set():
            with self._ssh.open(*self._event_loop) as ssh:
                assert ssh.stdin and ssh.stderr
                self._follower = ssh
                with suppress(BrokenPipeError), ssh.stdin:  # ssh may have failed already; it says why below
                    ssh.stdin.write(self._orders(job, "follow", with_curves=self._with_curves))
                for line in output_lines(ssh):
                    if self._closed.is_set():
                        ssh.terminate()
                    if line.startswith(b"{"):
                        self._latest = json.loads(line)
                        self._answered.set()
                said = ssh.stderr.read()
            self._latest = self._ssh.failure(ssh.returncode, said)
            self._answered.set()
            self._closed.wait(RETRY_S)

    def idle(self, seconds: float) -> None:
        time.sleep(seconds)

    def collect(self, job: Job) -> None:
        """A host may deliver its own members' files and nothing else."""
        folders = "|".join(re.escape(str(job.member(k).relative_to(job.root))) for k in self.members)
        received = zipfile.ZipFile(io.BytesIO(self._tell(self._orders(job, "collect"))))
        for name in received.namelist():
            if name == FAULTS or re.fullmatch(rf"({folders})/\d+/\w[\w.]*", name):
                path = self._own_faults(job) if name == FAULTS else job.root / name
                path.parent.mkdir(parents=True, exist_ok=True)
                files.write_whole(path, received.read(name))

    def _own_faults(self, job: Job) -> Path:
        return job.root / "hosts" / str(self._index) / FAULTS

    def close(self) -> None:
        self._closed.set()
        for ssh in filter(None, (self._starter, self._follower)):
            ssh.terminate()


def merge_faults(root: Path) -> None:
    records = [record for path in root.glob(f"hosts/*/{FAULTS}") for record in files.read_records(path)]
    lines = [json.dumps(record) + "\n" for record in sorted(records, key=lambda record: record["time"])]
    files.write_whole(root / FAULTS, "".join(lines))
