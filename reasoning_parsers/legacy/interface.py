"""vLLM's `ReasoningParser` interface, for parsers that were written by hand. New capabilities go on `Parser`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..engine.tokens.vocabulary import Vocabulary, compiled
from ..errors import NEEDS_TOKENIZER, InvalidRequestError, MissingTokenizerError

# Methods by their names in today's vLLM, and in its earlier releases.
_OLDER_NAMES = {
    "extract_reasoning": "extract_reasoning_content",
    "extract_reasoning_streaming": "extract_reasoning_content_streaming",
}


def is_fast(tokenizer: Any) -> bool:
    """Whether `tokenizer` is, or wraps, a `tokenizers.Tokenizer`. Legacy parsers also take any other."""
    return type(getattr(tokenizer, "backend_tokenizer", tokenizer)).__module__.partition(".")[0] == "tokenizers"


@dataclass(slots=True, kw_only=True, init=False)
class DeltaMessage:
    """What one step of `extract_reasoning_streaming` adds.

    Args:
        reasoning: More reasoning, or `None`.
        content: More content, or `None`.
        reasoning_content: The older name of `reasoning`.
    """

    reasoning: str | None = None
    content: str | None = None

    def __init__(
        self, *, reasoning: str | None = None, content: str | None = None, reasoning_content: str | None = None
    ) -> None:
        self.reasoning = reasoning_content if reasoning is None else reasoning
        self.content = content

    @property
    def reasoning_content(self) -> str | None:
        """The older name of `reasoning`."""
        return self.reasoning

    @reasoning_content.setter
    def reasoning_content(self, reasoning: str | None) -> None:
        self.reasoning = reasoning


class ReasoningParser:
    """The base of a hand-written parser. As in vLLM, a subclass may leave out the methods that its callers never use.

    `extract_reasoning` and `extract_reasoning_streaming` can also be defined and called by their older names,
    `extract_reasoning_content` and `extract_reasoning_content_streaming`.

    Args:
        tokenizer: The model's tokenizer, kept as `model_tokenizer`. It may be `None` where no ids are read.
        *args: Ignored, and there for subclasses.
        **kwargs: Ignored, and there for subclasses. Servers pass `chat_template_kwargs`.
    """

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        self.model_tokenizer = compiled(tokenizer)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, older_name in _OLDER_NAMES.items():
            _alias(cls, name, older_name)
            _alias(cls, older_name, name)

    @cached_property
    def vocab(self) -> dict[str, int]:
        """The tokenizer's ids, by token. Parsers of one tokenizer share it, so it must not be changed."""
        if self.model_tokenizer is None:
            raise MissingTokenizerError(f"{type(self).__name__} {NEEDS_TOKENIZER}")
        # A parser is made for each request, and get_vocab() can take a third of a second.
        if is_fast(self.model_tokenizer):
            with contextlib.suppress(InvalidRequestError):
                vocabulary = Vocabulary.of(self.model_tokenizer)
                vocabulary.ids_by_piece = vocabulary.ids_by_piece or self.model_tokenizer.get_vocab()
                return vocabulary.ids_by_piece
        vocab: dict[str, int] = self.model_tokenizer.get_vocab()
        return vocab

    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str | None]:
        """The reasoning and the content of `model_output`, a whole output. `request` is the server's, or `None`."""
        raise NotImplementedError(f"{type(self).__name__} has no extract_reasoning")

    def extract_reasoning_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
    ) -> DeltaMessage | None:
        """What `delta_text` adds, or `None`.

        Args:
            previous_text: The output before this step.
            current_text: `previous_text` followed by `delta_text`.
            delta_text: The new text.
            previous_token_ids: The ids of `previous_text`.
            current_token_ids: `previous_token_ids` followed by `delta_token_ids`.
            delta_token_ids: The ids of `delta_text`.
        """
        raise NotImplementedError(f"{type(self).__name__} has no extract_reasoning_streaming")

    extract_reasoning_content = extract_reasoning
    extract_reasoning_content_streaming = extract_reasoning_streaming

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """Whether reasoning is over at the end of `input_ids`."""
        raise NotImplementedError(f"{type(self).__name__} has no is_reasoning_end")

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        """Whether `delta_ids`, which `input_ids` ends with, end reasoning."""
        return self.is_reasoning_end(input_ids)

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        """Those of `input_ids` that follow reasoning."""
        raise NotImplementedError(f"{type(self).__name__} has no extract_content_ids")

    def adjust_request(self, request: Any) -> Any:
        """Changes `request`, before generation, as this parser needs it, and returns it."""
        return request


def _alias(cls: type, name: str, other_name: str) -> None:
    """Gives a method that `cls` defines under only one of its two names the other as well."""
    method = vars(cls).get(name)
    if not inspect.isfunction(method) or other_name in vars(cls):
        return
    if other_name not in inspect.unwrap(method).__code__.co_names:  # else it forwards there, and would call itself
        setattr(cls, other_name, method)
