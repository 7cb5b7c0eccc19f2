"""Arrays on the wire: plain bytes for the model's own type, and a MessagePack extension for any other.

Numbers are little-endian. An extension's code is 1 + the type's place in `DTYPES`, or 0 for what a protocol has packed.
Truth values take a bit each, after a byte that tells how many bits at the end are padding.
"""

from typing import Protocol

import numpy as np
from msgspec.msgpack import Ext

from lmsnet_node.arrays import DTYPES, Array

PACKED = 0
# A double's last byte is its sign and the top of its exponent. ASCII here means a size below 1e150, so neither
# NaN, nor infinity, nor a square that overflows. Testing bytes is several times cheaper than asking numpy.
_ASCII_IF_MODEST = bytes(0 if byte & 0x7F < 0x5F else 0xFF for byte in range(256))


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
