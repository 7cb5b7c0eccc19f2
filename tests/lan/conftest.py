"""One LAN of network namespaces, with lmsnet installed on its hosts, serves all the tests in this folder."""

import os
import platform
import shutil
import sys

import pytest

from lmsnet_deploy import bundle
from namespaces import HOSTS, WORKSTATION, NamespaceLan, output_of
from support import cli, need


@pytest.fixture(scope="session")
def installed_lan(tmp_path_factory):
    """Yield the LAN, with three more attributes.

    `first_check` and `first_install` are what those commands said of the fresh hosts. `offline` is the prefix of a
    command on the workstation whose pip finds the wheels without PyPI, to which that namespace has no route.
    """
    need(os.geteuid() == 0, "root")
    for program in ("ip", "nft", "sshd", "ssh", "tcpdump"):
        need(shutil.which(program), program)
    lan = NamespaceLan(tmp_path_factory.mktemp("lan"))
    # Writing and deleting installations on a disk is slow.
    output_of("mount", "-t", "tmpfs", "tmpfs", lan.folder)
    try:
        lan.build()
        lan.first_check = lan.cli("hosts", "check", lan.hosts_file, status=2).stdout
        wheels = lan.folder / "wheels"
        _, glibc = platform.libc_ver()
        bundle.gather(wheels, f"{sys.version_info.major}.{sys.version_info.minor}", platform.machine(), glibc)
        lan.offline = [*lan.inside(WORKSTATION), "env", "PIP_NO_INDEX=1", f"PIP_FIND_LINKS={wheels}"]
        lan.first_install = cli("hosts", "install", lan.hosts_file, prefix=lan.offline).stderr
        yield lan
    finally:
        lan.destroy()
        output_of("umount", "--lazy", lan.folder)


@pytest.fixture
def lan(installed_lan):
    """Yield the LAN, and afterwards clear the firewall rules that the test has set."""
    yield installed_lan
    for machine in (*HOSTS, WORKSTATION):
        installed_lan.clear_firewall(machine)
