"""`detect --outputs` and the hint of `explain`, which judge names by real outputs and need no chat template."""

import json

import pytest
from otter import run, saved

from reasoning_parsers import Message, ParserManager, ToolCall

CALL = ToolCall("", "tide", '{"port": "Cork", "note": "one\\ntwo"}')
MESSAGES = [Message(reasoning="Ask.", tool_calls=[CALL]), Message(reasoning="Easy.", content="Four.")]
HERMES = '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'


def lines(*outputs):
    return "".join(json.dumps({"output": output}) + "\n" for output in outputs)


@pytest.mark.parametrize(
    "names", [("qwen3", "hermes"), ("qwen3", "qwen3_coder"), ("gemma4", "gemma4"), ("mistral", "mistral")]
)
def test_the_names_that_wrote_the_outputs_come_first(names):
    outputs = map(ParserManager.get_parser(*names)().render, MESSAGES)
    result = run("detect", "--outputs", "-", text=lines(*outputs))
    assert result.stdout == "--reasoning-parser {} --tool-call-parser {}\n".format(*names)
    assert "reads calls in 1 of 2 outputs" in result.stderr


def test_reasoning_that_the_prompt_opened_gets_a_name_that_starts_inside():
    name = run("detect", "--outputs", "-", text=lines("Easy.\n</think>\n\nFour.")).stdout.split()[1]
    assert ParserManager.get_parser(name, None)().parse("Hm.</think>Five.").reasoning == "Hm."


def test_files_as_they_are_saved(tmp_path):
    nested = "\ufeff\r\n" + json.dumps({"choices": [{"text": HERMES}]}) + "\r\n\r\n"
    for text, flags in ((HERMES, ()), (nested, ("--output-field", "choices.0.text"))):
        assert run("detect", "--outputs", saved(tmp_path / "a", text), *flags).stdout == "--tool-call-parser hermes\n"


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (lines("Four.", '{"name": "Ann", "age": 7}', "Use <b>f(x)</b> [1]."), (), "no parser was detected"),
        (lines(HERMES) + "{oops\n", (), "line 2: not valid JSON"),
        (lines(HERMES) + '{"output": "a", "tools": 3}\n', (), "line 2: tools must be a list"),
        ("\n", (), "there is no output in it"),
        (HERMES, ("--tools", '[{"name": "other"}]'), "no parser was detected"),
    ],
)
def test_no_name_comes_with_the_cause(text, flags, cause):
    assert cause in run("detect", "--outputs", "-", *flags, text=text, status=1).stderr


@pytest.mark.parametrize("flags", [(), ("--draft",), ("a.jinja", "--outputs", "-"), ("a.jinja", "--tools", "[]")])
def test_flags_that_do_not_go_together(flags):
    run("detect", *flags, status=2)


@pytest.mark.parametrize(
    ("text", "flags", "is_hinted"),
    [
        (HERMES, ("--grammar", "mistral"), True),
        (HERMES, ("--reasoning-parser", "qwen3"), True),
        (HERMES, ("--grammar", "mistral", "--tools", '[{"name": "now"}]'), True),
        (HERMES, ("--grammar", "mistral", "--tools", '[{"name": "other"}]'), False),
        (HERMES, ("--grammar", "mistral", "--tool-choice", "none"), False),
        (HERMES, ("--grammar", "hermes"), False),
        (f"Like this:\n```\n{HERMES}\n```\nShall I?", ("--grammar", "hermes"), False),
        ("Use <b>f(x)</b> [1].", ("--grammar", "hermes"), False),
    ],
)
def test_explain_names_a_parser_that_would_have_read_the_call(text, flags, is_hinted):
    last = run("explain", *flags, text=text).stdout.splitlines()[-1]
    assert last.startswith("hint      │ --tool-call-parser hermes would read a call" if is_hinted else "finish")
