"""Best effort blocks no value that a schema allows, and enforces all that it does not list."""

import random

import jsonschema
import pytest
from test_constraint_families import BACKENDS, Rig, message, object_of, tools_of

KINDS = ["hermes", "qwen3_coder", "glm47", "deepseek_v32"]
PIECES = ["if a < b", 'print("x")', "</b>", "\\", "\n", "\t", " ", "é日😀", "&amp;", "12", "[", "null", "x"]
INT, TEXT = {"type": "integer"}, {"type": "string"}
TREE = object_of({"n": INT, "kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}, ["n"])
CAT, DOG = (object_of({"kind": {"const": kind}, "age": INT}, ["kind"]) for kind in ("cat", "dog"))
PAIR = object_of({"a": INT, "b": TEXT}, ["a", "b"])


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 4)))


def one_of(*values):
    return lambda rng: rng.choice(values)


# A field as pydantic, zod or a person writes it, and how to draw a value of it.
FIELDS = {
    "set": ({"type": "array", "items": TEXT, "uniqueItems": True}, lambda rng: sorted({text(rng), text(rng)})),
    "path": (TEXT | {"format": "path"}, text),
    "url": (TEXT | {"format": "uri", "minLength": 1, "maxLength": 2083}, one_of("https://a.b/?c=1&d=2#e")),
    "bytes": (TEXT | {"format": "binary"}, text),
    "uuid4": (TEXT | {"format": "uuid4"}, one_of("0f8fad5b-d9cb-469f-a165-70867728950e")),
    "moment": (TEXT | {"format": "date-time"}, one_of("2000-02-29T23:59:59.5+01:00", "0987-01-31T00:00:00Z")),
    "step": (INT | {"multipleOf": 5, "exclusiveMinimum": 0}, lambda rng: 5 * rng.randint(1, 99)),
    "price": ({"type": "number", "multipleOf": 0.25, "minimum": 0}, one_of(0, 1.25, 30.5)),
    "latitude": ({"type": "number", "minimum": -90, "maximum": 90}, one_of(59.91386881, -90, 0.5)),
    "slug": (TEXT | {"pattern": r"^[a-z]+(-\d+)?$", "minLength": 2, "maxLength": 8}, one_of("ab", "abc-12")),
    "filled": (TEXT | {"minLength": 1}, text),
    "brief": (TEXT | {"minLength": 1, "maxLength": 60}, text),
    "essay": (TEXT | {"minLength": 100}, lambda rng: text(rng) * 100),
    "link": (TEXT | {"pattern": "^https://"}, lambda rng: "https://" + text(rng)),
    "digit": (TEXT | {"pattern": r"\d"}, lambda rng: text(rng) + "7" + text(rng)),
    "line": (TEXT | {"pattern": "^[^;]+$"}, one_of('a "<b>" \\ c')),
    "mail": (TEXT | {"format": "email", "pattern": r"^(?!\.)\S+@\S+$"}, one_of("o'neil@a.org")),
    "maybe": ({"anyOf": [TEXT | {"minLength": 6}, {"type": "null"}]}, one_of(None, "a < b!")),
    "record": (
        {"type": "object", "propertyNames": TEXT, "additionalProperties": INT},
        lambda rng: {text(rng): 1, "": 2},
    ),
    "keyed": (
        {"type": "object", "patternProperties": {"^x": INT}, "additionalProperties": False, "minProperties": 1},
        one_of({"x1": 1}),
    ),
    "names": ({"type": "object", "propertyNames": {"pattern": "^a"}, "maxProperties": 2}, one_of({"ab": [True]})),
    "tuple": ({"type": "array", "prefixItems": [INT, PAIR], "minItems": 2}, one_of([1, {"b": "", "a": 2}, None])),
    "many": ({"type": "array", "items": INT, "maxItems": 2147483647, "contains": {"const": 1}}, one_of([2, 1])),
    "million": ({"type": "array", "items": PAIR, "maxItems": 1_000_000}, one_of([], [{"b": "", "c": {}, "a": 1}])),
    "pet": ({"oneOf": [CAT, DOG]}, one_of({"age": 1, "kind": "dog"}, {"kind": "cat", "ages": "x"})),
    "overlap": ({"oneOf": [INT, {"type": "number"}]}, one_of(1.5)),
    "both": ({"allOf": [PAIR, object_of({"c": INT}, ["c"])]}, one_of({"c": 1, "b": "", "a": 2})),
    "other": (TEXT | {"not": {"const": "a"}}, text),
    "when": (PAIR | {"if": PAIR, "then": PAIR, "dependentRequired": {"a": ["b"]}}, one_of({"b": "x", "a": 1})),
    "mixed": ({"anyOf": [TEXT, INT | {"minimum": 3}, {"type": "array", "items": INT}]}, one_of("1 m", "[a]", 4, [1])),
    "listed": ({"enum": ["a", "a b", 1.5, None], "maxLength": 3}, one_of("a", "a b", 1.5, None)),
    "tree": ({"$ref": "#/$defs/tree"}, one_of({"kids": [{"kids": [], "x": 1, "n": 2}], "n": 1})),
    "Content-Type": ({}, one_of("a", 1, [{"a": None}])),
}


def draw_arguments(rng, schema):
    """Some of the optional keys and perhaps an undeclared one, in any order."""
    keys = [key for key in schema["properties"] if key in schema["required"] or rng.random() < 0.8]
    pairs = [(key, FIELDS[key][1](rng)) for key in keys]
    if rng.random() < 0.3:
        pairs.append((keys[0] + "s" if keys else "more", "x"))
    return dict(rng.sample(pairs, len(pairs)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", KINDS)
def test_every_value_of_a_schema_is_accepted(family, backend):
    rng = random.Random(family + backend)
    keys = rng.sample(list(FIELDS), len(FIELDS))
    schemas = {}
    for start in range(0, len(keys), 5):
        properties = {key: FIELDS[key][0] for key in keys[start : start + 5]}
        required = rng.sample(list(properties), rng.randint(0, len(properties)))
        schemas[f"f{start}"] = object_of(properties, required, **{"$defs": {"tree": TREE}})
    rig = Rig(family, backend, family != "qwen3_coder", tools_of(schemas), parallel=False, best_effort=True)
    assert [item for item in rig.request.params.left_out if item.keyword == "parameters"] == []
    for name, schema in schemas.items():
        validator = jsonschema.Draft202012Validator(schema)
        for _ in range(8):
            validator.validate(arguments := draw_arguments(rng, schema))
            assert rig.accepts(call := rig.parser.render(message((name, arguments)))), call


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", ["hermes", "qwen3_coder", "kimi_k3", "minicpm5", "pythonic", "gemma4", "minimax_m3"])
def test_what_is_not_listed_is_enforced(family, backend):
    properties = {"days": INT | {"maximum": 9}, "unit": {"enum": ["C", "F"]}, "tags": FIELDS["set"][0]}
    schemas = {"get": object_of(properties, ["days", "unit"])}
    rig = Rig(family, backend, True, tools_of(schemas), best_effort=True)
    assert rig.request.params.left_out == (("get", "uniqueItems"),)
    valid = {"tags": ["a"], "unit": "C", "day": "x", "days": 3}
    assert rig.accepts(call := rig.parser.render(message(("get", valid)))), call
    assert not rig.accepts(call.replace("get", "got"))
    for wrong in (valid | {"days": 10}, valid | {"days": "x"}, valid | {"unit": "K"}, {"tags": [], "days": 3}):
        assert not rig.accepts(call := rig.parser.render(message(("get", wrong)))), call


EXACT = {
    "filled": (["if a < b", 'print("x")', "<", "</b>\n"], [""]),
    "brief": (["<" * 60, '"' * 30], ["", "a" * 61]),
    "essay": (["a < b" * 20], ["a" * 99]),
    "link": (["https://", 'https://a/<b>"'], ["http://a", " https://"]),
    "digit": (["a\n7<"], ["a"]),
    "line": (['"<b>\\'], ["a;"]),
    "maybe": ([None, "a < b!"], ["a < b"]),
    "path": (["a/b"], []),
    "record": ([{"a b": 1}], [{"a": "x"}]),
    "moment": (["2000-02-29T00:00:00Z"], ["2000-02-30T00:00:00Z"]),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("family", "added"), [("hermes", True), ("qwen3_coder", False), ("glm47", True)])
def test_exact_limits_block_no_valid_string(family, added, backend):
    schemas = {name: object_of({"v": FIELDS[name][0]}, ["v"]) for name in EXACT}
    rig = Rig(family, backend, added, tools_of(schemas), parallel=False)
    wrong = [
        (name, value)
        for name, (good, bad) in EXACT.items()
        for value in good + bad
        if rig.accepts(rig.parser.render(message((name, {"v": value})))) != (value in good)
    ]
    assert wrong == []


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("family", "added"), [("glm47", True), ("deepseek_v32", True)])
def test_a_walk_under_string_limits_gives_valid_values(family, added, backend):
    properties = {key: FIELDS[key][0] for key in ("filled", "brief", "link")}
    schemas = {"f": object_of(properties | {"long": TEXT | {"minLength": 3, "maxLength": 2083}}, ["long", *properties])}
    assert all(Rig(family, backend, added, tools_of(schemas), parallel=False).check_walks(4, schemas))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("field", ["filled", "brief", "digit"])
def test_a_string_with_limits_cannot_hold_its_closer(field, backend):
    rig = Rig("qwen3_coder", backend, False, tools_of({"f": object_of({"v": FIELDS[field][0]})}), parallel=False)
    call = rig.parser.render(message(("f", {"v": "HERE"})))
    assert rig.accepts(call.replace("HERE", "a</parameters>1"))
    assert not any(rig.accepts(call.replace("HERE", f"{start}\n</parameter>\n1")) for start in ("", "a"))


@pytest.mark.parametrize(
    ("family", "backend", "best_effort"),
    [("hermes", "guidance", True), ("hermes", "xgrammar", True), ("qwen3_coder", "xgrammar", False)],
)
@pytest.mark.no_cover
def test_a_thousand_tools(family, backend, best_effort):
    schemas = {f"tool_{n}": object_of({f"key_{n}": TEXT, "limit": INT}, [f"key_{n}"]) for n in range(1_000)}
    rig = Rig(family, backend, True, tools_of(schemas), best_effort=best_effort)
    call = rig.parser.render(message(("tool_999", {"key_999": "a", "limit": 1})))
    assert rig.accepts(call)
    assert not rig.accepts(call.replace("key_999", "key_998"))
