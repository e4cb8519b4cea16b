"""`strict=True`: what is off format and what is not, in each kind of family. test_validation.py has the schemas."""

import copy
import functools
import json
import pickle
from dataclasses import replace

import pytest
from built_ins import calls_any_tool
from conformance.runner import OPTIONS, load_cases
from hypothesis import given, settings
from hypothesis import strategies as st
from test_properties import GRAMMARS
from test_slips import benchmark
from toy_tokenizers import detokenize, encode, spell, streamed, with_markers

from reasoning_parsers import Grammar, Message, Parser, ParserManager, ReasoningParser, ToolCall, testing
from reasoning_parsers.legacy.delegating import DelegatingParser
from reasoning_parsers.registry import built_in

STRICT_CODES = {"off_format", "schema_violation", "missing_call"}
TOOLS = [{"name": "f", "parameters": {"properties": {"n": {"type": "integer"}, "s": {"type": "string"}, "o": {}}}}]
OWN = Grammar("""
header  = "<go>"
end     = "<stop>"
thought = "<plan>" REASONING ("</plan>" | &calls | &answer)
answer  = "<say>" CONTENT "</say>"
calls   = "<acts>" call+ "</acts>"
call    = ("<act>" | !"<do>") NAME arg* "</act>"
arg     = "<key>" KEY "<val>" VALUE "</val>"
""")


def hermes(record='"name": "f", "arguments": {"n": 1}'):
    return f"<tool_call>{{{record}}}</tool_call>"


def coder(body="<parameter=n>1</parameter>"):
    return f"<tool_call><function=f>{body}</function></tool_call>"


def gemma(arguments):
    return f"<|tool_call>call:f{arguments}<tool_call|>"


def kimi(call_id):
    call = f"<|tool_call_begin|>{call_id}<|tool_call_argument_begin|>{{}}<|tool_call_end|>"
    return f"R</think><|tool_calls_section_begin|>{call}<|tool_calls_section_end|>"


def dsml(key, value):
    parameter = f'<｜DSML｜parameter name="{key}" string="false">{value}</｜DSML｜parameter>'
    return f'<｜DSML｜function_calls><｜DSML｜invoke name="f">{parameter}</｜DSML｜invoke></｜DSML｜function_calls>'


def elements(body):
    return f'<tool_call><invoke name="f">{body}</invoke></tool_call>'.replace("<", "]<]minimax[>[<")


ACTS = "<acts><act>f<key>n<val>1</val></act></acts>"
ANALYSIS, HEADER = "<|channel|>analysis<|message|>R<|end|>", "<|start|>assistant"
FINAL, TO_F = "<|channel|>final<|message|>C", "<|channel|>commentary to=functions.f<|message|>{}"
OPEN = {"prompt": "<|im_start|>assistant\n<think>\n"}
CLOSED = {"prompt": "<|im_start|>assistant\n<think>\n\n</think>\n\n"}

# A lenient parser reports no problem for any of these.
OFF_FORMAT = {
    "a missing marker": [
        ("hermes", hermes().removesuffix("</tool_call>")),
        ("qwen3_coder", coder().removeprefix("<tool_call>")),
        ("qwen3_coder", coder().replace("</function>", "")),
        ("pythonic", "[f(n=1)"),
        ("llama4_pythonic", "[f(n=1)]<|python_end|>"),
        ("granite", '<|tool_call|>[{"name": "f", "arguments": {}}'),
        ("qwen3", "</think>C"),
        ("glm45", "R</think>C", {"prompt": "<|assistant|>"}),
        ("gpt-oss", ANALYSIS + FINAL),
        ("gpt-oss", "C"),
        (OWN, "<say>C"),
        (OWN, "C</say>"),
        (OWN, ACTS.removesuffix("</acts>")),
    ],
    "a repeated marker": [
        ("qwen3", "<think><think>R</think>C"),
        ("qwen3", "<think>R</think></think>C"),
        ("qwen3", "<think>R</think>C", OPEN),
        ("qwen3", "<think>R</think>C", CLOSED),
        ("minimax_m3", "</mm:think></mm:think>C"),
        ("gpt-oss", ANALYSIS + HEADER * 2 + FINAL),
        (OWN, "<say><say>C</say>"),
    ],
    "a stray marker": [
        ("qwen3", "<think>R</think>C</think>"),
        ("qwen3", "Then <think> again."),
        ("qwen3", "<think>I could send <tool_call> here.</think>C"),
        ("hermes", "C</tool_call>"),
        ("hermes", hermes(), {"tool_choice": "none"}),
        ("qwen3_coder", "C</parameter>"),
        ("gpt-oss", FINAL + "<|message|>D"),
        (OWN, "<say>a <key> b</say>"),
    ],
    "a dialect": [
        ("hermes", hermes('"name": "f", "parameters": {}')),
        ("hermes", hermes('"type": "function", "name": "f", "arguments": {}')),
        ("hermes", hermes('"name": "f"')),
        ("qwen3_coder", hermes()),
        ("qwen3_coder", coder("<parameter=n>1< /parameter><parameter=s>x</parameter>")),
        ("qwen25_coder", '{"name": "f", "arguments": {}}'),
        ("pythonic", "[f(n=1,)]"),
        ("gemma4", "thought\nR<channel|>C"),
        ("kimi_k2", kimi("functions_f_0")),
        ("deepseek_v32", dsml("n", "1").replace("｜", "|")),
        ("gpt-oss", "<|channel|>final C"),
        (OWN, ACTS.replace("<act>", "<do>")),
    ],
    "arguments in a string": [
        ("hermes", hermes(r'"name": "f", "arguments": "{\"n\": 1}"')),
        ("mistral", r'[TOOL_CALLS]f[ARGS]"{\"n\": 1}"'),
        ("deepseek_v32", dsml("arguments", '{"n": 1}')),
    ],
    "a value outside its notation": [
        ("hermes", hermes('"name": "f", "arguments": {"s": "a\nb"}')),
        ("hermes", hermes('"name": "f", "arguments": null')),
        ("gemma4", gemma('{s:"x"}')),
        ("gemma4", gemma("{s:x}")),
        ("deepseek_v32", dsml("s", "x")),
    ],
    "a repeated key": [
        ("hermes", hermes('"name": "f", "arguments": {"n": 1, "n": 2}')),
        ("hermes", hermes('"name": "f", "arguments": {"o": [{"k": 1, "k": 1}]}')),
        ("hermes", hermes('"name": "f", "name": "f", "arguments": {}')),
        ("qwen3_coder", coder("<parameter=n>1</parameter>" * 2)),
        ("pythonic", "[f(n=1, n=2)]"),
        ("gemma4", gemma("{n:1,n:2}")),
        ("minimax_m3", elements("<o>1</o><o>2</o>")),
    ],
    "reasoning that something else ends": [
        ("qwen3", "<think>R" + hermes()),
        ("qwen3", f"<think>R{hermes()}</think>"),
        ("qwen3_5", "R" + coder(), OPEN),
        ("mistral", "[THINK]R[TOOL_CALLS]f[ARGS]{}"),
        ("gpt-oss", ANALYSIS.removesuffix("<|end|>") + HEADER + FINAL),
        (OWN, "<plan>R" + ACTS),
        (OWN, "<plan>R<say>C</say>"),
    ],
    "text after the end token": [
        ("qwen3", "C<|im_end|>D"),
        ("hermes", hermes() + "<|im_end|>" + hermes()),
        ("pythonic", "[f()]<|eot_id|>\nD"),
        ("gpt-oss", f"{TO_F}<|call|>{HEADER}{FINAL}<|return|>"),
        (OWN, "<say>C<stop>D</say>"),
    ],
    "no answer and no call": [
        ("qwen3", ""),
        ("qwen3", " \n<|im_end|>", {"whitespace": "keep"}),
        ("qwen3", "<think>R</think>"),
        ("xing4_0", "R</think>"),  # it copies the reasoning into the content
        ("gpt-oss", ANALYSIS),
        (OWN, "<say></say>"),
    ],
}
WELL_FORMED = {
    "layout": [
        ("qwen3", '\n <think>R\n\n</think><tool_call>\t{ "name":"f" ,\n"arguments" : { } }\r\n</tool_call>\n'),
        ("qwen3", f"<think>\nR\n</think>\n\n{hermes()}\n", {"whitespace": "keep"}),
        ("qwen3_coder", coder("\n\n<parameter=s></parameter> <parameter=n>\n1\n</parameter>")),
        ("pythonic", "[ f( n = 1 ) ,f()]"),
        ("gemma4", gemma('{ n: 1, s: <|"|>"a", b<|"|> }')),
        (OWN, " <plan> R </plan> " + ACTS.replace("><", ">\n<")),
    ],
    "end tokens, or none": [
        ("qwen3", "C"),
        ("qwen3", "C<|im_end|>\n<|endoftext|><|endoftext|>"),
        ("gpt-oss", FINAL),
        ("gpt-oss", TO_F),
        ("gpt-oss", f"{ANALYSIS}{HEADER}{TO_F}<|call|>"),
        (OWN, "<say>C</say><stop>"),
    ],
    "a second form": [
        ("hermes", hermes('"arguments": {}, "name": "f"')),
        ("mistral", '[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "abcdefghi"}, {"name": "f", "arguments": {}}]'),
        ("llama4_pythonic", "[f(n=1)]"),
        ("minimax_m3", "</mm:think>C"),
        ("minimax_m3", elements("<o><item>1</item><item>2</item></o>")),
        ("kimi_k2", kimi("functions.f:0")),
        ("apertus", '<|inner_prefix|>R<|tools_prefix|>[{"f": {}}]<|tools_suffix|>'),
        ("gemma4", "<|channel>thought\nR<channel|>C<|channel>thought\nS<channel|>D"),
        ("deepseek_r1", "<think>R</think>C"),
        ("deepseek_r1", "R</think>C"),
    ],
    "text around calls": [("hermes", f"a{hermes()}b{hermes()}c"), (OWN, "<say>C</say>" + ACTS)],
    "a marker as data": [
        ("qwen3", "<think>Close with `</think>` now.</think>Write `<tool_call>`, or:\n```\n<|im_end|>\n```"),
        ("hermes", hermes('"name": "f", "arguments": {"s": "</tool_call><|im_end|> a"}')),
        ("qwen3_coder", coder("<parameter=s>a </parameter> b</parameter>")),
    ],
    "what the prompt has begun": [
        ("qwen3", "R</think>C", OPEN),
        ("qwen3", "C", CLOSED),
        ("qwen3", "", {"prompt": CLOSED["prompt"] + "Four."}),
        ("qwen3", 'ol_call>{"name": "f", "arguments": {}}</tool_call>', {"prompt": CLOSED["prompt"] + "<to"}),
        ("qwen3", "1}}</tool_call>", {"prompt": CLOSED["prompt"] + '<tool_call>{"name": "f", "arguments": {"n": '}),
        ("qwen3_coder", "</function></tool_call>", {"prompt": "<|im_start|>assistant\n<tool_call><function=f>"}),
        ("gpt-oss", "C<|return|>", {"prompt": HEADER + "<|channel|>final<|message|>"}),
        (OWN, "C</say>", {"prompt": "<go><plan></plan><say>"}),
    ],
}


def each_of(table):
    return pytest.mark.parametrize(
        ("grammar", "output", "options"),
        [
            pytest.param(grammar, output, options[0] if options else {}, id=f"{title}-{number}")
            for title, cases in table.items()
            for number, (grammar, output, *options) in enumerate(cases)
        ],
    )


def codes(message):
    return [problem.code for problem in message.problems]


def without_strict_problems(message):
    calls = [replace(call, id="") for call in message.tool_calls]
    problems = [problem for problem in message.problems if problem.code not in STRICT_CODES]
    return message.model_copy(update={"tool_calls": calls, "problems": problems})


def judged(new_parser, pieces):
    """The strict message, which must be the lenient one with more problems, whole and streamed."""
    output = "".join(pieces)
    message = new_parser(strict=True).parse(output)
    assert without_strict_problems(message) == without_strict_problems(new_parser().parse(output))
    stream = streamed(new_parser(strict=True), [(piece, ()) for piece in pieces])
    assert stream.problems == message.problems
    return message


@each_of(OFF_FORMAT)
def test_what_was_tolerated_is_off_format(grammar, output, options):
    message = judged(functools.partial(Parser, grammar, tools=TOOLS, **options), output)
    assert set(codes(message)) - {"schema_violation"} == {"off_format"}


@each_of(WELL_FORMED)
def test_what_is_not_off_format(grammar, output, options):
    assert judged(functools.partial(Parser, grammar, tools=TOOLS, **options), output).problems == []


def test_a_problem_says_where_and_what_the_format_has_there():
    output = hermes() + hermes().removesuffix("</tool_call>")
    (problem,) = Parser("hermes", strict=True).parse(output).problems
    assert (problem.call, problem.position) == (1, len(output))
    assert problem.message == f"The output ends at {len(output)}, where the format has '</tool_call>'."
    (problem,) = Parser("qwen3", strict=True).parse("<think>R\n" + hermes()).problems
    assert (problem.call, problem.position) == (None, 9)
    assert problem.message.endswith("where the format has '</think>'.")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("<think>R", ["unclosed_reasoning"]),
        (hermes()[:-15], ["truncated_call"]),
        (hermes('"name": "f", "arguments": {"n": 1,}'), ["malformed_call", "off_format"]),
    ],
)
def test_only_what_was_tolerated_gets_a_second_problem(output, expected):
    assert codes(Parser("qwen3", tools=TOOLS, strict=True).parse(output)) == expected


@pytest.mark.parametrize(
    ("family", "output"), [("qwen3", "<think>R</think>" + hermes()), ("gpt-oss", TO_F + "<|end|>")]
)
def test_calls_that_are_left_to_a_later_stage_are_not_stray(family, output):
    message = ParserManager.get_parser(family, None)(strict=True, tool_choice="required").parse(output)
    assert message.content and message.problems == []


@pytest.mark.parametrize(
    ("choice", "output", "expected"),
    [
        ("auto", "C", []),
        ("required", "C", ["missing_call"]),
        ("required", hermes(), []),
        ({"type": "function", "function": {"name": "f"}}, hermes(), []),
        ({"type": "function", "function": {"name": "g"}}, hermes(), ["missing_call"]),
    ],
)
def test_a_call_that_tool_choice_demands(choice, output, expected):
    new_parser = functools.partial(Parser, "hermes", tools=[*TOOLS, {"name": "g"}], tool_choice=choice)
    assert codes(judged(new_parser, output)) == expected


@pytest.mark.sweep
def test_no_turn_that_a_template_writes_has_a_problem():
    def problems(case):
        make = ParserManager.get_parser(case["reasoning_parser"], case["tool_parser"])
        options = {key: case[key] for key in OPTIONS if case.get(key) is not None}
        return make(strict=True, **options).parse(case["output"]).problems

    assert {case["id"]: found for case in load_cases("templates") if (found := problems(case))} == {}


@pytest.mark.sweep
def test_nearly_every_slip_has_a_problem():
    """The rest spell another form of their family, or drop or double an end token."""
    calls = benchmark.TURNS["plain"]
    meant = Message(
        tool_calls=[ToolCall(f"call_{n}", name, json.dumps(given)) for n, (name, given) in enumerate(calls)]
    )
    is_reported = []
    for family in benchmark.families():
        parser = ParserManager.get_parser(None, family)(tools=benchmark.tools_for(calls), strict=True)
        slips = benchmark.slips(parser, meant, benchmark.PARTS)
        is_reported += [bool(parser.parse(slip.text).problems) for slip in slips]
    assert len(is_reported) > 1500
    assert sum(is_reported) >= 0.97 * len(is_reported)


@pytest.mark.parametrize("grammar", GRAMMARS, ids=lambda grammar: grammar.name)
@pytest.mark.sweep
def test_every_family_is_content_with_what_it_renders_and_keeps_its_fields(grammar):
    make = functools.partial(Parser, grammar)
    options = {"tools": TOOLS}
    calls = [ToolCall("", "f", '{"n": 1, "s": "a b", "o": {"k": [1, null]}}'), ToolCall("", "f", "{}")]
    content = make().parse("").content + "C"
    has_calls = calls_any_tool(grammar)
    messages = [Message(content=content), *[Message(content=content[:-1], tool_calls=calls)] * has_calls]
    for message in messages:
        reasoning = "R" if make().reasoning_end_str and message.content in ("", "C") and grammar.reasoning_names else ""
        output = make(**options).render(message.model_copy(update={"reasoning": reasoning}))
        assert judged(functools.partial(make, **options), [output[:9], output[9:]]).problems == []


@pytest.mark.parametrize("grammar", ["qwen3_5", "gemma4", "gpt-oss", "minimax_m3", "lfm2", "mistral", OWN], ids=str)
@pytest.mark.slow
def test_damaged_output_keeps_its_fields_whole_and_streamed(grammar):
    @settings(max_examples=settings().max_examples // 4)
    @given(testing.damaged(grammar), st.sampled_from(["trim", "keep"]))
    def keeps_fields(output, whitespace):
        judged(functools.partial(Parser, grammar, tools=output.tools, whitespace=whitespace), output.chunks)

    keeps_fields()


def test_with_ids_only_an_added_token_is_a_stray_marker():
    tokenizer = with_markers(built_in("qwen3"))
    new_parser = functools.partial(Parser, "qwen3", tokenizer, strict=True)
    text = f"<think>R</think>Use <tool_call> so.{hermes()}<|im_end|>"
    before, marker, after = text.partition("<tool_call>")
    spelled = encode(tokenizer, before) + spell(tokenizer, marker) + encode(tokenizer, after)
    for ids, expected in ((spelled, []), (encode(tokenizer, text), ["off_format"])):
        assert codes(new_parser().parse(text, ids)) == expected
        assert codes(new_parser().parse_ids(ids)) == expected
        assert codes(streamed(new_parser(), detokenize(tokenizer, ids))) == expected


def test_a_stream_is_judged_once_at_its_end_and_can_be_copied():
    parser = Parser("hermes", tools=TOOLS, strict=True)
    parser.parse_delta(hermes().removesuffix("</tool_call>"))
    assert parser.message.problems == []
    twin = copy.deepcopy(parser)
    twin.parse_delta("</tool_call>")
    for stream in (parser, parser, twin):
        stream.finish()
    assert (codes(parser.message), codes(twin.message)) == (["off_format"], [])


class Semicolon(ReasoningParser):
    def extract_reasoning(self, model_output, request):
        return model_output.partition(";")[::2]


@pytest.mark.parametrize(
    ("factory", "reasoning"),
    [
        (ParserManager.get_parser("qwen3", "hermes"), "<think>R</think>"),
        (functools.partial(DelegatingParser, Semicolon, "hermes"), "R;"),
    ],
)
def test_a_pickled_factory_takes_it(factory, reasoning):
    make = pickle.loads(pickle.dumps(functools.partial(factory, tools=TOOLS, tool_choice="required")))
    assert codes(judged(make, [reasoning, hermes()])) == []
    assert codes(judged(make, [reasoning, hermes('"name": "f", "parameters": {"n": "a"}')])) == [
        "off_format",
        "schema_violation",
    ]
    assert codes(judged(make, [reasoning, "C"])) == ["missing_call"]


def test_a_long_turn_of_an_ambiguous_grammar_is_judged():
    """A matcher that backtracks would try both readings of each call before it gave up."""
    grammar = Grammar('calls = "<all>" (call | call+)  "</all>"\ncall = "<c>" ("go" | WORD) "<n>" NAME ARGS "</c>"')
    assert codes(Parser(grammar, strict=True).parse("<all>" + "<c>go<n>f{}</c>" * 500)) == ["off_format"]


def test_a_copy_of_a_stream_that_starts_in_reasoning_is_judged_too():
    parser = Parser("deepseek_r1", strict=True)
    parser.parse_delta("a")
    copied = copy.deepcopy(parser)
    list(copied.stream(["</think>b"]))
    assert copied.message == parser.parse("a</think>b")
