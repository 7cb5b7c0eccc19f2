"""Prints a result, and ends with the right exit status."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from lmsnet.basics.text import printable
from lmsnet.cli.terminal import print_json, say
from lmsnet.results import tables
from lmsnet.results.findings import findings, theory_notes
from lmsnet.results.node_history import NodeHistory
from lmsnet.store.folder import REPORT
from lmsnet.workflows.publishing import Result

EXIT_STATUS = {"refused": 2, "interrupted": 130}
TONES = {"diverged": "red", "crashed": "red", "killed": "red", "paused": "yellow", "ok": "green", "running": "green"}
TONES |= {"unreachable": "red", "alone": "yellow", "silent": "yellow", "refused": "yellow"}
TONES |= {"blocked": "yellow", "unsaved": "yellow"}
LEFT_ALIGNED = ("status", "state", "skipped", "neighbours", "host", "address", "finding", "check", "error")
MOST_SENSORS = 30


def render(table: tables.TextTable) -> RichTable:
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, title in enumerate(table.header):
        is_left = index == 0 or title in LEFT_ALIGNED
        longest = max(len(row[index]) for row in table.rows) if table.rows else 0
        # Long titles wrap, so that the numbers decide the width.
        width = max(longest, *map(len, title.split())) if not is_left else None
        shown.add_column(Text(title), justify="left" if is_left else "right", overflow="fold", max_width=width)
    for row in table.rows:
        shown.add_row(*(Text(printable(cell), style=TONES.get(cell, "") if at else "") for at, cell in enumerate(row)))
    return shown


def print_table(table: tables.TextTable) -> None:
    Console(width=None if sys.stdout.isatty() else 200).print(render(table))


def present(result: Result, as_json: bool) -> None:
    is_failure = any(method.run.status in ("diverged", "crashed") for method in result.values())
    if as_json:
        print_json(result.summary)
    else:
        _print_tables(result)
    on_theory = theory_notes(result) if result.run_folder.kind == "compare" else []
    for line in dict.fromkeys([*findings(result), *on_theory, *result.warnings]):
        say(line)
    report = result.folder / REPORT
    say(f"report: {report}" if report.exists() else f"results: {result.folder}")
    if problem := result.problem:
        say(problem["text"] if problem["kind"] == "interrupted" else f"error: {problem['text'].rstrip()}")
        sys.exit(EXIT_STATUS.get(problem["kind"], 1))
    sys.exit(int(is_failure))


def present_node(history: NodeHistory, as_json: bool, has_report: bool) -> None:
    if as_json:
        print_json(history.summary)
    else:
        print_table(tables.node_table(history.summary))
    for line in history.folder.damage + [f"report: {history.folder.path / REPORT}"] * has_report:
        say(line)


def _print_tables(result: Result) -> None:
    if (data := tables.data_table(result)) and result.run_folder.kind != "predict":
        print_table(data._replace(rows=data.rows[:MOST_SENSORS]))
        print(f"and {len(data.rows) - MOST_SENSORS} more in the report\n" if len(data.rows) > MOST_SENSORS else "")
    if result.run_folder.kind == "compare":
        print(f"Steady {result.main_metric.upper()} in dB")
        print_table(tables.comparison_table(result))
    else:
        print_table(tables.methods_table(result))
    print(flush=True)
