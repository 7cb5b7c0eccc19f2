"""When a run's rounds were done, and who held them up."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from lmsnet.basics.text import listed
from lmsnet.results.error_sums import plotted_width
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId, label
from lmsnet_node.member.events import Waited
from lmsnet_node.settings import Plan

Waits = Mapping[NodeId, Mapping[NodeId, float]]  # the share of its time that each member waits for each peer
NOTABLE_SHARE = 0.1
MOST_NAMED = 3
MOMENTS = 40  # of a run, at which the waits are traced


class Timing:
    """Clocks are never compared: each member's time counts from its own round 0."""

    def __init__(self, plan: Plan) -> None:
        self._width = plotted_width(plan)
        self._totals = np.zeros((2, -(-(plan.run.rounds or 1) // self._width)))  # of times, and how many
        self._origins: dict[NodeId, float] = {}
        self._paces: dict[NodeId, tuple[int, float]] = {}  # each member's rounds, and the time of its last
        self._waits: dict[NodeId, list[Waited]] = defaultdict(list)

    def add_rounds(self, member: NodeId, rounds: Array, times: Array) -> None:
        """By one clock for each member."""
        times = times - self._origins.setdefault(member, times[0] if rounds[0] == 0 else np.nan)
        is_known = np.isfinite(times)
        points = rounds[is_known].astype(int) // self._width
        np.add.at(self._totals[0], points, times[is_known])
        np.add.at(self._totals[1], points, 1)
        if is_known[-1]:
            self._paces[member] = self._paces.get(member, (-1, 0))[0] + len(rounds), float(times[-1])

    def add_wait(self, member: NodeId, waited: Waited) -> None:
        self._waits[member].append(waited)

    def seconds(self) -> Array | None:
        """The time of each point of a figure; NaN where it is not known."""
        sums, counts = self._totals
        return sums / np.where(counts > 0, counts, np.nan) if counts.any() else None

    def rounds_per_s(self) -> float | None:
        """The median member's."""
        rates = [rounds / seconds for rounds, seconds in self._paces.values() if seconds > 0]
        return float(np.median(rates)) if rates else None

    def waited_for(self, member: NodeId) -> dict[str, float]:
        """The share of the run's time, by peer."""
        span_s = max((seconds for _, seconds in self._paces.values()), default=0)
        totals: dict[NodeId, float] = defaultdict(float)
        for waited in self._waits.get(member, ()):
            for peer, seconds in waited.seconds.items():
                totals[peer] += seconds
        return {str(k): round(min(each / span_s, 1.0), 3) for k, each in totals.items() if span_s > 0}

    def culprits(self) -> list[NodeId]:
        """Those that held the others up for a good part of the waiting. Each moment is judged by itself."""
        # Some members end before they log the last second, and would seem not to have waited in it.
        whole = (each for waits in self._waits.values() for each in waits[:-1] or waits)
        middles = sorted((each.first_round + each.round) // 2 for each in whole)
        moments = middles[:: len(middles) // MOMENTS + 1]
        named = Counter(member for round_ in moments for member in holding_up(self._waits_in(round_)))
        return sorted(member for member, times in named.most_common(MOST_NAMED) if times >= 0.2 * len(moments))

    def _waits_in(self, round_: int) -> Waits:
        return {
            member: {peer: seconds / each.span_s for peer, seconds in each.seconds.items()}
            for member, waits in self._waits.items()
            for each in waits
            if each.first_round <= round_ <= each.round
        }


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
    staying = 1 - passing.sum(axis=1)
    waiters, awaited = passing.nonzero()
    along = passing[waiters, awaited]
    for _ in range(4 * len(place)):
        blame = np.bincount(awaited, blame[waiters] * along, len(place)) + blame * staying
    named = blame >= 0.6 * blame.max()
    is_clear = named.sum() <= min(MOST_NAMED, max(len(place) - 1, 2)) and blame[named].sum() >= 0.45 * blame.sum()
    return [member for member, at in place.items() if named[at]] if is_clear else []


def describe_holdup(waits: Waits, members: list[NodeId] | None = None) -> str | None:
    """By default, of those at which these waits end."""
    if not (members := holding_up(waits) if members is None else members):
        return None
    names = list(map(label, members))
    if len(members) == 2 and all(waits.get(a, {}).get(b, 0) > NOTABLE_SHARE for a, b in (members, members[::-1])):
        who = f"{', '.join(names)} or the link between them holds"  # without a common clock, these look alike
    else:
        who = listed(names) + (" holds" if len(names) == 1 else " hold")
    totals = {k: sum(row.values()) for k, row in waits.items()}
    share = np.mean([total for k, total in totals.items() if k not in members] or list(totals.values()))
    return f"{who} the others up: they wait {min(share, 1):.0%} of the time"
