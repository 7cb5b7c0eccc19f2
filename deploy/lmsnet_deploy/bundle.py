"""Builds the wheels that a host needs, on the workstation, from the lmsnet that is running here."""

import hashlib
import importlib.util
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

from lmsnet_node.errors import BadInput

PACKAGES = ("lmsnet", "lmsnet_node", "lmsnet_coordinator", "lmsnet_deploy")
WHEEL = "Wheel-Version: 1.0\nGenerator: lmsnet\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
# What a host gets. It equals the extra `sensor` of pyproject.toml, and stands here so that it is part of the build.
# pip installs the rest there, since a Debian without python3-venv has none.
SENSOR = (
    "chardet>=7.8",
    "msgspec>=0.19",
    "numpy>=2.0",
    "paho-mqtt>=2.1",
    "pip>=23.2",
    "platformdirs>=4.2",
    "prometheus-client>=0.20",
    "pyzmq>=26",
    "rich>=13.8",
    "tomli-w>=1.0",
    "typer>=0.27",
)
# An installation works if its Python can run this. It loads each compiled library, and ZeroMQ must be able to encrypt.
START_CHECK = """
import zmq, numpy.random, msgspec, paho.mqtt.client, prometheus_client
import lmsnet.cli.app, lmsnet.sensor.node, lmsnet_deploy.host_agent
zmq.Context().term()
zmq.curve_keypair()
"""
NETWORK_TROUBLE = re.compile(
    r"Retrying \(|Timeout|Connection\w*Error|Pro(xy|tocol)Error|SSLError|IncompleteRead|HTTP error"
)
NO_WHEEL = re.compile(r"No matching distribution found for (\S+)")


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


def own_wheel(folder: Path, full: bool = False) -> Path:
    """Write lmsnet's wheel into a folder, and return its path. It packs the installed files, and needs no checkout.

    The wheel requires only what a sensor needs, unless it is to be `full`.
    """
    from wheel.wheelfile import WheelFile

    installed = metadata.distribution("lmsnet")
    path = folder / f"lmsnet-{installed.version}-py3-none-any.whl"
    info = f"lmsnet-{installed.version}.dist-info"
    with WheelFile(path, "w") as wheel:
        for name, source in _own_files():
            wheel.write(str(source), name)
        wheel.writestr(f"{info}/METADATA", _metadata(installed, full))
        wheel.writestr(f"{info}/entry_points.txt", installed.read_text("entry_points.txt") or "")
        wheel.writestr(f"{info}/WHEEL", WHEEL)
    return path


def _metadata(installed: metadata.Distribution, full: bool) -> str:
    requirements = set(SENSOR)
    if full:
        requirements.update(each for each in installed.requires or () if "extra ==" not in each)
    lines = ["Metadata-Version: 2.1", "Name: lmsnet", f"Version: {installed.version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in sorted(requirements)]
    return "\n".join(lines) + "\n"


def gather(
    folder: Path,
    python: str,
    machine: str,
    glibc: str,
    say: Callable[[str], None] = print,
    packages: Sequence[str] = (),
    full: bool = False,
) -> list[Path]:
    """Put all wheels for one kind of host into a new folder, and return their paths.

    They are those of a sensor, or with `full` those of a workstation, and those of any further `packages`.
    """
    folder.mkdir(parents=True)
    download = [sys.executable, "-m", "pip", "download", "--progress-bar=off", "--only-binary=:all:"]
    download += ["--dest", str(folder), "--python-version", python, "--implementation", "cp"]
    download += [f"--platform={tag}" for tag in _platform_tags(machine, glibc)]
    download += [str(own_wheel(folder, full)), *packages]
    # The workstation's numpy makes random streams and rounding match the simulator's, but may not suit that Python.
    our_numpy = metadata.version("numpy")
    done = _run_pip([*download, f"numpy=={our_numpy}"])
    needs_another_numpy = done.returncode != 0 and _lacking_wheel(done.stderr) == f"numpy=={our_numpy}"
    if needs_another_numpy:
        done = _run_pip([*download, "numpy"])
    if done.returncode:
        kind = f"Python {python} on {machine} with glibc {glibc}"
        raise BadInput(f"pip could not gather the wheels for {kind}: {_explain(done)}")
    if needs_another_numpy:
        say(f"numpy {our_numpy} has no wheel for Python {python}, so these hosts get another; last digits may differ")
    return sorted(folder.glob("*.whl"))


def _run_pip(command: list[str]) -> "subprocess.CompletedProcess[str]":
    """Run pip, and once more if a download breaks off. It retries by itself only a connection that does not open."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode and NETWORK_TROUBLE.search(done.stderr) and "Retrying (" not in done.stderr:
        return subprocess.run(command, capture_output=True, text=True, errors="replace")
    return done


def _lacking_wheel(stderr: str) -> str | None:
    """Return the requirement that has no wheel, if any. pip says the same of an index that it could not reach."""
    found = NO_WHEEL.search(stderr)
    return found[1] if found and not NETWORK_TROUBLE.search(stderr) else None


def _explain(failed: "subprocess.CompletedProcess[str]") -> str:
    """Return why pip has failed, and what to do about it."""
    lines = failed.stderr.strip().splitlines() or [f"it ended with status {failed.returncode}"]
    if "No space left" in failed.stderr:
        return f"{lines[-1]}; free some space on this machine, or set TMPDIR"
    if trouble := [line for line in lines if NETWORK_TROUBLE.search(line)]:
        return f"{trouble[-1].strip()}; check this machine's access to PyPI"
    if requirement := _lacking_wheel(failed.stderr):
        return (
            f"it finds no wheel of {requirement}; if that is in `packages`, correct it there; "
            "otherwise check pip's index and PIP_FIND_LINKS, or give those hosts another Python"
        )
    _, _, conflict = failed.stdout.partition("The conflict is caused by:")
    if conflict:
        causes = conflict.strip().partition("\n\n")[0].splitlines()
        return f"versions conflict ({'; '.join(map(str.strip, causes))}); loosen those in `packages`"
    return " ".join(lines[-2:])


def _platform_tags(machine: str, glibc: str) -> list[str]:
    """Return the tags of the wheels that run on this glibc. pip takes a tag literally, so older ones are named too."""
    newest_minor = int(glibc.split(".")[1])
    tags = [f"manylinux_2_{minor}_{machine}" for minor in range(17, newest_minor + 1)]
    return [*tags, f"manylinux2014_{machine}"]
