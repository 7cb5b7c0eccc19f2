"""`node start` and `coordinator start`: one member, by hand, with no launcher."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from lmsnet.cli import options
from lmsnet.cli.terminal import messages_in_background, print_json, say, write_output
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.filters import FILTERS
from lmsnet_node.protocols import COORDINATED, DEFAULT, PROTOCOLS

if TYPE_CHECKING:
    from lmsnet.sensor.options import NodeOptions
    from lmsnet_node.runtime.addresses import Address
    from lmsnet_node.runtime.resuming import Resume

of_plan = options.together(
    option("--filter", metavar="NAME", help=f"{', '.join(FILTERS)} or module:Class."),
    option("--weights", metavar="RULE", help="The combination rule."),
    option("--schedule", metavar="NAME", help="lockstep, or async, in which no node waits. Default: async if live."),
    option("--mu", type=float, help="The step size."),
    option("--taps", type=int, help="Of the synthetic signal."),
    option("--rounds", type=int, help="0 is no limit. Default: the experiment's or data's length, else no limit."),
    option(
        "--rate-hz",
        type=float,
        help="Rounds per second; 0 is flat out. Default: one for each live reading, or 200 if endless.",
    ),
    options.once("--experiment", metavar="FILE", help="Take settings and the graph from it."),
    options.method,
    options.settings,
    options.target,
    options.time,
    options.inputs,
)
of_process = options.together(
    options.once("--listen", metavar="HOST:PORT", help="Default: loopback, or everywhere with --key."),
    options.key,
    option("--out", type=options.PATH, metavar="DIR", help="Each start adds a boot folder. Default: runs/node-ID."),
    options.flag("--resume", help="Load the last saved model. An endless live node does so by default."),
    options.flag("--fresh", help="Start anew, and keep the saved model in a folder beside this one."),
    option("--resume-if-it-fits", is_flag=True, hidden=True),  # for deployed nodes, which nobody watches
    options.as_json,
)


@click.command("start")
@option("--id", "node", type=int, required=True, help="This node's id.")
@options.peers
@option("--protocol", metavar="NAME", help=f"{', '.join(PROTOCOLS)} or module:Class. Default: {DEFAULT}.")
@options.once("--coordinator", metavar="HOST[:PORT]", help="For --protocol center. Default port: 5599.")
@options.once("--data", metavar="FILE", help="A recording, or - for live lines on standard input.")
@options.reader
@of_plan
@options.flag("--predictions", help="Print a JSON line for each time step, with a forecast and an anomaly flag.")
@options.once("--output", type=options.PATH, metavar="FILE", help="Append those lines to this file.")
@options.output_command
@of_process
def start_node(node: int, peers: str | None, protocol: str | None, coordinator: str | None, **typed: Any) -> None:
    """Start one sensor. Start its peers in any order."""
    from lmsnet.sensor.options import LARGEST_ID, LIVE, parse_peers, with_coordinator

    require_range("--id", node, 0, LARGEST_ID)
    require(
        not (typed["predictions"] and typed["as_json"]), "--predictions and --json both need standard output; keep one"
    )
    if typed["reader"]:
        require(typed["data"] in (None, LIVE), "--reader and --data both give the readings; keep one")
        typed["data"] = LIVE
    addresses = parse_peers(peers, node)
    _start(_node_options(node, addresses, with_coordinator(addresses, coordinator, protocol), typed), **typed)


@click.command("start")
@options.peers
@options.once("--data", metavar="FILE", help="Any one sensor's recording, or - if they are live.")
@of_plan
@of_process
def start_coordinator(peers: str | None, **typed: Any) -> None:
    """Start the fusion center. Its peers are the sensors, which run --protocol center."""
    from lmsnet.sensor.options import parse_peers
    from lmsnet_node.graph import COORDINATOR

    _start(_node_options(COORDINATOR, parse_peers(peers, COORDINATOR), COORDINATED, typed), predictions=False, **typed)


def _node_options(
    member: int, peers: dict[int, "Address"], protocol: str | None, typed: dict[str, Any]
) -> "NodeOptions":
    """Takes the options that shape the plan out of `typed`, and sorts them into the tables of an experiment."""
    from lmsnet.sensor.options import NodeOptions, parse_lags

    take = typed.pop
    rounds, time, lags = take("rounds"), take("time"), parse_lags(take("inputs"))
    tables = {
        "method": {"protocol": protocol} | {key: take(key) for key in ("filter", "weights", "schedule", "mu")},
        "signal": {"taps": take("taps")},
        "run": {"rounds": rounds or None, "rate_hz": take("rate_hz")},
        "data": {"target": take("target"), "time": time.split(",") if time else None, "inputs": lags or None},
    }
    found = NodeOptions(member, peers, tables, method=take("method"), data=take("data"), is_endless=rounds == 0)
    file, settings = take("experiment"), take("settings")
    if file or settings:
        from lmsnet.experiment.definition import Experiment, parse_setting

        found.experiment, found.settings = Experiment.load(file) if file else None, list(map(parse_setting, settings))
    return found


def _wish_to_resume(typed: dict[str, Any]) -> "Resume":
    """Take the options that concern the saved model out of `typed`."""
    from lmsnet_node.runtime.resuming import Resume, wish_to_resume

    wish = wish_to_resume(typed.pop("resume"), typed.pop("fresh"))
    return Resume.IF_IT_FITS if typed.pop("resume_if_it_fits") else wish


@messages_in_background()
def _start(typed: "NodeOptions", out: Path | None, as_json: bool, predictions: bool, **around: Any) -> None:
    from lmsnet.cli.progress_line import ProgressLine
    from lmsnet.sensor.node import IoOptions, StandaloneNode
    from lmsnet_node.runtime import files
    from lmsnet_node.runtime.loop import EventLoop
    from lmsnet_node.runtime.process import EXIT_STATUS

    folder = out or files.member_folder(Path("runs"), typed.member)
    resume = _wish_to_resume(around)
    standalone = StandaloneNode(typed, IoOptions(out=folder, resume=resume, **around), say)
    monitor = ProgressLine(standalone)
    if predictions:
        standalone.outputs.add_stream("standard output", write_output, may_pause=True)

    def get_ready(event_loop: EventLoop) -> None:
        def stop(*_: object) -> None:
            standalone.outputs.hurry()
            event_loop.stop()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
            signal.signal(signal.SIGHUP, stop)
        if standalone.live and not around.get("reader"):
            # A file object of its own: the reader would hold sys.stdin's lock while Python exits, which aborts.
            standalone.live.follow(standalone.new_readings("standard input").read(os.fdopen(os.dup(0), "rb")))

    ending = monitor.judged(standalone.run(monitor, get_ready))
    for loss in standalone.losses:
        say(f"error: {loss}")
    if ending.kind == "refused":
        raise BadInput(ending.reason)
    entry = monitor.entry(ending, folder)
    say(monitor.describe_failure(ending) if EXIT_STATUS[ending.kind] else monitor.farewell(entry, folder))
    if as_json:
        print_json(entry)
    sys.exit(1 if standalone.losses else EXIT_STATUS[ending.kind])
