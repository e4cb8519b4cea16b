"""A format's markup as one tokenizer can spell it. Requests share all of this: nothing here knows a constraint.

Markup is held as the bytes of its marked text (engine/tokens.py), so an added token differs from its spelling.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate

from ..engine.compile.machine import Options
from ..engine.compile.patterns import PUNCTUATION_LENGTH, Marker, first_literals, searching, spell
from ..engine.compile.reasoning import CallEffect, block_ends
from ..engine.tokens.marks import TokenFormat
from ..engine.tokens.reasoning_end import TAIL, EndDetector, FoundEnd, end_detector
from ..grammar.alternatives import as_written, markers
from ..grammar.expressions import Choice, written
from ..grammar.format import Block

Ids = tuple[int, ...]
NO_TEXT = b"\xff"  # UTF-8 never holds it, so it continues no markup
_MARK = b"\xfe"  # nor this, which begins an added token: byte tokens could spell a surrogate


def encode(text: str) -> bytes:
    return re.sub(rb"\xed(?=[\xa0-\xbf])", _MARK, text.encode(errors="surrogatepass"))


def prefixes(data: bytes) -> list[bytes]:
    return [data[:length] for length in range(len(data) + 1)]


def remainder(markup: bytes, before: bytes) -> bytes:
    """What is left to write of `markup`, where `before` may end with its beginning."""
    return markup[max(len(prefix) for prefix in prefixes(markup) if before.endswith(prefix)) :]


class Markup:
    def __init__(self, tokens: TokenFormat, options: Options, match_tokens: bool) -> None:
        self.tokens = tokens
        self.machine = tokens.machine(options, splits=True)
        vocabulary = tokens.vocabulary
        pieces = enumerate(map(vocabulary.bytes_of, range(vocabulary.size)))
        self._data = {n: data for n, data in pieces if n not in tokens.foreign and _MARK not in data}
        self._data |= {n: encode(text) for n, text in tokens.markers.items()}
        self._ids: dict[bytes, list[int]] = {}
        for token, data in self._data.items():
            if data:
                self._ids.setdefault(data, []).append(token)
        self._sorted = sorted(self._ids)
        format = self.machine.format
        self.thoughts = {}
        for block, unmarked in zip(format.thoughts, tokens.format.thoughts, strict=True):
            # A gate for each pair, since another pair's closer does not end this one.
            alone = TokenFormat(vocabulary, replace(tokens.format, thoughts=(unmarked,)), match_tokens)
            self.thoughts[self.machine.thoughts[block]] = Thought(self, block, end_detector(alone, options))
        literals = first_literals(format.calls) if format.calls and format.answers else ()
        self.call_openers = [encode(text) for text in literals if len(text) > PUNCTUATION_LENGTH]

    def data(self, token: int) -> bytes:
        return self._data.get(token) or NO_TEXT

    def spell(self, data: bytes) -> Ids:
        """Tokens for the bytes, the longest first. A byte that has none is -1, which no matcher takes."""
        ids: list[int] = []
        while data:
            piece = next((prefix for prefix in reversed(prefixes(data)) if prefix in self._ids), data)
            ids.append(self._ids.get(piece, [-1])[0])
            data = data[len(piece) :]
        return tuple(ids)

    def within(self, data: bytes) -> list[int]:
        """The tokens with which the bytes can begin."""
        return [token for prefix in prefixes(data) for token in self._ids.get(prefix, ())]

    def beyond(self, data: bytes) -> list[int]:
        """The tokens that begin with the bytes."""
        first, last = (bisect_left(self._sorted, bound) for bound in (data, data + NO_TEXT))
        return [token for piece in self._sorted[first:last] for token in self._ids[piece]]

    def holding(self, literals: set[str]) -> set[int]:
        """The tokens in which one of the literals can begin."""
        marked = {text: n for n, text in self.tokens.markers.items() if text != self.tokens.unmark(text)}
        found = {n for text, n in marked.items() for literal in literals if literal.startswith(text)}
        for first in {encode(literal)[:1] for literal in literals if not literal.startswith(tuple(marked))}:
            found.update(token for token, data in self._data.items() if first in data)
        return found


class Thought:
    """One pair of reasoning markers. `recent` is always the last tokens, from where an ending marker may have begun."""

    def __init__(self, markup: Markup, block: Block, gate: EndDetector) -> None:
        self._markup, self._gate = markup, gate
        tokens, machine, format = markup.tokens, markup.machine, markup.machine.format
        self.opener = encode(written(block.opener)).rstrip()
        closer = encode(written(as_written(block.closer, avoid=markers(format.end)))) if block.closer else b""
        self.closer, self.layout = closer.strip(), closer[len(closer.rstrip()) :]
        closers = [block.closer] if block.closer else []
        ends = block_ends(format, block)
        calls = [opener.expr for opener in machine.calls.openers()] if machine.calls else []
        enders = Choice((*ends.markers, *calls))
        self._begun = searching(spell(enders).live + r"(?<=\0)", first_literals(enders)).search
        self.endings = lru_cache(1024)(self._endings)

        def spelling(marker: Marker) -> set[int]:
            return {token for token, text in tokens.markers.items() if marker.match(text + "\0", 0)}

        self.banned = spelling(Marker(format.end)) if format.end else set()
        if ends.call is CallEffect.PAUSES or (ends.call is CallEffect.ENDS and machine.in_messages):
            # No token tells that such a call has begun, so reasoning must be closed first.
            self.banned |= tokens.markers.keys() - spelling(Marker(Choice(tuple(closers))))
        self.watched = frozenset(markup.holding(first_literals(enders)) | self.banned | self.endings(()).keys())

    def follow(self, recent: Ids, token: int) -> Ids:
        recent = (*recent, token)[-TAIL:]
        pieces = list(self._markup.tokens.pieces(recent))
        if found := self._begun("".join(pieces) + "\0"):
            return recent[bisect_left(list(accumulate(map(len, pieces))), found.start()) :]
        return recent[-3:] if self.splits_a_character(recent) else ()

    def splits_a_character(self, ids: Ids) -> bool:
        return b"".join(map(self._markup.tokens.vocabulary.bytes_of, ids)).decode(errors="replace").endswith("\ufffd")

    def closing(self, recent: Ids) -> list[int]:
        """The tokens that bring the closer nearer."""
        return self._markup.within(remainder(self.closer, b"".join(map(self._markup.data, recent))))

    def _endings(self, recent: Ids) -> dict[int, FoundEnd]:
        """Each token that would end reasoning now."""
        return {token: found for token in self._gate.triggers if (found := self._gate.find([token], recent))}


markup_of = lru_cache(32)(Markup)
