"""The commands that take an experiment, or write one."""

import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from lmsnet.cli import options
from lmsnet.cli.console import print_json, say
from lmsnet_node.errors import require, suggest

if TYPE_CHECKING:
    from lmsnet.results.folder import RunFolder
    from lmsnet.workflows import Task


def _task(
    name: str,
    settings: list[str] | None,
    methods: list[str] | None,
    out: Path | None,
    no_report: bool,
    trials: int | None = None,
) -> "Task":
    from lmsnet.cli.live import Terminal
    from lmsnet.experiment.definition import Experiment, parse_setting
    from lmsnet.workflows import Task

    experiment = Experiment.load(name)
    if methods:
        experiment = experiment.only([part for entry in methods for part in _split(entry, experiment.method_names())])
    for key, value in [*map(parse_setting, settings or []), *([] if trials is None else [("run.trials", trials)])]:
        experiment = experiment.set(key, value)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it also ends in order
    return Task(experiment, None, out, not no_report, Terminal())


def _sweep(given: list[str] | None) -> tuple[str, list[Any]] | None:
    from lmsnet.experiment.definition import parse_sweep

    require(len(given or []) < 2, "--sweep is given twice; sweep one key, and vary the other as methods or with --set")
    return parse_sweep(given[0]) if given else None


def _split(entry: str, names: list[str]) -> list[str]:
    return [entry] if entry in names else entry.split(",")


def run(
    experiment: options.ExperimentName = "weather",
    hosts: options.HostsFile = None,
    detach: Annotated[bool, Option("--detach", help="Return at once; see status, watch, kill and stop.")] = False,
    settings: options.Settings = None,
    methods: options.Methods = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
    no_report: options.NoReport = False,
) -> None:
    """Run on real processes and sockets, one process per node."""
    from lmsnet.cli.results import present

    task = _task(experiment, settings, methods, out, no_report)
    if detach:
        _detach(task.prepare_run("run", hosts), as_json, no_report)
    else:
        present(task.run("run", hosts), as_json)


def _detach(folder: "RunFolder", as_json: bool, no_report: bool) -> None:
    """Returns once the first method's processes are up, so that the next command finds them."""
    from lmsnet.launch import Launch
    from lmsnet_deploy.folder import CONTROL

    log_path = folder.path / CONTROL / "attendant.log"
    log_path.parent.mkdir()
    command = [sys.executable, "-P", "-m", "lmsnet", "attend", str(folder.path.absolute())]
    if no_report:
        command.append("--no-report")
    with log_path.open("w") as log:
        attendant = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    launch, first = Launch(folder), folder.entries[0]
    with launch.crew(first) as crew:
        while attendant.poll() is None and len(crew.look().members) < len(first.plan.members):
            time.sleep(0.05)
    if attendant.poll():
        say(log_path.read_text().strip())
        raise typer.Exit(attendant.returncode)
    if as_json:
        print_json(launch.gather().summary)
    else:
        print(folder.path)
    say(f"running in the background; try: lmsnet watch {folder.path}")


def attend(run: options.RunPath, no_report: options.NoReport = False) -> None:
    """The background half of run --detach."""
    from lmsnet import workflows
    from lmsnet.cli.results import present
    from lmsnet.progress import Progress
    from lmsnet.results.folder import RunFolder

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    present(workflows.attend(RunFolder(run), Progress(), not no_report), as_json=False)


def simulate(
    experiment: options.ExperimentName,
    trials: options.Trials = None,
    sweep: options.Sweep = None,
    workers: Annotated[int | None, Option(metavar="N", help="Processes to use. Default: one per core.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask cluster.")] = None,
    settings: options.Settings = None,
    methods: options.Methods = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
    no_report: options.NoReport = False,
) -> None:
    """Simulate many trials in virtual time, with the same protocol code."""
    from lmsnet.cli.results import present

    task = _task(experiment, settings, methods, out, no_report, trials)
    present(task.simulate(_sweep(sweep), workers, scheduler), as_json)


def predict(
    experiment: options.ExperimentName,
    best_step: Annotated[bool, Option("--best-step", help="Also find the mu with the least steady error.")] = False,
    sweep: options.Sweep = None,
    settings: options.Settings = None,
    methods: options.Methods = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
    no_report: options.NoReport = False,
) -> None:
    """Predict learning curves, steady state and stability from theory."""
    from lmsnet.cli.results import present

    task = _task(experiment, settings, methods, out, no_report)
    present(task.predict(_sweep(sweep), best_step), as_json)


def compare(
    experiment: options.ExperimentName,
    trials: options.Trials = None,
    hosts: options.HostsFile = None,
    settings: options.Settings = None,
    methods: options.Methods = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
    no_report: options.NoReport = False,
) -> None:
    """Run, simulate and predict, and show all three in one table and on one plot."""
    from lmsnet.cli.results import present

    present(_task(experiment, settings, methods, out, no_report, trials).run("compare", hosts), as_json)


def init(
    sources: Annotated[
        list[str] | None, Argument(metavar="[EXAMPLE | FILES...]", help="An example's name, or data files.")
    ] = None,
    target: options.Target = None,
    settings: options.Settings = None,
    out: Annotated[Path | None, Option(metavar="FILE.toml | DIR", help="Where to write it. Default: here.")] = None,
    list_examples: Annotated[bool, Option("--list", help="List the bundled examples.")] = False,
) -> None:
    """Write a commented experiment file: an example, or one that reads your data."""
    from lmsnet import examples, scaffold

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
