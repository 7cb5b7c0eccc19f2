"""The limit on open files, whose usual 1,024 is too low for a few hundred links."""

import resource

from lmsnet_node.errors import require

PLENTY = 2**16


def allow_descriptors(needed: int = 0) -> None:
    """Raise this process's limit as far as it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = PLENTY if hard == resource.RLIM_INFINITY else min(hard, PLENTY)
    require(needed <= most, f"these links need {needed:,} open files, and the hard limit is {most:,}; raise ulimit -Hn")
    if 0 <= soft < most:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
