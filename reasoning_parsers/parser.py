"""`Parser`: one request's view of a format."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from .engine.compile.machine import Options
from .engine.request import RequestFormat
from .engine.run.fast_paths import NO_STREAM, blank_delta, empty_delta
from .engine.run.stream import Stream
from .engine.strict.stream import Demands
from .engine.tokens.alignment import Aligner
from .engine.tokens.decoding import DecodedOutput
from .engine.tokens.history import History
from .engine.tokens.marks import as_ints
from .engine.tokens.reasoning_end import TAIL, EndDetector, end_detector_for
from .engine.tokens.reasoning_markers import reasoning_markers
from .errors import NEEDS_TOKENIZER, InvalidRequestError
from .grammar.files import Grammar
from .grammar.stops import stop_strings
from .inputs import Piece, check_text, read_ids, read_piece
from .message import Delta, Message, ReasoningEnd
from .selection import Selection, resolve
from .tools import read_tool_choice, read_tools, strict_tools

if TYPE_CHECKING:
    from .constraints.params import ToolConstraint

_NO_TEXTS: Mapping[int, str] = {}
_NO_END_IN_ONE = ReasoningEnd(1, implicit=False)  # the answer at nearly every step, and slow to build
_PLAIN_SEQUENCES = (list, tuple)  # the items of a tensor do not hash as integers


class Parser:
    """Splits one turn into reasoning, content and tool calls. Make one for each request: that is cheap.

    Args:
        grammar: A parser's name, the path of a `.grammar` file, or a `Grammar`.
        tokenizer: The model's tokenizer. Only token ids and the names that detect a format need it.
        tools: The request's tools. Their schemas type the values and decide how a slip is read. None means that
            they are unknown, and an empty list that calls are text.
        tool_choice: The request's `tool_choice`. With "none", calls are text.
        prompt: The rendered prompt or its token ids. Its end says where the turn starts.
        chat_template_kwargs: The template's variables, such as the switch that turns reasoning off.
        whitespace: "trim" removes whitespace that touches a marker at either end of a field, and "keep" leaves it.
        interleaved: Whether reasoning may open again after content. None leaves that to the grammar.
        match_tokens: Whether, where ids are given, only an added token makes a marker, and not its spelling.
        strict: Whether to also report each departure from the format, arguments that fail their schema, and a missing
            call that `tool_choice` demands. The reasoning, the content and the calls stay the same.
    """

    _stream: Stream

    def __init__(
        self,
        grammar: str | os.PathLike[str] | Grammar | Selection,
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
        kwargs = {} if chat_template_kwargs is None else chat_template_kwargs
        if not isinstance(kwargs, (dict, Mapping)):
            raise InvalidRequestError("chat_template_kwargs must be an object", "chat_template_kwargs")
        if whitespace not in ("trim", "keep"):
            raise InvalidRequestError(f'whitespace must be "trim" or "keep", not {whitespace!r}', "whitespace")
        if type(tokenizer) is list:  # text alone would parse, as if there were no tools
            raise InvalidRequestError("the second argument is the tokenizer: pass tools as tools=", "tokenizer")
        if prompt is not None and not isinstance(prompt, str):
            _check_prompt_ids(prompt, tokenizer)
        format = resolve(grammar, tokenizer).format(kwargs)
        schemas = None if tools is None else read_tools(tools, tool_choice)
        self._tools = tools
        self._tool_choice = read_tool_choice(tool_choice)
        interleaved = None if interleaved is None else bool(interleaved)  # it is part of a cache's key
        calls_allowed, tools_known = self._tool_choice[0] != "none" and schemas != {}, tools is not None
        options = Options(calls_allowed, tools_known, interleaved)
        switched, trims = format.start.switched(kwargs), whitespace == "trim"
        self._turn = RequestFormat(format, options, schemas, prompt, switched, trims, tokenizer, match_tokens)
        self._demands = Demands.of(schemas, *self._tool_choice) if strict else None
        self._begun = False
        self._fast = NO_STREAM  # until the first delta, and after the last
        self._aligner: Aligner | None = None
        # A token whose text stands here needs no aligning. None where the stream is of text alone.
        self._texts: Mapping[int, str] | None = _NO_TEXTS
        self._triggers: frozenset[int] | None = None

    # Text

    def parse(self, text: str, token_ids: Sequence[int] = ()) -> Message:
        """Parses a whole output: its `text`, and its `token_ids` if you have them. The stream is left as it is."""
        check_text(text)
        stream, aligner = self._open(token_ids)
        _finish(stream, aligner, aligner.feed(text, read_ids(token_ids)) if aligner else text)
        return stream.message()

    def parse_ids(self, token_ids: Sequence[int]) -> Message:
        """Decodes and parses a whole output. Its message also has `token_spans`. The stream is left as it is.

        `token_ids` is a list, an array or a tensor, without the prompt. Padding after the turn's end is markup.
        """
        output = DecodedOutput(self._turn.tokens, self._turn.tokenizer, read_ids(token_ids))
        stream = self._turn.open(marked=True, demands=self._demands)
        stream.finish(output.text)
        return output.completed(stream.message())

    def parse_delta(self, text: str | None, token_ids: Sequence[int] = ()) -> Delta:
        """Reads the next piece of the output, as `text` and any `token_ids`, and returns what is now certain.

        None is no text, as in OpenAI's chunks.
        """
        # This runs for every token, and one more call would add a third to its cost. So it holds the fast path for a
        # plain token itself.
        fast, texts = self._fast, self._texts
        if texts is None:
            token: Any = text
        else:
            try:
                [token] = token_ids
            except (TypeError, ValueError):
                return self._align(text, token_ids)
        plain_tokens = fast.plain_tokens
        if plain_tokens is not None and plain_tokens[token] == text:
            body = fast.deferred + text  # type: ignore[operator]
            fast.deferred = ""
            fast.uncommitted.append(body)
            delta = blank_delta()
            delta.tool_calls = ()
            if fast.in_reasoning:
                delta.reasoning, delta.content = body, ""
            else:
                delta.reasoning, delta.content = "", body
            return delta
        if not text or (texts is not None and texts.get(token) != text):
            return self._align(text, token_ids)
        path = fast.path
        try:
            answer = path(fast, text)
            return self._stream.read_events(text) if answer is None else answer
        except TypeError:
            check_text(text)
            raise

    def finish(self) -> Delta:
        """Ends the stream, and returns what was withheld."""
        if not self._begun:
            self._begin(())
        if self._fast is not NO_STREAM:
            _finish(self._stream, self._aligner, "")
            self._fast, self._aligner, self._texts = NO_STREAM, None, _NO_TEXTS
        return self._stream.delta()

    @property
    def message(self) -> Message:
        """The stream's message: whole after `finish()`, and until then what the deltas have said."""
        return self._stream.message() if self._begun else Message()

    def stream(self, pieces: Iterable[Piece]) -> Iterator[Delta]:
        """Reads all the `pieces` of an output, and yields the deltas that are not empty, `finish()` included.

        A piece is text, or a pair of text and its token ids.
        """
        for piece in pieces:
            if delta := self.parse_delta(piece) if type(piece) is str else self.parse_delta(*read_piece(piece)):
                yield delta
        if delta := self.finish():
            yield delta

    async def astream(self, pieces: AsyncIterable[Piece]) -> AsyncIterator[Delta]:
        """As `stream`, for an async iterator of `pieces`."""
        async for piece in pieces:
            if delta := self.parse_delta(*read_piece(piece)):
                yield delta
        if delta := self.finish():
            yield delta

    def _open(self, token_ids: Sequence[int] | None) -> tuple[Stream, Aligner | None]:
        turn = self._turn
        if turn.tokenizer is None or token_ids is None or not len(token_ids):
            return turn.open(demands=self._demands), None
        stream = turn.open(marked=True, demands=self._demands)
        return stream, Aligner(turn.tokens, stream.problems)

    def _begin(self, token_ids: Sequence[int]) -> None:
        self._stream, self._aligner = self._open(token_ids)
        self._begun, self._fast, self._texts = True, self._stream.fast, None
        self._stream.prepare()

    def _align(self, text: str | None, token_ids: Sequence[int]) -> Delta:
        """Reads any delta: the first, an empty one, or one whose text is not known to be that of its token."""
        aligner, fast = self._aligner, self._fast
        if aligner is None or type(token_ids) not in _PLAIN_SEQUENCES or type(text) is not str:
            text, token_ids = self._check_delta(text, token_ids)
            aligner, fast = self._aligner, self._fast
        if aligner:
            text = aligner.feed(text, token_ids)
            self._texts = aligner.texts if aligner.level else _NO_TEXTS
        delta = fast.path(fast, text) if text else empty_delta()
        if delta is None:
            delta = self._stream.read_events(text)
        if self._texts is _NO_TEXTS:
            fast.plain_tokens = None
        return delta

    def _check_delta(self, text: str | None, token_ids: Sequence[int]) -> tuple[str, Sequence[int]]:
        """A delta in plain types. The first one that is not empty opens the stream."""
        text = "" if text is None else text
        check_text(text)
        if type(token_ids) not in _PLAIN_SEQUENCES:
            token_ids = as_ints(token_ids)
        if self._fast is NO_STREAM and self._begun:
            raise RuntimeError("parse_delta() after finish(): make a new Parser for each turn")
        if not self._begun and (text or token_ids):
            self._begin(token_ids)
        return text, token_ids

    # Token ids. None of these changes the stream.

    @cached_property
    def _end_detector(self) -> EndDetector:
        return end_detector_for(self._turn)

    def _find_triggers(self) -> frozenset[int]:
        self._triggers = self._end_detector.triggers
        return self._triggers

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """Whether the turn in `input_ids`, prompt and output together, is past its reasoning."""
        return (
            not self._turn.format.thoughts or History(self._turn, input_ids, may_be_prompt=True).reasoning_has_ended()
        )

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Sequence[int]) -> bool:
        """Whether `delta_ids`, with which `input_ids` ends, end reasoning that is open."""
        if type(delta_ids) not in _PLAIN_SEQUENCES:
            delta_ids = as_ints(delta_ids)
        if (self._triggers or self._find_triggers()).isdisjoint(delta_ids):
            return False
        before = max(0, len(input_ids) - len(delta_ids))
        return self._end_detector.find(delta_ids, input_ids[max(0, before - TAIL) : before]) is not None

    def find_reasoning_end(self, token_ids: Sequence[int], preceding: Sequence[int] = ()) -> ReasoningEnd:
        """The token of `token_ids` that completes the marker which ends open reasoning.

        `preceding` are the ids before them, in which the marker may have begun. Where reasoning does not end, the
        offset is `len(token_ids)`.
        """
        if type(token_ids) not in _PLAIN_SEQUENCES:
            token_ids = as_ints(token_ids)
        may_end = not (self._triggers or self._find_triggers()).isdisjoint(token_ids)
        if may_end and (found := self._end_detector.find(token_ids, preceding)):
            return ReasoningEnd(found.offset, found.implicit)
        return _NO_END_IN_ONE if len(token_ids) == 1 else ReasoningEnd(len(token_ids), implicit=False)

    @property
    def reasoning_end_token_ids(self) -> frozenset[int]:
        """The tokens that by themselves close reasoning."""
        return self._end_detector.explicit_ids

    @property
    def implicit_reasoning_end_token_ids(self) -> frozenset[int]:
        """The tokens that by themselves end reasoning by opening a call."""
        return self._end_detector.implicit_ids

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """How many of an output's `token_ids` stand between the reasoning markers."""
        return sum("reasoning" in kinds for _, kinds in History(self._turn, token_ids).kinds())

    def extract_content_ids(self, token_ids: Sequence[int]) -> list[int]:
        """Those of an output's `token_ids` that are content or calls, and any end tokens after them."""
        tokens = self._turn.tokens
        found: list[int] = []
        for index, kinds in History(self._turn, token_ids).kinds():
            token = int(token_ids[index])
            if kinds & {"content", "tool_call"} or (found and (token in tokens.end_ids or token in tokens.foreign)):
                found.append(token)
        return found

    # The format

    def render(self, message: Message | Mapping[str, Any]) -> str:
        """The text that the model would write, and that this parser reads back as `message`.

        That is a `Message`, or an assistant's message in OpenAI's form.
        """
        from .render.renderer import render

        return render(self._turn.as_tokenized(), message)

    def tool_constraint(
        self, backend: str = "guidance", parallel_tool_calls: bool = True, *, best_effort: bool = False
    ) -> ToolConstraint | None:
        """The decoding constraint that holds calls to the tools and `tool_choice`, or None with no tools.

        Args:
            backend: The structured-output back end that will compile it.
            parallel_tool_calls: Whether the turn may hold more than one call.
            best_effort: Whether to leave out of a schema what cannot be enforced, and list it in the result's
                `left_out`, instead of refusing the tool. A tool that is marked `"strict": true` stays exact.
        """
        from .constraints.tool_calls import tool_constraint

        turn = self._turn.as_tokenized()
        relaxed = set(turn.tools or ()) - strict_tools(self._tools or ()) if best_effort else set()
        return tool_constraint(turn, *self._tool_choice, backend, relaxed, parallel=parallel_tool_calls)

    @property
    def reasoning_start_str(self) -> str | None:
        """The reasoning opener, without layout, as this tokenizer and request spell it."""
        pairs = reasoning_markers(self._turn)
        return pairs[0].opener.strip() if pairs else None

    @property
    def reasoning_end_str(self) -> str | None:
        """The reasoning closer, without layout, as this tokenizer and request spell it."""
        pairs = reasoning_markers(self._turn)
        return pairs[0].closer.strip() if pairs and pairs[0].closer else None

    @property
    def needs_special_tokens(self) -> bool:
        """Whether `skip_special_tokens` would take a marker out of the text. With no tokenizer, it may."""
        return self._turn.tokenizer is None or self._turn.tokens.needs_special_tokens

    @property
    def marker_tokens(self) -> list[str]:
        """The added tokens that a detokenizer must keep in the text, end tokens included. It needs the tokenizer."""
        return list(self._turn.tokens.marker_tokens)

    @property
    def stop_strings(self) -> list[str]:
        """The texts at which generation should stop, since each ends the turn."""
        return stop_strings(self._turn.as_tokenized().format)

    @property
    def stop_token_ids(self) -> list[int]:
        """The tokens at which generation should stop: the format's, and the tokenizer's own. It needs the tokenizer."""
        return sorted(self._turn.tokens.stop_ids)


def request_format(parser: Parser) -> RequestFormat:
    """For the rest of the package: the format as it applies to a parser's request. It must not be changed."""
    return parser._turn


def before_tool_stage(parser: Parser) -> Parser:
    """For the rest of the package: tells a new parser that another reads its content's calls, so it keeps drafts."""
    parser._turn.options = parser._turn.options._replace(has_tool_stage=True)
    return parser


def _check_prompt_ids(prompt: Any, tokenizer: Any) -> None:
    if (
        not hasattr(prompt, "__getitem__")
        or isinstance(prompt, Mapping)
        or not all(hasattr(n, "__index__") for n in prompt[:1])
    ):
        raise InvalidRequestError("prompt must be the rendered text or its token ids", "prompt")
    if tokenizer is None and len(prompt):
        raise InvalidRequestError(f"a prompt of token ids {NEEDS_TOKENIZER}", "prompt")


def _finish(stream: Stream, aligner: Aligner | None, text: str) -> None:
    if aligner is None:
        stream.finish(text)
        return
    rest, doubtful, foreign_length = aligner.finish()
    stream.finish(text + rest)
    stream.close_as_ids_say(doubtful, foreign_length, ended=aligner.ended)
