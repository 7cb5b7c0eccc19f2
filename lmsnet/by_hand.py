"""The plan of one member that is started by hand, from its options and perhaps an experiment file.

With options alone this loads no workstation library, which keeps a sensor small.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmsnet.experiment import soundness
from lmsnet.experiment.tables import Tables
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.graph import COORDINATOR, NodeId, label
from lmsnet_node.runtime.addresses import Address
from lmsnet_node.settings import Data, Layout, Method, Model, Plan, Run, Signal
from lmsnet_node.settings.fault import SENSOR_FAULTS
from lmsnet_node.settings.method import RINGS
from lmsnet_node.settings.run import DEFAULT_RATE_HZ, DEFAULT_ROUNDS, LAN_TIMEOUT_S

if TYPE_CHECKING:
    from lmsnet.data.recording import Recording
    from lmsnet.experiment.definition import Experiment

LOG_LIMIT_MB = 64.0
LARGEST_ID = 59_000  # so that the default port exists


def parse_peers(text: str | None, own: NodeId) -> dict[NodeId, Address]:
    peers: dict[NodeId, Address] = {}
    for entry in (text or "").replace(",", " ").split():
        name, _, address = entry.partition("=")
        require(name.isdecimal(), f"--peers holds {entry!r}; write ID or ID=HOST[:PORT], as in --peers 2,4=pi4.local")
        require_range("an id in --peers", peer := int(name), 0, LARGEST_ID)
        require(peer != own, f"--peers lists this node's own id, {own}; list only the others")
        require(peer not in peers, f"--peers lists node {peer} twice; list it once")
        peers[peer] = Address.parse(address, peer)
    return peers


@dataclass
class Wishes:
    """What was typed. `options` holds the keys of each table that have an option of their own."""

    member: NodeId
    peers: dict[NodeId, Address]
    options: dict[str, dict[str, Any]]
    experiment: "Experiment | None" = None
    method: str | None = None
    settings: list[str] = field(default_factory=list)
    data: str | None = None  # a file, or "-"


@dataclass
class Setup:
    plan: Plan
    data: Data | None
    recording: "Recording | None"
    sensor: int  # this node's place in the recording
    code: Path
    remarks: list[str]


def set_up(wishes: Wishes) -> Setup:
    tables, folder = _tables(wishes)
    is_live, data = wishes.data == "-", tables.data
    require(data or not wishes.data, "--data needs --target COLUMN, the reading to predict")
    recording = None
    if data and not is_live:
        require(data.files or wishes.data, "--target needs --data FILE, or --data - for standard input")
        from lmsnet.data.reading import read_recording

        data = replace(data, files=str(Path(wishes.data).absolute())) if wishes.data else data
        recording = read_recording(data, folder)
    has_all_sensors = bool(recording and (len(recording.names) > 1 or not wishes.data))
    if recording and has_all_sensors:
        require_range("--id, for these data,", wishes.member, -1, len(recording.names) - 1)

    signal = None if data else tables.signal or Signal()
    model = recording.model if recording else replace(data.model(), live=True) if data else Model.of(signal or Signal())
    method = tables.method[0].resolved(model.taps, bool(data))
    layout = _layout(wishes, tables, method, recording if has_all_sensors else None, folder)
    remarks = list(recording.remarks if recording else ())
    if data and data.time and is_live:
        remarks.append("live lines are taken as they come, not by their time; send NA for a step with no reading")
    if data and data.standardize and method.filter != "moment-rls":
        if recording and has_all_sensors:
            model = recording.standardized()
        else:
            remarks.append(f"{method.filter} runs on raw units here, since a common scaling needs all sensors' data")
    if signal:
        signal.check_nodes(max(layout.nodes) + 1, exactly=layout.whole)

    rounds = -(-recording.steps // tables.run.samples_per_round) if recording else None
    follows_longest = tables.run.rounds is None and (bool(recording) or wishes.member == COORDINATOR)
    run = _run(wishes, tables.run, rounds or (DEFAULT_ROUNDS if wishes.experiment and signal else None), is_live)
    faults = [fault for fault in tables.fault if fault.applies_to(method.protocol)]
    if any(fault.plays_out_in_seconds for fault in faults) and run.rate_hz is None:
        run = replace(run, rate_hz=DEFAULT_RATE_HZ)
    sensor = max(wishes.member, 0) if has_all_sensors else 0
    for fault in faults:
        if recording and fault.kind in SENSOR_FAULTS and fault.target == wishes.member:
            recording = recording.with_fault(fault, run, sensor)
    plan, more = soundness.completed(Plan(method, run, layout, model, signal, faults, follows_longest), folder)
    return Setup(plan, data, recording, sensor, folder, remarks + more)


def _tables(wishes: Wishes) -> tuple[Tables, Path]:
    """With one method."""
    options = {table: {k: v for k, v in keys.items() if v is not None} for table, keys in wishes.options.items()}
    if not (wishes.experiment or wishes.settings):
        require(not wishes.method, "--method picks a method of a file; add --experiment, or use --protocol")
        signal = Signal(**options["signal"]) if options["signal"] else None
        data = Data(**options["data"]) if options["data"] else None
        return Tables(run=Run(**options["run"]), signal=signal, data=data, method=[Method(**options["method"])]), Path()

    from lmsnet.experiment.definition import Experiment, parse_setting

    experiment = wishes.experiment or Experiment()
    protocol, names = options["method"].get("protocol"), experiment.method_names()
    protocols = dict(zip(names, (method.protocol_name for method in experiment.tables().method), strict=True))
    fitting = sorted(names, key=lambda name: (protocols[name] != protocol, protocols[name] == "alone"))
    experiment = experiment.only([wishes.method or fitting[0]])
    pairs = [(f"{table}.{key}", value) for table, keys in options.items() for key, value in keys.items()]
    for key, value in [*pairs, *map(parse_setting, wishes.settings)]:
        experiment = experiment.set(key, value)
    return experiment.tables(), experiment.folder


def _layout(wishes: Wishes, tables: Tables, method: Method, recording: "Recording | None", folder: Path) -> Layout:
    """The experiment's network if it has one, else this member and its peers."""
    member, listed = wishes.member, sorted(wishes.peers.keys() - {COORDINATOR})
    needs_graph = method.protocol == "dlms-bridge" or method.weights == "max-degree"
    # Live sensors cannot be counted from files, so a topology alone does not make a graph.
    has_graph = tables.network.given().keys() - ({"topology"} if wishes.data == "-" else set())
    if not (has_graph or (wishes.experiment and (needs_graph or not listed))):
        wish = "dlms-bridge" if method.protocol == "dlms-bridge" else "max-degree"
        require(not needs_graph, f"{wish} needs the whole graph; describe it in a file, and pass --experiment")
        is_needless = method.protocol == "alone" or (method.protocol == "center" and member != COORDINATOR)
        require(listed or is_needless, "--peers is missing; list the neighbours' ids, as in --peers 2,4")
        if member == COORDINATOR:
            return Layout(listed, [], whole=False)
        return Layout(sorted([member, *listed]), [[member, peer] for peer in listed], whole=False)

    from lmsnet.experiment.study import node_names
    from lmsnet.experiment.topology import build_layout, find_places

    names = node_names(tables, recording.names if recording else None)
    places = find_places(tables.network, names, tables.run.seed, folder, bool(recording))
    layout = build_layout(tables.network, names, tables.run.seed, places)
    for node in (member, *listed):
        require(node < len(names), f"the experiment has the nodes 0 to {len(names) - 1}, and no node {node}")
    is_all = method.protocol in RINGS or member == COORDINATOR
    needed = [k for k in layout.nodes if k != member] if is_all else layout.graph[member]
    if listed and method.protocol != "alone" and not set(needed) <= set(listed):
        raise BadInput(
            f"in the experiment, {label(member)} is linked to {needed}, but --peers lists {listed}; list them all"
        )
    return layout


def _run(wishes: Wishes, run: Run, default_rounds: int | None, is_live: bool) -> Run:
    rounds = run.rounds or default_rounds
    # An endless node needs a timetable, or it would fill a core and race ahead whenever it is alone.
    is_timed = run.rate_hz is None and wishes.member != COORDINATOR and (is_live or rounds is None)
    is_on_lan = not all(address.is_loopback for address in wishes.peers.values())
    return replace(
        run,
        rounds=rounds,
        rate_hz=DEFAULT_RATE_HZ if is_timed else run.rate_hz,
        timeout_s=run.timeout_s or (LAN_TIMEOUT_S if is_on_lan else 1.0),
        log_limit_mb=run.log_limit_mb or (LOG_LIMIT_MB if rounds is None else None),
    )
