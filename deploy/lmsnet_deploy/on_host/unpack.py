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


def run(command: list[str], folder: str) -> None:
    if subprocess.run(command, cwd=folder).returncode:
        sys.exit(1)  # it has said why


def install(folder: Path, build: str) -> None:
    """The last good installation is put back if this one fails, as a deployment may depend on it."""
    environment, backup = folder.absolute() / "env", folder.absolute() / "env.last"
    bundle = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read()))
    for path in (environment, backup):
        if path.exists() and any(path.iterdir()) and not (path / "build.txt").exists():
            sys.exit(f"{path} exists and is not ours; choose another dir")
    if (environment / "build.txt").exists() and (environment / "build.txt").read_text():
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
    venv.create(environment, clear=True, symlinks=True)
    (environment / "build.txt").write_text("")  # ours, but not yet usable
    python = [str(environment / "bin" / "python"), "-I"]
    with tempfile.TemporaryDirectory(dir=environment.parent) as scratch:
        bundle.extractall(scratch)
        wheels = bundle.namelist()  # by name alone, since pip reads a ; or # in a path as syntax
        pip = next(name for name in wheels if name.startswith("pip-")) + "/pip"
        options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir"]
        run([*python, pip, "--isolated", "install", *options, *wheels], scratch)
    run([*python, "-c", "import lmsnet_deploy.host_agent, numpy.random"], "/")
    os.sync()  # a power cut must not leave the mark without the files
    (environment / "build.txt").write_text(build)


if __name__ == "__main__":
    install(Path(sys.argv[1]), sys.argv[2])
