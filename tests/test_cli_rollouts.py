"""The flags for files of rollouts: `--strict`, `--ids-field`, paths, `--summary` and `--drop-reasoning`."""

import json

import pytest
from conformance.runner import load_cases
from otter import run
from test_cli_process import on_terminal
from toy_tokenizers import encode, with_markers

from reasoning_parsers.cli import options
from reasoning_parsers.registry import built_in

QWEN = ("--grammar", "qwen3")
CALL = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
UNCLOSED = CALL.removesuffix("</tool_call>")
TOKENIZER = with_markers(built_in("qwen3"))


def jsonl(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(options, "load_tokenizer", lambda name: TOKENIZER)
    return "--model", "toy"


@pytest.mark.parametrize("command", [("parse",), ("parse", "--stream"), ("parse", "--jsonl"), ("explain",)])
def test_strict(command):
    text = jsonl({"output": UNCLOSED}) if "--jsonl" in command else UNCLOSED
    assert "off_format" not in run(*command, *QWEN, text=text).stdout
    assert "off_format" in run(*command, *QWEN, "--strict", text=text).stdout


def test_a_broken_schema_ends_the_command_or_is_its_records_fault():
    tools = [{"name": "f", "parameters": {"type": "thing"}}]
    flags = "parse", "--jsonl", "--strict", *QWEN
    assert run(*flags, "--tools", json.dumps(tools), status=1).stderr.startswith("Error: the schema of the tool 'f'")
    result = run(*flags, text=jsonl({"output": "a", "tools": tools}, {"output": "b"}), status=1)
    assert result.stderr.startswith("line 1: the schema of the tool 'f'") and len(records(result)) == 1


@pytest.mark.parametrize(
    ("path", "record"),
    [
        ("a.choices.0.text", {"a": {"choices": [{"text": "C"}]}}),
        ("turns.-1", {"turns": ["x", "C"]}),
        ("a.0", {"a": {"0": "C"}}),
        ("a.b", {"a.b": "C", "a": {"b": "x"}}),
    ],
)
def test_a_path_leads_to_a_nested_field(path, record):
    [done] = records(run("parse", "--jsonl", *QWEN, "--output-field", path, text=jsonl(record)))
    assert done.pop("parsed")["content"] == "C"
    assert done == record


@pytest.mark.parametrize("record", [{}, {"a": "text"}, {"a": ["x"]}, {"a": [None, None]}, {"a": [0, {"b": 1}]}])
def test_a_path_that_leads_to_no_text_is_a_bad_line(record):
    result = run("parse", "--jsonl", *QWEN, "--output-field", "a.1.b", text=jsonl(record), status=1)
    assert "line 1: no text in the field 'a.1.b'" in result.stderr


def test_ids_are_parsed_and_get_token_spans(model):
    ids = encode(TOKENIZER, f"<think>R</think>{CALL}<|im_end|>")
    text = jsonl({"r": {"ids": ids}}, {"r": {"ids": json.dumps(ids)}})
    first, second = records(run("parse", "--jsonl", "--strict", *QWEN, *model, "--ids-field", "r.ids", text=text))
    parsed = first["parsed"]
    assert (parsed["reasoning"], parsed["problems"], parsed["ended"]) == ("R", [], True)
    [span] = [span for span in parsed["token_spans"] if span["call"] == 0]
    assert ids[span["start"] : span["end"]] == encode(TOKENIZER, CALL)
    assert second["parsed"]["token_spans"] == parsed["token_spans"]


def test_ids_go_with_the_text_where_both_are_named(model):
    text = jsonl({"text": "<think>R", "ids": [token for c in "<think>R" for token in encode(TOKENIZER, c)]})
    [done] = records(run("parse", "--jsonl", *QWEN, *model, "--ids-field", "ids", "--output-field", "text", text=text))
    assert done["parsed"]["content"] == "<think>R"


@pytest.mark.parametrize("ids", [None, "Four.", [1.5], [True], [[1]]])
def test_what_is_no_list_of_ids_is_a_bad_line(model, ids):
    result = run("parse", "--jsonl", *QWEN, *model, "--ids-field", "ids", text=jsonl({"ids": ids}), status=1)
    assert result.stderr.startswith("line 1: ") and "id" in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--summary",), "--summary needs --jsonl"),
        (("--ids-field", "ids"), "--ids-field needs --jsonl"),
        (("--jsonl", "--ids-field", "ids"), "--model"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(flags, cause):
    assert cause in run("parse", *QWEN, *flags, status=2).stderr


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_summary_counts_records_and_names_their_first_lines(jobs):
    text = jsonl({"output": "C", "parsed": 1}) + "\n[]\n" + jsonl({"output": CALL * 2}, *[{"output": UNCLOSED}] * 7)
    result = run("parse", "--jsonl", "--summary", "--strict", "--jobs", jobs, *QWEN, text=text, status=1)
    calls = {"count": 8, "lines": [4, 5, 6, 7, 8]}
    assert records(result) == [
        {
            "records": 9,
            "with_problems": 7,
            "problems": {"off_format": {"count": 7, "lines": [5, 6, 7, 8, 9]}},
            "finish_reasons": {"tool_calls": calls, "stop": {"count": 1, "lines": [1]}},
            "tools": {"f": calls},
        }
    ]
    assert result.stderr.startswith("line 3: ")


def test_a_summary_is_a_table_on_a_terminal(tmp_path):
    path = tmp_path / "rollouts.jsonl"
    path.write_text(jsonl({"output": "<think>R"}, {"output": CALL.replace('"f"', r'"[red]\u001b[2J"')}))
    rows = [line.split() for line in on_terminal("stdout", "parse", "--jsonl", "--summary", *QWEN, path).splitlines()]
    assert ["problems", "unclosed_reasoning", "1", "50.0%", "1"] in rows
    assert ["tools", r"[red]\u001b[2J", "1", "50.0%", "2"] in rows
    assert ["Records:", "2.", "With", "problems:", "1."] in rows


@pytest.mark.parametrize(
    ("family", "reasoning", "expected"),
    [("hermes", "R", "C"), ("mistral", "a[/THINK]b", "C"), ("mistral", "R", "[THINK]R[/THINK]C")],
)
def test_only_reasoning_that_cannot_be_held_is_dropped(family, reasoning, expected):
    message = {"reasoning_content": reasoning, "content": "C"}
    flags = "render", "--grammar", family, "--drop-reasoning"
    assert run(*flags, text=json.dumps(message)).stdout == expected
    [done] = records(run(*flags, "--jsonl", "--message-field", "turns.0", text=jsonl({"turns": [message]})))
    assert done == {"turns": [message], "rendered": expected}


def test_reasoning_is_not_dropped_unasked_or_where_it_is_all_there_is():
    flags = "render", "--grammar", "hermes"
    assert "--drop-reasoning leaves" in run(*flags, text='{"reasoning": "R", "content": "C"}', status=1).stderr
    assert "it has reasoning" in run(*flags, "--drop-reasoning", text='{"reasoning": "R"}', status=1).stderr


@pytest.mark.parametrize(
    "case", [c for c in load_cases("templates") if c["id"].startswith("glm45/")], ids=lambda c: c["id"]
)
def test_glm45_renders_what_its_template_writes(case):
    flags = "--grammar", "glm45", "--tools", json.dumps(case.get("tools") or [])
    parsed = run("parse", *flags, "--prompt", case["prompt"], text=case["output"]).stdout
    expected = case["output"].removesuffix("<|observation|>").removesuffix("<|user|>")
    assert run("render", *flags, "--prompt", case["prompt"], text=parsed).stdout == expected
    if case["prompt"].endswith("<|assistant|>"):
        assert run("render", *flags, text=parsed).stdout == expected
