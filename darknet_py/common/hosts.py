"""Tell this machine from others, for whatever listens on a port."""

import re
import socket
from ipaddress import ip_address
from typing import Any

LOCAL_NAME = r"([\w.-]+\.)?localhost\.?|host\.docker\.internal|[\d.]+|\[[\da-f:.]+\]"


def address_of(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """IPv4, if the name has both kinds."""
    family, *_, address = min(socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM))
    return family, address


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(address: str) -> bool:
    try:
        return ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def is_local_name(host: str, own: str = "localhost") -> bool:
    """Whether a Host header is a number, or a name that no stranger's DNS answers for. Any site
    can point its own name at loopback, and its pages are then of our origin."""
    name = re.sub(r":\d+$", "", host.lower())
    return name == own or bool(re.fullmatch(LOCAL_NAME, name))
