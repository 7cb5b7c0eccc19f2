"""Serves the latest step of each sensor and quantity as Prometheus metrics."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lmsnet_node.errors import BadInput
from lmsnet_node.forecasting.forecaster import STATES
from lmsnet_node.integrations.settings import parse_metrics_address
from lmsnet_node.live.backlog import Backlog
from lmsnet_node.live.step import Step

LABELS = ["sensor", "quantity"]
# Each gauge with its help, and its value in a step. One whose value is not known is left out.
GAUGES: dict[str, tuple[str, Callable[[Step], float | complex | None]]] = {
    "reading": ("The latest step's reading.", lambda step: step.target),
    "filled": ("The reading if it is sound, and otherwise its estimate.", lambda step: step.filled),
    "expected": ("What the neighbours say that the sensor should read.", lambda step: step.expected),
    "forecast": ("The forecast of the next step.", lambda step: step.forecast),
    "error": ("The reading minus its prediction.", lambda step: step.error),
    "anomaly_score": ("The size of the error, in units of its usual size.", lambda step: step.score),
    "anomaly": ("1 if the latest reading is an anomaly, and otherwise 0.", lambda step: bool(step.anomaly)),
}
# Each gauge of a horizon with its help, in the order of a forecast's value, low and high.
HORIZON_GAUGES = {
    "horizon_forecast": "The forecast for a number of steps ahead.",
    "horizon_forecast_low": "The lower end of that forecast's 90% interval.",
    "horizon_forecast_high": "The upper end of that forecast's 90% interval.",
}


@dataclass
class Tally:
    """What is kept of one quantity of one sensor."""

    latest: Step
    made_at: float = 0.0  # Unix time
    steps: Counter[str | None] = field(default_factory=Counter)  # by state
    anomalies: int = 0


class Metrics(Collector):
    """Is fed steps, and makes metrics of them only when it is scraped. Its server runs from its making to `close`."""

    def __init__(self, address: str, broker_backlog: Backlog | None = None) -> None:
        """`address` is [HOST:]PORT. Raise BadInput if it cannot be bound."""
        self._backlog = broker_backlog
        self._tallies: dict[tuple[str, str], Tally] = {}
        self._lock = threading.Lock()
        registry = CollectorRegistry()
        registry.register(self)
        host, port = parse_metrics_address(address)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or "that is no host name"
            raise BadInput(f"--metrics is {address!r}, where it cannot listen: {why}; choose another") from None

    def add(self, step: Step) -> None:
        """Take note of a live step. That of a stand-in is left out, as it would linger once its node is back."""
        if step.stand_in is not None:
            return
        labels = (step.sensor or str(step.node), step.quantity or "")
        with self._lock:
            tally = self._tallies.get(labels)
            if tally is None:
                tally = self._tallies[labels] = Tally(step)
            tally.latest = step
            tally.made_at = time.time()
            tally.steps[step.state] += 1
            tally.anomalies += bool(step.anomaly)

    def forget(self, sensor: str, quantity: str) -> None:
        with self._lock:
            self._tallies.pop((sensor, quantity), None)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            tallies = self._tallies.copy()
        yield from _values(tallies)
        yield from _horizons(tallies)
        yield from _health(tallies)
        if self._backlog is not None:
            yield from _delivery(self._backlog)


def _values(tallies: dict[tuple[str, str], Tally]) -> Iterator[Metric]:
    for name, (help_text, value_in) in GAUGES.items():
        gauge = GaugeMetricFamily(f"lmsnet_{name}", help_text, labels=LABELS)
        for labels, tally in tallies.items():
            value = value_in(tally.latest)
            if value is not None:
                gauge.add_metric(labels, value.real)
        yield gauge


def _horizons(tallies: dict[tuple[str, str], Tally]) -> list[GaugeMetricFamily]:
    names = [*LABELS, "steps"]
    gauges = [GaugeMetricFamily(f"lmsnet_{name}", text, labels=names) for name, text in HORIZON_GAUGES.items()]
    for labels, tally in tallies.items():
        by_steps = {forecast["steps"]: forecast for forecast in tally.latest.forecasts}  # two horizons may be alike
        for steps, forecast in by_steps.items():
            for gauge, value in zip(gauges, (forecast["value"], forecast["low"], forecast["high"]), strict=True):
                if value is not None:
                    gauge.add_metric([*labels, str(steps)], value)
    return gauges


def _health(tallies: dict[tuple[str, str], Tally]) -> list[Metric]:
    by_state = [*LABELS, "state"]
    states = GaugeMetricFamily("lmsnet_state", "1 for the latest step's state, and 0 for the others.", labels=by_state)
    steps = CounterMetricFamily("lmsnet_steps", "The time steps that have had each state.", labels=by_state)
    anomalies = CounterMetricFamily("lmsnet_anomalies", "The readings that were anomalies.", labels=LABELS)
    made_at = GaugeMetricFamily("lmsnet_last_step_timestamp_seconds", "When the latest step was made.", labels=LABELS)
    for labels, tally in tallies.items():
        for state in STATES:
            states.add_metric([*labels, state], tally.latest.state == state)
            steps.add_metric([*labels, state], tally.steps[state])
        anomalies.add_metric(labels, tally.anomalies)
        made_at.add_metric(labels, tally.made_at)
    return [states, steps, anomalies, made_at]


def _delivery(backlog: Backlog) -> Iterator[Metric]:
    yield GaugeMetricFamily("lmsnet_mqtt_blocked", "1 while the broker takes no lines.", bool(backlog.trouble))
    yield GaugeMetricFamily("lmsnet_mqtt_waiting_lines", "The lines that wait for the broker.", len(backlog))
    yield CounterMetricFamily("lmsnet_mqtt_dropped_lines", "The lines dropped from a full backlog.", backlog.dropped)
