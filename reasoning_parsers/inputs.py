"""Checks the text and the token ids that a caller gives a parser, so that a mix-up gets an error which names it."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence, Sized
from typing import Any

from .errors import InvalidRequestError

Piece = str | tuple[str | None, Sequence[int]] | None  # of a stream: its text, with or without its ids


def check_text(text: object) -> None:
    """Raises a `TypeError` unless `text` is a string."""
    if isinstance(text, str):
        return
    if isinstance(text, bytes | bytearray):
        hint = "decode it first"
    else:
        hint = "give one output at a time, and token ids alone to parse_ids()"
    raise TypeError(f"the text must be a str, not {type(text).__name__}: {hint}")


def read_piece(piece: Any) -> tuple[str, Sequence[int]]:
    """The text and the ids of one `piece` of a stream."""
    match piece:
        case str() | None:
            return piece or "", ()
        case (str() | None as text, Sized() | None as token_ids) if not isinstance(token_ids, str):
            return text or "", () if token_ids is None else read_ids(token_ids)
    raise TypeError(
        f"a piece of a stream must be text or a pair of text and a list of ids, not {piece!r:.60}. "
        "For token ids alone, use parse_ids()"
    )


def read_ids(token_ids: Any) -> list[int]:
    """One output's `token_ids` as a list, from a list, an array or a tensor."""
    if isinstance(token_ids, str | bytes):
        raise _bad_ids("text. For that, use parse()")
    if isinstance(token_ids, Mapping):
        raise _bad_ids("a mapping. Pass its 'input_ids'")
    values = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
    try:
        return list(map(operator.index, values))
    except TypeError:
        raise _bad_ids(_describe(values)) from None


def _describe(values: Any) -> str:
    if not isinstance(values, Sequence):
        return f"one {type(values).__name__}"
    if hasattr(values[0], "__len__") and not isinstance(values[0], str):
        return "a batch. Pass one row at a time"
    kinds = sorted({type(value).__name__ for value in values} - {"int"})
    return f"a sequence that holds {' and '.join(kinds)}"


def _bad_ids(given: str) -> InvalidRequestError:
    return InvalidRequestError(f"token ids must be the integers of one output, but this is {given}.", "token_ids")
