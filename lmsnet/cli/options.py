"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lmsnet_node.errors import require

ExperimentName = Annotated[str, Argument(metavar="EXPERIMENT", help="A TOML file, or a bundled example's name.")]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Methods = Annotated[list[str] | None, Option("--method", metavar="NAME", help="Only this method. Repeatable.")]
Method = Annotated[str | None, Option("--method", metavar="NAME", help="Which method to use.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where results go. Default: a new folder under runs/.")]
AsJson = Annotated[bool, Option("--json", help="Print the summary as JSON, and nothing else.")]
NoReport = Annotated[bool, Option("--no-report", help="Skip report.html and its figures.")]
HostsFile = Annotated[Path | None, Option("--hosts", metavar="FILE", help="Run on these machines, over ssh.")]
Trials = Annotated[int | None, Option(metavar="N", help="How many trials to simulate. Default: 100.")]
Sweep = Annotated[list[str] | None, Option(metavar="KEY=V1,V2,...", help="Repeat for each value of a setting.")]
Target = Annotated[str | None, Option(metavar="COLUMN", help="The reading to predict.")]


def data_settings(settings: list[str] | None) -> dict[str, Any]:
    """--set, for the commands that take only keys of [data]."""
    from lmsnet.experiment.definition import Experiment, parse_setting

    experiment = Experiment()
    for key, value in map(parse_setting, settings or []):
        experiment = experiment.set(key, value)
    require(experiment.raw.keys() <= {"data"}, "here --set takes only keys of [data], such as time_zone")
    return experiment.raw.get("data", {})
