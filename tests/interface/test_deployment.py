"""A deployment touches only its own hosts, leaks neither keys nor passwords, and links the right nodes.

The hosts here are only folders.
"""

import json
import math
import re
import shlex
import shutil
import subprocess
import tomllib
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from brokers import Mosquitto
from lmsnet import BadInput
from lmsnet.workflows.deploy import deploy as deploy_to
from lmsnet.workflows.deploy import remove
from lmsnet.workflows.deployed_hosts import DeployedHosts
from lmsnet.workflows.deployment_backup import back_up, restore
from lmsnet.workflows.deployment_key import rekey
from lmsnet.workflows.deployment_options import as_options, as_settings
from lmsnet_deploy import bundle
from lmsnet_node.runtime.files import last_model
from lmsnet_node.runtime.keys import Key
from mock_hosts import MockHosts
from support import cli, free_ports, unpack_stored, until


def mock_hosts(folder, monkeypatch):
    hosts = MockHosts(folder, bundle.build())
    monkeypatch.setenv("PATH", hosts.path_variable)
    return hosts


@pytest.fixture
def hosts(monkeypatch):
    return mock_hosts("hosts", monkeypatch)


def on(hosts_file, command, *arguments):
    """Run a command's workflow in this process, and return the text of its failures."""
    deployed = DeployedHosts(Path(hosts_file), print)
    command(deployed, *arguments)
    return "\n".join(deployed.failures.values())


def deploy(hosts_file, target=None, settings=(), **options):
    """Deploy in this process, which does not wait for the nodes to answer as the command does."""
    assert not on(hosts_file, deploy_to, options, as_settings(target, None, (), None, settings))


@pytest.fixture
def three_deployed(hosts):
    """Return the hosts file of a deployment on three hosts."""
    hosts_file = hosts.write_hosts_file("a/hosts.toml", pi1=None, pi2=None, pi3=None)
    deploy(hosts_file, "temp", reader="./read-temp", output_command="publish --password SECRET")
    return hosts_file


def test_remove_touches_only_the_hosts_that_it_is_given(hosts, three_deployed):
    cli("hosts", "remove", hosts.write_hosts_file("a/third.toml", pi3=None))
    assert list(hosts.units()) == ["pi1 node-0", "pi2 node-1"]
    said = cli("hosts", "remove", hosts.write_hosts_file(three_deployed, pi1=None)).stderr
    assert list(hosts.units()) == ["pi2 node-1"]
    assert "left pi2" in said


def test_a_host_of_another_deployment_is_refused_until_it_is_freed(hosts, three_deployed):
    deploy(hosts.write_hosts_file("b/hosts.toml", lab=[10]), "co2", reader="./read-co2")
    before = hosts.units()
    with_pi3 = hosts.write_hosts_file("b/hosts.toml", lab=[10], pi3=[11])
    for verb in ("deploy", "remove"):
        assert "another deployment runs on pi3" in cli("hosts", verb, with_pi3, status=2).stderr
    assert hosts.units() == before

    cli("hosts", "remove", hosts.write_hosts_file("third.toml", pi3=None))
    deploy(with_pi3)
    deploy(hosts.write_hosts_file(three_deployed, pi1=None, pi2=None))  # which must leave pi3 to its new owner
    readers = {name: "co2" if "./read-co2" in unit else "temp" for name, unit in hosts.units().items()}
    assert readers == {"lab node-10": "co2", "pi1 node-0": "temp", "pi2 node-1": "temp", "pi3 node-11": "co2"}


def test_a_file_never_takes_down_a_host_that_it_has_never_listed(hosts, three_deployed):
    shutil.copytree("a", "laptop")
    deploy(hosts.write_hosts_file(three_deployed, pi1=None, pi2=None, pi3=None, pi4=None))
    before = hosts.units()
    for hosts_file in ("laptop/hosts.toml", hosts.write_hosts_file("new/hosts.toml", lab=None, pi3=None)):
        with pytest.raises(BadInput, match=r"pi4, which .* has never listed"):
            deploy(hosts_file, "co2", reader="./read-co2")
    assert hosts.units() == before


def test_a_workstation_with_only_the_hosts_file_takes_over_even_under_new_names(hosts, three_deployed):
    before = hosts.units()
    (hosts.folder / "attic").symlink_to("pi3")
    deploy(hosts.write_hosts_file("other/hosts.toml", pi1=None, pi2=None, attic=None))
    (hosts.folder / "attic").unlink()
    assert hosts.units() == {name: unit.replace("--name=pi3", "--name=attic") for name, unit in before.items()}
    assert Path("other/lab.key").read_text() == Path("a/lab.key").read_text()


@pytest.mark.parametrize("is_removed_first", [False, True])
def test_a_replaced_key_never_comes_back(hosts, three_deployed, is_removed_first):
    shutil.copytree("a", "laptop")
    Path("a/lab.key").unlink()
    Key.generate().write(Path("a/lab.key"))
    deploy(three_deployed)
    if is_removed_first:
        cli("hosts", "remove", three_deployed)
    with pytest.raises(BadInput, match="has been replaced"):
        deploy("laptop/hosts.toml")
    Path("laptop/lab.key").unlink()
    deploy("laptop/hosts.toml")
    # The laptop fetches the present key, unless `remove` has taken it off the hosts. Then it makes a new one.
    has_present_key = Path("laptop/lab.key").read_text() == Path("a/lab.key").read_text()
    assert has_present_key == (not is_removed_first)


def test_a_password_is_private_and_gone_after_remove(hosts, three_deployed):
    def holders():
        return [path for path in Path().rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]

    assert {path.stat().st_mode & 0o777 for path in holders()} == {0o600}
    cli("hosts", "remove", three_deployed)
    assert holders() == []
    deploy(three_deployed, reader="./read-temp")
    assert list(hosts.units()) == ["pi1 node-0", "pi2 node-1", "pi3 node-2"]


def test_a_host_whose_units_would_not_outlast_a_logout_is_a_failure(hosts, three_deployed):
    (hosts.folder / "pi2" / "may-not-linger").touch()
    said = cli("hosts", "deploy", three_deployed, status=2).stderr
    assert "pi2: its nodes will stop at the next logout" in said


def test_a_reader_may_use_sudo(hosts, three_deployed):
    assert not [unit for unit in hosts.units().values() if "NoNewPrivileges" in unit]


@pytest.mark.parametrize("has_own_record", [True, False])
def test_a_deployment_of_the_last_release_goes_on_with_its_ids_and_options(monkeypatch, has_own_record):
    stored = unpack_stored("5d67e90", "deployment")
    hosts = mock_hosts(stored / "hosts", monkeypatch)
    hosts_file = hosts.write_hosts_file(stored / "desk/hosts.toml", pi3=None, pi1=None, pi2=None)
    record = hosts_file.with_suffix(".deployed.json")
    if not has_own_record:
        record.unlink()
    deploy(hosts_file)
    assert list(hosts.units()) == ["pi1 node-0", "pi2 node-1", "pi3 node-2"]
    assert all("--reader=./read-temp" in unit for unit in hosts.units().values())
    assert "forgetting = 0.98" in (hosts.installation("pi2") / "experiment.toml").read_text()
    assert json.loads(record.read_text())["identity"]
    assert '"--listen" "0.0.0.0:5602"' in hosts.units()["pi3 node-2"]


# Two deployments on the same hosts.


def files_on(hosts, pattern="pi*/*/**/*"):
    """Return the content of the files on the hosts, by their paths."""
    return {path: path.read_bytes() for path in hosts.folder.glob(pattern) if path.is_file()}


@pytest.fixture
def two_deployed(hosts):
    """Return the hosts file of a deployment on two hosts."""
    hosts_file = hosts.write_hosts_file("a/hosts.toml", pi1=None, pi2=None)
    deploy(hosts_file, "temp", reader="./read-temp")
    return hosts_file


@pytest.mark.parametrize(("name", "folder"), [({"name": "hum"}, None), ({}, "lmsnet-hum")], ids=["name", "dir"])
def test_two_deployments_share_a_host_and_a_folder_and_no_command_touches_the_other(hosts, name, folder):
    deploy(hosts.write_hosts_file("a/hosts.toml", pi1=None), "temp", reader="./read-temp")
    first = files_on(hosts)
    first_key = Path("a/lab.key").read_text()
    second = hosts.write_hosts_file("a/hum.toml", name | {"base_port": 5700}, folder, pi1=None)
    deploy(second, "hum", reader="./read-hum")
    assert list(hosts.units()) == ["pi1 node-0", "pi1 hum-node-0"]
    assert Path("a/hum.deployed.key").read_text() != first_key

    assert not on(second, rekey)
    assert Path("a/hum.deployed.key").read_text() == (hosts.installation("pi1", "lmsnet-hum") / "lab.key").read_text()
    assert not on(second, remove)
    assert list(hosts.units()) == ["pi1 node-0"]
    assert first.items() <= files_on(hosts).items()
    assert Path("a/lab.key").read_text() == first_key


@pytest.mark.parametrize(
    ("top", "folder", "complaint"),
    [
        ({"name": "hum"}, None, "pi2: port 5601 belongs to the deployment in .*pi2/lmsnet; put base_port = 5700"),
        ({"name": "hum", "base_port": 5700}, "lmsnet", "another deployment runs on pi1, pi2"),
        ({"name": "../hum"}, "other", "name is '../hum'; give up to 32 letters"),
    ],
)
def test_a_clash_is_named_before_anything_changes(hosts, two_deployed, top, folder, complaint):
    second = hosts.write_hosts_file("b/hosts.toml", top, folder, pi1=None, pi2=None)
    before = files_on(hosts)
    with pytest.raises(BadInput, match=complaint):
        deploy(second, "hum", reader="./read-hum")
    assert files_on(hosts) == before
    assert list(Path("b").iterdir()) == [second]


def test_a_unit_whose_name_was_taken_is_named_and_can_be_removed(hosts, two_deployed):
    """An earlier release wrote such a unit, and only then found that it could not be enabled."""
    second = hosts.write_hosts_file("b/hosts.toml", {"base_port": 5700}, "other", pi1=None)
    shutil.copy(hosts.installation("pi1") / "lmsnet-node-0.service", hosts.installation("pi1", "other"))
    with pytest.raises(BadInput, match=r"the unit lmsnet-node-0\.service belongs to the deployment in"):
        deploy(second, "hum", reader="./read-hum")
    assert not on(second, remove)
    assert "stop" not in (hosts.folder / "pi1/systemctl.log").read_text()
    assert list(hosts.folder.glob("pi1/*/*.service")) == [hosts.installation("pi1") / "lmsnet-node-0.service"]


def test_a_deployment_takes_a_name_only_if_it_keeps_its_folders(hosts, two_deployed):
    with pytest.raises(BadInput, match='add dir = "lmsnet" to each host'):
        deploy(hosts.write_hosts_file(two_deployed, {"name": "temp"}, pi1=None, pi2=None))
    deploy(hosts.write_hosts_file(two_deployed, {"name": "temp"}, "lmsnet", pi1=None, pi2=None))
    assert list(hosts.units()) == ["pi1 temp-node-0", "pi2 temp-node-1"]


# The change of key.


@contextmanager
def out_of_reach(hosts, host):
    (hosts.folder / host).rename("away")
    yield
    Path("away").rename(hosts.folder / host)


def key_on(hosts, host):
    return (hosts.installation(host) / "lab.key").read_text()


def test_rekey_changes_only_the_key_and_a_repeat_reaches_a_host_that_was_away(hosts, two_deployed, capsys):
    shutil.copytree("a", "laptop")
    old_key = key_on(hosts, "pi1")
    units = hosts.units()
    with out_of_reach(hosts, "pi2"):
        assert "pi2 may still run with the old key" in on(two_deployed, rekey)
    assert key_on(hosts, "pi1") == Path("a/lab.key").read_text() != old_key
    assert not on(two_deployed, rekey)
    assert key_on(hosts, "pi1") == key_on(hosts, "pi2") == Path("a/lab.key").read_text() != old_key
    assert Path("a/lab.key").stat().st_mode & 0o777 == 0o600
    assert hosts.units() == units
    assert "pi2: restarted lmsnet-node-1" in capsys.readouterr().out
    with pytest.raises(BadInput, match="has been replaced"):
        deploy("laptop/hosts.toml")


def test_a_node_that_got_the_key_but_did_not_restart_does_so_at_the_next_deploy(hosts, two_deployed, capsys):
    (hosts.folder / "pi2/may-not-restart").touch()
    assert "pi2 may still run with the old key" in on(two_deployed, rekey)
    (hosts.folder / "pi2/may-not-restart").unlink()
    capsys.readouterr()
    deploy(two_deployed)
    said = capsys.readouterr().out
    assert "pi1: kept lmsnet-node-0" in said
    assert "pi2: restarted lmsnet-node-1" in said


def test_a_lost_host_is_said_to_hold_the_key_until_that_is_changed(hosts, two_deployed, capsys):
    offer = "pi2 still holds the key, which lets anyone into the deployment; to change it, run "
    offer += "`lmsnet hosts rekey a/hosts.toml`"
    only_pi2 = hosts.write_hosts_file("a/lost.toml", pi2=None)
    with out_of_reach(hosts, "pi2"):
        assert offer in on(only_pi2, remove)
        deploy(hosts.write_hosts_file(two_deployed, pi1=None))
        assert offer in capsys.readouterr().out
    assert not on(two_deployed, rekey)
    assert key_on(hosts, "pi2") != key_on(hosts, "pi1")  # though it was back by then
    with out_of_reach(hosts, "pi2"):
        deploy(two_deployed)
    assert "holds the key" not in capsys.readouterr().out


# Backups.


def save_model(hosts, node, round_number, boot="001"):
    """Save a model as a node on the host pi1 or pi2 would, and return the node's folder."""
    folder = hosts.installation(f"pi{node + 1}") / "runs" / f"node-{node}"
    (folder / boot).mkdir(parents=True, exist_ok=True)
    model = {"round": round_number, "weights": [node], "dropped": {}, "settings": {}, "memory": {}}
    (folder / boot / "model.json").write_text(json.dumps(model))
    return folder


@pytest.fixture
def backup(hosts, two_deployed):
    """Return a backup of two nodes, each in round 100."""
    for node in (0, 1):
        save_model(hosts, node, 100)
    assert not on(two_deployed, back_up, Path("saved.zip"))
    return Path("saved.zip")


def replace_card(hosts, host):
    shutil.rmtree(hosts.folder / host)
    hosts.write_hosts_file("unused.toml", **{host: None})


def test_restore_gives_a_new_card_its_model_and_keeps_newer_ones_unless_asked(hosts, two_deployed, backup):
    assert backup.stat().st_mode & 0o777 == 0o600
    with pytest.raises(BadInput, match="nothing is overwritten"):
        on(two_deployed, back_up, backup)
    healthy = save_model(hosts, 0, 200, boot="002")
    replace_card(hosts, "pi2")
    renewed = save_model(hosts, 1, 201)  # it has started afresh, in its neighbour's round
    assert not on(two_deployed, restore, backup, False)
    assert list(hosts.units()) == ["pi1 node-0", "pi2 node-1"]
    assert [last_model(folder)["round"] for folder in (healthy, renewed)] == [200, 100]
    assert last_model(renewed.with_suffix(".1"))["round"] == 201

    assert not on(two_deployed, restore, backup, True)
    assert [last_model(folder)["round"] for folder in (healthy, healthy.with_suffix(".1"))] == [100, 200]


def test_a_backup_and_the_hosts_file_are_enough_when_all_else_is_lost(hosts, two_deployed, backup):
    units = hosts.units()
    old_key = key_on(hosts, "pi1")
    for host in ("pi1", "pi2"):
        replace_card(hosts, host)
    shutil.rmtree("a")
    with zipfile.ZipFile(backup) as archive:
        archive.extract("hosts.toml", "new")
        assert not [name for name in archive.namelist() if old_key.strip().encode() in archive.read(name)]
    assert not on("new/hosts.toml", restore, backup, False)
    assert hosts.units() == units
    assert last_model(hosts.installation("pi2") / "runs/node-1")["weights"] == [1]
    assert key_on(hosts, "pi2") == Path("new/lab.key").read_text() != old_key


def test_restore_brings_back_no_retired_key(hosts, two_deployed, backup):
    shutil.copytree("a", "laptop")
    assert not on(two_deployed, rekey)
    with pytest.raises(BadInput, match="has been replaced"):
        on("laptop/hosts.toml", restore, backup, False)
    shutil.copy("a/hosts.toml", "hosts.toml")
    assert not on("hosts.toml", restore, backup, False)
    assert key_on(hosts, "pi1") == Path("lab.key").read_text() == Path("a/lab.key").read_text()


def test_the_backup_of_another_deployment_is_refused(hosts, backup):
    other = hosts.write_hosts_file("b/hosts.toml", pi3=None)
    with pytest.raises(BadInput, match="a backup of another deployment"):
        on(other, restore, backup, False)
    deploy(other, "co2", reader="./read-co2")
    before = files_on(hosts)
    assert "a backup of another deployment" in cli("hosts", "restore", other, backup, status=2).stderr
    assert files_on(hosts) == before


def test_a_backup_writes_nothing_under_names_of_its_own_and_a_damaged_one_is_refused(hosts, two_deployed, backup):
    with zipfile.ZipFile(backup) as archive:
        contents = json.loads(archive.read("backup.json"))
        model = archive.read("models/node-0.json")

    def restore_with(**changes):
        with zipfile.ZipFile("odd.zip", "w") as odd:
            odd.writestr("backup.json", json.dumps(contents | changes))
            odd.writestr("models/../stray.json", model)
            odd.writestr("models/node-0.json", "{}")
        on(two_deployed, restore, Path("odd.zip"), True)

    restore_with(lineages={"../stray": ""})
    assert not list(Path().rglob("*stray*"))
    with pytest.raises(BadInput, match=r"node-0\.json is no model"):
        restore_with()
    with pytest.raises(BadInput, match="no name of a deployment"):
        restore_with(state=contents["state"] | {"label": "/../stray"})
    with pytest.raises(BadInput, match="is damaged, or was not written by"):
        on(two_deployed, restore, two_deployed, False)
    zipfile.ZipFile("foreign.zip", "w").close()
    with pytest.raises(BadInput, match=r": it has no backup\.json$"):
        on(two_deployed, restore, Path("foreign.zip"), False)


def test_hosts_that_cannot_be_asked_are_not_said_to_have_no_deployment(hosts):
    hosts_file = hosts.write_hosts_file("a/hosts.toml", pi1=None)
    with out_of_reach(hosts, "pi1"), pytest.raises(BadInput, match="could not be asked"):
        on(hosts_file, back_up, None)


# A broker.


@pytest.fixture
def password_file():
    path = Path("broker.txt")
    path.touch(0o600)
    path.write_text("SECRET\n")
    return path


def test_the_brokers_password_lies_in_one_private_file_on_each_host_until_it_is_dropped(hosts, password_file, capsys):
    def holders():
        return {path.name: path.stat().st_mode & 0o777 for path in Path().rglob("*") if holds_it(path)}

    def holds_it(path):
        return path.is_file() and b"SECRET" in path.read_bytes()

    hosts_file = hosts.write_hosts_file("a/hosts.toml", pi1=None)
    given = as_options(True, mqtt="mqtt://pi@127.0.0.1", topic="t/{name}", mqtt_password_file=str(password_file))
    deploy(hosts_file, "temp", **given)
    password_file.write_text("NEW SECRET\n")
    deploy(hosts_file)
    assert "restarted lmsnet-node-0" in capsys.readouterr().out

    password_file.unlink()  # as on another workstation, which takes it from the hosts
    deploy(hosts.write_hosts_file(hosts_file, pi1=None, pi2=None), **as_options(False))
    assert (hosts.installation("pi2") / "mqtt.password").read_text() == "NEW SECRET\n"
    assert holders() == {"mqtt.password": 0o600}
    assert '"--topic=t/pi2" "--mqtt-password-file=mqtt.password" "--output=' in hosts.units()["pi2 node-1"]
    assert not on(hosts_file, remove)
    assert holders() == {}


def test_each_node_has_its_own_name_topic_and_port_for_metrics(hosts):
    Path("hosts.toml").write_text("""
        host = [
            { ssh = "pi@pi1.local", address = "127.0.0.1", nodes = [0, 1] },
            { ssh = "pi2", address = "127.0.0.1", sensor = "50% north" },
            { ssh = "pi3", address = "127.0.0.1", reader = "./read" },
        ]""")
    broker = ["--mqtt", "mqtt://127.0.0.1", "--topic", "t/{name}/{id}", "--metrics", "9464", "--step", "10min"]
    cli("hosts", "units", "hosts.toml", "--target", "temp", *broker)
    units = [path.read_text() for path in sorted(Path("units").glob("*/*.service"))]
    assert [re.findall(r'"--(?:name=|topic=|reader=|metrics" ")([^"]*)', unit) for unit in units] == [
        ["pi1-0", "t/pi1-0/0", "9464"],
        ["pi1-1", "t/pi1-1/1", "9465"],
        ["50%% north", "t/50%% north/2", "9464"],
        ["pi3", "./read", "9464"],
    ]
    assert tomllib.loads(Path("units/host-0/experiment.toml").read_text())["data"]["step"] == "10min"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"topic": "north"}, "for several nodes; give each its own"),
        ({"reader": "./read"}, "both give the readings"),
        ({"mqtt": "mqtt://pi:SECRET@127.0.0.1"}, "--mqtt holds a password"),
        ({"mqtt_password_file": "SECRET"}, "names does not exist"),
        ({"metrics": "5601"}, "pi2: port 5601 belongs to a member of this deployment"),
    ],
)
def test_bad_options_for_a_broker_are_refused_and_not_stored(hosts, options, complaint):
    hosts_file = hosts.write_hosts_file("a/hosts.toml", pi1=None, pi2=None)
    with pytest.raises(BadInput, match=complaint) as refusal:
        deploy(hosts_file, "temp", **{"mqtt": "mqtt://pi@127.0.0.1", "topic": "{id}"} | options)
    assert "SECRET" not in str(refusal.value)
    assert list(Path("a").iterdir()) == [hosts_file]


@pytest.mark.long
def test_the_command_in_a_unit_reads_from_a_real_broker_and_publishes_to_it(hosts, password_file, spawn):
    with closing(Mosquitto()) as broker:
        subprocess.run(["mosquitto_passwd", "-c", "-b", "users", "pi", "SECRET"], check=True)
        listener = broker.start("password_file users").listen("out/#")
        hosts_file = hosts.write_hosts_file("a/hosts.toml", {"base_port": free_ports(1)[0]}, pi1=None)
        url = f"mqtt://pi@127.0.0.1:{broker.guarded_port}"
        given = as_options(True, mqtt=url, topic="in/{name}", mqtt_password_file=str(password_file), publish="out")
        deploy(hosts_file, "temp", **given)
        words = shlex.split(re.search("ExecStart=(.*)", hosts.units()["pi1 node-0"])[1].replace("0.0.0.0", "127.0.0.1"))
        spawn("lmsnet", *words[words.index("node") :], cwd=hosts.installation("pi1"))
        until(lambda: broker.subscriptions_to("in/pi1"))
        listener.send("in/pi1", "20.5")
        (line,) = until(lambda: listener.lines("out/pi1/temp"))
    assert (line["sensor"], line["target"]) == ("pi1", 20.5)


# The graph.


def list_pis(hosts, numbers, path="a/hosts.toml"):
    """Write a hosts file of the hosts with these numbers. If they come new and in order, pi3 gets node 3."""
    return hosts.write_hosts_file(path, **{f"pi{number}": None for number in numbers})


def links(units):
    """Return the ids in the --peers of each node's unit, by the node's id."""
    found = {}
    for unit in units:
        if node := re.search(r'"--id" "(\d+)"', unit):
            found[int(node[1])] = {int(peer) for peer in re.findall(r"(\d+)=127\.0\.0\.1", unit)}
    return found


def deployed_links(hosts):
    return links(hosts.units().values())


def all_to_all(ids):
    return {node: set(ids) - {node} for node in ids}


def ring(ids):
    return {node: {ids[at - 1], ids[(at + 1) % len(ids)]} for at, node in enumerate(ids)}


def eight_nearest(places):
    """Return the links of nodes at these places, by id: two are linked if either is among the other's eight nearest."""
    nearest = {}
    for node, here in places.items():
        distances = {other: math.dist(here, there) for other, there in places.items() if other != node}
        nearest[node] = set(sorted(distances, key=distances.get)[:8])
    return {a: {b for b in places if b in nearest[a] or a in nearest[b]} for a in places}


def in_a_row(ids):
    return {node: (at, 0) for at, node in enumerate(ids)}


SCATTERED = {node: (node * 7 % 12 + node / 100, node * node % 5) for node in range(12)}


def test_nine_nodes_link_all_to_all_and_ten_go_by_the_order_of_the_hosts_file(hosts, capsys):
    deploy(list_pis(hosts, range(9)), "temp", reader="./read-temp")
    assert deployed_links(hosts) == all_to_all(range(9))
    assert "positions" not in capsys.readouterr().out

    order = [0, 1, 2, 9, 3, 4, 5, 6, 7, 8]
    deploy(list_pis(hosts, order))
    assert deployed_links(hosts) == eight_nearest(in_a_row(order)) != all_to_all(order)
    assert capsys.readouterr().out.count("--set positions=") == 1

    order.remove(4)
    deploy(list_pis(hosts, order))
    assert deployed_links(hosts) == all_to_all(order)


def test_positions_stay_with_their_hosts_when_one_is_lost_and_from_another_folder(hosts, monkeypatch):
    rows = [f"pi{node},{x},{y}\n" for node, (x, y) in SCATTERED.items()]
    Path("places.csv").write_text("host,x,y\n" + "".join(reversed(rows)))
    deploy(list_pis(hosts, range(12)), "temp", ["positions=places.csv"], reader="./read-temp")
    assert deployed_links(hosts) == eight_nearest(SCATTERED)

    monkeypatch.chdir("a")
    left = {node: place for node, place in SCATTERED.items() if node != 2}
    deploy(list_pis(hosts, left, "hosts.toml"))
    assert deployed_links(hosts) == eight_nearest(left)

    with pytest.raises(BadInput, match="lacks node 12, on pi12; add it"):
        deploy(list_pis(hosts, [*left, 12], "hosts.toml"))
    assert deployed_links(hosts) == eight_nearest(left)


def written_links(hosts_file, *settings, method="atc"):
    """Return the links in the units that `hosts units` writes to the folder `units`, and what it says."""
    words = [word for setting in settings for word in ("--set", setting)]
    said = cli(
        "hosts", "units", hosts_file, "--target", "temp", "--reader", "./read", "--method", method, *words
    ).stderr
    return links(path.read_text() for path in Path("units").glob("*/*.service")), said


@pytest.mark.parametrize("graph", [[], ["topology=nearest", "neighbours=8"]], ids=["default", "given"])
def test_a_list_of_positions_goes_by_id(hosts, graph):
    ids = list(range(1, 12))
    positions = json.dumps(list(SCATTERED.values()))
    found, _ = written_links(hosts.write_hosts_file("hosts.toml", pi=ids), f"positions={positions}", *graph)
    assert found == eight_nearest({node: SCATTERED[node] for node in ids})


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("nodes=4", all_to_all(range(4))),
        ("topology=ring", ring(range(4))),
        ("edges=[[0,1],[0,2],[2,3]]", {0: {1, 2}, 1: {0}, 2: {0, 3}, 3: {2}}),
    ],
)
def test_only_a_given_graph_replaces_the_default(hosts, setting, expected):
    found, _ = written_links(list_pis(hosts, range(4)), setting)
    assert found == expected


def test_a_node_with_more_neighbours_than_it_can_use_is_named(hosts):
    _, said = written_links(hosts.write_hosts_file("hosts.toml", pi=list(range(18))), "topology=star")
    assert "at most 16 neighbours, and these nodes have more: 0;" in " ".join(said.split())


@pytest.mark.parametrize(("method", "has_peers"), [("incremental", True), ("center", False)])
def test_a_protocol_with_a_layout_of_its_own_keeps_it(hosts, method, has_peers):
    found, said = written_links(list_pis(hosts, range(10)), method=method)
    assert found == (all_to_all(range(10)) if has_peers else {node: set() for node in range(10)})
    assert "positions" not in said


def test_a_method_that_needs_the_whole_graph_is_told_the_default_one(hosts):
    found, _ = written_links(list_pis(hosts, range(11)), method="dlms-bridge")
    network = tomllib.loads(Path("units/host-0/experiment.toml").read_text())["network"]
    assert found == eight_nearest(in_a_row(range(11)))
    assert network["edges"] == [[a, b] for a in range(11) for b in sorted(found[a]) if a < b]


@pytest.mark.parametrize("records", ["all", "on the hosts", "none"])
def test_a_deployment_of_the_last_release_keeps_its_ring_until_a_topology_is_set(monkeypatch, capsys, records):
    stored = unpack_stored("5d67e90", "deployment")
    hosts = mock_hosts(stored / "hosts", monkeypatch)
    hosts_file = stored / "desk/hosts.toml"
    record = hosts_file.with_suffix(".deployed.json")
    if records != "all":
        record.unlink()
    if records == "none":  # as if the units had been copied by hand
        for copy in hosts.folder.glob("*/lmsnet/deployed.json"):
            copy.unlink()
    deploy(list_pis(hosts, range(1, 5), hosts_file), "temp", reader="./read-temp")
    assert deployed_links(hosts) == ring(range(4))
    assert "keeps its ring" in capsys.readouterr().out

    record.unlink()  # so that the hosts' new copies must tell
    deploy(list_pis(hosts, range(1, 6), hosts_file))
    assert deployed_links(hosts) == ring(range(5))
    deploy(hosts_file, settings=["topology=complete"])
    assert deployed_links(hosts) == all_to_all(range(5))


def test_units_that_were_copied_by_hand_keep_their_graph_when_deploy_takes_over(hosts):
    hosts_file = list_pis(hosts, range(4))
    written_links(hosts_file)
    for number in range(4):
        shutil.copytree(f"units/host-{number}", hosts.installation(f"pi{number}"), dirs_exist_ok=True)
    deploy(hosts_file, "temp", reader="./read-temp")
    assert deployed_links(hosts) == all_to_all(range(4))


def test_horizons_reach_the_hosts(hosts):
    cli("hosts", "units", list_pis(hosts, range(2)), "--target", "temp", "--reader", "./read", "--horizon", "1,6h")
    assert tomllib.loads(Path("units/host-0/experiment.toml").read_text())["data"]["horizons"] == [1, "6h"]
