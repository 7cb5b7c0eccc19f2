"""A saved model is sound, however little its own sensor gave."""

import json

import numpy as np
import pytest

import lmsnet
from support import cli, db

STEP = np.arange(1600)
LEVELS = np.array([280 + 5 * np.sin(STEP / 8 + k) for k in range(4)])
READINGS = LEVELS + 0.1 * np.random.default_rng(16).standard_normal(LEVELS.shape)
# Sensor 2's regressors, an intercept and three lags, and the least error that any fixed model reaches on them.
ROWS = np.column_stack([np.ones(1597), READINGS[2, 2:-1], READINGS[2, 1:-2], READINGS[2, :-3]])
BEST_DB = db(np.linalg.lstsq(ROWS, READINGS[2, 3:])[1][0] / len(ROWS))


def train(absent, protocol="atc", **run):
    """Simulate three sensors, of which sensor 2 lacks the readings that `absent` selects."""
    readings = READINGS[:3].copy()
    readings[2, absent] = np.nan
    experiment = lmsnet.Experiment(run=run, method=[{"protocol": protocol}])
    return lmsnet.simulate(experiment, data=dict(zip("abc", readings, strict=True)), out="out", report=False)


def level(weights):
    """Return the MSE in dB of these weights on all of sensor 2's rows."""
    return db(np.mean((READINGS[2, 3:] - ROWS @ weights) ** 2))


@pytest.mark.parametrize(
    ("absent", "protocol", "run"),
    [
        (np.s_[:], "atc", {"rounds": 400}),
        (np.s_[:], "incremental", {"rounds": 400}),
        (np.s_[:], "center", {"rounds": 400}),
        (np.s_[:396], "atc", {"rounds": 400}),
        (np.s_[:420], "atc", {"rounds": 500, "recall_from": 400}),
        (np.s_[400:], "atc", {}),
        (np.s_[400:-5], "atc", {}),
    ],
)
def test_a_sensor_with_no_rows_few_rows_or_a_long_silence(absent, protocol, run):
    assert level(train(absent, protocol, **run)[protocol].weights[2]) < BEST_DB + 0.5


def test_no_length_of_silence_wears_a_model_away():
    filter_ = lmsnet.MomentRLS(intercept=True)
    state, _ = filter_.adapt_many(filter_.start((), 4, float), ROWS, READINGS[2, 3:])
    assert level(filter_.weights(filter_.idle(state, 10**9))) < BEST_DB + 0.5


@pytest.mark.parametrize("method", ["atc", "alone"])
def test_apply_serves_an_empty_sensor_and_a_new_one(method):
    assert train(np.s_[:], rounds=400)["alone"].summary["nodes"]["2"]["weights"] is None
    np.savetxt("new.csv", READINGS.T, "%.3f", ",", header="a,b,c,fresh", comments="")
    found = json.loads(cli("apply", "out", "new.csv", "--method", method, "--set", "wide=true", "--json").stdout)
    assert [sensor["mse_db"] for sensor in found["sensors"].values()] == pytest.approx([BEST_DB] * 4, abs=0.7)
