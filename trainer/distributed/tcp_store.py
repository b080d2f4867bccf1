"""torch's TCPStore, kept to the interfaces that it needs, and failing in a few words."""

import errno
import socket
import threading
from concurrent.futures import Future
from datetime import timedelta

import torch.distributed as dist

from trainer.distributed.network import is_loopback
from trainer.errors import LaunchError


def serve(host: str, port: int) -> dist.TCPStore:
    """A store that listens on loopback alone if `host` is a loopback address. Port 0: any."""
    own = host if is_loopback(host) and host != "localhost" else "127.0.0.1"
    is_dual = not is_loopback(host) and socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server(
            (own if is_loopback(host) else "", port),
            family=socket.AF_INET6 if is_dual or ":" in own else socket.AF_INET,
            backlog=4096,
            dualstack_ipv6=is_dual,
        )
    except OSError as error:
        cause = "it is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise LaunchError(f"can't listen on port {port} for the other ranks: {cause}") from None
    port = listener.getsockname()[1]
    return dist.TCPStore(
        own, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )


def connect(host: str, port: int, patience_seconds: float) -> dist.TCPStore:
    # A plain connection first: TCPStore would wait out its timeout, and print a stack trace.
    try:
        with socket.create_connection((host, port), timeout=5) as probe:
            address = probe.getpeername()[0]
    except OSError as error:
        raise OSError(f"Port {port} of {host}: {error.strerror or error}.") from None
    store: Future[dist.TCPStore] = Future()

    def open_store() -> None:
        try:
            store.set_result(dist.TCPStore(address, port, timeout=timedelta(seconds=10)))
        except Exception as error:
            store.set_exception(error)

    # In a thread: whatever its timeout, TCPStore waits for ever on a listener that says nothing.
    threading.Thread(target=open_store, daemon=True).start()
    try:
        return store.result(patience_seconds)
    except TimeoutError:
        raise LaunchError(
            f"port {port} of {host} is taken by something that doesn't answer as rank 0 would"
        ) from None
