"""Every family, on a tiny tokenizer that has its markers: the constraint of a whole turn."""

import pytest
import xgrammar
from built_ins import calls_any_tool
from vllm.reasoning import ReasoningParserManager
from vllm_kit import SCHEMA, WEATHER, Chat, encode, toy_tokenizer

from reasoning_parsers import Message, Parser, ToolCall, registry
from reasoning_parsers.grammar.alternatives import as_written, markers
from reasoning_parsers.grammar.expressions import written
from reasoning_parsers.grammar.files import built_in_files, format_of

FAMILIES = {g.reasoning_names[0]: g for g in map(registry.built_in, built_in_files()) if g.reasoning_names}
del FAMILIES["minimax_m2_append_think"]  # it cannot render reasoning, and has the markers of minimax_m2
del FAMILIES["functionary_v32"]  # it has an answer, but no reasoning
WITH_CALLS = [name for name, grammar in FAMILIES.items() if calls_any_tool(grammar)]
ANSWER = '{"city": "Oslo"}'
ON = {"enable_thinking": True, "thinking": True}


def header_of(name):
    header = format_of(FAMILIES[name], ON).header
    return "Hi." + (written(as_written(header)) if header else "")


def opener_of(name):
    return written(as_written(format_of(FAMILIES[name], ON).thoughts[0].opener, header=False))


def turn(name, tool, prompt, **body):
    return Chat(f"rp_{name}", tool and f"rp_{tool}", prompt, toy_tokenizer(name), chat_template_kwargs=ON, **body)


def ids_of(chat, name, prompt, message):
    """The message as the model would write it, up to an end token."""
    parser = Parser(FAMILIES[name], tools=WEATHER, prompt=prompt, chat_template_kwargs=ON)
    ids = encode(parser.render(message), chat.tokenizer)
    return ids[:-1] if ids[-1] in end_ids(chat, name) else ids


def end_ids(chat, name):
    ends = [encode(end, chat.tokenizer) for end in markers(format_of(FAMILIES[name], ON).end)]
    return {chat.tokenizer.eos_token_id, *(ids[0] for ids in ends if len(ids) == 1)}


def can_be_the_turn(chat, name, ids):
    """Whether the tag holds from the first token, and lets the turn end after these."""
    assert chat.reasoning_ended
    tokens = xgrammar.TokenizerInfo.from_huggingface(chat.tokenizer, stop_token_ids=list(end_ids(chat, name)))
    tag = chat.request.structured_outputs.structural_tag
    matcher = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(tokens, max_threads=1).compile_structural_tag(tag))
    return all(map(matcher.accept_token, [*ids, chat.tokenizer.eos_token_id]))


@pytest.mark.parametrize("opened", [False, True], ids=["header", "opened"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_schema_holds_after_free_reasoning_and_the_answers_own_markup(name, opened):
    prompt = header_of(name) + (opener_of(name) if opened else "")
    chat = turn(name, None, prompt, structured_outputs={"json": SCHEMA})
    thought = "If {a} < [b], then."
    ids = ids_of(chat, name, prompt, Message(reasoning=thought, content=ANSWER))
    assert can_be_the_turn(chat, name, ids)
    assert chat.whole(ids).content == ANSWER
    assert not can_be_the_turn(chat, name, ids_of(chat, name, prompt, Message(reasoning=thought, content="Oslo")))
    for unconstrained in ("Oslo", opener_of(name) + thought):
        assert not can_be_the_turn(chat, name, encode(unconstrained, chat.tokenizer))


@pytest.mark.parametrize("name", WITH_CALLS)
def test_a_forced_call_follows_free_reasoning(name):
    prompt = header_of(name)
    chat = turn(name, FAMILIES[name].tool_names[0], prompt, tools=WEATHER, tool_choice="required")
    ids = ids_of(chat, name, prompt, Message(reasoning="Hm.", tool_calls=[ToolCall("", "weather", ANSWER)]))
    assert can_be_the_turn(chat, name, ids)
    assert not can_be_the_turn(chat, name, ids_of(chat, name, prompt, Message(reasoning="Hm.", content="Oslo")))


@pytest.mark.parametrize("include_reasoning", [True, False])
@pytest.mark.parametrize(("name", "header"), [("inkling", "<|content_text|>"), ("muse", " to=user<|message|>")])
def test_in_a_format_of_messages_the_answer_needs_its_header(name, header, include_reasoning):
    chat = turn(name, name, header_of(name), structured_outputs={"json": SCHEMA}, include_reasoning=include_reasoning)
    ids = encode(header + ANSWER, chat.tokenizer)
    assert can_be_the_turn(chat, name, ids)
    assert [result.content for result in chat.every_way(ids)] == [ANSWER] * 4
    assert not can_be_the_turn(chat, name, encode(ANSWER, chat.tokenizer))


@pytest.mark.parametrize(
    "prompt", ["<|turn>model\n", "<|turn>model\n<|tool_call>call:f{}<tool_call|><|tool_response>x<tool_response|>"]
)
@pytest.mark.parametrize("kwargs", [None, {}, {"enable_thinking": False}, {"enable_thinking": True}])
def test_gemma_is_constrained_from_the_first_token_unless_it_is_asked_to_think(prompt, kwargs):
    tokenizer = toy_tokenizer("gemma4")
    ids = encode(prompt, tokenizer)
    ours, own = (
        ReasoningParserManager.get_reasoning_parser(name)(tokenizer, chat_template_kwargs=kwargs).is_reasoning_end(ids)
        for name in ("rp_gemma4", "gemma4")
    )
    assert ours == own == (kwargs != {"enable_thinking": True})
