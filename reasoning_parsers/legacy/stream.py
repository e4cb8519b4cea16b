"""One turn through a hand-written reasoning parser, and its content through a tool grammar.

Nothing is assumed of the hand-written parser: it may lack methods, return the wrong type or raise, and the last two
become a `PluginError` that names it. Its fields go through the engine's own `Field`, so whitespace follows the same
rule as with a grammar. It does not say where markers stood, so that is inferred from the text:

    the output                        "<t>Hm.\\n</t>\\nFour."
    what the parser returns           "Hm.\\n", "\\nFour."
    the message's reasoning, content  "Hm.", "Four."

The output neither ends in that reasoning nor begins with that content, so both newlines touch a marker, and go.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..engine import problems
from ..engine.run.fields import Field
from ..engine.tokens.added import AddedTokenSplitter
from ..engine.tokens.vocabulary import added_tokens
from ..errors import PluginError
from ..message import Delta, Message, Problem
from ..parser import Parser
from ..plugins import describe
from .interface import ReasoningParser
from .spans import spans_of

_TAIL = 32  # characters of a field, which show whether the output ends in that field


def plugin_error(parser: type, method: str, error: Exception) -> PluginError:
    """The `error` that `method` of the class `parser` raised, as one that names the plugin."""
    return PluginError(f"the reasoning parser plugin {parser.__name__} failed in {method}: {describe(error)}")


def call_plugin(legacy: ReasoningParser, method: str, *args: Any) -> Any:
    """Calls `method` of `legacy` with `args`. Whatever it raises becomes a `PluginError`."""
    try:
        return getattr(legacy, method)(*args)
    except Exception as error:
        raise plugin_error(type(legacy), method, error) from error


def defines(legacy: ReasoningParser, method: str, base: type = ReasoningParser) -> bool:
    """Whether the class of `legacy` has another `method` than `base` has."""
    return getattr(type(legacy), method, None) is not getattr(base, method, None)


def encode(tokenizer: Any, text: str) -> list[int]:
    """The ids of `text` under a `tokenizer` of either library, with no special tokens added."""
    valid = text.encode("utf-8", "replace").decode()  # a tokenizer refuses lone surrogates
    encoded = tokenizer.encode(valid, add_special_tokens=False)
    return list(getattr(encoded, "ids", encoded))


class Retokenizer:
    """Gives ids to a stream of bare text. An added token comes whole and alone, as it does from an engine.

    Args:
        tokenizer: The model's tokenizer.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._splitter = AddedTokenSplitter.of(token.content for token in added_tokens(tokenizer).values())
        self._withheld = ""

    def steps(self, text: str, *, final: bool) -> list[tuple[str, Sequence[int]]]:
        """The next `text` in pieces, each with its ids. Unless it is `final`, what may begin an added token waits."""
        text = self._withheld + text
        if final:
            pieces, self._withheld = self._splitter.split(text), ""
        else:
            pieces, self._withheld = self._splitter.split_partial(text)
        return [(piece, encode(self._tokenizer, piece)) for piece in pieces]


class LegacyStream:
    """Takes `step` for each piece and then `flush`, or `read_whole` once, and after either of them `finish`.

    Args:
        legacy: The hand-written parser.
        tool_stage: A new parser with only a tool half, which reads the content.
        request: What `extract_reasoning` is given as its request.
        reasoning_is_over: Whether the prompt has ended reasoning. The hand-written parser is then left out.
        trims: Whether whitespace next to a marker is dropped.
    """

    def __init__(
        self, legacy: ReasoningParser, tool_stage: Parser, request: Any, *, reasoning_is_over: bool, trims: bool
    ) -> None:
        self.legacy = legacy
        self.reasoning_is_over = reasoning_is_over
        self.retokenizer: Retokenizer | None = None
        self.current_ids: list[int] = []
        self.final = False
        self.has_end_token = False  # the last id so far is the tokenizer's
        self._tool_stage = tool_stage
        self._request = request
        self._text = ""
        self._previous_ids: list[int] = []
        # The fields as the hand-written parser gave them, and with the whitespace rule applied.
        self._raw_reasoning: list[str] = []
        self._raw_content: list[str] = []
        self._reasoning = Field([], trims=trims, keeps_indent=False)
        self._content = Field([], trims=trims, keeps_indent=True)
        self._reasoning.touch()
        self._position = 0  # of the next write: a field takes positions below zero for the prompt's
        self._problems: list[Problem] = []

    def step(self, text: str, ids: Sequence[int]) -> None:
        """Reads the next `text` of the output, with its `ids`."""
        previous_text = self._text
        self._text += text
        if self.reasoning_is_over:
            self._add("", text)
        elif defines(self.legacy, "extract_reasoning_streaming"):
            self.current_ids += ids
            texts = previous_text, self._text, text
            self._add_delta("extract_reasoning_streaming", *texts, self._previous_ids, self.current_ids, list(ids))
            self._previous_ids += ids

    def read_whole(self, text: str) -> None:
        """Reads `text` as the whole output."""
        self._text = text
        self._add(*self._extract())

    def flush(self) -> None:
        """Without a flush of its own, a parser is owed what its whole-text method finds beyond the stream."""
        if defines(self.legacy, "finish_streaming"):
            self._add_delta("finish_streaming")
        elif defines(self.legacy, "extract_reasoning") or not defines(self.legacy, "extract_reasoning_streaming"):
            reasoning, content = self._extract()
            sent_reasoning = "".join(self._raw_reasoning)
            sent_content = "".join(self._raw_content)
            if reasoning.startswith(sent_reasoning) and content.startswith(sent_content):
                self._add(reasoning.removeprefix(sent_reasoning), content.removeprefix(sent_content))

    def finish(self) -> None:
        """Ends the turn. A field that the output does not end in was ended by a marker."""
        self.final = True
        if self._raw_content or not self._ends_in(self._raw_reasoning):
            self._reasoning.touch()
        elif self._raw_reasoning:
            self._problems.append(problems.UNCLOSED_REASONING())
        if not self._ends_in(self._raw_content):
            self._content.touch()
        self._reasoning.finish()
        self._content.finish()

    def delta(self) -> Delta:
        """What has not been handed out yet. The new content goes through the tool grammar here."""
        reasoning = self._reasoning.take() if self._reasoning.fresh else ""
        deltas = []
        if self._content.fresh:
            deltas.append(self._tool_stage.parse_delta(self._content.take()))
        if self.final:
            deltas.append(self._tool_stage.finish())
        calls = tuple(call for delta in deltas for call in delta.tool_calls)
        return Delta(reasoning, "".join([delta.content for delta in deltas]), calls)

    def message(self) -> Message:
        """The message so far, with spans over the whole output."""
        message = self._tool_stage.message
        reasoning = str(self._reasoning)
        spans = spans_of(self._text, reasoning, str(self._content), message.spans)
        changes = {
            "reasoning": reasoning,
            "problems": self._problems + message.problems,
            "spans": spans,
            "ended": message.ended or (self.final and self.has_end_token),
        }
        return message.model_copy(update=changes)

    def _ends_in(self, raw_field: list[str]) -> bool:
        return self._text.endswith("".join(raw_field)[-_TAIL:])

    def _extract(self) -> tuple[str, str]:
        if self.reasoning_is_over:
            return "", self._text
        fields = call_plugin(self.legacy, "extract_reasoning", self._text, self._request)
        return self._checked("extract_reasoning", fields, fields, "(reasoning, content)")

    def _add_delta(self, method: str, *args: Any) -> None:
        if (delta := call_plugin(self.legacy, method, *args)) is not None:
            # A missing attribute must fail the check, which None would pass.
            fields = getattr(delta, "reasoning", ...), getattr(delta, "content", ...)
            self._add(*self._checked(method, delta, fields, "a DeltaMessage or None"))

    def _checked(self, method: str, result: Any, fields: Any, form: str) -> tuple[str, str]:
        match fields:
            case (str() | None as reasoning, str() | None as content):
                return reasoning or "", content or ""
        raise plugin_error(type(self.legacy), method, TypeError(f"it must return {form}, not {result!r:.80}"))

    def _add(self, reasoning: str, content: str) -> None:
        if reasoning:
            self._raw_reasoning.append(reasoning)
            self._content.touch()
            self._reasoning.write(reasoning, self._position)
            self._position += len(reasoning)
        if content:
            self._raw_content.append(content)
            is_first = not (self._content.visible or self._content.touched)
            if is_first and not self._text.startswith("".join(self._raw_content)):  # a marker stood before it
                self._content.touch()
            self._content.write(content, self._position)
            self._position += len(content)
