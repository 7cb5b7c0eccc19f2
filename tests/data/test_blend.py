"""On this task the shared model alone gives 25.93 dB, and 32.81 dB once a sensor sticks."""

import numpy as np
import pytest

from lmsnet.engines.batch import Batch
from lmsnet.experiment.resolved import resolve
from lmsnet.results.error_sums import WHOLE
from lmsnet_node.guard.readings import SOUND
from recordings import real_task
from support import db


def blend_only(*faults):
    resolved = resolve(real_task("soft", {}, fault=faults))
    sources = [resolved.recording.guarded.source(k) for k in range(12)]
    return resolved.recording, Batch(resolved.plans[-1], 0, 1, recording=sources).run().sums


def test_where_sharing_hurts_the_blend_does_not():
    _, sums = blend_only()
    assert sums.levels(list(range(12)), WHOLE)[0] == pytest.approx(25.14, abs=0.1)


def test_the_blend_shields_the_others_from_a_stuck_sensor_which_is_named():
    recording, sums = blend_only({"kind": "stuck", "node": 0, "round": 5256, "value": 9999})
    assert db(np.nanmean([sums.curve("mse", [k])[1][5256:] for k in range(1, 12)])) == pytest.approx(25.12, abs=0.1)
    refused = [(verdicts[5256:, 0] != SOUND).mean() for verdicts in recording.guarded.verdicts]
    assert [share > 0.5 for share in refused] == [True] + [False] * 11
