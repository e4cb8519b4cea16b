"""What schemas, names and keys can hold, in one family of each kind of arguments."""

import json

import pytest
import xgrammar
from test_constraint_families import BACKENDS, FAMILIES, TOOLS, VALID, Rig, message, object_of, tools_of

from reasoning_parsers import InvalidRequestError, Parser

KINDS = ["hermes", "qwen3_coder", "deepseek_v32", "kimi_k3", "minicpm5", "pythonic", "gemma4", "minimax_m3"]
TREE = object_of({"kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 1}})
ROW = object_of({"old": {"type": "string"}, "on": {"type": "boolean"}}, ["old"], additionalProperties=False)
# A parameter's schema, values that fit it, and values that do not.
VALUES = {
    "text": ({"type": "string"}, ["", "007", "null", " a\n\n", "a < b && c", "</b> 日本"], []),
    "untyped": ({}, ["a", 1, True, None], []),
    "number": ({"type": "number", "minimum": 0}, [0, 1.5], [-1, "a", True]),
    "length": ({"type": "string", "minLength": 2, "maxLength": 3}, ["ab", "日本語"], ["a", "abcd"]),
    "pattern": ({"type": "string", "pattern": r"^[a-c]\d/.$"}, ["a1/é"], ["d1/x", "a1/"]),
    "date": ({"type": "string", "format": "date"}, ["2024-12-31"], ["2024-13-01", "soon"]),
    "enum": ({"enum": ["a", "a b", 'q"\\/', 1, None]}, ["a", "a b", 1, None], ["b", 2]),
    "nullable": ({"type": ["integer", "null"]}, [1, None], ["a", 1.5]),
    "mixed": ({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "integer"}}]}, ["a", [1]], [["a"]]),
    "one_of": ({"oneOf": [{"type": "integer"}, {"type": "boolean"}]}, [1, False], ["a"]),
    "rows": (
        {"type": "array", "items": ROW, "minItems": 1, "maxItems": 2},
        [[{"old": "</p>", "on": True}]],
        [[], [{}]],
    ),
    "tree": ({"$ref": "#/$defs/tree"}, [], [{"kids": [{"kids": 1}]}]),
}


def accepts(rig, call):
    """False too where the format has no way to write the call."""
    try:
        return rig.accepts(rig.parser.render(message(call)))
    except InvalidRequestError:
        return False


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", KINDS)
def test_values(family, backend):
    schemas = {name: object_of({"v": s}, ["v"], **{"$defs": {"tree": TREE}}) for name, (s, _, _) in VALUES.items()}
    rig = Rig(family, backend, False, tools_of(schemas), parallel=False)
    wrong = [
        (name, value)
        for name, (_, good, bad) in VALUES.items()
        for value, fits in [*((value, True) for value in good), *((value, False) for value in bad)]
        if accepts(rig, (name, {"v": value})) != fits
    ]
    assert wrong == []
    assert len({calls[0].name for calls in rig.check_walks(40, schemas)}) >= 6


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", ["hermes", "glm47", "kimi_k3", "qwen3_coder"])
def test_names_and_keys_are_data(family, backend):
    name, key = "a.b+é*", 'k "x" | /.*/ \\ &'
    schemas = {name: object_of({key: {"type": "integer"}}, [key])}
    rig = Rig(family, backend, True, tools_of(schemas))
    text = rig.parser.render(message((name, {key: 1})))
    assert rig.accepts(text)
    assert not rig.accepts(text.replace("a.b", "axb"))
    assert all(rig.check_walks(3, schemas))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", ["hermes", "qwen3_coder", "pythonic", "gemma4"])
def test_an_object_that_declares_no_keys_takes_any(family, backend):
    rig = Rig(family, backend, True, tools_of({"f": {"type": "object", "additionalProperties": {"type": "integer"}}}))
    assert accepts(rig, ("f", {"a": 1, "b_2": 2}))
    assert not accepts(rig, ("f", {"a": "x"}))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("added", [True, False])
@pytest.mark.parametrize("value", ["aHERE", ["aHERE"]])
def test_a_string_cannot_hold_its_closer(backend, added, value):
    schema = {"type": "string"} if value == "aHERE" else {"type": "array", "items": {"type": "string"}}
    rig = Rig("glm47", backend, added, tools_of({"f": object_of({"v": schema})}))
    text = rig.parser.render(message(("f", {"v": value})))
    assert rig.accepts(text.replace("HERE", "</arg_valu>"))
    assert not rig.accepts(text.replace("HERE", "</arg_value>b"))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", ["hermes", "qwen3_coder", "pythonic"])
def test_a_schema_may_refer_to_itself(family, backend):
    schema = object_of({"n": {"type": "integer"}, "next": {"$ref": "#"}})
    rig = Rig(family, backend, True, tools_of({"f": schema}))
    assert accepts(rig, ("f", {"next": {"n": 1, "next": {"next": {"n": 2}}}}))
    assert not accepts(rig, ("f", {"next": {"next": {"n": "x"}}}))


@pytest.mark.parametrize("backend", BACKENDS)
def test_python_strings_take_either_quote(backend):
    assert Rig("lfm2", backend, True).accepts("<|tool_call_start|>[get(city='it\\'s')]<|tool_call_end|>")


def test_llguidance_names_what_it_cannot_enforce():
    tools = tools_of({"f": object_of({"v": {"type": "array", "uniqueItems": True}})})
    for family in ("hermes", "qwen3_coder"):
        with pytest.raises(InvalidRequestError, match="uniqueItems"):
            Rig(family, "guidance", True, tools)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_host_can_use_the_tag_with_no_tokenizer(family):
    parser = Parser(FAMILIES[family], tools=TOOLS, tool_choice="required", prompt=Rig.prompt(family))
    tag = xgrammar.StructuralTag.model_validate(json.loads(parser.tool_constraint("xgrammar").structural_tag))
    compiled = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1).compile_structural_tag(tag)
    matcher = xgrammar.GrammarMatcher(compiled)
    assert matcher.accept_string(parser.render(message(*VALID))) and matcher.is_completed()
