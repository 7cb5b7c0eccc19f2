"""Builds the wheels that a host needs, on the workstation, from the lmsnet that is running here."""

import hashlib
import importlib.util
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from lmsnet_node.errors import require

PACKAGES = ("lmsnet", "lmsnet_node", "lmsnet_coordinator", "lmsnet_deploy")
WHEEL = "Wheel-Version: 1.0\nGenerator: lmsnet\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _own_files() -> Iterator[tuple[str, Path]]:
    """Yield every file of the running lmsnet, as its name in a wheel and its path."""
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for path in sorted(root.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                yield str(path.relative_to(root.parent)), path


@cache
def build() -> str:
    """Return the version and a digest of the code, so that an edited checkout counts as another build."""
    digest = hashlib.sha256()
    for name, path in _own_files():
        digest.update(name.encode() + path.read_bytes())
    return f"{metadata.version('lmsnet')}+{digest.hexdigest()[:10]}"


def own_wheel(folder: Path) -> Path:
    """Write lmsnet's wheel into a folder, and return its path. It packs the installed files, and needs no checkout."""
    from wheel.wheelfile import WheelFile

    installed = metadata.distribution("lmsnet")
    path = folder / f"lmsnet-{installed.version}-py3-none-any.whl"
    info = f"lmsnet-{installed.version}.dist-info"
    with WheelFile(path, "w") as wheel:
        for name, source in _own_files():
            wheel.write(str(source), name)
        for name in ("METADATA", "entry_points.txt"):
            wheel.writestr(f"{info}/{name}", installed.read_text(name) or "")
        wheel.writestr(f"{info}/WHEEL", WHEEL)
    return path


def gather(folder: Path, python: str, machine: str, glibc: str, say: Callable[[str], None] = print) -> list[Path]:
    """Put all wheels for one kind of host into a new folder, and return their paths.

    pip is among them, since a Debian without python3-venv has none.
    """
    folder.mkdir(parents=True)
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", str(folder)]
    download += ["--python-version", python, "--implementation", "cp"]
    download += [f"--platform={tag}" for tag in _platform_tags(machine, glibc)]
    download.append(str(own_wheel(folder)))
    # The workstation's numpy makes random streams and rounding match the simulator's, but may not suit that Python.
    our_numpy = metadata.version("numpy")
    done = subprocess.run([*download, f"numpy=={our_numpy}"], capture_output=True, text=True)
    if done.returncode:
        done = subprocess.run([*download, "numpy"], capture_output=True, text=True)
        final_poll = " ".join(done.stderr.strip().splitlines()[-2:])
        require(
            done.returncode == 0,
            f"pip found no wheels for Python {python} on {machine} with glibc {glibc}: "
            f"{final_poll}; check this machine's access to PyPI",
        )
        say(f"numpy {our_numpy} has no wheel for Python {python}, so these hosts get another; last digits may differ")
    return sorted(folder.glob("*.whl"))


def _platform_tags(machine: str, glibc: str) -> list[str]:
    """Return the tags of the wheels that run on this glibc. pip takes a tag literally, so older ones are named too."""
    newest_minor = int(glibc.split(".")[1])
    tags = [f"manylinux_2_{minor}_{machine}" for minor in range(17, newest_minor + 1)]
    return [*tags, f"manylinux2014_{machine}"]
