"""One request's constraint cannot hurt the others: not by its size, not by its compile time, and not across a fork."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from toy_tokenizers import byte_level, encode

from reasoning_parsers import InvalidRequestError
from reasoning_parsers.structured_output import Request, StructuredOutputManager, StructuredOutputsParams

TOKENIZER = byte_level(["<|stop|>"])
EOS = TOKENIZER.token_to_id("<|stop|>")


def start(manager, **fields):
    request = Request("a", [], StructuredOutputsParams(**fields))
    manager.grammar_init(request)
    return request


def says_yes(manager):
    return start(manager, choice=["yes", "no"]).wait(20).accept_tokens([*encode(TOKENIZER, "yes"), EOS])


@pytest.fixture
def stalled(monkeypatch):
    """Makes a manager on which a regex that begins with `s` compiles only once `release` is set."""
    release = threading.Event()

    def make(**options):
        manager = StructuredOutputManager(TOKENIZER, eos_token_ids=EOS, **options)
        real = manager._backend.compile
        monkeypatch.setattr(
            manager._backend, "compile", lambda spec: (spec.text[0] != "s" or release.wait()) and real(spec)
        )
        return manager, release

    yield make
    release.set()


def test_small_constraints_do_not_queue_behind_slow_ones(stalled):
    manager, _ = stalled()
    slow = [start(manager, regex=f"s{{{1000 + number}}}") for number in range(20)]
    assert start(manager, regex="a").wait(20).accept_tokens(encode(TOKENIZER, "a"))
    slow += [start(manager, regex=f"s{number}") for number in range(20)]
    assert says_yes(manager)
    assert not any(request.ready for request in slow)


def test_a_late_compile_fails_its_request_and_serves_a_retry(stalled):
    manager, release = stalled(compile_timeout=0.05)
    requests = [start(manager, regex=f"s{{{100 + number}}}") for number in range(6)]
    for request in requests:
        with pytest.raises(InvalidRequestError, match="`regex` was not compiled within the time limit"):
            request.wait()
    release.set()
    manager._compile_timeout = 20
    for length in (100, 105):  # one ran on, and the other never began
        assert start(manager, regex=f"s{{{length}}}").wait().accept_tokens([*encode(TOKENIZER, "s" * length), EOS])
    assert not manager.accept_tokens(requests[0], encode(TOKENIZER, "s"))


IN_A_PROCESS = """
import json, os, resource, signal, sys
from test_gate_isolation import *

manager = StructuredOutputManager(TOKENIZER, sys.argv[1], eos_token_ids=EOS)
assert says_yes(manager)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(120)
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2 * 1024**3
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for fields in json.load(sys.stdin):
    try:
        request = start(manager, **fields)
        assert start(manager, regex="a+").wait(20) and says_yes(manager)
        request.wait()
        print("compiled", flush=True)
    except InvalidRequestError as error:
        print("limit" if "limit of" in str(error) else "refused", flush=True)
os._exit(0)
"""
LIST = {"type": "array", "items": {"type": "integer"}}
# A constraint, and what becomes of it on guidance, xgrammar and outlines.
OVERSIZED = [
    ({"json": LIST | {"maxItems": 2147483647}}, "compiled compiled compiled"),
    ({"json": LIST | {"maxItems": 1_000_000}}, "limit compiled limit"),
    ({"json": LIST | {"minItems": 2147483647}}, "limit limit limit"),
    ({"json": {"anyOf": [LIST | {"maxItems": 30_000 + n} for n in range(50)]}}, "limit compiled limit"),
    ({"json": {"type": "string", "maxLength": 2147483647}}, "compiled compiled compiled"),
    ({"json": {"type": "string", "maxLength": 1_000_000}}, "compiled compiled limit"),
    ({"json": {"type": "string", "pattern": "^[a-z]{1,10000}$"}}, "compiled compiled limit"),
    ({"regex": "((a{100}){100}){100}"}, "compiled compiled limit"),
    ({"grammar": "start: %json " + json.dumps(LIST | {"maxItems": 2147483647})}, "limit compiled refused"),
]


@pytest.mark.parametrize(("column", "backend"), list(enumerate(["guidance", "xgrammar", "outlines"])))
def test_a_forked_manager_survives_oversized_constraints_in_two_gigabytes(column, backend):
    folders = [str(Path(__file__).parent), str(Path(__file__).parents[1])]
    program = [sys.executable, "-c", f"import sys; sys.path += {folders!r}\n{IN_A_PROCESS}", backend]
    given = json.dumps([fields for fields, _ in OVERSIZED])
    result = subprocess.run(program, input=given, capture_output=True, text=True)
    expected = [outcomes.split()[column] for _, outcomes in OVERSIZED]
    assert (result.returncode, result.stdout.split()) == (0, expected), result.stderr[-2000:]
