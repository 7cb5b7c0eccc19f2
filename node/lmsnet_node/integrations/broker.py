"""Keeps a process connected to an MQTT broker, which brings it readings and takes its output lines."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf
from time import monotonic

from lmsnet_node.errors import RareWarnings
from lmsnet_node.forecasting.horizons import Horizon
from lmsnet_node.integrations import topics
from lmsnet_node.integrations.connection import GOODBYE_S, Connection, Login, Message, matches
from lmsnet_node.integrations.home_assistant import Discovery
from lmsnet_node.integrations.settings import IntegrationSettings
from lmsnet_node.live.backlog import LONGEST_BACKLOG, PATIENCE_IN_A_HURRY_S, Backlog
from lmsnet_node.live.step import Step

MESSAGES_AT_ONCE = 10  # that await their acknowledgement; some brokers take no more
LOOK_EVERY_S = 0.5  # whether an idle connection still stands
FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 4.0
REFUSED_RETRY_S = 1.0
DISCOVERY_RETRY_S = 5.0
SEPARATOR = b"\0"  # between a topic and its line in the backlog; neither can hold one

_output_topic = lru_cache(4096)(topics.output_topic)


class Broker:
    """One process's link to a broker. After `start`, a thread of its own connects whenever there is no connection.

    A line waits in the backlog until the broker has acknowledged it. So lines arrive in order, and one arrives twice
    only if the connection breaks between the line and its acknowledgement.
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
        """`identity` tells this process from others on the broker, and stays the same when it is started again.

        A process that `can_wait`, since it loses no readings by that, should do so while `backlog.holds_node_back`.
        """
        self._settings = settings
        self._login = Login.of(settings)
        self._warn = RareWarnings(warn, monotonic)
        self._on_message: Callable[[str, bytes], None] = lambda _topic, _payload: None
        self.backlog = Backlog(f"the broker at {self._login.address}", can_wait, longest=longest_backlog)
        self.backlog.warn = self._warn
        self._discovery: Discovery | None = None
        if settings.home_assistant:
            self._discovery = Discovery(topics.availability_topic(settings.prefix, identity), horizons)
        self.is_connected = False
        self._refused_subscription = ""
        self._refused_discovery = ""
        self._retries_discovery_at = inf
        self._gives_up_at = inf
        self._is_stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_connected, name="lmsnet broker", daemon=True)

    def start(self, on_message: Callable[[str, bytes], None] | None = None) -> None:
        """Begin to connect. `on_message` gets the topic and the payload of each message under --topic.

        It is called in another thread, and must not raise. It gets no message that is retained, empty or lmsnet's own.
        """
        if on_message:
            self._on_message = on_message
        self._thread.start()

    def publish(self, step: Step) -> None:
        """Queue a live step's line for PREFIX/SENSOR/QUANTITY. It never blocks."""
        topic = _output_topic(self._settings.prefix, step.sensor or str(step.node), step.quantity or "")
        if self._discovery:
            self._discovery.note(topic, step)
        self.backlog.put(topic.encode() + SEPARATOR + step.as_line().rstrip("\n").encode())

    def forget(self, sensor: str, quantity: str) -> None:
        """Have the broker drop the retained line and the entities of a series, after the lines that still wait."""
        if self._discovery:  # or else nothing is retained
            topic = _output_topic(self._settings.prefix, sensor, quantity)
            self.backlog.put(topic.encode() + SEPARATOR)  # an empty message deletes the retained one

    @property
    def trouble(self) -> str:
        """The reason why lines or entities cannot leave or readings cannot come, or an empty string if they can."""
        return self.backlog.trouble or self._refused_subscription or self._refused_discovery

    def hurry(self) -> None:
        """Have `close` wait only a moment. A signal handler may call this."""
        self._gives_up_at = min(self._gives_up_at, monotonic() + PATIENCE_IN_A_HURRY_S)

    def close(self) -> None:
        """Wait until every line is delivered, for as long as there is hope, and disconnect. See `backlog.loss`."""
        backlog = self.backlog
        backlog.close()
        while self._thread.is_alive() and len(backlog) and backlog.may_yet_deliver and monotonic() < self._gives_up_at:
            self._thread.join(0.005)
        self._is_stopped.set()
        if self._thread.is_alive():
            self._thread.join(2 * GOODBYE_S)

    def _saw_message(self, topic: str, payload: bytes) -> None:
        if self._discovery:
            self._discovery.saw_message(topic, payload)
        if not payload or self.backlog.is_closed or topics.is_from_lmsnet(topic, payload):
            return
        if any(matches(topic_filter, topic) for topic_filter in self._settings.filters):
            self._on_message(topic, payload)

    # What follows runs in the broker's thread.

    def _keep_connected(self) -> None:
        """Connect again and again. MQTT 5 comes first, since only with that does a broker say what it refuses."""
        retry_s = FIRST_RETRY_S
        is_mqtt_5 = True
        will = self._discovery.will if self._discovery else None
        while not self._is_stopped.is_set():
            connection = Connection(self._login, will, self._saw_message, is_mqtt_5)
            connection.open()
            if connection.is_accepted:
                retry_s = FIRST_RETRY_S
                self._serve(connection)
            # Mosquitto 2.0.11 hangs up after it has refused a message, and the refusal is what the user must hear of.
            failure = connection.failure
            if failure and connection.refusal:
                failure = connection.refusal
            connection.close()
            if not failure:  # so the last line has left
                return
            is_mqtt_5 = not (is_mqtt_5 and connection.may_need_older_protocol)
            if is_mqtt_5:
                self._note_failure(failure)
                self._is_stopped.wait(retry_s)
                retry_s = min(2 * retry_s, LONGEST_RETRY_S)

    def _note_failure(self, failure: str) -> None:
        if failure != self.backlog.failure:
            self._warn(f"{failure}; trying again")
        self.backlog.failure = failure

    def _serve(self, connection: Connection) -> None:
        """Subscribe, and deliver lines until the connection fails or the process ends."""
        backlog = self.backlog
        self._subscribe(connection)
        if backlog.failure and not connection.failure:
            self._warn(f"connected to {backlog.name}")
            backlog.failure = ""
        self.is_connected = True
        self._describe(connection, [])
        while not connection.failure and not self._is_stopped.is_set():
            entries = backlog.take(MESSAGES_AT_ONCE, LOOK_EVERY_S)
            if backlog.is_closed and not len(backlog):
                break
            self._deliver(connection, entries)
        self.is_connected = False
        if self._discovery and not connection.failure:
            connection.publish([self._discovery.will], GOODBYE_S)

    def _subscribe(self, connection: Connection) -> None:
        self._refused_subscription = ""
        for each in self._settings.filters:
            if reason := connection.subscribe(each):
                self._refused_subscription = f"{self.backlog.name} refuses the subscription to {each!r}: {reason}"
                self._warn(self._refused_subscription)
        if self._discovery:
            self._discovery.start_again()
            for each in self._discovery.filters:
                connection.subscribe(each)

    def _deliver(self, connection: Connection, entries: list[bytes]) -> None:
        """Publish the entries that were taken from the backlog, and give back those that have not arrived."""
        retain = self._discovery is not None  # so that Home Assistant has values at once, also after its restart
        lines = []
        for entry in entries:
            topic, _, line = entry.partition(SEPARATOR)
            lines.append(Message(topic.decode(), line, retain))
        self._describe(connection, [line.topic for line in lines if line.payload])
        if not lines:
            return
        for message in lines:
            if self._discovery and not message.payload:
                _publish_all(connection, self._discovery.withdraw(message.topic))
        problems = connection.publish(lines)
        self.backlog.settle([not problem for problem in problems])
        if not any(problems):
            self.backlog.works()
        elif not connection.failure:
            self._note_failure(max(problems))
            self._is_stopped.wait(REFUSED_RETRY_S)

    def _describe(self, connection: Connection, next_topics: list[str]) -> None:
        """Publish what is due for Home Assistant. After a refusal the lines still leave, and all is tried again."""
        if not self._discovery:
            return
        is_retry = monotonic() >= self._retries_discovery_at
        if is_retry:
            self._discovery.start_again()
        problem = _publish_all(connection, self._discovery.take_due(next_topics))
        if connection.failure:
            return
        if problem:
            self._retries_discovery_at = monotonic() + DISCOVERY_RETRY_S
            if not self._refused_discovery:
                self._refused_discovery = (
                    f"{problem}; Home Assistant needs those, so let this user write to "
                    f"{topics.DISCOVERY_PREFIX}/# and {self._settings.prefix}/#"
                )
                self._warn(self._refused_discovery)
        elif is_retry:
            self._retries_discovery_at = inf
            self._refused_discovery = ""


def _publish_all(connection: Connection, messages: list[Message]) -> str:
    """Publish messages until one does not arrive. Return the reason for that, or an empty string if all have."""
    for first in range(0, len(messages), MESSAGES_AT_ONCE):
        if problem := max(connection.publish(messages[first : first + MESSAGES_AT_ONCE])):
            return problem
    return ""
