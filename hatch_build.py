"""Decides at build time whether lmsnet gets its `node` command: an installer would write it over a Node.js."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

OURS = "lmsnet.cli.node_alias"


class Scripts(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["scripts"] = {"lmsnet": "lmsnet.cli:main"}
        if os.name == "posix" and not any(_is_foreign(folder / "node") for folder in _possible_destinations()):
            metadata["scripts"]["node"] = f"{OURS}:main"


def _possible_destinations() -> list[Path]:
    """pip builds with the Python that it installs for. uv builds elsewhere, as a rule for the one on the PATH."""
    own = Path(sysconfig.get_path("scripts"))
    if sys.prefix == sys.base_prefix:
        return [own, Path(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))]
    if "builds-v" not in sys.prefix:
        return [own]
    active = shutil.which("python", path=os.pathsep.join(p for p in os.get_exec_path() if Path(p) != own))
    return [Path(active).parent] if active else []


def _is_foreign(program: Path) -> bool:
    if not program.is_file():
        return program.is_symlink()
    with program.open("rb") as file:
        return OURS.encode() not in file.read(4096)
