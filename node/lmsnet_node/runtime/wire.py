"""The wire format, which docs/wire.md specifies: one MessagePack array per frame. Decoding trusts nothing.

An array of the model's own type goes as plain little-endian bytes. Any other goes as a MessagePack extension, whose
code is 1 + the type's place in `DTYPES`, or 0 for what a protocol has packed. Truth values take a bit each, after a
byte that tells how many bits at the end are padding.
"""

from typing import Annotated, Protocol

import numpy as np
from msgspec import DecodeError, Meta, Struct, msgpack
from msgspec.msgpack import Ext
from msgspec.structs import astuple, replace

from lmsnet_node import limits
from lmsnet_node.arrays import DTYPES, Array
from lmsnet_node.member.messages import Heartbeat, Message, SharedReading
from lmsnet_node.member.position import Phase
from lmsnet_node.round.neighbourhood import NodeInfo
from lmsnet_node.round.payload import Payload

# Codes of extensions.
PACKED = 0
BOOLEAN = 1

# A double's last byte is its sign and the top of its exponent. ASCII here means a size below 1e150, so neither
# NaN, nor infinity, nor a square that overflows. Testing bytes is several times cheaper than asking numpy.
_ASCII_IF_MODEST = bytes(0 if byte & 0x7F < 0x5F else 0xFF for byte in range(256))
VERSION = 2
LARGEST = 2**62
LAST_STEP = limits.ROUNDS * limits.EXCHANGES
_PAYLOAD_FIRST_BYTE = 0x9B  # in MessagePack, an array of eleven
_READING_FIRST_BYTE = 0x99  # an array of nine

Id = Annotated[int, Meta(ge=-1, lt=LARGEST)]
ExchangeNumber = Annotated[int, Meta(ge=-limits.EXCHANGES, le=LAST_STEP)]
Count = Annotated[int, Meta(ge=0, lt=LARGEST)]
Text = Annotated[str, Meta(max_length=512)]
Modest = Annotated[float, Meta(gt=-1e150, lt=1e150)]


class Rejected(ValueError):
    """A frame cannot be used. The text is the name of the counter that the frame goes to."""


class OtherVersion(Rejected):
    """A frame comes from a release with another wire format."""


class Packer(Protocol):
    """A protocol that turns its arrays into bytes by itself."""

    def pack(self, numbers: Array) -> bytes: ...

    def unpack(self, data: bytes) -> Array: ...


class ArrayCodec:
    """Turns arrays into MessagePack values and back. `dtype` is the model's own type."""

    def __init__(self, dtype: type, packer: Packer | None) -> None:
        self._dtype = np.dtype(dtype)
        self.packer = packer
        assert self._dtype.newbyteorder("<").isnative, "big-endian machines are not supported"

    def encode(self, array: Array) -> bytes | Ext:
        if array.dtype == self._dtype:
            return array.tobytes()
        if array.dtype == bool:
            padding_bits = -len(array) % 8
            return Ext(BOOLEAN, bytes([padding_bits]) + np.packbits(array).tobytes())
        return Ext(1 + DTYPES.index(array.dtype), array.tobytes())

    def packed(self, array: Array | None) -> Ext | None:
        """Return an array as the protocol packs it."""
        assert self.packer
        return None if array is None else Ext(PACKED, self.packer.pack(array))

    def decode(self, raw: bytes | Ext) -> Array:
        """Return a flat array. Raise Rejected if it is misshapen, or has a number that is not finite or is huge."""
        if not isinstance(raw, bytes):
            array = self._decode_extension(raw.code, bytes(raw.data))
            if array.dtype.kind in "fc" and not float(abs(array).max(initial=0)) < 1e150:
                raise Rejected("non-finite")
            return array
        last_bytes = raw[7::8]  # of each double
        if not last_bytes.translate(_ASCII_IF_MODEST).isascii():
            raise Rejected("non-finite")
        try:
            return np.frombuffer(raw, self._dtype)
        except ValueError:
            raise Rejected("misshapen") from None

    def _decode_extension(self, code: int, data: bytes) -> Array:
        try:
            if code == PACKED and self.packer:
                return np.asarray(self.packer.unpack(data))
            if code == BOOLEAN:
                padding_bits = data[0]
                bits = np.unpackbits(np.frombuffer(data[1:], np.uint8))
                return bits[: len(bits) - padding_bits].view(bool)
            if code > BOOLEAN:
                return np.frombuffer(data, DTYPES[code - 1])
        except Exception as error:  # `unpack` may fail in any way on bytes that `pack` never gave
            raise Rejected("misshapen") from error
        raise Rejected("misshapen")


class _Frame(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    """The fields with which every frame starts. msgspec checks each field against its annotation as it decodes."""

    version: int
    sender: Id
    boot: Annotated[int, Meta(gt=0, lt=LARGEST)]


class _PayloadFrame(_Frame):
    step: ExchangeNumber
    value: bytes | msgpack.Ext | None
    per_link: bytes | msgpack.Ext | None
    side: bytes | None
    overshoots: bool
    speaks: bool
    count: Count
    echo: Id


class _HeartbeatFrame(_Frame):
    step: ExchangeNumber
    phase: Phase
    to: Id
    heard: Id
    rounds: Annotated[int, Meta(ge=0, le=limits.ROUNDS)]
    degree: Count
    noise_var: Annotated[float, Meta(ge=0, le=1e300)]
    settings: Annotated[dict[Text, Text], Meta(max_length=32)]
    offer: bytes | None
    notes: bytes
    address: Text


class _ReadingFrame(_Frame):
    time: Modest
    step: Annotated[float, Meta(ge=0, lt=1e150)]
    value: Modest | None
    is_suspect: bool
    name: Annotated[str, Meta(max_length=limits.NAME_LENGTH)]
    stand_ins: Annotated[tuple[Id, ...], Meta(max_length=limits.NEIGHBOURS)]


_unpack_reading = msgpack.Decoder(_ReadingFrame).decode
_unpack_payload = msgpack.Decoder(_PayloadFrame).decode
_unpack_heartbeat = msgpack.Decoder(_HeartbeatFrame).decode


def _unpack_other(raw: bytes) -> _ReadingFrame | _HeartbeatFrame:
    return _unpack_reading(raw) if raw and raw[0] == _READING_FIRST_BYTE else _unpack_heartbeat(raw)


def _reading_in(frame: _ReadingFrame) -> SharedReading:
    if not frame.name.isprintable():
        raise Rejected("junk")
    return SharedReading(*astuple(frame)[1:])  # its fields are in the order of the frame's, after the version


class Wire:
    """Turns messages into frames, and frames into messages.

    `address` is where this member listens, which its heartbeats state. `packer` is its protocol, if that has its own
    `pack` and `unpack`.
    """

    def __init__(self, dtype: type, address: str = "", packer: Packer | None = None) -> None:
        self._arrays = ArrayCodec(dtype, packer)
        self._address = address
        self._pack = msgpack.Encoder(enc_hook=self._arrays.encode).encode

    def encode(self, message: Message) -> bytes:
        if not isinstance(message, Payload):
            return (
                self._encode_heartbeat(message) if isinstance(message, Heartbeat) else self._pack((VERSION, *message))
            )
        if self._arrays.packer is not None:
            message = self._with_packed_arrays(message)
        return self._pack((VERSION, *astuple(message)))  # a Payload's fields are in the order of `_PayloadFrame`

    def _encode_heartbeat(self, heartbeat: Heartbeat) -> bytes:
        fields = (  # in the order of `_HeartbeatFrame`
            VERSION,
            heartbeat.sender,
            heartbeat.boot,
            heartbeat.step,
            heartbeat.phase,
            heartbeat.to,
            heartbeat.heard,
            heartbeat.rounds,
            heartbeat.node_info.degree,
            heartbeat.node_info.noise_var,
            heartbeat.settings,
            heartbeat.offer,
            np.array(heartbeat.notes, "<i8").tobytes(),
            self._address,
        )
        return self._pack(fields)

    def _with_packed_arrays(self, payload: Payload) -> Payload:
        value = self._arrays.packed(payload.value)
        per_link = self._arrays.packed(payload.per_link)
        return replace(payload, value=value, per_link=per_link)

    def decode(self, raw: bytes) -> Message:
        """Return the message in a frame, or raise Rejected."""
        try:
            frame = _unpack_payload(raw) if raw and raw[0] == _PAYLOAD_FIRST_BYTE else _unpack_other(raw)
        except (DecodeError, UnicodeDecodeError) as error:
            raise Rejected("junk") from error
        if frame.version != VERSION:
            raise OtherVersion("foreign")
        if not isinstance(frame, _PayloadFrame):
            return self._heartbeat_in(frame) if isinstance(frame, _HeartbeatFrame) else _reading_in(frame)
        return Payload(
            frame.sender,
            frame.boot,
            frame.step,
            None if frame.value is None else self._arrays.decode(frame.value),
            None if frame.per_link is None else self._arrays.decode(frame.per_link),
            None if frame.side is None else self._arrays.decode(frame.side),
            frame.overshoots,
            frame.speaks,
            frame.count,
            frame.echo,
        )

    def _heartbeat_in(self, frame: _HeartbeatFrame) -> Heartbeat:
        all_text = "".join((*frame.settings, *frame.settings.values(), frame.address))
        if len(frame.notes) % 8 or not all_text.isprintable():
            raise Rejected("junk")
        return Heartbeat(
            sender=frame.sender,
            boot=frame.boot,
            step=frame.step,
            phase=frame.phase,
            to=frame.to,
            heard=frame.heard,
            rounds=frame.rounds,
            node_info=NodeInfo(frame.degree, frame.noise_var),
            settings=frame.settings,
            offer=None if frame.offer is None else self._arrays.decode(frame.offer),
            notes=tuple(np.frombuffer(frame.notes, "<i8").tolist()),
            address=frame.address,
        )
