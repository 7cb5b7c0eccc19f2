"""The wheels that hosts get, and what is said when pip cannot gather them."""

import re
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

import lmsnet
from lmsnet.workflows.unit_files import EXPERIMENT, DeploymentSpec
from lmsnet_deploy import bundle
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_node.errors import BadInput
from support import ROOT

OUR_NUMPY = f"numpy=={metadata.version('numpy')}"
NO_NUMPY = f"ERROR: No matching distribution found for {OUR_NUMPY}"
OFFLINE = f"WARNING: Retrying (Retry(total=0)) after connection broken by 'NewConnectionError'\n{NO_NUMPY}"
TIMEOUT = "ReadTimeoutError: Read timed out."


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def headers_of(wheel):
    return next(metadata.distributions(path=[str(wheel)])).metadata


def test_a_sensors_libraries_are_the_extra_and_a_part_of_the_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert list(bundle.SENSOR) == project["optional-dependencies"]["sensor"]
    assert set(bundle.SENSOR) < set(project["dependencies"])


def test_our_wheel_is_small_and_requires_a_workstations_libraries_only_if_full():
    for folder in ("sensor", "full"):
        Path(folder).mkdir()
    wheel = bundle.own_wheel(Path("sensor"))
    assert wheel.stat().st_size < 1_900_000
    assert headers_of(wheel).get_all("Requires-Dist") == list(bundle.SENSOR)
    in_full = set(map(name_of, headers_of(bundle.own_wheel(Path("full"), full=True)).get_all("Requires-Dist")))
    assert {"pyarrow", "scipy", "matplotlib", "paho-mqtt"} <= in_full
    assert not {"pytest", "numba"} & in_full


@pytest.mark.long
def test_a_raspberry_pi_gets_a_sensors_libraries_and_what_they_require_and_no_more():
    wheels = bundle.gather(Path("wheels"), "3.11", "aarch64", "2.36")
    assert all("aarch64" in wheel.name or "none-any" in wheel.name for wheel in wheels)
    requires = {name_of(each["Name"]): each.get_all("Requires-Dist", []) for each in map(headers_of, wheels)}
    wanted = {"lmsnet", *map(name_of, bundle.SENSOR)}
    for _ in wheels:
        wanted |= {name_of(each) for name in wanted & set(requires) for each in requires[name] if "extra" not in each}
    assert set(map(name_of, bundle.SENSOR)) < set(requires) <= wanted
    assert not {"pandas", "pyarrow", "scipy", "networkx", "matplotlib", "bokeh"} & set(requires)
    assert sum(wheel.stat().st_size for wheel in wheels) < 35e6
    assert sum(entry.file_size for wheel in wheels for entry in zipfile.ZipFile(wheel).infolist()) < 130e6


def gather_with_a_pip_that_fails(*failures):
    """Gather with a pip whose first calls end with these errors. Return the numpy of each call, and what was said."""
    Path("pip").mkdir()  # which `python -m pip` finds first
    Path("pip/__init__.py").touch()
    Path("pip/__main__.py").write_text(
        "import sys\n"
        "print(sys.argv[-1], file=open('calls', 'a'), flush=True)\n"
        f"sys.exit({[*failures, 0]!r}[len(open('calls').readlines()) - 1])\n"
    )
    said = []
    bundle.gather(Path("wheels"), "3.11", "aarch64", "2.36", said.append)
    return Path("calls").read_text().split(), said


def test_a_download_that_breaks_off_is_tried_again_with_the_same_numpy():
    assert gather_with_a_pip_that_fails(TIMEOUT) == ([OUR_NUMPY, OUR_NUMPY], [])


def test_hosts_get_another_numpy_if_ours_has_no_wheel():
    calls, (remark,) = gather_with_a_pip_that_fails(NO_NUMPY)
    assert calls == [OUR_NUMPY, "numpy"]
    assert "has no wheel for Python 3.11" in remark


@pytest.mark.parametrize(
    ("failures", "cause"),
    [
        ([TIMEOUT, TIMEOUT], "Read timed out.; check this machine's access to PyPI"),
        ([OFFLINE], "NewConnectionError'; check this machine's access to PyPI"),
        (["ERROR: No matching distribution found for scipi"], "no wheel of scipi; if that is in `packages`"),
        (["ERROR: [Errno 28] No space left on device"], "free some space on this machine"),
        (["python: No module named pip"], "No module named pip$"),
    ],
)
def test_any_other_failure_of_pip_is_given_its_own_cause(failures, cause):
    with pytest.raises(BadInput, match=cause):
        gather_with_a_pip_that_fails(*failures)
    assert set(Path("calls").read_text().split()) == {OUR_NUMPY}


def test_packages_are_names_and_versions_for_all_hosts_or_for_one():
    hosts = Hosts([Host("a", packages=["smbus2", "scipy >=1.13, <2"]), Host("b")], packages=["x[y]==1.*", "smbus2"])
    assert [hosts.packages_of(host) for host in hosts.host] == [
        ["scipy >=1.13, <2", "smbus2", "x[y]==1.*"],
        ["smbus2", "x[y]==1.*"],
    ]
    for wrong in ("--pre", "", "./mine", "scipy pandas"):
        with pytest.raises(BadInput, match="give a name on PyPI"):
            Host("a", packages=[wrong])


def test_a_random_graph_reaches_the_hosts_as_its_edges():
    network = {"topology": "random", "nodes": 6, "probability": 0.5}
    spec = DeploymentSpec(lmsnet.Experiment(network=network, method=[{"protocol": "dlms-bridge"}]))
    plan = spec.plan_for(Hosts([Host("pi1")]))
    assert tomllib.loads(spec.shared_files(plan)[EXPERIMENT])["network"] == {"edges": plan.layout.edges, "nodes": 6}
