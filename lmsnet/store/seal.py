"""Tells a run folder that this user made from any other.

A folder that names hosts or classes gets a seal: a keyed digest of its settings and code. The key stays in the
user's own state folder, so nobody else can make a seal that fits, and an edit breaks it.
"""

import hmac
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from lmsnet_node.runtime.files import write_whole

SEAL = "seal"


def _key_file() -> Path:
    return platformdirs.user_state_path("lmsnet") / "seal.key"


def _digest(folder: Path, paths: Iterable[Path]) -> bytes:
    digest = hmac.new(_key_file().read_bytes(), digestmod="sha256")
    for path in sorted(paths):
        content = path.read_bytes()
        digest.update(os.fsencode(f"{path.relative_to(folder).as_posix()}\0{len(content)}\0") + content)
    return digest.hexdigest().encode()


def seal(folder: Path, paths: Iterable[Path]) -> None:
    """A user with no home to keep a key in gets no seal, and has to pass --trust."""
    with suppress(OSError):
        _key_file().parent.mkdir(parents=True, exist_ok=True)
        _key_file().parent.chmod(0o700)
        if not _key_file().exists():
            write_whole(_key_file(), secrets.token_bytes(32))
        write_whole(folder / SEAL, _digest(folder, paths))


def is_sealed(folder: Path, paths: Iterable[Path]) -> bool:
    with suppress(OSError):
        return hmac.compare_digest((folder / SEAL).read_bytes(), _digest(folder, paths))
    return False
