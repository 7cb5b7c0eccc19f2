"""All the sites of one job, seen and driven as one."""

import time
from collections.abc import Callable
from typing import Any

from lmsnet_deploy.folder import Job
from lmsnet_deploy.overview import Overview
from lmsnet_deploy.remote import Lan, merge_faults
from lmsnet_deploy.site import Site, ThisMachine, Unreachable
from lmsnet_deploy.ssh import in_parallel
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import NodeId, label

LOOK_EVERY_S = 0.25
WAIT_FOR_HOSTS_S = 30.0
ALLOWED_STATES = {
    "kill": ("running", "paused"),
    "pause": ("running",),
    "resume": ("paused",),
    "restart": ("running", "paused", "killed"),
}


class Cluster:
    def __init__(self, job: Job, lan: Lan | None) -> None:
        self.job, self._lan = job, lan
        self._sites: list[Site] = lan.sites(job) if lan else [ThisMachine()]

    def _on_all(self, action: Callable[[Site], None]) -> dict[str, str]:
        """Returns the hosts that could not be reached. Local work stays on this thread, which the keeper
        is tied to for life."""
        unreachable = {}

        def attempt(site: Site) -> None:
            try:
                action(site)
            except Unreachable as error:
                unreachable[site.name] = str(error)

        if self._lan:
            in_parallel(attempt, self._sites)
        else:
            attempt(self._sites[0])
        return unreachable

    def start(self) -> dict[str, str]:
        """All members begin together, however long a host takes to get ready."""
        unreachable = self._on_all(lambda site: site.prepare(self.job))
        return unreachable | self._on_all(lambda site: site.release())

    def look(self) -> Overview:
        overview = Overview()

        def add(site: Site) -> None:
            seen = site.glance(self.job)
            overview.members.extend(member | {"host": site.name} for member in seen["members"])
            if seen["is_kept"]:
                overview.is_kept = True
            if problem := seen["problem"]:
                where = f"on {site.name}, " if self._lan else ""
                overview.problem = problem | {"text": where + problem["text"]}

        overview.unreachable = self._on_all(add)
        overview.members.sort(key=lambda member: member["id"])
        return overview

    def attend(self, show: Callable[[Overview], None], should_stop: Callable[[], bool]) -> Overview:
        """Until the job is over, or only hosts that stay out of reach could still be running it."""
        active_at = time.monotonic()
        while True:
            began, cpu_s = time.monotonic(), time.process_time()
            overview = self.look()
            show(overview)
            if should_stop() or overview.problem:
                self.stop()
                return overview
            if overview.is_kept and not overview.has_run_its_course:
                active_at = began
            elif not overview.unreachable or began - active_at > WAIT_FOR_HOSTS_S:
                if self._lan and overview.is_kept and not overview.unreachable:
                    self.stop()  # a host whose members are all dead cannot know that the others are done
                if self._lan or not overview.is_kept:
                    return overview
            # Watching the logs must not take the processor from those who write them.
            look_s = time.monotonic() - began if self._lan else 5 * (time.process_time() - cpu_s)
            self._sites[0].idle(min(max(20 * look_s, LOOK_EVERY_S), 1.0))

    def act(self, action: str, member: NodeId) -> None:
        overview = self.look()
        entry = next((entry for entry in overview.members if entry["id"] == member), None)
        if entry is None:
            raise BadInput(next(iter(overview.unreachable.values()), f"{label(member)} is not part of this method"))
        require(
            entry["state"] in ALLOWED_STATES[action],
            f"{label(member)} is {entry['state']}; {action} needs it {' or '.join(ALLOWED_STATES[action])}",
        )
        holders = (site for site in self._sites if any(m["id"] == member for m in _members(site, self.job)))
        next(holders).request(self.job, action, member)

    def stop(self) -> dict[str, str]:
        return self._on_all(lambda site: site.request(self.job, "stop"))

    def collect(self) -> dict[str, str]:
        unreachable = self._on_all(lambda site: site.collect(self.job))
        if self._lan:
            merge_faults(self.job.root)
        return unreachable

    def close(self) -> None:
        for site in self._sites:
            site.close()


def _members(site: Site, job: Job) -> list[dict[str, Any]]:
    try:
        return site.glance(job)["members"]
    except Unreachable:
        return []
