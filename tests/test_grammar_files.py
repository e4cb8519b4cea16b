"""Grammars as a user writes and saves them."""

import json
import pickle
import re
from pathlib import Path

import pytest

from reasoning_parsers import Grammar, GrammarError, Parser, ParserManager
from reasoning_parsers.grammar.expressions import HOLES
from reasoning_parsers.grammar.rules import RESERVED
from reasoning_parsers.grammar.settings import _FORMS

MINE = 'thought = "<plan>\\n" REASONING "\\n</plan>"\ncall    = "<run>" NAME ARGS "</run>"\n'
OUTPUT = '<plan>\nhm\n</plan>ok<run>f{"a": 1}</run>'
F = ("f", {"a": 1})
MESSAGE = ("hm", "ok", [F])
RECORD = '{"name": "f", "arguments": {"a": 1}}'


def read(parser, text):
    """The message in brief, once it is known to be the same whole and streamed."""

    def brief(message):
        assert not message.problems
        return message.reasoning, message.content, [(c.name, json.loads(c.arguments)) for c in message.tool_calls]

    list(parser.stream(text))
    assert brief(parser.message) == brief(parser.parse(text))
    return brief(parser.message)


def save(folder, name, text):
    path = folder / f"{name}.grammar"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


@pytest.mark.parametrize("given", [str, Path, Grammar.load])
def test_a_file_works_wherever_a_name_does(tmp_path, given):
    folder = tmp_path / "my grammars"
    folder.mkdir()
    mine = given(save(folder, "my model", MINE))
    assert read(Parser(mine), OUTPUT) == MESSAGE
    assert read(ParserManager.get_parser(mine, mine)(), OUTPUT) == MESSAGE
    assert read(ParserManager.get_parser("qwen3", mine)(), '<think>hm</think>ok<run>f{"a": 1}</run>') == MESSAGE
    hermes = f"<plan>hm</plan>ok<tool_call>{RECORD}</tool_call>"
    assert read(ParserManager.get_parser(mine, "hermes")(), hermes) == MESSAGE


def test_a_bare_file_name_is_a_path_and_finds_its_neighbours(tmp_path, monkeypatch):
    save(tmp_path, "base", MINE)
    save(tmp_path, "mine", "use base")
    monkeypatch.chdir(tmp_path)
    assert read(Parser("mine.grammar"), OUTPUT) == MESSAGE


@pytest.mark.parametrize(
    "saved",
    ["\ufeff" + MINE, MINE.replace("\n", "\r\n"), MINE.replace("\n", " \t\n\n  \n\t"), "\n\n" + MINE, MINE.rstrip()],
    ids=["BOM", "CRLF", "blank lines", "blank first lines", "no last newline"],
)
def test_how_a_file_is_saved_does_not_matter(tmp_path, saved):
    assert read(Parser(save(tmp_path, "mine", saved)), OUTPUT) == MESSAGE
    assert read(Parser(Grammar(saved)), OUTPUT) == MESSAGE


def test_utf16_gets_a_message(tmp_path):
    with pytest.raises(GrammarError, match=r"mine\.grammar: the file is not UTF-8"):
        Parser(save(tmp_path, "mine", MINE.encode("utf-16")))


def test_a_missing_file_gets_a_message(tmp_path):
    with pytest.raises(GrammarError, match=r"absent\.grammar: cannot read the grammar: No such file"):
        Parser(tmp_path / "absent.grammar")


def test_a_file_without_the_half_that_is_asked_for_gets_a_message(tmp_path):
    with pytest.raises(GrammarError, match="mine cannot parse reasoning"):
        ParserManager.get_parser(save(tmp_path, "mine", "use hermes"))
    with pytest.raises(GrammarError, match="empty states no format"):
        Parser(save(tmp_path, "empty", ""))


def test_use_takes_built_ins_and_neighbours_and_later_definitions_win(tmp_path):
    save(tmp_path, "my calls", 'tag = "run"\ncall = "<$tag>" NAME ARGS "</$tag>"')
    mine = save(tmp_path, "mine", 'use qwen3, "my calls"\ntag = "do"')
    assert read(Parser(mine), '<think>hm</think>ok<do>f{"a": 1}</do><|im_end|>') == MESSAGE


def test_a_neighbour_hides_a_built_in_but_can_use_it(tmp_path):
    save(tmp_path, "hermes", 'use hermes\nthought = "<plan>" REASONING "</plan>"')
    mine = save(tmp_path, "mine", "use hermes")
    assert read(Parser(mine), f"<plan>hm</plan>ok<tool_call>{RECORD}</tool_call>") == MESSAGE


def test_an_empty_literal_removes_an_inherited_rule():
    assert read(Parser(Grammar('use qwen3\nend = ""')), "a<|im_end|>") == ("", "a<|im_end|>", [])


def test_an_edited_file_is_read_again(tmp_path):
    save(tmp_path, "base", MINE)
    mine = save(tmp_path, "mine", "use base")
    assert read(Parser(mine), OUTPUT) == MESSAGE
    save(tmp_path, "base", MINE.replace("plan", "idea"))
    assert read(Parser(mine), OUTPUT.replace("plan", "idea")) == MESSAGE


def test_a_pickle_does_not_need_the_files(tmp_path):
    paths = [save(tmp_path, "base", MINE), save(tmp_path, "mine", "use base")]
    grammar = Grammar.load(paths[1])
    pickled = pickle.dumps((grammar, ParserManager.get_parser(paths[1], paths[1])))
    for path in paths:
        path.unlink()
    copy, make = pickle.loads(pickled)
    assert copy == grammar
    assert read(Parser(copy), OUTPUT) == read(make(), OUTPUT) == MESSAGE


def test_a_grammar_describes_its_own_file_only():
    grammar = Grammar('use qwen3\n%model "Mine"\n%tool a b\n%note "One."\n%note "Two."', "mine.grammar")
    assert (grammar.name, grammar.model, grammar.notes) == ("mine", "Mine", ("One.", "Two."))
    assert (grammar.reasoning_names, grammar.tool_names) == ((), ("a", "b"))


CONDITIONAL = """
tag = "t"
tag = "deep" if effort = high
tag = "quiet" if loud = false
tag = "draft" if draft
thought = "<$tag>" REASONING "</$tag>"
%starts inside if prefilled
"""


@pytest.mark.parametrize(
    ("kwargs", "text"),
    [
        ({}, "<t>a</t>b"),
        ({"effort": "low", "draft": False}, "<t>a</t>b"),
        ({"effort": "high"}, "<deep>a</deep>b"),
        ({"loud": False}, "<quiet>a</quiet>b"),
        ({"effort": "high", "draft": 1}, "<draft>a</draft>b"),
        ({"prefilled": True}, "a</t>b"),
    ],
)
def test_conditions_follow_the_request(kwargs, text):
    assert read(Parser(Grammar(CONDITIONAL), chat_template_kwargs=kwargs), text) == ("a", "b", [])


DSML = """
block = "function_calls"
calls = "\\n\\n<｜DSML｜$block>\\n" call+ "</｜DSML｜$block>"
call  = '<｜DSML｜invoke name="' NAME '">\\n' arg* "</｜DSML｜invoke>\\n"
arg   = '<｜DSML｜parameter name="' KEY '" string="' ('true">' STRING | 'false">' JSON) "</｜DSML｜parameter>\\n"
"""
MESSAGES = """
header  = "<|start|>assistant"
thought = header? "<|channel|>analysis<|message|>" REASONING "<|end|>"
answer  = header? "<|channel|>" ("final" | "commentary") "<|message|>" CONTENT ("<|return|>" | "<|end|>")
call    = header? (channel to | to channel) (" <|constrain|>"? "json")? "<|message|>" ARGS "<|call|>"
channel = "<|channel|>" ("commentary" | "analysis")
to      = " to=" "functions."? NAME
%interleaved
"""
CHATML = 'header = "<|im_start|>assistant\\n"\nend = "<|im_end|>"\n'
HERMES = CHATML + 'call = "<tool_call>\\n" {"name": NAME, "arguments": ARGS} "\\n</tool_call>"\n'
QWEN3 = HERMES + 'thought = "<think>\\n" REASONING ("\\n</think>\\n\\n" | &calls)\n%switch enable_thinking\n'
CODER = """
call = "<tool_call>\\n"? "<function=" NAME ">\\n" arg* "</function>\\n" "</tool_call>"
arg  = "<parameter=" KEY ">\\n" VALUE "\\n</parameter>\\n"
"""
CODER_CALL = "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>"
ONE_CALL, TWO_CALLS = ("", "", [F]), ("", "", [F, F])

FORMATS = [
    (HERMES, f"<tool_call>\n{RECORD}\n</tool_call><|im_end|>", ONE_CALL),
    (QWEN3, f"<think>\nhm<tool_call>\n{RECORD}\n</tool_call>", ("hm", "", [F])),
    (CHATML + CODER, CODER_CALL, ONE_CALL),
    (QWEN3 + CODER + "%starts inside", "hm\n</think>\n\nok" + CODER_CALL, MESSAGE),
    (
        DSML,
        '\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name="f">\n<｜DSML｜parameter name="a" string="false">1'
        "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
        ONE_CALL,
    ),
    (
        MESSAGES,
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>commentary<|message|>ok<|end|>"
        '<|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a": 1}<|call|>',
        MESSAGE,
    ),
    (
        'call = "<|tool_call_begin|>" ID "<|tool_call_argument_begin|>" ARGS "<|tool_call_end|>"\n'
        '%ids "functions.{name}:{index}"',
        '<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"a": 1}<|tool_call_end|>',
        ONE_CALL,
    ),
    (
        """call = "<|tool_call>call:" NAME ARGS "<tool_call|>"\n%quote '<|"|>'""",
        '<|tool_call>call:f{a:<|"|>x<|"|>}<tool_call|>',
        ("", "", [("f", {"a": "x"})]),
    ),
    (
        'calls = (^ | "<|python_tag|>") call / "; "\ncall = {"name": NAME, "parameters" | "arguments": ARGS}',
        f"{RECORD}; {RECORD}",
        TWO_CALLS,
    ),
    (
        'calls = ^ "[" call / ", " "]"\ncall = NAME "(" (arg / ", ")? ")"\narg = KEY "=" PYTHON',
        "[f(a=1), f(a=1)]",
        TWO_CALLS,
    ),
    # Formats that no model has.
    (
        'thought = "Thought:" REASONING (LINE "Final Answer:" | &calls)\ncall = "Action:" NAME "\\nInput:" ARGS',
        'Thought: no Final Answer: yet\nAction: f\nInput: {"a": 1}',
        ("no Final Answer: yet", "", [F]),
    ),
    ('thought = "【思考】" REASONING "【回答】"', "【思考】hm【回答】ok", ("hm", "ok", [])),
    ('thought = "🤔" REASONING "\\u2705"', "🤔hm✅ok", ("hm", "ok", [])),
    ('thought = "\\$go.*" REASONING "(\\\\d)#"  # a comment', "$go.*hm(\\d)#ok", ("hm", "ok", [])),
    ('thought = "<a>" REASONING "</a>"\n  | "<b>" REASONING "</b>"', "<b>x</a>y</b>ok", ("x</a>y", "ok", [])),
    ('answer = "<final>" CONTENT "</final>"', "<final>ok</final>", ("", "ok", [])),
    (
        'call = "```tool\\n" {"tool": NAME, "input": ARGS} "\\n```"',
        '```tool\n{"input":{"a":1},"tool":"f"}\n```',
        ONE_CALL,
    ),
    ('call = "@call " NAME "(" ARGS ")"', 'ok @call f({"a": 1})', ("", "ok", [F])),
    ('call = "[[" NAME ("|" KEY "=" VALUE)* "]]"', "[[f|a=1|b=x y]]", ("", "", [("f", {"a": 1, "b": "x y"})])),
    ('call = "<call n=" INDEX ">" NAME ARGS "</call>"', '<call n=7>f{"a": 1}</call>', ONE_CALL),
    ('call = "<ping>" NAME "</ping>"', "<ping>f</ping>", ("", "", [("f", {})])),
    ('call = "<c>" NAME "," ARGS "</c>" | "<c>" NAME ";"', '<c>g;<c>f,{"a": 1}</c>', ("", "", [("g", {}), F])),
    ('calls = "TOOLS:" ("\\n- " call)+ "\\nEND"\ncall = NAME ARGS', 'TOOLS:\n- f{"a":1}\n- f{"a":1}\nEND', TWO_CALLS),
    (
        'call = "<use " NAME ">" arg* "</use>"\narg = "<" KEY ">" (VALUE | arg*) "</" KEY ">"',
        "<use f><a><b>1</b></a></use>",
        ("", "", [("f", {"a": {"b": 1}})]),
    ),
    (
        """call = '<tool name="' NAME '"' (" with " KEY '="' STRING '"')* "/>"\n""",
        '<tool name="f" with a="1"/>',
        ("", "", [("f", {"a": "1"})]),
    ),
]


@pytest.mark.parametrize(("grammar", "text", "expected"), FORMATS, ids=range(len(FORMATS)))
def test_a_format_written_from_scratch_parses(grammar, text, expected):
    assert read(Parser(Grammar(grammar)), text) == expected


REFERENCE = (Path(__file__).parents[1] / "docs" / "grammar.md").read_text(encoding="utf-8")


def test_the_grammars_in_the_reference_load_and_read_their_examples():
    examples = re.findall(r"(?ms)^```grammar\n(.*?)^```\n(?:\n```text\n(.*?)\n```\n)?", REFERENCE)
    assert len(examples) == REFERENCE.count("```grammar") > 0
    for grammar, text in examples:
        reasoning, _, calls = read(Parser(Grammar(grammar)), text)
        assert bool(reasoning or calls) == bool(text), grammar


def test_the_reference_names_every_rule_hole_and_setting():
    names = [*RESERVED, *HOLES, *(f"%{setting}" for setting in _FORMS)]
    assert [name for name in names if not re.search(rf"`{name}\b", REFERENCE)] == []
