"""What is kept of an engine's pieces: the turn's text and tokens, and the counts of one generation."""

from __future__ import annotations

from array import array
from collections.abc import Iterable

from .engine import Engine, EnginePiece, Prompt


class Written:
    """What a turn holds so far, whether the model generated it or we wrote it.

    Attributes:
        ids: Its tokens, where the engine gives them.
    """

    def __init__(self) -> None:
        self.ids = array("i")
        self._texts: list[str] = []
        self._id_counts = array("i")  # after each piece

    def add(self, piece: EnginePiece) -> None:
        """Appends a `piece`."""
        self._texts.append(piece.text)
        self.ids.extend(piece.ids)
        self._id_counts.append(len(self.ids))

    def text(self) -> str:
        """All of the text."""
        return "".join(self._texts)

    def after(self, prompt: Prompt) -> Prompt:
        """The `prompt` with this after it, in the prompt's form."""
        return prompt + self.text() if isinstance(prompt, str) else [*prompt, *self.ids]

    def cut(self, end: int, engine: Engine) -> list[EnginePiece]:
        """The text before `end`. It keeps the model's own tokens as far as they fit, and `engine` gives the rest."""
        length = kept_length = kept_ids = 0
        for text, id_count in zip(self._texts, self._id_counts, strict=True):
            length += len(text)
            if text and length <= end:  # a piece with no text is part of the next character
                kept_length, kept_ids = length, id_count
        text = self.text()
        return [EnginePiece(text[:kept_length], self.ids[:kept_ids].tolist()), engine.piece(text[kept_length:end])]


class GenerationTally:
    """What the pieces of one generation have said of it.

    Attributes:
        finish_reason: Why it ended, or None while it has not.
        prompt_tokens: The length of its prompt, if the engine has told.
        stopped_at: What ended it, if the engine has left that out of the text and told.
    """

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.prompt_tokens: int | None = None
        self.stopped_at = ""
        self._generated = 0
        self._uncounted: list[str] = []

    def add(self, pieces: Iterable[EnginePiece]) -> None:
        """Counts more `pieces`."""
        for piece in pieces:
            if piece.finish_reason:
                self.finish_reason, self.stopped_at = piece.finish_reason, piece.stopped_at
            self.prompt_tokens = piece.prompt_tokens or self.prompt_tokens
            if piece.generated is not None:
                self._generated = piece.generated
                self._uncounted.clear()
            elif piece.ids:
                self._generated += len(piece.ids)
            else:
                self._uncounted.append(piece.text)

    def tokens(self, engine: Engine) -> int:
        """How many tokens were generated. What the upstream has not counted, the tokenizer of `engine` does."""
        text = "".join(self._uncounted)
        return self._generated + (len(engine.encode(text)) if text else 0)
