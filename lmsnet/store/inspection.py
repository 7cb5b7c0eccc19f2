"""Keeps the reading of a run folder inside that folder, and turns damage into a message."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

from msgspec import ValidationError

from lmsnet_node.errors import BadInput, require

DAMAGE = (
    ValidationError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    EOFError,
    RecursionError,
    BadZipFile,
)


def require_self_contained(folder: Path, names: Iterable[str]) -> None:
    """These entries, and all below them, must be plain files and folders: a link could lead anywhere."""
    wanted = set(names)
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if entry.name in wanted]
    while entries:
        entry = entries.pop()
        if entry.is_dir(follow_symlinks=False):
            with suppress(FileNotFoundError), os.scandir(entry) as listing:
                entries += listing
        else:
            require(
                entry.is_file(follow_symlinks=False),
                f"{entry.path} is a link or a special file, and lmsnet reads nothing outside a run folder; "
                "remove it, or put a copy in its place",
            )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """For files that anyone may have written, or a power cut spoilt."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (*DAMAGE, FileNotFoundError) as error:
        raise BadInput(
            f"{path} is damaged ({type(error).__name__}: {str(error)[:200]}); restore it from a copy"
        ) from error
