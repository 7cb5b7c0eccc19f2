"""The wire format: one MessagePack array per frame. Decoding trusts nothing.

Numbers are little-endian. An extension's code is 1 + the type's place in `DTYPES`, or 0 for what a protocol has packed.
Truth values take a bit each, after a byte that tells how many bits at the end are padding.
"""

from typing import Annotated, Protocol

import numpy as np
from msgspec import DecodeError, Meta, Struct, msgpack
from msgspec.msgpack import Ext
from msgspec.structs import astuple, replace

from lmsnet_node import limits
from lmsnet_node.arrays import DTYPES, Array
from lmsnet_node.member.messages import Heartbeat, Message
from lmsnet_node.member.position import Phase
from lmsnet_node.round.neighbourhood import NodeInfo
from lmsnet_node.round.payload import Payload

PACKED = 0
# A double's last byte is its sign and the top of its exponent. ASCII here means a size below 1e150, so neither
# NaN, nor infinity, nor a square that overflows. Testing bytes is several times cheaper than asking numpy.
_ASCII_IF_MODEST = bytes(0 if byte & 0x7F < 0x5F else 0xFF for byte in range(256))
VERSION = 2
LARGEST = 2**62
LAST_STEP = limits.ROUNDS * limits.EXCHANGES
_ARRAY_OF_ELEVEN = 0x9B  # how a payload starts

Id = Annotated[int, Meta(ge=-1, lt=LARGEST)]
Count = Annotated[int, Meta(ge=0, lt=LARGEST)]
Text = Annotated[str, Meta(max_length=512)]


class Rejected(ValueError):
    """Its text is the name of the counter that the frame goes to."""


class Packer(Protocol):
    def pack(self, numbers: Array) -> bytes: ...

    def unpack(self, data: bytes) -> Array: ...


class ArrayCodec:
    def __init__(self, dtype: type, packer: Packer | None) -> None:
        self._dtype, self.packer = np.dtype(dtype), packer
        assert self._dtype.newbyteorder("<").isnative, "big-endian machines are not supported"

    def encode(self, array: Array) -> bytes | Ext:
        if array.dtype == self._dtype:
            return array.tobytes()
        data = bytes([-len(array) % 8]) + np.packbits(array).tobytes() if array.dtype == bool else array.tobytes()
        return Ext(1 + DTYPES.index(array.dtype), data)

    def packed(self, array: Array | None) -> Ext | None:
        assert self.packer
        return None if array is None else Ext(PACKED, self.packer.pack(array))

    def decode(self, raw: bytes | Ext) -> Array:
        if not isinstance(raw, bytes):
            array = self._of_extension(raw.code, bytes(raw.data))
            if array.dtype.kind in "fc" and not float(abs(array).max(initial=0)) < 1e150:
                raise Rejected("non-finite")
            return array
        if not raw[7::8].translate(_ASCII_IF_MODEST).isascii():
            raise Rejected("non-finite")
        try:
            return np.frombuffer(raw, self._dtype)
        except ValueError:
            raise Rejected("misshapen") from None

    def _of_extension(self, code: int, data: bytes) -> Array:
        try:
            if code == PACKED and self.packer:
                return np.asarray(self.packer.unpack(data))
            if code == 1:
                bits = np.unpackbits(np.frombuffer(data[1:], np.uint8))
                return bits[: len(bits) - data[0]].view(bool)
            if code > 1:
                return np.frombuffer(data, DTYPES[code - 1])
        except Exception as error:  # `unpack` may fail in any way on bytes that `pack` never gave
            raise Rejected("misshapen") from error
        raise Rejected("misshapen")


class _Frame(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    version: int
    sender: Id
    boot: Annotated[int, Meta(gt=0, lt=LARGEST)]
    step: Annotated[int, Meta(ge=-limits.EXCHANGES, le=LAST_STEP)]


class _PayloadFrame(_Frame):
    value: bytes | msgpack.Ext | None
    per_link: bytes | msgpack.Ext | None
    side: bytes | None
    overshoots: bool
    speaks: bool
    count: Count
    echo: Id


class _StatusFrame(_Frame):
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


_unpack_payload, _unpack_status = msgpack.Decoder(_PayloadFrame).decode, msgpack.Decoder(_StatusFrame).decode


class OtherVersion(Rejected):
    pass


class Wire:
    """Frames to messages and back. `packer` is a protocol that has its own `pack` and `unpack`."""

    def __init__(self, dtype: type, address: str = "", packer: Packer | None = None) -> None:
        self._arrays, self._address = ArrayCodec(dtype, packer), address
        self._pack = msgpack.Encoder(enc_hook=self._arrays.encode).encode

    def encode(self, message: Message) -> bytes:
        if isinstance(message, Payload):
            return self._pack((VERSION, *astuple(message if self._arrays.packer is None else self._packed(message))))
        notes = np.array(message.notes, "<i8").tobytes()
        return self._pack(
            (VERSION, *message[:7], *message.facts, message.settings, message.offer, notes, self._address)
        )

    def _packed(self, payload: Payload) -> Payload:
        return replace(
            payload, value=self._arrays.packed(payload.value), per_link=self._arrays.packed(payload.per_link)
        )

    def decode(self, raw: bytes) -> Message:
        try:
            frame = _unpack_payload(raw) if raw and raw[0] == _ARRAY_OF_ELEVEN else _unpack_status(raw)
        except (DecodeError, UnicodeDecodeError) as error:
            raise Rejected("junk") from error
        if frame.version != VERSION:
            raise OtherVersion("foreign")
        if not isinstance(frame, _PayloadFrame):
            return self._status(frame)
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

    def _status(self, frame: _StatusFrame) -> Heartbeat:
        if (
            len(frame.notes) % 8
            or not "".join((*frame.settings, *frame.settings.values(), frame.address)).isprintable()
        ):
            raise Rejected("junk")
        head = frame.sender, frame.boot, frame.step, frame.phase, frame.to, frame.heard, frame.rounds
        offer = None if frame.offer is None else self._arrays.decode(frame.offer)
        notes = tuple(np.frombuffer(frame.notes, "<i8").tolist())
        return Heartbeat(*head, NodeInfo(frame.degree, frame.noise_var), frame.settings, offer, notes, frame.address)
