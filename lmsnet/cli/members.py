"""`node start` and `coordinator start`: one member, by hand, with no launcher."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from lmsnet.cli import options
from lmsnet.cli.console import print_json, say
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.filters import FILTERS
from lmsnet_node.protocols import COORDINATED, DEFAULT, PROTOCOLS

if TYPE_CHECKING:
    from lmsnet.experiment.definition import Experiment
    from lmsnet.workflows.by_hand import NodeOptions
    from lmsnet_node.runtime.addresses import Address

peers_option = option("--peers", metavar="ID[=HOST[:PORT]],...", help="Default: this machine, port 5600 + id.")
of_plan = options.together(
    option("--filter", metavar="NAME", help=f"{', '.join(FILTERS)} or module:Class."),
    option("--weights", metavar="RULE", help="The combination rule."),
    option("--schedule", metavar="NAME", help="lockstep, or async, in which no node waits."),
    option("--mu", type=float, help="The step size."),
    option("--taps", type=int, help="Of the synthetic signal."),
    option("--rounds", type=int, help="0 is no limit. Default: the experiment's or data's length, else no limit."),
    option("--rate-hz", type=float, help="Rounds per second; 0 is flat out. Default: 200 if endless."),
    option("--experiment", metavar="FILE", help="Take settings and the graph from it."),
    options.method,
    options.settings,
    options.target,
    option("--time", metavar="COLUMN", help="The recording's time column. Default: row order."),
    option("--input", "inputs", multiple=True, metavar="COLUMN=LAG,...", help="Repeatable. Default: target=1,2,3."),
)
of_process = options.together(
    option("--listen", metavar="HOST:PORT", help="Default: loopback, or everywhere with --key."),
    option("--key", "key_file", type=options.PATH, metavar="FILE", help="From lmsnet keygen; needed off this machine."),
    option("--out", type=options.PATH, metavar="DIR", help="Each start adds a boot folder. Default: runs/node-ID."),
    options.flag("--resume", help="Load the last saved model."),
    options.as_json,
)


@click.command("start")
@option("--id", "node", type=int, required=True, help="This node's id.")
@peers_option
@option("--protocol", metavar="NAME", help=f"{', '.join(PROTOCOLS)} or module:Class. Default: {DEFAULT}.")
@option("--coordinator", metavar="HOST[:PORT]", help="For --protocol center. Default port: 5599.")
@option("--data", metavar="FILE", help="A recording, or - for live CSV lines on standard input.")
@of_plan
@options.flag("--predictions", help="Print each prediction and error as a JSON line.")
@of_process
def start_node(node: int, peers: str | None, protocol: str | None, coordinator: str | None, **typed: Any) -> None:
    """Start one sensor. Start its peers in any order."""
    from lmsnet.workflows.by_hand import LARGEST_ID, parse_peers
    from lmsnet_node.graph import COORDINATOR
    from lmsnet_node.runtime.addresses import Address

    require_range("--id", node, 0, LARGEST_ID)
    require(
        not (typed["predictions"] and typed["as_json"]), "--predictions and --json both need standard output; keep one"
    )
    addresses = parse_peers(peers, node)
    if coordinator:
        require(protocol in (None, COORDINATED), f"--coordinator goes with --protocol {COORDINATED}, not {protocol}")
        addresses[COORDINATOR], protocol = Address.parse(coordinator, COORDINATOR), COORDINATED
    _start(_node_options(node, addresses, protocol, typed), **typed)


@click.command("start")
@peers_option
@option("--data", metavar="FILE", help="Any one sensor's recording, or - if they are live.")
@of_plan
@of_process
def start_coordinator(peers: str | None, **typed: Any) -> None:
    """Start the fusion center. Its peers are the sensors, which run --protocol center."""
    from lmsnet.workflows.by_hand import parse_peers
    from lmsnet_node.graph import COORDINATOR

    _start(_node_options(COORDINATOR, parse_peers(peers, COORDINATOR), COORDINATED, typed), predictions=False, **typed)


def _load(name: str | None) -> "Experiment | None":
    if name is None:
        return None
    from lmsnet.experiment.definition import Experiment

    return Experiment.load(name)


def _node_options(
    member: int, peers: dict[int, "Address"], protocol: str | None, typed: dict[str, Any]
) -> "NodeOptions":
    """Takes the options that shape the plan out of `typed`, and sorts them into the tables of an experiment."""
    from lmsnet.workflows.by_hand import NodeOptions

    take = typed.pop
    rounds, time, lags = take("rounds"), take("time"), dict(map(_lags, take("inputs")))
    tables = {
        "method": {"protocol": protocol} | {key: take(key) for key in ("filter", "weights", "schedule", "mu")},
        "signal": {"taps": take("taps")},
        "run": {"rounds": rounds or None, "rate_hz": take("rate_hz")},
        "data": {"target": take("target"), "time": time.split(",") if time else None, "inputs": lags or None},
    }
    experiment, settings = _load(take("experiment")), list(take("settings"))
    return NodeOptions(
        member, peers, tables, experiment, take("method"), settings, take("data"), is_endless=rounds == 0
    )


def _lags(text: str) -> tuple[str, list[int]]:
    column, _, lags = text.rpartition("=")
    if not column or not all(lag.strip().isdecimal() for lag in lags.split(",")):
        raise BadInput(f"--input is {text!r}; write COLUMN=LAG,..., as in --input temp=1,2")
    return column, [int(lag) for lag in lags.split(",")]


def _start(
    typed_options: "NodeOptions",
    listen: str | None,
    key_file: Path | None,
    out: Path | None,
    resume: bool,
    as_json: bool,
    predictions: bool,
) -> None:
    from lmsnet.cli.monitor import Monitor
    from lmsnet.workflows.by_hand import set_up
    from lmsnet_coordinator.assembly import NetworkAssembly
    from lmsnet_node.graph import COORDINATOR, label
    from lmsnet_node.runtime import files
    from lmsnet_node.runtime.addresses import EVERYWHERE, LOOPBACK, Address, Wiring
    from lmsnet_node.runtime.keys import Key
    from lmsnet_node.runtime.process import EXIT_STATUS, run_node
    from lmsnet_node.sources.lines import Lines
    from lmsnet_node.sources.live import Live

    member, setup = typed_options.member, set_up(typed_options)
    plan, key = setup.plan, Key.read(key_file) if key_file else None
    peers = {peer: typed_options.peers.get(peer) or Address.parse("", peer) for peer in plan.peers(member)}
    wiring = Wiring(Address.parse(listen or "", member, EVERYWHERE if key else LOOPBACK), peers, key, by_hand=True)
    source: Any = setup.recording and setup.recording.source(setup.sensor, plan.run.samples_per_round)
    if setup.data and plan.model.live and member != COORDINATOR:
        source = Live(setup.data, bool(plan.method.guard), say)
        # A file object of its own: the reader would hold sys.stdin's lock while Python exits, which aborts.
        source.follow(os.fdopen(os.dup(0), "rb"), Lines(setup.data, say))
    for remark in setup.remarks:
        say(remark)

    folder = out or files.member_folder(Path("runs"), member)
    require(folder.is_dir() or not folder.exists(), f"--out is {folder}, which is a file; name a folder")
    monitor = Monitor(plan, member, wiring, source if isinstance(source, Live) else None, predictions)
    ending = monitor.judged(
        run_node(NetworkAssembly(plan, setup.code), member, wiring, folder, source, resume, monitor)
    )
    if ending.kind == "refused":
        raise BadInput(ending.reason)
    entry = monitor.entry(ending, folder, setup.recording.names[setup.sensor] if setup.recording else None)
    if ending.kind == "diverged":
        fix = f"lower --mu (now {plan.method.mu})" if plan.method.mu else "raise forgetting"
        if plan.method.co_operates and not plan.method.guard:
            fix = f"with the guard off, a neighbour may be to blame; if none is, {fix}"
        say(f"{label(member)} diverged in round {ending.round}: {ending.reason}; {fix}")
    elif ending.kind == "crashed":
        say(f"{label(member)} crashed in round {ending.round}:\n{ending.reason}")
    else:
        say(monitor.farewell(entry, folder))
    if as_json:
        print_json(entry)
    sys.exit(EXIT_STATUS[ending.kind])
