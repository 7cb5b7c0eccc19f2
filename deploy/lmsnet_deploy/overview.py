"""What the sites of a job report of it."""

from dataclasses import dataclass, field
from typing import Any

from lmsnet_node.runtime.files import ENDINGS


@dataclass
class Overview:
    """A job at one moment."""

    members: list[dict[str, Any]] = field(default_factory=list)
    is_kept: bool = False
    problem: dict[str, str] | None = None
    unreachable: dict[str, str] = field(default_factory=dict)  # host: why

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
