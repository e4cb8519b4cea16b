"""`DelegatingParser`: a full `Parser` from a hand-written reasoning parser and any tool grammar."""

from __future__ import annotations

import bisect
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Literal

from ..engine.tokens.vocabulary import compiled
from ..errors import InvalidRequestError
from ..message import Delta, Message, ReasoningEnd
from ..parser import Parser
from ..selection import GrammarLike, Selection, select
from .interface import ReasoningParser
from .stream import LegacyStream, Retokenizer, blame, call, defines, encode
from .thinking import BaseThinkingReasoningParser, GrammarReasoningParser

_signature: Callable[[Any], inspect.Signature] = functools.lru_cache(maxsize=64)(inspect.signature)


def _takes(function: Any, keyword: str, or_any: bool = False) -> bool:
    parameters = _signature(function).parameters
    return keyword in parameters or (or_any and any(p.kind is p.VAR_KEYWORD for p in parameters.values()))


class DelegatingParser(Parser):
    """The legacy parser splits the output, and the tool grammar reads its content. What it lacks gets a default."""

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
    ) -> None:
        if tokenizer is None and isinstance(reasoning_parser, ReasoningParser):
            tokenizer = reasoning_parser.model_tokenizer
        tool = tool_parser if isinstance(tool_parser, Selection) else select(None, tool_parser)
        arguments = tool, tokenizer, tools, tool_choice, None, chat_template_kwargs, whitespace
        super().__init__(*arguments)
        self._new_tool_stage = functools.partial(Parser, *arguments)
        self._given, self._model_tokenizer, self._given_prompt = reasoning_parser, compiled(tokenizer), prompt
        self._trims = whitespace == "trim"
        self._engine_terms = {"prompt": prompt, "interleaved": interleaved, "match_tokens": match_tokens}
        kwargs = dict(chat_template_kwargs or {})
        self._request = SimpleNamespace(
            chat_template_kwargs=kwargs, tools=tools, tool_choice=tool_choice, include_reasoning=True
        )
        self._legacy = self._new_legacy()

    def _new_legacy(self) -> ReasoningParser:
        if isinstance(self._given, ReasoningParser):
            return self._given
        given, kwargs = self._given, {"chat_template_kwargs": self._request.chat_template_kwargs}
        if not (isinstance(given, type) and issubclass(given, ReasoningParser)):
            raise TypeError(f"{given!r} is not a ReasoningParser. For a name, use ParserManager.get_parser.")
        takes_kwargs = _takes(given, "chat_template_kwargs", or_any=True)
        try:
            legacy = given(self._model_tokenizer, **(kwargs if takes_kwargs else {}))
        except Exception as error:
            raise blame(given, "__init__", error) from error
        if isinstance(legacy, GrammarReasoningParser):
            legacy._terms = self._engine_terms | kwargs | legacy._terms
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
    def _answering(self) -> bool:
        prompt = self._given_prompt
        engine_reads_it = isinstance(self._given, type) and not self._is_hand_written("is_reasoning_end")
        if prompt is None or engine_reads_it or not defines(self._legacy, "is_reasoning_end"):
            return False
        if isinstance(prompt, str):
            prompt = encode(self._model_tokenizer, prompt) if hasattr(self._model_tokenizer, "encode") else ()
        return len(prompt) > 0 and self.is_reasoning_end(list(prompt))

    def _open_legacy(self, legacy: ReasoningParser) -> LegacyStream:
        return LegacyStream(legacy, self._new_tool_stage(), self._request, self._answering, self._trims)

    @functools.cached_property
    def _live(self) -> LegacyStream:
        return self._open_legacy(self._legacy)

    def _feed(self, stream: LegacyStream, text: str, token_ids: Sequence[int], final: bool = False) -> None:
        """Many legacy parsers look at ids alone, so a stream that has had none gets them from the tokenizer."""
        derives = not (len(token_ids) or stream.current_ids or stream.retokenizer or stream.answering)
        if (
            derives
            and hasattr(self._model_tokenizer, "encode")
            and self._is_hand_written("extract_reasoning_streaming")
        ):
            stream.retokenizer = Retokenizer(self._model_tokenizer)
        if stream.retokenizer:
            for step in stream.retokenizer.steps("" if len(token_ids) else text, final or len(token_ids) > 0):
                stream.step(*step)
        if len(token_ids) or (text and not stream.retokenizer):
            stream.retokenizer = None
            stream.step(text, token_ids)

    def parse(self, text: str, token_ids: Sequence[int] = ()) -> Message:
        stream = self._open_legacy(self._new_legacy())
        engine_needs_ids = len(token_ids) and not self._is_hand_written("extract_reasoning")
        if defines(stream.legacy, "extract_reasoning") and not engine_needs_ids:
            stream.read_whole(text)
        else:
            self._feed(stream, text, token_ids, final=True)
            stream.flush()
        stream.finish()
        stream.delta()
        return stream.message()

    def parse_delta(self, text: str, token_ids: Sequence[int] = ()) -> Delta:
        if self._live.final:
            raise RuntimeError("parse_delta() after finish(): make a new Parser for each turn")
        self._feed(self._live, text, token_ids)
        return self._live.delta()

    def finish(self) -> Delta:
        if not self._live.final:
            self._feed(self._live, "", (), final=True)
            self._live.flush()
            self._live.finish()
        return self._live.delta()

    @property
    def message(self) -> Message:
        return self._live.message()

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        if defines(self._legacy, "is_reasoning_end"):
            return bool(call(self._legacy, "is_reasoning_end", input_ids))
        message = self.parse(self._decode(input_ids), input_ids)
        return bool(message.content or message.tool_calls)

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        if defines(self._legacy, "is_reasoning_end_streaming"):
            return bool(call(self._legacy, "is_reasoning_end_streaming", input_ids, delta_ids))
        return self.is_reasoning_end(input_ids)

    def find_reasoning_end(self, token_ids: Sequence[int], preceding: Sequence[int] = ()) -> ReasoningEnd:
        if defines(self._legacy, "find_reasoning_end"):
            takes_preceding = _takes(type(self._legacy).find_reasoning_end, "preceding")  # type: ignore[attr-defined]
            if end := call(self._legacy, "find_reasoning_end", token_ids, *[preceding] * takes_preceding):
                return ReasoningEnd(*end)
        seen = list(preceding)
        for offset, token in enumerate(token_ids):
            seen.append(token)
            if self.is_reasoning_end_streaming(seen, [token]):
                return ReasoningEnd(offset, False)
        return ReasoningEnd(len(token_ids), False)

    def extract_content_ids(self, token_ids: Sequence[int]) -> list[int]:
        ids = list(token_ids)
        if defines(self._legacy, "extract_content_ids"):
            return list(call(self._legacy, "extract_content_ids", ids))
        last = bisect.bisect(range(len(ids)), False, key=lambda index: self.is_reasoning_end(ids[: index + 1]))
        # The default is_reasoning_end turns true only at the first token of the content.
        return ids[last + defines(self._legacy, "is_reasoning_end") :]

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        if defines(self._legacy, "count_reasoning_tokens"):
            return int(call(self._legacy, "count_reasoning_tokens", token_ids))
        return len(encode(self._need_tokenizer(), self.parse(self._decode(token_ids), token_ids).reasoning))

    @property
    def reasoning_end_token_ids(self) -> frozenset[int]:
        return frozenset(getattr(self._legacy, "reasoning_end_token_ids", ()))

    @property
    def implicit_reasoning_end_token_ids(self) -> frozenset[int]:
        return frozenset(getattr(self._legacy, "implicit_reasoning_end_token_ids", ()))

    @property
    def reasoning_start_str(self) -> str | None:
        return getattr(self._legacy, "reasoning_start_str", None)

    @property
    def reasoning_end_str(self) -> str | None:
        return getattr(self._legacy, "reasoning_end_str", None)

    @property
    def needs_special_tokens(self) -> bool:
        return True  # the markers are unknown, and the tool grammar sees text alone

    def render(self, message: Message | Mapping[str, Any]) -> str:
        start, end = self.reasoning_start_str, self.reasoning_end_str
        if isinstance(message, Message):
            reasoning, message = message.reasoning, message.model_copy(update={"reasoning": ""})
        else:
            reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
            message = {**message, "reasoning": "", "reasoning_content": ""}
        answer = super().render(message)
        if start and end and not self._answering:
            text = f"{start}{reasoning}{end}{answer}"
            if self.parse(text).reasoning != reasoning:
                raise InvalidRequestError(f"{type(self._legacy).__name__} would not read this reasoning back")
            return text
        if reasoning:
            fault = "the prompt has ended it" if self._answering else "it has no reasoning_start_str or _end_str"
            raise InvalidRequestError(f"{type(self._legacy).__name__} cannot render reasoning: {fault}")
        return answer
