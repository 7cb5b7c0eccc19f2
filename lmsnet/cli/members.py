"""`node start` and `coordinator start`: one member, by hand, with no launcher."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from lmsnet.cli import options
from lmsnet.cli.console import print_json, say
from lmsnet_node.errors import BadInput, require, require_range

if TYPE_CHECKING:
    from lmsnet.by_hand import Wishes
    from lmsnet.experiment.definition import Experiment

Peers = Annotated[str | None, Option(metavar="ID[=HOST[:PORT]],...", help="Default: this machine, port 5600 + id.")]
Listen = Annotated[str | None, Option(metavar="HOST:PORT", help="Default: loopback, or everywhere with --key.")]
Filter = Annotated[
    str | None, Option("--filter", metavar="NAME", help="lms, nlms, huber, rls, cg, moment-rls or module:Class.")
]
Weights = Annotated[str | None, Option(metavar="RULE", help="The combination rule.")]
Mu = Annotated[float | None, Option(help="The step size.")]
Taps = Annotated[int | None, Option(help="Of the synthetic signal.")]
Rounds = Annotated[int | None, Option(help="0 is no limit. Default: the experiment's or data's length, else no limit.")]
RateHz = Annotated[float | None, Option(help="Rounds per second; 0 is flat out. Default: 200 if endless.")]
ExperimentFile = Annotated[
    str | None, Option("--experiment", metavar="FILE", help="Take settings and the graph from it.")
]
DataFile = Annotated[
    str | None, Option("--data", metavar="FILE", help="A recording, or - for live CSV lines on standard input.")
]
Time = Annotated[
    str | None, Option("--time", metavar="COLUMN", help="The recording's time column. Default: row order.")
]
Inputs = Annotated[
    list[str] | None, Option("--input", metavar="COLUMN=LAG,...", help="Repeatable. Default: the target's lags 1,2,3.")
]
KeyFile = Annotated[
    Path | None, Option("--key", metavar="FILE", help="From lmsnet keygen; needed beyond this machine.")
]
Folder = Annotated[
    Path | None, Option("--out", metavar="DIR", help="Each start adds a boot folder. Default: runs/node-ID.")
]
Resume = Annotated[bool, Option("--resume", help="Load the last saved model.")]


def start_node(
    node: Annotated[int, Option("--id", help="This node's id.")],
    peers: Peers = None,
    listen: Listen = None,
    protocol: Annotated[
        str | None,
        Option(metavar="NAME", help="atc (default), cta, alone, incremental, convex, dlms, dlms-bridge or center."),
    ] = None,
    coordinator: Annotated[
        str | None, Option(metavar="HOST[:PORT]", help="For --protocol center. Default port: 5599.")
    ] = None,
    filter_: Filter = None,
    weights: Weights = None,
    mu: Mu = None,
    taps: Taps = None,
    rounds: Rounds = None,
    rate_hz: RateHz = None,
    experiment: ExperimentFile = None,
    method: options.Method = None,
    settings: options.Settings = None,
    data: DataFile = None,
    target: options.Target = None,
    time: Time = None,
    inputs: Inputs = None,
    predictions: Annotated[
        bool, Option("--predictions", help="Print each prediction and error as a JSON line.")
    ] = False,
    key: KeyFile = None,
    out: Folder = None,
    resume: Resume = False,
    as_json: options.AsJson = False,
) -> None:
    """Start one sensor. Start its peers in any order."""
    from lmsnet.by_hand import LARGEST_ID, Wishes, parse_peers
    from lmsnet_node.graph import COORDINATOR
    from lmsnet_node.runtime.addresses import Address

    require_range("--id", node, 0, LARGEST_ID)
    require(not (predictions and as_json), "--predictions and --json both need standard output; keep one")
    addresses = parse_peers(peers, node)
    if coordinator:
        require(protocol in (None, "center"), f"--coordinator goes with --protocol center, not {protocol}")
        addresses[COORDINATOR], protocol = Address.parse(coordinator, COORDINATOR), "center"
    keys = _keys(protocol, filter_, weights, mu, taps, rounds, rate_hz) | _data_keys(target, time, inputs)
    wishes = Wishes(node, addresses, keys, _load(experiment), method, settings or [], data, rounds == 0)
    _start(wishes, listen, key, out, resume, as_json, predictions)


def start_coordinator(
    peers: Peers = None,
    listen: Listen = None,
    filter_: Filter = None,
    weights: Weights = None,
    mu: Mu = None,
    taps: Taps = None,
    rounds: Rounds = None,
    rate_hz: RateHz = None,
    experiment: ExperimentFile = None,
    method: options.Method = None,
    settings: options.Settings = None,
    data: Annotated[
        str | None, Option("--data", metavar="FILE", help="Any one sensor's recording, or - if they are live.")
    ] = None,
    target: options.Target = None,
    time: Time = None,
    inputs: Inputs = None,
    key: KeyFile = None,
    out: Folder = None,
    resume: Resume = False,
    as_json: options.AsJson = False,
) -> None:
    """Start the fusion center. Its peers are the sensors, which run --protocol center."""
    from lmsnet.by_hand import Wishes, parse_peers
    from lmsnet_node.graph import COORDINATOR

    addresses = parse_peers(peers, COORDINATOR)
    keys = _keys("center", filter_, weights, mu, taps, rounds, rate_hz) | _data_keys(target, time, inputs)
    wishes = Wishes(COORDINATOR, addresses, keys, _load(experiment), method, settings or [], data, rounds == 0)
    _start(wishes, listen, key, out, resume, as_json, predictions=False)


def _load(name: str | None) -> "Experiment | None":
    if name is None:
        return None
    from lmsnet.experiment.definition import Experiment

    return Experiment.load(name)


def _keys(
    protocol: str | None,
    filter_: str | None,
    weights: str | None,
    mu: float | None,
    taps: int | None,
    rounds: int | None,
    rate_hz: float | None,
) -> dict[str, dict[str, Any]]:
    """Options, sorted into the tables of an experiment."""
    return {
        "method": {"protocol": protocol, "filter": filter_, "weights": weights, "mu": mu},
        "signal": {"taps": taps},
        "run": {"rounds": rounds or None, "rate_hz": rate_hz},
    }


def _data_keys(target: str | None, time: str | None, inputs: list[str] | None) -> dict[str, dict[str, Any]]:
    lags = dict(map(_lags, inputs)) if inputs else None
    return {"data": {"target": target, "time": time.split(",") if time else None, "inputs": lags}}


def _lags(text: str) -> tuple[str, list[int]]:
    column, _, lags = text.rpartition("=")
    if not column or not all(lag.strip().isdecimal() for lag in lags.split(",")):
        raise BadInput(f"--input is {text!r}; write COLUMN=LAG,..., as in --input temp=1,2")
    return column, [int(lag) for lag in lags.split(",")]


def _start(
    wishes: "Wishes",
    listen: str | None,
    key_file: Path | None,
    out: Path | None,
    resume: bool,
    as_json: bool,
    predictions: bool,
) -> None:
    from lmsnet.by_hand import set_up
    from lmsnet.cli.monitor import Monitor
    from lmsnet_coordinator.assembly import NetworkAssembly
    from lmsnet_node.graph import COORDINATOR, label
    from lmsnet_node.runtime import files
    from lmsnet_node.runtime.addresses import EVERYWHERE, LOOPBACK, Address, Wiring
    from lmsnet_node.runtime.keys import Key
    from lmsnet_node.runtime.process import EXIT_STATUS, live_once
    from lmsnet_node.sources.live import Live, Rows

    member, setup = wishes.member, set_up(wishes)
    plan, key = setup.plan, Key.read(key_file) if key_file else None
    peers = {peer: wishes.peers.get(peer) or Address.parse("", peer) for peer in plan.peers(member)}
    wiring = Wiring(Address.parse(listen or "", member, EVERYWHERE if key else LOOPBACK), peers, key, by_hand=True)
    source: Any = setup.recording and setup.recording.source(setup.sensor, plan.run.samples_per_round)
    if setup.data and plan.model.live and member != COORDINATOR:
        source = Live(setup.data, bool(plan.method.guard), say)
        # A file object of its own: the reader would hold sys.stdin's lock while Python exits, which aborts.
        source.follow(os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace"), Rows(setup.data, say))
    for remark in setup.remarks:
        say(remark)

    folder = out or files.member_folder(Path("runs"), member)
    require(folder.is_dir() or not folder.exists(), f"--out is {folder}, which is a file; name a folder")
    monitor = Monitor(plan, member, wiring, source if isinstance(source, Live) else None, predictions)
    ending = monitor.judged(
        live_once(NetworkAssembly(plan, setup.code), member, wiring, folder, source, resume, monitor)
    )
    if ending.kind == "refused":
        raise BadInput(ending.reason)
    entry = monitor.entry(ending, folder, setup.recording.names[setup.sensor] if setup.recording else None)
    if ending.kind == "diverged":
        fix = f"lower --mu (now {plan.method.mu})" if plan.method.mu else "raise forgetting"
        say(f"{label(member)} diverged in round {ending.round}: {ending.reason}; {fix}")
    elif ending.kind == "crashed":
        say(f"{label(member)} crashed in round {ending.round}:\n{ending.reason}")
    else:
        say(monitor.farewell(entry, folder))
    if as_json:
        print_json(entry)
    raise typer.Exit(EXIT_STATUS[ending.kind])
