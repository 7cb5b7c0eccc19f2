"""Run folders that a release has written keep opening. Add one here for each new format."""

import json
import shutil
from pathlib import Path

import pytest

from support import ROOT, cli, summary


def holds(found, stored):
    """Later releases may add keys."""
    if isinstance(stored, dict):
        return all(holds(found[key], value) for key, value in stored.items())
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
