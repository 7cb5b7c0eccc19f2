"""When a run's rounds were done, and who held them up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from lmsnet.basics.text import listed
from lmsnet.results.error_sums import WEIGHTS, RoundBins, plotted_width, point_count
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId, label
from lmsnet_node.member.events import Waited
from lmsnet_node.settings import Plan

Waits = Mapping[NodeId, Mapping[NodeId, float]]  # the share of its time that each member waits for each peer

NOTABLE_SHARE = 0.1  # of the time; less waiting is not mentioned
MOST_NAMED = 3
MOMENTS = 40  # of a run, at which the waits are traced
SHARE_OF_MOMENTS = 0.2  # at which a member must be to blame, to be named for the whole run
SHARE_OF_WORST = 0.6  # a member is named if it has this much of the blame of the worst one
SHARE_OF_ALL_BLAME = 0.45  # that the named members must have together


class Pace:
    """The rounds that one member did after its first one, and the seconds that they took by its own clock."""

    def __init__(self) -> None:
        self.rounds = 0
        self.seconds = 0.0
        self.began_s: float | None = None

    def add(self, times: Array) -> None:
        """Count further rounds, given the time at which each was done."""
        if not len(times):
            return
        if self.began_s is None:
            self.began_s = float(times[0])
            self.rounds -= 1  # the first round only starts the clock
        self.rounds += len(times)
        self.seconds = float(times[-1]) - self.began_s


def median_rounds_per_s(paces: Iterable[Pace]) -> float | None:
    rates = [pace.rounds / pace.seconds for pace in paces if pace.seconds > 0]
    return float(np.median(rates)) if rates else None


class Timing:
    """The times of a run's rounds, and its members' waits for each other.

    Clocks are never compared: each member's time counts from its own round 0.
    """

    def __init__(self, plan: Plan) -> None:
        width = plotted_width(plan)
        self._times = RoundBins(width, np.zeros((2, point_count(plan, width))))
        self._origins: dict[NodeId, float] = {}  # the time of each member's round 0, or NaN if that is not known
        self._paces: dict[NodeId, Pace] = defaultdict(Pace)
        self._waits: dict[NodeId, list[Waited]] = defaultdict(list)

    def add_rounds(self, member: NodeId, rounds: Array, times: Array) -> None:
        """Add the times at which a member did some rounds. All of a member's times must be by one clock."""
        if member not in self._origins:
            self._origins[member] = times[0] if rounds[0] == 0 else np.nan
        elapsed = times - self._origins[member]
        is_known = np.isfinite(elapsed)
        rounds = rounds[is_known].astype(int)
        elapsed = elapsed[is_known]
        in_order = rounds.argsort()
        self._times.add(rounds[in_order], elapsed[in_order], np.ones(len(rounds)))
        self._paces[member].add(elapsed)

    def add_wait(self, member: NodeId, waited: Waited) -> None:
        self._waits[member].append(waited)

    def seconds(self) -> Array | None:
        """Return the time of each point of a figure, with NaN where it is not known. None if none is known."""
        return self._times.means() if self._times.totals[WEIGHTS].any() else None

    def rounds_per_s(self) -> float | None:
        """Return the median member's pace over all its rounds."""
        return median_rounds_per_s(self._paces.values())

    def waited_for(self, member: NodeId) -> dict[str, float]:
        """Return the share of the run's time that a member waited for each peer."""
        span_s = max((pace.seconds for pace in self._paces.values()), default=0)
        if span_s <= 0:
            return {}
        totals: dict[NodeId, float] = defaultdict(float)
        for waited in self._waits.get(member, ()):
            for peer, seconds in waited.seconds.items():
                totals[peer] += seconds
        return {str(peer): round(min(seconds / span_s, 1.0), 3) for peer, seconds in totals.items()}

    def culprits(self) -> list[NodeId]:
        """Return the members that held the others up for much of the waiting. Each moment is judged by itself."""
        middle_rounds: list[int] = []
        for waits in self._waits.values():
            # Some members end before they log the last second, and would seem not to have waited in it.
            but_last = waits[:-1] if len(waits) > 1 else waits
            middle_rounds += [(waited.first_round + waited.round) // 2 for waited in but_last]
        moments = sorted(middle_rounds)[:: len(middle_rounds) // MOMENTS + 1]
        named = Counter(member for round_ in moments for member in holding_up(self._waits_in(round_)))
        often = SHARE_OF_MOMENTS * len(moments)
        return sorted(member for member, times in named.most_common(MOST_NAMED) if times >= often)

    def _waits_in(self, round_: int) -> Waits:
        return {
            member: {peer: seconds / waited.span_s for peer, seconds in waited.seconds.items()}
            for member, waits in self._waits.items()
            for waited in waits
            if waited.first_round <= round_ <= waited.round
        }


def holding_up(waits: Waits) -> list[NodeId]:
    """Return the few members, if any, at which the waiting ends.

    Most wait for one that is itself waiting. So the blame is passed on along the waits, and gathers at a slow node,
    or at both ends of a slow link.
    """
    members = sorted({*waits, *(peer for by_peer in waits.values() for peer in by_peer)})
    index = {member: at for at, member in enumerate(members)}
    shares = np.zeros((len(members), len(members)))
    for member, by_peer in waits.items():
        shares[index[member], [index[peer] for peer in by_peer]] = list(by_peer.values())
    waiting = shares.sum(axis=1)
    if not waiting.any() or waiting.mean() < NOTABLE_SHARE:
        return []
    blame = _pass_blame_on(shares)
    is_named = blame >= SHARE_OF_WORST * blame.max()
    are_few = is_named.sum() <= min(MOST_NAMED, max(len(members) - 1, 2))
    if are_few and blame[is_named].sum() >= SHARE_OF_ALL_BLAME * blame.sum():
        return [member for member in members if is_named[index[member]]]
    return []


def _pass_blame_on(shares: Array) -> Array:
    """Return each member's blame, where shares[k, l] is the share of its time that k waits for l.

    Each starts with as much as it waits itself, and in every step passes a part on to those that it waits for.
    """
    count = len(shares)
    blame = shares.sum(axis=1)
    passing = shares / (2 * blame.max())  # half stays, or it would swing to and fro on a link
    staying = 1 - passing.sum(axis=1)
    waiters, awaited = passing.nonzero()
    along_links = passing[waiters, awaited]
    for _ in range(4 * count):
        received = np.bincount(awaited, weights=blame[waiters] * along_links, minlength=count)
        blame = received + blame * staying
    return blame


def describe_holdup(waits: Waits, members: list[NodeId] | None = None) -> str | None:
    """Return a sentence on the members that hold the others up. By default they are those at which the waits end."""
    if members is None:
        members = holding_up(waits)
    if not members:
        return None
    names = [label(member) for member in members]
    if len(members) == 1:
        who = f"{names[0]} holds"
    elif len(members) == 2 and _wait_for_each_other(waits, members[0], members[1]):
        who = f"{', '.join(names)} or the link between them holds"  # without a common clock, these look alike
    else:
        who = f"{listed(names)} hold"
    totals = {member: sum(by_peer.values()) for member, by_peer in waits.items()}
    of_others = [total for member, total in totals.items() if member not in members]
    share = np.mean(of_others or list(totals.values()))
    return f"{who} the others up: they wait {min(share, 1):.0%} of the time"


def _wait_for_each_other(waits: Waits, one: NodeId, other: NodeId) -> bool:
    return min(waits.get(one, {}).get(other, 0), waits.get(other, {}).get(one, 0)) > NOTABLE_SHARE
