"""What a user gives a member that no launcher starts, on the command line or as keywords."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any

from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.protocols import COORDINATED
from lmsnet_node.runtime.addresses import Address
from lmsnet_node.settings.data import WIDE_COLUMN

if TYPE_CHECKING:
    from lmsnet.experiment.definition import Experiment

LARGEST_ID = 59_000  # so that the default port exists
LIVE = "-"
EMBEDDED_START_TIMEOUT_S = 2.0  # its program waits for the first answer


@dataclass
class NodeOptions:
    """`options` holds the keys of each table that have an option of their own, and `settings` any others."""

    member: NodeId
    peers: dict[NodeId, Address]
    options: dict[str, dict[str, Any]]
    experiment: "Experiment | None" = None
    method: str | None = None
    settings: list[tuple[str, Any]] = field(default_factory=list)
    data: str | None = None  # a file, or LIVE
    is_endless: bool = False  # whatever the experiment says


def address_of(peer: Any, place: str | int | None) -> Address:
    """`place` is HOST[:PORT], a port on this machine, or None for its default there."""
    require(isinstance(peer, Integral), f"a peer's id is {peer!r}; it must be a whole number")
    require_range("a peer's id", peer, 0, LARGEST_ID)
    return Address.parse(f":{place}" if isinstance(place, Integral) else str(place or ""), peer)


def parse_peers(given: Mapping[int, Any] | Iterable[int] | str | None, own: NodeId | None) -> dict[NodeId, Address]:
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(given, str):
        pairs = map(_peer_entry, given.replace(",", " ").split())
    else:
        pairs = given.items() if isinstance(given, Mapping) else ((peer, None) for peer in given or ())
    peers: dict[NodeId, Address] = {}
    for peer, place in pairs:
        address = address_of(peer, place)
        require(peer != own, f"--peers lists this node's own id, {own}; list only the others")
        require(peer not in peers, f"--peers lists node {peer} twice; list it once")
        peers[int(peer)] = address
    return peers


def _peer_entry(entry: str) -> tuple[int, str]:
    name, _, address = entry.partition("=")
    require(name.isdecimal(), f"--peers holds {entry!r}; write ID or ID=HOST[:PORT], as in --peers 2,4=pi4.local")
    require_range("an id in --peers", int(name), 0, LARGEST_ID)
    return int(name), address


def parse_lags(texts: Iterable[str]) -> dict[str, list[int]]:
    by_column = {}
    for text in texts:
        column, _, lags = text.rpartition("=")
        if not column or not all(lag.strip().isdecimal() for lag in lags.split(",")):
            raise BadInput(f"--input is {text!r}; write COLUMN=LAG,..., as in --input temp=1,2")
        by_column[column] = [int(lag) for lag in lags.split(",")]
    return by_column


def with_coordinator(peers: dict[NodeId, Address], coordinator: str | None, protocol: Any) -> Any:
    """Adds any coordinator to the peers, and returns the protocol."""
    if not coordinator:
        return protocol
    require(protocol in (None, COORDINATED), f"--coordinator goes with --protocol {COORDINATED}, not {protocol}")
    peers[COORDINATOR] = Address.parse(coordinator, COORDINATOR)
    return COORDINATED


def keyword_options(member: Any, peers: Any, keywords: dict[str, Any]) -> NodeOptions:
    """Those of a `Node`, which is live unless it is given a file, taps or a signal."""
    from lmsnet.experiment.definition import Experiment

    require(isinstance(member, Integral), f"id is {member!r}; it must be a whole number")
    require_range("id", member, 0, LARGEST_ID)
    addresses, keys = parse_peers(peers, member), {k: value for k, value in keywords.items() if value is not None}
    protocol = with_coordinator(addresses, keys.pop("coordinator", None), keys.pop("protocol", None))
    source, method, data = keys.pop("experiment", None), keys.pop("method", None), keys.pop("data", None)
    experiment = source if source is None or isinstance(source, Experiment) else Experiment.load(source)
    keys |= keys.pop("set", {})
    if lags := keys.pop("input", None):
        keys["inputs"] = lags if isinstance(lags, Mapping) else parse_lags([lags] if isinstance(lags, str) else lags)
    tables = experiment.raw if experiment else {}
    if "target" not in keys and "data" not in tables and (data or not ("taps" in keys or "signal" in tables)):
        keys["target"] = WIDE_COLUMN
    if data is None and ("target" in keys or "data" in tables):
        data = LIVE
    if "start_timeout_s" not in tables.get("run", {}):
        keys = {"start_timeout_s": EMBEDDED_START_TIMEOUT_S} | keys
    is_endless = keys.get("rounds") == 0
    settings = [(key, value) for key, value in keys.items() if not (key == "rounds" and is_endless)]
    options = {"method": {"protocol": protocol}}
    return NodeOptions(int(member), addresses, options, experiment, method, settings, data and str(data), is_endless)
