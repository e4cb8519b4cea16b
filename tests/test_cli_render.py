"""`render`."""

import json
import os
import subprocess
import sys

import pytest
from otter import run

QWEN = '<think>\nAsk.\n</think>\n\n<tool_call>\n{"name": "f", "arguments": {"s": "1"}}\n</tool_call>'
MISTRAL = '[THINK]Ask.[/THINK][TOOL_CALLS]f[ARGS]{"s": "1"}'
TOOLS = [{"name": "f", "parameters": {"properties": {"s": {"type": "string"}}}}]
RAW = "a\tb\x1b[2J"


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_what_parse_prints_pipes_in():
    parsed = run("parse", "--grammar", "qwen3", text=QWEN).stdout
    assert run("render", "--grammar", "mistral", text="\ufeff" + parsed + "\r\n").stdout == MISTRAL
    assert run("render", "--grammar", "qwen3", text=parsed).stdout == QWEN
    assert run("render", "--grammar", "mistral", "--jsonl", text=parsed).stdout.count("[THINK]") == 1


@pytest.mark.parametrize("jobs", [1, 2])
def test_records_convert_with_their_tools_and_without_their_prompt(jobs):
    record = {"id": 7, "prompt": "<think>\n\n</think>\n\n", "tools": TOOLS, "output": QWEN.partition("\n\n")[2]}
    parsed = run("parse", "--jsonl", "--grammar", "qwen3", text=json.dumps(record)).stdout
    [done] = records(run("render", "--jsonl", "--jobs", jobs, "--grammar", "glm47", text=parsed))
    assert done.pop("rendered") == "</think><tool_call>f<arg_key>s</arg_key><arg_value>1</arg_value></tool_call>"
    assert done == json.loads(parsed)


def test_a_bad_record_is_reported_and_the_rest_go_on():
    lines = '{"m": {"reasoning": "R"}}\n{"content": "no role"}\n{"m": {"content": "C"}}\n'
    flags = "--jsonl", "--grammar", "hermes", "--message-field", "m", "--result-field", "text"
    result = run("render", *flags, text=lines, status=1)
    assert records(result) == [{"m": {"content": "C"}, "text": "C"}]
    assert "line 1: cannot render the message: it has reasoning" in result.stderr
    assert "line 2: no message in the field 'm'" in result.stderr


@pytest.mark.parametrize(("text", "cause"), [("", "it is empty"), ("[]", "no message"), ('{"a": 1}', "no message")])
def test_input_that_is_no_message(text, cause):
    assert cause in run("render", "--grammar", "qwen3", text=text, status=1).stderr


def test_a_flag_for_records_needs_jsonl():
    assert (
        "--message-field needs --jsonl" in run("render", "--grammar", "qwen3", "--message-field", "m", status=2).stderr
    )


def test_the_text_is_exact_in_a_pipe_and_harmless_on_a_terminal():
    message = json.dumps({"content": RAW})
    assert run("render", "--grammar", "qwen3", text=message).stdout_bytes == RAW.encode()
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "reasoning_parsers", "render", "--grammar", "qwen3"]
    subprocess.run(command, input=message.encode(), stdout=terminal, check=True)
    assert os.read(screen, 100).rstrip() == rb"a\tb\u001b[2J"
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("ending", ["", "<parameter=pa", "<parameter=path>a"])
def test_a_cut_off_call_is_never_made_whole(ending):
    parsed = run("parse", "--grammar", "qwen3_coder", text="<tool_call><function=delete>" + ending).stdout
    result = run("render", "--grammar", "hermes", text=parsed, status=1)
    assert (result.stdout, "'delete'" in result.stderr) == ("", True)
