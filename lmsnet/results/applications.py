"""The figure that each field judges a filter by."""

from typing import Any

import numpy as np

from lmsnet.results.baselines import BatchFit
from lmsnet.results.error_sums import RECALL, STEADY
from lmsnet.results.method_run import MethodRun
from lmsnet_node.arrays import Array, decibels, inner, power
from lmsnet_node.build import Builder
from lmsnet_node.settings import Plan, Signal
from lmsnet_node.sources.signals import steering

FREQUENCIES = np.linspace(0, 0.5, 1001)
TONE_POWER = 0.5
TEST_SYMBOLS = 2048
TITLES = {
    "snr_db": "output SNR dB",
    "suppression_db": "suppression dB",
    "symbol_errors": "symbol errors",
    "prediction_gain_db": "prediction gain dB",
    "peak_frequency": "peak frequency",
    "sinr_db": "SINR dB",
}


def spectrum(weights: Array) -> Array:
    """The shape 1 / |1 - sum_i w[i] exp(-2 pi j f (i + 1))|^2 at FREQUENCIES, in cycles per sample."""
    delays = np.exp(-2j * np.pi * FREQUENCIES[:, None] * np.arange(1, len(weights) + 1))
    return 1 / power(1 - delays @ weights)


def beam_pattern(weights: Array, angles_deg: Any) -> Array:
    """The power gain towards each angle; leading axes of `weights` are kept."""
    return power(weights @ steering(angles_deg, weights.shape[-1]).T)


def sinr(signal: Signal, node: int, weights: Array) -> Array:
    received = beam_pattern(weights, signal.angles_deg) * signal.powers
    noise = signal.number("noise_var", node) * inner(weights, weights)
    return received[..., 0] / np.maximum(received[..., 1:].sum(axis=-1) + noise, 1e-300)


def node_figures(plan: Plan, run: MethodRun, fit: BatchFit | None, node: int) -> dict[str, float]:
    """In linear units. They are taken in the recall phase if there is one, else in the steady state."""
    signal, node_result = plan.signal, run.node_results[node]
    if signal is None or node_result.weights is None or fit is None:
        return {}
    sums, counts = run.sums.windows[node, RECALL if plan.run.recall_from else STEADY]
    mse, emse, _ = sums / np.where(counts > 0, counts, np.nan)
    by_trial = node_result.weights[None] if node_result.by_trial is None else node_result.by_trial
    match signal.kind:
        case "beamforming":
            return {"sinr_db": sinr(signal, node, by_trial).mean()}
        case "equalisation":
            return {"symbol_errors": _symbol_errors(plan, node, by_trial)}
        case "prediction":
            peak = FREQUENCIES[spectrum(node_result.weights).argmax()]
            return {"prediction_gain_db": mse / fit.target_power[node], "peak_frequency": peak}
    if signal.tone is not None:
        return {"snr_db": emse / TONE_POWER}
    return {"suppression_db": mse / max(fit.target_power[node], 1e-300)} if signal.delay_line else {}


def in_units(figures: list[dict[str, float]]) -> dict[str, float | None] | None:
    """The mean over nodes, as the names promise. Gains are kept as residuals until now, since those average."""
    result: dict[str, float | None] = {}
    for name in dict.fromkeys(name for figure in figures for name in figure):
        mean = float(np.mean([figure[name] for figure in figures if name in figure]))
        is_residual = name in ("snr_db", "suppression_db", "prediction_gain_db")
        result[name] = decibels(1 / mean if is_residual and mean else mean) if name.endswith("_db") else mean
    return result or None


def _symbol_errors(plan: Plan, node: int, by_trial: Array) -> float:
    """The share of wrong signs among symbols that the weights were not trained on."""
    signal_model = Builder(plan).synthetic(node).signal_model
    start = (plan.run.training_rounds or 0) * plan.run.samples_per_round + signal_model.length
    chunks = [signal_model.make(at) for at in range(start, start + TEST_SYMBOLS, signal_model.length)]
    return float(np.mean([np.sign(u @ by_trial.T) != d[:, None] for u, d, _, _ in chunks]))
