"""What one node's own folder tells of its life, over all the boots that it keeps."""

from typing import Any

import numpy as np

from lmsnet.results.logs import read_rows
from lmsnet.store.node_folder import NodeFolder
from lmsnet.store.trust import reading
from lmsnet_node.runtime import binned_sums, files
from lmsnet_node.sources.samples import Coverage

EVENT_BYTES, STEP_BYTES = 2**18, 2**18  # of the ends of those logs


class NodeHistory:
    def __init__(self, folder: NodeFolder) -> None:
        self.folder, self.tally = folder, binned_sums.BinnedSums(None)
        self.restarts: list[int] = []  # after how many of the kept rounds
        self.events: list[files.Record] = []
        self._samples = 0.0
        with reading(folder.path):
            for boot in folder.boots:
                self.restarts += [self.tally.rounds] * bool(self.tally.rounds)
                for rows in filter(len, read_rows(boot, folder.damage.append)):
                    self.tally.add(rows)
                    self._samples += float(np.nansum(rows[:, binned_sums.SAMPLES]))
                self.events += files.read_records(boot / files.EVENTS, EVENT_BYTES)
            self.steps = files.read_records(folder.path / files.PREDICTIONS, STEP_BYTES)

    @property
    def summary(self) -> dict[str, Any]:
        model, last = self.folder.model or {}, self.events[-1].get("event") if self.events else None
        of_live_rows = model.get("memory", {}).get("source", {}).get("rows", {})
        return {
            "format": files.FORMAT,
            "kind": "node",
            "name": self.folder.name,
            "method": model.get("method", {}).get("name"),
            "status": last if last in files.ENDINGS else "running or killed",
            "boots": int(self.folder.boots[-1].name),
            "rounds": self.tally.rounds,
            "samples": round(self._samples),
            "missed": self.tally.missed,
            **self.tally.figures(),
            "left_out": Coverage(**of_live_rows.get("coverage") or model.get("coverage", {})).notable_share,
            "inputs": model.get("inputs"),
            "weights": model.get("weights"),
        }
