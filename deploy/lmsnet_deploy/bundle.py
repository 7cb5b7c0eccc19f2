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
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for path in sorted(root.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                yield str(path.relative_to(root.parent)), path


@cache
def build() -> str:
    """The version and a digest of the code, so that an edited checkout counts as another build."""
    digest = hashlib.sha256()
    for name, path in _own_files():
        digest.update(name.encode() + path.read_bytes())
    return f"{metadata.version('lmsnet')}+{digest.hexdigest()[:10]}"


def own_wheel(folder: Path) -> Path:
    """Packed from the installed files, so that no checkout is needed."""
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
    """All wheels for one kind of host, pip among them: a Debian without python3-venv has none."""
    folder.mkdir(parents=True)
    # pip takes a platform tag literally, so every older glibc has to be named as well.
    minors = range(17, int(glibc.split(".")[1]) + 1)
    platforms = [f"manylinux_2_{minor}_{machine}" for minor in minors] + [f"manylinux2014_{machine}"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", str(folder)]
    command += ["--python-version", python, "--implementation", "cp", *(f"--platform={tag}" for tag in platforms)]
    command.append(str(own_wheel(folder)))
    # The workstation's numpy makes random streams and rounding match the simulator's, but may not suit that Python.
    ours = metadata.version("numpy")
    for numpy in (f"numpy=={ours}", "numpy"):
        if (done := subprocess.run([*command, numpy], capture_output=True, text=True)).returncode == 0:
            break
    if done.returncode == 0 and numpy == "numpy":
        say(f"numpy {ours} has no wheel for Python {python}, so these hosts get another; last digits may differ")
    require(
        done.returncode == 0,
        f"pip found no wheels for Python {python} on {machine} with glibc {glibc}: "
        f"{' '.join(done.stderr.strip().splitlines()[-2:])}; check this machine's access to PyPI",
    )
    return sorted(folder.glob("*.whl"))
