"""The network interface by which other hosts can reach this one."""

import os
import socket
import sys
from ipaddress import ip_address
from pathlib import Path

_ROUTES = Path("/proc/net/route")


def is_loopback(host: str) -> bool:
    """By its spelling alone: a name that is loopback here may be a real address to other hosts."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def stay_on_loopback() -> None:
    """For ranks that are all on this machine, which need no port open to any other."""
    if _ROUTES.exists():  # Linux, whose name for it this is.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")


def face_other_hosts(peer: str | None) -> None:
    """Keep gloo off loopback, where a stock Debian or Ubuntu puts the host's own name.

    Gloo gives the other ranks the address of that name, so they would each call themselves.
    """
    if "GLOO_SOCKET_IFNAME" in os.environ or not _ROUTES.exists():
        return
    if _outside_address(socket.gethostname()) is None:
        address = _outside_address(peer) if peer else None
        if interface := _interface_to(address or "0.0.0.0"):
            os.environ["GLOO_SOCKET_IFNAME"] = interface


def _outside_address(host: str) -> str | None:
    try:
        address = socket.gethostbyname(host)
    except OSError:
        return None
    return None if is_loopback(address) else address


def _interface_to(address: str) -> str | None:
    """That of the narrowest route to `address`. With no such route, the first that has any."""
    number = int.from_bytes(socket.inet_aton(address), sys.byteorder)
    rows = [line.split() for line in _ROUTES.read_text().splitlines()[1:]]
    routes = [(row[0], int(row[1], 16), int(row[7], 16)) for row in rows if row[0] != "*"]
    fitting = [route for route in routes if number & route[2] == route[1]]
    fitting.sort(key=lambda route: -route[2].bit_count())
    return next((interface for interface, _, _ in fitting or routes), None)
