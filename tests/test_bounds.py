"""What happens at and past each limit on model output. The checks that need a clock are in benchmarks/floods.py."""

import cProfile
import gc
import json
import re
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_parser import read

from reasoning_parsers import Grammar, Parser, limits
from reasoning_parsers.engine.compile.patterns import run_of
from reasoning_parsers.grammar.expressions import Choice, Sequence, Text

NS = "]<]minimax[>["
# How each notation writes a call of f whose argument v is the given text.
CALLS = {
    "hermes": '<tool_call>{"name": "f", "arguments": {"v": %s}}</tool_call>',
    "pythonic": "[f(v=%s)]",
    "gemma4": "<|tool_call>call:f{v:%s}<tool_call|>",
    "qwen3_coder": "<tool_call><function=f><parameter=v>%s</parameter></function></tool_call>",
}
every_notation = pytest.mark.parametrize("name", CALLS)


def strict(arguments):
    return json.loads(arguments, parse_int=str, parse_float=str, parse_constant=pytest.fail)


def nested(depth):
    return "[" * depth + "]" * depth


@every_notation
def test_nesting_within_the_limit_is_read(name):
    value = nested(limits.NESTING - 1)
    assert read(name, CALLS[name] % value)[2:] == ([("f", f'{{"v": {value}}}', True)], [])


@pytest.mark.parametrize("depth", [limits.NESTING + 1, 3000])
@pytest.mark.parametrize("name", ["hermes", "pythonic", "gemma4"])
def test_deeper_nesting_is_an_incomplete_call_that_loses_nothing(name, depth):
    _, content, [(_, arguments, complete)], problems = read(name, CALLS[name] % nested(depth))
    assert (content, complete, problems) == ("", False, ["invalid_arguments"])
    assert nested(depth) in arguments


@pytest.mark.parametrize("depth", [limits.NESTING + 1, 3000])
def test_a_tagged_value_that_nests_too_deep_is_a_string_with_a_problem(depth):
    _, _, [(_, arguments, complete)], problems = read("qwen3_coder", CALLS["qwen3_coder"] % nested(depth))
    assert (json.loads(arguments), complete, problems) == ({"v": nested(depth)}, True, ["malformed_call"])


def test_elements_that_nest_too_deep_are_an_incomplete_call():
    text = f'{NS}<tool_call>{NS}<invoke name="f">' + f"{NS}<a>" * 300 + "x" + f"{NS}</a>" * 300 + f"{NS}</invoke>"
    _, _, [(_, arguments, complete)], problems = read("minimax_m3", text)
    assert ("x" in arguments, complete, problems) == (True, False, ["invalid_arguments"])


@pytest.mark.parametrize("name", ["hermes", "gemma4", "qwen3_coder"])
def test_a_name_past_the_limit_is_text_with_a_problem(name):
    def named(length):
        return CALLS[name].replace('"f"', '"%s"').replace(":f{", ":%s{").replace("=f>", "=%s>") % ("n" * length, 1)

    assert read(name, named(limits.WORD_LENGTH))[2] == [("n" * limits.WORD_LENGTH, '{"v": 1}', True)]
    _, content, calls, problems = read(name, named(limits.WORD_LENGTH + 1))
    assert ("n" * (limits.WORD_LENGTH + 1) in content, calls, problems[0]) == (True, [], "malformed_call")


def test_a_key_past_the_limit_is_an_incomplete_call():
    key = "k" * (limits.WORD_LENGTH + 1)
    _, _, [(_, arguments, complete)], problems = read(
        "qwen3_coder", (CALLS["qwen3_coder"] % 1).replace("=v>", f"={key}>")
    )
    assert (key in arguments, complete, problems) == (True, False, ["invalid_arguments"])


@every_notation
@pytest.mark.parametrize("number", ["7" * 5000, "1e999", "-0.0"])
def test_numbers_keep_their_spelling(name, number):
    [(_, arguments, complete)] = read(name, CALLS[name] % number)[2]
    assert (strict(arguments), complete) == ({"v": number}, True)


@every_notation
@pytest.mark.parametrize("value", ["NaN", "-Infinity", '"\ud800\0"', '{"a": 1, "a": 2}', "\0", "\udfff", "٣"])
def test_odd_values_never_make_invalid_json_of_a_complete_call(name, value):
    read(name, CALLS[name] % value)
    message = Parser(name).parse("\0\ud800" * (name != "pythonic") + CALLS[name] % value)
    [call] = message.tool_calls
    assert isinstance(strict(call.arguments), dict) if call.complete else message.problems
    assert json.loads(json.dumps(message.to_openai()))["tool_calls"][0]["function"]["arguments"] == call.arguments


def deep_schema(depth):
    schema = {"type": "integer"}
    for _ in range(depth):
        schema = {"anyOf": [schema, schema]}
    return schema


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/properties/v"},
        {"anyOf": [{"$ref": "#/properties/v"}, {"type": "integer"}]},
        {"$ref": "#/nowhere/0"},
        {"type": {"not": "a name"}, "enum": 3, "allOf": None},
        deep_schema(5000),
    ],
    ids=["cycle", "cycle in a union", "dangling", "broken", "deep"],
)
def test_any_schema_types_a_value_without_raising(schema):
    tools = [{"name": "f", "parameters": {"properties": {"v": schema}}}]
    assert read("qwen3_coder", CALLS["qwen3_coder"] % 1, tools=tools)[2:] == ([("f", '{"v": 1}', True)], [])


@pytest.mark.sweep
def test_threads_that_compile_and_run_at_once_get_the_serial_results():
    texts = {name: "<think>a</think>b\n" * (name != "pythonic") + CALLS[name] % "[1, 2]" for name in CALLS}
    want = {name: read(name, text) for name, text in texts.items()}
    start = threading.Barrier(8)

    def run(_):
        start.wait()
        # The comment makes it a new grammar, whose states no thread has built yet.
        grammars = {(name, n): Grammar(f"use {name}\n# {n}") for n in range(3) for name in texts}
        return [read(grammar, texts[name]) == want[name] for (name, _), grammar in grammars.items()]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(run, range(8))) == [[True] * 12] * 8
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.sweep
def test_requests_with_ever_new_tools_and_kwargs_leave_nothing_behind():
    def serve(numbers):
        for n in numbers:
            tools = [{"name": f"f{n}", "parameters": {"properties": {f"v{n}": {"type": "integer"}}}}]
            parser = Parser("qwen3_5", tools=tools, chat_template_kwargs={f"k{n}": n}, prompt=f"p{n}")
            assert parser.parse(f"<tool_call><function=f{n}><parameter=v{n}>1</parameter></function>").tool_calls
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    serve(range(-1100, 10))  # Python 3.10 gives a function a cache at its 1,024th call
    tracemalloc.start()
    try:
        before = serve(range(10, 100))
        assert serve(range(100, 2100)) - before < 10_000
    finally:
        tracemalloc.stop()


def test_a_message_with_lone_surrogates_can_be_dumped():
    message = Parser("qwen3").parse('<think>\ud800</think>a\udfff<tool_call>{"name": "f\ud800", "arguments": {"\ud800')
    dumped = json.loads(message.model_dump_json())
    assert (dumped["reasoning"], dumped["content"][:2]) == ("\ufffd", "a\ufffd")
    assert message.model_dump()["reasoning"] == "\ud800"


def test_a_short_call_that_has_ended_keeps_under_a_kilobyte():
    def feed(parser, count):
        for _ in range(count):
            parser.parse_delta("f(v=1), ")
        return tracemalloc.get_traced_memory()[0]

    parser = Parser("pythonic")
    parser.parse_delta("[")
    tracemalloc.start()
    try:
        before = feed(parser, 10)
        assert (feed(parser, 1000) - before) / 1000 < 1000
    finally:
        tracemalloc.stop()


TAGS = "<tool_call><function=f><parameter=v>"
CALL = CALLS["qwen3_coder"] % 1


@pytest.mark.parametrize(
    ("first", "unit", "last"),
    [
        ("x", CALL + " no ", "</think>x"),
        ("x", CALL, " no"),
        ("x", TAGS + "x ", "</think>x"),
        ("x", "<tool_call> tags ", "</think>x"),
        ("x", "`</think>` ", "</think>x"),
        ("x" + TAGS, CALL, "</think>x"),
        ("</think>", f"```\n{CALL}\n```\n", "x"),
        ("</think>", f"```\n{TAGS}x\n```\n", "x"),
        ("</think>", "`<tool_call>` ``", "x"),
        ("</think>" + CALL, "</parameter></function>", ""),
        ("</think>" + TAGS, CALL, "</parameter></function>"),
    ],
)
@pytest.mark.sweep
def test_the_work_on_a_flood_grows_as_its_length_does(first, unit, last):
    def function_calls(count):
        text, parser, profile = first + unit * count + last, Parser("qwen3_5"), cProfile.Profile()
        profile.runcall(list, parser.stream(text[n : n + 16] for n in range(0, len(text), 16)))
        return sum(entry.callcount for entry in profile.getstats())

    function_calls(30)  # compiles the states
    assert function_calls(120) < 1.5 * 4 * function_calls(30)


def test_many_unfinished_drafts_stay_reasoning():
    drafts = "x" + f"{TAGS}x " * (limits.NESTED_DRAFTS + 3)
    assert read("qwen3_5", f"{drafts}</think>Hi.")[:3] == (drafts.rstrip(), "Hi.", [])


def test_a_run_of_closers_has_one_way_to_match_each():
    loose = Sequence((Text("</"), Text("a"), Text(">")))
    assert run_of([Choice((Text("</a>"), loose)), Text("</b>")]) == run_of([loose, Text("</b>")])
    assert re.fullmatch(run_of([Choice((Text("</a>"), loose)), Text("</b>")]).whole, "</a>\n</ a ></b>")


def test_a_long_name_after_another_call_is_reported_where_it_stands():
    first = "<tool_call>\n<function=f>\n</function>"
    message = Parser("qwen3_coder").parse(f"{first}\n<function={'n' * (limits.WORD_LENGTH + 1)}>\n</function>")
    assert (message.problems[0].code, message.problems[0].position) == ("malformed_call", len(first))
