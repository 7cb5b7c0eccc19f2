"""A deployment touches only its own hosts, and leaks neither keys nor passwords. The hosts here are only folders."""

import json
import shutil
from pathlib import Path

import pytest

from lmsnet import BadInput
from lmsnet.workflows.deploy import Deployment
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


def deploy(hosts_file, target=None, **options):
    """Deploy in this process, which does not wait for the nodes to answer as the command does."""
    deployment = Deployment(Path(hosts_file), print)
    deployment.deploy(options, {"data.target": f'"{target}"'} if target else {})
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
