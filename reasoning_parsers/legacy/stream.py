"""One turn through a hand-written reasoning parser, and its content through a tool grammar."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from ..engine.run.fields import Field
from ..engine.tokens.vocabulary import added_tokens
from ..errors import PluginError
from ..message import Delta, Message, Problem
from ..parser import Parser
from ..plugins import describe
from .interface import ReasoningParser
from .spans import spans_of

_TAIL = 32  # characters of a field, which show whether the output ends in that field


def blame(parser: type, method: str, error: Exception) -> PluginError:
    return PluginError(f"the reasoning parser plugin {parser.__name__} failed in {method}: {describe(error)}")


def call(legacy: ReasoningParser, method: str, *args: Any) -> Any:
    try:
        return getattr(legacy, method)(*args)
    except Exception as error:
        raise blame(type(legacy), method, error) from error


def defines(legacy: ReasoningParser, method: str, base: type = ReasoningParser) -> bool:
    return getattr(type(legacy), method, None) is not getattr(base, method, None)


def encode(tokenizer: Any, text: str) -> list[int]:
    valid = text.encode("utf-8", "replace").decode()  # a tokenizer refuses lone surrogates
    encoded = tokenizer.encode(valid, add_special_tokens=False)
    return list(getattr(encoded, "ids", encoded))


@functools.lru_cache(maxsize=16)
def _added_tokens(tokens: tuple[str, ...]) -> tuple[re.Pattern[str], frozenset[str], int]:
    """A pattern that splits at them, their beginnings, and the longest one's length."""
    pattern = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"
    beginnings = frozenset(token[:size] for token in tokens for size in range(1, len(token)))
    return re.compile(f"({pattern})"), beginnings, max(map(len, tokens), default=0)


class Retokenizer:
    """Gives ids to a stream of bare text. An added token comes whole and alone, as it does from an engine."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = added_tokens(tokenizer)
        self._pattern, self._beginnings, self._longest = _added_tokens(tuple(t.content for t in added.values()))
        self._held = ""

    def steps(self, text: str, final: bool) -> list[tuple[str, Sequence[int]]]:
        *pieces, last = self._pattern.split(self._held + text)
        starts = () if final else range(max(0, len(last) - self._longest), len(last))
        cut = next((start for start in starts if last[start:] in self._beginnings), len(last))
        self._held = last[cut:]
        return [(piece, encode(self._tokenizer, piece)) for piece in (*pieces, last[:cut]) if piece]


class LegacyStream:
    def __init__(self, legacy: ReasoningParser, tool_stage: Parser, request: Any, answering: bool, trims: bool) -> None:
        self.legacy, self.tool_stage, self.request = legacy, tool_stage, request
        self.answering = answering  # the prompt has ended reasoning, so the legacy parser is left out
        self.retokenizer: Retokenizer | None = None
        self.text = ""
        self.previous_ids: list[int] = []
        self.current_ids: list[int] = []
        self.raw: tuple[list[str], list[str]] = [], []  # reasoning and content, as the legacy parser gave them
        self.reasoning, self.content = Field(trims, False, [], None), Field(trims, True, [], None)
        self.reasoning.touch()
        self.written = 0  # a field takes positions below zero for the prompt's
        self.problems: list[Problem] = []
        self.final = False

    def step(self, text: str, ids: Sequence[int]) -> None:
        previous, self.text = self.text, self.text + text
        if self.answering:
            self._add(None, text)
        elif defines(self.legacy, "extract_reasoning_streaming"):
            self.current_ids += ids
            texts, all_ids = (previous, self.text, text), (self.previous_ids, self.current_ids, list(ids))
            self._add_delta("extract_reasoning_streaming", *texts, *all_ids)
            self.previous_ids += ids

    def read_whole(self, text: str) -> None:
        self.text = text
        self._add(*self._extract())

    def flush(self) -> None:
        """Without a flush of its own, a parser is owed what its whole-text method finds beyond the stream."""
        if defines(self.legacy, "finish_streaming"):
            self._add_delta("finish_streaming")
        elif defines(self.legacy, "extract_reasoning") or not defines(self.legacy, "extract_reasoning_streaming"):
            pairs = list(zip(self._extract(), map("".join, self.raw), strict=True))
            if all(whole.startswith(sent) for whole, sent in pairs):
                self._add(*(whole[len(sent) :] for whole, sent in pairs))

    def _extract(self) -> tuple[str, str]:
        if self.answering:
            return "", self.text
        fields = call(self.legacy, "extract_reasoning", self.text, self.request)
        return self._checked("extract_reasoning", fields, fields, "(reasoning, content)")

    def _add_delta(self, method: str, *args: Any) -> None:
        if (delta := call(self.legacy, method, *args)) is not None:
            fields = getattr(delta, "reasoning", ...), getattr(delta, "content", ...)
            self._add(*self._checked(method, delta, fields, "a DeltaMessage or None"))

    def _checked(self, method: str, result: Any, fields: Any, form: str) -> tuple[str, str]:
        match fields:
            case (str() | None as reasoning, str() | None as content):
                return reasoning or "", content or ""
        raise blame(type(self.legacy), method, TypeError(f"it must return {form}, not {result!r:.80}"))

    def _add(self, reasoning: str | None, content: str | None) -> None:
        if reasoning:
            self.raw[0].append(reasoning)
            self.content.touch()
            self.reasoning.write(reasoning, self.written)
            self.written += len(reasoning)
        if content:
            self.raw[1].append(content)
            if not (self.content.visible or self.content.touched or self.text.startswith("".join(self.raw[1]))):
                self.content.touch()
            self.content.write(content, self.written)
            self.written += len(content)

    def finish(self) -> None:
        """A field that the output does not end in was ended by a marker."""
        self.final = True
        for field, parts in zip((self.reasoning, self.content), self.raw, strict=True):
            is_last = self.text.endswith("".join(parts)[-_TAIL:]) and (field is self.content or not self.raw[1])
            if not is_last:
                field.touch()
            elif field is self.reasoning and parts:
                self.problems.append(Problem("unclosed_reasoning", "The output ends inside reasoning."))
            field.finish()

    def delta(self) -> Delta:
        reasoning = self.reasoning.take() if self.reasoning.fresh else ""
        deltas = [self.tool_stage.parse_delta(self.content.take())] if self.content.fresh else []
        deltas += [self.tool_stage.finish()] if self.final else []
        calls = tuple(call for delta in deltas for call in delta.tool_calls)
        return Delta(reasoning, "".join([delta.content for delta in deltas]), calls)

    def message(self) -> Message:
        message, reasoning = self.tool_stage.message, str(self.reasoning)
        spans = spans_of(self.text, reasoning, str(self.content), message.spans)
        return message.model_copy(
            update={"reasoning": reasoning, "problems": self.problems + message.problems, "spans": spans}
        )
