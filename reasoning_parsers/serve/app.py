"""HTTP towards the client."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ..completion import CompletionWriter
from ..errors import InvalidRequestError
from ..monitoring import Monitor, RawTurn
from ..parser import Parser, request_format
from .engine import Engine
from .markup import with_calls_as_text
from .plan import Plan
from .reply import Reply, StreamedReply
from .request import ChatRequest
from .turn import ServedTurn
from .upstream import Upstream, UpstreamError

logger = logging.getLogger(__package__)


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """What the operator has chosen. docs/serve.md explains each as a flag."""

    upstream: str
    api_key: str | None = field(default=None, repr=False)
    timeout: float
    max_body_bytes: int
    keep_alive: float
    stream_arguments: bool = False
    reasoning_key: str = "reasoning"
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)


def create_app(engine: Engine, make_parser: Callable[..., Parser], settings: ServerSettings) -> Starlette:
    """The server for `engine`, with the operator's `settings`. `make_parser` takes the keywords of `Parser`."""
    server = _ChatServer(engine, make_parser, settings)
    routes = [
        Route("/v1/chat/completions", server, methods=["POST"]),
        Route("/v1/models", server.models),
        Route("/health", server.health),
        Route("/metrics", server.metrics),
    ]
    faults = (InvalidRequestError, UpstreamError, HTTPException, ClientDisconnect, Exception)
    return Starlette(routes=routes, lifespan=server.lifespan, exception_handlers=dict.fromkeys(faults, _error_response))


class _ChatServer:
    _upstream: Upstream

    def __init__(self, engine: Engine, make_parser: Callable[..., Parser], settings: ServerSettings) -> None:
        self._engine, self._make_parser, self._settings = engine, make_parser, settings
        format = request_format(make_parser(chat_template_kwargs=settings.chat_template_kwargs)).format
        self._effort_variables = engine.effort_variables(format.start.switches)
        self._monitor = Monitor()
        self._monitor.register_metrics()

    @asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        async with Upstream.open(self._settings.upstream, self._settings.timeout) as self._upstream:
            yield

    async def models(self, request: Request) -> Response:
        self._authorize(request)
        model = {"id": self._engine.name, "object": "model", "created": 0, "owned_by": "reasoning-parsers"}
        return JSONResponse({"object": "list", "data": [model]})

    async def health(self, _: Request) -> Response:
        try:
            is_up = await self._upstream.status(self._engine.health_path) < 500
        except UpstreamError:
            is_up = False
        if not is_up:
            raise HTTPException(503, "The upstream is not ready.")
        return JSONResponse({"status": "ok"})

    async def metrics(self, _: Request) -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A chat completion, which is cancelled at any stage if the client leaves."""
        request = Request(scope, receive)
        upstream = self._authorize(request)
        chat = ChatRequest.read(await self._body(request))
        answering = asyncio.ensure_future(self._answer(chat, upstream, send))
        leaving = asyncio.ensure_future(receive())  # after the body, the only message is a disconnect
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            answering.cancel()
        await asyncio.wait([answering])
        if not answering.cancelled():
            answering.result()

    def _authorize(self, request: Request) -> Upstream:
        """The upstream, as this client calls it."""
        header, key = request.headers.get("authorization"), self._settings.api_key
        scheme, _, given = (header or "").partition(" ")
        if key and not (scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), key.encode())):
            raise HTTPException(401, "The API key is missing or wrong.", {"WWW-Authenticate": "Bearer"})
        return replace(self._upstream, authorization=header)

    async def _body(self, request: Request) -> bytes:
        limit = self._settings.max_body_bytes
        too_large = HTTPException(413, f"The body is larger than the limit of {limit:,} bytes.")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > limit:
                raise too_large
        return bytes(body)

    async def _answer(self, chat: ChatRequest, upstream: Upstream, send: Send) -> None:
        engine, settings = self._engine, self._settings
        variables = settings.chat_template_kwargs | chat.variables(self._effort_variables)
        # Schemas take time to check and to turn into constraints, and other streams must not wait for that.
        plan = await asyncio.to_thread(Plan, chat, engine, variables)
        history = await asyncio.to_thread(self._history, chat, plan)
        prompt = await engine.render(upstream, history, plan.tools, plan.variables)
        await asyncio.to_thread(plan.prepare, self._make_parser, prompt)
        writer = CompletionWriter(engine.name, settings.reasoning_key)
        if not chat.stream:
            await self._run(upstream, plan, Reply(send, writer, plan), writer.id)
            return
        reply = StreamedReply(send, writer, plan, streams_arguments=settings.stream_arguments)
        comments = asyncio.ensure_future(reply.keep_alive(settings.keep_alive))
        try:
            await self._run(upstream, plan, reply, writer.id)
        finally:
            comments.cancel()

    def _history(self, chat: ChatRequest, plan: Plan) -> list[dict[str, Any]]:
        history = chat.history()
        if not self._engine.omits_calls:
            return history
        parser = self._make_parser(chat_template_kwargs=plan.variables)
        return [with_calls_as_text(parser, message) for message in history]

    async def _run(self, upstream: Upstream, plan: Plan, reply: Reply, request_id: str) -> None:
        try:
            outcome = await ServedTurn(self._engine, upstream, plan, reply.add).run()
        except Exception as error:  # a stream that has begun must end in an error too
            if not isinstance(error, UpstreamError | InvalidRequestError):
                logger.exception("Request %s failed.", request_id)
            await reply.fail(*_error(error))
            return
        if outcome.message.problems:
            chat, tokenizer = plan.request, self._engine.tokenizer
            turn = RawTurn(outcome.text, plan.prompt, chat.tools, chat.tool_choice, plan.variables, tokenizer)
            await asyncio.to_thread(self._monitor.report, outcome.message, request_id, turn)
        await reply.finish(outcome)


def _error(error: Exception) -> tuple[int, dict[str, Any]]:
    """The status and the body for an `error`, as the OpenAI API words one."""
    if isinstance(error, InvalidRequestError):
        return error.status_code, error.body
    if isinstance(error, UpstreamError):
        logger.warning("%s.", error.summary)
        status, message, kind = error.status_code, str(error), "upstream_error"
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
        kind = "invalid_request_error" if status < 500 else "server_error"
    elif isinstance(error, ClientDisconnect):
        status, message, kind = 400, "The client left before its request was whole.", "invalid_request_error"
    else:
        status, message, kind = 500, "The server failed. Its log has the cause.", "server_error"
    return status, {"error": {"message": message, "type": kind, "param": None, "code": status}}


async def _error_response(_: Request, error: Exception) -> Response:
    status, body = _error(error)
    return JSONResponse(body, status, error.headers if isinstance(error, HTTPException) else None)
