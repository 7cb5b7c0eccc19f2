"""The commands that take a finished run."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lmsnet.cli import options
from lmsnet.cli.console import print_json, say
from lmsnet_node.errors import require


def report(run: options.RunPath, as_json: options.AsJson = False, no_report: options.NoReport = False) -> None:
    """Rebuild a run's summary and report from its logs, collecting any that are still on hosts."""
    from lmsnet.cli.results import present
    from lmsnet.launch import Launch
    from lmsnet.results.folder import RunFolder
    from lmsnet.results.publishing import publish

    present(publish(Launch(RunFolder(run)).gather(), not no_report), as_json)


def replay(
    run: options.RunPath,
    methods: options.Methods = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
    no_report: options.NoReport = False,
) -> None:
    """Repeat a real run in the simulator, faults and all, and report the largest difference."""
    from lmsnet import workflows
    from lmsnet.cli.live import Terminal
    from lmsnet.cli.results import present
    from lmsnet.results.folder import RunFolder

    present(workflows.replay(RunFolder(run), methods or [], out, Terminal(), not no_report), as_json)


def apply(
    run: options.RunPath,
    file: Annotated[Path, Argument(help="New data, laid out like the run's.")],
    method: options.Method = None,
    node: Annotated[str | None, Option(metavar="ID", help="Use this node's or sensor's model for all rows.")] = None,
    settings: options.Settings = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="The CSV to write. Default: standard output.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Predict new data with a run's saved weights, with no network."""
    import io

    from lmsnet.apply import Predictor
    from lmsnet.results.result import Result
    from lmsnet.results.tables import level
    from lmsnet_node.runtime.files import write_whole

    require(not (out and out.exists()), f"{out} exists, and nothing is overwritten; choose another --out")
    rows = io.StringIO()
    summary = Predictor(Result.load(run), method, file, options.data_settings(settings)).write(rows, node, say)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, rows.getvalue())
    if as_json:
        print_json(summary)
    elif not out:
        sys.stdout.write(rows.getvalue())
    for sensor, entry in summary["sensors"].items():
        say(f"{sensor}: {entry['predictions']:,} predictions by {summary['method']}, MSE {level(entry['mse_db'])} dB")
