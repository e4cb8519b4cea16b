"""The commands, run in this process. test_cli_process.py has what needs pipes, signals or a terminal."""

import io
import json
import re
import sys
import types
import unicodedata
from pathlib import Path

import pytest
from click.testing import CliRunner

from reasoning_parsers.cli import main
from reasoning_parsers.cli.reading import read_pieces

EXAMPLES = Path(__file__).parent.parent / "examples"
QWEN = ("--reasoning-parser", "qwen3", "--tool-call-parser", "hermes")
CODER = ("--tool-call-parser", "qwen3_coder")
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
TAGGED = "<tool_call>\n<function=f>\n<parameter=a>\n7\n</parameter>\n</function>\n</tool_call>"
STRING_TOOLS = [{"name": "f", "parameters": {"properties": {"a": {"type": "string"}}}}]
GRAMMAR = 'use hermes\n\nthought = "<plan>" REASONING "</plan>"\n'
CONTROLS = "".join(map(chr, [*range(10), 11, 12, *range(14, 32), *range(0x7F, 0xA0)]))
CONTROLS += "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\ud800"
SAVED = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text + "\n \n",
    "no last newline": lambda text: text.rstrip("\n"),
}


def run(*arguments, text="", status=0):
    data = text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass")
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], data, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def lines(result):
    """Standard output as strict JSON lines."""
    return [
        json.loads(line, parse_constant=pytest.fail, parse_int=lambda s: int(s) if len(s) < 99 else s)
        for line in result.stdout_bytes.decode().splitlines()
    ]


def parse(text, *flags):
    [message] = lines(run("parse", *flags, text=text))
    return message


def arguments(message):
    return [json.loads(call["function"]["arguments"]) for call in message["tool_calls"]]


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def saved(path, text):
    path.write_bytes(text.encode())
    return path


def test_the_example_is_reasoning_and_then_a_call():
    message = parse("", EXAMPLES / "smollm3-output.txt", *QWEN, "--tools", EXAMPLES / "tools.json")
    assert message.pop("reasoning").startswith("Okay, the user wants to book a table")
    assert arguments(message) == [{"people": 2, "outdoor": True, "names": ["Ana", "Li"]}]
    assert message.pop("tool_calls")[0]["function"]["name"] == "book"
    assert message == {"role": "assistant", "content": None, "finish_reason": "tool_calls", "problems": []}


def test_a_cut_off_call_is_a_problem_and_not_a_failure():
    message = parse(CALL[:-16], *QWEN)
    assert message["finish_reason"] == "length"
    assert [problem["code"] for problem in message["problems"]] == ["truncated_call"]


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("", QWEN, {"content": None, "finish_reason": "stop"}),
        ("<think>a</think>b", ("--reasoning_parser=QWEN3",), {"reasoning": "a", "content": "b"}),
        ("<think>a</think>b", ("--grammar", "qwen3"), {"reasoning": "a", "content": "b"}),
        ("<think>a</think>b", CODER, {"content": "<think>a</think>b"}),
        ("<think>a</think>b", (*QWEN, "--reasoning-key", "reasoning_content"), {"reasoning_content": "a"}),
        ("<think>\na\n</think>\nb", (*QWEN, "--whitespace", "keep"), {"reasoning": "\na\n", "content": "\nb"}),
        ("a</think>b", (*QWEN, "--prompt", "<|im_start|>assistant\n<think>"), {"reasoning": "a"}),
        ("b", ("--grammar", "qwen3_5", "--chat-template-kwargs", '{"enable_thinking": false}'), {"content": "b"}),
        (CALL, (*QWEN, "--tool-choice", "none"), {"content": CALL}),
        (CALL, (*QWEN, "--tool-choice", '{"type": "none"}'), {"content": CALL}),
        (CALL, (*QWEN, "--tools", "[]"), {"content": CALL}),
        ("a\r\nb", QWEN, {"content": "a\nb"}),
        ("a\r\nb\r", (*QWEN, "--keep-cr"), {"content": "a\r\nb\r"}),
    ],
)
def test_flags(text, flags, expected):
    assert expected.items() <= parse(text, *flags).items()


def test_tools_type_the_arguments():
    assert arguments(parse(TAGGED, *CODER)) == [{"a": 7}]
    assert arguments(parse(TAGGED, *CODER, "--tools", json.dumps(STRING_TOOLS))) == [{"a": "7"}]


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(tmp_path, save):
    message = parse(
        "",
        saved(tmp_path / "output.txt", save(f"a\nb\n</plan>\n{TAGGED}\n")),
        *("--reasoning-parser", saved(tmp_path / "my.grammar", save(GRAMMAR)), *CODER),
        *("--tools", saved(tmp_path / "tools.json", save(json.dumps(STRING_TOOLS, indent=2) + "\n"))),
        *("--prompt", saved(tmp_path / "prompt.txt", save("<|im_start|>assistant\n<plan>\n"))),
    )
    assert (message["reasoning"].strip(), message["content"], arguments(message)) == ("a\nb", None, [{"a": "7"}])
    records = jsonl({"output": "a\r\n"}, {"output": "b"})
    assert (
        run("parse", "--jsonl", *QWEN, text=save(records)).stdout == run("parse", "--jsonl", *QWEN, text=records).stdout
    )


def test_a_grammar_file_gives_both_halves(tmp_path):
    message = parse(f"<plan>a</plan>{CALL}", "--grammar", saved(tmp_path / "my.grammar", GRAMMAR))
    assert (message["reasoning"], arguments(message)) == ("a", [{"a": 1}])


def test_characters_and_crlf_may_be_split_between_reads():
    class ByteByByte(io.BytesIO):
        def read1(self):
            return self.read(1)

    assert "".join(read_pieces(ByteByByte("\ufeffó\r\n🙂\r\n".encode()))) == "ó\n🙂\n"


def test_stream_ends_with_the_flush_and_the_finish_reason():
    *deltas, last = lines(run("parse", "--stream", *QWEN, text="<think>a </thin"))
    assert "".join(delta["reasoning"] for delta in deltas) == "a </thin"
    assert (last["finish_reason"], last["problems"][0]["code"]) == ("stop", "unclosed_reasoning")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "name the format"),
        (("--reasoning-parser", "qwen33"), "Did you mean qwen3"),
        (("--grammar", "missing.grammar"), "cannot read the grammar"),
        (("--grammar", "bad.grammar"), "bad.grammar:1"),
        (("--grammar", "qwen3", *CODER), "whole format"),
        (("--reasoning-parser", "hf"), "tokenizer"),
        ((*QWEN, "missing.txt"), "missing.txt"),
        ((*QWEN, "utf16.txt"), "utf16.txt: not UTF-8"),
        ((*QWEN, "--tools", "utf16.txt"), "utf16.txt: not UTF-8"),
        ((*QWEN, "--tools", "missing.json"), "cannot read 'missing.json'"),
        ((*QWEN, "--tools", "[{'name': 'f'}]"), "'--tools': not valid JSON"),
        ((*QWEN, "--tools", "[\n// mine\n]"), r"line 2, column 1, near '[\n// mine\n]'"),
        ((*QWEN, "--tools", "empty.json"), "it is empty"),
        ((*QWEN, "--tools", "[" * 500_000), "nested too deeply"),
        ((*QWEN, "--tools", "{}"), "tools must be a list"),
        ((*QWEN, "--tools", "[{}]", "--jsonl"), "has no name"),
        ((*QWEN, "--prompt", "missing.txt"), "cannot read 'missing.txt'"),
        ((*QWEN, "--tool-choice", "always"), "tool_choice must be"),
        ((*QWEN, "--chat-template-kwargs", "[]"), "must be an object"),
        ((*QWEN, "--stream", "--jsonl"), "choose one"),
        ((*QWEN, "--jobs", "2"), "--jobs needs --jsonl"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    Path("bad.grammar").write_text("call = NAME missing\n")
    Path("empty.json").touch()
    Path("utf16.txt").write_text("[]", encoding="utf-16")
    result = CliRunner().invoke(main, ["parse", *flags], "", catch_exceptions=False)
    assert result.exit_code in (1, 2)
    assert (result.stdout, result.stderr.count("Error:")) == ("", 1)
    assert cause in result.stderr


def test_model_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install ".[transformers]"' in run("parse", *QWEN, "--model", "m", status=1).stderr


def test_model_never_trusts_remote_code(monkeypatch):
    def from_pretrained(name, *, trust_remote_code):
        raise ValueError(f"trust_remote_code={trust_remote_code}")

    loader = types.SimpleNamespace(from_pretrained=from_pretrained)
    monkeypatch.setitem(sys.modules, "transformers", types.SimpleNamespace(AutoTokenizer=loader))
    assert "tokenizer of 'm': trust_remote_code=False" in run("parse", *QWEN, "--model", "m", status=1).stderr


@pytest.mark.parametrize("command", [("parse",), ("parse", "--stream"), ("parse", "--jsonl"), ("explain",)])
def test_control_characters_are_never_written_raw(command):
    text = f'<think>{CONTROLS}</think>\r{CONTROLS}<tool_call>{{"name": "f\x9b", "arguments": {{"a": "{CONTROLS}'
    if "--jsonl" in command:
        text = json.dumps({"output": text}, ensure_ascii=False, separators=(",", ":\t\r"))
    written = run(*command, *QWEN, "--keep-cr", "--tools", json.dumps(STRING_TOOLS), text=text).stdout_bytes.decode()
    assert {character for character in written if unicodedata.category(character).startswith("C")} == {"\n"}
    assert r"\u001b" in written


def test_escaped_control_characters_keep_their_value():
    assert parse(f"a{CONTROLS}b", *QWEN)["content"] == f"a{CONTROLS}b"


@pytest.mark.parametrize("value", ["9" * 5000, "NaN", "1e999", '1, "a": 2', r'"\ud800\u0000"'], ids=lambda v: v[:9])
def test_odd_values_in_calls_and_tools_give_valid_json(value):
    tools = f'[{{"name": "f", "parameters": {{"properties": {{"a": {{"const": {value}}}}}}}}}]'
    for text, flags in ((CALL.replace("1", value), QWEN), (TAGGED.replace("7", value), CODER)):
        message = parse(text, *flags, "--tools", tools)
        written = message["tool_calls"][0]["function"]["arguments"]
        if message["finish_reason"] == "tool_calls":
            assert "a" in json.loads(written, parse_constant=pytest.fail, parse_int=str)
        else:
            assert [problem["code"] for problem in message["problems"]] == ["invalid_arguments"]


def test_jsonl_keeps_fields_that_share_a_name_with_the_message():
    record = {"id": 1, "content": "mine", "finish_reason": "length", "output": "<think>a</think>b"}
    parsed = {"role": "assistant", "content": "b", "reasoning": "a", "finish_reason": "stop", "problems": []}
    assert lines(run("parse", "--jsonl", *QWEN, text=jsonl(record))) == [{**record, "parsed": parsed}]


def test_jsonl_copies_other_fields_as_written():
    fields = f'"big": {"9" * 5000}, "far": 1e999, "exact": 0.10000000000000000001, "k": 1, "k": 2, "s": "\\"NaN\\ud800"'
    result = run("parse", "--jsonl", *QWEN, text=f'{{{fields}, "odd": [NaN, -Infinity], "output": "NaN"}}')
    assert result.stdout.startswith(f'{{{fields}, "odd": ["NaN", "-Infinity"], "output": "NaN", "parsed": ')
    assert lines(result)[0]["parsed"]["content"] == "NaN"


def test_jsonl_fields_can_be_renamed():
    flags = ("--output-field", "text", "--result-field", "message")
    [record] = lines(run("parse", "--jsonl", *QWEN, *flags, text=jsonl({"text": "b", "parsed": 1})))
    assert (record["parsed"], record["message"]["content"]) == (1, "b")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"output": "a", "prompt": None}, {"reasoning": "a"}),
        ({"output": "a", "prompt": "<think></think>"}, {"content": "a"}),
        ({"output": "a", "prompt": [{"role": "user", "content": "</think>"}]}, {"reasoning": "a"}),
        ({"output": "a", "chat_template_kwargs": {"enable_thinking": False}}, {"content": "a"}),
        ({"output": "</think>" + TAGGED, "tools": None}, {"content": TAGGED}),
        ({"output": "</think>" + TAGGED, "tools": STRING_TOOLS}, {"finish_reason": "tool_calls"}),
        ({"output": "</think>" + TAGGED, "tools": json.dumps(STRING_TOOLS)}, {"finish_reason": "tool_calls"}),
        ({"output": "</think>" + TAGGED, "tools": STRING_TOOLS, "tool_choice": "none"}, {"content": TAGGED}),
    ],
)
def test_a_record_overrides_the_flags_for_itself_alone(fields, expected):
    text = jsonl(fields, {"output": "next"})
    first, second = lines(run("parse", "--jsonl", "--grammar", "qwen3_5", "--tools", "[]", text=text))
    assert expected.items() <= first["parsed"].items()
    assert second["parsed"]["reasoning"] == "next"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"output": "a', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"text": "a"}', "--output-field"),
        (b'{"output": null}', "--output-field"),
        (b'{"output": "a", "parsed": 1}', "--result-field"),
        (b'{"output": "a", "tools": 1}', "tools must be a list"),
        (b'{"output": "a", "tools": "f"}', "the field 'tools'"),
        (b'{"output": "a", "prompt": 1}', "prompt"),
        (b'{"output": "\xf3"}', "not UTF-8"),
        pytest.param(b"[" * 500_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_reported_by_number_and_the_rest_go_on(line, cause):
    result = run("parse", "--jsonl", *QWEN, text=b'{"output": "a"}\n\n%b\n{"output": "b"}\n' % line, status=1)
    assert [record["parsed"]["content"] for record in lines(result)] == ["a", "b"]
    assert re.fullmatch(f"line 3: .*{cause}.*\nError: 1 bad line was left out.\n", result.stderr)


def test_explain_reads_without_colour_and_leaves_rich_markup_alone():
    text = '<think>[red]a[/oops]\n:smile:</think>b<tool_call>{"name": "f", "arguments": {"a'
    *shown, problem, finish = run("explain", *QWEN, text=text).stdout.splitlines()
    assert shown == [
        "markup    │ <think>",
        "reasoning │ [red]a[/oops]↵",
        "reasoning │ :smile:",
        "markup    │ </think>",
        "content   │ b",
        'tool_call │ <tool_call>{"name": "f", "arguments": {"a',
        f"here      │ ↑ truncated_call (call 0, position {len(text)})",
        "",
        'call      │ f {"a (incomplete)',
    ]
    assert problem.startswith("problem   │ truncated_call: ")
    assert finish == "finish    │ length"


DRAFT = '<think>Or <tool_call>{"name": "f", "arguments": {}}</tool_call>? No.</think>'


def test_explain_breaks_a_span_where_a_problem_was_met():
    lines = run("explain", *QWEN, text=DRAFT).stdout.splitlines()
    assert lines[1:4] == [
        "reasoning │ Or ",
        "here      │ ↓ quoted_call (position 10)",
        'reasoning │ <tool_call>{"name": "f", "arguments": {}}</tool_call>? No.',
    ]


@pytest.mark.parametrize("flags", [[], ["--stream"]], ids=str)
def test_a_problem_has_its_call_and_position(flags):
    text = DRAFT + '<tool_call>{"name": "f", "arguments": {}}</tool_call><tool_call>{"name": "g", "arguments": {'
    problems = json.loads(run("parse", *QWEN, *flags, text=text).stdout.splitlines()[-1])["problems"]
    places = [(problem["code"], problem["call"], problem["position"]) for problem in problems]
    assert places == [("quoted_call", None, 10), ("truncated_call", 1, len(text))]


def test_list_shows_names_kinds_and_families():
    rows = [line.split() for line in run("list").stdout.splitlines()]
    assert ["deepseek_r1", "reasoning", "deepseek_r1"] in rows
    assert ["openai", "tool", "openai_gptoss"] in rows
    assert ["mistral", "reasoning,tool", "mistral"] in rows


def test_errors_give_advice_in_the_terms_of_the_command_line():
    assert "--model" in run("parse", "--reasoning-parser", "auto", status=1).stderr
    assert "'reasoning_content'" in run("parse", "--grammar", "qwen3", "--reasoning-key", "x", status=2).stderr
