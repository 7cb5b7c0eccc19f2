"""When a run's rounds were done, and who held them up."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from lmsnet.results.error_sums import plotted_width
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId, label
from lmsnet_node.settings import Plan

Waits = Mapping[NodeId, Mapping[NodeId, float]]  # the share of its time that each member waits for each peer
NOTABLE_SHARE = 0.1
MOST_NAMED = 3


class Timing:
    """Clocks are never compared: each member's time counts from its own round 0."""

    def __init__(self, plan: Plan) -> None:
        self._width = plotted_width(plan)
        self._totals = np.zeros((2, -(-(plan.run.rounds or 1) // self._width)))  # of times, and how many
        self.span_s = 0.0
        self._origins: dict[NodeId, float] = {}
        self._waited_s: dict[NodeId, dict[NodeId, float]] = defaultdict(lambda: defaultdict(float))

    def add_rounds(self, member: NodeId, rounds: Array, times: Array) -> None:
        """By one clock for each member."""
        times = times - self._origins.setdefault(member, times[0] if rounds[0] == 0 else np.nan)
        is_known = np.isfinite(times)
        self.span_s = float(times.max(where=is_known, initial=self.span_s))
        points = rounds[is_known].astype(int) // self._width
        np.add.at(self._totals[0], points, times[is_known])
        np.add.at(self._totals[1], points, 1)

    def add_waits(self, member: NodeId, seconds: Mapping[NodeId, float]) -> None:
        for peer, each in seconds.items():
            self._waited_s[member][peer] += each

    def seconds(self) -> Array | None:
        """The time of each point of a figure; NaN where it is not known."""
        sums, counts = self._totals
        return sums / np.where(counts > 0, counts, np.nan) if counts.any() else None

    def waited_for(self, member: NodeId) -> dict[str, float]:
        span_s = self.span_s
        return {str(k): round(min(each / span_s, 1.0), 3) for k, each in self._waited_s[member].items() if span_s > 0}


def holding_up(waits: Waits) -> list[NodeId]:
    """The few members, if any, at which the waiting ends.

    Most wait for one that is itself waiting. So the blame is passed on along the waits, and gathers at a slow node,
    or at both ends of a slow link.
    """
    place = {member: at for at, member in enumerate(sorted({*waits, *(k for row in waits.values() for k in row)}))}
    shares = np.zeros((len(place), len(place)))
    for member, row in waits.items():
        shares[place[member], [place[k] for k in row]] = list(row.values())
    blame = waiting = shares.sum(axis=1)
    if not waiting.any() or waiting.mean() < NOTABLE_SHARE:
        return []
    passing = shares / (2 * waiting.max())  # half stays, or it would swing to and fro on a link
    for _ in range(4 * len(place)):
        blame = blame @ passing + blame * (1 - passing.sum(axis=1))
    named = blame >= 0.6 * blame.max()
    is_clear = named.sum() <= min(MOST_NAMED, max(len(place) - 1, 2)) and blame[named].sum() >= 0.45 * blame.sum()
    return [member for member, at in place.items() if named[at]] if is_clear else []


def describe_holdup(waits: Waits) -> str | None:
    if not (members := holding_up(waits)):
        return None
    names = list(map(label, members))
    if len(members) == 2 and all(waits.get(a, {}).get(b, 0) > NOTABLE_SHARE for a, b in (members, members[::-1])):
        who = f"{', '.join(names)} or the link between them holds"  # without a common clock, these look alike
    else:
        who = " and ".join(names) + (" holds" if len(names) == 1 else " hold")
    totals = {k: sum(row.values()) for k, row in waits.items()}
    share = np.mean([total for k, total in totals.items() if k not in members] or list(totals.values()))
    return f"{who} the others up: they wait {min(share, 1):.0%} of the time"
