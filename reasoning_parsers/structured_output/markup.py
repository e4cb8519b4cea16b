"""A format's markup as one tokenizer can spell it. Requests share all of this: nothing here knows a constraint.

Markup is held as the bytes of its marked text (engine/tokens/marks.py), so an added token differs from its
spelling. Bytes let the gate ask which tokens go on with a marker, however it is cut: after `</th`, the `remainder` of
`</think>` is `ink>`, the tokens `i` and `ink` are `within` that, and a token `ink>The` is `beyond` it.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from functools import lru_cache
from itertools import accumulate

from ..engine.compile.machine import Options
from ..engine.compile.patterns import Marker, searching, spell
from ..engine.compile.reasoning import CallEffect, block_ends
from ..engine.tokens.marks import TokenFormat
from ..engine.tokens.reasoning_end import TAIL, FoundEnd, end_detector
from ..grammar.alternatives import as_written, markers
from ..grammar.expressions import Choice, Expr, written
from ..grammar.format import Block
from ..grammar.literals import first_literals, is_punctuation

Ids = tuple[int, ...]
NO_TEXT = b"\xff"  # UTF-8 never holds it, so it continues no markup
_MARK = b"\xfe"  # nor this, which begins an added token: byte tokens could spell a surrogate


def encode(text: str) -> bytes:
    """The bytes of marked `text`."""
    return re.sub(rb"\xed(?=[\xa0-\xbf])", _MARK, text.encode(errors="surrogatepass"))


def prefixes(data: bytes) -> list[bytes]:
    """Every beginning of `data`, from the empty one to the whole."""
    return [data[:length] for length in range(len(data) + 1)]


def remainder(markup: bytes, before: bytes) -> bytes:
    """What is left to write of `markup`, where `before` may end with its beginning."""
    return markup[max(len(prefix) for prefix in prefixes(markup) if before.endswith(prefix)) :]


class Markup:
    """An index of a vocabulary by bytes, and a `Thought` for each pair of reasoning markers.

    Args:
        tokens: The format as the tokenizer spells it.
        options: What the request changes about the format.
    """

    def __init__(self, tokens: TokenFormat, options: Options) -> None:
        self.tokens = tokens
        self.machine = tokens.machine(options, splits=True)
        vocabulary = tokens.vocabulary
        pieces = enumerate(map(vocabulary.bytes_of, range(vocabulary.size)))
        self._data = {token: data for token, data in pieces if token not in tokens.foreign and _MARK not in data}
        self._data |= {token: encode(text) for token, text in tokens.markers.items()}
        self._ids: dict[bytes, list[int]] = {}
        for token, data in self._data.items():
            if data:
                self._ids.setdefault(data, []).append(token)
        self._sorted = sorted(self._ids)
        format = self.machine.format
        self.thoughts = {block: Thought(self, block) for block in format.thoughts}
        literals = first_literals(format.calls) if format.calls and format.answers else ()
        self.call_openers = [encode(text) for text in literals if not is_punctuation(text)]

    def data(self, token: int) -> bytes:
        """The bytes of `token`, or `NO_TEXT` for one that can be no part of markup."""
        return self._data.get(token) or NO_TEXT

    def spell(self, data: bytes) -> Ids:
        """Tokens for `data`, the longest first. A byte that has none is -1, which no matcher takes."""
        ids: list[int] = []
        while data:
            piece = next((prefix for prefix in reversed(prefixes(data)) if prefix in self._ids), data)
            ids.append(self._ids.get(piece, [-1])[0])
            data = data[len(piece) :]
        return tuple(ids)

    def within(self, data: bytes) -> list[int]:
        """The tokens with which `data` can begin."""
        return [token for prefix in prefixes(data) for token in self._ids.get(prefix, ())]

    def beyond(self, data: bytes) -> list[int]:
        """The tokens that begin with `data`."""
        first, last = (bisect_left(self._sorted, bound) for bound in (data, data + NO_TEXT))
        return [token for piece in self._sorted[first:last] for token in self._ids[piece]]

    def holding(self, literals: set[str]) -> set[int]:
        """The tokens in which one of `literals` can begin."""
        marked = self.tokens.marked_tokens
        found = {token for token, text in marked.items() if any(literal.startswith(text) for literal in literals)}
        spelled = [literal for literal in literals if not literal.startswith(tuple(marked.values()))]
        for first in {encode(literal)[:1] for literal in spelled}:
            found.update(token for token, data in self._data.items() if first in data)
        return found


class Thought:
    """One pair of reasoning markers. `recent` is always the last tokens, from where an ending marker may have begun.

    Args:
        markup: The markup that it belongs to.
        block: The pair, in the marked format.
    """

    def __init__(self, markup: Markup, block: Block) -> None:
        self._markup = markup
        machine, format = markup.machine, markup.machine.format
        self._detector = end_detector(markup.tokens, machine.options, block)
        self.opener = encode(written(block.opener)).rstrip()
        closer = encode(written(as_written(block.closer, avoid=markers(format.end)))) if block.closer else b""
        self.closer = closer.strip()
        self.layout = closer[len(closer.rstrip()) :]  # what the family writes after the closer

        ends = block_ends(format, block)
        calls = [opener.expr for opener in machine.calls.openers()] if machine.calls else []
        ending = Choice((*ends.markers, *calls))
        self._find_begun = searching(spell(ending).live + r"(?<=\0)", first_literals(ending)).search
        self.endings = lru_cache(1024)(self._endings)

        self.banned = self._tokens_of(format.end)
        if ends.call is CallEffect.PAUSES or (ends.call is CallEffect.ENDS and machine.in_messages):
            # No token tells that such a call has begun, so reasoning must be closed first.
            self.banned |= markup.tokens.markers.keys() - self._tokens_of(ends.closer)
        # Where no marker has begun, any other token is plain reasoning.
        self.watched = frozenset(markup.holding(first_literals(ending)) | self.banned | self.endings(()).keys())

    def _tokens_of(self, expr: Expr | None) -> set[int]:
        """The added tokens that each spell the markup."""
        if expr is None:
            return set()
        marker = Marker(expr)
        return {token for token, text in self._markup.tokens.markers.items() if marker.match(text + "\0", 0)}

    def follow(self, recent: Ids, token: int) -> Ids:
        """What `recent` becomes after a `token` that does not end reasoning."""
        recent = (*recent, token)[-TAIL:]
        pieces = list(self._markup.tokens.pieces(recent))
        if found := self._find_begun("".join(pieces) + "\0"):
            return recent[bisect_left(list(accumulate(map(len, pieces))), found.start()) :]
        return recent[-3:] if self.splits_a_character(recent) else ()

    def splits_a_character(self, ids: Ids) -> bool:
        """Whether `ids` end inside a character."""
        return b"".join(map(self._markup.tokens.vocabulary.bytes_of, ids)).decode(errors="replace").endswith("\ufffd")

    def closing(self, recent: Ids) -> list[int]:
        """The tokens that bring the closer nearer after `recent`."""
        return self._markup.within(remainder(self.closer, b"".join(map(self._markup.data, recent))))

    def _endings(self, recent: Ids) -> dict[int, FoundEnd]:
        """Each token that would end reasoning now."""
        return {token: found for token in self._detector.triggers if (found := self._detector.find([token], recent))}


markup_of = lru_cache(32)(Markup)
