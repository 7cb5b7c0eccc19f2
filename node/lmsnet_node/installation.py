"""Explains a failed import on a host, to which `hosts install` gives only the libraries of a sensor."""

import sys
from pathlib import Path


def missing_on_host(error: BaseException) -> str | None:
    """Return what to do, if the error is that of a library which `hosts install` has not put on this host."""
    if not isinstance(error, ModuleNotFoundError) or not error.name or "." in error.name:
        return None
    if not Path(sys.prefix, "build.txt").exists():  # the mark of such an installation
        return None
    return (
        f"this host's installation lacks {error.name}; add its package to `packages` in the hosts file and run "
        "`lmsnet hosts install`, or add --full to that for all of lmsnet's own libraries"
    )
