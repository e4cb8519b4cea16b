"""The legacy interface on top of `Parser`: the base of the built-in adapters and of `BaseThinkingReasoningParser`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..grammar.files import Grammar
from ..message import Delta, ReasoningEnd
from ..parser import Parser
from ..selection import Selection, select
from .interface import DeltaMessage, ReasoningParser, is_fast

_TAIL = 256  # characters that tell one stream from another
_TERMS = ("tools", "tool_choice", "prompt", "chat_template_kwargs", "interleaved", "match_tokens")


def _legacy_delta(delta: Delta) -> DeltaMessage | None:
    return DeltaMessage(reasoning=delta.reasoning or None, content=delta.content or None) if delta else None


class GrammarReasoningParser(ReasoningParser):
    """An instance follows one stream at a time, so that no step reads `previous_text` again."""

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._terms = {name: kwargs[name] for name in _TERMS if name in kwargs}
        self._adjusted: Any = None  # the streaming method gets no request, so the last one adjusted stands in
        self._stream: Parser | None = None
        self._characters_seen = self._ids_seen = 0
        self._tail = ""
        self._reads_ids = is_fast(tokenizer)  # with any other tokenizer, the text decides

    def _grammar(self) -> Grammar | str:
        raise NotImplementedError

    @functools.cached_property
    def _selection(self) -> Selection:
        return select(self._grammar(), None)

    @functools.cached_property
    def _parser(self) -> Parser:
        return self._make(self._adjusted)

    def _make(self, request: Any) -> Parser:
        terms = self._terms
        if isinstance(kwargs := getattr(request, "chat_template_kwargs", None), Mapping):
            terms = {**terms, "chat_template_kwargs": {**(terms.get("chat_template_kwargs") or {}), **kwargs}}
        return Parser(self._selection, self.model_tokenizer, whitespace="keep", **terms)

    def adjust_request(self, request: Any) -> Any:
        self._adjusted, self._parser = request, self._make(request)
        if request is not None and self._parser.needs_special_tokens:
            request.skip_special_tokens = False
        return request

    def extract_reasoning(self, model_output: str, request: Any = None) -> tuple[str | None, str | None]:
        message = (self._parser if request is None else self._make(request)).parse(model_output)
        return message.reasoning or None, message.content or None

    def extract_reasoning_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
    ) -> DeltaMessage | None:
        if not self._reads_ids:
            previous_token_ids = delta_token_ids = ()
        characters, ids = len(previous_text), len(previous_token_ids)
        goes_on = characters >= self._characters_seen and previous_text.endswith(self._tail, 0, self._characters_seen)
        if self._stream is None or not goes_on or not (characters or ids):
            self._stream, self._characters_seen, self._ids_seen = self._make(self._adjusted), 0, 0
        if characters > self._characters_seen:  # a subclass, or another instance, has answered for these
            self._stream.parse_delta(previous_text[self._characters_seen :], previous_token_ids[self._ids_seen :])
        self._characters_seen, self._ids_seen = characters + len(delta_text), ids + len(delta_token_ids)
        self._tail = (previous_text[-_TAIL:] + delta_text)[-_TAIL:]
        return _legacy_delta(self._stream.parse_delta(delta_text, delta_token_ids))

    def finish_streaming(self) -> DeltaMessage | None:
        """Ends the stream, and returns what was withheld."""
        stream, self._stream = self._stream, None
        return _legacy_delta(stream.finish()) if stream else None

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        return self._parser.is_reasoning_end(input_ids)

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        return self._parser.is_reasoning_end_streaming(input_ids, tuple(delta_ids))

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        return self._parser.extract_content_ids(input_ids)

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        return self._parser.count_reasoning_tokens(token_ids)

    def find_reasoning_end(self, token_ids: Sequence[int], preceding: Sequence[int] = ()) -> ReasoningEnd:
        return self._parser.find_reasoning_end(token_ids, preceding)

    # These are cached properties so that a subclass may assign them, as it may `start_token_id`.
    @functools.cached_property
    def reasoning_end_token_ids(self) -> frozenset[int]:
        return self._parser.reasoning_end_token_ids

    @functools.cached_property
    def implicit_reasoning_end_token_ids(self) -> frozenset[int]:
        return self._parser.implicit_reasoning_end_token_ids

    @functools.cached_property
    def reasoning_start_str(self) -> str | None:
        return self._parser.reasoning_start_str

    @functools.cached_property
    def reasoning_end_str(self) -> str | None:
        return self._parser.reasoning_end_str


class BaseThinkingReasoningParser(GrammarReasoningParser):
    """A subclass gives `start_token` and `end_token`. As in vLLM, the output starts inside reasoning."""

    start_token: str
    end_token: str

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        markers = getattr(self, "start_token", None), getattr(self, "end_token", None)
        if not all(isinstance(marker, str) and marker.strip() for marker in markers):
            raise ValueError(f"start_token and end_token must be defined in {type(self).__name__}, as visible text")

    def _grammar(self) -> Grammar:
        return _block_grammar(self.start_token, self.end_token, type(self).__name__)

    @functools.cached_property
    def start_token_id(self) -> int | None:
        return self.vocab.get(self.start_token)

    @functools.cached_property
    def end_token_id(self) -> int | None:
        return self.vocab.get(self.end_token)


@functools.lru_cache(maxsize=64)
def _block_grammar(start: str, end: str, name: str) -> Grammar:
    def literal(text: str) -> str:
        return '"' + "".join(f"\\u{ord(c):04x}" if c in '"\\$' or c < " " else c for c in text) + '"'

    return Grammar(f"thought = {literal(start)} REASONING {literal(end)}\n%starts inside\n", f"<{name}>")
