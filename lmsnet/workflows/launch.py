"""Takes a run folder's methods through real processes, one after another, and finds them again later."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from lmsnet.store.folder import MANIFEST, NOT_OWN, Entry, RunFolder
from lmsnet.workflows.progress import Progress
from lmsnet.workflows.publishing import Result
from lmsnet_deploy.cluster import Cluster
from lmsnet_deploy.folder import CONTROL, hold, is_held
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.remote import Lan
from lmsnet_node.errors import BadInput

COLLECTED = "collected"


class Launch:
    def __init__(self, folder: RunFolder, trust: bool) -> None:
        """Hosts are contacted only if this user made the folder, or vouches for it with `trust`."""
        self.folder = folder
        self._lock, self._stop = (folder.path / CONTROL / name for name in ("attendant.lock", "stop.requested"))
        self.log_path = folder.path / CONTROL / "attendant.log"  # what a detached run prints
        self._lan: Lan | None = None
        self.distrust: str | None = None  # why its hosts are left alone
        if (listed := folder.manifest["hosts"]) and (trust or folder.is_own()):
            self._lan = Lan(
                Hosts(**listed | {"host": [Host(**host) for host in listed["host"]]}), folder.manifest["id"]
            )
        elif listed:
            self.distrust = (
                f"the hosts of {folder.path} are not contacted, since {NOT_OWN}. Its ssh settings could run any "
                f"command; if you trust those in its {MANIFEST}, add --trust"
            )

    @property
    def is_attended(self) -> bool:
        """Whether a process is still taking the methods through."""
        return is_held(self._lock)

    @contextmanager
    def attending(self) -> Iterator[None]:
        with hold(self._lock):
            yield

    def started(self) -> list[Entry]:
        return [entry for entry in self.folder.entries if entry.job.control.exists()]

    def cluster(self, entry: Entry, with_curves: bool = False) -> "closing[Cluster]":
        return closing(Cluster(entry.job, self._lan, with_curves))

    def current(self) -> Entry:
        if started := self.started():
            return started[-1]
        raise BadInput(f"{self.folder.path} has started no processes; it must come from lmsnet run")

    def run_methods(self, progress: Progress) -> dict[str, str] | None:
        """Returns what ended the run early, if anything did."""
        for index, entry in enumerate(self.folder.entries):
            if self._stop.exists():
                break
            entry.job.control.mkdir(parents=True)
            with self.cluster(entry) as cluster:
                try:
                    unreachable = cluster.start()
                    if unreachable and index == 0:
                        cluster.stop()
                        return {"kind": "refused", "text": "\n".join(unreachable.values())}
                    overview = cluster.attend(partial(progress.show, entry), self._stop.exists)
                except KeyboardInterrupt:
                    cluster.stop()
                    return {"kind": "interrupted", "text": "stopped by Ctrl-C; the figures cover the rounds so far"}
                finally:
                    progress.clear()
                if overview.problem:
                    return overview.problem | {"text": f"{entry.name}: {overview.problem['text']}"}
                if not overview.members and overview.unreachable:
                    break
                self._collect(entry, cluster)
        return None

    def request_stop(self) -> None:
        """Of this method and all that would follow."""
        entry = self.current()
        self._stop.touch()
        with self.cluster(entry) as cluster:
            cluster.stop()

    def _collect(self, entry: Entry, cluster: Cluster) -> tuple[dict[int, str], dict[str, str]]:
        """Returns the members that are still running or out of reach, and the hosts out of reach."""
        if (entry.job.control / COLLECTED).exists():
            return {}, {}
        if self.distrust:
            return dict.fromkeys(entry.plan.members, "unreachable"), {"": self.distrust}
        overview = cluster.look()
        unreachable = overview.unreachable | cluster.collect()
        seen = {member["id"]: member["state"] for member in overview.members}
        states = {k: "running" for k, state in seen.items() if state in ("running", "paused")}
        states |= {k: "unreachable" for k in entry.plan.members if k not in seen and unreachable}
        if self._lan and not unreachable and (not overview.is_kept or overview.has_run_its_course):
            (entry.job.control / COLLECTED).touch()
        return states, unreachable

    def gather(self) -> Result:
        """The result as it stands, after fetching any logs that are still on hosts."""
        states = {}
        unreachable: dict[str, str] = {}
        for entry in self.started():
            with self.cluster(entry) as cluster:
                states[entry.name], missing = self._collect(entry, cluster)
            unreachable |= missing
        result = Result(self.folder, states)
        later = f"its logs are still there, and `lmsnet report {self.folder.path}` will collect them"
        result.warnings += [reason if self.distrust else f"{reason}; {later}" for reason in unreachable.values()]
        return result
