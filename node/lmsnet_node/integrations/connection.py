"""One connection to an MQTT broker, from its login to its end. This is the only file that uses paho-mqtt.

Each connection has a client of its own, so paho neither queues nor repeats a message. That is the backlog's job.
"""

import secrets
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from lmsnet_node.errors import BadInput
from lmsnet_node.integrations.settings import BrokerAddress, IntegrationSettings

KEEPALIVE_S = 20  # a broker gives a silent client up after one and a half times this
LOGIN_S = 10.0
ANSWER_S = 30.0  # after which a broker that acknowledges nothing is given up
GOODBYE_S = 1.0
AT_LEAST_ONCE = 1  # the quality of service
REFUSED_LOGINS = ("Not authorized", "Bad user name or password")  # as paho names the reasons
OLDER_BROKER = "Unsupported protocol version"

matches = topic_matches_sub  # whether a filter, the first argument, takes a topic


class Message(NamedTuple):
    """A message to publish."""

    topic: str
    payload: bytes
    retain: bool = False


class Login(NamedTuple):
    """All that it takes to connect."""

    address: BrokerAddress
    password: str | None
    tls: ssl.SSLContext | None

    @classmethod
    def of(cls, settings: IntegrationSettings) -> "Login":
        """Read the files that the settings name. Raise BadInput if one is unfit."""
        address = settings.broker
        tls = _tls_context(settings.mqtt_ca_file) if address.uses_tls else None
        return cls(address, settings.read_password(), tls)

    def __repr__(self) -> str:
        return f"Login({self.address})"  # without the password


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Return a context that verifies the broker's certificate and its host name."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise BadInput(f"--mqtt-ca-file is {ca_file}, which holds no certificate; give one in PEM format") from None
    except OSError as error:
        raise BadInput(f"--mqtt-ca-file is {ca_file}, which cannot be read: {error.strerror}") from None


def _set_tcp_option(client: Client, option: int) -> None:
    link = client.socket()
    if isinstance(link, socket.socket):
        with suppress(OSError):  # it may just have been closed
            link.setsockopt(socket.IPPROTO_TCP, option, 1)


class Connection:
    """Logs in, subscribes and publishes, until it fails or is closed. `failure` then says why.

    One thread calls the methods. `on_message` is called in another, and never for a retained message.
    """

    def __init__(
        self, login: Login, will: Message | None, on_message: Callable[[str, bytes], None], is_mqtt_5: bool
    ) -> None:
        self._login = login
        self._on_message = on_message
        self.failure = ""
        self.refusal = ""  # of a message, unless a later one has been taken
        self.is_accepted = False
        self.may_need_older_protocol = False
        self._name = f"the broker at {login.address}"
        self._answers: dict[int, ReasonCode] = {}  # by the id of the packet that they answer
        self._changed = threading.Condition()

        # The session is clean: readings that a broker had kept for us would come in a burst, at the wrong time.
        client = self._client = Client(
            CallbackAPIVersion.VERSION2,
            client_id=f"lmsnet{secrets.token_hex(8)}",
            protocol=MQTTv5 if is_mqtt_5 else MQTTv311,
            reconnect_on_failure=False,
        )
        if login.address.user:
            client.username_pw_set(login.address.user, login.password)
        if login.tls:
            client.tls_set_context(login.tls)
        if will:
            client.will_set(will.topic, will.payload, AT_LEAST_ONCE, will.retain)
        client.on_connect = lambda _client, _data, _flags, reason, _properties: self._saw_login(reason)
        client.on_disconnect = lambda *_: self._saw_end()
        client.on_publish = lambda its, _data, packet, reason, _properties: self._saw_answer(its, packet, reason)
        client.on_subscribe = lambda its, _data, packet, reasons, _properties: self._saw_answer(its, packet, reasons[0])
        client.on_message = lambda _client, _data, message: self._saw_message(message)

    def open(self) -> None:
        """Connect, and wait until the broker has accepted the login or the connection has failed."""
        address = self._login.address
        try:
            self._client.connect(address.host, address.port, KEEPALIVE_S)
        except ssl.SSLCertVerificationError as error:
            self._fail(
                f"the certificate of {self._name} is refused: {error.verify_message.rstrip('.')}; "
                "use the host name that it is made out to, and give its authority with --mqtt-ca-file"
            )
        except (ssl.SSLError, ConnectionResetError) as error:
            self._fail(f"cannot connect to {self._name}: {error.strerror}; check whether that port is for TLS")
        except OSError as error:
            self._fail(f"cannot reach {self._name}: {error.strerror or error}")
        else:
            _set_tcp_option(self._client, socket.TCP_NODELAY)
            self._client.loop_start()
            self._wait_for(lambda: self.is_accepted, LOGIN_S)

    def subscribe(self, topic_filter: str) -> str:
        """Subscribe, and return the broker's reason if it refuses, or else an empty string."""
        _, packet = self._client.subscribe(topic_filter, AT_LEAST_ONCE)
        self._wait_for(lambda: packet in self._answers, ANSWER_S)
        answer = self._answers.pop(packet or 0, None)
        return str(answer) if answer is not None and answer.is_failure else ""

    def publish(self, messages: Sequence[Message], patience_s: float = ANSWER_S) -> list[str]:
        """Publish a few messages, and return for each why it has not arrived, or an empty string if it has."""
        packets = [self._client.publish(each.topic, each.payload, AT_LEAST_ONCE, each.retain).mid for each in messages]
        self._wait_for(lambda: all(packet in self._answers for packet in packets), patience_s)
        problems = []
        for message, packet in zip(messages, packets, strict=True):
            answer = self._answers.pop(packet, None)
            if answer is None:
                problems.append(self.failure)
            elif answer.is_failure:  # which only MQTT 5 can say
                self.refusal = f"{self._name} refuses messages on {message.topic!r}: {answer}"
                problems.append(self.refusal)
            else:
                self.refusal = ""
                problems.append("")
        return problems

    def close(self) -> None:
        """Say goodbye, or cut a connection that has failed, so that the broker keeps to the will.

        Paho's thread then ends by itself.
        """
        client = self._client
        link = client.socket()
        if not self.failure:
            client.disconnect()
            self._wait_for(lambda: False, GOODBYE_S)
        elif isinstance(link, socket.socket):
            with suppress(OSError):
                socket.socket.shutdown(link, socket.SHUT_RDWR)  # beneath any TLS, which paho's thread is using
        # A client has sockets that it closes only when it is freed, which a circle of references would put off.
        del self._client

    def _wait_for(self, condition: Callable[[], bool], patience_s: float) -> None:
        """Wait until the condition holds or the connection has failed. To wait in vain is a failure."""
        with self._changed:
            if not self._changed.wait_for(lambda: self.failure or condition(), patience_s):
                self._fail(f"{self._name} has not answered for {patience_s:g} s")

    def _fail(self, why: str) -> None:
        with self._changed:
            self.failure = self.failure or why
            self._changed.notify_all()

    # What follows is called in paho's thread.

    def _saw_login(self, reason: ReasonCode) -> None:
        if not reason.is_failure:
            with self._changed:
                self.is_accepted = True
                self._changed.notify_all()
        elif str(reason) in REFUSED_LOGINS:
            user = self._login.address.user
            whose = f"of {user!r}" if user else "without a user name"
            advice = "check the user name in --mqtt mqtt://USER@HOST, and --mqtt-password-file"
            self._fail(f"{self._name} refuses the login {whose}: {reason}; {advice}")
        else:
            self.may_need_older_protocol = str(reason) == OLDER_BROKER
            self._fail(f"{self._name} refuses the connection: {reason}")

    def _saw_end(self) -> None:
        if self.is_accepted:
            self._fail(f"the connection to {self._name} is lost")
        elif not self.failure:
            self.may_need_older_protocol = True  # some brokers hang up on a version that they do not know
            self._fail(f"{self._name} hangs up before the login; check the port, and whether it needs mqtts://")

    def _saw_answer(self, client: Client, packet: int, reason: ReasonCode) -> None:
        # Mosquitto holds its next answers back until TCP has acknowledged this one, which Linux would put off by 40 ms.
        # With this and TCP_NODELAY, a backlog leaves at 2,800 lines a second, and not 230.
        if sys.platform == "linux":
            _set_tcp_option(client, socket.TCP_QUICKACK)
        with self._changed:
            self._answers[packet] = reason
            self._changed.notify_all()

    def _saw_message(self, message: MQTTMessage) -> None:
        # A broker sets this flag only on what it had stored before the subscription.
        if not message.retain and not self.failure:
            self._on_message(message.topic, bytes(message.payload))
