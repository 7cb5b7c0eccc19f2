"""Lock files, which tell whether a process is alive.

They are apart from `folder.py`, which simulations import too, because `fcntl` exists only on POSIX.
"""

import fcntl
from pathlib import Path
from typing import IO


def hold(lock: Path) -> IO[str]:
    """Lock a file, to show that this process is alive until it closes the file or dies.

    A process id would not do, because ids get reused.
    """
    lock.parent.mkdir(parents=True, exist_ok=True)
    file = lock.open("a")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def is_held(lock: Path) -> bool:
    """Return whether a living process holds the lock."""
    try:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
