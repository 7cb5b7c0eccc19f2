"""Remembers a hand-started node's neighbours across restarts: those that it was given, and what has changed since."""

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
    """The content of peers.json."""

    given: dict[NodeId, str]
    found: dict[NodeId, str]
    removed: list[NodeId]


class KnownPeers:
    """The addresses of a node's peers, and the ids that the user has removed. Every change is saved at once."""

    def __init__(self, given: dict[NodeId, Address], folder: Path | None, resume: bool) -> None:
        """`given` are the peers in the node's options. With no `folder`, nothing is saved."""
        self._given = given
        self._path = folder / PEERS if folder else None
        self._found: dict[NodeId, Address] = {}  # newcomers, and peers that have moved
        self.removed: list[NodeId] = []  # the oldest first
        if resume and self._path:
            with suppress(OSError, msgspec.DecodeError, BadInput):  # at worst, newcomers have to greet it again
                self._restore(msgspec.json.decode(self._path.read_bytes(), type=_Stored))

    def _restore(self, stored: _Stored) -> None:
        """Take on what an earlier boot has stored, except for peers whose entry in the options has changed since.

        So an id that is new in the options is let back, and one that has been dropped from them is removed.
        """
        given = _as_text(self._given)
        changed = {peer for peer in {*given, *stored.given} if given.get(peer) != stored.given.get(peer)}
        dropped = changed.difference(given)
        self._found = {peer: Address.parse(text, peer) for peer, text in stored.found.items() if peer not in changed}
        self.removed = [peer for peer in stored.removed if peer not in changed] + sorted(dropped)

    @property
    def addresses(self) -> dict[NodeId, list[Address]]:
        """The addresses at which each peer may be, the likeliest first. Removed peers are left out."""
        addresses = {}
        for peer in sorted({*self._given, *self._found}.difference(self.removed)):
            candidates = [table[peer] for table in (self._found, self._given) if peer in table]
            addresses[peer] = list(dict.fromkeys(candidates))  # without a repeat
        return addresses

    def add(self, peer: NodeId, address: Address) -> None:
        """Note where a peer has been found, and take back any removal."""
        self._found[peer] = address
        self.admit(peer)

    def admit(self, peer: NodeId) -> None:
        """Take back any removal of a peer."""
        self.removed = [other for other in self.removed if other != peer]
        self.save()

    def remove(self, peer: NodeId) -> None:
        """Mark a peer as removed. Its address is kept, in case it is admitted again."""
        self.removed = [other for other in self.removed if other != peer]
        self.removed.append(peer)
        if len(self.removed) > MOST_REMOVED:
            oldest = self.removed.pop(0)
            self._found.pop(oldest, None)
        self.save()

    def forget(self, peer: NodeId) -> None:
        """Drop the address at which a peer was found, without marking it as removed."""
        self._found.pop(peer, None)
        self.save()

    def save(self) -> None:
        if self._path:
            stored = _Stored(_as_text(self._given), _as_text(self._found), self.removed)
            with suppress(OSError):  # the recorder reports a failing disk, and the node goes on
                write_whole(self._path, msgspec.json.encode(stored))


def _as_text(addresses: dict[NodeId, Address]) -> dict[NodeId, str]:
    return {peer: str(address) for peer, address in addresses.items()}
