"""The live test for the end of reasoning: it reads new tokens and a bounded tail, and keeps no state (promise 6).

It may assume that reasoning is open. A server asks at every step, so the tokens that can complete an ending marker,
the triggers, are worked out once, and no other token is decoded. Where `</think>` is an added token, it is the one
trigger. Where it is spelled `</`, `think`, `>`, each token that holds `>` is one, and the tail before it decides.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...grammar.expressions import Choice, Expr, Header, descend, written
from ...grammar.format import Block
from ...grammar.literals import first_literals, last_literals
from ..compile.machine import Machine, Options
from ..compile.patterns import MARKS, searching, spell
from ..compile.reasoning import CallEffect, block_ends
from ..request import RequestFormat
from .marks import TokenFormat, as_ints

_TRIGGER_BYTES = 160  # an id, and its place in a set
TAIL = 160  # tokens before the window, enough for a marker that is spelled byte by byte


class FoundEnd(NamedTuple):
    """The token at `offset` completes a marker that ends reasoning, which is `implicit` if it opens a call.

    `text` is what the tokens so far hold of what follows: an implicit opener, or a run-on after the closer.
    """

    offset: int
    implicit: bool
    text: str


class EndDetector:
    """Finds the end of reasoning in token ids. Requests share one: get it with `end_detector`.

    Args:
        tokens: The format as the tokenizer spells it.
        options: The request's options, which say whether a call can end reasoning.
        thought: The block that is open, one of `tokens.marked.thoughts`, or None where that is not known.
    """

    def __init__(self, tokens: TokenFormat, options: Options, thought: Block | None) -> None:
        self._tokens = tokens
        machine = tokens.machine(options, splits=True)
        explicit, implicit = _ending_markers(machine, [thought] if thought else likely_thoughts(machine))
        endings = Choice((*explicit, *implicit))
        # A reasoning message can look like the start of a call's, so it is matched first and passed over.
        lookalikes = [block.opener for block in machine.format.thoughts] if machine.in_messages else []
        groups = {"lookalike": lookalikes, "explicit": explicit, "implicit": implicit}
        pattern = "|".join(
            f"(?P<{name}>{spell(Choice(tuple(markers))).whole})" for name, markers in groups.items() if markers
        )
        self._search = searching(pattern, first_literals(endings)).search
        self.triggers = self._completing(last_literals(endings))

        whole = self._whole_markers(lookalikes)
        self.implicit_ids = frozenset(token for token, end in whole.items() if end.implicit)
        self.explicit_ids = frozenset(whole) - self.implicit_ids
        # The tokens that end reasoning whatever stands before them.
        self._certain = {token: end for token, end in whole.items() if token in self.triggers}

    def find(self, token_ids: Sequence[int], preceding: Sequence[int]) -> FoundEnd | None:
        """The first of `token_ids` that completes a marker, which may have begun in the `preceding` ids."""
        for offset, token in enumerate(token_ids):
            if token in self._certain:
                return self._certain[token]._replace(offset=offset)
            if token in self.triggers:
                earlier = as_ints(preceding[max(0, len(preceding) - TAIL + offset) :])
                *before, last = self._tokens.pieces([*earlier, *token_ids[max(0, offset - TAIL) : offset + 1]])
                if found := self._ending_in(last, "".join(before), offset):
                    return found
        return None

    def _whole_markers(self, lookalikes: list[Expr]) -> dict[int, FoundEnd]:
        """The added tokens that are each a whole ending marker."""
        shared = "".join(map(written, lookalikes))
        ends = {token: self._ending_in(text) for token, text in self._tokens.markers.items() if text not in shared}
        return {token: end for token, end in ends.items() if end}

    def _completing(self, literals: set[str]) -> frozenset[int]:
        """Every token that can complete one of the literals."""
        vocabulary = self._tokens.vocabulary
        marked = self._tokens.marked_tokens
        found = {token for token, text in marked.items() if any(literal.endswith(text) for literal in literals)}
        spelled = [literal for literal in literals if not literal.endswith(tuple(marked.values()))]
        for last_byte in {literal.encode(errors="replace")[-1:] for literal in spelled}:
            found.update(token for token in range(vocabulary.size) if last_byte in vocabulary.bytes_of(token))
        return frozenset(found)

    def _ending_in(self, piece: str, before: str = "", offset: int = 0) -> FoundEnd | None:
        """The first marker that ends in `piece`, the marked text of the token at `offset`."""
        text = before + piece
        position = 0
        while found := self._search(text, position):
            group = found.lastgroup or ""
            position = found.end(group)
            if group != "lookalike" and position > len(before):
                implicit = group == "implicit"
                rest = text[found.start() :] if implicit else text[position:]
                return FoundEnd(offset, implicit, self._tokens.unmark(rest))
        return None


def likely_thoughts(machine: Machine) -> list[Block]:
    """Of several pairs of markers, the model's are those that its tokenizer has tokens for."""
    thoughts = machine.format.thoughts
    with_tokens = [block for block in thoughts if block.closer and re.search(f"[{MARKS}]", written(block.closer))]
    return with_tokens or list(thoughts)


def _ending_markers(machine: Machine, thoughts: list[Block]) -> tuple[list[Expr], list[Expr]]:
    """The markers that end one of the blocks explicitly, and the openers of calls that do so implicitly."""
    ends = [block_ends(machine.format, block, calls_allowed=machine.options.calls_allowed) for block in thoughts]
    explicit = [marker for end in ends for marker in end.markers]
    if not machine.calls or not any(end.call is CallEffect.ENDS for end in ends):
        return explicit, []
    openers = [opener.expr for opener in machine.calls.openers()]
    return explicit, [expr for expr in openers if not any(isinstance(node, Header) for node in descend(expr))]


def end_detector(tokens: TokenFormat, options: Options, thought: Block | None) -> EndDetector:
    """The shared `EndDetector` for these arguments."""
    detector = tokens.end_detectors.get((options, thought))
    if not isinstance(detector, EndDetector):
        detector = EndDetector(tokens, options, thought)
        tokens.end_detectors.store((options, thought), detector, _TRIGGER_BYTES * len(detector.triggers))
    return detector


def end_detector_for(request: RequestFormat) -> EndDetector:
    """The detector for the pair of markers in which the request's turn starts."""
    thoughts = request.tokens.marked.thoughts
    # With one pair there is no need to read the prompt.
    thought = thoughts[0] if len(thoughts) == 1 else request.start(for_tokens=True).thought
    return end_detector(request.tokens, request.options, thought)
