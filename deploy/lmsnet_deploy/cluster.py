"""All the sites of one job, seen and driven as one."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from lmsnet_deploy.curves import CurveFollower
from lmsnet_deploy.folder import Job
from lmsnet_deploy.overview import NetworkStatus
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
    def __init__(self, job: Job, lan: Lan | None, with_curves: bool = False) -> None:
        self.job, self._lan = job, lan
        self._sites: list[Site] = (
            lan.sites(job, with_curves) if lan else [ThisMachine(CurveFollower(job) if with_curves else None)]
        )
        self._holders: dict[NodeId, Site] = {}  # as of the last look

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

    def look(self) -> NetworkStatus:
        overview, self._holders = NetworkStatus(), {}

        def add(site: Site) -> None:
            seen = site.read_status(self.job)
            overview.members.extend(member | {"host": site.name} for member in seen["members"])
            self._holders |= dict.fromkeys((member["id"] for member in seen["members"]), site)
            overview.cuts |= {(a, b): healed_in for a, b, healed_in in seen.get("cuts", ())}
            overview.curves += [seen["curves"]] if "curves" in seen else []
            overview.faults += [fault for fault in seen.get("faults", ()) if fault["method"] == self._method]
            if seen["is_kept"]:
                overview.is_kept = True
            if problem := seen["problem"]:
                where = f"on {site.name}, " if self._lan else ""
                overview.problem = problem | {"text": where + problem["text"]}

        overview.unreachable = self._on_all(add)
        overview.members.sort(key=lambda member: member["id"])
        return overview

    def attend(self, show: Callable[[NetworkStatus], None], should_stop: Callable[[], bool]) -> NetworkStatus:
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
        self._holders[member].request(self.job, action, member)

    def act_on_link(self, action: str, a: NodeId, b: NodeId) -> None:
        overview, plan, link = self.look(), self.job.plan(), (min(a, b), max(a, b))
        ends = f"{label(a)} and {label(b)}"
        require(a in plan.members and b in plan.peers(a), f"{plan.method.name} has no link between {ends}")
        for end in link:
            require(end in self._holders, next(iter(overview.unreachable.values()), f"{label(end)} has not started"))
        is_cut = link in overview.cut_links(plan)
        require(is_cut == (action == "heal"), f"the link between {ends} is {'cut already' if is_cut else 'not cut'}")
        for site in dict.fromkeys(self._holders[end] for end in link):
            site.request(self.job, action, link)

    def inspect(self, member: NodeId) -> dict[str, Any]:
        """Empty if it was out of sight at the last look, or is now."""
        with suppress(KeyError, Unreachable):
            return self._holders[member].inspect(self.job, member)
        return {}

    @cached_property
    def _method(self) -> str | None:
        return self.job.plan().method.name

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
