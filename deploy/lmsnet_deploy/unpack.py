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


def install(folder: Path, build: str) -> None:
    environment = folder.absolute() / "env"
    bundle = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read()))
    if environment.exists() and any(environment.iterdir()) and not (environment / "build.txt").exists():
        sys.exit(f"{environment} exists and is not ours; choose another dir")
    venv.create(environment, clear=True, symlinks=True)
    (environment / "build.txt").write_text("")  # ours, but not yet usable
    with tempfile.TemporaryDirectory(dir=folder) as wheels:
        bundle.extractall(wheels)
        pip = next(Path(wheels).absolute().glob("pip-*.whl")) / "pip"
        python = [str(environment / "bin" / "python"), "-I"]
        options = ["--isolated", "install", "--quiet", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir"]
        subprocess.run([*python, str(pip), *options, *map(str, Path(wheels).absolute().glob("*.whl"))], check=True)
    subprocess.run([*python, "-c", "import lmsnet_deploy.host_agent, numpy.random"], check=True)
    (environment / "build.txt").write_text(build)


if __name__ == "__main__":
    install(Path(sys.argv[1]), sys.argv[2])
