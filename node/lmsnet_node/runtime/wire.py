"""The wire format: one MessagePack array per frame. Decoding trusts nothing."""

from typing import Annotated

import numpy as np
from msgspec import DecodeError, Meta, Struct, msgpack
from msgspec.structs import astuple

from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.member.messages import Message, Payload, Status
from lmsnet_node.member.position import Phase
from lmsnet_node.protocols.neighbourhood import Facts

VERSION = 2
LARGEST = 2**62
LAST_STEP = limits.ROUNDS * limits.EXCHANGES
_ARRAY_OF_NINE = 0x99  # how a payload starts
# A double's last byte is its sign and the top of its exponent. ASCII here means a size below 1e150, so neither
# NaN, nor infinity, nor a square that overflows. Testing bytes is several times cheaper than asking numpy.
_ASCII_IF_MODEST = bytes(0 if byte & 0x7F < 0x5F else 0xFF for byte in range(256))

Id = Annotated[int, Meta(ge=-1, lt=LARGEST)]
Count = Annotated[int, Meta(ge=0, lt=LARGEST)]
Text = Annotated[str, Meta(max_length=512)]


class _Frame(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    version: int
    sender: Id
    boot: Annotated[int, Meta(gt=0, lt=LARGEST)]
    step: Annotated[int, Meta(ge=-limits.EXCHANGES, le=LAST_STEP)]


class _PayloadFrame(_Frame):
    vector: bytes | None
    side: bytes | None
    overshoots: bool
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


_pack = msgpack.Encoder(enc_hook=np.ndarray.tobytes).encode
_unpack_payload, _unpack_status = msgpack.Decoder(_PayloadFrame).decode, msgpack.Decoder(_StatusFrame).decode


class Rejected(ValueError):
    """Its text is the name of the counter that the frame goes to."""


class OtherVersion(Rejected):
    pass


class Wire:
    """Numbers are little-endian doubles, or pairs of them if `dtype` is complex."""

    def __init__(self, dtype: type, address: str = "") -> None:
        self._dtype = np.dtype(dtype).newbyteorder("<")
        assert self._dtype.isnative, "big-endian machines are not supported"
        self._address = address

    def encode(self, message: Message) -> bytes:
        if isinstance(message, Payload):
            return _pack((VERSION, *astuple(message)))
        notes = np.array(message.notes, "<i8")
        return _pack((VERSION, *message[:7], *message.facts, message.settings, message.offer, notes, self._address))

    def decode(self, raw: bytes) -> Message:
        try:
            frame = _unpack_payload(raw) if raw and raw[0] == _ARRAY_OF_NINE else _unpack_status(raw)
        except (DecodeError, UnicodeDecodeError) as error:
            raise Rejected("junk") from error
        if frame.version != VERSION:
            raise OtherVersion("foreign")
        if not isinstance(frame, _PayloadFrame):
            return self._status(frame)
        vector = None if frame.vector is None else self._array(frame.vector)
        side = None if frame.side is None else self._array(frame.side)
        return Payload(frame.sender, frame.boot, frame.step, vector, side, frame.overshoots, frame.count, frame.echo)

    def _status(self, frame: _StatusFrame) -> Status:
        if (
            len(frame.notes) % 8
            or not "".join((*frame.settings, *frame.settings.values(), frame.address)).isprintable()
        ):
            raise Rejected("junk")
        head = frame.sender, frame.boot, frame.step, frame.phase, frame.to, frame.heard, frame.rounds
        offer = None if frame.offer is None else self._array(frame.offer)
        notes = tuple(np.frombuffer(frame.notes, "<i8").tolist())
        return Status(*head, Facts(frame.degree, frame.noise_var), frame.settings, offer, notes, frame.address)

    def _array(self, raw: bytes) -> Array:
        if not raw[7::8].translate(_ASCII_IF_MODEST).isascii():
            raise Rejected("non-finite")
        try:
            return np.frombuffer(raw, self._dtype)
        except ValueError:
            raise Rejected("misshapen") from None
