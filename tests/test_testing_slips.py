"""Slips come from the grammar, and the assertions on them catch a parser that breaks promise 26 or 27."""

import functools

import pytest
from hypothesis import given, settings
from otter import GRAMMAR

from reasoning_parsers import Grammar, InvalidRequestError, Message, Parser, Problem, ToolCall, testing
from reasoning_parsers.testing.slips import outcome, slips

TOOLS = [{"name": "f", "parameters": {"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}}}]
MEANT = ToolCall("a", "f", '{"n": 1}')
CALL = '<tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call>'


def slips_of(grammar, arguments):
    return list(slips(Parser(grammar, tools=TOOLS), Message(tool_calls=[ToolCall("a", "f", arguments)])))


def test_markers_of_any_look_slip_in_each_way():
    made = slips_of(Grammar('call = "@@call " NAME ARGS "@@done"'), "{}")
    assert {slip.text for slip in made} == {
        " f{}@@done",
        "@@call@@call f{}@@done",
        "@@cal f{}@@done",
        "@@call f{@@done",
        "@@call f{}}@@done",
        "@@call f{}",
        "@@call f{}@@done@@done",
        "@@call f{}@@don",
    }


def test_a_tag_slips_whole_and_the_text_of_a_string_never():
    made = slips_of("qwen3_coder", '{"s": "g(x[0], {})"}')
    tags = {"<tool_call>", "<function=f>", "<parameter=s>", "</parameter>", "</function>", "</tool_call>"}
    assert {slip.part for slip in made} == tags
    assert all("g(x[0], {})" in slip.text for slip in made)


@settings(max_examples=40)
@given(testing.slipped(Grammar(GRAMMAR)))
def test_a_users_grammar_keeps_the_promises(output):
    new_parser = functools.partial(Parser, Grammar(GRAMMAR), tools=output.tools)
    assert output.text != new_parser().render(Message(tool_calls=output.meant))
    testing.assert_calls_meant(new_parser, output.chunks, output.meant)


def test_a_parser_without_calls_has_no_slips():
    with pytest.raises(InvalidRequestError, match="reads none"):
        testing.slipped("hermes", tool_choice="none")


@pytest.mark.parametrize(
    ("calls", "problems", "expected"),
    [
        ([ToolCall("b", "f", '{"n":1.0}')], [], "recovered"),
        ([MEANT, ToolCall("b", "f", "{", False)], [], "recovered"),
        ([ToolCall("a", "f", '{"n": 1', False)], [Problem("malformed_call", "")], "flagged"),
        ([], [], "silent"),
        ([MEANT, MEANT], [], "wrong"),
        ([ToolCall("a", "g", '{"n": 1}')], [], "wrong"),
        ([ToolCall("a", "f", '{"n": true}')], [Problem("malformed_call", "")], "wrong"),
        ([ToolCall("a", "f", '{"n": 1')], [], "wrong"),
    ],
)
def test_outcomes(calls, problems, expected):
    assert outcome(Message(tool_calls=calls, problems=problems), [MEANT]) == expected


def altering(**changes):
    """Makes parsers whose streamed message has these fields replaced."""

    class Altered(Parser):
        @property
        def message(self):
            return super().message.model_copy(update=changes)

    return functools.partial(Altered, "hermes", tools=TOOLS)


def test_a_wrong_call_is_caught():
    testing.assert_calls_meant(altering(), [CALL], [MEANT])
    with pytest.raises(AssertionError, match="not one that the model meant"):
        testing.assert_calls_meant(altering(), [CALL.replace("1", "2")], [MEANT])


@pytest.mark.parametrize("content", ["", "<tool_call>f"])
def test_a_call_that_is_lost_in_silence_is_caught(content):
    with pytest.raises(AssertionError, match="no problem says so"):
        testing.assert_calls_meant(altering(tool_calls=[], content=content), [CALL], [MEANT])


def test_a_call_with_no_marker_left_may_pass_as_prose():
    testing.assert_calls_meant(altering(), ["f n=1"], [MEANT])


@pytest.mark.parametrize(
    ("output", "arguments"),
    [(CALL[:-14], '{"n": 1}'), (CALL[:-14], '{"n": 1}, "s'), (CALL, '{"n": 1')],
    ids=["in the message", "at its beginning", "in the deltas"],
)
def test_incomplete_arguments_that_parse_are_caught(output, arguments):
    testing.assert_only_complete_calls_parse(altering(), [output])
    with pytest.raises(AssertionError, match="an incomplete call's arguments parse"):
        testing.assert_only_complete_calls_parse(altering(tool_calls=[ToolCall("a", "f", arguments, False)]), [output])
