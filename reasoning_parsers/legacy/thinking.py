"""The legacy interface on top of `Parser`: the base of the generated classes and of `BaseThinkingReasoningParser`.

The legacy streaming method is given the whole text so far at each step, and callers may use one instance for several
streams in turn. A `Parser` reads each piece once. So an instance remembers how much it has read, and the end of that:

    previous_text  delta_text
    ""             "<think>"    a stream begins
    "<think>"      "a"          it goes on, and only "a" is read
    "<think>ab"    "c"          it goes on, and "b", which a subclass answered for, is read first
    "Hello"        "!"          another stream: a new parser reads "Hello" first
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..grammar.files import Grammar
from ..grammar.syntax import as_literal
from ..message import Delta, ReasoningEnd
from ..parser import Parser, before_tool_stage
from ..selection import Selection, select
from .interface import DeltaMessage, ReasoningParser, is_fast

_TAIL = 256  # characters that tell one stream from another
_PARSER_OPTIONS = ("tools", "tool_choice", "prompt", "chat_template_kwargs", "interleaved", "match_tokens")


def _legacy_delta(delta: Delta) -> DeltaMessage | None:
    return DeltaMessage(reasoning=delta.reasoning or None, content=delta.content or None) if delta else None


class GrammarReasoningParser(ReasoningParser):
    """A `ReasoningParser` on the grammar that a subclass gives. An instance follows one stream at a time.

    Args:
        tokenizer: The model's tokenizer. With `None` or a slow one, the text alone decides.
        *args: Ignored.
        **kwargs: `tools`, `tool_choice`, `prompt`, `chat_template_kwargs`, `interleaved` and `match_tokens` are as for
            `Parser`. Others are ignored.
    """

    start_token: str
    end_token: str

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._parser_options = {name: kwargs[name] for name in _PARSER_OPTIONS if name in kwargs}
        self._has_tool_stage = False  # in a `DelegatingParser` that has a tool grammar
        self._last_request: Any = None  # the last request adjusted: the streaming method is given none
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
        return self._make(self._last_request)

    def _make(self, request: Any) -> Parser:
        options = self._parser_options
        if isinstance(kwargs := getattr(request, "chat_template_kwargs", None), Mapping):
            options = {**options, "chat_template_kwargs": {**(options.get("chat_template_kwargs") or {}), **kwargs}}
        parser = Parser(self._selection, self.model_tokenizer, whitespace="keep", **options)
        return before_tool_stage(parser) if self._has_tool_stage else parser

    def adjust_request(self, request: Any) -> Any:
        """Makes `request` keep special tokens where markers need that. Its `chat_template_kwargs` hold from now on."""
        self._last_request = request
        self._parser = self._make(request)
        if request is not None and self._parser.needs_special_tokens:
            request.skip_special_tokens = False
        return request

    def extract_reasoning(self, model_output: str, request: Any = None) -> tuple[str | None, str | None]:
        """The reasoning and the content of `model_output`, under the `chat_template_kwargs` of `request`, if any."""
        parser = self._parser if request is None else self._make(request)
        message = parser.parse(model_output)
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
        """What `delta_text` adds, or `None`. The arguments are those of `ReasoningParser`'s method."""
        if not self._reads_ids:
            previous_token_ids = delta_token_ids = ()
        is_first_step = not (previous_text or len(previous_token_ids))
        if self._stream is None or is_first_step or not self._continues_stream(previous_text):
            self._stream = self._make(self._last_request)
            self._characters_seen = self._ids_seen = 0
        if len(previous_text) > self._characters_seen:  # a subclass, or another instance, has answered for these
            self._stream.parse_delta(previous_text[self._characters_seen :], previous_token_ids[self._ids_seen :])
        self._characters_seen = len(previous_text) + len(delta_text)
        self._ids_seen = len(previous_token_ids) + len(delta_token_ids)
        self._tail = (previous_text[-_TAIL:] + delta_text)[-_TAIL:]
        return _legacy_delta(self._stream.parse_delta(delta_text, delta_token_ids))

    def _continues_stream(self, previous_text: str) -> bool:
        seen = self._characters_seen
        return len(previous_text) >= seen and previous_text.endswith(self._tail, 0, seen)

    def finish_streaming(self) -> DeltaMessage | None:
        """Ends the stream, and returns what was withheld."""
        stream, self._stream = self._stream, None
        return _legacy_delta(stream.finish()) if stream else None

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """Whether the turn in `input_ids`, prompt and output together, is past its reasoning."""
        return self._parser.is_reasoning_end(input_ids)

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        """Whether `delta_ids`, with which `input_ids` ends, end reasoning."""
        return self._parser.is_reasoning_end_streaming(input_ids, tuple(delta_ids))

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        """Those of the output's `input_ids` that follow reasoning."""
        return self._parser.extract_content_ids(input_ids)

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """How many of the output's `token_ids` are reasoning."""
        return self._parser.count_reasoning_tokens(token_ids)

    def find_reasoning_end(self, token_ids: Sequence[int], preceding: Sequence[int] = ()) -> ReasoningEnd:
        """Which of `token_ids`, after the ids `preceding`, ends reasoning. The offset is their number if none does."""
        return self._parser.find_reasoning_end(token_ids, preceding)

    # These are cached properties so that a subclass may assign them, as it may `start_token_id`.
    @functools.cached_property
    def reasoning_end_token_ids(self) -> frozenset[int]:
        """The tokens that by themselves close reasoning."""
        return self._parser.reasoning_end_token_ids

    @functools.cached_property
    def implicit_reasoning_end_token_ids(self) -> frozenset[int]:
        """The tokens that by themselves end reasoning by opening a call."""
        return self._parser.implicit_reasoning_end_token_ids

    @functools.cached_property
    def reasoning_start_str(self) -> str | None:
        """The reasoning opener, if it is known."""
        return self._parser.reasoning_start_str

    @functools.cached_property
    def reasoning_end_str(self) -> str | None:
        """The reasoning closer, if it is known."""
        return self._parser.reasoning_end_str

    @functools.cached_property
    def start_token_id(self) -> int | None:
        """The id of `start_token`, or `None` where that is not one token."""
        return self.vocab.get(self.start_token)

    @functools.cached_property
    def end_token_id(self) -> int | None:
        """The id of `end_token`, or `None` where that is not one token."""
        return self.vocab.get(self.end_token)


class BaseThinkingReasoningParser(GrammarReasoningParser):
    """A subclass gives `start_token` and `end_token`. As in vLLM, the output starts inside reasoning.

    Args:
        tokenizer: The model's tokenizer. With `None` or a slow one, the text alone decides.
        *args: Ignored.
        **kwargs: `tools`, `tool_choice`, `prompt`, `chat_template_kwargs`, `interleaved` and `match_tokens` are as for
            `Parser`. Others are ignored.
    """

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        markers = getattr(self, "start_token", None), getattr(self, "end_token", None)
        if not all(isinstance(marker, str) and marker.strip() for marker in markers):
            raise ValueError(f"start_token and end_token must be defined in {type(self).__name__}, as visible text")

    def _grammar(self) -> Grammar:
        return _block_grammar(self.start_token, self.end_token, type(self).__name__)


@functools.lru_cache(maxsize=64)
def _block_grammar(start: str, end: str, name: str) -> Grammar:
    return Grammar(f"thought = {as_literal(start)} REASONING {as_literal(end)}\n%starts inside\n", f"<{name}>")
