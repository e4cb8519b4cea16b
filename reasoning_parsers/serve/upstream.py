"""HTTP towards the engine. Every way in which that can fail is an `UpstreamError`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic_core import from_json

_CONNECT_SECONDS = 10
_IDLE_CONNECTION_SECONDS = 2  # engines close theirs after 5, and one that is closed as we use it fails a request
_LONGEST_EVENT = 64_000_000  # an engine may repeat the whole prompt in one
_LONGEST_ERROR = 2_000
# The client can act on these. Any other status is a fault between us and the engine.
_PASSED_ON = {400: 400, 401: 401, 403: 403, 408: 504, 413: 413, 422: 400, 429: 429, 503: 503, 504: 504}


class UpstreamError(Exception):
    """The engine gave no usable answer.

    Args:
        summary: What happened, in our own words. Only this is logged.
        upstream_status: The status that the engine answered, or that a gateway would for it.
        detail: The engine's words, which may quote the request or its key.
    """

    def __init__(self, summary: str, upstream_status: int = 502, detail: str = "") -> None:
        super().__init__(f"{summary}: {detail[:_LONGEST_ERROR]}" if detail else f"{summary}.")
        self.summary, self.upstream_status, self.detail = summary, upstream_status, detail[:_LONGEST_ERROR]
        self.status_code = _PASSED_ON.get(upstream_status, 502)


@dataclass(frozen=True)
class Upstream:
    """The engine's address, and who is calling it.

    Args:
        session: The connections, which all requests share.
        url: The engine's root, without `/v1`.
        authorization: The `Authorization` header to send, if any.
    """

    session: aiohttp.ClientSession
    url: str
    authorization: str | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, timeout: float, authorization: str | None = None) -> AsyncIterator[Upstream]:
        """Connections to `url`, on which the engine may be silent for `timeout` seconds."""
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_CONNECTION_SECONDS),  # the engine queues
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=timeout),
            cookie_jar=aiohttp.DummyCookieJar(),  # one client's cookie must not go out with another's request
        ) as session:
            yield cls(session, url, authorization)

    async def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The JSON that the engine answers at `path`: to a POST of `body`, or without one to a GET."""
        async with self._request(path, body) as response:
            await _check_status(response, path)
            with expecting(path):
                return from_json(await response.read())

    async def status(self, path: str) -> int:
        """The status of a GET of `path`."""
        async with self._request(path, None) as response:
            return response.status

    async def events(self, path: str, body: dict[str, Any]) -> AsyncGenerator[list[Any], None]:
        """The server-sent events of a POST of `body` to `path`, in the batches in which they arrive.

        Closing the generator closes the connection, which is how an engine is told to stop.
        """
        # llama.cpp drops a connection after a stream without saying so, and the next request on it would fail.
        async with self._request(path, body, Connection="close") as response:
            await _check_status(response, path)
            rest = b""
            while data := await response.content.readany():
                *lines, rest = (rest + data).split(b"\n")
                if len(rest) > _LONGEST_EVENT:
                    raise UpstreamError(f"The upstream sent an event of over {_LONGEST_EVENT:,} bytes")
                yield [event for line in lines if (event := _event(line)) is not None]

    @asynccontextmanager
    async def _request(
        self, path: str, body: dict[str, Any] | None, **headers: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        method = "GET" if body is None else "POST"
        if self.authorization:
            headers["Authorization"] = self.authorization
        try:
            async with self.session.request(
                method, self.url + path, json=body, headers=headers, allow_redirects=False
            ) as response:
                yield response
        except asyncio.TimeoutError:
            raise UpstreamError("The upstream did not answer in time", 504) from None
        except aiohttp.ClientConnectorError as error:
            raise UpstreamError("The upstream cannot be reached", detail=error.os_error.strerror or "") from None
        except aiohttp.ClientError:
            raise UpstreamError("The upstream broke off its answer") from None


@contextmanager
def expecting(path: str) -> Iterator[None]:
    """Words a failure to read the answer at `path` as the upstream's fault."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UpstreamError(f"The upstream's answer at {path} is not in this engine's form") from None


def _event(line: bytes) -> Any:
    """What a line of a stream holds, or None."""
    field, _, data = line.partition(b":")
    if field not in (b"data", b"error") or data.strip() in (b"", b"[DONE]"):
        return None
    try:
        event = from_json(data)
    except ValueError:
        raise UpstreamError("The upstream sent an event that is not JSON") from None
    if field == b"error" or (isinstance(event, dict) and event.get("error")):
        raise UpstreamError("The upstream reported an error", detail=_error_text(data))
    return event


async def _check_status(response: aiohttp.ClientResponse, path: str) -> None:
    if response.status != 200:
        detail = _error_text(await response.content.read(_LONGEST_EVENT))
        raise UpstreamError(f"The upstream answered {response.status} at {path}", response.status, detail)


def _error_text(data: bytes) -> str:
    """Engines put the message in `error.message`, `error` or `message`, and a proxy sends a page."""
    try:
        found = from_json(data)
    except ValueError:
        return data.decode(errors="replace").strip()
    for key in ("error", "message"):
        if isinstance(found, dict):
            found = found.get(key, found)
    return str(found)
