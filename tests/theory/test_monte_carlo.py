import numpy as np
import pytest

import lmsnet
from lmsnet.results.error_sums import plotted_width
from support import cli, free_ports, s8, save, summary

SMALL = s8(
    {"protocol": "atc"},
    {"protocol": "dlms"},
    fault=[{"kind": "loss", "rate": 0.1}],
    rounds=100,
    trials=25,
    trials_per_batch=7,
)


def test_the_number_of_workers_makes_no_difference():
    one, three = (lmsnet.simulate(SMALL, workers=workers) for workers in (1, 3))
    assert one.summary["methods"] == three.summary["methods"]
    assert one["atc"].summary["trials"] == 25


def test_a_method_gives_the_same_numbers_by_itself_beside_others_and_on_spare_cores():
    """Large enough for samples to be drawn ahead on threads, and for the trials to be split."""
    protocols = ("atc", "incremental", "center")
    experiment = s8(*({"protocol": p} for p in protocols), signal={"taps": 40}, rounds=90, trials=500)
    together = lmsnet.simulate(experiment, workers=1)
    for protocol in protocols:
        alone = lmsnet.simulate(experiment.only([protocol]), workers=4)[protocol]
        assert np.array_equal(alone.msd, together[protocol].msd)


@pytest.mark.long
def test_a_dask_cluster_gives_the_same_result():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster:
        remote = summary("simulate", save(SMALL), "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= 8
    assert remote["methods"] == lmsnet.simulate(SMALL, workers=1).summary["methods"]


@pytest.mark.long
def test_a_missing_scheduler_is_bad_input():
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    assert "no Dask scheduler" in cli("simulate", save(SMALL), "--scheduler", address, status=2).stderr


def test_the_band_covers_the_theory_about_as_often_as_it_claims():
    experiment = s8({"protocol": "alone", "mu": 0.1}, rounds=2000, trials=200, trials_per_batch=50)
    simulated = lmsnet.simulate(experiment)["alone"]
    theory = lmsnet.predict(experiment)["alone"]
    exact = theory.msd.reshape(-1, plotted_width(theory.plan)).mean(axis=1)
    low, high = simulated.band("msd")
    assert 0.88 < np.mean((low < exact) & (exact < high)) < 0.995


def test_a_sweep_gives_each_value_its_own_methods():
    swept = summary(
        "simulate", save(SMALL), "--sweep", "network.topology=ring,complete", "--method", "atc", "--trials", 2
    )
    assert [point["value"] for point in swept["sweep"]["points"]] == ["ring", "complete"]
    assert [method["messages"] for method in swept["methods"].values()] == pytest.approx([1600, 5600])


@pytest.mark.long
def test_a_cluster_without_workers_is_bad_input():
    from distributed import LocalCluster

    with LocalCluster(n_workers=0, dashboard_address=None, host="127.0.0.1") as cluster:
        assert (
            "has no worker" in cli("simulate", save(SMALL), "--scheduler", cluster.scheduler_address, status=2).stderr
        )
