"""The gate with reasoners that have a grammar. `spelled` markers are ordinary gpt2 tokens; the others are added."""

import copy
import json
import random
import re
from functools import cache

import numpy as np
import pytest
from gate_kit import EOS, GPT2, Legacy, allowed, commit, every_backend, manager_for, masks_of

from reasoning_parsers import (
    BaseThinkingReasoningParser,
    Grammar,
    InvalidRequestError,
    Parser,
    ParserManager,
    ReasoningParserManager,
    UnknownParserError,
    registry,
)
from reasoning_parsers.structured_output import Request, StructuredOutputManager, StructuredOutputsParams

MARKERS = """<think> </think> <tool_call> </tool_call> <|im_start|> <|im_end|> <|start|> <|channel|> <|message|> <|end|>
<|return|> <|call|> <|constrain|> <answer> </answer> [THINK] [/THINK] [TOOL_CALLS] <|open|> <|close|> <|sep|> <|eom|>
<|eot|> <|START_THINKING|> <|END_THINKING|> <|START_RESPONSE|> <|START_ACTION|> <minimax:tool_call>""".split()  # noqa: SIM905
SPELLED, ADDED = GPT2.backend_tokenizer, copy.deepcopy(GPT2.backend_tokenizer)
ADDED.add_special_tokens(MARKERS)
every_spelling = pytest.mark.parametrize("tokenizer", [SPELLED, ADDED], ids=["spelled", "added"])
with_grammars = pytest.mark.parametrize("backend", ["guidance", "xgrammar"])

CHATML, HEADER = "<|im_start|>assistant\n", "<|start|>assistant"
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
ANSWER = r'\{"a": [0-9]{1,3}\}|<[bt]>'  # It can begin as a marker does, and run on from one.


@cache
def plain(backend, tokenizer):
    return StructuredOutputManager(tokenizer, backend, eos_token_ids=EOS)


@cache
def gate(backend, tokenizer, name, tool_parser):
    """Building a back end takes a second, so the managers share one."""
    manager, shared = StructuredOutputManager(None, backend, name, tool_parser=tool_parser), plain(backend, tokenizer)
    manager._tokenizer, manager._backend, manager._compiles = tokenizer, shared._backend, shared._compiles
    return manager


class Run:
    def __init__(self, backend, tokenizer, name, prompt="", tool_parser=None, fields=None, **options):
        self.tokenizer, self.manager = tokenizer, gate(backend, tokenizer, name, tool_parser)
        params = StructuredOutputsParams(**fields or {"regex": ANSWER})
        self.request = Request("a", self.ids(prompt), params, **options)
        self.manager.grammar_init(self.request)

    def ids(self, *texts):
        return [token for text in texts for token in self.tokenizer.encode(text).ids]

    def takes(self, *texts):
        """Whether the texts may come next, by the masks and by validation alike."""
        tokens = self.ids(*texts)
        rows = masks_of(self.manager, self.request, tokens)
        by_mask = all(row[token // 32] >> token % 32 & 1 for row, token in zip(rows, tokens, strict=False))
        assert by_mask == (self.manager.validate_tokens(self.request, tokens) == tokens)
        return by_mask

    def write(self, *texts):
        assert commit(self.manager, self.request, self.ids(*texts))
        return self

    def row(self):
        return masks_of(self.manager, self.request)[0]

    def banned(self):
        return {self.tokenizer.decode([token], False) for token in allowed(~self.row())}


@every_backend
@every_spelling
def test_a_model_that_may_skip_thinking_is_still_constrained(backend, tokenizer):
    run = Run(backend, tokenizer, "qwen3", CHATML)
    assert not any(map(run.takes, ["Hello", "<thx", "\n", "</think>", "<|endoftext|>", '{"b']))
    assert all(map(run.takes, ["<think>\nHello", '{"a": 1}<|endoftext|>', "<t><|endoftext|>"]))
    assert run.takes(*"<think>", "Hello") == (tokenizer is SPELLED)
    assert run.request.reasoning_ended is False
    assert run.write("{").request.reasoning_ended is True
    assert not run.takes("<think>")


@every_backend
@every_spelling
def test_layout_after_the_closer_is_bounded(backend, tokenizer):
    run = Run(backend, tokenizer, "qwen3", CHATML + "<think>\n")
    assert all(run.takes(f'So.</think>{layout}{{"a": 1}}<|endoftext|>') for layout in ("", "\n", "\n\n"))
    assert not any(run.takes(f"So.</think>{text}") for text in ("\n\n\n", " ", "x", "<think>", "<|endoftext|>"))
    closed = Run(backend, tokenizer, "qwen3", CHATML + "<think>\n\n</think>\n")
    assert [closed.takes(text) for text in ("\n{", "{", "\n\n", "<think>")] == [True, True, False, False]
    assert closed.request.reasoning_ended is True


@every_backend
def test_a_closers_last_token_runs_on_only_into_what_fits(backend):
    run = Run(backend, SPELLED, "deepseek_r1").write("So </think")
    assert [len(run.ids(text)) for text in ("><", '>"')] == [1, 1]
    assert (run.takes("><", "b>"), run.takes("><", "x"), run.takes('>"')) == (True, False, False)
    assert run.takes("ing", '>"')


@every_backend
@every_spelling
@pytest.mark.parametrize(
    ("prompt", "lead"),
    [
        (HEADER, FINAL),
        (HEADER, f"{ANALYSIS}So.<|end|>{HEADER}{FINAL}"),
        (f"{HEADER}{ANALYSIS}So.<|end|>", HEADER + FINAL),
        (f"{HEADER}{ANALYSIS}So.<|end|>{HEADER}", FINAL),
        (f"{HEADER}<|channel|>", "final<|message|>"),
        (HEADER + FINAL, ""),
    ],
)
def test_the_answers_wrapper_may_be_written_once(backend, tokenizer, prompt, lead):
    run = Run(backend, tokenizer, "openai_gptoss", prompt)
    assert run.takes(lead + '{"a": 1}<|endoftext|>')
    assert not any(run.takes(lead + text) for text in ("x", FINAL, HEADER, ANALYSIS))


@every_backend
def test_reasoning_masks_the_end_and_a_call_that_cannot_fit(backend):
    prompt, ends = CHATML + "<think>", {"<|endoftext|>", "<|im_end|>"}
    assert Run(backend, ADDED, "qwen3", prompt).banned() == {*ends, "<tool_call>"}
    assert Run(backend, ADDED, "qwen3", prompt, "minimax_m2").banned() == {*ends, "<minimax:tool_call>"}
    assert Run(backend, ADDED, "qwen3", prompt, reasoning_parser_kwargs={"tools": []}).banned() == ends
    run = Run(backend, SPELLED, "qwen3", prompt)
    assert run.banned() == {"<|endoftext|>"}
    assert (run.takes("a <tool_call"), run.takes("a <tool_call>"), run.takes("a <tool_calls>")) == (True, False, True)


@every_backend
@every_spelling
@pytest.mark.parametrize("budget", [0, 1, 3])
def test_a_budget_forces_the_closer(backend, tokenizer, budget):
    run = Run(backend, tokenizer, "qwen3", CHATML, thinking_budget=budget).write("<think>")
    assert not run.takes(" a" * (budget + 1))
    run.write(" a" * budget)
    while not run.request.reasoning_ended:
        assert len(run.request.output_token_ids) < 20
        assert commit(run.manager, run.request, [allowed(run.row())[0]])
    assert tokenizer.decode(run.request.output_token_ids, False) == f"<think>{' a' * budget}</think>"
    assert run.takes('\n\n{"a": 1}')


def test_a_budget_lets_a_begun_closer_go_on():
    run = Run("guidance", SPELLED, "deepseek_r1", thinking_budget=2).write("a", "</")
    assert (run.takes("think>"), run.takes("</")) == (True, False)


@pytest.mark.parametrize("budget", [-1, 1.5, "3", True])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(InvalidRequestError, match="thinking_budget"):
        Run("guidance", SPELLED, "qwen3", thinking_budget=budget)


def test_a_budget_is_refused_where_no_closer_is_known():
    manager = manager_for("guidance", Legacy)
    manager.grammar_init(request := Request("a", [], StructuredOutputsParams(regex="a"), thinking_budget=1))
    assert allowed(masks_of(manager, request)[0]) == [EOS]
    with pytest.raises(InvalidRequestError, match="with a grammar"):
        request.wait()


class Brackets(BaseThinkingReasoningParser):
    start_token, end_token = "[[", "]]"


def test_names_paths_grammars_and_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    source = 'thought = "[[" REASONING "]]"\n%starts inside\n'
    (path := tmp_path / "brackets.grammar").write_text(source)
    ParserManager.register_grammar(path, "from_file")
    ReasoningParserManager.register_module("from_class", module=Brackets)
    adapter = ReasoningParserManager.get_reasoning_parser("from_file")
    for given in (path, str(path), Grammar(source), "from_file", "from_class", Brackets, adapter):
        run = Run("guidance", SPELLED, given, thinking_budget=1)
        assert (run.takes("a", "]]", "{"), run.takes("a", "b")) == (True, False)
    with pytest.raises(UnknownParserError):
        StructuredOutputManager(GPT2, reasoning_parser="qwen33")


def test_the_switch_and_the_request_say_where_the_turn_starts():
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    assert Run("guidance", ADDED, "qwen3_5").takes("Hello")
    assert not Run("guidance", ADDED, "qwen3_5", reasoning_parser_kwargs=off).takes("Hello")
    assert not Run("guidance", ADDED, "qwen3_5", reasoning_ended=True).takes("Hello")
    assert Run("guidance", ADDED, "qwen3_5", CHATML + "</think>", reasoning_ended=False).takes("Hello")


def calls(backend, tokenizer, *texts):
    """A constraint that is one of the texts, in the form that constraints on calls have."""
    if backend == "xgrammar":
        options = [{"type": "const_string", "value": text} for text in texts]
        return {"structural_tag": {"type": "structural_tag", "format": {"type": "or", "elements": options}}}

    def item(part):
        return f"<[{tokenizer.token_to_id(part)}]>" if part in MARKERS and tokenizer is ADDED else json.dumps(part)

    options = (" ".join(map(item, filter(None, re.split("(<[^<>]+>)", text)))) for text in texts)
    return {"grammar": "start: " + " | ".join(options)}


@with_grammars
@every_spelling
def test_a_call_follows_reasoning_or_ends_it(backend, tokenizer):
    call = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
    run = Run(backend, tokenizer, "qwen3", CHATML, "hermes", calls(backend, tokenizer, call))
    for lead in ("", "<think>So.", "<think>So.\n</think>\n\n", "<think>So.</think>"):
        assert run.takes(lead + call + "<|endoftext|>")
        assert not run.takes(lead + "<tool_call> tags")


@with_grammars
@every_spelling
def test_no_wrapper_is_written_before_a_call(backend, tokenizer):
    call = f"{HEADER} to=functions.f<|channel|>commentary<|message|>{{}}"

    def after_reasoning(*texts):
        run = Run(backend, tokenizer, "gpt-oss", HEADER, "gpt-oss", calls(backend, tokenizer, *texts))
        return run.write(f"{ANALYSIS}So.<|end|>")

    required, either = after_reasoning(call), after_reasoning(call, f"{HEADER}{FINAL}Hi")
    assert all(run.takes(call + "<|endoftext|>") for run in (required, either))
    assert not required.takes(HEADER + "<|channel|>")
    assert either.takes(f"{HEADER}{FINAL}Hi<|endoftext|>")
    assert not either.takes(HEADER + FINAL + call)


@with_grammars
@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(("name", "prompt"), [("qwen3", CHATML), ("gpt-oss", HEADER)])
def test_derived_call_constraints_follow_free_reasoning(backend, name, prompt, choice):
    tools = [{"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}]
    parser = Parser(name, ADDED, tools, choice, prompt)
    run = Run(backend, ADDED, name, prompt, name, parser.tool_constraint(backend).model_dump())
    call = {"tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1}'}}]}
    text = parser.render({"reasoning_content": "So.", **call})
    assert run.takes(text + "<|endoftext|>")
    assert not run.takes(text.replace("1", '"x"'))
    assert run.takes(parser.render({"reasoning_content": "So.", "content": "Hi"})) == (choice == "auto")


# A family, a prompt, and the text whose tokens a walk prefers.
FAMILIES = [
    ("qwen3", CHATML, "<think>\n</think>\n\n<tool_call>"),
    ("deepseek_r1", "", "</think>\n\n"),
    ("hunyuan_a13b", "", "<think>\n</think>\n<answer>\n"),
    ("cohere_command3", "", "<|START_THINKING|><|START_RESPONSE|><|END_THINKING|><|START_ACTION|>"),
    ("kimi", "", "◁think▷◁/think▷"),
    ("kimi_k3", "", "<|close|>think<|sep|><|open|>response<|sep|><|open|>tools<|sep|>"),
    ("mistral", "", "[THINK]</think>[/THINK]<think>[TOOL_CALLS]"),
    ("openai_gptoss", HEADER, f"{ANALYSIS}<|end|>{HEADER}{FINAL}<|return|>"),
    ("muse", HEADER, f" to=self<|message|><|eom|>{HEADER} to=user<|message|><|eot|>"),
]


def allowed_among(tokens, row, run):
    """Those that the mask allows, which must be those that pass validation."""
    masked = [token for token in tokens if row[token // 32] >> token % 32 & 1]
    assert [token for token in tokens if run.manager.validate_tokens(run.request, [token])] == masked
    return masked


def assert_same_masks_in_drafts(manager, request, tokens, expected, alphabet, rng):
    """Replays the tokens as drafts of random lengths, of which a random part is accepted."""
    at = 0
    while at < len(tokens):
        masks_of(manager, request, rng.choices(alphabet, k=4))  # Wrong guesses must leave no trace.
        block = tokens[at : at + rng.randint(1, 8)]
        assert manager.validate_tokens(request, block) == block
        assert np.array_equal(masks_of(manager, request, block), expected[at : at + len(block) + 1]), tokens
        taken = rng.randint(1, len(block))
        assert commit(manager, request, block[:taken])
        at += taken


@every_backend
@every_spelling
@pytest.mark.parametrize(("name", "prompt", "markup"), FAMILIES, ids=[family[0] for family in FAMILIES])
def test_walks_parse_to_the_constrained_text_under_any_split_into_drafts(backend, tokenizer, name, prompt, markup):
    reasoned, (word,) = 0, tokenizer.encode(" so").ids
    for seed in range(8):
        rng = random.Random(seed)
        single, split = (Run(backend, tokenizer, name, prompt, thinking_budget=seed * 4) for _ in range(2))
        manager, script = single.manager, single.ids(markup)
        alphabet = [*script, *single.ids(" so", "\n", "<", "><", ">", '>"', "{", "é"), EOS]
        tokens, expected, ahead = [], [single.row()], list(script)
        while EOS not in tokens:
            assert len(tokens) < 150
            row = expected[-1]
            likely = allowed_among(alphabet, row, single)
            if word in likely and word not in tokens:
                ahead.insert(0, word)
            elif not ahead or ahead[0] not in likely or rng.random() < 0.1:
                token = rng.choice(likely if likely and rng.random() < 0.7 else allowed(row))
                ahead = [token, *(script[script.index(token) + 1 :] if token in script else script)]
            tokens.append(ahead.pop(0))
            assert commit(manager, single.request, tokens[-1:])
            expected.append(single.row())

        text = tokenizer.decode(tokens[:-1], False)
        message = ParserManager.get_parser(name)(tokenizer, prompt=single.ids(prompt)).parse(text, tokens[:-1])
        assert re.fullmatch(ANSWER, message.content), text
        assert (message.problems, message.tool_calls) == ([], []), text
        reasoned += bool(message.reasoning)
        both = Parser(name, tokenizer, prompt=single.ids(prompt)).parse(text, tokens[:-1])
        assert both.content == message.content, text

        assert_same_masks_in_drafts(manager, split.request, tokens, expected, alphabet, rng)
    assert reasoned
