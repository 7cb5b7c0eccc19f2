"""The bundled experiments."""

import tomllib
from pathlib import Path

FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def path(name: str) -> Path:
    return FOLDER / f"{name}.toml"


def title(name: str) -> str:
    """Return the `title` that an example's file gives."""
    return tomllib.loads(path(name).read_text(encoding="utf-8"))["title"]
