"""A real mosquitto on loopback, and a client of it that shares no code with lmsnet."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from support import free_ports, need, until


class Mosquitto:
    """A broker with its files in the current folder. It keeps sessions over a restart, unless told to forget."""

    def __init__(self):
        self._program = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
        need(self._program, "mosquitto")
        self.port, self.guarded_port = free_ports(2)
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._process = None
        self._listeners = []

    def start(self, *guard):
        """Start it. `port` is open to all, and `guard` holds the lines of configuration for `guarded_port`."""
        lines = [
            f"user {pwd.getpwuid(os.getuid()).pw_name}",
            "per_listener_settings true",
            "persistence true",
            f"persistence_location {Path.cwd()}/",
            "max_queued_messages 0",
            f"listener {self.guarded_port} 127.0.0.1",
            *guard,
            f"listener {self.port} 127.0.0.1",
            "allow_anonymous true",
        ]
        Path("mosquitto.conf").write_text("\n".join(lines) + "\n")
        with Path("mosquitto.log").open("a") as log:
            self._process = subprocess.Popen([self._program, "-v", "-c", "mosquitto.conf"], stderr=log, stdout=log)
        until(self._is_listening)
        return self

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def reload(self):
        self._process.send_signal(signal.SIGHUP)

    def stop(self, forget=False):
        if self._process:
            self._process.terminate()
            self._process.wait()
        if forget:
            Path("mosquitto.db").unlink()

    def close(self):
        for listener in self._listeners:
            listener.client.disconnect()
        self.stop()

    def subscriptions_to(self, topic_filter):
        """Return how often a client has subscribed to this filter."""
        return Path("mosquitto.log").read_text().count(f"\t{topic_filter} (QoS")

    def listen(self, *filters):
        listener = Listener(self.port, f"listener{len(self._listeners)}", filters)
        self._listeners.append(listener)
        return listener


class Listener:
    """Collects messages, in a session that the broker keeps while either is away. It can publish too."""

    def __init__(self, port, name, filters):
        self.messages = []
        subscribed = []
        client = self.client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
        client.on_message = lambda _client, _data, message: self.messages.append(message)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", port)
        client.loop_start()
        client.subscribe([(each, 1) for each in filters])
        until(lambda: subscribed)

    def send(self, topic, payload, retain=False):
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(30)

    def payloads(self, topic):
        return [message.payload.decode() for message in self.messages if message.topic == topic]

    def lines(self, topic):
        return [json.loads(payload) for payload in self.payloads(topic)]

    def descriptions(self):
        """Return the latest of Home Assistant's discovery messages, by topic."""
        return {each.topic: json.loads(each.payload) for each in self.messages if each.topic.endswith("/config")}
