"""Tell this machine from others, for whatever listens on a port."""

import re
from ipaddress import ip_address

LOCAL_NAME = r"(?i)([\w.-]+\.)?localhost\.?|host\.docker\.internal|[\d.]+|\[[\da-f:.]+\]|"


def is_loopback(address: str) -> bool:
    try:
        return ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def is_local_name(host: str) -> bool:
    """Whether a Host header is a bare address, or a name that no stranger's DNS answers for."""
    return bool(re.fullmatch(LOCAL_NAME, re.sub(r":\d+$", "", host)))
