"""Where members listen: addresses as users write them, one member's wiring, and a cache of host names."""

import ipaddress
import re
import socket
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.graph import NodeId, label
from lmsnet_node.runtime.keys import Key

BASE_PORT = 5600  # plus the id, which makes the coordinator's 5599
LOOPBACK = "127.0.0.1"
EVERYWHERE = "0.0.0.0"


class Address(NamedTuple):
    """A TCP address, whose host is a name or an IPv4 address."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, member: NodeId, default_host: str = LOOPBACK) -> "Address":
        """Read `HOST` or `HOST:PORT`. The host may be empty or `*`, and the port defaults to the member's own."""
        match = re.fullmatch(r"(\*|\w[\w.-]*|)(?::(\d+))?", text.strip(), re.ASCII)
        if not match:
            raise BadInput(f"{text!r} is not an address; write HOST or HOST:PORT, with a name or an IPv4 address")
        host, port_text = match.groups()
        port = int(port_text) if port_text else BASE_PORT + member
        require_range(f"the port of {label(member)}", port, 1, 65535)
        if host == "*":
            host = EVERYWHERE
        return cls(host or default_host, port)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return (self.literal_host or "").startswith("127.")

    @property
    def literal_host(self) -> str | None:
        """The host as an IPv4 address, or None if it is a name that has to be looked up."""
        try:
            return str(ipaddress.IPv4Address(self.host))
        except ValueError:
            return LOOPBACK if self.host == "localhost" else None

    def numeric(self) -> "Address":
        """Return this address with an IPv4 host. It blocks while a name is looked up."""
        try:
            return self._replace(host=self.literal_host or socket.gethostbyname(self.host))
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise BadInput(f"cannot find the host {self.host!r}: {reason}; check its name") from None


def require_key_for(address: Address, key: Key | None) -> None:
    """Raise BadInput if the address is beyond this machine and there is no key."""
    require(
        key or address.is_loopback,
        f"{address} is beyond this machine, and without a key anyone there could read and forge "
        "estimates; run `lmsnet keygen lab.key`, copy the file to every node, and pass --key lab.key",
    )


@dataclass(frozen=True)
class Wiring:
    """Where one member listens, where its peers do, and the key of their links."""

    listen: Address
    peers: dict[NodeId, Address] = field(default_factory=dict)
    key: Key | None = None
    by_hand: bool = False  # so peers may have been given wrong keys or lists

    def __post_init__(self) -> None:
        for address in (self.listen, *self.peers.values()):
            require_key_for(address, self.key)

    @property
    def reply_address(self) -> str:
        """The address that greetings state. The host `*` stands for whatever address the greeting comes from."""
        if self.listen.host == EVERYWHERE:
            return str(self.listen._replace(host="*"))
        return str(self.listen)


class NameCache:
    """Looks host names up in the background, one look-up per name at a time, and keeps each one's last good address.

    Given a name, ZeroMQ would call getaddrinfo at every reconnect, in the one thread that serves all links. An absent
    .local name takes five seconds to fail, so one unplugged host would cut a node off from the rest.
    """

    def __init__(self) -> None:
        self._found: dict[str, str] = {}
        self._pending: set[str] = set()
        self.failures: dict[str, str] = {}  # why each name that has never been found was not

    def last_known(self, address: Address) -> Address | None:
        """Return the address with an IPv4 host, or None if its name has not been found yet."""
        host = address.literal_host or self._found.get(address.host)
        return address._replace(host=host) if host else None

    def refresh(self, address: Address) -> None:
        """Start to look the host up, unless it needs no look-up or one is under way."""
        if not address.literal_host and address.host not in self._pending:
            self._pending.add(address.host)
            threading.Thread(target=self._look_up, args=(address,), daemon=True).start()

    def _look_up(self, address: Address) -> None:
        try:
            self._found[address.host] = address.numeric().host
        except BadInput as error:
            if address.host not in self._found:
                self.failures = self.failures | {address.host: str(error)}  # a new dict, as another thread reads it
        finally:
            self._pending.discard(address.host)
