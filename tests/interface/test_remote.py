"""A host as the workstation sees it, with a stand-in for ssh."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from lmsnet_deploy import ssh
from lmsnet_deploy.folder import Job
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.remote import Lan, RemoteHost
from lmsnet_deploy.ssh import MARK, Ssh, Unreachable, in_parallel
from lmsnet_node.errors import BadInput
from support import need


def stand_in_for_ssh(monkeypatch, script):
    """Make ssh a script that notes each call in the file "calls", runs these lines, and then the command."""
    Path("ssh").write_text(f'#!/bin/bash\necho >> calls\n{script}\nexec sh -c "${{@: -1}}"\n')
    Path("ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("said", "calls", "advice"),
    [
        ("kex_exchange_identification: read: Connection reset by peer", 4, "MaxStartups"),
        ("Connection closed by UNKNOWN port 65535", 4, "MaxStartups"),
        ("channel 0: open failed: connect failed\nConnection closed by UNKNOWN port 65535", 1, "does not reach it"),
        ("Connection to pi1 closed by remote host.", 1, "power and network"),
    ],
)
def test_only_a_login_that_sshd_has_dropped_is_tried_again(monkeypatch, said, calls, advice):
    monkeypatch.setattr(ssh, "PAUSES_AFTER_A_DROP_S", (0, 0, 0))
    stand_in_for_ssh(monkeypatch, f"echo '{said}' >&2; exit 255")
    with pytest.raises(Unreachable, match=advice):
        Ssh(Host("pi1"), None).run("true")
    assert len(Path("calls").read_text()) == calls


def test_a_second_try_gets_all_of_the_input(monkeypatch):
    monkeypatch.setattr(ssh, "PAUSES_AFTER_A_DROP_S", (0,))
    drop = "touch dropped; head -c 9 > /dev/null; echo kex_exchange_identification >&2; exit 255"
    stand_in_for_ssh(monkeypatch, f"[ -e dropped ] || {{ {drop}; }}")
    content = bytes(range(256)) * 4096
    assert Ssh(Host("pi1"), None).run("cat", stdin=content) == content


@pytest.mark.timeout(60)
def test_fewer_than_ten_log_in_at_once_but_any_number_stay_logged_in(monkeypatch):
    monkeypatch.setattr(ssh, "LONGEST_TURN_S", 60)
    stand_in_for_ssh(monkeypatch, "touch in.$$; sleep 0.1; echo in.* | wc -w >> counts; rm in.$$")
    all_are_in = threading.Barrier(24)

    def stay(_):
        with Ssh(Host("pi1"), None).open("cat"):
            all_are_in.wait()

    in_parallel(stay, range(24))
    assert max(map(int, Path("counts").read_text().split())) < 10


@pytest.mark.timeout(20)
def test_a_login_that_fails_before_it_reads_its_orders_is_reported(monkeypatch):
    stand_in_for_ssh(monkeypatch, "echo Connection refused >&2; exit 255")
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
