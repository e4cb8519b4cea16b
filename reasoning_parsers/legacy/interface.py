"""vLLM's `ReasoningParser` interface, for parsers that were written by hand. New capabilities go on `Parser`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..engine.tokens.vocabulary import Vocabulary, compiled
from ..errors import NEEDS_TOKENIZER, InvalidRequestError, MissingTokenizerError


def is_fast(tokenizer: Any) -> bool:
    """Whether `tokenizer` is, or wraps, a `tokenizers.Tokenizer`. Legacy parsers also take any other."""
    return type(getattr(tokenizer, "backend_tokenizer", tokenizer)).__module__.partition(".")[0] == "tokenizers"


@dataclass(slots=True, kw_only=True)
class DeltaMessage:
    """What one step of `extract_reasoning_streaming` adds.

    Args:
        reasoning: More reasoning, or `None`.
        content: More content, or `None`.
    """

    reasoning: str | None = None
    content: str | None = None


class ReasoningParser:
    """The base of a hand-written parser. As in vLLM, a subclass may leave out the methods that its callers never use.

    Args:
        tokenizer: The model's tokenizer, kept as `model_tokenizer`. It may be `None` where no ids are read.
        *args: Ignored, and there for subclasses.
        **kwargs: Ignored, and there for subclasses. Servers pass `chat_template_kwargs`.
    """

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        self.model_tokenizer = compiled(tokenizer)

    @cached_property
    def vocab(self) -> dict[str, int]:
        """The tokenizer's ids, by token. Parsers of one tokenizer share it, so it must not be changed."""
        if self.model_tokenizer is None:
            raise MissingTokenizerError(f"{type(self).__name__} {NEEDS_TOKENIZER}")
        # A parser is made for each request, and get_vocab() can take a third of a second.
        cache: dict[Any, Any] = {}
        with contextlib.suppress(InvalidRequestError):
            cache = Vocabulary.of(self.model_tokenizer).formats if is_fast(self.model_tokenizer) else {}
        vocab: dict[str, int] = cache.get("vocab") or cache.setdefault("vocab", self.model_tokenizer.get_vocab())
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
