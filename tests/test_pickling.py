"""Factories and messages cross process boundaries."""

import multiprocessing
import pickle

import pytest

from reasoning_parsers import Grammar, ParserManager

PLAN = 'thought = "<plan>" REASONING "</plan>"'
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'


def parse(make, text):
    return make().parse(text)


def essence(message):
    return message.reasoning, message.content, [(call.name, call.arguments) for call in message.tool_calls]


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_message_and_its_deltas_come_back_equal(protocol):
    parser = ParserManager.get_parser("qwen3", "hermes")()
    deltas = list(parser.stream(f"<think>Hm.</think>One.{CALL}{CALL[:-16]}"))
    message = parser.message
    assert message.problems and message.spans and [call.complete for call in message.tool_calls] == [True, False]
    assert pickle.loads(pickle.dumps((message, deltas), protocol)) == (message, deltas)


def test_use_does_not_change_a_factorys_pickle():
    make = ParserManager.get_parser(Grammar(PLAN), "hermes")
    before = pickle.dumps(make)
    parse(make, f"<plan>Hm.</plan>{CALL}")
    assert pickle.dumps(make) == before


def test_a_spawned_process_needs_no_grammar_file(tmp_path):
    base, own = tmp_path / "base.grammar", tmp_path / "own.grammar"
    base.write_text(PLAN)
    own.write_text('use "base.grammar"')
    jobs = [
        (ParserManager.get_parser("qwen3", "hermes"), f"<think>Hm.</think>One.{CALL}"),
        (ParserManager.get_parser(own, "hermes"), f"<plan>Hm.</plan>One.{CALL}"),
        (ParserManager.get_parser(Grammar(PLAN), "hermes"), f"<plan>Hm.</plan>One.{CALL}"),
    ]
    base.unlink()
    own.unlink()
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        messages = pool.starmap_async(parse, jobs).get(timeout=120)
    assert [essence(message) for message in messages] == [("Hm.", "One.", [("f", '{"a": 1}')])] * 3
