"""`DelegatingParser`: a full `Parser` from a hand-written reasoning parser and any tool grammar.

The hand-written parser splits the output, and the tool grammar reads its content (see `stream`). It may define any
subset of the legacy interface. Each method here asks it where it can answer, and otherwise derives the answer from what
it does define. For a parser that has only `extract_reasoning`, `is_reasoning_end(ids)` decodes the ids, parses them,
and looks for content or a call.
"""

from __future__ import annotations

import bisect
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Literal

from ..engine.tokens.decoding import DecodedOutput
from ..engine.tokens.vocabulary import added_tokens, compiled
from ..errors import InvalidRequestError
from ..inputs import check_text, read_ids
from ..message import REASONING_KEYS, Delta, Message, ReasoningEnd
from ..parser import Parser
from ..selection import GrammarLike, Selection, select
from .interface import ReasoningParser
from .stream import LegacyStream, Retokenizer, call_plugin, defines, encode, plugin_error
from .thinking import BaseThinkingReasoningParser, GrammarReasoningParser

_signature: Callable[[Any], inspect.Signature] = functools.lru_cache(maxsize=64)(inspect.signature)


def _takes(function: Any, keyword: str) -> bool:
    return keyword in _signature(function).parameters


def _takes_any_keyword(function: Any) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in _signature(function).parameters.values())


class DelegatingParser(Parser):
    """A `Parser` whose reasoning is split off by a hand-written `ReasoningParser`. What that lacks gets a default.

    Args:
        reasoning_parser: The class, or an instance for this one request.
        tool_parser: The name, file or `Grammar` of the format of calls. With `None`, calls are not parsed.
        tokenizer: The model's tokenizer. An instance's own is the default.
        tools: The request's tools, as for `Parser`.
        tool_choice: The request's `tool_choice`, as for `Parser`.
        prompt: The rendered prompt or its token ids. Where it has ended reasoning, the output is all content.
        chat_template_kwargs: The request's. The class gets them if it takes them.
        whitespace: `"trim"` drops whitespace next to a marker, and `"keep"` keeps it.
        interleaved: As for `Parser`. Only a class that is built on a grammar heeds it.
        match_tokens: As for `Parser`. Only a class that is built on a grammar heeds it.
        strict: As for `Parser`. It judges the content and the calls, since only the class knows reasoning's markers.
    """

    def __init__(
        self,
        reasoning_parser: type[ReasoningParser] | ReasoningParser,
        tool_parser: GrammarLike | Selection | None = None,
        tokenizer: Any = None,
        tools: Sequence[Any] | None = None,
        tool_choice: Any = "auto",
        prompt: str | Sequence[int] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        whitespace: Literal["trim", "keep"] = "trim",
        interleaved: bool | None = None,
        match_tokens: bool = True,
        *,
        strict: bool = False,
    ) -> None:
        if tokenizer is None and isinstance(reasoning_parser, ReasoningParser):
            tokenizer = reasoning_parser.model_tokenizer
        tool = tool_parser if isinstance(tool_parser, Selection) else select(None, tool_parser)
        arguments = tool, tokenizer, tools, tool_choice, None, chat_template_kwargs, whitespace
        super().__init__(*arguments, strict=strict)
        self._new_tool_stage = functools.partial(Parser, *arguments, strict=strict)
        self._given = reasoning_parser
        self._given_prompt = prompt
        self._model_tokenizer = compiled(tokenizer)
        self._trims = whitespace == "trim"
        self._grammar_options = {"prompt": prompt, "interleaved": interleaved, "match_tokens": match_tokens}
        kwargs = dict(chat_template_kwargs or {})
        self._request = SimpleNamespace(
            chat_template_kwargs=kwargs, tools=tools, tool_choice=tool_choice, include_reasoning=True
        )
        self._legacy = self._new_legacy()

    def _new_legacy(self) -> ReasoningParser:
        if isinstance(self._given, ReasoningParser):
            return self._given
        given = self._given
        kwargs = {"chat_template_kwargs": self._request.chat_template_kwargs}
        if not (isinstance(given, type) and issubclass(given, ReasoningParser)):
            raise TypeError(f"{given!r} is not a ReasoningParser. For a name, use ParserManager.get_parser.")
        takes_kwargs = _takes(given, "chat_template_kwargs") or _takes_any_keyword(given)
        try:
            legacy = given(self._model_tokenizer, **kwargs) if takes_kwargs else given(self._model_tokenizer)
        except Exception as error:
            raise plugin_error(given, "__init__", error) from error
        if isinstance(legacy, GrammarReasoningParser):
            legacy._parser_options = self._grammar_options | kwargs | legacy._parser_options
            legacy._has_tool_stage = self._turn.format.parses_calls
        return legacy

    def _is_hand_written(self, method: str) -> bool:
        bases = ReasoningParser, GrammarReasoningParser, BaseThinkingReasoningParser
        return all(defines(self._legacy, method, base) for base in bases)

    def _need_tokenizer(self) -> Any:
        if self._model_tokenizer is None:
            raise InvalidRequestError(f"{type(self._legacy).__name__} needs the tokenizer for token ids", "tokenizer")
        return self._model_tokenizer

    def _decode(self, token_ids: Sequence[int]) -> str:
        text: str = self._need_tokenizer().decode(list(token_ids), skip_special_tokens=False)
        return text

    @functools.cached_property
    def _prompt_ended_reasoning(self) -> bool:
        """Asks the hand-written parser. A class on a grammar is given the prompt, and the engine finds its start."""
        prompt = self._given_prompt
        engine_reads_it = isinstance(self._given, type) and not self._is_hand_written("is_reasoning_end")
        if prompt is None or engine_reads_it or not defines(self._legacy, "is_reasoning_end"):
            return False
        if isinstance(prompt, str):
            prompt = encode(self._model_tokenizer, prompt) if hasattr(self._model_tokenizer, "encode") else ()
        return len(prompt) > 0 and self.is_reasoning_end(list(prompt))

    def _open_legacy(self, legacy: ReasoningParser) -> LegacyStream:
        return LegacyStream(
            legacy,
            self._new_tool_stage(),
            self._request,
            reasoning_is_over=self._prompt_ended_reasoning,
            trims=self._trims,
        )

    @functools.cached_property
    def _live(self) -> LegacyStream:
        return self._open_legacy(self._legacy)

    def _needs_derived_ids(self, stream: LegacyStream) -> bool:
        """Many legacy parsers look at ids alone, so a stream that has had none gets them from the tokenizer."""
        return (
            not (stream.current_ids or stream.reasoning_is_over)
            and hasattr(self._model_tokenizer, "encode")
            and self._is_hand_written("extract_reasoning_streaming")
        )

    def _feed(self, stream: LegacyStream, text: str, token_ids: Sequence[int], *, final: bool = False) -> None:
        if len(token_ids):
            if stream.retokenizer:  # the caller's ids take over from the derived ones
                for piece, ids in stream.retokenizer.steps("", final=True):
                    stream.step(piece, ids)
                stream.retokenizer = None
            stream.step(text, token_ids)
            return
        if stream.retokenizer is None and self._needs_derived_ids(stream):
            stream.retokenizer = Retokenizer(self._model_tokenizer)
        if stream.retokenizer:
            for piece, ids in stream.retokenizer.steps(text, final=final):
                stream.step(piece, ids)
        elif text:
            stream.step(text, ())

    def parse(self, text: str, token_ids: Sequence[int] = ()) -> Message:
        """Parses a whole output, given as `text` and optionally its `token_ids`. The stream is left as it is."""
        check_text(text)
        stream = self._open_legacy(self._new_legacy())
        self._note_end(stream, token_ids)
        engine_needs_ids = len(token_ids) > 0 and not self._is_hand_written("extract_reasoning")
        if defines(stream.legacy, "extract_reasoning") and not engine_needs_ids:
            stream.read_whole(text)
        else:
            self._feed(stream, text, token_ids, final=True)
            stream.flush()
        stream.finish()
        stream.delta()  # passes the content through the tool grammar
        return stream.message()

    def parse_ids(self, token_ids: Sequence[int]) -> Message:
        """Decodes and parses an output's `token_ids`. The class is given neither the end token nor the padding."""
        tokens = self._turn.tokens
        output = DecodedOutput(tokens, self._turn.tokenizer, read_ids(token_ids), knows_markers=False)
        return output.completed(self.parse(tokens.unmark(output.text), output.turn_ids))

    def _note_end(self, stream: LegacyStream, token_ids: Sequence[int]) -> None:
        """The tool grammar sees only the content's text, which may lack the tokenizer's end token."""
        if len(token_ids):
            stream.has_end_token = int(token_ids[-1]) == getattr(self._model_tokenizer, "eos_token_id", None)

    def parse_delta(self, text: str | None, token_ids: Sequence[int] = ()) -> Delta:
        """Reads the next `text` of the output, optionally with its `token_ids`, and returns what is now certain."""
        if self._live.final:
            raise RuntimeError("parse_delta() after finish(): make a new Parser for each turn")
        text = "" if text is None else text
        check_text(text)
        self._note_end(self._live, token_ids)
        self._feed(self._live, text, token_ids)
        return self._live.delta()

    def finish(self) -> Delta:
        """Ends the stream, and returns what was withheld."""
        if not self._live.final:
            self._feed(self._live, "", (), final=True)
            self._live.flush()
            self._live.finish()
        return self._live.delta()

    @property
    def message(self) -> Message:
        """The stream's message: whole after `finish()`, and until then what the deltas have said."""
        return self._live.message()

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """Whether the turn in `input_ids`, prompt and output together, is past its reasoning."""
        if defines(self._legacy, "is_reasoning_end"):
            return bool(call_plugin(self._legacy, "is_reasoning_end", input_ids))
        message = self.parse(self._decode(input_ids), input_ids)
        return bool(message.content or message.tool_calls)

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        """Whether `delta_ids`, with which `input_ids` ends, end reasoning."""
        if defines(self._legacy, "is_reasoning_end_streaming"):
            return bool(call_plugin(self._legacy, "is_reasoning_end_streaming", input_ids, delta_ids))
        return self.is_reasoning_end(input_ids)

    def find_reasoning_end(self, token_ids: Sequence[int], preceding: Sequence[int] = ()) -> ReasoningEnd:
        """Which of `token_ids`, after the ids `preceding`, ends reasoning. The offset is their number if none does."""
        if defines(self._legacy, "find_reasoning_end"):
            takes_preceding = _takes(type(self._legacy).find_reasoning_end, "preceding")  # type: ignore[attr-defined]
            arguments = (token_ids, preceding) if takes_preceding else (token_ids,)
            if end := call_plugin(self._legacy, "find_reasoning_end", *arguments):
                return ReasoningEnd(*end)
        seen = list(preceding)
        for offset, token in enumerate(token_ids):
            seen.append(token)
            if self.is_reasoning_end_streaming(seen, [token]):
                return ReasoningEnd(offset, implicit=False)
        return ReasoningEnd(len(token_ids), implicit=False)

    def extract_content_ids(self, token_ids: Sequence[int]) -> list[int]:
        """Those of the output's `token_ids` that follow reasoning."""
        ids = list(token_ids)
        if defines(self._legacy, "extract_content_ids"):
            return list(call_plugin(self._legacy, "extract_content_ids", ids))
        end = bisect.bisect_left(range(len(ids)), x=True, key=lambda index: self.is_reasoning_end(ids[: index + 1]))
        if defines(self._legacy, "is_reasoning_end"):
            return ids[end + 1 :]  # the token at `end` is the closer
        return ids[end:]  # the default turns true only at the first token of the content

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """How many of the output's `token_ids` are reasoning."""
        if defines(self._legacy, "count_reasoning_tokens"):
            return int(call_plugin(self._legacy, "count_reasoning_tokens", token_ids))
        return len(encode(self._need_tokenizer(), self.parse(self._decode(token_ids), token_ids).reasoning))

    @property
    def reasoning_end_token_ids(self) -> frozenset[int]:
        """The tokens that by themselves close reasoning."""
        return frozenset(getattr(self._legacy, "reasoning_end_token_ids", ()))

    @property
    def implicit_reasoning_end_token_ids(self) -> frozenset[int]:
        """The tokens that by themselves end reasoning by opening a call."""
        return frozenset(getattr(self._legacy, "implicit_reasoning_end_token_ids", ()))

    @property
    def reasoning_start_str(self) -> str | None:
        """The reasoning opener, if it is known."""
        return getattr(self._legacy, "reasoning_start_str", None)

    @property
    def reasoning_end_str(self) -> str | None:
        """The reasoning closer, if it is known."""
        return getattr(self._legacy, "reasoning_end_str", None)

    @property
    def needs_special_tokens(self) -> bool:
        """Always true: the markers are unknown, and the tool grammar sees text alone."""
        return True

    @property
    def marker_tokens(self) -> list[str]:
        """All of the tokenizer's added tokens, since the markers are unknown."""
        added = added_tokens(self._need_tokenizer())
        return [added[token_id].content for token_id in sorted(added)]

    def render(self, message: Message | Mapping[str, Any]) -> str:
        """The text that the model would write for `message`, a `Message` or an OpenAI assistant message."""
        start, end = self.reasoning_start_str, self.reasoning_end_str
        if isinstance(message, Message):
            reasoning = message.reasoning
            message = message.model_copy(update={"reasoning": ""})
        else:
            reasoning = next(filter(None, map(message.get, REASONING_KEYS)), "")
            message = {**message, **dict.fromkeys(REASONING_KEYS, "")}
        answer = super().render(message)
        if start and end and not self._prompt_ended_reasoning:
            text = f"{start}{reasoning}{end}{answer}"
            if self.parse(text).reasoning != reasoning:
                raise InvalidRequestError(f"{type(self._legacy).__name__} would not read this reasoning back")
            return text
        if reasoning:
            if self._prompt_ended_reasoning:
                fault = "the prompt has ended it"
            else:
                fault = "it has no reasoning_start_str or _end_str"
            raise InvalidRequestError(f"{type(self._legacy).__name__} cannot render reasoning: {fault}")
        return answer
