"""The wire format: one msgpack array per frame. Decoding trusts nothing."""

from math import isfinite
from typing import Any

import msgpack
import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.protocols.messages import Data, Facts, Message, Phase, Status

VERSION = 1
LARGEST = 2**62
_DATA_FIELDS, _STATUS_FIELDS = 6, 14
# A double's last byte is its sign and the top of its exponent. These mean a size below 1e150, so neither NaN,
# nor infinity, nor a square that overflows. Testing bytes is several times cheaper than asking numpy.
_MODEST_TOP_BYTES = bytes(byte for byte in range(256) if byte & 0x7F < 0x5F)


class Rejected(ValueError):
    """Its text is the name of the counter that the frame goes to."""


class Wire:
    """Numbers are little-endian doubles, or pairs of them if `dtype` is complex."""

    def __init__(self, dtype: type, address: str = "") -> None:
        self._dtype = np.dtype(dtype).newbyteorder("<")
        assert self._dtype.isnative, "big-endian machines are not supported"
        self._address = address
        self._pack = msgpack.Packer().pack

    def encode(self, message: Message) -> bytes:
        if isinstance(message, Data):
            numbers = _bytes(message.vector), _bytes(message.side)
            return self._pack((VERSION, message.sender, message.boot, message.step, *numbers))
        notes = np.array(message.notes, "<i8").tobytes()
        tail = message.settings, _bytes(message.offer), notes, self._address
        return self._pack((VERSION, *message[:7], *message.facts, *tail))

    def decode(self, frame: bytes) -> Message:
        try:
            fields = msgpack.unpackb(frame, max_array_len=16, max_map_len=32, max_str_len=512, max_ext_len=0)
        except (ValueError, TypeError) as error:
            raise Rejected("junk") from error
        if type(fields) is not list or len(fields) not in (_DATA_FIELDS, _STATUS_FIELDS):
            raise Rejected("junk")
        version, sender, boot, step = fields[:4]
        if not (type(version) is type(sender) is type(boot) is type(step) is int):
            raise Rejected("junk")
        if version != VERSION or not (-1 <= sender < LARGEST and 0 < boot < LARGEST and -2 <= step < LARGEST):
            raise Rejected("foreign")
        if len(fields) == _DATA_FIELDS:
            return Data(
                sender, boot, step, self._array(fields[4]), None if fields[5] is None else self._array(fields[5])
            )
        return self._status(fields)

    def _status(self, fields: list[Any]) -> Status:
        _, sender, boot, step, phase, to, heard, rounds, degree, variance, settings, offer, notes, address = fields
        is_well_formed = (
            all(type(number) is int and -1 <= number < LARGEST for number in (phase, to, heard, rounds, degree))
            and phase in tuple(Phase)
            and min(rounds, degree) >= 0
            and type(variance) is float
            and isfinite(variance)
            and variance >= 0
            and type(settings) is dict
            and all(type(text) is str and text.isprintable() for text in (*settings, *settings.values(), address))
            and type(notes) is bytes
            and len(notes) % 8 == 0
        )
        if not is_well_formed:
            raise Rejected("junk")
        facts, gossip = Facts(degree, variance), tuple(np.frombuffer(notes, "<i8").tolist())
        return Status(
            sender, boot, step, Phase(phase), to, heard, rounds, facts, settings, self._array(offer), gossip, address
        )

    def _array(self, raw: object) -> Array | None:
        if raw is None:
            return None
        if type(raw) is not bytes or len(raw) % self._dtype.itemsize:
            raise Rejected("misshapen")
        if raw[7::8].translate(None, _MODEST_TOP_BYTES):
            raise Rejected("non-finite")
        return np.frombuffer(raw, self._dtype)


def _bytes(array: Array | None) -> bytes | None:
    return None if array is None else array.tobytes()
