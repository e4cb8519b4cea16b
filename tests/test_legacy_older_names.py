"""What plugins and tests that were written for vLLM read from a parser, beside today's methods."""

import pytest
from toy_tokenizers import byte_level

from reasoning_parsers import (
    BaseThinkingReasoningParser,
    DelegatingParser,
    DeltaMessage,
    ReasoningParser,
    ReasoningParserManager,
)

R1 = ReasoningParserManager.get_reasoning_parser("deepseek_r1")


class Older(ReasoningParser):
    def extract_reasoning_content(self, model_output, request):
        reasoning, _, content = model_output.partition("|")
        return reasoning, content

    def extract_reasoning_content_streaming(self, previous_text, current_text, delta_text, *_):
        if delta_text == "|":
            return None
        return DeltaMessage(content=delta_text) if "|" in previous_text else DeltaMessage(reasoning_content=delta_text)


class ShoutsByTheOlderName(R1):
    def extract_reasoning_content(self, model_output, request):
        return super().extract_reasoning_content(model_output.upper().replace("THINK", "think"), request)


class ShoutsByTodaysName(R1):
    def extract_reasoning(self, model_output, request):
        return super().extract_reasoning(model_output.upper().replace("THINK", "think"), request)


class Forwards(BaseThinkingReasoningParser):
    start_token, end_token = "<think>", "</think>"

    def extract_reasoning_content(self, model_output, request):
        return self.extract_reasoning(model_output, request)


def test_a_built_in_class_has_its_markers_and_their_ids():
    tokenizer = byte_level(["<think>", "</think>"])
    parser = R1(tokenizer)
    assert (parser.start_token, parser.end_token) == ("<think>", "</think>")
    assert [parser.start_token_id, parser.end_token_id] == list(map(tokenizer.token_to_id, ["<think>", "</think>"]))
    assert R1(byte_level()).end_token_id is None


def test_a_built_in_class_answers_to_the_older_names():
    parser = R1(None)
    assert parser.extract_reasoning_content("a</think>b", request=None) == ("a", "b")
    assert parser.extract_reasoning_content_streaming("", "a", "a", [], [], []).reasoning_content == "a"


def test_a_plugin_with_only_the_older_names_works_whole_and_streamed():
    message = DelegatingParser(Older).parse("a|b")
    assert (message.reasoning, message.content) == ("a", "b")
    parser = DelegatingParser(Older)
    assert not parser.parse_delta(None)
    assert parser.parse_delta("a").reasoning == "a"


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [(ShoutsByTheOlderName, ("A", "B")), (ShoutsByTodaysName, ("A", "B")), (Forwards, ("a", "b"))],
)
def test_both_names_reach_an_override(plugin, expected):
    parser = plugin(None)
    assert parser.extract_reasoning("a</think>b", None) == expected
    assert parser.extract_reasoning_content("a</think>b", None) == expected
