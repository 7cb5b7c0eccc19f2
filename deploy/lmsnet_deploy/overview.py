"""What the sites of a job report of it."""

from dataclasses import dataclass, field
from typing import Any

from lmsnet_node.faults.kinds import Cut
from lmsnet_node.faults.links import is_cut
from lmsnet_node.runtime.files import ENDINGS
from lmsnet_node.settings import Plan


@dataclass
class NetworkStatus:
    """A job at one moment."""

    members: list[dict[str, Any]] = field(default_factory=list)
    is_kept: bool = False
    problem: dict[str, str] | None = None
    unreachable: dict[str, str] = field(default_factory=dict)  # host: why
    cuts: dict[tuple[int, int], int | None] = field(default_factory=dict)  # by hand: the round of any healing
    curves: list[dict[str, Any]] = field(default_factory=list)  # of each site, if asked for; likewise:
    faults: list[dict[str, Any]] = field(default_factory=list)

    def cut_links(self, plan: Plan) -> list[tuple[int, int]]:
        """By script or by hand, in either direction. Each has its lower id first."""
        scripted, rounds = plan.faults_of(Cut), {member["id"]: member["round"] for member in self.members}
        links = {*self.cuts, *((min(pair), max(pair)) for cut in scripted for pair in cut.pairs())}
        return [
            link
            for link in sorted(links)
            if any(is_cut(scripted, a, b, rounds.get(a, 0), self.cuts.get(link, -1)) for a, b in (link, link[::-1]))
        ]

    @property
    def waits(self) -> dict[int, dict[int, float]]:
        """The share of its time that each running member now waits for each peer."""
        running = (member for member in self.members if member["state"] == "running")
        return {m["id"]: {int(peer): share for peer, share in m["waiting_for"].items()} for m in running}

    @property
    def has_run_its_course(self) -> bool:
        """Some members have ended, and the rest are dead or frozen with nothing planned for them."""
        is_busy = any(m["state"] == "running" or m["is_awaited"] for m in self.members)
        return not is_busy and any(m["state"] in ENDINGS for m in self.members)
