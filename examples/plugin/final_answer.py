"""A hand-written reasoning parser, for a model that thinks aloud until it writes `FINAL:`."""

from collections.abc import Sequence
from typing import Any

from reasoning_parsers import DeltaMessage, ReasoningParser, ReasoningParserManager

MARKER = "FINAL:"


def settled(text: str) -> tuple[str, str]:
    """The reasoning and the content so far, less an end that may yet become the marker."""
    reasoning, marker, content = text.partition(MARKER)
    held = 0 if marker else max(size for size in range(len(MARKER)) if text.endswith(MARKER[:size]))
    return reasoning[: len(reasoning) - held], content


@ReasoningParserManager.register_module("final_answer")
class FinalAnswerParser(ReasoningParser):
    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str | None]:
        reasoning, _, content = model_output.partition(MARKER)
        return reasoning or None, content or None

    def extract_reasoning_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
    ) -> DeltaMessage | None:
        before, now = settled(previous_text), settled(current_text)
        return DeltaMessage(reasoning=now[0][len(before[0]) :], content=now[1][len(before[1]) :])

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        text = self.model_tokenizer.decode(list(input_ids), skip_special_tokens=False)
        return MARKER in text.rpartition("<|im_start|>assistant")[2]  # earlier turns do not count
