"""The commands that take a finished run."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from lmsnet.cli import options
from lmsnet.cli.console import print_json, say
from lmsnet_node.errors import require


@click.command()
@options.run
@options.trust
@options.as_json
@options.no_report
def report(run: Path, trust: bool, as_json: bool, no_report: bool) -> None:
    """Rebuild a run's summary and report from its logs, collecting any that are still on hosts."""
    from lmsnet.cli.results import present
    from lmsnet.store.folder import RunFolder
    from lmsnet.workflows import tasks
    from lmsnet.workflows.publishing import publish

    present(publish(tasks.gather(RunFolder(run), trust), not no_report), as_json)


@click.command()
@options.run
@options.methods
@options.out
@options.trust
@options.as_json
@options.no_report
def replay(run: Path, methods: Sequence[str], out: Path | None, trust: bool, as_json: bool, no_report: bool) -> None:
    """Repeat a real run in the simulator, faults and all, and report the largest difference."""
    from lmsnet.cli.live import Terminal
    from lmsnet.cli.results import present
    from lmsnet.store.folder import RunFolder
    from lmsnet.workflows import tasks

    present(tasks.replay(RunFolder(run), methods, out, Terminal(), not no_report, trust), as_json)


@click.command(epilog="FILE holds new data, laid out like the run's.")
@options.run
@click.argument("file", type=options.PATH)
@options.method
@click.option("--node", metavar="ID", help="Use this node's or sensor's model for all rows.")
@options.settings
@click.option("--out", type=options.PATH, metavar="FILE", help="The CSV to write. Default: standard output.")
@options.as_json
def apply(
    run: Path,
    file: Path,
    method: str | None,
    node: str | None,
    settings: Sequence[str],
    out: Path | None,
    as_json: bool,
) -> None:
    """Predict new data with a run's saved weights, with no network."""
    import io

    from lmsnet.results.tables import level
    from lmsnet.workflows.apply import Predictor
    from lmsnet.workflows.publishing import Result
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
