import os
import platform
import shutil
import sys

import pytest

from lmsnet_deploy import bundle
from namespaces import HOSTS, WORKSTATION, Lan, sh
from support import cli, need


@pytest.fixture(scope="session")
def bare_lan(tmp_path_factory):
    need(os.geteuid() == 0, "root")
    for program in ("ip", "nft", "sshd", "ssh", "tcpdump"):
        need(shutil.which(program), program)
    lan = Lan(tmp_path_factory.mktemp("lan"))
    sh("mount", "-t", "tmpfs", "tmpfs", lan.folder)  # deleting three installations from a disk can take minutes
    try:
        lan.build()
        lan.first_check = lan.cli("hosts", "check", lan.hosts_file, status=2).stdout
        # The workstation's namespace has no route to PyPI, so pip is given the wheels beforehand.
        bundle.gather(
            lan.folder / "wheels", "{}.{}".format(*sys.version_info), platform.machine(), platform.libc_ver()[1]
        )
        lan.offline = [*lan.inside(WORKSTATION), "env", "PIP_NO_INDEX=1", f"PIP_FIND_LINKS={lan.folder}/wheels"]
        lan.first_install = cli("hosts", "install", lan.hosts_file, prefix=lan.offline).stderr
        yield lan
    finally:
        lan.destroy()
        sh("umount", "--lazy", lan.folder)


@pytest.fixture
def lan(bare_lan):
    yield bare_lan
    for machine in (*HOSTS, WORKSTATION):
        bare_lan.drop(machine)
