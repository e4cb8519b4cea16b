"""Widens a request's constraint to the whole turn, with free reasoning before it.

vLLM starts a constraint at the end of reasoning. A model that skips reasoning, or ends its turn inside it, is therefore
never constrained, and in a format of messages the constraint would start before the answer's header. A structural tag
that holds from the first token has none of these gaps:

    (layout "<think>" text "</think>" layout)?  json        where the model may open reasoning
    text "</think>" layout  json                            where the prompt has opened it

The text cannot hold a marker that would end it, and xgrammar allows no end token until the tag is complete.
"""

from __future__ import annotations

import json
from typing import Any

from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser.abstract_parser import _xgrammar_supports, structured_outputs_to_format
from vllm.sampling_params import StructuredOutputsParams

from reasoning_parsers import DelegatingParser
from reasoning_parsers.constraints.for_xgrammar import structural_tag
from reasoning_parsers.constraints.form import LAYOUT, Loop, Node, Run, either, optional, row
from reasoning_parsers.engine.compile.reasoning import CallEffect, block_ends
from reasoning_parsers.engine.request import RequestFormat
from reasoning_parsers.grammar.alternatives import as_written, markers
from reasoning_parsers.grammar.expressions import Choice, Expr, written
from reasoning_parsers.grammar.format import Block
from reasoning_parsers.grammar.literals import is_punctuation, opening_markers
from reasoning_parsers.parser import request_format

from .request_parser import RequestParser, forces_a_call, hides_reasoning

Tag = dict[str, Any]  # a part of a structural tag

_LAYOUT = Run(LAYOUT)


def constrain_whole_turn(request: Any, asked_for: Any, request_parser: RequestParser) -> None:
    """Replaces the constraint of `request`, where that is needed and xgrammar can take it.

    Args:
        request: vLLM's request, to which vLLM has applied the tool slot's tag.
        asked_for: Its constraint before that, if it had one.
        request_parser: Its options, with the prompt.
    """
    constraint = request.extract_structured_outputs()
    if constraint is None or isinstance(parser := request_parser.parser(request_parser.prompt), DelegatingParser):
        return
    turn = _Turn(request_format(parser))
    is_forced = forces_a_call(request)
    has_tag_of_calls = constraint != asked_for
    allows_free_text = not is_forced and asked_for is None
    if hides_reasoning(request):
        # vLLM constrains it from the first token. A bare answer can start there, but free text would be reasoning.
        is_needed = turn.in_messages or (has_tag_of_calls and not is_forced)
    else:
        is_needed = not allows_free_text  # there vLLM starts the constraint in time, at a call's opener
    if not (is_needed and turn.has_lead):
        return
    if has_tag_of_calls:
        calls = json.loads(constraint.structural_tag)["format"]
        if is_forced or asked_for is None:
            whole = turn.with_calls(calls, are_forced=is_forced)
        else:  # vLLM has joined the two
            whole = turn.with_answer(calls["elements"][1], or_calls=calls["elements"][0])
    elif _fits_in_a_tag(constraint):
        whole = turn.with_answer(structured_outputs_to_format(constraint).model_dump())
    else:
        return
    params = StructuredOutputsParams(structural_tag=json.dumps({"type": "structural_tag", "format": whole}))
    if isinstance(request, ResponsesRequest):
        request._parser_structured_outputs = params  # the response still shows the `text` that was asked for
    else:
        request.structured_outputs, request.response_format = params, None
    request._grammar_from_parser = True


def _fits_in_a_tag(constraint: Any) -> bool:
    """vLLM compiles a regex under a time limit and a grammar by its own rules, and neither would hold in a tag."""
    if constraint.json is None and not constraint.json_object and not constraint.choice:
        return False
    if constraint.disable_any_whitespace or constraint.disable_additional_properties or constraint.whitespace_pattern:
        return False
    return bool(_xgrammar_supports(constraint))


class _Turn:
    """The markup that a turn may have before its answer or its calls.

    Args:
        request: The format as it applies to the request, with its prompt.
    """

    def __init__(self, request: RequestFormat) -> None:
        tokens = request.tokens
        self._start = start = request.start(for_tokens=True)
        self._format = format = tokens.format
        self._added = tokens.marker_ids
        self._ends = markers(format.end)
        self._calls_allowed = request.options.calls_allowed
        self._header = self._written(format.header) if format.in_messages else ""
        self._open = format.thoughts[start.format.thoughts.index(start.thought)] if start.thought else None
        may_open = not start.reasoning_is_over or format.in_messages
        self._openable = [block for block in format.thoughts if may_open and not block.is_dialect]

    @property
    def in_messages(self) -> bool:
        """Whether an answer is a message, which needs its header."""
        return self._format.in_messages

    @property
    def has_lead(self) -> bool:
        """Whether any markup is left to write before the answer. A prompt that ends in a marker is not followed up."""
        start = self._start
        if start.pending.strip() or start.has_content or start.in_message:
            return False
        return bool(self._open or self._openable)

    def with_calls(self, calls: Tag, *, are_forced: bool) -> Tag:
        """Reasoning, and then the tool slot's tag `calls`, which has its own layout and headers."""
        return _sequence(self._tag(self._reasoning(call_follows=are_forced, layout="")), calls)

    def with_answer(self, answer: Tag, or_calls: Tag | None = None) -> Tag:
        """Reasoning, and then the `answer` in its wrapper, or else `or_calls`."""
        opener, closer = self._answer_wrapper()
        body = _sequence(self._tag(opener), answer, self._tag(closer))
        if or_calls:
            body = {"type": "or", "elements": [body, or_calls]}
        return _sequence(self._tag(self._reasoning(call_follows=False, layout=_LAYOUT)), body)

    def _reasoning(self, *, call_follows: bool, layout: Node) -> Node:
        if self.in_messages:  # any number of messages may reason
            opened = self._rest_of(self._open, call_follows=False) if self._open else ""
            thoughts = [row(self._opener(block), self._rest_of(block, call_follows=False)) for block in self._openable]
            return row(opened, Loop(either(thoughts)))
        if self._open:
            return row(self._repeated_opener(self._open), self._rest_of(self._open, call_follows=call_follows), layout)
        thoughts = [
            row(self._opener(block), self._rest_of(block, call_follows=call_follows)) for block in self._openable
        ]
        return optional(_LAYOUT, either(thoughts), layout)

    def _opener(self, block: Block) -> Node:
        opener = self._written(block.opener, header=False)
        # The prompt may have written the first message's header.
        return row(optional(self._header), opener.rstrip() if self.in_messages else opener.strip())

    def _repeated_opener(self, block: Block) -> Node:
        """A model may write the opener of a block that is open already. Most openers can pass as the block's text."""
        opener = self._written(block.opener)
        is_barred = any(marker in opener for marker in self._barred_in(block))
        return optional(self._opener(block)) if is_barred else ""

    def _rest_of(self, block: Block, *, call_follows: bool) -> Node:
        """A block's text and its closer. Where a call must follow, its opener may take the closer's place."""
        barred, calls = self._barred_in(block), self._format.calls
        text = Run("", tuple(sorted(barred)), free=True)
        closer = self._written(block.closer).strip()
        call_ends_it = block_ends(self._format, block).call is CallEffect.ENDS
        if call_follows and calls and call_ends_it and opening_markers(calls, at_start=True) <= barred:
            return row(text, optional(closer))
        return row(text, closer)

    def _barred_in(self, block: Block) -> set[str]:
        """What would end the block or the turn, or begin a call that no schema has checked."""
        format = self._format
        barred = opening_markers(Choice(tuple(filter(None, (*block_ends(format, block).markers, format.end)))))
        if format.calls and (self._calls_allowed or self.in_messages):
            barred |= {marker for marker in opening_markers(format.calls) if not is_punctuation(marker)}
        if self.in_messages:  # inside a message, a word cannot begin the next one
            return {marker for marker in barred if not marker[0].isalnum()}
        return barred

    def _answer_wrapper(self) -> tuple[Node, Node]:
        if not self._format.answers:
            return "", ""
        block = self._format.answers[0]
        closer = written(as_written(block.closer)).strip() if block.closer else ""
        closing = "" if closer in self._ends else optional(_LAYOUT, closer, _LAYOUT)  # a back end sees no end token
        if self.in_messages:
            return self._opener(block), closing
        return optional(self._opener(block), _LAYOUT), closing

    def _written(self, markup: Expr | None, *, header: bool = True) -> str:
        return written(as_written(markup, header=header, avoid=self._ends)) if markup else ""

    def _tag(self, node: Node) -> Tag:
        found: Tag = structural_tag(node, self._added)["format"]
        return found


def _sequence(*elements: Tag) -> Tag:
    return {"type": "sequence", "elements": list(elements)}
