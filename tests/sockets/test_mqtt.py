"""A node behind a real mosquitto: its readings, its lines, its login, and what it tells Home Assistant."""

import gc
import json
import shutil
import socket
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import pytest

import lmsnet
from brokers import Mosquitto
from lmsnet_node.errors import BadInput
from lmsnet_node.integrations.broker import Broker
from lmsnet_node.integrations.settings import IntegrationSettings
from lmsnet_node.live import backlog
from lmsnet_node.live.step import Step
from support import cli, free_ports, need, until

PASSWORD = "correct horse"


@pytest.fixture
def mosquitto():
    with closing(Mosquitto()) as broker:
        yield broker


@pytest.fixture
def impatient(monkeypatch):
    """Have a node give a failing broker up at once when it ends."""
    monkeypatch.setattr(backlog, "PATIENCE_IF_FAILING_S", 0.0)


def node_on(url, **options):
    return lmsnet.Node(3, listen=free_ports(1)[0], target="temp", mqtt=url, **options)


def why_blocked(node):
    return until(lambda: (entry := node.status())["status"] == "blocked" and entry["reason"])


def step_of(sensor, quantity="temp", **fields):
    return Step(1, 0, 0, sensor=sensor, quantity=quantity, state="ok", **fields)


def started_broker(url, identity="a process", **settings):
    broker = Broker(IntegrationSettings(url, **settings), identity, print)
    broker.start()
    return closing(broker)


def test_readings_come_in_every_form_and_a_retained_one_is_none(mosquitto):
    listener = mosquitto.start().listen("lmsnet/#")
    listener.send("green house/north", "99", retain=True)
    with node_on(mosquitto.url, topic="green house/north"):
        until(lambda: mosquitto.subscriptions_to("green house/north"))
        pretty = json.dumps({"temp": 22.5, "radio": {"battery": 90}}, indent=2)
        for payload in ("20.5", '{"temp": 21.5}', '{"battery": 90}', pretty, "", "hum=50,temp=23.5", "24.5\n"):
            listener.send("green house/north", payload)
        listener.send("green house/north", "25.5", retain=True)  # which is fresh, whatever the broker keeps of it
        until(lambda: len(listener.messages) >= 6)
    lines = listener.lines("lmsnet/green house%2Fnorth/temp")
    assert [line["target"] for line in lines] == [20.5, 21.5, 22.5, 23.5, 24.5, 25.5]
    assert {(line["sensor"], message.qos) for line in lines for message in listener.messages} == {
        ("green house/north", 1)
    }


def test_no_output_of_lmsnet_is_read_back_under_any_prefix(mosquitto):
    listener = mosquitto.start().listen("#")
    with node_on(mosquitto.url, topic="#", name="all", home_assistant=True) as node:
        until(lambda: mosquitto.subscriptions_to("homeassistant/status"))
        with started_broker(mosquitto.url, publish="else/where", home_assistant=True) as other:
            other.publish(step_of("other", target=5.0))
        listener.send("homeassistant/status", "online")
        for count, value in enumerate(("20", "21", "22"), 1):
            listener.send("attic", value)
            until(lambda count=count: len(listener.lines("lmsnet/all/temp")) >= count)
        assert node.status()["last"]["target"] == 22
    assert [line["target"] for line in listener.lines("lmsnet/all/temp")] == [20, 21, 22]


def test_where_picks_a_topic_and_that_names_the_sensor(mosquitto):
    listener = mosquitto.start().listen("out/#")
    with node_on(mosquitto.url, topic="lab/+/state", where={"topic": "lab/attic/state"}, publish="out"):
        until(lambda: mosquitto.subscriptions_to("lab/+/state"))
        for room, value in (("cellar", 8), ("attic", 20), ("cellar", 9), ("attic", 21)):
            listener.send(f"lab/{room}/state", value)
        until(lambda: len(listener.messages) >= 2)
    assert [line["target"] for line in listener.lines("out/attic/temp")] == [20, 21]


@pytest.mark.long
def test_every_line_arrives_in_order_though_the_broker_starts_late_and_goes_away(mosquitto):
    listener = mosquitto.start().listen("lmsnet/#")
    mosquitto.stop()

    def feed(seconds):
        for second in seconds:
            node.feed(20 + second % 7, time=second)

    def times():
        """A line comes twice if its acknowledgement was lost, so only the first of each counts."""
        return list(dict.fromkeys(line["time"] for line in listener.lines("lmsnet/3/temp")))

    with node_on(mosquitto.url, step=1) as node:
        feed(range(60))
        assert "cannot reach the broker at 127.0.0.1" in why_blocked(node)
        mosquitto.start()
        until(lambda: len(times()) == 60 and node.status()["status"] != "blocked")

        mosquitto.stop()
        feed(range(60, 120))
        why_blocked(node)
        mosquitto.start()
        until(lambda: len(times()) == 120)

        # This time it goes while lines are on their way.
        feeder = threading.Thread(target=feed, args=(range(120, 1000),))
        feeder.start()
        until(lambda: len(listener.messages) > 200)
        mosquitto.stop()
        mosquitto.start()
        feeder.join()
    until(lambda: len(times()) == 1000)
    assert times() == list(range(1000))


@pytest.mark.long
def test_the_command_reads_on_after_a_restart_and_is_unavailable_after_a_kill(mosquitto, start):
    options = ["--mqtt", mosquitto.url, "--topic", "north", "--target", "temp", "--step", "10min", "--horizon", "1,1h"]
    node = start(3, [], *options, "--home-assistant")
    for starts in (1, 2):
        listener = mosquitto.start().listen("lmsnet/#", "homeassistant/#")
        until(lambda starts=starts: mosquitto.subscriptions_to("north") == starts)
        if starts == 2:  # the broker has forgotten all, and no new line is needed to tell it again
            until(lambda listener=listener: len(listener.descriptions()) == 8)
        listener.send("north", json.dumps({"time": f"2026-03-01T12:{starts}0:00Z", "temp": 20 + starts}))
        (line,) = until(lambda listener=listener: listener.lines("lmsnet/north/temp"))
        assert (line["target"], [each["steps"] for each in line["forecasts"]]) == (20 + starts, [1, 6])
        if starts == 1:
            listener.client.disconnect()
            mosquitto.stop(forget=True)

    descriptions = listener.descriptions().values()
    assert {"temp in 1 step", "temp in 1h"} < {each["name"] for each in descriptions}
    (availability,) = {each["availability_topic"] for each in descriptions}
    assert listener.payloads(availability)[-1] == "online"
    node.kill()
    until(lambda: listener.payloads(availability)[-1] == "offline")
    latecomer = mosquitto.listen(availability)
    assert until(lambda: latecomer.payloads(availability)) == ["offline"]


def test_home_assistant_is_told_again_when_it_announces_itself(mosquitto):
    listener = mosquitto.start().listen("#")
    with node_on(mosquitto.url, home_assistant=True) as node:
        node.feed(20.0)
        until(lambda: listener.lines("lmsnet/3/temp"))
        first = listener.descriptions()
        listener.send("homeassistant/status", "online")
        until(lambda: all(len(listener.payloads(topic)) == 2 for topic in first))

        # The will of a connection that the broker had not yet given up.
        (availability,) = {each["availability_topic"] for each in first.values()}
        listener.send(availability, "offline", retain=True)
        until(lambda: listener.payloads(availability)[-2:] == ["offline", "online"])
    until(lambda: listener.payloads(availability)[-1] == "offline")
    assert len(first) == 6


def test_a_sensor_is_available_through_whoever_wrote_its_latest_line(mosquitto):
    listener = mosquitto.start().listen("#")

    def availability_after(writer, step):
        def has_described():
            writer.publish(step)
            topics = {each["availability_topic"] for each in listener.descriptions().values()}
            return len(topics) == 1 and topics != set(seen[-1:]) and topics.pop()

        seen.append(until(has_described))

    seen = []
    with (
        started_broker(mosquitto.url, "owner", home_assistant=True) as owner,
        started_broker(mosquitto.url, "neighbour", home_assistant=True) as neighbour,
    ):
        for _ in range(2):
            availability_after(owner, step_of("north"))
            availability_after(neighbour, step_of("north", stand_in=2))
    assert seen[0] == seen[2] != seen[1] == seen[3]
    assert len(listener.descriptions()) == 6
    assert {line.get("stand_in") for line in listener.lines("lmsnet/north/temp")} == {None, 2}


def test_awkward_names_stay_text_and_apart(mosquitto):
    names = ["a/b", "a%2Fb", "a_b", "a b", "A b", "+", "#", "$SYS", "a\0", "a\n", "\uffff", "Küche", "{{ 1 }}", "'\"~"]
    pairs = [*((name, "temp") for name in names), *(("a", name) for name in names), ("a/b", "c"), ("a", "b/c")]
    listener = mosquitto.start().listen("lmsnet/+/+", "homeassistant/#")
    with started_broker(mosquitto.url, home_assistant=True) as broker:
        for sensor, quantity in pairs:
            broker.publish(step_of(sensor, quantity))
    lines = until(
        lambda: len(found := [m for m in listener.messages if m.topic.startswith("lmsnet")]) == len(pairs) and found
    )
    assert [(json.loads(m.payload)["sensor"], json.loads(m.payload)["quantity"]) for m in lines] == pairs
    assert len({message.topic for message in lines}) == len(pairs)
    descriptions = listener.descriptions().values()
    assert len({each["unique_id"] for each in descriptions}) == 6 * len(pairs)
    assert len({each["device"]["identifiers"][0] for each in descriptions}) == len(names) + 1
    assert len({each["value_template"] for each in descriptions}) == 6


def start_with_a_password(mosquitto, *more):
    subprocess.run(["mosquitto_passwd", "-c", "-b", "users", "pi", PASSWORD], check=True)
    mosquitto.start("password_file users", *more)
    Path("password").touch(0o600)
    Path("password").write_text(PASSWORD + "\n")
    return f"mqtt://pi@127.0.0.1:{mosquitto.guarded_port}"


def test_the_password_lets_a_node_in_and_is_written_nowhere(mosquitto):
    url = start_with_a_password(mosquitto)
    listener = mosquitto.listen("lmsnet/#")
    node = ["node", "start", "--id", 3, "--listen", f":{free_ports(1)[0]}", "--data", "-", "--target", "temp"]
    done = cli(*node, "--mqtt", url, "--mqtt-password-file", "password", stdin="20\n21\n")
    until(lambda: len(listener.lines("lmsnet/3/temp")) == 2)
    saved = [path.read_text() for path in Path("runs").rglob("*") if path.is_file()]
    assert saved
    assert PASSWORD not in "".join([done.stdout, done.stderr, *saved])


def test_a_wrong_password_is_named_and_the_lines_count_as_lost(mosquitto, impatient):
    url = start_with_a_password(mosquitto)
    Path("password").write_text("wrong horse")
    node = node_on(url, mqtt_password_file="password").start()
    node.feed(20.0)
    assert "refuses the login of 'pi'" in why_blocked(node)
    with pytest.raises(OSError, match="1 of this node's lines were not delivered to the broker") as raised:
        node.close()
    assert "horse" not in str(raised.value)


def test_attempts_that_fail_leave_no_socket_open(mosquitto, monkeypatch, request):
    monkeypatch.setattr("lmsnet_node.integrations.broker.FIRST_RETRY_S", 0.0)
    request.addfinalizer(gc.enable)
    gc.disable()  # a process that runs for months may rarely collect
    url = start_with_a_password(mosquitto)
    before = len(list(Path("/proc/self/fd").iterdir()))
    with started_broker(url):
        until(lambda: Path("mosquitto.log").read_text().count("New connection") > 30)
    assert until(lambda: len(list(Path("/proc/self/fd").iterdir())) <= before)


def test_a_sensor_that_is_silent_since_its_broker_is_away_names_the_broker(monkeypatch):
    monkeypatch.setattr("lmsnet_node.live.sensor.FIRST_READING_S", 0.0)
    with node_on(f"mqtt://127.0.0.1:{free_ports(1)[0]}", topic="north") as node:
        reason = why_blocked(node)
    assert reason.startswith("cannot reach the broker")
    assert "no reading for" in reason


def test_a_line_that_the_broker_does_not_allow_is_not_delivered(mosquitto, impatient):
    Path("rules").write_text("user pi\ntopic read #\n")
    node = node_on(start_with_a_password(mosquitto, "acl_file rules"), mqtt_password_file="password").start()
    node.feed(20.0)
    assert "refuses messages on 'lmsnet/3/temp': Not authorized" in why_blocked(node)
    with pytest.raises(OSError, match="1 of this node's lines"):
        node.close()


def test_refused_discovery_blocks_until_the_broker_allows_it(mosquitto, monkeypatch):
    monkeypatch.setattr("lmsnet_node.integrations.broker.DISCOVERY_RETRY_S", 0.1)
    Path("rules").write_text("user pi\ntopic readwrite lmsnet/#\n")
    # With no limit to its queues, mosquitto 2.0.11 hangs up after each refusal.
    url = start_with_a_password(mosquitto, "acl_file rules", "max_queued_messages 1000")
    listener = mosquitto.listen("lmsnet/3/#", "homeassistant/#")
    with node_on(url, mqtt_password_file="password", home_assistant=True) as node:
        node.feed(20.0)
        assert "let this user write to homeassistant/#" in why_blocked(node)
        assert until(lambda: listener.lines("lmsnet/3/temp"))
        Path("rules").write_text("user pi\ntopic readwrite #\n")
        mosquitto.reload()
        until(lambda: len(listener.descriptions()) == 6 and node.status()["status"] != "blocked")


def make_certificate(name, made_out_to):
    need(shutil.which("openssl"), "openssl")
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={made_out_to}"]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", f"{name}.pem"], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("made_out_to", "trusted", "complaint"),
    [
        ("IP:127.0.0.1", "broker.pem", None),
        ("IP:127.0.0.1", "stranger.pem", "self.signed"),
        ("IP:127.0.0.1", None, "self.signed"),
        ("DNS:elsewhere.invalid", "broker.pem", "mismatch"),
    ],
)
def test_tls_takes_only_a_trusted_certificate_for_that_host(mosquitto, impatient, made_out_to, trusted, complaint):
    make_certificate("broker", made_out_to)
    make_certificate("stranger", made_out_to)
    listener = mosquitto.start("allow_anonymous true", "certfile broker.pem", "keyfile broker.key").listen("lmsnet/#")
    node = node_on(f"mqtts://127.0.0.1:{mosquitto.guarded_port}", mqtt_ca_file=trusted).start()
    node.feed(20.0)
    if complaint is None:
        node.close()
        assert until(lambda: listener.messages)
    else:
        why_blocked(node)
        with pytest.raises(OSError, match=f"the certificate of the broker at .* is refused: .*{complaint}"):
            node.close()
        assert not listener.messages


def test_a_broker_that_knows_no_mqtt_5_is_asked_again_with_the_older_version():
    versions = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        with started_broker(f"mqtt://127.0.0.1:{server.getsockname()[1]}") as broker:
            for return_code in (1, 0):  # an unacceptable version, and then accepted
                client, _ = server.accept()
                with client:
                    versions.append(client.recv(1000).partition(b"MQTT")[2][0])
                    client.sendall(bytes([0x20, 2, 0, return_code]))
                    until(lambda return_code=return_code: return_code or broker.is_connected)
    assert versions == [5, 4]


def test_a_node_that_cannot_start_frees_the_port_of_its_metrics():
    port = free_ports(1)[0]
    with pytest.raises(BadInput, match="cannot read the key"):
        lmsnet.Node(3, metrics=port, key="no.key").start()
    socket.create_server(("127.0.0.1", port)).close()
