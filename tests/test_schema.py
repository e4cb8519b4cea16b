"""The one reader of a schema's types and references, and those who ask it."""

import pytest

from reasoning_parsers import Parser, limits
from reasoning_parsers.schema.features import XGRAMMAR_GAPS
from reasoning_parsers.schema.overlap import Branches
from reasoning_parsers.schema.patterns import atom_matches, atoms_of, without_anchors
from reasoning_parsers.schema.subschemas import resolve
from reasoning_parsers.schema.types import ANY, Schema

ROOT = {"$defs": {"a/b": {"type": "integer"}, "list": [{"type": "boolean"}], "loop": {"$ref": "#/$defs/loop"}}}


@pytest.mark.parametrize(
    ("node", "types"),
    [
        ({"type": "int"}, {"integer"}),
        ({"type": "number"}, {"number", "integer"}),
        ({"type": "string", "nullable": True}, {"string", "null"}),
        ({"type": ["string", "integer"], "enum": [1, True]}, {"integer"}),
        ({"anyOf": [{"const": None}, {"$ref": "#/$defs/a~1b"}]}, {"null", "integer"}),
        ({"allOf": [{"type": ["string", "boolean"]}, {"$ref": "#/$defs/list/0"}]}, {"boolean"}),
        ({"type": "string", "enum": [1]}, ANY),
        ({"type": "colour"}, ANY),
        ({"type": {"a": 1}, "enum": 3, "anyOf": "x"}, ANY),
        ({"$ref": "#/$defs/loop"}, ANY),
        ({"$ref": "#/$defs/missing"}, ANY),
        ({"$ref": 7}, ANY),
    ],
)
def test_the_types_of_a_place(node, types):
    assert Schema(node, ROOT).types() == types


@pytest.mark.parametrize("reference", ["#/$defs/list/-1", "#/$defs/list/1", "#/$defs/a~1b/type/0", "other.json"])
def test_a_broken_reference_is_an_error_for_a_constraint_and_says_nothing_to_the_parser(reference):
    with pytest.raises(ValueError, match=r"`\$ref`"):
        resolve(reference, ROOT)
    assert Schema({"$ref": reference}, ROOT).types() == ANY


@pytest.mark.parametrize(
    ("one", "other", "disjoint"),
    [
        ({"type": "string"}, {"type": "null"}, True),
        ({"type": "string", "nullable": True}, {"type": "null"}, False),
        ({"enum": ["a"], "nullable": True}, {"enum": ["b", None]}, False),
        ({"type": "int"}, {"type": "integer"}, False),
        ({"type": ["string", "integer"], "enum": ["a"]}, {"type": "integer"}, True),
        ({"const": 1}, {"const": 1.0}, False),
    ],
)
def test_branches_have_the_types_that_the_parser_gives_them(one, other, disjoint):
    assert Branches(ROOT).are_disjoint([one, other]) == disjoint


def test_a_type_may_stand_beside_an_enum_that_it_does_not_narrow():
    with pytest.raises(ValueError, match="narrows `enum`"):
        XGRAMMAR_GAPS.check({"type": "string", "enum": ["a", None]})
    XGRAMMAR_GAPS.check({"type": "string", "enum": ["a", None], "nullable": True})
    XGRAMMAR_GAPS.check({"type": "int", "enum": [1, 2]})


def test_only_anchors_at_an_edge_are_dropped():
    assert without_anchors(r"^(a|[$^]\$)$") == r"(a|[$^]\$)"
    for pattern in ("a^b", "a$b", "(^a)+"):
        with pytest.raises(ValueError, match="inside a regex"):
            without_anchors(pattern)


def test_an_atom_is_tried_on_each_character():
    assert atom_matches("[;-=]", "a<")
    assert not atom_matches(r"[\\p]", "a<")


def test_a_regex_that_is_slow_to_read_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "SCHEMA_PATTERN_SECONDS", 0.01)
    with pytest.raises(ValueError, match="takes longer than the limit"):
        atoms_of("[" * 500_000)


@pytest.mark.parametrize(
    ("word", "name"),
    {
        "dict": "object",
        "float": "number",
        "String": "string",
        "int": "integer",
        "list": "array",
        "tuple": "array",
        "bool": "boolean",
        "Boolean": "boolean",
        "HashMap": "object",
        "any": None,
    }.items(),
)
def test_a_type_word_means_what_it_says(word, name):
    standard = {"type": name} if name else {}
    assert Schema({"type": word}, None).types() == Schema(standard, None).types()
    assert Schema({"type": [word, "null"]}, None).types() == Schema(standard, None).types() | {"null"}
    for family in ("hermes", "qwen3_coder", "pythonic"):
        given, expected = (
            Parser(family, tools=[{"name": "f", "parameters": {"type": "dict", "properties": {"v": value}}}])
            for value in ({"type": word}, standard)
        )
        assert given.tool_constraint("xgrammar") == expected.tool_constraint("xgrammar")


def test_required_and_declared_keys_are_found_through_references():
    root = {
        "$ref": "#/$defs/base",
        "required": ["a", 3],
        "allOf": [{"required": ["b"], "properties": {"b": {}}}, {"$ref": "#"}],
        "anyOf": [{"required": ["c"], "properties": {"c": {}}}, {"oneOf": [{"properties": {"d": {}}}]}],
        "$defs": {"base": {"required": ["e"], "properties": {"e": {"required": ["x"], "properties": {"x": {}}}}}},
    }
    schema = Schema(root, root)
    assert schema.required == {"a", "b", "e"}
    assert schema.declared == {"b", "c", "d", "e"}
    assert schema.member("e").required == schema.member("e").declared == {"x"}
    assert schema.required is schema.required and schema.declared is schema.declared


@pytest.mark.parametrize("node", [None, True, {}, {"required": True, "properties": ["a"]}, {"required": "a"}])
def test_a_broken_schema_has_no_keys(node):
    assert Schema(node, node).required == Schema(node, node).declared == frozenset()


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"type": "string", "default": None}, True),
        ({"$ref": "#/$defs/unset"}, True),
        ({"$ref": "#/$defs/unset", "default": "a"}, False),
        ({"anyOf": [{"default": None}, {"default": 0}]}, False),
        ({"type": "string", "default": "null"}, False),
        ({"type": "null"}, False),
        (None, False),
    ],
)
def test_a_default_of_null(node, expected):
    root = {"properties": {"v": node}, "$defs": {"unset": {"default": None}}}
    assert Schema(root, root).member("v").defaults_to_null is expected
