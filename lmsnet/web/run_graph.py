"""Where a run's members are drawn, and the state of the links that its protocol uses."""

import numpy as np

from lmsnet.results.places import laid_out, places_of
from lmsnet.results.timing import holding_up
from lmsnet.store.folder import Entry
from lmsnet.web.picture import BARRED, CUT, DOWN, LIVE, SLOW, Link, link
from lmsnet_deploy.overview import NetworkStatus
from lmsnet_node.faults.kinds import Delay
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.protocols.base import Reach

GONE = ("killed", "paused", "crashed", "diverged", "refused")


def member_places(entry: Entry, round_: int) -> dict[NodeId, tuple[float, float]]:
    """Within the square from -1 to 1."""
    plan, nodes = entry.plan, entry.plan.layout.nodes
    goes_round = plan.reach in (Reach.RING, Reach.COORDINATOR) and not plan.layout.motion
    places = laid_out({k: [] for k in nodes}) if goes_round else places_of(entry, round_)
    places = 2 * places - 1 if plan.layout.motion else fitted(places)
    middle = {COORDINATOR: (0.0, 0.0 if len(nodes) > 1 else 1.0)} if plan.method.has_coordinator else {}
    return {k: (x, y) for k, (x, y) in zip(nodes, places.tolist(), strict=True)} | middle


def fitted(places: np.ndarray) -> np.ndarray:
    centred = places - (places.max(axis=0) + places.min(axis=0)) / 2
    return centred / (abs(centred).max() or 1)


def link_states(entry: Entry, overview: NetworkStatus, reached: int) -> dict[Link, str]:
    plan, members = entry.plan, {member["id"]: member for member in overview.members}
    links = {link(k, sender) for k in plan.members for sender in plan.senders(k) if sender != k}
    if motion := plan.layout.motion:
        where = places_of(entry, reached)
        links = {(a, b) for a, b in links if a < 0 or np.linalg.norm(where[a] - where[b]) <= motion.radius}
    cuts, waits = set(overview.cut_links(plan)), overview.waits
    delays, culprits = [fault for fault in plan.faults_of(Delay) if fault.is_active(reached)], holding_up(waits)

    def state(a: NodeId, b: NodeId) -> str:
        ways = (a, b), (b, a)
        if (a, b) in cuts:
            return CUT
        if any(k not in members or members[k]["state"] in GONE for k in (a, b)):
            return DOWN
        if any(k in members[j]["barred"] for j, k in ways):
            return BARRED
        if any(fault.covers(*way) for fault in delays for way in ways) or any(
            k in culprits and k in waits.get(j, ()) for j, k in ways
        ):
            return SLOW
        is_deaf = (
            members[j]["state"] == "running" and members[j]["round"] and k not in members[j]["neighbours"]
            for j, k in ways
        )
        return DOWN if plan.follows_graph and members[a]["state"] == members[b]["state"] and any(is_deaf) else LIVE

    return {pair: state(*pair) for pair in sorted(links | cuts)}
