"""Chooses the graph of a permanent deployment, whose nodes have hosts, and ids that may have gaps.

A node fills its gaps from its neighbours' readings, so by default it is linked to as many near nodes as are of use.
"""

from copy import deepcopy

from lmsnet.experiment.definition import Experiment
from lmsnet.experiment.tables import Network
from lmsnet_deploy.deployment_state import DefaultGraph
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_node import limits
from lmsnet_node.errors import require
from lmsnet_node.forecasting.closeness import CHOSEN_NEIGHBOURS
from lmsnet_node.graph import NodeId
from lmsnet_node.settings import Plan

ALL_TO_ALL = CHOSEN_NEIGHBOURS + 1  # up to so many nodes, the nearest are all the others

Position = list[float]


def with_graph(experiment: Experiment, hosts: Hosts, ids: list[NodeId], default: DefaultGraph) -> Experiment:
    """Return the experiment with a [network] for these nodes, in which the node `ids[k]` has the number k."""
    network = experiment.tables().network
    changed = without_positions(experiment).set("network.nodes", len(ids))
    if network.topology == "nearest" and network.positions is not None:
        return changed.set("network.positions", _given_positions(experiment, hosts, ids))
    if _is_given(network) or default == "ring":
        return changed
    if len(ids) <= ALL_TO_ALL:
        return changed.set("network.topology", "complete")

    if network.positions is None:
        positions = _positions_in_a_row(hosts, ids)
    else:
        positions = _given_positions(experiment, hosts, ids)
    changed = changed.set("network.topology", "nearest").set("network.neighbours", CHOSEN_NEIGHBOURS)
    return changed.set("network.positions", positions)


def without_positions(experiment: Experiment) -> Experiment:
    """Return a copy with no `network.positions`, which may name hosts and so mean nothing without the hosts file."""
    changed = deepcopy(experiment)
    changed.raw.get("network", {}).pop("positions", None)
    return changed


def remarks_on_graph(network: Network, plan: Plan, default: DefaultGraph) -> list[str]:
    """Return what the user should know of the plan's graph. `network` is the table as the user gave it."""
    if not plan.follows_graph:
        return []
    remarks = []
    count = len(plan.layout.nodes)
    if not _is_given(network):
        if default == "ring" and count > 3:  # a ring of three links all to all
            remarks.append(
                f"this deployment keeps its ring; to link each node to its {CHOSEN_NEIGHBOURS} nearest, add "
                f"--set topology=nearest --set neighbours={CHOSEN_NEIGHBOURS} --set positions=FILE.csv, "
                "or for a few nodes --set topology=complete"
            )
        if default == "nearest" and count > ALL_TO_ALL and network.positions is None:
            remarks.append(
                f"each node is linked to the {CHOSEN_NEIGHBOURS} nearest in the order of the hosts file; "
                "to go by position, add --set positions=FILE.csv, with the columns host, lat and lon"
            )
    crowded = [node for node, neighbours in plan.layout.graph.items() if len(neighbours) > limits.MODELLED_NEIGHBOURS]
    if crowded and plan.model.live:
        remarks.append(
            f"a node uses the readings of at most {limits.MODELLED_NEIGHBOURS} neighbours, and these nodes have more: "
            f"{', '.join(map(str, crowded))}; to choose theirs, set network.edges"
        )
    return remarks


def _is_given(network: Network) -> bool:
    """Return whether the user has chosen a graph."""
    return network.topology is not None or network.edges is not None


def _host_by_node(hosts: Hosts, ids: list[NodeId]) -> dict[NodeId, Host]:
    """Return each node's host, in the order of the hosts file."""
    return {node: host for host, share in zip(hosts.host, hosts.place(ids), strict=True) for node in share}


def _positions_in_a_row(hosts: Hosts, ids: list[NodeId]) -> list[Position]:
    """Return a position for each of the ids, as if the nodes stood in a row in the order of the hosts file."""
    row = list(_host_by_node(hosts, ids))
    return [[row.index(node), 0] for node in ids]


def _given_positions(experiment: Experiment, hosts: Hosts, ids: list[NodeId]) -> list[Position]:
    """Return the position of each of the ids, which `network.positions` has under the id or a name of its host."""
    by_name = _positions_by_name(experiment)
    numbers = [str(number) for number in range(len(ids))]
    if experiment.tables().network.topology and by_name.keys() == set(numbers):
        return [by_name[number] for number in numbers]  # like the topology, they are laid over the ids in their order

    host_by_node = _host_by_node(hosts, ids)
    positions = []
    for node in ids:
        host = host_by_node[node]
        names = [name for name in (str(node), *host.names) if name in by_name]
        require(names, f"network.positions lacks node {node}, on {host.ssh}; add it under that id or that host's name")
        positions.append(by_name[names[0]])
    return positions


def _positions_by_name(experiment: Experiment) -> dict[str, Position]:
    """Return `network.positions` as a table. The entries of a list are named by their numbers, from 0."""
    given = experiment.tables().network.positions or {}
    if isinstance(given, str):
        from lmsnet.data.files import read_positions

        return read_positions(experiment.folder / given)
    if isinstance(given, list):
        given = {str(number): position for number, position in enumerate(given)}
    for name, position in given.items():
        require(len(position) == 2, f"network.positions has {position} for {name!r}; write it as [x, y]")
    return given
