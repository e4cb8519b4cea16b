"""vLLM, which renders the chat itself. Prompts and outputs are token ids, so a marker differs from its spelling."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from ..constraints.spec import Spec
from .engine import Engine, EnginePiece, Generation, Prompt, read_completion
from .upstream import Upstream, UpstreamError, expecting


class VllmEngine(Engine):
    enforces = frozenset({"json", "json_object", "choice", "regex", "grammar", "structural_tag"})

    def __init__(self, name: str, tokenizer: Any, context_length: int) -> None:
        super().__init__(name, tokenizer, tokenizer)
        self._context_length = context_length

    @classmethod
    async def connect(cls, upstream: Upstream, model: str | None, load_tokenizer: Callable[[str], Any]) -> Engine:
        listed = await upstream.call("/v1/models")
        with expecting("/v1/models"):
            name, source, context_length = (listed["data"][0][key] for key in ("id", "root", "max_model_len"))
        return cls(name, load_tokenizer(model or source), context_length)

    async def render(
        self, upstream: Upstream, messages: list[dict[str, Any]], tools: list[Any], variables: dict[str, Any]
    ) -> Prompt:
        body = {"model": self.name, "messages": messages, "tools": tools or None, "chat_template_kwargs": variables}
        answer = await upstream.call("/tokenize", body)
        with expecting("/tokenize"):
            return list(answer["tokens"])

    async def body(self, upstream: Upstream, generation: Generation) -> dict[str, Any]:
        room = max(1, self._context_length - len(generation.prompt))  # with none, vLLM refuses the prompt
        body = {
            "model": self.name,
            **self.extra_body,
            "prompt": generation.prompt,
            "max_tokens": min(generation.max_tokens or self.extra_body.get("max_tokens") or room, room),
            "stop": list(generation.stop),
            "stop_token_ids": generation.parser.stop_token_ids,
            "stream": True,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            "return_token_ids": True,
            **generation.sampling,
        }
        if generation.constraint:
            body["structured_outputs"] = _structured_outputs(generation.constraint)
        return body

    def read(self, event: Any) -> EnginePiece:
        piece = read_completion(event)
        ids = event["choices"][0].get("token_ids") if event["choices"] else ()
        if ids is None and piece.text:
            raise UpstreamError("This vLLM returns no token ids. Use --engine openai with it")
        return EnginePiece(piece.text, ids or (), piece.finish_reason)

    def piece(self, text: str) -> EnginePiece:
        return EnginePiece(text, self.encode(text))


def _structured_outputs(constraint: Spec) -> dict[str, Any]:
    if constraint.kind == "json_object":
        return {"json_object": True}
    return {constraint.kind: json.loads(constraint.text) if constraint.kind == "choice" else constraint.text}
