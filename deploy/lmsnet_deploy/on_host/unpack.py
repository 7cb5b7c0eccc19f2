"""Installs a bundle of wheels from standard input. It is sent to hosts as text: standard library only.

python3 -c SOURCE FOLDER BUILD
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

BUILD_FILE = "build.txt"  # marks an environment as ours, and is empty until that is usable


def run(command: list[str], folder: str) -> None:
    if subprocess.run(command, cwd=folder).returncode:
        sys.exit(1)  # it has said why


def install(folder: Path, build: str) -> None:
    """Replace the environment in `folder`. If that fails, put the last good one back, as a deployment may need it."""
    environment = folder.absolute() / "env"
    backup = folder.absolute() / "env.last"
    bundle = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read()))
    for path in (environment, backup):
        if path.exists() and any(path.iterdir()) and not (path / BUILD_FILE).exists():
            sys.exit(f"{path} exists and is not ours; choose another dir")
    mark = environment / BUILD_FILE
    if mark.exists() and mark.read_text():
        shutil.rmtree(backup, ignore_errors=True)
        environment.rename(backup)
    try:
        create(environment, bundle, build)
    except BaseException:
        if backup.exists():
            shutil.rmtree(environment, ignore_errors=True)
            backup.rename(environment)
        raise
    shutil.rmtree(backup, ignore_errors=True)


def create(environment: Path, bundle: zipfile.ZipFile, build: str) -> None:
    """Make a virtual environment, install the wheels by the pip that is among them, and check that lmsnet imports."""
    venv.create(environment, clear=True, symlinks=True)
    (environment / BUILD_FILE).write_text("")
    python = [str(environment / "bin" / "python"), "-I"]
    with tempfile.TemporaryDirectory(dir=environment.parent) as scratch:
        bundle.extractall(scratch)
        wheels = bundle.namelist()  # by name alone, since pip reads a ; or # in a path as syntax
        pip = next(name for name in wheels if name.startswith("pip-")) + "/pip"
        options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir"]
        run([*python, pip, "--isolated", "install", *options, *wheels], scratch)
    run([*python, "-c", "import lmsnet_deploy.host_agent, numpy.random"], "/")
    os.sync()  # a power cut must not leave the mark without the files
    (environment / BUILD_FILE).write_text(build)


if __name__ == "__main__":
    install(Path(sys.argv[1]), sys.argv[2])
