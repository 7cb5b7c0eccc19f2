"""The failure logic does what it was recorded to do."""

import json

import pytest

from traces import RECORDED, trace

TRACES = json.loads(RECORDED.read_text())


@pytest.mark.parametrize("case", TRACES)
def test_a_fixed_schedule_gives_its_recorded_trace(case):
    recorded, (protocol, seed) = TRACES[case], case.split()
    for member in recorded.values():
        member["weights"] = pytest.approx(member["weights"], abs=1e-10)
    assert trace(protocol, int(seed)) == recorded
