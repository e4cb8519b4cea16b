"""Dialects: their syntax, their inheritance, and that what is marked is what no template writes."""

import pytest
from conformance.runner import load_cases, message_faults, new_parser

from reasoning_parsers import Grammar, GrammarError, Parser, ParserManager, registry
from reasoning_parsers.grammar.ids import IdForm
from reasoning_parsers.grammar.pairs import Pair

TOOLS = [{"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}}]
RECORD = '{"name": "f", "arguments": {"n": 1}}'
CALL = [("f", '{"n": 1}')]
WRAPPERS = {
    "deepseek_v32": "<｜DSML｜function_calls>{}</｜DSML｜function_calls>",
    "deepseek_v4": "<｜DSML｜tool_calls>{}</｜DSML｜tool_calls>",
    "deepseek_v41": "<｜DSML｜ calls>{}</｜DSML｜ calls>",
    "dots": "<dots_function_call>{}</dots_function_call>",
    "ernie55": "<ernie:tool_call>{}</ernie:tool_call>",
    "functiongemma": "<start_function_call>{}<end_function_call>",
    "gemma4": "<|tool_call>{}<tool_call|>",
    "gigachat35": "<｜GCML｜tool_calls>{}</｜GCML｜tool_calls>",
    "hy_v3": "<tool_calls><tool_call>{}</tool_call></tool_calls>",
    "iquest_q1": "<iquest_tool_call>{}</iquest_tool_call>",
    "k2_horizon": "<ifm|tool_calls><ifm|tool_call>{}</ifm|tool_call></ifm|tool_calls>",
    "kimi_k3": "<|open|>tools<|sep|>{}<|close|>tools<|sep|>",
    "minimax_m2": "<minimax:tool_call>{}</minimax:tool_call>",
    "minimax_m3": "]<]minimax[>[<tool_call>{}]<]minimax[>[</tool_call>",
    "muse": " to=f<|message|><atem:function_calls>{}</atem:function_calls><|eot|>",
    "seed_oss": "<seed:tool_call>{}</seed:tool_call>",
    "step3": "<｜tool_calls_begin｜><｜tool_call_begin｜>{}<｜tool_call_end｜><｜tool_calls_end｜>",
    "zaya": "<zyphra_tool_call>{}</zyphra_tool_call>",
} | dict.fromkeys(
    ["glm47", "ling3", "mimo", "poolside_v1", "qwen3_coder", "qwen4", "spark25", "step3p5", "xing4_0"],
    "<tool_call>{}</tool_call>",
)


def calls_of(message):
    return [(call.name, call.arguments) for call in message.tool_calls if call.complete]


def tool_parser(family):
    return ParserManager.get_parser(None, registry.built_in(family))(tools=TOOLS)


@pytest.fixture
def strip_dialects(monkeypatch):
    """Once it is called, new parsers know only what templates write."""

    def strip():
        with_dialects = Pair.format
        monkeypatch.setattr(Pair, "format", lambda pair, kwargs: with_dialects(pair, kwargs).canonical)
        # By identity, so that nothing is taken from a cache that other tests fill, or left in one.
        monkeypatch.setattr(Pair, "__eq__", object.__eq__)
        monkeypatch.setattr(Pair, "__hash__", object.__hash__)

    return strip


def test_stripping_takes_a_dialect_away(strip_dialects):
    output = f"<tool_call>{RECORD}</tool_call>"
    assert calls_of(tool_parser("glm47").parse(output)) == CALL
    strip_dialects()
    assert calls_of(tool_parser("glm47").parse(output)) == []


@pytest.mark.slow
def test_no_template_writes_a_dialect(strip_dialects):
    strip_dialects()
    cases = load_cases("templates")
    assert [case["id"] for case in cases if any(message_faults(case, new_parser(case).parse(case["output"])))] == []


@pytest.mark.parametrize("body", [RECORD, 'f\n{"n": 1}'], ids=["record", "name and JSON"])
@pytest.mark.parametrize("family", WRAPPERS)
def test_json_in_the_wrapper_of_a_tagged_family(family, body):
    message = tool_parser(family).parse(WRAPPERS[family].format(f"\n{body}\n"))
    assert (message.content, calls_of(message)) == ("", CALL)


@pytest.mark.parametrize("family", [*WRAPPERS, "kimi_k2", "lfm2", "llama4_pythonic", "qwen25_coder"])
def test_prose_and_json_answers_stay_content(family):
    answers = ['{"name": "f", "age": 3}', 'f {"n": 1}', f"Send {RECORD} to it.", "call: f (soon)", "[f] or [1, 2]"]
    for answer in answers:
        message = tool_parser(family).parse(answer)
        assert (message.content, list(message.tool_calls)) == (answer, [])


@pytest.mark.parametrize("block", ["function_calls", "tool_calls", "toolcalls", "tool_call", "calls"])
@pytest.mark.parametrize("tag", ["｜DSML｜", "｜DSML｜ ", "｜｜DSML｜｜", "|DSML|", "||DSML|| "])
@pytest.mark.parametrize("family", ["deepseek_v32", "deepseek_v4", "deepseek_v41"])
def test_any_bars_and_block_name(family, tag, block):
    argument = f'<{tag}parameter name="n" string="false">1</{tag}parameter>'
    output = f'<{tag}{block}><{tag}invoke name="f">{argument}</{tag}invoke></{tag}{block}>'
    message = tool_parser(family).parse(output)
    assert (message.content, calls_of(message)) == ("", CALL)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("functions_f_1", "f"),
        ("functionsf2", "f"),
        ("functions.get_x.0", "get_x"),
        ("f2", "f2"),
        ("functions_g_1", "functions_g_1"),
        ("functions.h:1", "h"),
    ],
)
def test_a_loose_id_names_the_one_offered_tool_that_fits(written, name):
    assert IdForm("functions.{name}:{index}").split(written, ["f", "get_x", "g", "g_1"])[0] == name


def test_a_dialect_is_read_and_never_written():
    rules = 'call = ("<a>" | !"<b>") NAME ~!":" "="?! ARGS "</a>"\n%dialect call = "<c>" NAME ARGS "</c>"'
    parser = Parser(Grammar(rules))
    for output in ('<b>f:{"n": 1}</a>', '<c>f{"n": 1}</c>'):
        message = parser.parse(output)
        assert calls_of(message) == CALL
        assert parser.render(message) == '<a>f={"n": 1}</a>'


def test_a_dialect_line_needs_its_rule():
    with pytest.raises(GrammarError, match="there is no rule `call` for this to be a dialect of"):
        Grammar('%dialect call = "<c>" NAME ARGS "</c>"')


def test_a_dialect_line_is_inherited_until_its_rule_is_redefined():
    output = f"<tool_call>{RECORD}</tool_call>"
    assert calls_of(Parser(Grammar('use qwen3_coder\nend = "<stop>"')).parse(output)) == CALL
    assert Parser(Grammar('use qwen3_coder\ncall = "<go>" function "</go>"')).parse(output).content == output
