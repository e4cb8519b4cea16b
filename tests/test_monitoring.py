"""Counts, log lines and the capture file. tests/extras has the warning about a chat template."""

import json
import os
import stat
import subprocess
import sys

import pytest
from prometheus_client import REGISTRY

from reasoning_parsers import Parser, ParserManager
from reasoning_parsers.engine.problems import CODES
from reasoning_parsers.monitoring import Monitor, RawTurn
from reasoning_parsers.monitoring import monitor as monitor_module

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"properties": {"n": {"type": "string"}}}}}]
CUT = '<tool_call>{"name": "f", "arguments": {"n": "a'
UNKNOWN = '<tool_call>{"name": "secret", "arguments": {}}</tool_call>'
FLAGS = ["--reasoning-parser", "rp_qwen3", "--tool-call-parser", "rp_qwen3-coder"]
# A server that reports the same turn many times.
SERVER = f"""
from reasoning_parsers import Parser
from reasoning_parsers.monitoring import Monitor, RawTurn
monitor, message = Monitor(), Parser("hermes").parse({CUT!r})
for number in range(100):
    monitor.report(message, str(number), RawTurn("x" * 5000))
"""


def report(monitor, output, request_id="r1"):
    monitor.report(Parser("hermes", tools=TOOLS).parse(output), request_id, RawTurn(output, tools=TOOLS))


def count(code):
    return REGISTRY.get_sample_value("reasoning_parsers_problems_total", {"code": code})


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def command(*arguments):
    line = [sys.executable, "-m", "reasoning_parsers", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, encoding="utf-8")


@pytest.fixture
def capture(tmp_path, monkeypatch):
    path = tmp_path / "problems.jsonl"
    monkeypatch.setenv("REASONING_PARSERS_CAPTURE", str(path))
    return path


def test_every_problem_is_counted_by_its_code():
    monitor = Monitor()
    monitor.register_metrics()
    before = {code: count(code) for code in CODES}
    for _ in range(20):
        report(monitor, UNKNOWN + UNKNOWN + CUT)
    grown = {code: count(code) - before[code] for code in CODES}
    assert grown == dict.fromkeys(CODES, 0) | {"unknown_tool": 40, "truncated_call": 20}


def test_a_line_has_the_escaped_id_and_nothing_that_the_model_wrote(caplog):
    report(Monitor(), UNKNOWN + UNKNOWN, "a\n\x1b[2J%s")
    [line] = caplog.messages
    assert line.startswith(r"Request a\n\x1b[2J%s: unknown_tool in call 0") and line.endswith(", and 1 more.")
    assert "secret" not in line


def test_lines_are_limited_for_each_code_and_the_next_says_how_many_were_left_out(caplog, monkeypatch):
    monitor = Monitor()
    for _ in range(25):
        report(monitor, CUT)
    report(monitor, UNKNOWN)
    assert [record.args[1] for record in caplog.records] == ["truncated_call"] * 10 + ["unknown_tool"]
    monkeypatch.setattr(monitor_module, "_WINDOW_SECONDS", 0)
    report(monitor, CUT)
    assert caplog.messages[-1].endswith("15 earlier lines of this kind were left out.")


def test_nothing_is_captured_by_default(monkeypatch):
    monkeypatch.delenv("REASONING_PARSERS_CAPTURE", raising=False)
    assert not Monitor().captures


def test_only_turns_with_a_problem_are_captured_and_only_for_the_owner(capture):
    capture.touch(0o644)
    monitor = Monitor()
    report(monitor, "Fine.")
    report(monitor, CUT + "\ud800\u2028")
    [record] = records(capture)
    assert (record["output"], record["tools"], record["request_id"]) == (CUT + "\ud800\u2028", TOOLS, "r1")
    assert stat.S_IMODE(capture.stat().st_mode) == 0o600


@pytest.mark.slow
def test_the_commands_read_a_captured_turn_as_the_server_did(capture):
    prompt = "long ago " * 500 + "<|im_start|>assistant\n<think>\n"
    output = "Hm.</think><function=f><parameter=n>12</parameter></parameter></function>"
    message = ParserManager.get_parser("qwen3", "qwen3_coder")(tools=TOOLS, prompt=prompt).parse(output)
    Monitor().report(message, "chatcmpl-1", RawTurn(output, prompt, TOOLS))
    assert records(capture)[0]["prompt"] == prompt[-1024:]

    parsed = command("parse", "--jsonl", capture, *FLAGS).stdout
    assert '"reasoning": "Hm."' in parsed and json.dumps('{"n": "12"}') in parsed
    explained = command("explain", "--jsonl", capture, *FLAGS).stdout
    for row in ("line 1, request chatcmpl-1", "reasoning │ Hm.", 'f {"n": "12"}', "malformed_call"):
        assert row in explained


def test_explain_names_each_bad_line_and_goes_on(tmp_path):
    path = tmp_path / "saved.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"output": "One."}\r\n\r\n[]\n{"out\n\xff\n{"output": "Two."}')
    done = command("explain", "--jsonl", path, *FLAGS)
    assert done.returncode == 1 and "One." in done.stdout and "Two." in done.stdout
    assert [line.partition(":")[0] for line in done.stderr.splitlines()[:3]] == ["line 3", "line 4", "line 5"]


@pytest.mark.slow
def test_several_processes_fill_the_file_with_whole_lines_and_no_further(capture, monkeypatch):
    monkeypatch.setenv("REASONING_PARSERS_CAPTURE_MB", "1")
    servers = [subprocess.Popen([sys.executable, "-c", SERVER], stderr=subprocess.DEVNULL) for _ in range(3)]
    assert [server.wait() for server in servers] == [0, 0, 0]
    assert 990_000 < capture.stat().st_size <= 1_000_000
    assert {record["output"] for record in records(capture)} == {"x" * 5000}


def test_a_disk_that_fills_leaves_no_partial_line_and_fails_nothing(capture):
    small_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))"
    done = subprocess.run([sys.executable, "-B", "-c", small_disk + SERVER], capture_output=True, text=True)
    assert done.returncode == 0 and len(records(capture)) == 2
    assert done.stderr.count("the disk is full") == 10


def test_a_moved_file_is_begun_again(capture):
    monitor = Monitor()
    report(monitor, CUT, "old")
    capture.rename(capture.with_suffix(".1"))
    report(monitor, CUT, "new")
    assert [record["request_id"] for record in records(capture)] == ["new"]


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: path.symlink_to(path.with_name("other"))])
def test_what_is_no_regular_file_is_refused_with_a_line(capture, caplog, make):
    make(capture)
    report(Monitor(), CUT)
    assert "Request r1 was not captured" in caplog.text and not capture.with_name("other").exists()


@pytest.mark.parametrize("size", ["0", "-1", "1.5", "big"])
def test_a_size_that_is_no_number_is_refused(capture, monkeypatch, size):
    monkeypatch.setenv("REASONING_PARSERS_CAPTURE_MB", size)
    with pytest.raises(ValueError, match="REASONING_PARSERS_CAPTURE_MB"):
        Monitor()
