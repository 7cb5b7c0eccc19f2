"""Saves a deployment's record and its members' models in one zip archive, and goes on from such an archive.

The archive holds no key, so it cannot bring back one that has been replaced. It is never unpacked: each entry is read
under a name that is worked out here.
"""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import msgspec

from lmsnet.workflows.deploy import roll_out
from lmsnet.workflows.deployed_hosts import DeployedHosts
from lmsnet.workflows.deployment_files import save_state
from lmsnet_deploy.deployment_state import COMMANDS, DeploymentState
from lmsnet_deploy.hosts import Host
from lmsnet_deploy.on_host.services import SavedModel, ToRestore
from lmsnet_deploy.ssh import in_parallel
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.runtime.files import MODEL_KEYS, member_folder, write_whole

CONTENTS = "backup.json"
HOSTS_FILE = "hosts.toml"  # only for the user to take out, on a new workstation
LARGEST_ENTRY_BYTES = 2**26
UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    KeyError,
    ValueError,
    msgspec.DecodeError,
    BadInput,
)


@dataclass
class _Contents:
    """What a backup says of itself. The names of its fields are the keys of the stored file."""

    state: DeploymentState
    lineages: dict[str, str]  # of the models that it has, by the names of their members' folders


def _folder_name(member: NodeId) -> str:
    return member_folder(Path(), member).name


def _entry_of(folder_name: str) -> str:
    return f"models/{folder_name}.json"


def _members_on(host: Host, nodes: list[NodeId], deployed: DeployedHosts) -> list[str]:
    """Return the folder names of a host's nodes, and that of a coordinator if this is the host that would have it."""
    is_first = host.place == deployed.hosts.host[0].place
    return [_folder_name(member) for member in ([*nodes, COORDINATOR] if is_first else nodes)]


def back_up(deployed: DeployedHosts, path: Path | None) -> None:
    """Write a backup of the hosts that can be reached, to a new file that only this user can read."""
    path = path or deployed.file.with_name(f"{deployed.file.stem}-backup-{datetime.now():%Y%m%d-%H%M%S}.zip")
    # An earlier backup may hold the only model of a host that has died since.
    require(not path.exists(), f"{path} exists, and nothing is overwritten; choose another name")
    state = deployed.existing_state()

    def fetch(index: int) -> dict[str, SavedModel]:
        host = deployed.hosts.host[index]
        answer = deployed.call(host, "back-up", _members_on(host, deployed.found[index].ids, deployed))
        return json.loads(answer) if answer else {}

    models: dict[str, SavedModel] = {}
    for of_one_host in in_parallel(fetch, range(len(deployed.found))):
        models |= of_one_host
    try:
        write_whole(path, _archive_of(state, models, deployed.file), mode=0o600)
    except OSError as error:
        raise BadInput(f"cannot write the backup {path}: {error.strerror}; choose another name") from None
    deployed.say(f"wrote {path}, with the record and the models of {len(models)} of the deployment's members")
    for host in state.hosts:
        if lacking := [name for name in map(_folder_name, host.nodes or ()) if name not in models]:
            deployed.say(f"it has no model of {', '.join(lacking)}, on {host.ssh}; keep any earlier backup that has")


def _archive_of(state: DeploymentState, models: dict[str, SavedModel], hosts_file: Path) -> bytes:
    contents = _Contents(state, {name: model["lineage"] for name, model in models.items()})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(CONTENTS, msgspec.json.format(msgspec.json.encode(contents)))
        archive.writestr(HOSTS_FILE, hosts_file.read_bytes())
        for name, model in models.items():
            archive.writestr(_entry_of(name), model["text"])
    return buffer.getvalue()


def _read_backup(path: Path) -> tuple[DeploymentState, dict[str, SavedModel]]:
    """Return the state in a backup, and its models by the names of their members' folders."""
    try:
        with zipfile.ZipFile(path) as archive:
            contents = msgspec.json.decode(_read_entry(archive, CONTENTS), type=_Contents)
            models = {
                name: SavedModel(text=_read_model(archive, _entry_of(name)), lineage=lineage)
                for name, lineage in contents.lineages.items()
            }
    except OSError as error:
        raise BadInput(f"cannot read the backup {path}: {error.strerror or error}") from None
    except UNREADABLE as error:
        raise BadInput(f"{path} is damaged, or was not written by `lmsnet hosts backup`: {error}") from None
    return contents.state, models


def _read_entry(archive: zipfile.ZipFile, name: str) -> bytes:
    require(name in archive.namelist(), f"it has no {name}")
    require(archive.getinfo(name).file_size <= LARGEST_ENTRY_BYTES, f"{name} is too large")
    return archive.read(name)


def _read_model(archive: zipfile.ZipFile, name: str) -> str:
    text = _read_entry(archive, name).decode()
    model = json.loads(text)
    is_model = isinstance(model, dict) and model.keys() >= MODEL_KEYS and isinstance(model["round"], int)
    require(is_model, f"{name} is no model")
    return text


def restore(deployed: DeployedHosts, path: Path, roll_back: bool) -> None:
    """Deploy, and give each member its model from a backup unless it has learnt on from that.

    With `roll_back`, those that have get the backup's too. A model that is replaced is kept beside its member's folder.
    """
    saved, models = _read_backup(path)
    present = deployed.latest_state()
    require(
        _is_backup_of(saved, present, deployed),
        f"{path} is a backup of another deployment than that of {deployed.file}, so nothing was changed; "
        f"it ran on {', '.join(f'{host.ssh}:{host.dir}' for host in saved.hosts)}",
    )
    state = _state_to_go_on_from(saved, present, is_running=bool(deployed.copies))
    if not present.serial:
        deployed.require_no_host_unnamed(state)
        save_state(deployed.file, state)  # so that `deploy` can mend an option, such as a path that is wrong here

    def put_models(host: Host) -> None:
        names = _members_on(host, host.nodes or [], deployed)
        request = ToRestore(models={name: models[name] for name in names if name in models}, roll_back=roll_back)
        deployed.carry_out(host, "restore", request)

    placed = {node for host in roll_out(deployed, state, put_models).hosts for node in host.nodes or ()}
    for node in sorted(node for host in saved.hosts for node in host.nodes or ()):
        if node not in placed and _folder_name(node) in models:
            deployed.say(f"no host has node {node}; to restore its model, give its successor nodes = [{node}]")


def _is_backup_of(saved: DeploymentState, present: DeploymentState, deployed: DeployedHosts) -> bool:
    """Return whether a backup is of this deployment. Where an identity is lacking, the hosts must tell."""
    if saved.identity and present.identity:
        return saved.identity == present.identity
    return any(map(saved.knows, deployed.hosts.host))


def _state_to_go_on_from(saved: DeploymentState, present: DeploymentState, is_running: bool) -> DeploymentState:
    """Return the newer of two states, with all keys that either knows to have been replaced."""
    state = saved if saved.serial > present.serial else present
    options = state.options
    if not is_running:  # `remove` forgets the commands
        options = {name: saved.options[name] for name in COMMANDS if name in saved.options} | options
    return replace(state, options=options, retired_keys=sorted({*saved.retired_keys, *present.retired_keys}))
