"""Reference scenarios, with their global steady MSD in dB as (theory, simulated)."""

import lmsnet
from support import s8

WEIGHTED = {"weights": "relative-variance"}
S8_LEVELS = {
    "alone": ({"protocol": "alone"}, -26.25, -26.22),
    "uniform": ({"weights": "uniform"}, -36.09, -36.04),
    "metropolis": ({}, -35.09, -35.04),
    "max-degree": ({"weights": "max-degree"}, -35.01, -34.96),
    "relative-degree": ({"weights": "relative-degree"}, -37.16, -37.12),
    "relative-variance": (WEIGHTED, -41.28, -41.28),
    "hastings": ({"weights": "hastings"}, -40.62, -40.59),
    "adaptive": ({"weights": "adaptive"}, None, -40.62),
    "adaptive-distance": ({"weights": "adaptive-distance"}, None, -41.41),
    "center": ({"protocol": "center"}, -35.38, -35.33),
    "incremental": ({"protocol": "incremental"}, -35.37, -35.32),
    "weighted center": ({"protocol": "center"} | WEIGHTED, -42.00, -41.96),
    "weighted incremental": ({"protocol": "incremental"} | WEIGHTED, -42.01, -41.98),
    "cta": ({"protocol": "cta"}, -34.57, -34.52),
    "cta hastings": ({"protocol": "cta", "weights": "hastings"}, -38.83, -38.81),
    "dlms": ({"protocol": "dlms", "penalty": 10}, -33.90, -33.86),
    "dlms-bridge": ({"protocol": "dlms-bridge", "penalty": 10}, -33.02, -32.99),
}
# (drift, link noise): ATC, CTA, bridge-free and bridged D-LMS
S8_BY_CONDITION = {
    (0, 0): [(-35.09, -35.04), (-34.57, -34.52), (-30.22, -30.21), (-28.81, -28.79)],
    (1e-6, 0): [(-32.95, -32.87), (-32.62, -32.55), (-29.39, -29.34), (-28.20, -28.13)],
    (0, 1e-3): [(-22.89, -22.89), (-22.94, -22.97), (-28.74, -28.68), (-26.98, -26.93)],
    (1e-6, 1e-3): [(-22.73, -22.70), (-28.14, -28.08), (-26.56, -26.51)],
}
# The second noise variance: optimal ATC and CTA, center, incremental, and each node alone
T2_LEVELS = {
    0.3: [(-23.22, -23.07), (-23.17, -23.03), (-22.94, -22.82), (-22.95, -22.82), (-18.90, -18.84), (-21.12, -20.99)],
    3.0: [(-19.60, -19.50), (-19.47, -19.37), (-16.53, -16.40), (-16.53, -16.39), (-18.90, -18.84), (-11.12, -10.99)],
}
COLOURED = s8(
    {"protocol": "atc"},
    {"protocol": "dlms", "penalty": 10},
    signal={"input_var": [1, 0.5, 1.5, 1, 2, 0.5, 1, 1.5], "tap_var": [0.5, 1, 1, 1.5]},
)


def last_node_if_ring(method):
    summary = method.summary
    return (list(summary["nodes"].values())[-1] if summary["protocol"] == "incremental" else summary)["steady_msd_db"]


def conditioned(drift_var, link_var):
    protocols = ["atc", *["cta"] * (not (drift_var and link_var)), "dlms", "dlms-bridge"]
    faults = [{"kind": "noise", "var": link_var}] if link_var else []
    return s8(*({"protocol": p, "penalty": 1} for p in protocols), signal={"drift_var": drift_var}, fault=faults)


def t2(second_var):
    methods = [WEIGHTED, {"protocol": "cta"} | WEIGHTED, *({"protocol": p} for p in ("center", "incremental", "alone"))]
    run, signal = {"rounds": 3000, "steady_from": 1200}, {"taps": 10, "noise_var": [0.5, second_var]}
    return lmsnet.Experiment(run=run, signal=signal, method=methods).set("mu", 0.005)


def g100(*methods):
    return lmsnet.Experiment(
        run={"rounds": 2500, "steady_from": 1200},
        network={"topology": "grid", "nodes": 100},
        signal={"taps": 10, "noise_var": [0.01 * (1 + k % 7) ** 2 for k in range(100)]},
        method=methods,
    )
