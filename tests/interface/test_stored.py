"""What a release has stored keeps opening. `scripts/make-stored-data` has a release write its archive."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from lmsnet_node.checkpoint import from_json
from support import ROOT, cli, free_ports, summary, unpack_stored

RELEASES = ("1f74b26", "5d67e90")


def resume(folder):
    """Return the words of a command that resumes the node in this folder."""
    return ["node", "start", "--id", 0, "--listen", f":{free_ports(1)[0]}", "--out", folder, "--resume"]


def holds(found, stored):
    """Return whether a summary has all that a stored one has. Later releases may add keys."""
    if isinstance(stored, dict):
        return all(holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == pytest.approx(stored)


@pytest.mark.parametrize("archive", sorted((ROOT / "tests" / "stored").glob("*.zip")), ids=lambda path: path.stem)
def test_it_gives_its_own_summary_again_and_replays(archive):
    shutil.unpack_archive(archive, "old")
    stored = json.loads(Path("old/summary.json").read_text())["methods"]
    assert holds(summary("report", "old")["methods"], stored)
    assert summary("replay", "old")["largest_difference"] < 1e-9


def test_its_models_predict_as_they_did():
    shutil.unpack_archive(ROOT / "tests/stored/format-1-recorded.zip", "old")
    assert cli("apply", "old", "old/log.csv").stdout == Path("old/applied.csv").read_text()


@pytest.mark.parametrize("name", ["rules", "recorded"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_run_with_a_restart_reports_and_replays(release, name):
    folder = unpack_stored(release, "runs") / name
    stored = json.loads((folder / "summary.json").read_text())["methods"]
    assert holds(summary("report", folder)["methods"], stored)
    assert summary("replay", folder)["largest_difference"] < 1e-9


def test_counts_that_are_later_than_the_model_replace_its_counts_but_not_its_blend():
    folder = unpack_stored("5d67e90", "runs") / "recorded"
    blended = next(method for method in lmsnet.load(folder).values() if "blend" in method.summary["nodes"]["0"])
    last_boot = max(blended.entry.job.member(0).glob("0*"))
    counts = {"dropped": {"stale": 2}, "learner": {"refused_rows": 7.0, "gate": {"refused": {"1": 125}}}}
    (last_boot / "counts.json").write_text(json.dumps(counts) + "\n")

    node = lmsnet.load(folder)[blended.name].summary["nodes"]["0"]
    assert (node["dropped"], node["refused_rows"], node["barred"]) == ({"stale": 2}, 7, {"1": 125})
    assert node["blend"] == blended.summary["nodes"]["0"]["blend"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_runs_models_apply(release):
    folder = unpack_stored(release, "runs") / "recorded"
    assert cli("apply", folder, folder / "log.csv").stdout == (folder / "applied.csv").read_text()


@pytest.mark.parametrize("release", RELEASES)
def test_every_filter_resumes_to_the_weights_that_the_release_itself_reached(release):
    nodes = unpack_stored(release, "nodes")
    for name, case in json.loads((nodes / "synthetic.json").read_text()).items():
        entry = cli(*resume(nodes / name), *case["words"], "--json").stdout
        found = from_json(json.loads(entry)["weights"])
        np.testing.assert_allclose(found, from_json(case["weights"]), atol=1e-12, err_msg=name)


@pytest.mark.parametrize("release", RELEASES)
def test_a_live_node_resumes_with_the_predictions_that_the_release_itself_made(release):
    nodes = unpack_stored(release, "nodes")
    case = json.loads((nodes / "live.json").read_text())
    words = [*resume(nodes / "live"), *case["words"], "--predictions"]
    lines = cli(*words, stdin=(nodes / "later.csv").read_text()).stdout.splitlines()
    predictions = [json.loads(line)["prediction"] for line in lines]
    # The first release saved no readings, and gave no line until it had its lags again.
    assert predictions[-len(case["predictions"]) :] == pytest.approx(case["predictions"], abs=1e-9)


def test_a_live_nodes_folder_reports_and_applies():
    nodes = unpack_stored("5d67e90", "nodes")
    case = json.loads((nodes / "live.json").read_text())
    assert holds(summary("report", nodes / "live"), case["summary"])
    assert cli("apply", nodes / "live", nodes / "later.csv").stdout == case["applied"]


def rename_state(memory):
    memory["learner"]["estimate"] = memory["learner"].pop("state")


def drop_state(memory):
    del memory["learner"]["state"]


def shorten_state(memory):
    memory["learner"]["state"].pop()


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [(rename_state, "it holds 'estimate'"), (drop_state, "it lacks 'state'"), (shorten_state, r"the shape \(2,\)")],
)
def test_a_model_that_does_not_fit_is_refused(spoil, complaint):
    folder = unpack_stored("5d67e90", "nodes") / "lms"
    path = folder / "001" / "model.json"
    model = json.loads(path.read_text())
    spoil(model["memory"])
    path.write_text(json.dumps(model))
    with pytest.raises(lmsnet.BadInput, match=complaint):
        lmsnet.Node(0, protocol="alone", taps=3, listen=free_ports(1)[0], out=folder, resume=True).start()
