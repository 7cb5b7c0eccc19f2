"""Writes a run folder's derived files: the summary and the report."""

import json

from lmsnet.results.folder import SUMMARY
from lmsnet.results.result import Result
from lmsnet_node.runtime.files import write_whole


def publish(result: Result, with_report: bool) -> Result:
    write_whole(result.folder / SUMMARY, json.dumps(result.summary, indent=1, allow_nan=False))
    if with_report:
        from lmsnet.report.page import write_report  # matplotlib is slow to load

        write_report(result)
    return result
