"""Decides at build time whether lmsnet gets its `node` command: an installer would write it over a Node.js."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from hatchling.metadata.plugin.interface import MetadataHookInterface

OURS = "lmsnet.cli.node_alias"


class Scripts(MetadataHookInterface):
    """Fills in the project's `scripts`: always `lmsnet`, and `node` where that would replace nothing."""

    def update(self, metadata: dict[str, object]) -> None:
        scripts = {"lmsnet": "lmsnet.cli:main"}
        if os.name == "posix" and not any(_is_foreign(folder / "node") for folder in _possible_destinations()):
            scripts["node"] = f"{OURS}:main"
        metadata["scripts"] = scripts


def _possible_destinations() -> list[Path]:
    """Return the folders into which the installer may put the scripts.

    pip builds with the Python that it installs for. uv builds elsewhere, as a rule for the Python on the PATH.
    """
    own = Path(sysconfig.get_path("scripts"))
    is_virtual_environment = sys.prefix != sys.base_prefix
    if not is_virtual_environment:
        users = Path(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
        return [own, users]
    is_built_by_uv = "builds-v" in sys.prefix
    if not is_built_by_uv:
        return [own]
    other_folders = [folder for folder in os.get_exec_path() if Path(folder) != own]
    python = shutil.which("python", path=os.pathsep.join(other_folders))
    return [Path(python).parent] if python else []


def _is_foreign(program: Path) -> bool:
    """Return whether something other than our own script is there. A broken link counts."""
    if not program.is_file():
        return program.is_symlink()
    with program.open("rb") as file:
        return OURS.encode() not in file.read(4096)
