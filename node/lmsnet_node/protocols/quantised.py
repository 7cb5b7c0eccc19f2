"""Diffusion with quantised differences and error feedback (as by Nassif, Vlaski, Carpentiero, Matta and Sayed)."""

import struct
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.errors import require, require_range
from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView

OLDEST = 31  # rounds. An age beyond it is sent as 0, which means that there is no such copy.
SLOTS = OLDEST + 1
HEAD = REF_AGE, HELD_AGE, BITS, UNIT = range(4)  # then the levels, or psi in full if there is no ref
AGES_BITS, UNIT_BITS = 16, 32


class Quantised(Protocol):
    """ATC, in which each link codes the change from `ref`, the newest copy of psi that its other end has acknowledged:

        unit = max |psi - ref| / (2^(bits - 1) - 1);  copy = ref + unit round((psi - ref) / unit)

    A message names its ref, and the newest copy that its sender holds, by their ages in rounds. So a loss only makes
    the ref older, and the ends never disagree. With no ref, psi goes in full.
    """

    most_exchanges, kept_vectors = 1, 2 * SLOTS
    needs_lockstep = "its messages name earlier ones by their round"

    def __init__(self, bits: int = 4) -> None:
        require_range("bits", bits, 2, 16)
        self.bits = bits

    def start(self, node: NodeView) -> None:
        shape = (node.degree, *_as_reals(node.w).shape)
        self.sent, self.held = _Copies(shape), _Copies(shape)
        self.ref_age = self.held_age = np.zeros((*shape[:-1], 1), int)

    def round(self, node: NodeView) -> Round:
        psi = node.adapt(node.w)
        message, copy = self._coded(_as_reals(node.claim(psi)))
        width = copy.shape[-1]
        bits = AGES_BITS + np.where(self.ref_age > 0, UNIT_BITS + self.bits * width, 64 * width)
        heard = yield Share(per_link=message, bits=bits, coded=True)

        theirs, ages = heard.per_link, heard.per_link[..., :BITS].astype(int).clip(0, OLDEST)
        their_ref_age, acknowledged = ages[..., REF_AGE, None], ages[..., HELD_AGE, None]
        has_come = heard.arrived & ((their_ref_age == 0) | self.held.has(their_ref_age))
        copies = self.held.of_age(their_ref_age) + theirs[..., UNIT, None] * theirs[..., len(HEAD) :]

        self.ref_age = heard.up * _older(
            np.where(heard.arrived, acknowledged * self.sent.has(acknowledged), self.ref_age)
        )
        self.held_age = heard.up * np.where(heard.arrived, has_come, _older(self.held_age))
        self.sent.add(copy, True, heard.up)
        self.held.add(copies, has_come, heard.up)
        heard.decode(psi, _from_reals(copies, psi), has_come)
        return heard.mix()

    def _coded(self, psi: Array) -> tuple[Array, Array]:
        """The messages, and the copies that they stand for."""
        has_ref, most = self.ref_age > 0, 2 ** (self.bits - 1) - 1
        ref = self.sent.of_age(self.ref_age)
        change = psi - ref
        unit = np.minimum(abs(change).max(axis=-1, keepdims=True) / most, 3e38).astype(np.float32).astype(float)
        levels = np.rint(change / np.where(unit > 0, unit, 1.0)).clip(-most, most)
        unit, levels = np.where(has_ref, unit, 1.0), np.where(has_ref, levels, change)
        head = self.ref_age, self.held_age, np.full(unit.shape, self.bits), unit
        return np.concatenate([*head, levels], axis=-1), ref + unit * levels

    def pack(self, numbers: Array) -> bytes:
        ref_age, held_age, bits = map(int, numbers[:UNIT])
        head, levels = struct.pack("<H", ref_age | held_age << 5 | bits << 10), numbers[len(HEAD) :]
        if not ref_age:
            return head + levels.tobytes()
        digits = (levels.astype(int)[:, None] + 2 ** (bits - 1)) >> np.arange(bits) & 1  # never all zero, as padding is
        return head + struct.pack("<f", numbers[UNIT]) + np.packbits(digits).tobytes()

    def unpack(self, data: bytes) -> Array:
        (head,) = struct.unpack_from("<H", data)
        ref_age, held_age, bits = head & OLDEST, head >> 5 & OLDEST, head >> 10
        if not ref_age:
            return np.concatenate([(0, held_age, bits, 1), np.frombuffer(data, offset=2)])
        require(2 <= bits <= 16, "its width is impossible")
        digits = np.unpackbits(np.frombuffer(data, np.uint8, offset=6))
        codes = digits[: len(digits) // bits * bits].reshape(-1, bits) @ (1 << np.arange(bits))
        head_fields = ref_age, held_age, bits, *struct.unpack_from("<f", data, 2)
        return np.concatenate([head_fields, codes[codes > 0] - 2 ** (bits - 1)])


class _Copies:
    """Those of each link's last rounds, in a ring of slots. The slot of age 0 is blank."""

    def __init__(self, shape: Shape) -> None:
        self._copies, self._is_held = np.zeros((SLOTS, *shape)), np.zeros((SLOTS, *shape[:-1], 1), bool)
        self._places, self._blank = np.indices(shape[:-1], sparse=True), 0

    def has(self, ages: Array) -> Array:
        return self._is_held[(self._blank - ages[..., 0]) % SLOTS, *self._places]

    def of_age(self, ages: Array) -> Array:
        return self._copies[(self._blank - ages[..., 0]) % SLOTS, *self._places]

    def add(self, copies: Array, is_held: Any, up: Array) -> None:
        """A link that is not up loses all it had."""
        self._copies[self._blank], self._is_held[self._blank] = copies, is_held
        self._is_held &= up
        self._blank = (self._blank + 1) % SLOTS
        self._copies[self._blank], self._is_held[self._blank] = 0, False


def _older(ages: Array) -> Array:
    return (ages + 1) * ((ages > 0) & (ages < OLDEST))


def _as_reals(w: Array) -> Array:
    return np.concatenate([w.real, w.imag], axis=-1) if w.dtype.kind == "c" else w


def _from_reals(reals: Array, like: Array) -> Array:
    width = like.shape[-1]
    return reals[..., :width] + 1j * reals[..., width:] if like.dtype.kind == "c" else reals
