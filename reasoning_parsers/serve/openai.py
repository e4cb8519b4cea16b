"""Any `/v1/completions` that takes a text prompt. It is sent only what OpenAI's own takes, so it enforces nothing."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from typing import Any

from ..errors import InvalidRequestError, MissingTokenizerError
from .engine import Engine, EnginePiece, Generation, Prompt, read_completion
from .request import SAMPLING
from .upstream import Upstream

_DEFAULT_MAX_TOKENS = 4096  # the endpoint's own default is 16, and it does not tell the length of its context


class OpenAIEngine(Engine):
    health_path = "/v1/models"
    sampling = SAMPLING - {"top_k", "min_p", "repetition_penalty"}

    @classmethod
    async def connect(cls, upstream: Upstream, model: str | None, load_tokenizer: Callable[[str], Any]) -> Engine:
        if not model:
            raise MissingTokenizerError("--engine openai needs the model's chat template")
        tokenizer = load_tokenizer(model)
        if not tokenizer.chat_template:
            raise InvalidRequestError(f"the tokenizer of {model!r} has no chat template", "model")
        return cls(model, tokenizer, tokenizer)

    async def render(
        self, upstream: Upstream, messages: list[dict[str, Any]], tools: list[Any], variables: dict[str, Any]
    ) -> Prompt:
        return await asyncio.to_thread(self._render, messages, tools, variables)

    def _render(self, messages: list[dict[str, Any]], tools: list[Any], variables: dict[str, Any]) -> str:
        for message in messages:
            for call in message.get("tool_calls", ()):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        try:
            prompt: str = self.tokenizer.apply_chat_template(
                messages, tools=tools or None, add_generation_prompt=True, tokenize=False, **variables
            )
        except Exception as error:  # a template can raise anything
            raise InvalidRequestError(f"The chat template refuses the messages: {error}", "messages") from None
        # The endpoint tokenizes the text, and would put a second start token before the template's.
        adds_start = self.tokenizer.encode("")[:1] == [self.tokenizer.bos_token_id]
        return prompt.removeprefix(self.tokenizer.bos_token) if adds_start else prompt

    async def body(self, upstream: Upstream, generation: Generation) -> dict[str, Any]:
        # Some endpoints take only four stop strings, and all stop at the model's own end token.
        ends = [end for end in generation.parser.stop_strings if end != self.tokenizer.eos_token]
        body = {
            "model": self.name,
            "max_tokens": _DEFAULT_MAX_TOKENS,
            **self.extra_body,
            "prompt": generation.prompt,
            "stream": True,
            "stream_options": {"include_usage": True},
            **generation.sampling,
        }
        if generation.max_tokens:
            body["max_tokens"] = generation.max_tokens
        if stop := [*generation.stop, *ends]:
            body["stop"] = stop
        return body

    def read(self, event: Any) -> EnginePiece:
        piece = read_completion(event)
        if piece.finish_reason != "stop":
            return piece
        choice = event["choices"][0]
        stop = choice.get("stop_reason") or choice.get("matched_stop") or ""  # vLLM's and SGLang's: a text or a token
        return piece._replace(stopped_at=self.tokenizer.decode([stop]) if isinstance(stop, int) else stop)
