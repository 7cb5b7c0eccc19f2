"""The result that users get, and the files that are derived from it: the summary and the report."""

import json
from typing import TYPE_CHECKING

from lmsnet.results.error_sums import METRICS
from lmsnet.results.result import Analysis
from lmsnet.store.folder import SUMMARY
from lmsnet_node.errors import require_choice
from lmsnet_node.runtime.files import write_whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Result(Analysis):
    """Each method's `MethodResult`, by name."""

    def plot(self, ax: "Axes | None" = None, metric: str | None = None) -> "Axes":
        """Draw the learning curves. Calls on one axis overlay theory, simulation and measurement."""
        from lmsnet.report.curves import draw_on

        require_choice("metric", metric or self.main_metric, METRICS)
        return draw_on(ax, self, metric or self.main_metric)


def publish(result: Result, with_report: bool) -> Result:
    write_whole(result.folder / SUMMARY, json.dumps(result.summary, indent=1, allow_nan=False))
    if with_report:
        from lmsnet.report.page import write_report  # matplotlib is slow to load

        write_report(result)
    return result
