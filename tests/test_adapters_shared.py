"""The rules that the servers' adapters share. They need no host."""

import doctest
import json

import pytest

from reasoning_parsers import Delta, ToolCallDelta
from reasoning_parsers.adapters import shared

OPENS_F = ToolCallDelta(0, '{"a"', "id0", "f")
CLOSES_F = ToolCallDelta(0, ": 1}")
OPENS_G = ToolCallDelta(1, "{", "id1", "g")
CLOSES_G = ToolCallDelta(1, "}")


def test_the_example_of_the_module():
    assert doctest.testmod(shared) == (0, 2)


def test_an_open_call_comes_before_the_text_of_its_delta_and_a_new_call_after_it():
    delta = Delta("Hm.", "Next.", [OPENS_G, CLOSES_F, CLOSES_G])
    assert list(shared.in_written_order(delta)) == [
        Delta(tool_calls=[CLOSES_F]),
        Delta(reasoning="Hm."),
        Delta(content="Next."),
        Delta(tool_calls=[OPENS_G]),
        Delta(tool_calls=[CLOSES_G]),
    ]


def test_joined_deltas_have_one_entry_for_each_call():
    deltas = [Delta("a", "", [OPENS_F]), Delta("b", "c", [CLOSES_F, OPENS_G])]
    assert shared.joined(deltas) == Delta("ab", "c", [ToolCallDelta(0, '{"a": 1}', "id0", "f"), OPENS_G])


@pytest.mark.parametrize("arguments", ["", " ", "{", '{"a": 1', "[1]", "12"])
def test_the_arguments_of_an_incomplete_call_never_parse_whole_or_streamed(arguments):
    text = f'<tool_call>{{"name": "f", "arguments":{arguments}'
    parser = shared.parser_factory(None, "rp_hermes")()
    whole = shared.read_whole(parser, text)
    stream = shared.SegmentStream(parser)
    segments = [*stream.read(text), *stream.finish()]
    streamed = "".join(more for segment in segments for _, _, more in segment.calls)
    assert whole.calls == [(0, "f", streamed)]
    assert whole.incomplete == segments[-1].incomplete == [0]
    assert streamed.strip()
    with pytest.raises(json.JSONDecodeError):
        json.loads(streamed)


def test_problems_are_logged_under_the_documented_name(caplog):
    shared.stage_monitor.cache_clear()  # earlier tests have used up its lines
    shared.read_whole(shared.parser_factory("rp_qwen3", None)(), "<think>a")
    assert [(record.name, record.args[1]) for record in caplog.records] == [
        ("reasoning_parsers.adapters.stages", "unclosed_reasoning")
    ]


@pytest.mark.parametrize("after", ["", "\nDone.", '<tool_call>{"name": "g", "arguments": {}}</tool_call>'])
def test_an_incomplete_call_gets_its_suffix_before_anything_follows_it(after):
    parser, invalidator = shared.parser_factory(None, "rp_hermes")(), shared.CallInvalidator()
    output = '<tool_call>{"name": "f", "arguments": {"a": 1 2}}</tool_call>' + after
    deltas = [*map(invalidator.passing, parser.stream(output)), invalidator.close()]
    parts = [part for delta in deltas for part in shared.in_written_order(delta)]
    of_f = [part.tool_calls[0].arguments for part in parts if part.tool_calls and part.tool_calls[0].index == 0]
    assert of_f[-1].endswith("\n!") and all(part.tool_calls for part in parts[: len(of_f)])
    sent = [call.arguments for call in shared.joined(deltas).tool_calls]
    assert sent == [call.arguments for call in shared.calls_to_send(parser.message)]


def test_segments_end_an_incomplete_call_before_the_text_that_follows_it():
    stream = shared.SegmentStream(shared.parser_factory(None, "rp_hermes")())
    call, text = stream.read('<tool_call>{"name": "f", "arguments": {"a": 1 2}}</tool_call>Done.')
    assert call.calls[0][2].endswith("\n!") and (text.content, text.calls) == ("Done.", [])
    assert stream.finish() == [shared.Segment(incomplete=[0])]
