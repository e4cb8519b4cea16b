"""Factories and messages cross process boundaries."""

import multiprocessing
import pickle
from types import SimpleNamespace

import pytest

from reasoning_parsers import Grammar, InvalidRequestError, ParserManager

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


@pytest.mark.slow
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


# `get_parser("auto", "auto")` as 0.1.0 pickled it. It names the module ".templates.detection", which has moved.
AUTO_OF_0_1_0 = (
    b"\x80\x04\x95\x14\x01\x00\x00\x00\x00\x00\x00\x8c\tfunctools\x94\x8c\x07partial\x94\x93\x94\x8c\x18"
    b"reasoning_parsers.parser\x94\x8c\x06Parser\x94\x93\x94\x85\x94R\x94(h\x05\x8c\x1breasoning_parsers.selection"
    b"\x94\x8c\x07Pending\x94\x93\x94)\x81\x94}\x94(\x8c\treasoning\x94\x8c\x1areasoning_parsers.registry\x94\x8c\r"
    b"FromTokenizer\x94\x93\x94)\x81\x94}\x94(\x8c\x04name\x94\x8c\x04auto\x94\x8c\x06module\x94\x8c\x14"
    b".templates.detection\x94\x8c\x16pairs_only_with_itself\x94\x89ub\x8c\x04tool\x94h\x11ub\x85\x94}\x94Nt\x94b."
)


def test_an_auto_factory_of_the_first_release_still_detects():
    make = pickle.loads(AUTO_OF_0_1_0)
    assert make.args == ParserManager.get_parser("auto", "auto").args
    with pytest.raises(InvalidRequestError, match="there is no chat template"):  # only detection says this
        make(SimpleNamespace(chat_template=None))
