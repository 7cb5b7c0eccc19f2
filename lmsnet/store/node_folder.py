"""The folder of one node that no launcher has started: its boots, and the model that it saved last."""

import re
from functools import cached_property
from pathlib import Path

from lmsnet.store.folder import FIGURES, MANIFEST, REPORT
from lmsnet.store.trust import reading, require_self_contained
from lmsnet_node.errors import require
from lmsnet_node.runtime import files
from lmsnet_node.runtime.resuming import saved_step
from lmsnet_node.settings import Data, Signal

LAGGED_INPUT = re.compile(r"(.*)\[n(?:-(\d+))?\]", re.S)


class NodeFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.boots = path, files.boots(path)
        require_self_contained(path, [FIGURES, REPORT, files.PREDICTIONS, *(boot.name for boot in self.boots)])
        self.damage: list[str] = []

    @staticmethod
    def is_one(path: Path) -> bool:
        return not (path / MANIFEST).exists() and any((boot / files.EVENTS).exists() for boot in files.boots(path))

    @cached_property
    def model(self) -> files.Record | None:
        model = files.last_model(self.path, self.damage.append)
        found = model.get("format", files.FORMAT) if model else files.FORMAT
        require(found == files.FORMAT, f"{self.path} has format {found}, and this lmsnet reads {files.FORMAT}; upgrade")
        return model

    @property
    def name(self) -> str:
        return self.path.absolute().name

    def source(self) -> Data | Signal:
        """What its model was trained on."""
        model = self.model or {}
        with reading(self.path):
            if model["settings"]["data"] == "synthetic":
                return Signal(**model.get("signal") or {"taps": len(model["inputs"])})
            inputs: dict[str, list[int] | int] = {}
            for found in filter(None, map(LAGGED_INPUT.fullmatch, model["inputs"])):
                inputs.setdefault(found[1], []).append(int(found[2] or 0))  # type: ignore[union-attr]
            named = {
                "target": model["settings"]["target"],
                "inputs": inputs,
                "intercept": "intercept" in model["inputs"],
            }
            return Data(**model.get("data") or named)

    def step(self) -> float | None:
        """The time between two of the readings that it learnt, where that is known."""
        with reading(self.path):
            return saved_step(self.model or {})
