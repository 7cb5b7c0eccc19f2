"""Reads a hosts file, and makes sure that its machines are ready."""

from pathlib import Path

from lmsnet.basics.validation import read_toml, validate
from lmsnet_deploy.checks import examine_all
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_node.errors import require


def load_hosts(path: Path) -> Hosts:
    """Read and check a hosts file. Its `ssh_config` is relative to the file, and is made absolute."""
    raw = read_toml(path)
    if isinstance(config := raw.get("ssh_config"), str):
        raw["ssh_config"] = str(path.parent.absolute() / Path(config).expanduser())
        require(Path(raw["ssh_config"]).exists(), f"{path}: ssh_config names {raw['ssh_config']}, which does not exist")
    return validate(Hosts, raw, str(path), {"host": Host})


def require_ready(hosts: Hosts) -> None:
    """Raise BadInput, with every failure and its fix, unless all hosts can run this build."""
    failures = [text for host in examine_all(hosts) for text in host.failures()]
    require(not failures, "\n".join(failures))
