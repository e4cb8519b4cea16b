"""What the engine's parts promise each other."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import strategies as st
from test_properties import WHITESPACE, check, every_grammar

from reasoning_parsers import Parser, testing
from reasoning_parsers.engine import problems
from reasoning_parsers.engine.__main__ import main as print_states
from reasoning_parsers.parser import request_format

ROOT = Path(__file__).parent.parent


def said(delta):
    return delta.reasoning, delta.content, [(call.index, call.name, call.arguments) for call in delta.tool_calls]


@every_grammar
@pytest.mark.sweep
def test_the_fast_paths_give_the_deltas_of_the_slow_path(grammar):
    def agree(case):
        output, whitespace, size = case
        request = request_format(Parser(grammar, tools=output.tools, whitespace=whitespace))
        fast, slow = request.open(), request.open()
        for start in range(0, len(output.text), size):
            piece = output.text[start : start + size]
            assert said(fast.feed(piece)) == said(slow.step(piece))
        fast.finish()
        slow.finish()
        assert said(fast.delta()) == said(slow.delta())
        assert fast.message().spans == slow.message().spans

    outputs = testing.outputs(grammar) | testing.damaged(grammar)
    check(st.tuples(outputs, st.sampled_from(WHITESPACE), st.integers(1, 5)), agree, 0.08)


@pytest.mark.parametrize("name", ["hermes", "qwen3_coder", "minicpm5", "minimax_m3", "pythonic", "gemma4"])
def test_the_fast_paths_agree_on_long_values(name):
    code = 'if a < b <|im: print(f"{a}\\n", {"k": {}}  )\n}\n  }\n</p> &amp; 字'
    rows = [{"id": n, "tags": ["a}", {}]} for n in range(9)]
    arguments = {"code": code, "rows": rows, "list_at_first": json.dumps(rows) + code * 3, "number_at_first": "12 m"}
    tools = [{"name": "f", "parameters": {"properties": {"code": {"type": "string"}, "rows": {"type": "array"}}}}]
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": json.dumps(arguments)}}
    text = Parser(name, tools=tools).render({"tool_calls": [call]})
    request = request_format(Parser(name, tools=tools))
    for size in (1, 2, 3, 5, 8, 13, 40, 100):
        pieces = [text[start : start + size] for start in range(0, len(text), size)]
        assert list(map(said, map(request.open().feed, pieces))) == list(map(said, map(request.open().step, pieces)))


def test_plain_text_takes_a_fast_path():
    stream = request_format(Parser("qwen3")).open()
    stream.feed("<think>First")
    assert stream.fast.path(stream.fast, " words").reasoning == " words"


def test_the_problem_codes_are_those_of_the_docs():
    table = (ROOT / "docs/behaviour.md").read_text("utf-8").split("\n## Problems")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)) == problems.CODES


def test_a_contributor_can_print_the_states_of_a_grammar():
    result = CliRunner().invoke(print_states, [str(ROOT / "grammars/glm47.grammar")])
    assert result.exit_code == 0
    assert "'</think>' (switch) -> 0 content" in result.output
    assert "'<tool_call>' NAME (begins a call)" in result.output
