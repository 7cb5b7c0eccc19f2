"""Where a gateway answers queries."""

from lmsnet_node.runtime.addresses import LOOPBACK, Address
from lmsnet_node.runtime.status import GATEWAY_PORT


def gateway_address(text: str, default_host: str = LOOPBACK) -> Address:
    """Read `HOST`, `HOST:PORT` or `PORT`. An empty text is the default host and the gateway's default port."""
    text = text.strip()
    if text.isdecimal():
        text = f":{text}"
    address = Address.parse(text, 0, default_host)
    return address if ":" in text else address._replace(port=GATEWAY_PORT)
