"""No frame may raise anything but Rejected, or harm the member that gets it."""

import contextlib

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from lmsnet_coordinator.build import NetworkAssembly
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
DATA = Payload(1, 5, 8, np.arange(4.0))
STATUS = Heartbeat(1, 5, 7, Phase.RUNNING, 0, 9, 100, NodeInfo(2, 0.5), {"taps": "4"}, np.ones(4), (1, 2, -1))


def decode_or_reject(frame):
    with contextlib.suppress(Rejected):
        message = WIRE.decode(frame)
        parts = (message.value, message.per_link, message.side) if isinstance(message, Payload) else (message.offer,)
        assert all(part is None or np.isfinite(part).all() for part in parts)
        assert WIRE.encode(message)


@given(st.binary(max_size=200))
def test_any_bytes(frame):
    decode_or_reject(frame)


@given(st.sampled_from([DATA, STATUS]), st.integers(0, 13), ANYTHING)
def test_any_value_in_any_field(message, index, value):
    fields = msgpack.unpackb(WIRE.encode(message))
    fields[index % len(fields)] = value
    decode_or_reject(msgpack.packb(fields))


@given(st.sampled_from([DATA, STATUS]), st.integers(0, 200), st.integers(0, 255))
def test_any_corrupted_byte(message, index, value):
    frame = bytearray(WIRE.encode(message))
    frame[index % len(frame)] = value
    decode_or_reject(bytes(frame))


@given(VECTORS, st.sampled_from([float, complex]))
def test_numbers_arrive_to_the_bit(vector, dtype):
    sent = vector * (1j if dtype is complex else 1)
    assert Wire(dtype).decode(Wire(dtype).encode(replace(DATA, value=sent))).value.tobytes() == sent.tobytes()


def test_frames_keep_their_layout():
    numbers, notes = np.arange(4.0).tobytes(), np.array([1, 2, -1], "<i8").tobytes()
    status = [2, 1, 5, 7, 1, 0, 9, 100, 2, 0.5, {"taps": "4"}, np.ones(4).tobytes(), notes, ""]
    for message, fields in ((DATA, [2, 1, 5, 8, numbers, None, None, False, True, 0, -1]), (STATUS, status)):
        assert WIRE.encode(message) == WIRE.encode(WIRE.decode(msgpack.packb(fields))) == msgpack.packb(fields)


def test_deep_nesting_is_junk():
    with pytest.raises(Rejected, match="junk"):
        WIRE.decode(b"\x91" * 60_000)


PLANS = {protocol: plan_of(s8({"protocol": protocol})) for protocol in PROTOCOLS[1:]}


def greeted(protocol, node):
    plan = PLANS[protocol]
    member = NetworkAssembly(plan).member(node, boot=9, now=0.0)
    for peer in plan.peers(node):
        member.receive(Heartbeat(peer, 5, -1, Phase.RUNNING, node, 9, 0, NodeInfo(2, 0.5), plan.agreement()), 0.0)
    return member


@given(
    st.sampled_from([*((protocol, 0) for protocol in PLANS), ("center", -1)]),
    st.lists(
        st.builds(
            Payload,
            st.integers(-1, 8),
            st.just(5),
            st.integers(-2, 6),
            *[st.none() | VECTORS] * 3,
            st.booleans(),
            st.booleans(),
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
        member.receive(replace(DATA, step=step), 0.0)
    assert member.dropped["early"] + member.dropped["foreign"] >= 9995 - 128  # some are beyond the run


def test_a_step_beyond_any_run_is_junk():
    for message in (replace(DATA, step=2**61), STATUS._replace(step=2**61), STATUS._replace(rounds=2**61)):
        with pytest.raises(Rejected, match="junk"):
            WIRE.decode(WIRE.encode(message))


@pytest.mark.parametrize("protocol", ["atc", "incremental"])
def test_a_peer_that_is_past_the_end_does_not_finish_a_node(protocol):
    member, settings = greeted(protocol, 0), PLANS[protocol].agreement()
    member.receive(Payload(7, 5, 2**40, np.zeros(4)), 0.0)
    member.receive(Heartbeat(7, 5, -1, Phase.RUNNING, 0, 9, 0, NodeInfo(2, 0.5), settings, notes=(2**61, 1, 0)), 0.0)
    for now in range(5):
        member.poll(now / 2)
    assert (member.position.round < 100, member.dropped["foreign"]) == (True, 1)
    with pytest.raises(BadInput, match="this node ends at 4,000"):
        greeted(protocol, 0).receive(Heartbeat(7, 5, 2**40, Phase.RUNNING, 0, 9, 0, NodeInfo(2, 0.5), settings), 0.0)


def test_a_misshapen_message_from_far_ahead_does_not_end_the_wait_for_its_sender():
    member = greeted("atc", 0)
    for _ in range(3):
        member.poll(0.0)
    for peer in PLANS["atc"].peers(0):
        member.receive(Payload(peer, 5, 80, np.zeros(1)), 0.0)
    assert (member.poll(0.0).rounds, member.position.is_mid_round, member.dropped["misshapen"]) == ((), True, 4)
