"""lmsnet as users install it, and the `node` command beside Node.js."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from lmsnet_deploy import bundle
from support import ROOT, need


def sh(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, timeout=250, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.long
def test_from_a_wheel_and_from_a_git_url():
    need(shutil.which("npm") and shutil.which("git"), "npm and git")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "runs")
    shutil.copytree(ROOT, "source", ignore=ignored)
    sh("git", "init", "-q", "source")
    sh("git", "-C", "source", "add", ".")
    sh("git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "test")
    sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "wheels", "./source")
    sh(sys.executable, "-m", "venv", "--without-pip", "env")
    install = [sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-compile"]
    inside = os.environ | {
        "PATH": f"{Path('env/bin').absolute()}{os.pathsep}{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    for source in (
        [*Path("wheels").iterdir()],
        ["--force-reinstall", "--no-deps", f"git+{Path('source').absolute().as_uri()}"],
    ):
        sh(*install, *source)
        assert "persistence" in sh("env/bin/lmsnet", "run", "weather", env=inside)
        assert sh("npm", "--version", env=inside)[0].isdigit()

    shutil.rmtree("source")
    repack = "import pathlib, lmsnet_deploy.bundle as b; print(b.build(), b.own_wheel(pathlib.Path()))"
    build, wheel = sh("env/bin/python", "-c", repack).split()
    assert build == bundle.build()
    assert "lmsnet/examples/weather.csv" in zipfile.ZipFile(wheel).namelist()


def fake_node(folder, script):
    Path(folder).mkdir()
    Path(folder, "node").write_text(f"#!/bin/sh\n{script}\n")
    Path(folder, "node").chmod(0o755)
    return str(Path(folder).absolute())


@pytest.fixture
def node():
    ours = Path(sys.executable).with_name("node")

    def call(path, *arguments):
        return subprocess.run(
            [ours, *arguments], capture_output=True, text=True, env={"PATH": ":".join(path)}, timeout=20
        )

    call.folder = str(ours.parent)
    return call


def test_other_calls_reach_node_js_even_past_a_shim_that_calls_back(node):
    shim = fake_node("shim", f'exec {node.folder}/node "$@"')
    real = fake_node("real", 'if [ "$1" = outer ]; then node inner; else echo "real $*"; exit 7; fi')
    done = node([node.folder, shim, real], "-e", "a b")
    assert (done.stdout, done.returncode) == ("real -e a b\n", 7)
    assert node([node.folder, shim, real], "outer").stdout == "real inner\n"
    assert node([node.folder, shim], "app.js").returncode == 127

    Path("start.js").touch()
    assert node([node.folder, real], "start").stdout == "real start\n"
    assert "--peers is missing" in node([node.folder, real], "start", "--id", "0").stderr


@pytest.mark.parametrize("line", ['exec {}/node "$@"', '{}/node "$@"'], ids=["exec", "fork"])
def test_a_script_may_start_node_again_with_the_same_arguments(node, line):
    shim = fake_node("shim", line.format(node.folder))
    real = fake_node("real", 'if [ -z "$AGAIN" ]; then AGAIN=1 node "$@"; else echo again; fi')
    assert node([node.folder, shim, real], "app.js").stdout == "again\n"


def test_installing_never_replaces_a_node_js():
    sh(sys.executable, "-m", "venv", "--without-pip", "env")
    Path("env/bin/node").write_bytes(b"\x7fELF Node.js")
    sh(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", "--no-compile", ROOT)
    assert (Path("env/bin/node").read_bytes(), Path("env/bin/lmsnet").exists()) == (b"\x7fELF Node.js", True)
