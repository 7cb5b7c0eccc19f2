"""A deployment touches only its own hosts, leaks neither keys nor passwords, and links the right nodes.

The hosts here are only folders.
"""

import json
import math
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from lmsnet import BadInput
from lmsnet.workflows.deploy import Deployment, as_settings
from lmsnet_deploy import bundle
from lmsnet_node.runtime.keys import Key
from mock_hosts import MockHosts
from support import cli, unpack_stored


def mock_hosts(folder, monkeypatch):
    hosts = MockHosts(folder, bundle.build())
    monkeypatch.setenv("PATH", hosts.path_variable)
    return hosts


@pytest.fixture
def hosts(monkeypatch):
    return mock_hosts("hosts", monkeypatch)


def deploy(hosts_file, target=None, settings=(), **options):
    """Deploy in this process, which does not wait for the nodes to answer as the command does."""
    deployment = Deployment(Path(hosts_file), print)
    deployment.deploy(options, as_settings(target, None, (), settings))
    assert not deployment.failures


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
    assert hosts.units() == before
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
