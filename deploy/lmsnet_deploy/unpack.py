"""Installs a bundle of wheels from standard input. It is sent to hosts as text: standard library only.

python3 -c SOURCE FOLDER BUILD
"""

import io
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
    environment = folder.absolute() / "env"
    bundle = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read()))
    if environment.exists() and any(environment.iterdir()) and not (environment / "build.txt").exists():
        sys.exit(f"{environment} exists and is not ours; choose another dir")
    venv.create(environment, clear=True, symlinks=True)
    (environment / "build.txt").write_text("")  # ours, but not yet usable
    python = [str(environment / "bin" / "python"), "-I"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        bundle.extractall(scratch)
        wheels = bundle.namelist()  # by name alone, since pip reads a ; or # in a path as syntax
        pip = next(name for name in wheels if name.startswith("pip-")) + "/pip"
        options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir"]
        run([*python, pip, "--isolated", "install", *options, *wheels], scratch)
    run([*python, "-c", "import lmsnet_deploy.host_agent, numpy.random"], "/")
    (environment / "build.txt").write_text(build)


if __name__ == "__main__":
    install(Path(sys.argv[1]), sys.argv[2])
