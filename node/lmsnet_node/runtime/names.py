"""Looks host names up in the background.

Given a name, ZeroMQ would call getaddrinfo at every reconnect, in the one thread that serves all links. An absent
.local name takes five seconds to fail, so one unplugged host would cut a node off from the rest.
"""

import threading

from lmsnet_node.errors import BadInput
from lmsnet_node.runtime.addresses import Address


class Names:
    """Keeps each name's last good address. At most one look-up per name is under way."""

    def __init__(self) -> None:
        self._found: dict[str, str] = {}
        self._pending: set[str] = set()
        self.failures: dict[str, str] = {}  # why each name that has never been found was not

    def last_known(self, address: Address) -> Address | None:
        host = address.literal_host or self._found.get(address.host)
        return address._replace(host=host) if host else None

    def refresh(self, address: Address) -> None:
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
