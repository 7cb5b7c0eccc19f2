"""A result as rows of text, for the terminal and the report alike."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from lmsnet.basics.text import percent
from lmsnet.results.applications import TITLES
from lmsnet.results.result import Analysis, MethodResult
from lmsnet.results.summary_types import Summary
from lmsnet_node.graph import as_written

ABSENT = "-"


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def level(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.2f}"


def gap(value: float | None) -> str:
    return ABSENT if value is None else f"{value:+.2f}"


def count(value: float | None) -> str:
    return ABSENT if value is None else f"{value:,.0f}"


def size(value: float | None, unit: str = "B") -> str:
    if value is None:
        return ABSENT
    value = float(f"{value:.3g}")
    factor, prefix = next(((f, p) for f, p in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= f), (1, ""))
    return f"{value / factor:.3g} {prefix}{unit}"


def number(value: Any) -> str:
    return ABSENT if value is None else f"{value:.4g}"


def _name(member: str) -> str:
    return str(as_written(int(member)))


def waits(shares: dict[str, float]) -> str:
    """The peer that a member waits for most."""
    peer = max(shares, key=lambda k: shares[k], default=None)
    return ABSENT if peer is None else f"{_name(peer)} ({shares[peer]:.0%})"


Column = tuple[str, tuple[str, ...], Callable[[Any], str]]  # title, path in the summary, format
LEFT_OUT: Column = ("rows left out", ("left_out",), percent)


def _tabulate(first: str, summaries: dict[str, Summary], columns: list[Column]) -> TextTable:
    """Columns in which nothing applies are left out."""

    def cell(summary: Any, column: Column) -> str:
        for key in column[1]:
            summary = (summary or {}).get(key)
        return ABSENT if summary is None else column[2](summary)

    shown = [column for column in columns if any(cell(s, column) != ABSENT for s in summaries.values())]
    rows = [[name, *(cell(summary, column) for column in shown)] for name, summary in summaries.items()]
    return TextTable([first, *(column[0] for column in shown)], rows)


def _error_columns(result: Analysis) -> list[Column]:
    is_recorded = any(method.persistence for method in result.values())
    steady: list[Column] = [(f"steady {m.upper()} dB", (f"steady_{m}_db",), level) for m in ("mse", "msd")]
    if result.run_folder.kind == "predict":
        steady.insert(1, ("steady EMSE dB", ("steady_emse_db",), level))
    lacks_steady = any(m.summary["steady_mse_db"] is None and m.summary["mse_db"] is not None for m in result.values())
    whole: list[Column] = [("MSE dB", ("mse_db",), level)] if is_recorded or lacks_steady else []
    own: list[Column] = [(t, ("application", k), level if k.endswith("_db") else number) for k, t in TITLES.items()]
    unsteady: Column = (
        f"{result.main_metric.upper()} dB, not steady",
        (f"unsteady_{result.main_metric}_db",),
        level,
    )
    return [*whole, LEFT_OUT, *steady, unsteady, ("recall MSE dB", ("recall_mse_db",), level), *own]


def methods_table(result: Analysis) -> TextTable:
    summaries = {name: method.summary for name, method in result.items()}
    columns: list[Column] = [("status", ("status",), str), *_error_columns(result)]
    if result.first.plan.is_recorded and len({summary["filter"] for summary in summaries.values()}) > 1:
        columns.insert(0, ("filter", ("filter",), str))  # the default depends on the protocol
    match result.run_folder.kind:
        case "predict":
            columns += [
                ("stable to mu", ("stability", "mu_mean_square"), number),
                ("best mu", ("best_step", "mu"), number),
                ("EMSE there dB", ("best_step", "steady_emse_db"), level),
            ]
        case "replay":
            columns.append(("largest difference", ("largest_difference",), lambda value: f"{value:.1e}"))
        case _:
            columns += [
                ("messages", ("messages",), count),
                ("sent", ("bytes",), size),
                ("payload", ("bits",), partial(size, unit="bit")),
                ("mult./ sample", ("multiplications_per_sample",), count),
                ("rounds/s", ("rounds_per_s",), count),
            ]
    first = result.first
    if first.persistence and not result.run_folder.manifest["sweep"] and first.main != "predicted":
        fullest = max(result.values(), key=lambda method: method.run.sums.counts[method.run.counted, 0].sum())
        summaries["(persistence)"] = {
            "status": "baseline",
            "mse_db": fullest.summary["persistence_mse_db"],
            "left_out": fullest.summary.get("left_out"),
        }
    return _tabulate("method", summaries, columns)


def comparison_table(result: Analysis) -> TextTable:
    """Steady figures of the main metric, and how far the measurement lies from the other two."""
    key = f"steady_{result.main_metric}_db"
    columns: list[Column] = [
        ("status", ("status",), str),
        ("theory", ("predicted", key), level),
        ("simulated", ("simulated", key), level),
        ("measured", (key,), level),
        LEFT_OUT,
        ("gap to theory", ("predicted", "gap_db", key), gap),
        ("gap to simulation", ("simulated", "gap_db", key), gap),
        ("not steady: theory", ("predicted", f"un{key}"), level),
        ("not steady: simulated", ("simulated", f"un{key}"), level),
        ("not steady: measured", (f"un{key}",), level),
        ("longest stall s", ("longest_stall_s",), level),
    ]
    return _tabulate("method", {name: method.summary for name, method in result.items()}, columns)


def nodes_table(result: Analysis, method: MethodResult) -> TextTable:
    columns: list[Column] = [("sensor", ("name",), str)] if method.entry.samples else []
    columns += [
        ("status", ("status",), str),
        ("boots", ("boots",), lambda boots: str(boots or ABSENT)),
        ("rounds", ("rounds",), count),
        ("missed", ("missed",), count),
        ("refused", ("refused_rows",), lambda rows: count(rows or None)),
        ("barred", ("barred",), lambda counts: ", ".join(f"{n:,} from {_name(k)}" for k, n in counts.items())),
        ("waited for", ("waited_for",), waits),
        *_error_columns(result),
        ("persistence dB", ("persistence_mse_db",), level),
        *(
            (f"leans on {part}", ("blend", part), lambda share: f"{share:.0%}")
            for part in ("shared", "own", "persistence")
        ),
        ("dropped", ("dropped",), lambda why: ", ".join(f"{n} {reason}" for reason, n in why.items())),
    ]
    coordinator = {"coordinator": method.summary["coordinator"]} if "coordinator" in method.summary else {}
    return _tabulate("node", method.summary["nodes"] | coordinator, columns)


def data_table(result: Analysis) -> TextTable | None:
    """The rows used and skipped, and how far each node leans on the shared model in the end."""
    blended = next((method for method in result.values() if method.plan.method.blend), result.first)
    if not blended.entry.sensor_notes:
        return None
    columns: list[Column] = [
        ("rows", ("data", "rows"), count),
        ("used", ("data", "used"), count),
        ("skipped", ("data", "skipped"), lambda why: ", ".join(f"{r}: {n:,}" for r, n in why.items()) or ABSENT),
        ("refused", ("refused_rows",), lambda rows: count(rows or None)),
        ("leans on shared", ("blend", "shared"), lambda share: f"{share:.0%}"),
    ]
    return _tabulate("sensor", {node["name"]: node for node in blended.summary["nodes"].values()}, columns)


def node_table(summary: dict[str, Any]) -> TextTable:
    """Of a node's own folder."""
    cells = {key: str(summary[key] or ABSENT) for key in ("name", "method", "status")}
    cells |= {key: count(summary[key]) for key in ("boots", "rounds", "samples", "missed")}
    cells |= {"MSE dB": level(summary["mse_db"]), "later half": level(summary["steady_mse_db"])}
    if summary["left_out"]:
        cells[LEFT_OUT[0]] = percent(summary["left_out"])
    return TextTable(list(cells), [list(cells.values())])
