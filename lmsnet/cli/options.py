"""Arguments and options that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from click import argument, option

from lmsnet_node.errors import require

Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path, readable=False)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def flag(*names: str, help: str) -> Decorator:
    return option(*names, is_flag=True, help=help)


def once(*names: str, **details: Any) -> Decorator:
    """Return an option that users may expect to repeat. A second value is refused, so that the first is not lost."""

    def only_value(context: click.Context, parameter: click.Parameter, values: Sequence[Any]) -> Any:
        distinct = list(dict.fromkeys(values))
        given = " and ".join(repr(str(value)) for value in distinct)
        require(len(distinct) <= 1, f"{names[0]} is given as {given}, and it takes one value; keep one")
        return distinct[0] if distinct else None

    return option(*names, multiple=True, callback=only_value, **details)


run = argument("run", type=PATH)
settings = option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change a setting. Repeatable.")
methods = option("--method", "methods", multiple=True, metavar="NAME", help="Only this method. Repeatable.")
method = once("--method", metavar="NAME", help="Which method to use.")
out = option("--out", type=PATH, metavar="DIR", help="Where results go. Default: a new folder under runs/.")
as_json = flag("--json", "as_json", help="Print the summary as JSON, and nothing else.")
no_report = flag("--no-report", help="Skip report.html and its figures.")
trust = flag("--trust", help="Use the ssh settings and classes of a run folder that you did not make.")
hosts = once("--hosts", type=PATH, metavar="FILE", help="Run on these machines, over ssh.")
trials = option("--trials", type=int, metavar="N", help="How many trials to simulate. Default: 100.")
sweep = option("--sweep", multiple=True, metavar="KEY=V1,V2,...", help="Try each value. Repeat for a grid.")
target = once("--target", metavar="COLUMN", help="The reading to predict.")
time = once("--time", metavar="COLUMN", help="The time column. Default: row order, or a usual name if live.")
inputs = option("--input", "inputs", multiple=True, metavar="COLUMN=LAG,...", help="Repeatable. Default: target=1,2,3.")
peers = once("--peers", metavar="ID[=HOST[:PORT]],...", help="Default: this machine, port 5600 + id.")
key = option("--key", type=PATH, metavar="FILE", help="From lmsnet keygen; needed off this machine.")
reader = once("--reader", metavar="COMMAND", help="A shell command that prints live lines. It is kept running.")
output_command = once("--output-command", metavar="COMMAND", help="Pipe a JSON line for each step to this command.")
web = together(
    flag("--web", help="Show it in a browser, at an address that is printed."),
    option("--port", type=click.IntRange(0, 65535), metavar="N", help="For --web. Default: any free one."),
)


def data_settings(given: Sequence[str]) -> dict[str, Any]:
    """--set, for the commands that take only keys of [data]."""
    from lmsnet.experiment.definition import Experiment, parse_setting

    experiment = Experiment()
    for key, value in map(parse_setting, given):
        experiment = experiment.set(key, value)
    require(experiment.raw.keys() <= {"data"}, "here --set takes only keys of [data], such as time_zone")
    return experiment.raw.get("data", {})
