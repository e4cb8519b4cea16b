"""What the client is sent of a turn.

A call is sent only when the turn has ended, so no client can run one that was cut off, or one of a turn that broke.
"""

from __future__ import annotations

import asyncio
import json
from dataclasses import asdict, replace
from typing import Any

from starlette.types import Send

from ..completion import CompletionWriter
from ..message import Delta, Message, ToolCallDelta
from .plan import Plan
from .turn import FinishedTurn

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx collects the events
]


class Reply:
    """A response that is not streamed.

    Args:
        send: The ASGI channel to the client.
        writer: Words the response.
        plan: The request.
    """

    def __init__(self, send: Send, writer: CompletionWriter, plan: Plan) -> None:
        self._send, self._writer, self._plan = send, writer, plan

    async def add(self, deltas: list[Delta]) -> None:
        """Takes the next `deltas` of the turn."""

    async def finish(self, outcome: FinishedTurn) -> None:
        """Ends the response with the turn's `outcome`."""
        message, fields = self._select_calls(outcome.message, needs_complete=True)
        await self._send_json(200, self._writer.whole(message, outcome.usage, outcome.cut_by, **fields))

    async def fail(self, status: int, body: dict[str, Any]) -> None:
        """Ends the response with an error, which has this `status` and `body`."""
        await self._send_json(status, body)

    async def _send_json(self, status: int, body: dict[str, Any]) -> None:
        data = json.dumps(body).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(data))]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": data})

    def _select_calls(self, message: Message, *, needs_complete: bool) -> tuple[Message, dict[str, Any]]:
        """The message with only the calls that the client gets, and the field that shows the others."""
        calls, forced = message.tool_calls, self._plan.forced
        sent = list(range(len(calls)))
        if needs_complete:
            sent = [index for index in sent if calls[index].complete and (not forced or calls[index].name in forced)]
        if not self._plan.request.parallel_tool_calls:
            sent = sent[:1]
        withheld = sorted(set(range(len(calls))) - set(sent))
        places: dict[int | None, int] = {index: place for place, index in enumerate(sent + withheld)}
        problems = [replace(problem, call=places.get(problem.call)) for problem in message.problems]
        selected = message.model_copy(update={"tool_calls": [calls[index] for index in sent], "problems": problems})
        return selected, {"withheld_tool_calls": [asdict(calls[index]) for index in withheld]} if withheld else {}


class StreamedReply(Reply):
    """Server-sent events. They begin with the engine's first output, so that an earlier fault has its own status.

    Args:
        send: The ASGI channel to the client.
        writer: Words the response.
        plan: The request.
        streams_arguments: Whether calls are sent as they are written.
    """

    def __init__(self, send: Send, writer: CompletionWriter, plan: Plan, *, streams_arguments: bool) -> None:
        super().__init__(send, writer, plan)
        self._streams_arguments = streams_arguments
        self._has_begun = self._has_ended = False
        self._is_quiet = True

    async def add(self, deltas: list[Delta]) -> None:
        if not self._has_begun:
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            self._has_begun = True
            await self._write(self._writer.event(Delta()))
        events = ""
        for delta in deltas:
            if delta.tool_calls:
                delta = Delta(delta.reasoning, delta.content, list(filter(self._is_streamed, delta.tool_calls)))
            if delta:
                events += self._writer.event(delta)
        if events:
            await self._write(events)

    async def finish(self, outcome: FinishedTurn) -> None:
        message, fields = self._select_calls(outcome.message, needs_complete=not self._streams_arguments)
        events = []
        for index, call in enumerate([] if self._streams_arguments else message.tool_calls):
            events.append(self._writer.event(Delta("", "", [ToolCallDelta(index, call.arguments, call.id, call.name)])))
        usage = outcome.usage if self._plan.request.stream_options.include_usage else None
        await self._end("".join(events) + self._writer.last_events(message, usage, outcome.cut_by, **fields))

    async def fail(self, status: int, body: dict[str, Any]) -> None:
        if self._has_begun:
            await self._end(f"data: {json.dumps(body)}\n\n")
        else:
            await super().fail(status, body)

    async def keep_alive(self, seconds: float) -> None:
        """Sends a comment after each stretch of so many `seconds` with no event, until it is cancelled."""
        while True:
            self._is_quiet = True
            await asyncio.sleep(seconds)
            if self._is_quiet and self._has_begun and not self._has_ended:
                await self._write(": keep-alive\n\n")

    def _is_streamed(self, call: ToolCallDelta) -> bool:
        return self._streams_arguments and (call.index == 0 or self._plan.request.parallel_tool_calls)

    async def _write(self, events: str) -> None:
        """This waits while the client's buffer is full, which in turn stops the reading of the engine."""
        self._is_quiet = False
        await self._send({"type": "http.response.body", "body": events.encode(), "more_body": True})

    async def _end(self, events: str) -> None:
        self._has_ended = True
        await self._send({"type": "http.response.body", "body": events.encode()})
