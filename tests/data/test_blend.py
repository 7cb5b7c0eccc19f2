import numpy as np
import pytest

import lmsnet
from recordings import real_task
from support import figures


def test_where_sharing_hurts_the_blend_does_not():
    result = lmsnet.simulate(real_task("soft", {"name": "shared", "blend": False}, {"name": "blend"}))
    assert figures(result, "mse_db") == pytest.approx({"alone": 25.32, "shared": 25.93, "blend": 25.14}, abs=0.1)
    assert result["blend"].summary["persistence_mse_db"] == pytest.approx(25.98, abs=0.01)


def test_the_blend_shields_the_others_from_a_stuck_sensor_which_is_named():
    stuck = {"kind": "stuck", "node": 0, "round": 5256, "value": 9999}
    method = lmsnet.simulate(real_task("soft", {}, fault=[stuck]))["atc"]
    assert 10 * np.log10(np.nanmean([method.curve("mse", k)[5256:] for k in range(1, 12)])) == pytest.approx(
        25.12, abs=0.1
    )
    assert [node["name"] for node in method.summary["nodes"].values() if node["data"]["stuck"]] == ["Aotizhongxin"]
