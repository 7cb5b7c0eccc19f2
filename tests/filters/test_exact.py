import numpy as np
import pytest

from lmsnet import CG, LMS, NLMS, RLS, Adaptive, Huber, MMax, MomentRLS, Periodic, Sequential, Stochastic
from oracles import local
from support import W16, lcg

Q = lcg(240)
TRUTH = np.array([1, -0.5, 0.25, 0.1])
FILTERS = {
    "lms": lambda partial=None: LMS(0.1, partial),
    "nlms": lambda partial=None: NLMS(0.1, partial=partial),
    "huber": lambda partial=None: Huber(0.1, 0.2, partial),
    "rls": lambda partial=None: RLS(partial=partial),
    "cg": lambda partial=None: CG(partial=partial),
}
SCHEMES = [
    lambda: None,
    lambda: Periodic(2),
    lambda: Sequential(2),
    lambda: Stochastic(2, (Q[80:] + 1) / 2),
    lambda: MMax(2),
]
REAL = {
    "lms": [0.7061876174, 0.4366217547, 0.4279034498, 0.4491258847, 0.6471532985],
    "nlms": [0.6420927228, 0.4181873503, 0.4130141554, 0.3810278383, 0.5966880204],
    "huber": [0.3260932175, 0.1756861709, 0.1757746771, 0.1530563607, 0.2715487351],
    "rls": [0.9872314291, 0.9655130238, 1.0483719049, 0.9669833519, 0.9810006977],
    "cg": [0.9785829439, 0.9584726507, 0.8646477945, 0.9962786001, 0.9712312652],
}
COMPLEX = {
    "lms": 0.8997953071 + 0.9739431903j,
    "nlms": 0.6558545940 + 0.7122533019j,
    "huber": 0.3554225208 + 0.4005493795j,
    "rls": 0.9936988341 + 1.0125298968j,
    "cg": 0.9898260849 + 1.0095029438j,
}


def first_weight(filter_, line, truth):
    adaptive = Adaptive(filter_, 4)
    adaptive.learn(line, local.delay_line(line, 4) @ truth + 0.1 * Q[40:80])
    return adaptive.weights[0]


@pytest.mark.parametrize("name", FILTERS)
def test_real_vectors_under_every_partial_update(name):
    found = [first_weight(FILTERS[name](scheme()), Q[:40], TRUTH) for scheme in SCHEMES]
    assert found == pytest.approx(REAL[name], abs=1e-9)


@pytest.mark.parametrize("name", FILTERS)
def test_complex_vectors(name):
    found = first_weight(FILTERS[name](), Q[:40] + 1j * Q[120:160], (1 + 1j) * TRUTH)
    assert found == pytest.approx(COMPLEX[name], abs=1e-9)


def test_sortline_selects_what_a_full_sort_does_even_with_ties_and_jumps():
    rng = np.random.default_rng(1)
    u = local.delay_line(rng.integers(-3, 4, 600).astype(float), 9)
    selector = MMax(4)
    for t in np.flatnonzero(rng.random(600) > 0.05):
        assert (selector.select(u[t]) == local.select("mmax", u[t], t, 4) * u[t]).all()


def difficult_input(kind):
    rng = np.random.default_rng(2)
    middle = {"silence": np.zeros(8000), "tone": np.sin(0.3 * np.arange(8000)), "constant": np.ones(8000)}[kind]
    x = np.concatenate([rng.standard_normal(1000), middle, rng.standard_normal(1000)])
    return x, local.delay_line(x, 8) @ W16[4:12] + 0.01 * rng.standard_normal(len(x))


@pytest.mark.parametrize("kind", ["silence", "tone", "constant"])
@pytest.mark.parametrize("make", [RLS, CG, lambda: RLS(forgetting=0.9), MomentRLS])
def test_input_that_excites_nothing_does_no_lasting_harm(make, kind):
    x, d = difficult_input(kind)
    adaptive = Adaptive(make(), 8)
    errors = adaptive.learn(x, d)
    assert np.isfinite(errors).all()
    assert 10 * np.log10(np.mean(errors[-300:] ** 2)) < -37
    assert adaptive.weights == pytest.approx(W16[4:12], abs=0.01)


@pytest.mark.parametrize("kind", ["silence", "tone", "constant"])
@pytest.mark.parametrize(
    ("make", "step", "settings"),
    [(LMS, local.lms, {"mu": 0.01}), (NLMS, local.nlms, {"mu": 0.5}), (RLS, local.rls, {})],
)
def test_blocks_equal_the_sample_by_sample_recursion_guards_included(make, step, settings, kind):
    x, d = difficult_input(kind)
    weights, errors = local.run(step, local.delay_line(x, 8), d, **settings)
    adaptive = Adaptive(make(), 8)
    assert np.abs(adaptive.learn(x, d) - errors).max() < 1e-9
    assert np.abs(adaptive.weights - weights[-1]).max() < 1e-9


def test_moment_rls_without_forgetting_is_least_squares_whatever_the_units():
    rng = np.random.default_rng(3)
    u = np.column_stack(
        [np.ones(4000), 1e5 + 300 * rng.standard_normal(4000), 1e-3 * rng.random(4000), np.full(4000, 7)]
    )
    d = u[:, :3] @ [5, 0.01, 2000] + rng.uniform(-0.1, 0.1, 4000)  # bounded, so that none is an outlier
    adaptive = Adaptive(MomentRLS(forgetting=1, intercept=True), 4)
    adaptive.learn(u, d)
    assert adaptive.weights[1:] == pytest.approx([*np.linalg.lstsq(u[:, :3], d)[0][1:], 0], rel=1e-4)


@pytest.mark.parametrize(("make", "counts"), [(CG, [931, 731, 679]), (RLS, [1089, 825, 693])])
def test_multiplications_match_the_published_counts(make, counts):
    assert [make(partial=partial).multiplications(16) for partial in (None, MMax(8), MMax(4))] == counts
