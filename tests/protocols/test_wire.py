"""No frame may raise anything but Rejected, or harm the member that gets it."""

import contextlib

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from lmsnet_coordinator.build import NetworkBuilder
from lmsnet_node.errors import BadInput
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.position import Phase
from lmsnet_node.round.neighbourhood import NodeInfo
from lmsnet_node.round.payload import Payload
from lmsnet_node.runtime.wire import Rejected, Wire
from support import PROTOCOLS, plan_of, s8

WIRE = Wire(float)
VECTORS = arrays(float, st.integers(0, 10), elements=st.floats(-1e3, 1e3))
ATOMS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=40)
)
ANYTHING = st.recursive(
    ATOMS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
)
PAYLOAD = Payload(1, 5, 8, np.arange(4.0))
HEARTBEAT = Heartbeat(1, 5, 7, Phase.RUNNING, 0, 9, 100, NodeInfo(2, 0.5), {"taps": "4"}, np.ones(4), (1, 2, -1))


def decode_or_reject(frame):
    """Check that a frame is either rejected, or decodes to a message that is finite and can be sent on."""
    with contextlib.suppress(Rejected):
        message = WIRE.decode(frame)
        parts = (message.value, message.per_link, message.side) if isinstance(message, Payload) else (message.offer,)
        assert all(part is None or np.isfinite(part).all() for part in parts)
        assert WIRE.encode(message)


@given(st.binary(max_size=200))
def test_any_bytes_are_decoded_or_rejected(frame):
    decode_or_reject(frame)


@given(st.sampled_from([PAYLOAD, HEARTBEAT]), st.integers(0, 13), ANYTHING)
def test_any_value_in_any_field_is_decoded_or_rejected(message, index, value):
    fields = msgpack.unpackb(WIRE.encode(message))
    fields[index % len(fields)] = value
    decode_or_reject(msgpack.packb(fields))


@given(st.sampled_from([PAYLOAD, HEARTBEAT]), st.integers(0, 200), st.integers(0, 255))
def test_a_frame_with_any_corrupted_byte_is_decoded_or_rejected(message, index, value):
    frame = bytearray(WIRE.encode(message))
    frame[index % len(frame)] = value
    decode_or_reject(bytes(frame))


@given(VECTORS, st.sampled_from([float, complex]))
def test_numbers_arrive_to_the_bit(vector, dtype):
    sent = vector * (1j if dtype is complex else 1)
    frame = Wire(dtype).encode(replace(PAYLOAD, value=sent))
    assert Wire(dtype).decode(frame).value.tobytes() == sent.tobytes()


def test_frames_keep_their_layout():
    """The fields are those of the tables in docs/wire.md."""
    value = np.arange(4.0).tobytes()
    offer = np.ones(4).tobytes()
    notes = np.array([1, 2, -1], "<i8").tobytes()
    payload_fields = [2, 1, 5, 8, value, None, None, False, True, 0, -1]
    heartbeat_fields = [2, 1, 5, 7, 1, 0, 9, 100, 2, 0.5, {"taps": "4"}, offer, notes, ""]
    for message, fields in ((PAYLOAD, payload_fields), (HEARTBEAT, heartbeat_fields)):
        frame = msgpack.packb(fields)
        assert WIRE.encode(message) == frame
        assert WIRE.encode(WIRE.decode(frame)) == frame


def test_deep_nesting_is_junk():
    with pytest.raises(Rejected, match="junk"):
        WIRE.decode(b"\x91" * 60_000)


PLANS = {protocol: plan_of(s8({"protocol": protocol})) for protocol in PROTOCOLS[1:]}


OWN_BOOT = 9
PEER_BOOT = 5


def greeting(protocol, sender, to, step=-1, notes=()):
    """Return the heartbeat of a running peer that agrees with its receiver, and hears it."""
    settings = PLANS[protocol].agreement()
    return Heartbeat(sender, PEER_BOOT, step, Phase.RUNNING, to, OWN_BOOT, 0, NodeInfo(2, 0.5), settings, notes=notes)


def greeted(protocol, node):
    """Return a member that all its peers have greeted."""
    plan = PLANS[protocol]
    member = NetworkBuilder(plan).member(node, boot=OWN_BOOT, now=0.0)
    for peer in plan.peers(node):
        member.receive(greeting(protocol, peer, node), 0.0)
    return member


@given(
    st.sampled_from([*((protocol, 0) for protocol in PLANS), ("center", -1)]),
    st.lists(
        st.builds(
            Payload,
            sender=st.integers(-1, 8),
            boot=st.just(PEER_BOOT),
            step=st.integers(-2, 6),
            value=st.none() | VECTORS,
            per_link=st.none() | VECTORS,
            side=st.none() | VECTORS,
            overshoots=st.booleans(),
            speaks=st.booleans(),
        ),
        max_size=20,
    ),
)
def test_messages_of_any_shape_cannot_break_a_member(role, messages):
    member = greeted(*role)
    shape = member.learner.state.shape
    for message in messages:
        member.receive(message, 0.0)
        member.poll(0.0)
    assert member.learner.state.shape == shape


def test_a_flood_of_early_messages_takes_bounded_memory():
    member = greeted("atc", 0)
    member.poll(0.0)
    for step in range(10, 20_000, 2):
        member.receive(replace(PAYLOAD, step=step), 0.0)
    dropped = member.dropped["early"] + member.dropped["foreign"]  # the latter are beyond the run
    assert dropped >= 9995 - 128  # all that were sent, but for a full inbox


def test_a_step_beyond_any_run_is_junk():
    for message in (replace(PAYLOAD, step=2**61), HEARTBEAT._replace(step=2**61), HEARTBEAT._replace(rounds=2**61)):
        with pytest.raises(Rejected, match="junk"):
            WIRE.decode(WIRE.encode(message))


@pytest.mark.parametrize("protocol", ["atc", "incremental"])
def test_a_peer_that_is_past_the_end_does_not_finish_a_node(protocol):
    member = greeted(protocol, 0)
    member.receive(Payload(7, PEER_BOOT, 2**40, np.zeros(4)), 0.0)
    member.receive(greeting(protocol, sender=7, to=0, notes=(2**61, 1, 0)), 0.0)
    for now in range(5):
        member.poll(now / 2)
    assert member.position.round < 100
    assert member.dropped["foreign"] == 1


@pytest.mark.parametrize("protocol", ["atc", "incremental"])
def test_a_newcomer_stops_at_a_peer_that_is_past_the_end(protocol):
    member = greeted(protocol, 0)
    with pytest.raises(BadInput, match="this node ends at 4,000"):
        member.receive(greeting(protocol, sender=7, to=0, step=2**40), 0.0)


def test_a_misshapen_message_from_far_ahead_does_not_end_the_wait_for_its_sender():
    member = greeted("atc", 0)
    for _ in range(3):
        member.poll(0.0)
    for peer in PLANS["atc"].peers(0):
        member.receive(Payload(peer, PEER_BOOT, 80, np.zeros(1)), 0.0)
    assert not member.poll(0.0).rounds
    assert member.position.is_mid_round
    assert member.dropped["misshapen"] == 4


def test_a_silent_payload_with_misshapen_numbers_is_dropped():
    member = greeted("atc", 0)
    for _ in range(3):
        member.poll(0.0)
    odd_one, *others = PLANS["atc"].peers(0)
    frame = WIRE.encode(Payload(odd_one, PEER_BOOT, 0, np.zeros(1), speaks=False))
    member.receive(WIRE.decode(frame), 0.0)
    for peer in others:
        member.receive(Payload(peer, PEER_BOOT, 0, np.zeros(4)), 0.0)
    (done,) = member.poll(0.0).rounds
    assert done.missed == 1
    assert member.dropped["misshapen"] == 1
