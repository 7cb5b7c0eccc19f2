"""Puts this lmsnet on the hosts. They need no internet, no root and no compiler."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from lmsnet_deploy import bundle, on_host
from lmsnet_deploy.checks import HostCheck, examine_all
from lmsnet_deploy.hosts import Hosts
from lmsnet_deploy.site import Unreachable
from lmsnet_deploy.ssh import RemoteFailure, in_parallel, pack


def install(hosts: Hosts, say: Callable[[str], None]) -> dict[tuple[str, str], str]:
    """Returns what failed, by each host's place. One host's trouble does not hold up the others."""
    examined = examine_all(hosts)
    failures = {h.ssh.host.place: "\n".join(texts) for h in examined if (texts := h.failures("lmsnet", "address"))}
    by_kind: dict[tuple[str, str, str], list[HostCheck]] = {}
    for host in examined:
        if not host.failures("address"):
            say(f"{host.ssh.host.ssh}: up to date")
        elif not host.failures("lmsnet", "address"):
            python = "{}.{}".format(*host.facts["python"])
            by_kind.setdefault((python, host.facts["machine"], host.facts["libc"][1]), []).append(host)

    for kind, alike in by_kind.items():
        say(f"gathering wheels for Python {kind[0]} on {kind[1]}")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "wheels"
            wheels = pack(folder, bundle.gather(folder, *kind, say), compress=False)

        def send(host: HostCheck, wheels: bytes = wheels) -> None:
            settings = host.ssh.host
            try:
                host.ssh.run(*on_host.command(settings.python, "unpack", settings.folder, bundle.build()), stdin=wheels)
                say(f"{settings.ssh}: installed lmsnet {bundle.build()} in {host.facts['folder']}")
            except (Unreachable, RemoteFailure) as error:
                failures[settings.place] = f"{settings.ssh}: {error}"

        in_parallel(send, alike)
    return failures
