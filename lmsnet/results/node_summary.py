"""The figures of one node's own folder, which `node start --json` and `report FOLDER` both give.

A node that was started by hand imports this, so it must load nothing that only a workstation needs.
"""

from pathlib import Path

from lmsnet.results.summary_types import NodeFolderFigures
from lmsnet_node.runtime import files
from lmsnet_node.runtime.binned_sums import BinnedSums, ErrorLevels
from lmsnet_node.runtime.counters import Counters, read_counters
from lmsnet_node.sources.samples import Coverage

NO_LEVELS: ErrorLevels = {"mse_db": None, "steady_mse_db": None, "steady_emse_db": None, "steady_msd_db": None}


def summarise_node_folder(folder: Path, sums: BinnedSums, has_result: bool = True) -> NodeFolderFigures:
    """Return a node's figures: its errors from `sums`, and its counters and weights from its folder.

    The caller chooses the rounds in `sums`. A node that has just ended has added up those of its own boot, even if the
    disk was full, and a report reads those of all boots from the logs.

    `has_result` is False for a boot that has failed or done no round. It then gets no errors, counters or weights,
    since those in the folder may be an earlier boot's.
    """
    boots = files.boots(folder)
    model = files.last_model(folder) if has_result else None
    counters = read_counters(folder, model) if has_result else Counters()
    levels = sums.figures() if has_result else NO_LEVELS
    return {
        "boots": int(boots[-1].name) if boots else 0,
        "rounds": sums.rounds,
        "missed": sums.missed,
        "refused_rows": round(counters.refused_rows),
        "refused_messages": counters.refused_messages,
        "barred": counters.whole_barred(),
        "longest_stall_s": round(sums.longest_stall_s, 4),
        **levels,
        "left_out": _coverage(model).notable_share if model else None,
        "weights": model["weights"] if model else None,
        "dropped": counters.dropped,
    }


def _coverage(model: files.SavedModel) -> Coverage:
    """Return how many rows the errors cover. A live source counts them as it goes, and a recording at the start."""
    live_counts = model["memory"].get("source", {}).get("rows", {}).get("coverage")
    return Coverage(**(live_counts or model.get("coverage", {})))
