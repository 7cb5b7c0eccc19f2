"""The failure logic does what it was recorded to do."""

import json

import pytest

from traces import CASES, RECORDED, trace


@pytest.mark.parametrize(("protocol", "seed"), CASES)
def test_a_fixed_schedule_gives_its_recorded_trace(protocol, seed):
    recorded = json.loads(RECORDED.read_text())[f"{protocol} {seed}"]
    for member in recorded.values():
        member["weights"] = pytest.approx(member["weights"], abs=1e-10)
    assert trace(protocol, seed) == recorded
