"""The broker and the metrics of one process behind one set of calls, whichever of them the user has asked for."""

from collections.abc import Callable, Sequence

from lmsnet_node.forecasting.horizons import Horizon
from lmsnet_node.integrations.settings import IntegrationSettings
from lmsnet_node.live.backlog import LONGEST_BACKLOG
from lmsnet_node.live.step import Step


class Integrations:
    """Gives each step to a `Broker` and to `Metrics`, if there are any. It must be closed.

    The constructor takes the arguments of `Broker`. It raises BadInput if a file is unfit or the port is taken.
    """

    def __init__(
        self,
        settings: IntegrationSettings,
        identity: str,
        warn: Callable[[str], None],
        horizons: Sequence[Horizon] = (),
        longest_backlog: int = LONGEST_BACKLOG,
        can_wait: bool = False,
    ) -> None:
        self.broker = None
        self.metrics = None
        if settings.mqtt:
            from lmsnet_node.integrations.broker import Broker

            self.broker = Broker(settings, identity, warn, horizons, longest_backlog, can_wait)
        if settings.metrics:
            from lmsnet_node.integrations.metrics import Metrics

            self.metrics = Metrics(settings.metrics, self.broker.backlog if self.broker else None)

    def start(self, on_message: Callable[[str, bytes], None] | None = None) -> None:
        """Begin to connect, as `Broker.start` does."""
        if self.broker:
            self.broker.start(on_message)

    def publish(self, step: Step) -> None:
        if self.broker:
            self.broker.publish(step)
        if self.metrics:
            self.metrics.add(step)

    def forget(self, sensor: str, quantity: str) -> None:
        """Take away what the broker has retained of a sensor's quantity, and its metrics."""
        if self.broker:
            self.broker.forget(sensor, quantity)
        if self.metrics:
            self.metrics.forget(sensor, quantity)

    @property
    def trouble(self) -> str:
        """The reason why the broker does not work, or an empty string if it does."""
        return self.broker.trouble if self.broker else ""

    @property
    def holds_node_back(self) -> bool:
        """Whether a process that can wait should do so, until the broker has caught up."""
        return self.broker is not None and self.broker.backlog.holds_node_back

    def hurry(self) -> None:
        """Have `close` wait only a moment. A signal handler may call this."""
        if self.broker:
            self.broker.hurry()

    def close(self) -> None:
        """Wait for the lines that the broker has yet to take, and end the connection and the server."""
        if self.broker:
            self.broker.close()
        if self.metrics:
            self.metrics.close()

    @property
    def undelivered(self) -> int:
        """How many lines have not reached the broker."""
        return self.broker.backlog.undelivered if self.broker else 0

    @property
    def losses(self) -> list[str]:
        """The messages that say, after `close`, what was not delivered."""
        return [self.broker.backlog.loss] if self.broker and self.undelivered else []
