"""What an engine must do for us: render a chat, and continue a prompt as raw text."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ..constraints.spec import Spec
from ..detection.template import Template
from ..parser import Parser
from .request import EFFORT, SAMPLING
from .upstream import Upstream, UpstreamError

Prompt = str | list[int]


class EnginePiece(NamedTuple):
    """A part of the output, and what the engine says of the generation with it.

    Args:
        text: Its text, with special tokens.
        ids: Its tokens, where the engine gives them all.
        finish_reason: Why the generation has ended, in OpenAI's words, if it has.
        prompt_tokens: The length of the prompt.
        generated: How many tokens the generation has so far.
        stopped_at: The stop string or end token that ended it, where the engine has left that out of the text.
    """

    text: str
    ids: Sequence[int] = ()
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    generated: int | None = None
    stopped_at: str = ""


@dataclass(frozen=True)
class Generation:
    """One call of the engine.

    Args:
        parser: The turn's parser, which knows the tokens to keep and to stop at.
        prompt: The rendered chat, and what the turn holds so far.
        sampling: The request's sampling options, by OpenAI's and vLLM's names.
        max_tokens: The most tokens to generate, or None for as many as fit.
        stop: The request's stop strings.
        constraint: What the text must match, of a kind that the engine `enforces`.
    """

    parser: Parser
    prompt: Prompt
    sampling: dict[str, Any]
    max_tokens: int | None
    stop: Sequence[str]
    constraint: Spec | None


class Engine(ABC):
    """One kind of upstream. An instance serves all requests, and keeps nothing of any.

    Args:
        name: The model's name, for clients.
        tokenizer: The model's tokenizer, if we have it.
        template: What `detect` takes: the tokenizer or the chat template.

    Attributes:
        omits_calls: Whether the chat template leaves the calls of the history out.
        extra_body: The operator's fields for each completion. They replace our defaults, and yield to a request.
    """

    completion_path: ClassVar[str] = "/v1/completions"
    health_path: ClassVar[str] = "/health"
    sampling: ClassVar[frozenset[str]] = SAMPLING
    enforces: ClassVar[frozenset[str]] = frozenset()  # the kinds of `Spec`

    def __init__(self, name: str, tokenizer: Any, template: Any) -> None:
        self.name, self.tokenizer, self.template = name, tokenizer, template
        self._template_text = Template.of(template).text  # none where the engine renders by code
        self.omits_calls = not self._may_read("tool_calls")
        self.extra_body: dict[str, Any] = {}

    def effort_variables(self, switches: Sequence[str]) -> list[str]:
        """The template's variables for `reasoning_effort`: that of the same name, or else the format's `switches`."""
        return [EFFORT] if self._may_read(EFFORT) else list(filter(self._may_read, switches))

    def _may_read(self, name: str) -> bool:
        return not self._template_text or name in self._template_text

    @classmethod
    @abstractmethod
    async def connect(cls, upstream: Upstream, model: str | None, load_tokenizer: Callable[[str], Any]) -> Engine:
        """Asks `upstream` what it serves. `model` is the flag's value, which `load_tokenizer` takes."""

    @abstractmethod
    async def render(
        self, upstream: Upstream, messages: list[dict[str, Any]], tools: list[Any], variables: dict[str, Any]
    ) -> Prompt:
        """The prompt for the next turn after `messages`, with `tools` and the template's `variables`."""

    @abstractmethod
    async def body(self, upstream: Upstream, generation: Generation) -> dict[str, Any]:
        """The streaming request for `generation`."""

    @abstractmethod
    def read(self, event: Any) -> EnginePiece:
        """What one `event` of that stream holds."""

    def piece(self, text: str) -> EnginePiece:
        """A piece of `text` that we write for the model."""
        return EnginePiece(text)

    def encode(self, text: str) -> list[int]:
        """The tokens of `text`. It needs the tokenizer."""
        return list(self.tokenizer.encode(text, add_special_tokens=False))


def read_completion(event: Any) -> EnginePiece:
    """An event of `/v1/completions`, which several engines have."""
    choice = event["choices"][0] if event["choices"] else {}
    usage = event.get("usage") or {}
    reason = choice.get("finish_reason")
    if reason in ("abort", "error"):
        raise UpstreamError(f"The upstream ended the generation with {reason!r}")
    if reason and reason not in ("length", "content_filter"):
        reason = "length" if reason == "repetition" else "stop"  # engines have several words for an end token
    return EnginePiece(choice.get("text") or "", (), reason, usage.get("prompt_tokens"), usage.get("completion_tokens"))
