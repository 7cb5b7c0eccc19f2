"""Lock files, which tell whether a process is alive."""

import fcntl
from pathlib import Path
from typing import IO


def hold(lock: Path) -> IO[str]:
    """Shows that this process is alive, until it closes the file or dies. Process ids get reused; locks do not."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    file = lock.open("a")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def is_held(lock: Path) -> bool:
    try:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
