"""The forecaster on real recordings, against the figures of an independent implementation and of published models."""

import numpy as np
import pandas as pd
import pytest

import lmsnet
from lmsnet.engines.forecasts import ForecastJob, forecast_recording
from lmsnet_node.forecasting.daily import TimeOfDay
from recordings import folder, target_by_sensor, with_gaps
from support import db

# Mean squared errors in dB, by the length of the gap and by the horizon.
GAPS = {
    "forecast": {1: 22.97, 6: 24.83, 24: 27.15, 168: 28.14},
    "molene": {1: -6.47, 6: -3.78, 24: -6.12, 168: -1.77},
}
HORIZONS = {
    "forecast": {1: 24.64, 3: 30.54, 6: 33.74, 24: 37.79},
    "molene": {1: -4.13, 3: 1.29, 6: 4.38, 24: 7.80},
    "telosb": {1: -15.28, 3: -8.68, 6: -5.81, 24: -3.31},
}


def run(task, readings, horizons=()):
    places = None
    if task == "forecast":  # which is Beijing's, where a degree of longitude is 0.77 of one of latitude
        places = pd.read_csv(folder() / "coords" / "beijing.csv", index_col=0).to_numpy() * [1, 0.77]
    start = TimeOfDay(0, 5 if task == "telosb" else 3600)
    return forecast_recording(ForecastJob(readings, horizons, start, places=places))


def check(label, truth, values, low, high, reference_db):
    is_scored = np.isfinite(truth - values)
    error_db = db(np.mean((truth - values)[is_scored] ** 2))
    coverage = np.mean(((low <= truth) & (truth <= high))[is_scored])
    print(f"{label}: {error_db:.2f} dB, {coverage:.0%} within the interval")
    assert is_scored.sum() > 0.99 * np.isfinite(truth).sum()
    assert error_db < reference_db + 0.2
    assert 0.85 <= coverage <= 0.95


@pytest.mark.long
@pytest.mark.parametrize("task", GAPS)
def test_gaps(task):
    truth = target_by_sensor(task)
    readings, gaps = with_gaps(truth)
    result = run(task, readings)
    for length, reference_db in GAPS[task].items():
        outputs = [part[gaps == length, 0] for part in (result.values, result.low, result.high)]
        check(f"gaps of {length}", truth[gaps == length], *outputs, reference_db)


@pytest.mark.long
@pytest.mark.parametrize("task", HORIZONS)
def test_forecasts(task):
    readings = target_by_sensor(task)
    result = run(task, readings, list(HORIZONS[task]))
    for output, (ahead, reference_db) in enumerate(HORIZONS[task].items(), start=1):
        starts_from_a_reading = np.isfinite(readings[:-ahead])
        outputs = [part[:-ahead, :, output][starts_from_a_reading] for part in (result.values, result.low, result.high)]
        check(f"{ahead} ahead", readings[ahead:][starts_from_a_reading], *outputs, reference_db)


@pytest.mark.long
def test_the_benchmark_aqi_36():
    truth, readings = (
        pd.read_csv(folder() / "aqi36" / f"pm25_{name}.txt", index_col=0, parse_dates=True)
        for name in ("ground", "missing")
    )
    places = pd.read_csv(folder() / "aqi36" / "pm25_latlng.txt", index_col=0).to_numpy() * [1, 0.77]
    table = lmsnet.forecast(readings, positions=places)
    filled = table.pivot(index="time", columns="sensor", values="filled")[readings.columns]
    is_test_month = (truth.index.month % 3 == 0)[:, None]
    is_hidden = (readings.isna() & truth.notna()).to_numpy() & is_test_month
    errors = (filled.to_numpy() - truth.to_numpy())[is_hidden]
    print(f"MAE {abs(errors).mean():.2f}, MSE {np.mean(errors**2):.0f}")
    assert len(errors) == 20_434
    assert abs(errors).mean() <= 12.9
    assert np.mean(errors**2) < 523  # as published for GRIN
