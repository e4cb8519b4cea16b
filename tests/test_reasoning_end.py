"""Rule 6: the gate agrees with extraction."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_properties import GRAMMARS
from test_token_ids import QWEN
from toy_tokenizers import byte_level, detokenize, encode, sentencepiece, spell, with_markers

from reasoning_parsers import Grammar, Parser, testing
from reasoning_parsers.engine.tokens.marks import TokenFormat
from reasoning_parsers.grammar.alternatives import serves
from reasoning_parsers.grammar.expressions import Choice, written
from reasoning_parsers.grammar.files import format_of

NAMED = {grammar: format_of(grammar, {}) for grammar in GRAMMARS if grammar.reasoning_names}
REASONERS = [grammar for grammar, format in NAMED.items() if format.thoughts and not format.unsplit]
WITH_CLOSERS = [grammar for grammar in REASONERS if NAMED[grammar].thoughts[0].closer]
PLAIN = byte_level()
HEADER = "<|im_start|>assistant\n"
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"n": 1}'}}

every_reasoner = pytest.mark.parametrize("grammar", REASONERS, ids=lambda grammar: grammar.name)
both_spellings = pytest.mark.parametrize("added", [True, False], ids=["added", "ordinary"])


def prompt_of(grammar, tokenizer):
    header = format_of(grammar, {}).header
    return encode(tokenizer, written(header)) if header else []


def calls_of(format):
    """The test's call, if the format writes it with no tools given and after a closer of reasoning."""
    can_call = format.calls and serves(format.calls, "f", ["n"]) and not format.notation.offered_names
    return [CALL] if can_call and format.thoughts[0].closer else []


def field_of_next_word(grammar, tokenizer, ids, tools):
    """Extraction's own answer: the field to which a word after these tokens would go, if any."""
    parser = Parser(grammar, tokenizer, tools, prompt=prompt_of(grammar, tokenizer), whitespace="keep")
    ids = ids + encode(tokenizer, "§")
    text = tokenizer.decode(ids, skip_special_tokens=False)
    return parser.parse(text, ids).spans[-1].kind


@both_spellings
@every_reasoner
@pytest.mark.sweep
def test_is_reasoning_end_agrees_with_extraction_at_every_prefix(grammar, added):
    tokenizer = with_markers(grammar) if added else PLAIN
    prompt = prompt_of(grammar, tokenizer)

    header = tokenizer.decode(prompt, skip_special_tokens=False).strip()

    @settings(max_examples=4)
    @given(testing.outputs(grammar) | testing.damaged(grammar))
    def check(output):
        text = output.text.encode(errors="replace").decode()
        ids = encode(tokenizer, text)[:90]
        # Only the prompt can tell a header that the model wrote out of place from the one that began its turn.
        is_plain = header and (header not in text or (output.message and format_of(grammar, {}).in_messages))
        gate = Parser(grammar, tokenizer, output.tools, prompt=None if is_plain else prompt)
        stream = Parser(grammar, tokenizer, output.tools, prompt=prompt)
        spoken = False
        for count, (piece, new) in enumerate(detokenize(tokenizer, ids)[:-1], 1):
            delta = stream.parse_delta(piece, new)
            spoken |= bool(delta)
            if spoken:
                reasons = field_of_next_word(grammar, tokenizer, ids[:count], output.tools) == "reasoning"
                ended = gate.is_reasoning_end(prompt + ids[:count])
                in_paused_reasoning = format_of(grammar, {}).resumes and stream.message.tool_calls
                # A word in the middle of a later message's header may itself turn that message into reasoning.
                in_later_header = format_of(grammar, {}).in_messages and ended and not delta
                assert ended != reasons or in_paused_reasoning or in_later_header, (text, count)

    check()


@both_spellings
@every_reasoner
@pytest.mark.sweep
def test_the_live_methods_name_the_step_at_which_extraction_ends_reasoning(grammar, added):
    tokenizer = with_markers(grammar) if added else PLAIN
    parser, prompt, format = Parser(grammar, tokenizer), prompt_of(grammar, tokenizer), format_of(grammar, {})
    if format.start.only_unprompted:  # the turn is rendered from inside, which a bare header would deny
        prompt += encode(tokenizer, written(format.thoughts[0].opener))
    words = st.text("ab <>/.\n", max_size=12).map(lambda text: f"x{text}x")
    turns = [{"content": "It is so."}, {"tool_calls": [CALL]}][: 1 + len(calls_of(format))]

    @settings(max_examples=6)
    @given(words, st.sampled_from(turns), st.integers(1, 8))
    def check(reasoning, rest, step):
        ids = encode(tokenizer, parser.render({"reasoning": reasoning, **rest}))
        offset = next(n for n in range(len(ids)) if parser.is_reasoning_end(prompt + ids[: n + 1]))
        assert parser.find_reasoning_end(ids) == (offset, False)
        assert reasoning in tokenizer.decode(ids[: offset + 1])
        for start in range(0, offset + 1, step):
            window, holds_end = ids[start : start + step], start + step > offset
            assert parser.is_reasoning_end_streaming(prompt + ids[: start + step], window) == holds_end
            assert parser.find_reasoning_end(window, ids[:start]).offset == (
                offset - start if holds_end else len(window)
            )

    check()


@both_spellings
@pytest.mark.parametrize("grammar", WITH_CLOSERS, ids=lambda grammar: grammar.name)
@pytest.mark.sweep
def test_a_call_that_cuts_reasoning_ends_it_at_its_opener(grammar, added):
    tokenizer = with_markers(grammar) if added else PLAIN
    parser, format = Parser(grammar, tokenizer), format_of(grammar, {})
    closed = parser.render({"reasoning": "Hm.", "tool_calls": calls_of(format)})
    closer = format.thoughts[0].closer
    spellings = [written(option).strip() for option in (closer.items if isinstance(closer, Choice) else [closer])]
    text = closed.replace(min(filter(closed.count, spellings), key=closed.index), "", 1)
    ids = encode(tokenizer, text)
    offset, implicit = parser.find_reasoning_end(ids)
    is_announced = "calls" in format.thoughts[0].ends_at  # the live gate follows `&calls` alone
    if parser.parse(text).tool_calls and is_announced and not format.resumes:
        assert implicit
        assert parser.is_reasoning_end(prompt_of(grammar, tokenizer) + ids)
        before = tokenizer.decode(ids[:offset], skip_special_tokens=False)
        assert "Hm." in before and not parser.parse(before).tool_calls
    elif not format.in_messages:
        assert (offset, implicit) == (len(ids), False)
        assert not parser.is_reasoning_end(prompt_of(grammar, tokenizer) + ids)


@pytest.mark.parametrize("build", [byte_level, sentencepiece])
@pytest.mark.parametrize(
    ("name", "history", "ended"),
    [
        ("qwen3", HEADER, False),
        ("qwen3", HEADER + "\n", False),
        ("qwen3", HEADER + "Yes", True),
        ("qwen3", HEADER + "Type <think>", True),
        ("qwen3", HEADER + "<think>a", False),
        ("qwen3", HEADER + "<think>\n\n</think>\n\n", True),
        ("qwen3", HEADER + "<think>a</think>b<|im_end|><|im_start|>user\n</think><|im_end|>" + HEADER, False),
        ("qwen3", HEADER + "<think>a <tool_call> b", False),
        ("qwen3", HEADER + '<think>a<tool_call>{"name": "f"', True),
        ("qwen3_5", HEADER + "a", False),
        ("qwen3_5", HEADER + "<think>" + "long " * 2000 + "</think>", True),
        ("deepseek_r1", HEADER + "a</think>b<|im_end|>" + HEADER + "<think>\n", False),
        ("deepseek_r1", HEADER + "a</think>b<|im_end|>" + HEADER, False),
        ("deepseek_r1", HEADER + "<think>a</think>b<|im_end|>", True),
        ("minimax_m2_append_think", "a", False),
        ("minimax_m2_append_think", "a</think>", True),
        ("gpt-oss", "<|start|>user<|message|>Hi<|end|><|start|>assistant", False),
        ("gpt-oss", "<|start|>assistant<|channel|>analysis<|message|>a<|end|><|start|>assistant", True),
        ("gpt-oss", "<|channel|>final<|message|>a<|end|><|start|>user<|end|><|start|>assistant", False),
        ("hermes", HEADER, True),
        ("qwen3", "Question: why?\n<think>\n", False),
        ("qwen3", "<think>a</think>b\nUser: more\nAssistant: <think>\nhm", False),
        ("qwen3", "Type `<think>` and press enter.", True),
        ("step3", "a</think>b<|pad|>\n<|pad|>", True),
        ("step3", "a</think>b<|pad|>c", True),
        ("step3", "a</think>b<|pad|>user\nc<|pad|>", False),
        ("step3", HEADER + "a</think>b<|im_end|>" + HEADER + "c", False),
        ("step3", HEADER + "a</think>b", True),
    ],
    ids=lambda value: str(value)[-24:],
)  # fmt: skip
def test_is_reasoning_end_reads_only_this_turn(build, name, history, ended):
    tokenizer = build(QWEN)
    assert Parser(name, tokenizer).is_reasoning_end(encode(tokenizer, history)) is ended


def test_a_switch_that_is_off_has_ended_reasoning():
    tokenizer = byte_level(QWEN)
    parser = Parser("qwen3_5", tokenizer, chat_template_kwargs={"enable_thinking": False})
    assert parser.is_reasoning_end(encode(tokenizer, HEADER))


@pytest.mark.parametrize("as_ids", [False, True])
def test_the_parsers_own_prompt_says_where_the_output_begins(as_ids):
    prompt = "Question: why?\nAnswer: <think>"
    parser = Parser("qwen3", PLAIN, prompt=encode(PLAIN, prompt) if as_ids else prompt)
    assert not parser.is_reasoning_end(encode(PLAIN, prompt) + encode(PLAIN, "Well"))


@pytest.mark.parametrize(
    ("name", "ending", "prompt_as"),
    [
        ("qwen3", "<|im_start|>assistant\n<think>\n", "text"),
        ("qwen3", "<|im_start|>assistant\n<think>\n", "ids"),
        ("qwen3", "<|im_start|>assistant\n<think>\n", None),
        ("headerless", "<think>\n", "text"),
        ("headerless", "<think>\n", None),
        ("headerless", "<|im_start|>assistant\n<think>\n", None),
    ],
)
@pytest.mark.parametrize(("output", "ended"), [("", False), ("Hm. " * 300, False), ("Hm.</think>" + "é" * 300, True)])
def test_is_reasoning_end_does_not_decode_a_long_prompt(name, ending, prompt_as, output, ended, monkeypatch):
    tokenizer = byte_level(["<think>", "</think>", "<|im_start|>"])
    grammar = Grammar('thought = "<think>" REASONING "</think>"') if name == "headerless" else name
    prompt = "An earlier turn, é </think> " * 2000 + ending
    prompt_ids = encode(tokenizer, prompt)
    parser = Parser(grammar, tokenizer, prompt={"text": prompt, "ids": prompt_ids, None: None}[prompt_as])
    decoded, pieces = [], TokenFormat.pieces
    monkeypatch.setattr(TokenFormat, "pieces", lambda self, ids: decoded.extend(ids) or pieces(self, ids))
    assert parser.is_reasoning_end(prompt_ids + encode(tokenizer, output)) is ended
    assert len(decoded) < 5000 < len(prompt_ids) / 5


def test_the_sets_of_end_tokens():
    tokenizer = byte_level(QWEN)
    parser = Parser("qwen3", tokenizer)
    assert parser.reasoning_end_token_ids == {tokenizer.token_to_id("</think>")}
    assert parser.implicit_reasoning_end_token_ids == {tokenizer.token_to_id("<tool_call>")}
    assert not Parser("qwen3", tokenizer, tool_choice="none").implicit_reasoning_end_token_ids
    assert not Parser("deepseek_r1", tokenizer).implicit_reasoning_end_token_ids
    assert not Parser("qwen3", PLAIN).reasoning_end_token_ids


def test_a_spelled_closer_ends_nothing_where_it_is_a_token():
    tokenizer = byte_level(QWEN)
    ids = spell(tokenizer, "</think>")
    assert Parser("qwen3", tokenizer).find_reasoning_end(ids) == (len(ids), False)
    assert Parser("qwen3", tokenizer, match_tokens=False).find_reasoning_end(ids) == (len(ids) - 1, False)


def test_the_offset_of_a_long_marker_is_its_last_token_even_if_that_runs_on():
    ids = encode(PLAIN, "a</think>It")
    offset = ids.index(PLAIN.token_to_id(">I"))
    parser = Parser("qwen3", PLAIN)
    assert parser.find_reasoning_end(ids) == (offset, False)
    assert parser.find_reasoning_end(ids[offset:], ids[:offset]) == (0, False)
    assert parser.find_reasoning_end(ids[offset:]) == (2, False)


def test_the_live_methods_read_a_bounded_tail_and_leave_the_stream_alone():
    class Guarded(list):
        def __iter__(self):
            raise AssertionError("the whole history was read")

        def __getitem__(self, key):
            assert len(range(*key.indices(len(self)))) < 1000
            return super().__getitem__(key)

    ids = encode(PLAIN, "so " * 5000 + "</think>")
    parser = Parser("qwen3_5", PLAIN)
    for _ in range(2):
        assert parser.is_reasoning_end_streaming(Guarded(ids), iter(ids[-1:]))
        assert parser.find_reasoning_end(ids[-1:], Guarded(ids[:-1])) == (0, False)
    assert parser.parse_delta("a").reasoning == "a"


@pytest.mark.parametrize("prompt", ["", "<|im_start|>user\n<think>no</think><|im_end|>" + HEADER])
def test_counting_and_extracting(prompt):
    tokenizer = byte_level(QWEN)
    parser = Parser("qwen3", tokenizer)

    def ids(text):
        return encode(tokenizer, text)

    assert parser.count_reasoning_tokens(ids(prompt + "<think>\na😀\n</think>\nb")) == len(ids("\na😀\n"))
    assert parser.count_reasoning_tokens(ids(prompt + "Just so.")) == 0
    assert parser.extract_content_ids(ids(prompt + "<think>a</think>\nb<|im_end|>")) == ids("\nb<|im_end|>")
    assert parser.extract_content_ids(ids(prompt + "<think>a")) == []
    assert parser.extract_content_ids(ids(prompt + "Just so.")) == ids("Just so.")
    call = '<tool_call>{"name": "f"}</tool_call>'
    assert parser.extract_content_ids(ids(prompt + "<think>a" + call)) == ids(call)


def test_content_ids_leave_out_the_answers_markers():
    parser = Parser("ernie45", PLAIN)
    assert parser.extract_content_ids(encode(PLAIN, "a</think><response>b</response>")) == encode(PLAIN, "b")


def test_only_the_pair_that_has_tokens_ends_reasoning():
    tokenizer = byte_level(["[THINK]", "[/THINK]"])
    ids = encode(tokenizer, "[THINK]a</think>b[/THINK]")
    assert Parser("mistral", tokenizer).find_reasoning_end(ids) == (len(ids) - 1, False)


MISTRAL = ["[THINK]", "[/THINK]", "[/INST]"]
K2 = [f"<{slash}ifm|{pair}>" for pair in ("think", "think_fast", "think_faster") for slash in ("", "/")]
K2_HEADER = "<|ifm|im_start|>assistant\n"


@pytest.mark.parametrize("as_ids", [False, True])
@pytest.mark.parametrize(
    ("name", "added", "prompt", "effort", "reasoning", "closer"),
    [
        ("mistral", MISTRAL, "[/INST]<think>", None, "a", "</think>"),
        ("mistral", MISTRAL, "[/INST]<think>", None, "<think>a[/THINK]b", "</think>"),
        ("mistral", MISTRAL, "[/INST][THINK]", None, "a</think>b", "[/THINK]"),
        ("mistral", [], "[/INST][THINK]", None, "a</think>b", "[/THINK]"),
        ("k2_horizon", K2, "", None, "<ifm|think>a</ifm|think_fast>b", "</ifm|think>"),
        ("k2_horizon", K2, "", "medium", "a</ifm|think_faster>b", "</ifm|think_fast>"),
        ("k2_horizon", K2, K2_HEADER + "<ifm|think>\n", None, "a</ifm|think_fast>b", "</ifm|think>"),
        ("k2_horizon", K2, K2_HEADER + "<ifm|think_faster>\n", None, "a</ifm|think_fast>b", "</ifm|think_faster>"),
    ],
)
def test_the_live_methods_use_the_pair_in_which_the_turn_starts(name, added, prompt, effort, reasoning, closer, as_ids):
    tokenizer = byte_level(added)
    prompt_ids = encode(tokenizer, prompt)
    kwargs = {"reasoning_effort": effort} if effort else {}
    parser = Parser(name, tokenizer, prompt=prompt_ids if as_ids else prompt, chat_template_kwargs=kwargs)
    ids = encode(tokenizer, reasoning + closer)
    assert parser.parse(reasoning + closer + "c", ids + encode(tokenizer, "c")).content == "c"
    assert parser.find_reasoning_end(ids) == (len(ids) - 1, False)
    steps = [parser.is_reasoning_end_streaming(prompt_ids + ids[: n + 1], [token]) for n, token in enumerate(ids)]
    assert steps == [False] * (len(ids) - 1) + [True]
    dialect = encode(tokenizer, "</ifm|think>") if name == "k2_horizon" else []  # it closes every pair
    assert parser.reasoning_end_token_ids == ({ids[-1], *dialect} if closer in added else set())


@pytest.mark.parametrize(("kwargs", "ended"), [({"think": False}, True), ({"think": True}, False), ({}, False)])
def test_a_false_opt_in_key_turns_reasoning_off_and_a_true_one_does_not_open_it(kwargs, ended):
    grammar = Grammar('header = "<m>"\nthought = "<t>" REASONING "</t>"\n%opt_in think')
    tokenizer = with_markers(grammar)
    parser = Parser(grammar, tokenizer, chat_template_kwargs=kwargs)
    assert parser.is_reasoning_end(encode(tokenizer, "Hi.<m>")) == ended
    assert parser.parse("Hello.").content == "Hello."
