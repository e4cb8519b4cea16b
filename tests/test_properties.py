"""The promises of docs/behaviour.md, for every grammar, on outputs that are drawn from the grammar itself."""

import functools
import itertools
import json
import random

import pytest
from built_ins import calls_any_tool
from hypothesis import given, settings
from hypothesis import strategies as st

from reasoning_parsers import GrammarError, Parser, ParserManager, testing
from reasoning_parsers.grammar.files import built_in_files
from reasoning_parsers.grammar.pairs import has_calls, has_reasoning
from reasoning_parsers.registry import built_in

# A file that has no name is only a part of others.
GRAMMARS = [grammar for grammar in map(built_in, built_in_files()) if grammar.reasoning_names or grammar.tool_names]
WHITESPACE = ("trim", "keep")

every_grammar = pytest.mark.parametrize("grammar", GRAMMARS, ids=lambda grammar: grammar.name)


def can_be_paired(reasoning, tool):
    try:
        ParserManager.get_parser(reasoning, tool)
    except GrammarError as error:
        if "cannot be paired" not in str(error):
            raise
        return False
    return True


def sample_of_pairs(size):
    """Each tool grammar gets a reasoning grammar at random, and some get none. test_names.py tests the refusals."""
    rng = random.Random(0)
    reasoning = [grammar for grammar in GRAMMARS if has_reasoning(grammar)]
    pairs = [(rng.choice(reasoning), tool) for tool in GRAMMARS if has_calls(tool)]
    pairs += [(grammar, None) for grammar in rng.sample(reasoning, 8)] + [(None, t) for _, t in rng.sample(pairs, 8)]
    rng.shuffle(pairs)
    sample = list(itertools.islice((pair for pair in pairs if can_be_paired(*pair)), size))
    assert len(sample) == size
    return sample


def check(strategy, assertion, share):
    """Runs on a share of the profile's examples, since there are many grammars."""
    settings(max_examples=round(settings().max_examples * share))(given(strategy)(assertion))()


def in_both_modes(strategy, make):
    return st.one_of(st.tuples(st.just(mode), strategy(make, whitespace=mode)) for mode in WHITESPACE)


def check_well_formed(make, share):
    def reads_back(case):
        whitespace, output = case
        new_parser = functools.partial(make, tools=output.tools, whitespace=whitespace)
        message = new_parser().parse(output.text)
        assert fields(message) == fields(output.message)
        assert message.problems == []
        testing.assert_promises(new_parser, output.chunks)

    check(in_both_modes(testing.outputs, make), reads_back, share)


def check_any_request(make, strategy, share):
    def keeps_promises(case):
        output, whitespace, tools = case
        options = {"known": {"tools": output.tools}, "unknown": {}, "off": {"tool_choice": "none"}}[tools]
        testing.assert_promises(functools.partial(make, whitespace=whitespace, **options), output.chunks)

    tools = st.sampled_from(["known", "unknown", "off"])
    check(st.tuples(strategy, st.sampled_from(WHITESPACE), tools), keeps_promises, share)


def fields(message):
    calls = [(call.name, json.dumps(json.loads(call.arguments)), call.complete) for call in message.tool_calls]
    return message.reasoning, message.content, calls


@every_grammar
@pytest.mark.sweep
def test_well_formed_output_reads_back_as_its_message(grammar):
    check_well_formed(functools.partial(Parser, grammar), 0.1)


@every_grammar
@pytest.mark.sweep
def test_truncated_output(grammar):
    check_any_request(functools.partial(Parser, grammar), testing.truncated(grammar), 0.08)


@every_grammar
@pytest.mark.sweep
def test_damaged_output(grammar):
    check_any_request(functools.partial(Parser, grammar), testing.damaged(grammar), 0.14)


@pytest.mark.parametrize(("reasoning", "tool"), sample_of_pairs(14), ids=lambda grammar: grammar and grammar.name)
@pytest.mark.sweep
def test_pairs(reasoning, tool):
    make = ParserManager.get_parser(reasoning, tool)
    check_well_formed(make, 0.06)
    check_any_request(make, testing.damaged(make), 0.12)


@pytest.mark.parametrize("grammar", [g for g in GRAMMARS if calls_any_tool(g)], ids=lambda grammar: grammar.name)
@pytest.mark.sweep
def test_a_string_argument_streams_as_it_arrives(grammar):
    tools = [{"name": "f", "parameters": {"properties": {"s": {"type": "string"}}}}]
    parser = Parser(grammar, tools=tools)
    message = {
        "content": parser.parse("").content,
        "tool_calls": [{"name": "f", "arguments": {"s": "so far, and more"}}],
    }
    text = parser.render(message)
    deltas = [parser.parse_delta(character) for character in text[: text.index(", and more")]]
    assert "".join(call.arguments for delta in deltas for call in delta.tool_calls).endswith('"so far')
