"""Every family's constraint, on both back ends, against the renderer, the parser and a JSON Schema validator."""

import functools
import json
import random

import jsonschema
import numpy as np
import pytest
from built_ins import tool_families
from toy_tokenizers import byte_level, encode, with_markers

from reasoning_parsers import InvalidRequestError, Parser, registry
from reasoning_parsers.engine.compile.reasoning import block_ends
from reasoning_parsers.grammar.alternatives import markers
from reasoning_parsers.grammar.expressions import written
from reasoning_parsers.grammar.files import format_of
from reasoning_parsers.structured_output import Request, StructuredOutputManager

BACKENDS = ["guidance", "xgrammar"]
FAMILIES = tool_families()
EOS = "<|stop|>"


def object_of(properties, required=(), **more):
    return {"type": "object", "properties": properties, "required": list(required), **more}


def tools_of(schemas):
    return [{"type": "function", "function": {"name": name, "parameters": s}} for name, s in schemas.items()]


SCHEMAS = {
    "get": object_of(
        {
            "city": {"type": "string"},
            "days": {"type": "integer", "minimum": 1, "maximum": 9},
            "unit": {"enum": ["C", "F"]},
        },
        ["city"],
    ),
    "get_plan": object_of(
        {
            "fast": {"type": "boolean"},
            "stop": {"$ref": "#/$defs/stop"},
            "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
            "note": {"anyOf": [{"type": "string", "maxLength": 4}, {"type": "null"}]},
            "v": {"const": 2},
        },
        **{"$defs": {"stop": object_of({"km": {"type": "number"}, "by": {"enum": ["bus", None]}}, ["km"])}},
    ),
    "update": {},
}
TOOLS = tools_of(SCHEMAS)
VALID = [
    ("get", {"city": 'Zürich <b>\n"x"', "days": 3, "unit": "C"}),
    ("get_plan", {"fast": True, "stop": {"km": 1.5, "by": None}, "tags": ["a", "</b>"], "note": "hi", "v": 2}),
    ("get_plan", {"note": None}),
    ("update", {}),
]
WRONG = [
    ("got", {"city": "Oslo"}),
    ("get", {}),
    ("get", {"city": "Oslo", "days": "many"}),
    ("get", {"city": "Oslo", "days": 10}),
    ("get", {"city": "Oslo", "unit": "K"}),
    ("get_plan", {"stop": {"km": "far"}}),
    ("get_plan", {"note": "too long"}),
    ("update", {"x": 1}),
]


def message(*calls, **fields):
    return {"tool_calls": [{"name": name, "arguments": arguments} for name, arguments in calls], **fields}


@functools.cache
def tokenizer_for(family, added):
    marked = with_markers(registry.built_in(family)).get_added_tokens_decoder().values() if added else ()
    return byte_level([EOS, *(token.content for token in marked)])


class Rig:
    """A constraint that is compiled once. Its turn starts where reasoning has ended."""

    def __init__(self, family, backend, added, tools=TOOLS, choice="required", parallel=True, best_effort=False):
        self.tokenizer = tokenizer = tokenizer_for(family, added)
        self.eos = tokenizer.token_to_id(EOS)
        self.format = format_of(registry.built_in(family), {})
        self.make = functools.partial(Parser, registry.built_in(family), tokenizer, prompt=self.prompt(family))
        self.parser = self.make(tools=tools, tool_choice=choice)
        self.manager = StructuredOutputManager(tokenizer, backend, eos_token_ids=self.eos, compile_timeout=None)
        self.request = Request("r", [], self.parser.tool_constraint(backend, parallel, best_effort=best_effort))
        self.manager.grammar_init(self.request)
        self.matcher = self.request.wait()

    @staticmethod
    def prompt(family):
        format = format_of(registry.built_in(family), {})
        return written(block_ends(format, format.thoughts[0]).markers[0]) if format.start.inside else None

    def accepts(self, text):
        ids = [*encode(self.tokenizer, text), self.eos]
        return self.matcher.validate_tokens(ids) == ids

    def walk(self, rng, limit=1500):
        """The ids of a random turn, or None where it is too long. It now and then tries markup, or to close a value."""
        ids, wish = [], []
        while len(ids) < limit:
            mask = self.manager.grammar_bitmask({"r": self.request}, ["r"])
            bits = np.unpackbits(mask.view("uint8"), bitorder="little")[: self.tokenizer.get_vocab_size()]
            allowed = np.flatnonzero(bits)
            assert len(allowed), f"a dead end after {self.tokenizer.decode(ids, False)!r}"
            if bits[self.eos] and (len(allowed) == 1 or rng.random() < (0.5 if len(allowed) < 50 else 0.05)):
                break
            if not (wish and bits[wish[0]]):
                wish = list(rng.choice(self.wishes)) if len(allowed) > 9 and rng.random() < 0.7 else []
            token = wish.pop(0) if wish and bits[wish[0]] else int(rng.choice(allowed))
            if token != self.eos:
                assert self.matcher.accept_tokens([token])
                ids.append(token)
        self.matcher.rollback(len(ids))
        return ids if len(ids) < limit else None

    @functools.cached_property
    def wishes(self):
        ids = encode(self.tokenizer, self.make(tools=TOOLS).render(message(VALID[0])))
        starts = [n for n, token in enumerate(ids) if not self.tokenizer.decode([token], False).isalnum()]
        return [ids[n : n + 40] for n in [0, *starts]] + [encode(self.tokenizer, text) for text in "\"',]})"]

    @functools.cached_property
    def stop(self):
        """The end token that is also a call's closer, if any. It is what the model samples where the mask may end."""
        text = self.make(tools=TOOLS).render(message(VALID[0]))
        return next((end for end in markers(self.format.end) if text.endswith(end)), "")

    def check_walks(self, count, schemas=SCHEMAS, tolerated=()):
        """The calls of each walk that reached the end. `tolerated` are codes of problems."""
        rng, found = random.Random(1), []
        for ids in [ids for ids in (self.walk(rng) for _ in range(count)) if ids is not None]:
            text = self.tokenizer.decode(ids, False)
            if self.stop and not text.endswith(tuple(markers(self.format.end))):
                text, ids = text + self.stop, ids + encode(self.tokenizer, self.stop)
            read = self.parser.parse(text, ids)
            assert [problem for problem in read.problems if problem.code not in tolerated] == [], text
            assert read.problems or all(call.complete for call in read.tool_calls), text
            for call in (call for call in read.tool_calls if call.complete):
                validator = jsonschema.Draft202012Validator(
                    schemas[call.name], format_checker=jsonschema.FormatChecker()
                )
                assert not list(validator.iter_errors(json.loads(call.arguments))), text
            found.append(read.tool_calls)
        assert len(found) >= 0.7 * count
        return found


@pytest.mark.parametrize("added", [True, False], ids=["added", "ordinary"])
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", FAMILIES, scope="class")  # one after another, so that each is compiled once
class TestEveryFamily:
    def test_required(self, family, backend, added):
        rig = Rig(family, backend, added)
        for calls in [*([call] for call in VALID), VALID]:
            assert rig.accepts(text := rig.parser.render(message(*calls))), text
        for call in WRONG:
            writer = rig.make(tools=TOOLS if call[0] in SCHEMAS else tools_of({call[0]: SCHEMAS["get"]}))
            assert not rig.accepts(text := writer.render(message(call))), text
        assert not rig.accepts("") and not rig.accepts("Hello.")
        assert all(rig.check_walks(8))

    def test_auto(self, family, backend, added):
        rig = Rig(family, backend, added, choice="auto")
        render = rig.parser.render
        assert rig.accepts(text := render({"content": "A < b, or [c] and {d}."})), text
        assert rig.accepts(text := render(message(*VALID[:2]))), text
        assert not rig.accepts(render(message(WRONG[2])))
        try:
            valid, wrong = (render(message(call, content="Let me see.")) for call in (VALID[0], WRONG[2]))
        except InvalidRequestError as error:
            assert "must begin the content" in str(error)
        else:
            assert rig.accepts(valid), valid
            assert not rig.accepts(wrong)
        # Free text may put a call in code (rule 29), or go on from its last bracket (rules 31 and 32).
        rig.check_walks(4, tolerated=("quoted_call", "malformed_call"))

    def test_one_named_call(self, family, backend, added):
        rig = Rig(family, backend, added, choice={"type": "function", "function": {"name": "get"}}, parallel=False)
        assert rig.accepts(rig.parser.render(message(VALID[0])))
        assert not rig.accepts(rig.parser.render(message(VALID[0], VALID[0])))
        assert not rig.accepts(rig.parser.render(message(VALID[1])))

    def test_none(self, family, backend, added):
        rig = Rig(family, backend, added, choice="none")
        assert rig.accepts(rig.parser.render({"content": "Hello."}))
        assert not rig.accepts(rig.make(tools=TOOLS).render(message(VALID[0])))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("choice", ["required", "auto"])
@pytest.mark.parametrize(
    ("family", "name", "key"),
    [("codeact", "python", "code"), ("search_r1", "search", "query"), ("functionary_v31", "python", "code")],
)
def test_a_call_whose_name_and_key_are_fixed(family, name, key, choice, backend):
    schemas = {name: object_of({key: {"type": "string"}}, [key])}
    rig = Rig(family, backend, True, tools_of(schemas), choice)
    text = rig.parser.render(message((name, {key: "if a < b:\n    go()"})))
    assert rig.accepts(text), text
    assert rig.accepts("Hello.") == (choice == "auto")
    ids = encode(rig.tokenizer, text)
    rig.wishes, rig.stop = [ids[start:] for start in range(len(ids))], ""
    rig.check_walks(6, schemas)
