"""The plan of one member that is started by hand, from its options and perhaps an experiment file.

With options alone this loads no workstation library, which keeps a sensor small.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lmsnet.experiment.methods import resolve_method
from lmsnet.experiment.resolver import Resolver, faults_of, paced
from lmsnet.experiment.tables import Tables
from lmsnet.sensor.options import LIVE, NodeOptions
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.graph import COORDINATOR, label
from lmsnet_node.plugins.loading import require_known_options
from lmsnet_node.protocols.base import Reach
from lmsnet_node.settings import Data, Layout, Method, Model, Plan, Run, Signal
from lmsnet_node.settings.run import DEFAULT_ROUNDS, IDLE_TIMEOUT_S

if TYPE_CHECKING:
    from lmsnet.data.recording import Recording
    from lmsnet.experiment.definition import Experiment

LOG_LIMIT_MB = 64.0


@dataclass
class Setup:
    plan: Plan
    data: Data | None
    recording: "Recording | None"
    sensor: int  # this node's place in the recording
    code: Path
    remarks: list[str]
    output_limit_mb: float | None  # which only the user sets, while the logs have a default


def set_up(typed: NodeOptions) -> Setup:
    tables, folder = _tables(typed)
    code = typed.experiment.code_folder if typed.experiment else folder
    data, recording = _read(typed, tables.data, folder)
    of_all = recording if recording and (len(recording.names) > 1 or not typed.data) else None
    if of_all:
        require_range("--id, for these data,", typed.member, -1, len(of_all.names) - 1)
    sensor = max(typed.member, 0) if of_all else 0

    signal, remarks = None, []
    if recording:
        model, remarks = recording.model, list(recording.remarks)
    elif data:
        data.require_live()
        model = replace(data.model(), live=True)
    else:
        model = Model.of(signal := tables.signal or Signal())
    method = resolve_method(tables.method[0], code, None, bool(data), by_hand=True, live=model.live)
    layout = _layout(typed, tables, method, of_all, folder)
    if layout.whole:  # which tells more
        from lmsnet.experiment.topology import link_matrix

        matrix = link_matrix(tables.network, of_all.names if of_all else list(map(str, layout.nodes)))
        method = resolve_method(tables.method[0], code, len(layout.nodes), bool(data), True, matrix, model.live)

    run = _run(typed, tables, method, recording)
    if recording:
        from lmsnet.data.recording import describe_refusals, refusal_notes  # which loads pandas

        # All nodes must come to the same scaling, so each sees the faults of every sensor that it has the data of.
        sensors = {k: k for k in range(len(recording.names))} if of_all else {typed.member: sensor}
        recording = recording.with_faults(tables.fault, run, sensors).seen_by(method)
        if typed.member != COORDINATOR and (notes := refusal_notes(recording, sensor, recording.trained_steps(run))):
            remarks.append(f"not to be learnt: {describe_refusals(notes)}")
    follows_longest = bool(recording) and tables.run.rounds is None and not typed.is_endless
    follows_longest |= typed.member == COORDINATOR and (tables.run.rounds is None or typed.is_endless)
    resolver = Resolver(tables, code, run, layout, model, signal, recording, has_all_data=bool(of_all))
    plan, more = resolver.plan(method)
    require_known_options([method], code)
    remarks += more + resolver.check_faults([plan], has_all_methods=False)
    plan = replace(plan, follows_longest=follows_longest)
    return Setup(plan, data, recording, sensor, code, remarks, tables.run.log_limit_mb)


def _read(typed: NodeOptions, data: Data | None, folder: Path) -> tuple[Data | None, "Recording | None"]:
    require(data or not typed.data, "--data and --reader need --target COLUMN, the reading to predict")
    if data is None or typed.data == LIVE:
        return data, None
    require(data.files or typed.data, "--target needs --data FILE, --data - for standard input, or --reader COMMAND")
    from lmsnet.data.files import read_recording

    data = replace(data, files=str(Path(typed.data).absolute())) if typed.data else data
    return data, read_recording(data, folder)


def _tables(typed: NodeOptions) -> tuple[Tables, Path]:
    """With one method."""
    options = {table: {k: v for k, v in keys.items() if v is not None} for table, keys in typed.options.items()}
    if not (typed.experiment or typed.settings):
        require(not typed.method, "--method picks a method of a file; add --experiment, or use --protocol")
        signal = Signal(**options["signal"]) if options["signal"] else None
        data = Data(**options["data"]) if options["data"] else None
        return Tables(run=Run(**options["run"]), signal=signal, data=data, method=[Method(**options["method"])]), Path()

    from lmsnet.experiment.definition import Experiment

    experiment = typed.experiment or Experiment()
    experiment = experiment.only([typed.method or _default_method(experiment, options["method"].get("protocol"))])
    pairs = [(f"{table}.{key}", value) for table, keys in options.items() for key, value in keys.items()]
    for key, value in [*pairs, *typed.settings]:
        experiment = experiment.set(key, value)
    return experiment.tables(), experiment.folder


def _default_method(experiment: "Experiment", protocol: str | None) -> str:
    """The first with this protocol, or else the first that co-operates, or else the first."""
    methods = list(zip(experiment.method_names(), experiment.tables().method, strict=True))
    matching = [name for name, method in methods if method.protocol_name == protocol]
    sharing = [name for name, method in methods if method.co_operates]
    return (matching or sharing or [methods[0][0]])[0]


def _layout(typed: NodeOptions, tables: Tables, method: Method, recording: "Recording | None", folder: Path) -> Layout:
    """The experiment's network if it has one, else this member and its peers."""
    member, listed = typed.member, sorted(typed.peers.keys() - {COORDINATOR})
    protocol = method.protocol_class
    needs_graph = protocol.needs_whole_graph or method.rule_class.needs_whole_graph
    # Live sensors cannot be counted from files, so a topology alone does not make a graph.
    has_graph = tables.network.given().keys() - ({"topology"} if typed.data == LIVE else set())
    if not (has_graph or (typed.experiment and (needs_graph or not (listed or typed.data == LIVE)))):
        wish = method.protocol if protocol.needs_whole_graph else method.rule_name
        require(not needs_graph, f"{wish} needs the whole graph; describe it in a file, and pass --experiment")
        is_needless = not method.co_operates or method.is_async or (method.has_coordinator and member != COORDINATOR)
        require(listed or is_needless, "--peers is missing; list the neighbours' ids, as in --peers 2,4")
        if member == COORDINATOR:
            return Layout(listed, [], whole=False)
        return Layout.around(member, listed)

    from lmsnet.experiment.resolved import node_names
    from lmsnet.experiment.topology import build_layout, find_places

    names = node_names(tables, recording.names if recording else None)
    places = find_places(tables.network, names, tables.run.seed, folder, bool(recording))
    layout = build_layout(tables.network, names, tables.run.seed, places)
    for node in (member, *listed):
        require(node < len(names), f"the experiment has the nodes 0 to {len(names) - 1}, and no node {node}")
    is_all = protocol.reach is Reach.RING or member == COORDINATOR
    needed = [k for k in layout.nodes if k != member] if is_all else layout.graph[member]
    if listed and method.co_operates and not set(needed) <= set(listed):
        raise BadInput(
            f"in the experiment, {label(member)} is linked to {needed}, but --peers lists {listed}; list them all"
        )
    return layout


def _run(typed: NodeOptions, tables: Tables, method: Method, recording: "Recording | None") -> Run:
    run, rounds = tables.run, tables.run.rounds
    if typed.is_endless:
        rounds = None
    elif recording:
        rounds = rounds or recording.rounds(run.samples_per_round)
    elif typed.experiment and not tables.data:
        rounds = rounds or DEFAULT_ROUNDS
    # An endless node needs a timetable, or it would fill a core and race ahead whenever it is alone.
    would_race = typed.member != COORDINATOR and (typed.data == LIVE or rounds is None)
    has_timed_fault = any(fault.plays_out_in_seconds for fault in faults_of(method, tables.fault))
    is_on_lan = not all(address.is_loopback for address in typed.peers.values())
    run = replace(run, rounds=rounds, log_limit_mb=run.log_limit_mb or (LOG_LIMIT_MB if rounds is None else None))
    if typed.data == LIVE and method.is_async and rounds is None and run.rate_hz is None and not has_timed_fault:
        return replace(run, timeout_s=run.timeout_s or IDLE_TIMEOUT_S)  # it has a round for each reading
    return paced(run, would_race or has_timed_fault, is_on_lan)
