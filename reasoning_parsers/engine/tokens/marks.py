"""A format as one tokenizer spells it (rule 25).

Where a marker holds an added token, the token's first character is replaced by a lone surrogate, in the grammar and
in the text decoded from ids alike. Decoded text cannot hold one, so the same characters in ordinary tokens are text.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...grammar.expressions import Choice, Expr, Splice, Text, descend, transform, written
from ...grammar.expressions import Sequence as Items
from ...grammar.format import Format
from ..compile.machine import Machine, Options
from ..compile.patterns import PUNCTUATION_LENGTH, spell
from .vocabulary import Vocabulary

_FIRST_MARK = 0xD800
_MOST_FORMATS = 256  # kept for one tokenizer
Utf8Decoder = codecs.getincrementaldecoder("utf-8")


def _can_be_marker(token: str) -> bool:
    """Some tokenizers add words, punctuation and whitespace, which a model also spells in other ways."""
    return len(token) > PUNCTUATION_LENGTH and token == token.strip() and not token.isalnum() and token[0] not in '"\\'


def _literals(exprs: Iterable[Expr]) -> str:
    return "\0".join(node.text for expr in exprs for node in descend(expr) if isinstance(node, Text))


def _specialise(expr: Expr, tokens: list[str]) -> Expr:
    """A marker with a variable part, such as a checkpoint's suffix, becomes the tokens that spell it."""
    if not isinstance(expr, Splice):
        return expr
    pattern, parts, text = re.compile(spell(expr).whole), _literals([expr]), written(expr)
    before, _, after = text.partition(text.strip() or "\0")
    found = [Text(before + token + after) for token in tokens if token not in parts and pattern.fullmatch(token)]
    return Choice(tuple(found)) if found else expr


class TokenFormat:
    def __init__(self, vocabulary: Vocabulary, format: Format, match_tokens: bool) -> None:
        self.vocabulary = vocabulary
        candidates = {n: token for n, token in vocabulary.added.items() if _can_be_marker(token)}
        self.format = format.transformed(lambda expr: _specialise(expr, list(candidates.values())))
        literals = _literals(self.format.expressions()) + "\0" + format.notation.quote
        used = {n: token for n, token in candidates.items() if token in literals}
        firsts = sorted({token[0] for token in used.values()}) if match_tokens else []
        self._marks = {first: chr(_FIRST_MARK + n) for n, first in enumerate(firsts)}
        self._token = re.compile("|".join(map(re.escape, sorted(used.values(), key=len, reverse=True))) or "(?!)")
        self.markers = {n: self.mark(token) for n, token in used.items()}  # the added tokens of the format, by id
        self.foreign = vocabulary.special - used.keys()
        marked = self.format.transformed(lambda expr: Text(self.mark(expr.text)) if isinstance(expr, Text) else expr)
        # Some SentencePiece tokenizers put a space after each added token of a prompt.
        header = self.format.header and transform(self.format.header, self._in_parts)
        self.marked = replace(
            marked, header=header, notation=replace(format.notation, quote=self.mark(format.notation.quote))
        )
        ends = _literals(filter(None, [self.format.end]))
        self.end_ids = frozenset(n for n, token in used.items() if token in ends)
        inner = _literals(replace(self.format, header=None, end=None).expressions()) + "\0" + format.notation.quote
        self.needs_special_tokens = any(n in vocabulary.special and token in inner for n, token in used.items())
        self.gates: dict[Options, object] = {}  # a cache for gate.py
        self._machines: dict[tuple[Options, bool], Machine] = {}

    @classmethod
    def of(cls, vocabulary: Vocabulary, format: Format, match_tokens: bool) -> TokenFormat:
        formats = vocabulary.formats
        found = formats.get((format, match_tokens))
        if not isinstance(found, cls):
            if len(formats) >= _MOST_FORMATS:
                formats.clear()
            found = formats[format, match_tokens] = cls(vocabulary, format, match_tokens)
        return found

    def machine(self, options: Options, splits: bool = False) -> Machine:
        """With `splits`, reasoning is told from content even where the grammar leaves it in there."""
        key = (options, splits and self.marked.unsplit)
        if key not in self._machines:
            format = replace(self.marked, unsplit=False) if splits else self.marked
            self._machines[key] = Machine(format, options, self.unmark if self._marks else None)
        return self._machines[key]

    def _in_parts(self, expr: Expr) -> Expr:
        if not isinstance(expr, Text):
            return expr
        parts = self._token.sub(lambda found: found[0] + "\0", expr.text).split("\0")
        return Items(tuple(Text(self.mark(part)) for part in parts))

    def mark(self, text: str) -> str:
        """For text with no ids, in which every spelling of a token counts as that token."""
        return self._token.sub(lambda found: self._marks.get(found[0][0], found[0][0]) + found[0][1:], text)

    def unmark(self, text: str) -> str:
        if not text.isascii():
            for first, mark in self._marks.items():
                text = text.replace(mark, first)
        return text

    def pieces(self, token_ids: Iterable[int]) -> Iterator[str]:
        """Each token's marked text. A character that is split over tokens comes with the last of them."""
        decoder, vocabulary, whole = Utf8Decoder("replace"), self.vocabulary, True
        for token_id in token_ids:
            piece = self.markers.get(token_id) or vocabulary.texts.get(token_id) or vocabulary.text_of(token_id)
            if piece and whole:
                yield piece
                continue
            if token_id in self.markers:
                yield decoder.decode(b"", True) + self.markers[token_id]
            else:
                yield decoder.decode(vocabulary.bytes_of(token_id))
            whole = not decoder.getstate()[0]

    def suffixes(self, token_ids: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
        """Ever longer ends of a history, each with where it begins: the turn is nearly always in the first."""
        size = 64
        while True:
            start = max(0, len(token_ids) - size)
            yield start, list(self.pieces(as_ints(token_ids[start:])))
            if not start:
                return
            size *= 8


def as_ints(token_ids: Iterable[int] | None) -> list[int]:
    return [] if token_ids is None else list(map(int, token_ids))
