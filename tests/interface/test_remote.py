"""A host as the workstation sees it, with a stand-in for ssh."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lmsnet_deploy.folder import Job
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.remote import Lan, RemoteHost
from lmsnet_deploy.ssh import MARK, Ssh, Unreachable
from lmsnet_node.errors import BadInput
from support import need


@pytest.mark.timeout(20)
def test_a_login_that_fails_before_it_reads_its_orders_is_reported(monkeypatch):
    Path("ssh").write_text("#!/bin/sh\necho Connection refused >&2; exit 255\n")
    Path("ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    lan = Lan(Hosts(host=[Host("pi1")]), run_id="x" * 2**20)  # which makes the orders more than a pipe holds
    host = RemoteHost(lan, index=0, members=[0], with_curves=False)
    with pytest.raises(Unreachable, match="Connection refused"):
        host.read_status(Job(Path(), "atc"))
    host.close()


@pytest.mark.parametrize("shell", ["sh", "bash", "tcsh"])
def test_any_words_pass_any_login_shell(shell):
    need(shutil.which(shell), shell)
    words = ["it's", "a\nb", "!x", '"$(y)" `z`', "100% \\n\\", "é;", "\0011"]
    line = Ssh(Host("pi1"), None).command([sys.executable, "-c", "import sys; print(sys.argv[1:])", *words])[-1]
    assert subprocess.run([shell, "-c", line], capture_output=True).stdout == MARK + f"{words}\n".encode()


def test_an_ipv6_host_name_gets_the_right_advice():
    need(shutil.which("ssh"), "ssh")
    Path("config").write_text("Host pi1\n HostName ::1\n")
    with pytest.raises(BadInput, match="give that host an address"):
        assert Ssh(Host("pi1"), "config").address
