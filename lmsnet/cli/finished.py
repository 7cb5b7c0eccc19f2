"""The commands that take a finished run."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lmsnet.basics.text import leaving_out
from lmsnet.cli import options
from lmsnet.cli.terminal import print_json, say
from lmsnet_node.errors import require

if TYPE_CHECKING:
    from lmsnet.workflows.publishing import Result


@click.command()
@options.run
@options.trust
@options.as_json
@options.no_report
def report(run: Path, trust: bool, as_json: bool, no_report: bool) -> None:
    """Build the summary and report of a run or a node from its logs, collecting any that are still on hosts."""
    from lmsnet.cli.results import present, present_node
    from lmsnet.store.folder import RunFolder
    from lmsnet.store.node_folder import NodeFolder
    from lmsnet.workflows import tasks
    from lmsnet.workflows.publishing import publish, publish_node

    if NodeFolder.is_one(run):
        present_node(publish_node(NodeFolder(run), not no_report), as_json, not no_report)
    else:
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


@click.command(epilog="FILE ends in .pdf, .svg or .png.")
@options.run
@click.argument("file", type=options.PATH)
@click.option("--figure", default="learning-curves", metavar="NAME", help="Any in the run's figures/, such as sweep.")
@click.option("--size", default="column", metavar="NAME", help="column (3.5 inches, the default), or page (7.16).")
@click.option("--against", default="rounds", metavar="AXIS", help="rounds, bits, seconds or samples.")
@click.option("--metric", metavar="NAME", help="mse, emse or msd. Default: msd where the truth is known.")
@click.option("--smooth", type=int, default=1, metavar="ROUNDS", help="Draw a moving mean over this many.")
@options.methods
def plot(run: Path, file: Path, figure: str, methods: Sequence[str], **looks: Any) -> None:
    """Draw one figure at the size and in the style of a paper."""
    _load(run, methods).save_figure(file, figure, **looks)
    print(file)


@click.command(epilog="FILE ends in .mat, .csv or .parquet.")
@options.run
@click.argument("file", type=options.PATH)
@click.option("--table", default="curves", metavar="NAME", help="curves, nodes or summary. A .mat file has them all.")
@options.methods
def export(run: Path, file: Path, table: str, methods: Sequence[str]) -> None:
    """Write a run's numbers at full resolution."""
    from lmsnet.results.export import write

    require(not file.exists(), f"{file} exists, and nothing is overwritten; choose another name")
    write(_load(run, methods), file, table)
    print(file)


def _load(run: Path, methods: Sequence[str]) -> "Result":
    from lmsnet.workflows.publishing import Result

    result = Result.load(run)
    return result.only(methods) if methods else result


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
    """Predict new data with the saved weights of a run or a node, with no network."""
    import io

    from lmsnet.results.tables import level
    from lmsnet.workflows.apply import Predictor, open_trained
    from lmsnet_node.runtime.files import write_whole

    require(not (out and out.exists()), f"{out} exists, and nothing is overwritten; choose another --out")
    rows = io.StringIO()
    predictor = Predictor(open_trained(run, method), file, options.data_settings(settings))
    summary = predictor.write(rows if out or not as_json else None, node, say)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, rows.getvalue())
    if as_json:
        print_json(summary)
    elif not out:
        sys.stdout.write(rows.getvalue())
    for sensor, entry in summary["sensors"].items():
        error = f"MSE {level(entry['mse_db'])} dB{leaving_out(entry['left_out'])}"
        say(f"{sensor}: {entry['predictions']:,} predictions by {summary['method']}, {error}")
