import copy
import json
import random
import re
import sys
from typing import Literal

import numpy as np
import pytest
from gate_kit import BACKENDS, EOS, GPT2, allowed, commit, every_backend, fits, ids, manager_for, masks_of, start
from pydantic import BaseModel, Field
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from reasoning_parsers.errors import InvalidRequestError
from reasoning_parsers.structured_output import StructuredOutputManager

with_grammars = pytest.mark.parametrize("backend", ["guidance", "xgrammar"])


def sample(manager, request, seed, ends=(EOS,)):
    """The tokens of a random walk under the mask, without the end token."""
    rng = random.Random(seed)
    while not request.matcher.is_terminated():
        assert len(request.output_token_ids) < 500
        assert commit(manager, request, [rng.choice(allowed(masks_of(manager, request)[0]))])
    assert request.output_token_ids[-1] in ends
    return request.output_token_ids[:-1]


@every_backend
@pytest.mark.parametrize("regex", ["12", "12[0-9]*"])
def test_the_end_token_is_one_step(backend, regex):
    matcher = start(manager_for(backend), regex=regex).matcher
    assert not matcher.accept_tokens(ids("1", "<eos>"))
    assert matcher.validate_tokens(ids("1", "2", "<eos>", "<eos>", "3")) == ids("1", "2", "<eos>")
    assert matcher.accept_tokens(ids("1", "2"))
    assert not matcher.is_terminated()
    assert matcher.accept_tokens(ids("<eos>", "x"))
    assert matcher.accept_tokens(ids("<eos>", "x"))
    assert matcher.validate_tokens(ids("3")) == []
    matcher.rollback(0)
    assert [matcher.is_terminated() for _ in range(3)] == [True] * 3
    matcher.rollback(1)
    assert not matcher.is_terminated()
    assert matcher.accept_tokens([EOS])
    matcher.rollback(2)
    assert matcher.validate_tokens([EOS]) == []
    assert matcher.accept_tokens(ids("2", "<eos>"))


@every_backend
def test_a_refusal_or_too_long_a_rollback_does_no_harm(backend):
    request = start(manager_for(backend), regex="12")
    for tokens in (ids("x"), ids("1", "x"), [-1], [-5], [50257], [2**40]):
        assert not request.matcher.accept_tokens(tokens)
    for count in (1, -1):
        with pytest.raises(ValueError, match="roll back"):
            request.matcher.rollback(count)
    assert fits(request, "12")


@every_backend
def test_rollback_reaches_any_depth(backend):
    matcher = start(manager_for(backend), regex="ab{100}").matcher
    assert matcher.accept_tokens(ids("a") + ids("b") * 100)
    matcher.rollback(90)
    assert len(matcher.validate_tokens(ids("b") * 100)) == 90
    matcher.rollback(11)
    assert matcher.validate_tokens(ids("a", "b")) == ids("a", "b")


@every_backend
@pytest.mark.parametrize(
    "choices",
    [["😀 yes", "no"], ["a", "ab", "abcd", ""], ["a.*", "(b|c)", "[^$]"], ['"\\/', "\n\t\0\x7f"], ["<|endoftext|>"]],
    ids=ascii,
)
def test_choices_hold_any_character(backend, choices):
    manager = manager_for(backend)
    assert all(fits(start(manager, choice=choices), choice) for choice in choices)
    assert not any(fits(start(manager, choice=choices), text) for text in ("aa", "b", "abc"))
    assert {GPT2.decode(sample(manager, start(manager, choice=choices), seed)) for seed in range(20)} <= set(choices)


@every_backend
@pytest.mark.parametrize(
    ("regex", "texts"),
    [("a|ab", ["a", "ab"]), ("^a$|^b$", ["a", "b"]), (r"(1(\.1)?)?", ["", "1", "1.1"]), ("a/", ["a/"])],
)
def test_a_regex_allows_each_whole_match(backend, regex, texts):
    request = start(manager_for(backend), regex=regex)
    assert all(fits(request, text) for text in texts)
    assert not fits(request, "1.")


@every_backend
@pytest.mark.parametrize("second_end", [EOS + 1, *ids("b")], ids=["special", "text"])
def test_wide_logits_and_several_end_tokens(backend, second_end):
    ends = (EOS, second_end)
    tokenizer = copy.deepcopy(GPT2.backend_tokenizer)
    tokenizer.add_special_tokens(["<|end|>"])
    with pytest.raises(ValueError, match="eos_token_ids"):
        StructuredOutputManager(tokenizer, backend, vocab_size=50400, eos_token_ids=50300)
    manager = StructuredOutputManager(tokenizer, backend, vocab_size=50400, eos_token_ids=ends)
    manager._backend.allocate = lambda rows: np.full((rows, 1575), 0x5555, np.int32)  # Stale bits must not show.
    masks = masks_of(manager, start(manager, regex="[ab]"), ids("a"))
    assert masks.shape == (2, 1575)
    assert [set(allowed(row)) for row in masks] == [set(ids("a", "b")) - set(ends), set(ends)]
    for end in ends:
        matcher = start(manager, regex="[ab]").matcher
        assert not matcher.accept_tokens([end])
        assert not matcher.accept_tokens([50399])
        assert matcher.accept_tokens([*ids("a"), end])
        assert matcher.is_terminated()
    assert max(allowed(masks_of(manager, start(manager, regex=".+"))[0])) < EOS


@every_backend
def test_a_bare_sentencepiece_tokenizer(backend):
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "h", "i", "hi", "▁hi"]
    merges = [("h", "i"), ("▁", "hi")]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(["</s>", "<s>"])
    with pytest.raises(ValueError, match="eos_token_ids"):
        StructuredOutputManager(tokenizer, backend)
    manager = StructuredOutputManager(tokenizer, backend, eos_token_ids=261)
    assert start(manager, choice=["😀 hi"]).matcher.accept_tokens([*tokenizer.encode("😀 hi").ids, 261])
    assert tokenizer.decode(sample(manager, start(manager, choice=["😀 hi"]), 0, [261])) == "😀 hi"
    in_string = allowed(masks_of(manager, start(manager, json={"type": "string"}), [ord('"')])[1])
    assert {260, 261, 262} & set(in_string) == {260}


@every_backend
def test_a_tokenizer_that_cannot_write_its_file(backend):
    class InPython:
        added_tokens_decoder, eos_token_id, get_vocab = GPT2.added_tokens_decoder, EOS, GPT2.get_vocab

    manager = StructuredOutputManager(InPython(), backend)
    assert GPT2.decode(sample(manager, start(manager, choice=["😀 hi"]), 0)) == "😀 hi"


class Cat(BaseModel, extra="forbid"):
    kind: Literal["cat"]
    lives: Literal[1, 12] | None


class Dog(BaseModel, extra="forbid"):
    kind: Literal["dog"]
    name: str = Field(pattern="^[a-z]{1,3}$")


class Home(BaseModel, extra="forbid"):
    pet: Cat | Dog = Field(discriminator="kind")
    flags: list[bool] = Field(max_length=2)


@every_backend
def test_walks_under_a_schema_give_valid_json(backend):
    manager = manager_for(backend)
    forms = [Home, Home.model_json_schema(), json.dumps(Home.model_json_schema())]
    walks = [sample(manager, start(manager, json=form), seed) for seed, form in enumerate(forms * 5)]
    pets = {Home.model_validate_json(GPT2.decode(tokens), strict=True).pet.kind for tokens in walks}
    assert pets == {"cat", "dog"}


@every_backend
def test_whitespace_is_bounded_between_the_parts_of_json_but_not_in_a_string(backend):
    manager, space = manager_for(backend), ids(" ")
    request = start(manager, json={"type": "array", "items": {"type": "string"}})
    assert fits(request, json.dumps([" " * 50]))
    kept = manager.validate_tokens(request, ids("[") + space * 50)
    assert 1 < len(kept) <= 21
    rows = masks_of(manager, request, kept)
    assert [space[0] in allowed(row) for row in rows[-2:]] == [True, False]
    assert request.matcher.accept_tokens(kept)
    request.matcher.rollback(1)
    assert request.matcher.accept_tokens(ids(" ", "]", "<eos>"))


INT, TEXT = {"type": "integer"}, {"type": "string"}
LIST, OBJECT = {"type": "array", "items": INT}, {"type": "object", "properties": {"a": INT, "b": INT}}
# A schema, a value that fits it, one that does not, and the initials of the back ends that enforce it.
FEATURES = [
    (INT | {"minimum": 3}, 3, 2, "gx"),
    (INT | {"multipleOf": 3, "minimum": 4}, 6, 4, "g"),
    ({"minimum": 3}, 3, 2, "g"),
    (TEXT | {"maxLength": 1}, "a", "ab", "gxo"),
    (TEXT | {"pattern": "^[a-z]+$", "maxLength": 1}, "a", "ab", "gx"),
    (TEXT | {"pattern": "^a.$"}, "ab", "b", "gx"),
    (TEXT | {"pattern": "^a$|^b$"}, "b", "c", "gxo"),
    (TEXT | {"properties": {"a": INT}}, "a", {"a": 1}, "gxo"),
    (TEXT | {"format": "date"}, "2020-01-01", "a", "gxo"),
    (TEXT | {"format": "colour"}, "", 1, "gxo"),
    (TEXT | {"enum": ["a", "b"]}, "a", "c", "gxo"),
    (TEXT | {"enum": ["a", 1]}, "a", 1, "g"),
    ({"enum": [1, 12]}, 12, 2, "gxo"),
    (LIST | {"uniqueItems": True}, [1], [1, 1], ""),
    (LIST | {"contains": {"const": 2}}, [2], [1], ""),
    (LIST | {"prefixItems": [INT], "minItems": 2}, [1, 2], [1], "gx"),
    (OBJECT | {"required": ["a"], "additionalProperties": False}, {"a": 1}, {"b": 1}, "gxo"),
    (OBJECT | {"required": ["c"]}, {"c": 1}, {"a": 1}, "g"),
    (OBJECT | {"maxProperties": 1}, {"a": 1}, {"a": 1, "b": 2}, "x"),
    (OBJECT | {"dependentRequired": {"a": ["b"]}}, {}, {"a": 1}, ""),
    (OBJECT | {"propertyNames": {"pattern": "^a$"}}, {"a": 1}, {"b": 1}, ""),
    ({"type": "object", "properties": {'"': INT}}, {'"': 1}, 1, "gx"),
    ({"type": "array", "items": {"$ref": "#"}}, [[[[[[]]]]]], [1], "gx"),
    (OBJECT | {"propertyNames": TEXT}, {"a": 1}, 1, "gxo"),
    ({"$ref": "#/$defs/a", "maxLength": 1, "$defs": {"a": TEXT}}, "a", "ab", "g"),
    ({"allOf": [INT, {"minimum": 3}]}, 3, 2, "g"),
    ({"oneOf": [INT, TEXT]}, 1, None, "gxo"),
    ({"oneOf": [INT, {"type": "number"}]}, 1.5, 1, ""),
    ({"oneOf": [{"const": n} for n in range(600)]}, 599, 600, "xo"),
    ({"oneOf": [{"const": [1]}, {"const": [1.0]}]}, None, [1], ""),
    (INT | {"not": {"const": 1}}, 2, 1, ""),
    (INT | {"not": {"const": 1}, "x-guidance": {"lenient": True}}, 2, 1, ""),
]


@every_backend
@pytest.mark.parametrize(("schema", "good", "bad", "enforced_by"), FEATURES)
def test_a_schema_feature_is_enforced_or_refused(backend, schema, good, bad, enforced_by):
    request = start(manager_for(backend), json=schema)
    if backend[0] in enforced_by:
        assert fits(request, json.dumps(good))
        assert not fits(request, json.dumps(bad))
    else:
        with pytest.raises(InvalidRequestError, match="Invalid `json`"):
            request.wait()


@every_backend
@pytest.mark.parametrize("regex", ["(", "a)(b", "a(?=b)b", r"(a)\1", r"\ba", "a$b", "a^b", r"[^\s\S]"])
def test_a_regex_that_cannot_be_enforced_is_refused(backend, regex):
    with pytest.raises(InvalidRequestError, match="Invalid `regex`"):
        start(manager_for(backend), regex=regex).wait()


@every_backend
@pytest.mark.parametrize("regex", ["x(^a)", "(a$)b", "x(b|^a)", "(^a)+", "((^a)b)*", "(a$)+", "(^a|b$)", r"(^\d$)|a"])
def test_an_anchor_in_a_group_and_a_digit_mean_the_same_everywhere(backend, regex):
    request = start(manager_for(backend), regex=regex)
    try:
        request.wait()
    except InvalidRequestError:
        assert not regex.startswith(("(^a|", r"(^\d"))
    else:
        for text in ("a", "b", "aa", "ab", "xa", "xb", "abab", "1", "١"):
            assert fits(request, text) == bool(re.fullmatch(regex, text, re.ASCII)), text


@pytest.mark.parametrize("backend", ["xgrammar", "outlines"])
def test_too_many_branches_to_compare_are_refused(backend):
    with pytest.raises(InvalidRequestError, match="limit of 500,000 pairs"):
        start(manager_for(backend), json={"oneOf": [{"const": n} for n in range(2_000)]}).wait()


@with_grammars
@pytest.mark.parametrize("grammar", ['root ::= "(" root ")" | "a"', '\ufeffstart: "(" start ")" | "a"\r\n'])
def test_grammars_in_gbnf_and_lark(backend, grammar):
    request = start(manager_for(backend), grammar=grammar)
    assert (fits(request, "((a))"), fits(request, "((a)")) == (True, False)
    with pytest.raises(InvalidRequestError, match="Invalid `grammar`"):
        start(manager_for(backend), grammar=grammar.replace('"a"', "missing")).wait()


@with_grammars
def test_json_object(backend):
    request = start(manager_for(backend), json_object=True)
    assert (fits(request, '{"a": [{"b": null}]}'), fits(request, "[]")) == (True, False)


def tag(trigger, *begins, end="</f>", schema=INT):
    structures = [{"begin": begin, "schema": schema, "end": end} for begin in begins]
    return {"type": "structural_tag", "structures": structures, "triggers": [trigger]}


@with_grammars
def test_a_structural_tag_binds_only_after_its_trigger(backend):
    request = start(manager_for(backend), structural_tag=tag("<f=", "<f=a>", "<f=b>"))
    assert all(fits(request, text) for text in ("free", "x<f=a>1</f> y <f=b>2</f>"))
    assert not any(fits(request, text) for text in ("<f=c>1</f>", "<f=a>x</f>", "<f=a>1"))
    with pytest.raises(InvalidRequestError, match="uniqueItems"):
        start(manager_for(backend), structural_tag=tag("<f", "<f>", schema=LIST | {"uniqueItems": True})).wait()


@with_grammars
def test_a_structural_tag_whose_markers_are_added_tokens(backend):
    tokenizer = copy.deepcopy(GPT2.backend_tokenizer)
    tokenizer.add_special_tokens(["<|call|>"])
    tokenizer.add_tokens(["</call>"])
    manager = StructuredOutputManager(tokenizer, backend, eos_token_ids=[EOS])
    matcher = start(manager, structural_tag=tag("<|call|>", "<|call|>\n", end="\n</call>")).matcher
    assert not matcher.accept_tokens(tokenizer.encode("hi<|call|>\nx").ids)
    assert matcher.accept_tokens([*tokenizer.encode("hi<|call|>\n1\n</call>").ids, EOS])


FORMAT = {"type": "structural_tag", "format": {"type": "const_string", "value": "a"}}


def test_xgrammar_takes_its_own_tag_format():
    request = start(manager_for("xgrammar"), structural_tag=FORMAT)
    assert (fits(request, "a"), fits(request, "b")) == (True, False)


@pytest.mark.parametrize(
    ("backend", "fields"),
    [
        ("guidance", {"structural_tag": FORMAT}),
        ("outlines", {"structural_tag": tag("<f", "<f>")}),
        ("outlines", {"grammar": 'root ::= "a"'}),
        ("outlines", {"json_object": True}),
    ],
)
def test_a_kind_that_the_back_end_lacks_is_refused(backend, fields):
    with pytest.raises(InvalidRequestError, match="cannot enforce"):
        start(manager_for(backend), **fields).wait()


@pytest.mark.parametrize(
    ("backend", "library"), list(zip(BACKENDS, ["llguidance", "xgrammar", "outlines_core"], strict=True))
)
def test_a_missing_library_gets_its_install_command(backend, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"reasoning_parsers.structured_output.backend_{backend}", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{backend}\]"'):
        StructuredOutputManager(GPT2, backend)
