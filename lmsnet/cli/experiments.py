"""The commands that take an experiment, or write one."""

import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lmsnet.cli import options, page
from lmsnet.cli.terminal import print_json, say
from lmsnet_node.errors import require, suggest

if TYPE_CHECKING:
    from lmsnet.experiment.sweep import Sweep
    from lmsnet.store.folder import RunFolder
    from lmsnet.workflows.launch import Launch
    from lmsnet.workflows.tasks import Task

of_task = options.together(options.settings, options.methods, options.out, options.as_json, options.no_report)
EXPERIMENT = "EXPERIMENT is a TOML file, or the name of a bundled example."


def _task(
    experiment_name: str,
    settings: Sequence[str],
    methods: Sequence[str],
    out: Path | None,
    no_report: bool,
    trials: int | None = None,
) -> "Task":
    from lmsnet.cli.live import Terminal
    from lmsnet.experiment.definition import Experiment, parse_setting
    from lmsnet.workflows.tasks import Task

    experiment = Experiment.load(experiment_name)
    if methods:
        experiment = experiment.only([part for entry in methods for part in _split(entry, experiment.method_names())])
    for key, value in [*map(parse_setting, settings), *([] if trials is None else [("run.trials", trials)])]:
        experiment = experiment.set(key, value)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it also ends in order
    return Task(experiment, None, out, not no_report, Terminal())


def _sweep(given: Sequence[str]) -> "Sweep":
    from lmsnet.experiment.definition import parse_sweep
    from lmsnet.experiment.sweep import Sweep

    return Sweep(list(map(parse_sweep, given)))


def _split(entry: str, names: list[str]) -> list[str]:
    return [entry] if entry in names else entry.split(",")


@click.command(epilog=EXPERIMENT)
@click.argument("experiment", default="weather")
@options.hosts
@options.flag("--detach", help="Return at once; see status, watch, kill and stop.")
@options.web
@of_task
def run(
    experiment: str, hosts: Path | None, detach: bool, web: bool, port: int | None, as_json: bool, **task_options: Any
) -> None:
    """Run on real processes and sockets, one process per node."""
    from lmsnet.cli.results import present

    require(not (detach and web), "--web needs this process; after --detach, use lmsnet watch RUN --web")
    task, sockets = _task(experiment, **task_options), page.listen(web, port)
    if not (detach or web):
        present(task.run("run", hosts), as_json)
    launch, attendant = _detach(task.prepare_run("run", hosts, is_watched=web), not task.with_report)
    if web:
        sys.exit(page.attend(launch, attendant, sockets, as_json))
    if as_json:
        print_json(launch.gather().summary)
    else:
        print(launch.folder.path)
    say(f"running in the background; try: lmsnet watch {launch.folder.path}")


def _detach(folder: "RunFolder", no_report: bool) -> tuple["Launch", "subprocess.Popen[bytes]"]:
    """Returns once the first method's processes are up, so that the next command finds them."""
    from lmsnet.workflows.launch import Launch

    launch, first = Launch(folder, trust=True), folder.entries[0]
    launch.log_path.parent.mkdir()
    command = [sys.executable, "-P", "-m", "lmsnet", "attend", "--trust", str(folder.path.absolute())]
    if no_report:
        command.append("--no-report")
    with launch.log_path.open("w") as log:
        attendant = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    try:
        with launch.cluster(first) as cluster:
            while attendant.poll() is None and len(cluster.look().members) < len(first.plan.members):
                time.sleep(0.05)
    except KeyboardInterrupt:
        attendant.terminate()
        raise
    if attendant.poll():
        say(launch.log_path.read_text().strip())
        sys.exit(attendant.returncode)
    return launch, attendant


@click.command(hidden=True)
@options.run
@options.trust
@options.no_report
def attend(run: Path, trust: bool, no_report: bool) -> None:
    """The background half of run --detach."""
    from lmsnet.cli.results import present
    from lmsnet.store.folder import RunFolder
    from lmsnet.workflows import tasks
    from lmsnet.workflows.progress import Progress

    require(trust, "attend runs whatever a folder holds; use lmsnet run --detach")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    present(tasks.attend(RunFolder(run), Progress(), not no_report), as_json=False)


@click.command(epilog=EXPERIMENT)
@click.argument("experiment")
@options.trials
@options.sweep
@click.option("--workers", type=int, metavar="N", help="Processes to use. Default: one per core.")
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster.")
@of_task
def simulate(
    experiment: str,
    sweep: Sequence[str],
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    **task_options: Any,
) -> None:
    """Simulate many trials in virtual time, with the same protocol code."""
    from lmsnet.cli.results import present

    present(_task(experiment, **task_options).simulate(_sweep(sweep), workers, scheduler), as_json)


@click.command(epilog=EXPERIMENT)
@click.argument("experiment")
@options.flag("--best-step", help="Also find the mu with the least steady error.")
@options.sweep
@of_task
def predict(experiment: str, best_step: bool, sweep: Sequence[str], as_json: bool, **task_options: Any) -> None:
    """Predict learning curves, steady state and stability from theory."""
    from lmsnet.cli.results import present

    present(_task(experiment, **task_options).predict(_sweep(sweep), best_step), as_json)


@click.command(epilog=EXPERIMENT)
@click.argument("experiment")
@options.trials
@options.hosts
@of_task
def compare(experiment: str, hosts: Path | None, as_json: bool, **task_options: Any) -> None:
    """Run, simulate and predict, and show all three in one table and on one plot."""
    from lmsnet.cli.results import present

    present(_task(experiment, **task_options).run("compare", hosts), as_json)


@click.command()
@click.argument("sources", nargs=-1, metavar="[EXAMPLE | FILES...]")
@options.target
@options.settings
@click.option("--out", type=options.PATH, metavar="FILE.toml | DIR", help="Where to write it. Default: here.")
@options.flag("--list", "list_examples", help="List the bundled examples.")
def init(
    sources: Sequence[str], target: str | None, settings: Sequence[str], out: Path | None, list_examples: bool
) -> None:
    """Write a commented experiment file: an example, or one that reads your data."""
    from lmsnet import examples
    from lmsnet.workflows import scaffold

    if list_examples:
        print("\n".join(f"{name:24}{examples.title(name)}" for name in examples.names()))
        return
    first, *more = sources or ["ring"]
    if first in examples.names() and not (more or target or settings):
        path = scaffold.from_example(first, out)
    else:
        is_name = not (more or target or Path(first).exists() or "*" in first)
        require(not is_name, f"{first} is neither a file nor an example; {suggest(first, examples.names())}")
        require(sources, "name the data files too, as in: lmsnet init logs/*.csv --target temp")
        path, found = scaffold.from_files([first, *more], target, options.data_settings(settings), out)
        say(f"found {found}")
    print(path)
    say(f"next: lmsnet run {path}")
