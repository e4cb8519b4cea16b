"""An output that is given as token ids alone: its text, and the way back from characters to tokens.

Each token is decoded to a piece of marked text, so the lengths of the pieces say where each token stands:

    tokens        <think>   Hm          .\\n         </think>   Hi        <|im_end|>   <pad>
    characters    markup    reasoning   both        markup     content   markup       (not read)
    token spans   markup    reasoning   reasoning   markup     content   markup       markup
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any

from ...message import Message, Span
from ...spans import Claim, tile
from .marks import TokenFormat
from .vocabulary import compiled

_LONGEST_CHARACTER = 4  # in bytes, and so in tokens


class DecodedOutput:
    """The ids of one output, split into the turn and the padding after it.

    Args:
        tokens: The format as the tokenizer spells it.
        tokenizer: The model's tokenizer.
        token_ids: The output.
        knows_markers: Whether the format has all the markers. A hand-written parser has others, which may be any
            special token, and it does not know the end token.

    Attributes:
        turn_ids: The ids without the padding.
        text: Their marked text.
    """

    def __init__(
        self, tokens: TokenFormat, tokenizer: Any, token_ids: list[int], *, knows_markers: bool = True
    ) -> None:
        self._vocabulary = tokens.vocabulary
        self._count = len(token_ids)
        length = _closing_run(tokens, token_ids)
        stop = next((index for index in range(length, self._count) if token_ids[index] in tokens.stop_ids), None)
        if stop is not None and not knows_markers:
            length = stop
        elif stop is not None and token_ids[stop] in tokens.markers:
            length = stop + 1  # the stream reads it, since it may also close a call or reasoning
        self.turn_ids = token_ids[:length]
        self._has_stop = stop is not None
        self._padding = sum(map(len, tokens.pieces(token_ids[length:])))  # in characters

        pieces = list(tokens.pieces(self.turn_ids, final=True))
        if len(pieces) > length:  # the output stops inside a character
            pieces[-2:] = ["".join(pieces[-2:])]
        if pieces and pieces[0].startswith(" "):
            pieces[0] = _as_first_piece(pieces[0], compiled(tokenizer).decode(token_ids[:1]))
        self.text = "".join(pieces)
        self._ends = list(accumulate(map(len, pieces)))

    def completed(self, message: Message) -> Message:
        """The `message` of `text`, with the padding as markup, and with its spans counted in tokens as well."""
        claims = [Claim(span.start, span.end, span.kind, span.call) for span in message.spans if span.kind != "markup"]
        changes = {
            "spans": tile(claims, len(self.text) + self._padding),
            "token_spans": self._token_spans(claims),
            "ended": message.ended or self._has_stop,
        }
        return message.model_copy(update=changes)

    def _token_spans(self, claims: list[Claim]) -> list[Span]:
        """A token that straddles two spans goes to a call before a field, and to a field before markup."""
        in_tokens: list[Claim] = []
        for start, end, kind, call in claims:
            first = self._first_token(start)
            if kind == "tool_call":
                _give_way(in_tokens, first)
            in_tokens.append(Claim(first, bisect_left(self._ends, end) + 1, kind, call))
        return tile(in_tokens, self._count)

    def _first_token(self, position: int) -> int:
        """The token in which the character at `position` begins. Its piece comes with the token in which it ends."""
        last = first = bisect_right(self._ends, position)
        if last and self._ends[last - 1] == position:
            while first > max(0, last - _LONGEST_CHARACTER + 1) and self._continues_character(first):
                first -= 1
        return first

    def _continues_character(self, index: int) -> bool:
        return b"\x80" <= self._vocabulary.bytes_of(self.turn_ids[index])[:1] <= b"\xbf"


def _give_way(claims: list[Claim], token: int) -> None:
    """Ends the fields at the end of `claims` before `token`, with which a call begins."""
    for index in reversed(range(len(claims))):
        if claims[index].kind == "tool_call" or claims[index].end <= token:
            return
        claims[index] = claims[index]._replace(end=token)


def _as_first_piece(piece: str, decoded: str) -> str:
    """SentencePiece drops the space with which a text begins."""
    return decoded if decoded != piece and piece.endswith(decoded) else piece


def _closing_run(tokens: TokenFormat, token_ids: list[int]) -> int:
    """Where the run of end tokens and padding begins that closes the ids. Whitespace may stand in it."""
    stops, foreign = tokens.stop_ids, tokens.foreign
    end = len(token_ids)
    # Zero pads a tensor by default, although it is an ordinary token of most vocabularies.
    while end and token_ids[end - 1] == 0:
        end -= 1
    if not (end and token_ids[end - 1] in stops):
        end = len(token_ids)
    for index in reversed(range(end)):
        token_id = token_ids[index]
        if token_id in stops or token_id in foreign:
            end = index
        elif tokens.vocabulary.bytes_of(token_id).strip():
            break
    return end
