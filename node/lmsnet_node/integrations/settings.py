"""The options that connect a node or a gateway to a broker, Home Assistant and Prometheus, and their checks."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from lmsnet_node.errors import BadInput, require
from lmsnet_node.integrations.topics import require_filter, require_prefix

DEFAULT_PREFIX = "lmsnet"
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
URL_FORM = "write mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS"
METRICS_HOST = "127.0.0.1"
LONGEST_PASSWORD = 65_535  # bytes, in MQTT


class BrokerAddress(NamedTuple):
    """Where a broker is, and as whom to log in."""

    host: str
    port: int
    uses_tls: bool
    user: str | None

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        """Read the value of --mqtt. No message repeats it, since even a malformed one may hold a password."""
        login = url.split("://", 1)[-1].rpartition("@")[0]
        require(":" not in login, "--mqtt holds a password; take it out, and put it in a file for --mqtt-password-file")
        try:
            parts = urlsplit(url)
            port = parts.port
            host = parts.hostname or ""
            host.encode("idna")  # as the resolver will
        except ValueError:
            raise BadInput(f"--mqtt has no valid host and port; {URL_FORM}") from None
        require(parts.scheme in DEFAULT_PORTS, f"--mqtt begins with neither mqtt:// nor mqtts://; {URL_FORM}")
        require(host and url.isprintable() and port != 0, f"--mqtt has no valid host and port; {URL_FORM}")
        has_more = parts.path.strip("/") or parts.query or parts.fragment
        require(not has_more, f"--mqtt goes on after the host and port; {URL_FORM}, and give a topic with --topic")
        user = unquote(parts.username) if parts.username else None
        return cls(host, port or DEFAULT_PORTS[parts.scheme], parts.scheme == "mqtts", user)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class IntegrationSettings:
    """The options as the user gave them. The constructor checks them, and opens no file."""

    mqtt: str | None = None  # the broker's URL
    topic: str | None = None  # the filter that the readings come under
    mqtt_password_file: Path | None = None
    mqtt_ca_file: Path | None = None  # None trusts the system's authorities
    publish: str | None = None  # the prefix of the output topics
    home_assistant: bool = False
    metrics: str | None = None  # [HOST:]PORT
    more_topics: tuple[str, ...] = ()  # further filters, which only a gateway has

    def __post_init__(self) -> None:
        if self.metrics is not None:
            parse_metrics_address(self.metrics)
        if self.mqtt is None:
            self._require_nothing_for_a_broker()
            return
        broker = self.broker
        for topic_filter in self.filters:
            require_filter(topic_filter)
        require_prefix(self.prefix)
        if self.mqtt_password_file:
            require(broker.user, "--mqtt-password-file needs a user name, as in --mqtt mqtt://USER@HOST")
        if self.mqtt_ca_file:
            require(broker.uses_tls, "--mqtt-ca-file is for TLS; begin --mqtt with mqtts://")

    def _require_nothing_for_a_broker(self) -> None:
        is_given = {
            "--topic": self.topic is not None,
            "--mqtt-password-file": self.mqtt_password_file is not None,
            "--mqtt-ca-file": self.mqtt_ca_file is not None,
            "--publish": self.publish is not None,
            "--home-assistant": self.home_assistant,
        }
        for flag, given in is_given.items():
            require(not given, f"{flag} needs a broker; add --mqtt mqtt://HOST")

    @property
    def broker(self) -> BrokerAddress:
        assert self.mqtt is not None
        return BrokerAddress.parse(self.mqtt)

    @property
    def filters(self) -> list[str]:
        return [] if self.topic is None else [self.topic, *self.more_topics]

    @property
    def prefix(self) -> str:
        return DEFAULT_PREFIX if self.publish is None else self.publish.removesuffix("/")

    def read_password(self) -> str | None:
        """Return the first line of the password file, if there is one. Raise BadInput if others have access to it."""
        path = self.mqtt_password_file
        if path is None:
            return None
        try:
            with path.open("rb") as file:
                mode = os.fstat(file.fileno()).st_mode
                password = file.readline(LONGEST_PASSWORD).rstrip(b"\r\n").decode()
        except UnicodeDecodeError:
            raise BadInput(f"the password file {path} is not text; write the password in UTF-8") from None
        except OSError as error:
            # The path is not repeated, since it may be the password itself, given by mistake.
            raise BadInput(f"cannot read the file that --mqtt-password-file names: {error.strerror}") from None
        require(not mode & 0o077, f"other users can read the password file {path}; protect it with chmod 600")
        require(password, f"the password file {path} is empty; write the password on its first line")
        return password


def parse_metrics_address(text: str) -> tuple[str, int]:
    """Return the host and the port that --metrics gives."""
    host, _, port = text.rpartition(":")
    is_port = port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16
    require(is_port, f"--metrics is {text!r}; write [HOST:]PORT with a port from 1 to 65535, as in --metrics 9464")
    return host.strip("[]") or METRICS_HOST, int(port)
