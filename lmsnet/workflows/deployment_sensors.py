"""Gives each deployed node its sensor: a name, a reader or a topic, and its options for a broker and for metrics."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.on_host.services import PASSWORD
from lmsnet_node import limits
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import NodeId
from lmsnet_node.integrations.settings import IntegrationSettings, parse_metrics_address
from lmsnet_node.integrations.topics import has_wildcards

AUTHORITY = "mqtt-ca.pem"  # the name of the --mqtt-ca-file on a host


@dataclass(frozen=True)
class DeployedSensor:
    """What sets one node's readings and outputs apart from those of the others."""

    name: str
    reader: str | None
    integrations: IntegrationSettings  # its files are named as they are on the host

    @property
    def metrics_ports(self) -> list[int]:
        """The port of its metrics, if it serves any."""
        metrics = self.integrations.metrics
        return [parse_metrics_address(metrics)[1]] if metrics else []

    def arguments(self) -> list[str]:
        """Return its options of `node start`."""
        settings = self.integrations
        by_flag = {
            "--name": self.name,
            "--reader": self.reader,
            "--mqtt": settings.mqtt,
            "--topic": settings.topic,
            "--mqtt-password-file": settings.mqtt_password_file,
            "--mqtt-ca-file": settings.mqtt_ca_file,
            "--publish": settings.publish,
        }
        words = [f"{flag}={value}" for flag, value in by_flag.items() if value]
        if settings.home_assistant:
            words.append("--home-assistant")
        if settings.metrics:
            words += ["--metrics", settings.metrics]  # as two words, in which form `services.py` finds the port
        return words


@dataclass(frozen=True)
class SensorOptions:
    """The options for all sensors of a deployment. The topic may hold {name} and {id}."""

    reader: str | None = None  # unless a host has its own
    integrations: IntegrationSettings = field(default_factory=IntegrationSettings)

    def require_readings(self, hosts: Hosts, has_target: bool) -> None:
        """Raise BadInput unless every host has one source of readings if there is a target, and none if not."""
        topic = self.integrations.topic
        require(not (self.reader and topic), "--reader and --topic both give the readings; drop one, as in --reader ''")
        wants_outputs = self.integrations.mqtt or self.integrations.metrics
        require(has_target or not wants_outputs, "--mqtt and --metrics need --target COLUMN, the reading to predict")
        for host in hosts.host:
            reader = host.reader or self.reader
            require(
                reader or topic or not has_target,
                "a permanent node needs live data; add --reader COMMAND, or --mqtt URL and --topic FILTER, "
                f"or a reader for {host.ssh}",
            )
            require(has_target or not reader, "--reader needs --target COLUMN, the reading to predict")

    def files(self) -> dict[str, str]:
        """Return the files for every host, by name, but for the password."""
        path = self.integrations.mqtt_ca_file
        if not path:
            return {}
        try:
            return {AUTHORITY: path.read_text(encoding="utf-8", errors="replace")}
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}; correct --mqtt-ca-file") from None

    def sensors(self, hosts: Hosts, nodes: list[NodeId]) -> dict[NodeId, DeployedSensor]:
        """Return the sensor of each node. Raise BadInput if two would take the same messages."""
        shares = list(zip(hosts.host, hosts.place(nodes), strict=True))
        names = _sensor_names(shares)
        sensors = {}
        for host, share in shares:
            for turn, node in enumerate(share):
                topic = None if host.reader else self._topic_of(node, names[node])
                sensors[node] = DeployedSensor(names[node], host.reader or self.reader, self._on_host(topic, turn))
        topics = [sensor.integrations.topic for sensor in sensors.values() if sensor.integrations.topic]
        require(
            len(set(topics)) == len(topics),
            f"--topic is {self.integrations.topic!r} for several nodes; give each its own with {{name}} or {{id}}, "
            "as in --topic 'greenhouse/{name}'",
        )
        return sensors

    def _topic_of(self, node: NodeId, name: str) -> str | None:
        pattern = self.integrations.topic
        if not pattern:
            return None
        require(
            "{name}" not in pattern or not has_wildcards(name),
            f"the sensor {name!r} would put a wildcard into --topic; give its host another sensor, or use {{id}}",
        )
        return pattern.replace("{id}", str(node)).replace("{name}", name)

    def _on_host(self, topic: str | None, turn: int) -> IntegrationSettings:
        """Return the settings of the node that comes at this turn on its host. Each turn takes the next port."""
        given = self.integrations
        metrics = None
        if given.metrics:
            address, colon, port = given.metrics.rpartition(":")
            metrics = f"{address}{colon}{int(port) + turn}"
        return replace(
            given,
            topic=topic,
            mqtt_password_file=Path(PASSWORD) if given.mqtt_password_file else None,
            mqtt_ca_file=Path(AUTHORITY) if given.mqtt_ca_file else None,
            metrics=metrics,
        )


def _sensor_names(shares: list[tuple[Host, list[NodeId]]]) -> dict[NodeId, str]:
    """Return the name of each node's sensor: that of its host, followed by its id if several would have that name."""
    plain = {node: host.sensor or _short_name(host) for host, share in shares for node in share}
    uses = Counter(plain.values())
    names = {node: name if uses[name] == 1 else f"{name}-{node}" for node, name in plain.items()}
    for name, count in Counter(names.values()).items():
        fix = 'give its host another with sensor = "..."'
        require(count == 1, f"several sensors would be called {name!r}; {fix}")
        require(len(name) <= limits.NAME_LENGTH, f"{name!r} is longer than {limits.NAME_LENGTH} characters; {fix}")
    return names


def _short_name(host: Host) -> str:
    """Return a host's name without the user and without .local, such as pi1 for pi@pi1.local."""
    return host.ssh.rpartition("@")[2].removesuffix(".local")
