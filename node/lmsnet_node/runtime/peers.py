"""A hand-started node's neighbours: those that it was given, and what has changed since."""

from contextlib import suppress
from pathlib import Path

import msgspec

from lmsnet_node.errors import BadInput
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.addresses import Address
from lmsnet_node.runtime.files import write_whole

PEERS = "peers.json"
MOST_REMOVED = 1000


class _Stored(msgspec.Struct):
    given: dict[NodeId, str]
    found: dict[NodeId, str]
    removed: list[NodeId]


class PeerBook:
    def __init__(self, given: dict[NodeId, Address], folder: Path | None, resume: bool) -> None:
        """A change in what is `given` overrules what was stored: a new id is let back, and a dropped one removed."""
        self._given, self._path = given, folder and folder / PEERS
        self._found: dict[NodeId, Address] = {}  # newcomers, and peers that have moved
        self.removed: list[NodeId] = []
        if resume and self._path:
            with suppress(OSError, msgspec.DecodeError, BadInput):  # at worst, newcomers have to greet it again
                stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
                changed = {k for k in {*given, *stored.given} if stored.given.get(k) != (k in given and str(given[k]))}
                self._found = {k: Address.parse(text, k) for k, text in stored.found.items() if k not in changed}
                self.removed = [k for k in stored.removed if k not in changed] + sorted(changed - {*given})

    @property
    def peers(self) -> dict[NodeId, list[Address]]:
        """Where each may be, the likeliest first."""
        books = self._found, self._given
        listed = sorted({*self._given, *self._found}.difference(self.removed))
        return {k: list(dict.fromkeys(book[k] for book in books if k in book)) for k in listed}

    def add(self, peer: NodeId, address: Address) -> None:
        self._found[peer] = address
        self.admit(peer)

    def admit(self, peer: NodeId) -> None:
        self.removed = [k for k in self.removed if k != peer]
        self.save()

    def remove(self, peer: NodeId) -> None:
        """Its address is kept, in case it is admitted again."""
        self.removed = [*(k for k in self.removed if k != peer), peer]
        if len(self.removed) > MOST_REMOVED:
            self._found.pop(self.removed.pop(0), None)
        self.save()

    def forget(self, peer: NodeId) -> None:
        self._found.pop(peer, None)
        self.save()

    def save(self) -> None:
        if self._path:
            given, found = ({k: str(address) for k, address in book.items()} for book in (self._given, self._found))
            with suppress(OSError):  # the recorder reports a failing disk, and the node goes on
                write_whole(self._path, msgspec.json.encode(_Stored(given, found, self.removed)))
