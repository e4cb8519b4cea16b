"""The API of `Parser`, and the rules that no one family's corpus shows."""

import asyncio
import json
import re

import pytest

from reasoning_parsers import Delta, Grammar, InvalidRequestError, Message, Parser, ParserManager, Span

TIDE = {"name": "tide", "parameters": {"properties": {"port": {"type": "string"}, "days": {"type": "integer"}}}}
CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "Cork"}}\n</tool_call>'


def read(name, text, **options):
    """The result, which must be the same by character as whole."""
    whole, parser = Parser(name, **options).parse(text), Parser(name, **options)
    list(parser.stream(text))
    results = [
        (
            m.reasoning,
            m.content,
            [(c.name, c.arguments, c.complete) for c in m.tool_calls],
            [p.code for p in m.problems],
        )
        for m in (whole, parser.message)
    ]
    assert results[0] == results[1]
    assert whole.spans == parser.message.spans
    return results[0]


def arguments_by_delta(name, pieces, **options):
    parser = Parser(name, **options)
    return ["".join(call.arguments for call in parser.parse_delta(piece).tool_calls) for piece in pieces]


def test_parse_leaves_the_stream_untouched():
    parser = Parser("qwen3")
    assert parser.parse_delta("<think>a </th") == Delta(reasoning="a")
    assert parser.parse("b").content == "b"
    assert parser.parse_delta("ink>c") == Delta(content="c")


def test_finish_flushes_once_and_ends_the_stream():
    parser = Parser("deepseek_r1")
    assert parser.parse_delta("a </thin") == Delta(reasoning="a")
    assert parser.finish() == Delta(reasoning=" </thin")
    assert not parser.finish()
    with pytest.raises(RuntimeError, match="after finish"):
        parser.parse_delta("k>")
    assert parser.message.reasoning == "a </thin"


def test_the_iterator_helpers_skip_empty_deltas_and_finish():
    pieces = ["<think>", "a", "</think>", "b <"]

    async def collect():
        async def source():
            for piece in pieces:
                yield piece

        return [delta async for delta in Parser("qwen3").astream(source())]

    want = [Delta(reasoning="a"), Delta(content="b"), Delta(content=" <")]
    assert list(Parser("qwen3").stream(pieces)) == asyncio.run(collect()) == want


def test_spans_name_every_character():
    message = Parser("qwen3").parse(f"<think>\na\n</think>\n\nb\n{CALL}<|im_end|>")
    kinds = ["markup", "reasoning", "markup", "content", "markup", "tool_call", "markup"]
    ends = [0, 8, 9, 20, 21, 22, 22 + len(CALL), 32 + len(CALL)]
    calls = [0 if kind == "tool_call" else None for kind in kinds]
    assert message.spans == list(map(Span, ends, ends[1:], kinds, calls))


def test_a_message_is_a_pydantic_model():
    message = Parser("qwen3").parse(f"<think>a</think>{CALL}", ())
    assert Message.model_validate_json(message.model_dump_json()) == message


@pytest.mark.parametrize(
    ("text", "reason"),
    [("Hi", "stop"), (CALL, "tool_calls"), (CALL + CALL[:45], "length"), (CALL + "<tool_call>", "length")],
)
def test_finish_reason(text, reason):
    assert Parser("hermes").parse(text).finish_reason == reason


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": {"name": "f"}}, "tools must be a list"),
        ({"tools": ["f"]}, r"tools\[0\] must be an object"),
        ({"tools": [TIDE, {"type": "function", "function": {"description": "x"}}]}, r"tools\[1\] has no name"),
        ({"tools": [{"name": "f", "parameters": "object"}]}, "parameters of the tool 'f'"),
        ({"tool_choice": "always"}, "tool_choice must be"),
        ({"whitespace": "strip"}, "whitespace must be"),
        ({"chat_template_kwargs": "{}"}, "chat_template_kwargs must be"),
    ],
)
def test_a_bad_request_names_its_cause(options, cause):
    with pytest.raises(InvalidRequestError, match=cause) as caught:
        Parser("qwen3", **options)
    assert (caught.value.status_code, caught.value.body["error"]["message"]) == (400, str(caught.value))


@pytest.mark.parametrize(
    ("name", "text", "form"),
    [
        ("hermes", CALL, r"call_[A-Za-z0-9]{24}"),
        ("mistral", "[TOOL_CALLS]f[ARGS]{}", r"[A-Za-z0-9]{9}"),
        (
            "kimi_k2",
            "<|tool_calls_section_begin|><|tool_call_begin|>f<|tool_call_argument_begin|>{}",
            r"functions\.f:\d",
        ),
    ],
)
def test_fresh_ids_have_the_familys_form_and_differ(name, text, form):
    ids = [call.id for call in Parser(name).parse(text + text).tool_calls]
    assert len(set(ids)) == 2
    assert all(re.fullmatch(form, found) for found in ids)


def test_string_arguments_stream_as_they_arrive():
    assert arguments_by_delta("hermes", [CALL[:52], "Co", "rk\\", "n"]) == ['{"port": "', "Co", "rk", "\\n"]
    pieces = ["<function=tide>\n<parameter=port>\n", "Co", "rk\n", "b\n</parameter>\n<parameter=days>\n1", "2"]
    assert arguments_by_delta("qwen3_coder", pieces, tools=[TIDE]) == ['{"port": "', "Co", "rk", '\\nb", "days": ', ""]


def test_an_untyped_value_streams_once_it_can_only_be_a_string():
    pieces = ["<function=f>\n<parameter=a>\n", "tr", "ee", "s"]
    assert arguments_by_delta("qwen3_coder", pieces) == ['{"a": ', "", '"tree', "s"]


@pytest.mark.parametrize("arguments", ["[1]", "5", "<args>", '"[1]"', "{a: 1}", '{"a": NaN}', '{"a": "\\d\\n"}'])
def test_arguments_that_are_no_json_object_are_never_complete(arguments):
    text = f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>{CALL}'
    _, content, calls, problems = read("hermes", text)
    assert (content, [complete for _, _, complete in calls], problems) == ("", [False, True], ["invalid_arguments"])


def test_bad_arguments_before_the_name_are_not_taken_for_none():
    assert read("hermes", '<tool_call>{"arguments": [1], "name": "f"}</tool_call>')[2:] == (
        [("f", "", False)],
        ["invalid_arguments"],
    )


def test_a_record_that_gets_no_name_hides_no_marker():
    reasoning, content, calls, _ = read("qwen3", '<think>Say <tool_call>{"a": {x</think>Done.')
    assert (reasoning, content, calls) == ('Say <tool_call>{"a": {x', "Done.", [])


def test_text_between_the_calls_of_a_section_is_content():
    call = "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}<|tool_call_end|>"
    text = f"</think><|tool_calls_section_begin|>{call} and {call}<|tool_calls_section_end|>"
    assert read("kimi_k2", text) == ("", "and", [("f", "{}", True)] * 2, [])


def test_an_opener_with_only_markers_after_it_is_dropped():
    assert read("hermes", "a<tool_call>\n</tool_call><|im_end|>") == ("", "a", [], ["truncated_call"])


def test_an_end_token_is_text_except_at_the_end():
    assert read("hermes", "a<|im_end|>b<|im_end|>\n<|im_end|>") == ("", "a<|im_end|>b", [], [])


def test_a_call_that_the_prompt_began_goes_on():
    prompt = "<|im_start|>assistant\n" + CALL + '<tool_call>\n{"name": "ti'
    assert read("hermes", 'de", "arguments": {}}</tool_call>', prompt=prompt) == ("", "", [("tide", "{}", True)], [])


def test_text_of_the_prompt_is_never_handed_out():
    assert read("qwen3", "ble>", prompt="<|im_start|>assistant\nSee <t") == ("", "ble>", [], [])


def test_a_value_that_opens_with_crlf_closes_with_it():
    text = "<function=tide>\r\n<parameter=port>\r\na\r\nb\r\n</parameter>\r\n</function>"
    assert json.loads(read("qwen3_coder", text, tools=[TIDE])[2][0][1]) == {"port": "a\r\nb"}


@pytest.mark.parametrize(
    ("spelling", "value"),
    [
        (r"'a\x41\101\u00e9\N{BULLET}\d'", "aAAé•\\d"),
        (r'"\ud83c\udf0a"', "🌊"),
        ("r'a\\n'", "a\\n"),
        ("'''a'b\n'''", "a'b\n"),
        ("(1, .5, 5., 1_000, 0x1f, -007, +1e3,)", [1, 0.5, 5.0, 1000, 31, -7, 1000.0]),
        ("{1: None, 'b': [true, False]}", {"1": None, "b": [True, False]}),
    ],
)
def test_python_spellings(spelling, value):
    assert json.loads(read("pythonic", f"[f(a={spelling})]")[2][0][1]) == {"a": value}


@pytest.mark.parametrize("spelling", ["g(1)", "1 + 2", "(1)", "f'{x}'", "{'a'}", "__import__('os')"])
def test_python_that_is_no_literal_is_invalid_and_the_next_call_parses(spelling):
    _, content, calls, problems = read("pythonic", f"[f(a={spelling}), h()]")
    assert (content, [(name, complete) for name, _, complete in calls]) == ("", [("f", False), ("h", True)])
    assert problems == ["invalid_arguments"]


def test_a_grammar_whose_only_block_has_a_condition():
    grammar = Grammar('thought = "<t>" REASONING "</t>" if deep')
    make = ParserManager.get_parser(grammar)
    assert make(chat_template_kwargs={"deep": True}).parse("<t>a</t>").reasoning == "a"
    assert make().parse("<t>a</t>").content == "<t>a</t>"


def test_a_broken_string_in_brace_notation_is_kept_as_it_stands():
    arguments = '{:<|"|>a\\\x01\n<|"|>}'
    assert read("gemma4", f"<|tool_call>call:f{arguments}<tool_call|>")[2] == [("f", arguments, False)]


def test_an_answer_closes_before_calls_that_are_text():
    calls = "<|open|>tools<|sep|><|close|>tools<|sep|>"
    text = f"R<|open|>response<|sep|>C<|close|>response<|sep|>{calls}"
    assert read("kimi_k3", text, tool_choice="none") == ("R", "C" + calls, [], [])


@pytest.mark.parametrize("size", range(1, 8))
@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("pythonic", r"[f(v='abc\n\\\'d\\n\x41\q\\')]", "abc\n\\'d\\nA\\q\\"),
        ("pythonic", r"[f(v=r'abc\n\\\'d')]", r"abc\n\\\'d"),
        ("gemma4", r'<|tool_call>call:f{v:<|"|>abc\n\\\<|"|>}<tool_call|>', "abc\\n\\\\\\"),
        ("qwen3_coder", "<function=f>\n<parameter=v>\n[1,\n\n2]\n</parameter>\n</function>", [1, 2]),
        ("qwen3_coder", "<function=f>\n<parameter=v>\n[1,\n\nand on\n\n</parameter>\n</function>", "[1,\n\nand on\n"),
    ],
)
def test_escapes_and_newlines_in_a_value_survive_any_size_of_delta(name, text, value, size):
    parser = Parser(name)
    deltas = list(parser.stream(text[n : n + size] for n in range(0, len(text), size)))
    assert json.loads("".join(call.arguments for delta in deltas for call in delta.tool_calls)) == {"v": value}
    assert parser.message.spans == parser.parse(text).spans


@pytest.mark.parametrize(("extra", "kept"), [("}}", ""), (",}", ""), (" x}", "x}")])
def test_text_between_whole_arguments_and_the_closer_is_a_problem(extra, kept):
    record = '<tool_call>{"name": "f", "arguments": {}'
    _, content, calls, problems = read("hermes", record + extra + "</tool_call>")
    assert (content, calls, problems) == (kept, [("f", "{}", True)], ["malformed_call"])
    assert read("hermes", record + "}\nDone.")[1:] == ("Done.", calls, [])


@pytest.mark.parametrize(
    ("name", "opening", "closers"),
    [
        ("mimo", "<tool_call><function=f><parameter=s>", "</function>\n</tool_call>"),
        ("ernie55", '<ernie:tool_call><invoke name="f"><parameter name="s">', "</invoke>\n</ernie:tool_call>"),
    ],
)
def test_a_value_that_lacks_its_closer_takes_in_none_of_the_calls(name, opening, closers):
    assert read(name, f"{opening}x{closers}")[2:] == ([("f", '{"s": "x"}', True)], ["malformed_call"])
    assert read(name, f"{opening}x{closers.split()[0]}")[2] == [("f", '{"s": "x"}', True)]
    assert read(name, f"{opening}x{closers.split()[0]} y")[3] == ["truncated_call"]
    [(_, arguments, _)] = read(name, f"{opening}x{closers}y</parameter>{closers}")[2]
    assert json.loads(arguments) == {"s": f"x{closers}y"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mistral", '[TOOL_CALLS][{"name": "f", "parameters": {"n": 1}}]'),
        ("k2_horizon", '<ifm|tool_calls><ifm|tool_call>{"name": "f", "parameters": {"n": 1}}'),
        ("cohere_command3", '<|START_ACTION|>[{"tool_name": "f", "arguments": {"n": 1}}]'),
    ],
)
def test_arguments_under_the_other_usual_key_are_not_dropped(name, text):
    assert read(name, text)[2:] == ([("f", '{"n": 1}', True)], [])


def test_a_value_streams_once_it_can_be_no_number():
    pieces = ["<tool_call><function=tide><parameter=days>\n", "1", " ", "or"]
    assert arguments_by_delta("qwen3_coder", pieces, tools=[TIDE]) == ['{"days": ', "", "", '"1 or']


def test_a_prompt_with_no_header_may_end_in_an_opener_that_ends_reasoning():
    assert read("kimi_k3", "C", prompt="<|open|>response<|sep|>") == ("", "C", [], [])


def test_arguments_of_the_wrong_kind_name_the_mend(tmp_path):
    with pytest.raises(InvalidRequestError, match="tools="):
        Parser("qwen3", [TIDE])
    with pytest.raises(TypeError, match=r"Grammar\.load"):
        Grammar(tmp_path / "mine.grammar")
