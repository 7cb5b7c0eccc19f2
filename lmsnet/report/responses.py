"""The picture that each application is judged by: a spectrum, a beam pattern or an equalised channel."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from lmsnet.report.style import DASHED, FAULT, INK, Chart, Panels, add_legend, in_db, looks, short
from lmsnet.results import applications
from lmsnet.results.result import Analysis
from lmsnet_node.arrays import Array, power
from lmsnet_node.settings import Signal

ANGLES_DEG = np.linspace(-90, 90, 361)
MOST_PANELS, MOST_NODES = 6, 12
FREQUENCY_AXIS = "frequency (cycles per sample)"
# kind of signal: name, x axis, its CSV column, caption
PICTURES = {
    "prediction": ("spectrum", FREQUENCY_AXIS, "frequency", "Each node's spectrum. The red line is the source's peak."),
    "beamforming": ("beam pattern", "angle (degrees)", "angle_deg", "Each node's pattern. Red lines are the sources."),
    "equalisation": ("equalised channel", FREQUENCY_AXIS, "frequency", "Each node's channel and equaliser together."),
}


def _response(signal: Signal, node: int, w: Array) -> tuple[Array, Array]:
    if signal.kind == "prediction":
        return applications.FREQUENCIES[::4], in_db(applications.spectrum(w)[::4])
    if signal.kind == "beamforming":
        return ANGLES_DEG, np.maximum(in_db(applications.beam_pattern(w, ANGLES_DEG)), -60)
    both = np.convolve(w, signal.vector("channel", node))
    size = max(256, len(both))
    return np.fft.rfftfreq(size), in_db(power(np.fft.rfft(both, size)))


def _landmarks(signal: Signal) -> list[float]:
    if signal.kind == "prediction":
        return [applications.FREQUENCIES[applications.spectrum(np.array(signal.ar)).argmax()]]
    return signal.angles_deg if signal.kind == "beamforming" else []


def application(result: Analysis) -> Chart | None:
    methods = [method for method in result.values() if np.isfinite(method.weights).any()][:MOST_PANELS]
    if not methods or not (signal := methods[0].plan.signal) or signal.kind not in PICTURES:
        return None
    name, x_title, x_column, caption = PICTURES[signal.kind]
    panels, by_name = Panels(len(methods), height=2.4, shares_axes=True), looks(result)
    chart = Chart(name.replace(" ", "-"), name.capitalize(), caption, panels.figure, ("method", "node", x_column, "db"))
    for ax, method in zip(panels.axes, methods, strict=True):
        drawn: list[tuple[Any, Array, dict[str, Any]]] = [
            (node, w, {"color": by_name[method.name]["color"], "alpha": 0.8, "linewidth": 1})
            for node, w in enumerate(method.weights[:MOST_NODES])
        ]
        if method.fit:
            is_shared = signal.kind == "prediction"  # elsewhere a node's own fit is the best that it could do
            reference = method.fit.weights if is_shared else method.fit.own_weights[0]
            drawn.append(("batch", reference, {"color": INK, "linestyle": DASHED, "linewidth": 1}))
        for node, w, look in drawn:
            x, y = _response(method.plan.signal or signal, 0 if node == "batch" else node, w)
            ax.plot(x, y, **look)
            chart.rows += [(method.name, node, *point) for point in zip(x, y, strict=True)]
        for mark in _landmarks(signal):
            ax.axvline(mark, color=FAULT, linewidth=0.8, linestyle=":")
        ax.set_title(short(method.name))
    panels.label(x_title, "gain (dB)")
    key: list[tuple[Artist, str]] = [(Line2D([], [], color=INK, linestyle=DASHED), "batch least squares")]
    add_legend(panels.figure, key)
    return chart
