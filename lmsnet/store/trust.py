"""Whether a run folder can be trusted: who made it, and that reading it stays inside it.

A folder that names hosts or classes gets a seal: a keyed digest of its settings and code. The key stays in the
user's own state folder, so nobody else can make a seal that fits, and an edit breaks it.
"""

import hmac
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

import platformdirs
from msgspec import ValidationError

from lmsnet_node.errors import BadInput, require
from lmsnet_node.runtime.files import write_whole

SEAL = "seal"
# What reading a damaged file may raise.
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


def _key_file() -> Path:
    return platformdirs.user_state_path("lmsnet") / "seal.key"


def _digest(folder: Path, paths: Iterable[Path]) -> bytes:
    """Return a keyed digest of these files' names within the folder, and of their contents."""
    digest = hmac.new(_key_file().read_bytes(), digestmod="sha256")
    for path in sorted(paths):
        content = path.read_bytes()
        name = path.relative_to(folder).as_posix()
        digest.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
    return digest.hexdigest().encode()


def seal(folder: Path, paths: Iterable[Path]) -> None:
    """Seal these files of a folder. A user with no home to keep a key in gets no seal, and has to pass --trust."""
    with suppress(OSError):
        _key_file().parent.mkdir(parents=True, exist_ok=True)
        _key_file().parent.chmod(0o700)
        if not _key_file().exists():
            write_whole(_key_file(), secrets.token_bytes(32))
        write_whole(folder / SEAL, _digest(folder, paths))


def is_sealed(folder: Path, paths: Iterable[Path]) -> bool:
    """Return whether this user has sealed exactly these files, as they are now."""
    with suppress(OSError):
        return hmac.compare_digest((folder / SEAL).read_bytes(), _digest(folder, paths))
    return False


def require_self_contained(folder: Path, names: Iterable[str]) -> None:
    """Raise BadInput unless these entries, and all below them, are plain files and folders.

    A link could lead anywhere.
    """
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
def damage_named(path: Path) -> Iterator[None]:
    """Turn an error in reading a file into BadInput that names it.

    This is for files that anyone may have written, or that a power cut may have spoilt.
    """
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (*DAMAGE, FileNotFoundError) as error:
        raise BadInput(
            f"{path} is damaged ({type(error).__name__}: {str(error)[:200]}); restore it from a copy"
        ) from error
