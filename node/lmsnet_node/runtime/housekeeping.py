"""Bounds what an endless node's boots leave on the disk, however many there are."""

import shutil
from pathlib import Path

from lmsnet_node.runtime import files

MOST_BOOTS = 20


def prune_boots(folder: Path, limit_bytes: float) -> None:
    """Remove boots until the rest fit: first those that logged no round, and then the oldest.

    It spares the present boot, the last good model, and boots that had a set end.
    """
    boots = files.boots(folder)
    with_model = next((boot for boot in reversed(boots) if files.read_model(boot)), None)
    endless = [boot for boot in boots if (boot / files.ENDLESS).exists()]
    endless.sort(key=lambda boot: files.logged_rounds(boot) > 0)
    sizes = [sum(path.stat().st_size for path in boot.iterdir()) for boot in endless]
    total, count = sum(sizes), len(sizes)
    for boot, size in zip(endless, sizes, strict=True):
        if (total > limit_bytes or count > MOST_BOOTS) and boot not in (with_model, boots[-1]):
            shutil.rmtree(boot)
            total, count = total - size, count - 1
