"""The port, and uvicorn on it."""

import asyncio
import os
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from darknet_py.common import limits
from darknet_py.common.errors import DarknetError, UsageError
from darknet_py.common.hosts import address_of, is_loopback


def reserve(host: str, port: int, has_key: bool) -> socket.socket:
    """A socket that is bound, but takes no connection yet."""
    try:
        family, address = address_of(host, port)
        if not has_key and not is_loopback(address[0]):
            raise UsageError(f"other machines can reach {address[0]}; set DPY_API_KEY to serve it")
        bound = socket.socket(family, proto=socket.IPPROTO_TCP)  # or asyncio leaves Nagle on
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        try:
            bound.bind(address)
        except OSError:
            bound.close()
            raise
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise DarknetError(
            f"cannot listen on {host}:{port} ({cause}); give another `host` or `port`"
        ) from error
    return bound


class _Impatient(H11Protocol):
    """uvicorn waits for ever on a client that stalls outside a request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(self)

    def _watch(self, earlier: object) -> None:
        if self.cycle is earlier and (self.cycle is None or self.cycle.response_complete):
            self.transport.abort()
        self._timer = self.loop.call_later(limits.UPLOAD_SECONDS, self._watch, self.cycle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)


def server_for(app: ASGIApp) -> uvicorn.Server:
    # No access log: an address can hold anything, the key too.
    config = uvicorn.Config(
        app,
        http=_Impatient,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    return uvicorn.Server(config)
