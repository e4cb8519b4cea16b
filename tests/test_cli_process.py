"""The command as a process: pipes, signals, workers and terminals."""

import contextlib
import json
import os
import pty
import select
import signal
import subprocess
import sys
import threading

import pytest

PATIENCE = 60  # seconds; reached only by a hang
PARSE = ("parse", "--grammar", "qwen3")


@contextlib.contextmanager
def started(*arguments, python=(), **streams):
    command = [sys.executable, *python, "-m", "reasoning_parsers", *map(str, arguments)]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    environment = {key: value for key, value in os.environ.items() if "COLOR" not in key} | {"TERM": "xterm"}
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child of a background job would ignore it
    process = subprocess.Popen(command, bufsize=0, start_new_session=True, env=environment, **streams)
    signal.signal(signal.SIGINT, usual)
    with process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_output(process):
    assert select.select([process.stdout], [], [], PATIENCE)[0], "nothing was printed"


def on_terminal(stream, *arguments):
    """What the terminal is sent, where `stream` goes to one."""
    ours, theirs = pty.openpty()
    shown = b""
    with started(*arguments, **{"stdout": subprocess.DEVNULL, stream: theirs}) as process:
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # Linux ends it with EIO
            while data := terminal.read(4096):
                shown += data
        assert process.wait(PATIENCE) == 0
    return shown.decode()


@pytest.fixture
def records(tmp_path):
    """Each is larger than a pipe's buffer, so that a write can be interrupted half-way."""
    path = tmp_path / "outputs.jsonl"
    path.write_text("".join(json.dumps({"n": n, "output": "word " * 20_000}) + "\n" for n in range(30)))
    return path


def test_stream_prints_before_a_newline_and_joins_a_split_character():
    with started(*PARSE, "--stream") as process:
        for sent, delta in ((b"<think>Krak\xc3", {"reasoning": "Krak"}), (b"\xb3w", {"reasoning": "ów"})):
            process.stdin.write(sent)
            wait_for_output(process)
            assert json.loads(process.stdout.readline()) == delta
        process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE), process.stderr.read()) == (130, b"")


@pytest.mark.parametrize(("jobs", "python"), [(1, ()), (1, ("-u",)), (2, ())])
@pytest.mark.slow
def test_ctrl_c_ends_quietly_with_whole_records(records, jobs, python):
    with started(*PARSE, "--jsonl", records, "--jobs", jobs, python=python) as process:
        wait_for_output(process)
        os.killpg(process.pid, signal.SIGINT)  # a terminal signals the workers too
        written, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors, written[-1:]) == (130, b"", b"\n")
    assert [json.loads(line)["n"] for line in written.splitlines()] == [0]


@pytest.mark.parametrize("command", [(*PARSE, "--jsonl"), (*PARSE, "--jsonl", "--jobs", 2), ("explain", *PARSE[1:])])
@pytest.mark.slow
def test_a_closed_pipe_ends_quietly(tmp_path, command):
    (tmp_path / "output").write_text('{"output": "a"}')
    with started(*command, tmp_path / "output") as process:
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize(("number", "name"), [(0, b"input"), (1, b"output")])
def test_a_standard_stream_that_is_closed_from_the_start_is_named(number, name):
    with started(*PARSE, preexec_fn=lambda: os.close(number)) as process:
        assert process.stderr.read().endswith(b"standard %s is closed\n" % name)
        assert process.wait(PATIENCE) in (1, 2)


def test_jobs_keep_the_order_and_the_line_numbers(tmp_path):
    lines = [json.dumps({"n": n, "output": f"<think>{n}</think>" + "word " * (n % 900)}) for n in range(1000)]
    lines[700] = "oops"
    (tmp_path / "outputs.jsonl").write_text("\n".join(lines))
    with started(*PARSE, "--jsonl", tmp_path / "outputs.jsonl", "--jobs", 3) as process:
        written, errors = process.communicate(timeout=PATIENCE)
    reasoning = [json.loads(line)["parsed"]["reasoning"] for line in written.splitlines()]
    assert reasoning == [str(n) for n in range(1000) if n != 700]
    assert (process.returncode, errors[:10]) == (1, b"line 701: ")


@pytest.mark.parametrize("jobs", [1, 2])
def test_jsonl_writes_before_its_input_ends_and_workers_end_with_it(records, jobs):
    def feed():
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(records.read_bytes())

    with started(*PARSE, "--jsonl", "--jobs", jobs) as process:
        feeder = threading.Thread(target=feed)
        feeder.start()
        wait_for_output(process)
        process.kill()
        feeder.join(PATIENCE)
        assert process.communicate(timeout=PATIENCE)[0].startswith(b'{"n": 0,')  # a live worker would hold the pipe


def test_progress_is_drawn_on_a_terminal(records):
    assert "100%" in on_terminal("stderr", *PARSE, "--jsonl", records)


def test_explain_colours_its_spans_and_not_what_the_model_asks_for(tmp_path):
    (tmp_path / "output").write_text("<think>a</think>\x1b[2J[blink]b")
    shown = on_terminal("stdout", "explain", *PARSE[1:], tmp_path / "output")
    assert "\x1b[36ma\x1b[0m" in shown
    assert "\x1b[32m\\u001b[2J[blink]b\x1b[0m" in shown


def test_parse_loads_no_library_that_it_does_not_need():
    with started(*PARSE, python=("-X", "importtime")) as process:
        errors = process.communicate(b"a", timeout=PATIENCE)[1].decode()
    loaded = {line.rpartition("|")[2].strip() for line in errors.splitlines()}
    assert loaded & {"click", "rich", "multiprocessing", "transformers"} == {"click"}
