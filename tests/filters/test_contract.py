"""What every filter must do."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmsnet import (
    CG,
    LMS,
    NLMS,
    RLS,
    Adaptive,
    BadInput,
    Diverged,
    Huber,
    MMax,
    Periodic,
    Sequential,
    Stochastic,
)
from lmsnet_node import filters
from lmsnet_node.checkpoint import from_json, to_json

FILTERS = dict(filters.FILTERS) | {
    "lms": lambda: LMS(0.03),
    "huber": lambda: Huber(0.05),
    "periodic rls": lambda: RLS(partial=Periodic(2)),
    "sequential nlms": lambda: NLMS(partial=Sequential(2)),
    "stochastic lms": lambda: LMS(0.05, Stochastic(2)),
    "mmax cg": lambda: CG(partial=MMax(2)),
}
TRUTH = np.array([0.5, -1.0, 0.25, 0.1])
every_filter = pytest.mark.parametrize("make", FILTERS.values(), ids=FILTERS)


def samples(count, trials=(), dtype=float):
    draw = np.random.default_rng(4).standard_normal
    u = draw((count, *trials, 4)) + (1j * draw((count, *trials, 4)) if dtype is complex else 0)
    return u, u @ TRUTH + 0.01 * draw((count, *trials))


def run(filter_, u, d):
    state, errors = filter_.adapt_many(filter_.start(d.shape[1:], 4, u.dtype.type), u, d)
    return filter_.weights(state), errors


@every_filter
@pytest.mark.parametrize("dtype", [float, complex])
def test_finds_the_system(make, dtype):
    assert run(make(), *samples(1500, dtype=dtype))[0] == pytest.approx(TRUTH, abs=0.02)


@every_filter
def test_errors_are_a_priori_and_arguments_stay_untouched(make):
    filter_ = make()
    u, d = samples(20)
    state = filter_.start((), 4, float)
    u.flags.writeable = False
    for t in range(20):
        state.flags.writeable = False
        expected = d[t] - u[t] @ filter_.weights(state)
        state, error = filter_.adapt(state, u[t], d[t])
        assert error == pytest.approx(expected, abs=1e-12)


@every_filter
def test_trials_do_not_affect_each_other(make):
    u, d = samples(60, (3,))
    together, _ = run(make(), u, d)
    assert together == pytest.approx(np.array([run(make(), u[:, i], d[:, i])[0] for i in range(3)]), abs=1e-9)


@every_filter
@pytest.mark.parametrize("dtype", [float, complex])
def test_goes_on_from_its_saved_memory(make, dtype):
    u, d = samples(46, dtype=dtype)
    first = make()
    second = make()
    state, _ = first.adapt_many(first.start((), 4, dtype), u[:23], d[:23])
    second.start((), 4, dtype)
    second.load(from_json(json.loads(json.dumps(to_json(first.save())))))
    assert (second.adapt_many(state, u[23:], d[23:])[0] == first.adapt_many(state, u[23:], d[23:])[0]).all()


@every_filter
@settings(max_examples=10)
@given(cuts=st.lists(st.integers(0, 150), max_size=6).map(sorted))
def test_how_the_signal_is_cut_makes_no_difference(make, cuts):
    x = np.random.default_rng(5).standard_normal(150)
    d = np.convolve(x, TRUTH)[:150] + 0.1 * np.sin(np.arange(150))
    singly = Adaptive(make(), 4)
    in_pieces = Adaptive(make(), 4)
    expected = [singly.learn(*pair) for pair in zip(x, d, strict=True)]
    found = [in_pieces.learn(*pair) for pair in zip(np.split(x, cuts), np.split(d, cuts), strict=True)]
    assert np.concatenate(found) == pytest.approx(expected, abs=1e-9)
    assert in_pieces.predict(x[:9]) == pytest.approx([singly.predict(value) for value in x[:9]], abs=1e-9)


def test_bad_samples_and_divergence_are_errors_that_leave_the_weights_alone():
    adaptive = Adaptive(LMS(mu=5), 4)
    with pytest.raises(BadInput, match="NaN"):
        adaptive.learn([1, np.nan], [1, 1])
    with pytest.raises(BadInput, match="equally long"):
        adaptive.learn([1, 2], [1, 1, 1])
    with pytest.raises(Diverged):
        adaptive.learn(*samples(2000))
    assert not adaptive.weights.any()


@pytest.mark.parametrize("base", [LMS, NLMS, RLS])
def test_a_subclass_keeps_its_own_step_on_a_whole_signal(base):
    class Leaky(base):
        """This subclass shrinks the weights before each step."""

        def update(self, w, u, x, e):
            return super().update(0.9 * w, u, x, e)

    u, d = samples(100)
    whole = Adaptive(Leaky(), 4)
    single = Adaptive(Leaky(), 4)
    plain = Adaptive(base(), 4)
    assert whole.learn(u, d) == pytest.approx([single.learn(*sample) for sample in zip(u, d, strict=True)])
    plain.learn(u, d)
    assert abs(whole.weights - plain.weights).max() > 0.05


@pytest.mark.parametrize(
    "signal", [np.random.default_rng(18).standard_normal(120), np.sign(np.sin(np.arange(120) ** 2))]
)
@pytest.mark.parametrize(("predicted", "learnt"), [(1, 1), (30, 30), (1, 30), (120, 120)])
def test_predicting_samples_before_learning_them_changes_nothing(signal, predicted, learnt):
    d = np.convolve(signal, TRUTH)[:120]
    plain = Adaptive(RLS(), 4)
    curious = Adaptive(RLS(), 4)
    for start in range(0, 120, learnt):
        rows = slice(start, start + learnt)
        outputs = [curious.predict(part) for part in signal[rows].reshape(-1, predicted)]
        errors = curious.learn(signal[rows], d[rows])
        assert errors == pytest.approx(plain.learn(signal[rows], d[rows]), abs=1e-12)
        assert d[start] - outputs[0][0] == pytest.approx(errors[0], abs=1e-12)


# A few samples of +1 and -1 may equal the predicted ones by chance, so it takes 20 at once to be recognised.
@pytest.mark.parametrize(("coarsen", "first_piece"), [(np.asarray, 1), (np.sign, 20)], ids=["gaussian", "+1 and -1"])
def test_samples_may_be_learnt_some_time_after_they_were_predicted_or_never(coarsen, first_piece):
    for seed in range(20):
        x = coarsen(np.random.default_rng(seed).standard_normal(300))
        d = np.convolve(x, TRUTH)[:300]
        adaptive = Adaptive(RLS(delta=1e-9), 4)
        adaptive.predict(x[:100])
        adaptive.learn(x[:first_piece], d[:first_piece])
        for t in range(first_piece, 95):
            adaptive.learn(x[t], d[t])
        adaptive.learn(x[95:110], d[95:110])  # five that were predicted, and ten new ones
        assert adaptive.weights == pytest.approx(TRUTH, abs=1e-6), seed

        assert adaptive.predict(x[110:200]) == pytest.approx(d[110:200], abs=1e-6), seed  # these are never learnt
        errors = [adaptive.learn(x[t], d[t]) for t in range(200, 300)]
        assert errors == pytest.approx([0] * 100, abs=1e-6), seed
