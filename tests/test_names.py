"""The names of vLLM, SGLang and TensorRT-LLM, alone and in pairs."""

import ast
import csv
import functools
import itertools
import random
import re
from pathlib import Path

import pytest

import reasoning_parsers
from reasoning_parsers import GrammarError, ParserManager, UnknownParserError, registry
from reasoning_parsers.grammar.expressions import Text, descend
from reasoning_parsers.grammar.files import built_in_files, format_of, name_key
from reasoning_parsers.selection import find

with (Path(__file__).parent / "names.tsv").open(encoding="utf-8") as table:
    ROWS = [(row["name"], row["kind"], row["family"]) for row in csv.DictReader(table, delimiter="\t")]

# One name for each family.
REASONING = {family: name for name, kind, family in ROWS if kind == "reasoning"}
TOOL = {family: name for name, kind, family in ROWS if kind == "tool"}
MESSAGE_FORMATS = {"openai_gptoss", "beam", "muse", "muse_glimmer", "inkling"}


def test_each_name_leads_to_its_family():
    assert len(ROWS) == 163
    assert [(name, kind, find(name, kind).name) for name, kind, _ in ROWS] == ROWS


def test_case_and_the_kind_of_dash_are_ignored():
    for name, kind, family in ROWS:
        for spelling in (name.upper(), name.replace("_", "-"), name.replace("-", "_")):
            assert find(spelling, kind).name == family


def test_no_two_grammars_claim_one_name():
    grammars = [registry.built_in(family) for family in built_in_files()]
    claims = [(name_key(name), "reasoning") for grammar in grammars for name in grammar.reasoning_names]
    claims += [(name_key(name), "tool") for grammar in grammars for name in grammar.tool_names]
    assert len(claims) == len(set(claims))


@pytest.mark.parametrize(
    ("reasoning", "tool", "hint"),
    [
        ("deepsek_r1", None, "Did you mean deepseek_r1"),
        (None, "Hermez", "Did you mean hermes"),
        ("hermes", None, "It is a tool parser"),
    ],
)
def test_an_unknown_name_offers_the_nearest(reasoning, tool, hint):
    with pytest.raises(UnknownParserError, match=hint):
        ParserManager.get_parser(reasoning, tool)


@pytest.fixture(scope="module")
def pairs():
    """For each pair of families, its factory or the reason for its refusal."""
    found = {}
    for reasoning, tool in itertools.product(REASONING, TOOL):
        try:
            found[reasoning, tool] = ParserManager.get_parser(REASONING[reasoning], TOOL[tool])
        except GrammarError as error:
            found[reasoning, tool] = str(error)
    return found


def test_a_refusal_gives_its_reason(pairs):
    reasons = [reason for reason in pairs.values() if isinstance(reason, str)]
    assert reasons
    assert [reason for reason in reasons if not re.search(r"cannot be paired with .+: \w", reason)] == []


def test_each_family_pairs_with_itself(pairs):
    assert [family for family in REASONING.keys() & TOOL.keys() if isinstance(pairs[family, family], str)] == []


@pytest.mark.parametrize("reasoning", ["qwen3", "deepseek_r1"])
@pytest.mark.slow
def test_the_common_reasoning_parsers_compose(pairs, reasoning):
    assert {tool for tool in TOOL if isinstance(pairs[reasoning, tool], str)} == {*MESSAGE_FORMATS, "hf"}
    for tool in TOOL.keys() - MESSAGE_FORMATS - {"hf"}:
        message = pairs[reasoning, tool]().parse("<think>R</think>Plain text.")
        assert (message.reasoning, message.content) == ("R", "Plain text."), tool


@pytest.mark.slow
def test_pairs_that_build_parse_plain_text(pairs):
    """Compiling the patterns of every pair is slow, so each reasoning family meets a seeded sample."""
    sample = random.Random(0).sample
    for reasoning in sorted(REASONING.keys() - {"hf"}):
        tools = [tool for tool in TOOL if not isinstance(pairs[reasoning, tool], str)]
        for tool in sample(tools, min(3, len(tools))):
            message = pairs[reasoning, tool]().parse("Plain text.")
            assert "Plain text." in (message.reasoning, message.content.removeprefix("<think>")), (reasoning, tool)


def words_of_logic(source):
    """The identifiers and string constants of a module, less its docstrings."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if node not in docstrings:
            yield from (value for _, value in ast.iter_fields(node) if isinstance(value, str))


@functools.cache
def markers_and_stems_of_names():
    formats = [format_of(registry.built_in(family), {}) for family in built_in_files()]
    texts = {n.text.strip() for s in formats for expr in s.expressions() for n in descend(expr) if isinstance(n, Text)}
    markers = {text for text in texts if re.search(r"[<\[◁][/|｜]?\w{2}|\w\|?>", text)}
    # These name a protocol, a server's feature or an everyday thing as well.
    stems = {re.match("[a-z]*", name)[0] for name, _, family in ROWS if family != "hf"} - {"openai", "step", "seed"}
    return markers, {stem for stem in stems if len(stem) > 2} - {"dots", "beam", "pythonic", "nano"}


def knowledge_of_models(source):
    markers, stems = markers_and_stems_of_names()
    for word in set(words_of_logic(source)):
        yield from (marker for marker in markers if marker in word)
        lowered = re.sub("(?<=[a-z])(?=[A-Z])", "_", word).lower()
        without_engines = re.sub("llama[._-](cpp|server)", "", lowered)
        yield from stems.intersection(re.findall("[a-z]+", without_engines))


def test_the_search_for_knowledge_of_models_finds_it():
    source = '"""As for Mistral."""\nclass Qwen3Parser:\n    end = f"{x}</think>"\n    is_gemma = True'
    found = set(knowledge_of_models(source))
    assert {"qwen", "</think>", "gemma"} <= found
    assert "mistral" not in found


def test_the_logic_holds_no_marker_or_model_name():
    paths = sorted(Path(reasoning_parsers.__file__).parent.rglob("*.py"))
    logic = [path for path in paths if "adapters" not in path.parts[-3:-1]]  # installed, they stand in this folder too
    assert {(path.name, word) for path in logic for word in knowledge_of_models(path.read_text("utf-8"))} == set()
