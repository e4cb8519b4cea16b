"""The strategies reach what they claim to, and each assertion catches a parser that breaks its promise."""

import subprocess
import sys

import pytest
from hypothesis import Phase, find, given, settings
from toy_tokenizers import byte_level

from reasoning_parsers import DelegatingParser, Delta, DeltaMessage, Grammar, Parser, ReasoningParser, Span, testing

CALL = '<tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call>'


class Forgetful(ReasoningParser):
    """Withholds what may become the closer, and has no way to hand it over at the end."""

    def extract_reasoning(self, model_output, request):
        reasoning, _, content = model_output.partition("</think>")
        return reasoning or None, content or None

    def certain(self, text):
        reasoning, closer, content = text.partition("</think>")
        begun = 0 if closer else max(n for n in range(8) if text.endswith("</think>"[:n]))
        return reasoning[: len(reasoning) - begun], content

    def extract_reasoning_streaming(self, previous_text, current_text, delta_text, *token_ids):
        self.text = current_text
        before, now = self.certain(previous_text), self.certain(current_text)
        return DeltaMessage(reasoning=now[0][len(before[0]) :], content=now[1][len(before[1]) :])


class Mended(Forgetful):
    text = ""

    def finish_streaming(self):
        return DeltaMessage(reasoning=self.text.partition("</think>")[0][len(self.certain(self.text)[0]) :])


class Late(Mended):
    def certain(self, text):
        return super().certain(text) if "</think>" in text else (text.partition("<")[0], "")


def test_three_lines_find_a_lost_angle_bracket():
    @given(testing.truncated("holo2"))
    def test_my_parser(output):
        testing.assert_promises(lambda: Forgetful(None), output.chunks)

    with pytest.raises(AssertionError, match=r"the stream differs from the whole(?s:.*)whole: .*<"):
        test_my_parser()


@given(testing.damaged("holo2"))
def test_a_sound_legacy_parser_passes(output):
    testing.assert_promises(lambda: Mended(None), output.chunks)


def test_a_legacy_parser_with_a_tokenizer_gets_whole_tokens_and_their_ids():
    class ByIds(Forgetful):
        def extract_reasoning_streaming(self, previous_text, current_text, delta_text, previous_ids, ids, delta_ids):
            closer = self.vocab["</think>"]
            if closer in previous_ids:
                return DeltaMessage(content=delta_text)
            return None if closer in delta_ids else DeltaMessage(reasoning=delta_text)

    tokenizer = byte_level(("</think>",))
    testing.assert_promises(lambda: ByIds(tokenizer), ["a</th", "ink>b"])


@settings(max_examples=20)
@given(testing.truncated("holo2"))
def test_a_legacy_parser_in_a_delegating_parser_passes(output):
    testing.assert_promises(lambda: DelegatingParser(Mended, "hermes"), output.chunks)


def test_text_that_is_withheld_too_long_is_caught():
    testing.assert_streamed_equals_whole(lambda: Late(None), ["a < b"])
    with pytest.raises(AssertionError, match="can no longer be markup"):
        testing.assert_promises(lambda: Late(None), ["a < b"])


def tampered(change):
    """A parser that is wrong in the same way whole and streamed."""

    class Tampered(Parser):
        def parse(self, text):
            message = super().parse(text)
            change(message)
            return message

        @property
        def message(self):
            message = super().message
            change(message)
            return message

    return lambda: Tampered("qwen3")


@pytest.mark.parametrize(
    ("change", "promise"),
    [
        (lambda message: message.spans.pop(), "do not tile"),
        (lambda message: message.spans.__setitem__(0, Span(0, 2, "markup")), "do not spell"),
        (lambda message: setattr(message.tool_calls[0], "arguments", "{}"), "differ from parser.message"),
    ],
)
def test_a_wrong_message_is_caught(change, promise):
    with pytest.raises(AssertionError, match=promise):
        testing.assert_promises(tampered(change), ["Hi" + CALL])


def test_a_cut_off_call_that_claims_to_be_complete_is_caught():
    new_parser = tampered(lambda message: setattr(message.tool_calls[0], "complete", True))
    with pytest.raises(AssertionError, match="no JSON object"):
        testing.assert_promises(new_parser, [CALL.partition("1")[0]])


def test_a_call_that_is_announced_twice_is_caught():
    class Repeats(Parser):
        def parse_delta(self, text):
            return Delta(tool_calls=tuple(super().parse_delta(text).tool_calls) * 2)

    with pytest.raises(AssertionError, match="first delta alone"):
        testing.assert_streamed_equals_whole(lambda: Repeats("hermes"), [CALL])


def test_a_round_trip_that_changes_the_message_is_caught():
    testing.assert_round_trip(Parser("qwen3"), {"content": "C"})
    with pytest.raises(AssertionError, match="another message"):
        testing.assert_round_trip(tampered(lambda message: setattr(message, "content", "D"))(), {"content": "C"})


OWN = Grammar('thought = "[[" REASONING "]]."\ncall = "@call " NAME "(" ARGS ")@end"')


@settings(max_examples=30)
@given(testing.messages(OWN))
def test_messages_of_a_users_own_grammar_round_trip(drawn):
    message, tools = drawn
    testing.assert_round_trip(Parser(OWN, tools=tools), message)


@pytest.mark.parametrize("grammar", ["qwen3", "minimax_m3", "pythonic"])
def test_most_outputs_have_calls(grammar):
    counts = []
    settings(max_examples=40)(given(testing.outputs(grammar))(lambda o: counts.append(len(o.message.tool_calls))))()
    assert sum(map(bool, counts)) > len(counts) / 2
    assert max(counts) > 1


def problems(output):
    return {problem.code for problem in Parser("qwen3").parse(output.text).problems}


@pytest.mark.parametrize(
    ("strategy", "reached"),
    [
        (testing.outputs, lambda output: any("</tool_call>" in call.arguments for call in output.message.tool_calls)),
        (testing.outputs, lambda output: "</th" in output.message.reasoning),
        (testing.truncated, lambda output: "truncated_call" in problems(output)),
        (testing.damaged, lambda output: "invalid_arguments" in problems(output)),
    ],
)
@pytest.mark.slow
def test_strategies_reach_the_awkward_cases(strategy, reached):
    assert reached(find(strategy("qwen3"), reached, settings=settings(max_examples=2000, phases=[Phase.generate])))


@given(testing.chunkings("a <think> b"))
def test_chunks_join_to_their_text(chunks):
    assert "".join(chunks) == "a <think> b"


def test_without_hypothesis_the_error_has_the_install_command():
    code = "import sys; sys.modules['hypothesis'] = None; import reasoning_parsers.testing"
    assert (
        'pip install ".[test]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
