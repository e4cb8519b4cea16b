"""The response of an OpenAI chat completion, whole or as chunks, for whoever writes a server."""

from __future__ import annotations

import json
import time
import uuid
from dataclasses import asdict
from typing import Any, NamedTuple

from .message import Delta, Message


class Usage(NamedTuple):
    """The tokens of one request.

    Attributes:
        prompt_tokens: Those of the prompt.
        completion_tokens: Those that the model wrote, its reasoning included.
        reasoning_tokens: Those of its reasoning, as `Parser.count_reasoning_tokens` gives them.
    """

    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int = 0

    def to_openai(self) -> dict[str, Any]:
        """The `usage` of a chat completion."""
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
            "completion_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
        }


class CompletionWriter:
    """Writes the response to one request: `whole()`, or else `event()` for each delta and then `last_events()`.

    Args:
        model: The model's name, as the client should see it.
        reasoning_key: The key of the reasoning. Some clients expect "reasoning_content".

    Attributes:
        id: The completion's id, which is new for each writer.
    """

    def __init__(self, model: str, reasoning_key: str = "reasoning") -> None:
        self.id = f"chatcmpl-{uuid.uuid4().hex}"
        self._head = {"id": self.id, "created": int(time.time()), "model": model}
        self._reasoning_key = reasoning_key
        self._has_role = False
        # Only the delta differs from one chunk to the next, so the rest is written once.
        self._before, _, self._after = _event(self._chunk([_choice(delta="DELTA")])).rpartition('"DELTA"')

    def whole(self, message: Message, usage: Usage, finish_reason: str | None = None, **fields: Any) -> dict[str, Any]:
        """The body of a response that is not streamed. Its choice has the message's `problems`.

        Args:
            message: The finished turn.
            usage: Its tokens.
            finish_reason: What overrides the message's own, such as "length" where the engine met its limit.
            fields: More fields for the choice.
        """
        choice = _choice(message=message.to_openai(self._reasoning_key), **ending(message, finish_reason), **fields)
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": usage.to_openai()}

    def event(self, delta: Delta) -> str:
        """The server-sent event of the chunk for `delta`. The first one has the role."""
        return self._before + json.dumps(self._with_role(delta.to_openai(self._reasoning_key))) + self._after

    def last_events(
        self, message: Message, usage: Usage | None = None, finish_reason: str | None = None, **fields: Any
    ) -> str:
        """The events that end a stream: the finish reason with the `problems`, the usage, and `[DONE]`.

        Args:
            message: The finished turn.
            usage: Its tokens, where the request has `stream_options.include_usage`.
            finish_reason: As for `whole`.
            fields: More fields for the last choice.
        """
        chunks = [self._chunk([_choice(delta=self._with_role({}), **ending(message, finish_reason), **fields)])]
        if usage is not None:
            chunks.append({**self._chunk([]), "usage": usage.to_openai()})
        return "".join(map(_event, chunks)) + "data: [DONE]\n\n"

    def _chunk(self, choices: list[dict[str, Any]]) -> dict[str, Any]:
        return {**self._head, "object": "chat.completion.chunk", "choices": choices}

    def _with_role(self, delta: dict[str, Any]) -> dict[str, Any]:
        if self._has_role:
            return delta
        self._has_role = True
        return {"role": "assistant", **delta}


def _choice(**fields: Any) -> dict[str, Any]:
    return {"index": 0, "finish_reason": None, **fields}


def ending(message: Message, finish_reason: str | None = None) -> dict[str, Any]:
    """The fields that say how a turn ended: the `finish_reason`, by default the `message`'s own, and its problems."""
    return {"finish_reason": finish_reason or message.finish_reason, "problems": list(map(asdict, message.problems))}


def _event(chunk: dict[str, Any]) -> str:
    return f"data: {json.dumps(chunk)}\n\n"
