"""A host as the workstation sees it, with a stand-in for ssh."""

import os
from pathlib import Path

import pytest

from lmsnet_deploy.folder import Job
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.remote import Lan, RemoteHost
from lmsnet_deploy.site import Unreachable


@pytest.mark.timeout(20)
def test_a_login_that_fails_before_it_reads_its_orders_is_reported(monkeypatch):
    Path("ssh").write_text("#!/bin/sh\necho Connection refused >&2; exit 255\n")
    Path("ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    more_than_a_pipe_holds = "x" * 2**20
    host = RemoteHost(Lan(Hosts(host=[Host("pi1")]), more_than_a_pipe_holds), 0, [0])
    with pytest.raises(Unreachable, match="Connection refused"):
        host.glance(Job(Path(), "atc"))
    host.close()
