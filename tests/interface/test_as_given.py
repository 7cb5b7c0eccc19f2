"""What a user gives is used as it was given, or it is refused."""

import numpy as np
import pytest

import lmsnet
from oracles import network
from support import S8_EDGES, cli, s8_adjacency

RNG = np.random.default_rng(0)
LABELS = np.array([np.where(RNG.random(300) < share, 1.0, -1.0) for share in (0, 0.02, 0.1, 0.5, 0.5, 0.9, 0.98, 1)])
INPUTS = 3 * RNG.standard_normal((8, 300, 3)) + 0.6 * LABELS[..., None]


def test_ready_regressors_follow_the_textbook_recursion():
    experiment = lmsnet.Experiment(network={"edges": S8_EDGES}, method=[{"filter": "lms", "mu": 0.005}])
    result = lmsnet.simulate(experiment, data=(INPUTS, LABELS))
    assert result["atc"].weights == pytest.approx(network.atc(INPUTS, LABELS, s8_adjacency(), 0.005)[:, -1], abs=1e-12)
    assert not result["alone"].plan.method.guard


class Onlooker:
    seen = None

    def adapt(self, w, u, d):
        Onlooker.seen.extend(np.ravel(d).tolist())
        return w, d


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_users_filter_gets_raw_readings_unless_asked(is_asked):
    readings = np.append(RNG.integers(0, 2, 200), 65535)
    Onlooker.seen = []
    asked = {"standardize": True} if is_asked else {}
    experiment = lmsnet.Experiment(data=asked, method=[{"filter": Onlooker} | ({"guard": True} if is_asked else {})])
    lmsnet.simulate(experiment, data=[readings, readings], workers=1)
    assert (set(Onlooker.seen) == {0, 1, 65535}) != is_asked


@pytest.mark.parametrize(("run", "text"), [({"trials": 20}, "trials is 20"), ({"rounds": 600}, "last for 300")])
def test_what_arrays_cannot_give_is_refused(run, text):
    with pytest.raises(lmsnet.BadInput, match=text):
        lmsnet.simulate(lmsnet.Experiment(run=run), data=(INPUTS, LABELS))


@pytest.mark.parametrize("option", ["--target", "--peers", "--output", "--reader"])
def test_an_option_that_takes_one_value_refuses_a_second(option):
    said = cli("node", "start", "--id", 0, option, "1", option, "2", status=2).stderr
    assert f"{option} is given as '1' and '2'" in said


def test_partial_on_a_filter_that_has_none_is_refused_for_that_reason():
    method = {"filter": "apa", "partial": "mmax", "updated_taps": 2}
    with pytest.raises(lmsnet.BadInput, match="partial does not apply to atc with apa"):
        lmsnet.simulate(lmsnet.Experiment(method=[method]), data=[np.arange(50.0) ** 0.5] * 2)
