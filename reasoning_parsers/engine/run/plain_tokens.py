"""The tokens that a field takes whole: those with no character at which markup can begin, and no space at their end.

Most tokens of reasoning and content are such. Which they are depends only on the tokenizer and on those characters, so
all the states and grammars that have the same ones share a cache.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ..budget import LEARNED, Cache
from .fields import split_certain

TokenText = Callable[[int], str]

_LONGEST = 80
_ENTRY_BYTES = 160  # a place in the dict, an id and a string, without its characters
_CACHE_BYTES = 2000
_NOT_PLAIN = object()


class PlainTokens(Cache[Any, object]):
    """Gives the text of a plain token, and for any other something that equals no text.

    With `token_text`, a token is its id, so one look-up also shows that a delta's text is its token's own. Without, it
    is its text. `first_character` matches where markup may begin.
    """

    __slots__ = ("_find_first_character", "_token_text")

    def __init__(self, first_character: re.Pattern[str], token_text: TokenText | None) -> None:
        super().__init__(LEARNED)
        self._find_first_character = first_character.search
        self._token_text = token_text

    def __missing__(self, token: Any) -> object:
        if self._token_text is None:
            text = token
        elif type(token) is int:
            text = self._token_text(token)
        else:  # such as the item of a tensor, which does not hash as its number
            return _NOT_PLAIN
        if not isinstance(text, str) or len(text) > _LONGEST:
            return _NOT_PLAIN
        is_plain = text and not split_certain(text)[1] and not self._find_first_character(text)
        return self.store(token, text if is_plain else _NOT_PLAIN, _ENTRY_BYTES + 4 * len(text))


class PlainTokenCaches(Cache[re.Pattern[str], PlainTokens]):
    """Those of one tokenizer, or of text without ids, each by its `first_character`."""

    def __init__(self, token_text: TokenText | None) -> None:
        super().__init__(LEARNED)
        self._token_text = token_text

    def __missing__(self, first_character: re.Pattern[str]) -> PlainTokens:
        return self.store(first_character, PlainTokens(first_character, self._token_text), _CACHE_BYTES)


WITHOUT_IDS = PlainTokenCaches(None)
