"""Coverage-guided fuzzing with atheris, with the promises of docs/behaviour.md as the oracle.

    python fuzz/run.py grammar|engine|values [libFuzzer options, such as -max_total_time=600]

An input is one byte that picks a grammar, and then text. The seeds are the built-in grammars, their corpora, and
a turn of calls in each of them: with a slip, as a draft in reasoning, and quoted in code.
"""

import contextlib
import functools
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["reasoning_parsers"]):
    from reasoning_parsers import Grammar, GrammarError, InvalidRequestError, Message, Parser, ParserManager, ToolCall
    from reasoning_parsers.grammar.expressions import Text, descend
    from reasoning_parsers.grammar.files import built_in_files, format_of
    from reasoning_parsers.grammar.pairs import has_calls, has_reasoning
    from reasoning_parsers.testing import assert_only_complete_calls_parse, assert_streamed_equals_whole
    from reasoning_parsers.testing.corpus import read_corpus
    from reasoning_parsers.testing.slips import slips

CORPORA = sorted((Path(__file__).parent.parent / "tests" / "corpus").glob("*.corpus"))
GRAMMARS = [Grammar.load(built_in_files()[path.stem]) for path in CORPORA]
SCHEMAS = [{}, {"type": "string"}, {"type": "integer"}, {"type": ["array", "object"]}, {"type": ["string", "null"]}]
NS = "]<]minimax[>["
VALUE_PLACES = [
    ("hermes", '<tool_call>{"name": "f", "arguments": {"v": ', "}}</tool_call>"),
    ("hermes", '<tool_call>{"arguments": "', '", "name": "f"}</tool_call>'),
    ("pythonic", "[f(v=", ")]"),
    ("lfm2", "<|tool_call_start|>[f(v=", ")]"),
    ("gemma4", "<|tool_call>call:f{v:", "}<tool_call|>"),
    ("qwen3_coder", "<function=f>\n<parameter=v>\n", "\n</parameter>\n</function>"),
    ("minicpm5", '<function name="f"><param name="v">', "</param></function>"),
    ("minimax_m3", f'{NS}<tool_call>{NS}<invoke name="f">{NS}<v>', f"{NS}</v>{NS}</invoke>"),
]
VALUES = [
    r'{"a": [1, -2.5e3, true, null], "b": "\u00e9\ud83c\udf0a\n\\"}',
    r"""[(1, 0x1f,), {'a': None}, r'\d', '''x''', '\x41\101\N{BULLET}']""",
    r"{\"a\": \"b\\n\ud83c\udf0a\"}",
    '{a:<|"|>x<|"|>,b:[1]}',
    "&lt;&#65;&#x41; <![CDATA[a]]>\r\n",
    f"{NS}<item>1{NS}</item>{NS}<k>{NS}</k>",
]
PARAMETERS = {
    "tide": {"port": {"type": "string"}, "days": {"type": "integer"}, "metric": {"type": "boolean", "default": None}},
    "save": {"path": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}}, "meta": {}},
    "now": {},
}
TOOLS = [
    {"name": name, "parameters": {"type": "object", "properties": properties, "required": list(properties)[:1]}}
    for name, properties in PARAMETERS.items()
]
CALLS = [
    ToolCall("a", "tide", '{"port": "Cork", "days": 2}'),
    ToolCall("b", "save", '{"path": "a.md", "tags": ["sea"], "meta": {"n": 1}}'),
]
SLIPS_A_GRAMMAR = 6
QUOTED = ["Send `CALL` next.", "Like this:\n```\nCALL\n```\nShall I?", "~~~\nCALL", "CALL is one way."]
DRAFTS = ["Maybe CALL but no.", "Look.CALL"]


def tools_with(schema):
    return [{"name": "f", "parameters": {"properties": {"v": schema}}}]


def keep_promises(new_parser, text, rng):
    message = new_parser().parse(text)
    assert [0, *(span.end for span in message.spans)] == [*(span.start for span in message.spans), len(text)]
    step = rng.choice([1, 1, 2, 3, 7, 20])
    chunks = [text[n : n + step] for n in range(0, len(text), step)]
    assert_streamed_equals_whole(new_parser, chunks)
    assert_only_complete_calls_parse(new_parser, chunks)


def grammar(choice, text, rng):
    """A grammar is refused, or any text made of its own literals keeps the promises."""
    with contextlib.suppress(GrammarError):
        loaded = Grammar(text)
        Parser(loaded)
        nodes = [node for expr in format_of(loaded, {}).expressions() for node in descend(expr)]
        words = [node.text for node in nodes if isinstance(node, Text)]
        for _ in range(3):
            fillers = ["", "f", "v", "1", "{}", '{"name": "f"}', "\n"]
            output = "".join(word * (rng.random() < 0.8) + rng.choice(fillers) for word in words[::-1] + words)
            keep_promises(functools.partial(Parser, loaded), output, rng)


def engine(choice, text, rng):
    tools, whitespace = rng.choice([TOOLS] * 5 + [None, None, [], tools_with({})]), rng.choice(["trim", "keep"])
    chosen = GRAMMARS[choice % len(GRAMMARS)]
    keep_promises(functools.partial(Parser, chosen, tools=tools, whitespace=whitespace), text, rng)


def values(choice, text, rng):
    name, before, after = VALUE_PLACES[choice % len(VALUE_PLACES)]
    new_parser = functools.partial(Parser, name, tools=tools_with(rng.choice(SCHEMAS)))
    keep_promises(new_parser, before + text + after * (rng.random() < 0.9), rng)


def strays(grammar):
    """A turn of calls with a slip in it, quoted, and as a draft."""
    parser = Parser(grammar, tools=TOOLS)
    turn = Message(tool_calls=CALLS)
    slipped = [slip.text for slip in slips(parser, turn)]
    yield from random.Random(0).sample(slipped, min(len(slipped), SLIPS_A_GRAMMAR))
    call = ParserManager.get_parser(None, grammar)(tools=TOOLS).render(Message(tool_calls=CALLS[:1]))
    yield from (parser.render(Message(content="TEXT")).replace("TEXT", text.replace("CALL", call)) for text in QUOTED)
    if has_reasoning(grammar):
        frame = parser.render(Message(reasoning="TEXT", content="Which port?"))
        yield from (frame.replace("TEXT", text.replace("CALL", call)) for text in DRAFTS)


def engine_seeds():
    for n, (path, grammar) in enumerate(zip(CORPORA, GRAMMARS, strict=True)):
        yield from ((n, case.output) for case in read_corpus(path))
        if has_calls(grammar) and grammar.tool_names:
            with contextlib.suppress(InvalidRequestError):  # a format with one fixed tool has only its corpus
                yield from ((n, text) for text in strays(grammar))


SEEDS = {
    grammar: lambda: [(0, path.read_text(encoding="utf-8")) for path in built_in_files().values()],
    engine: engine_seeds,
    values: lambda: [(n, value) for n in range(len(VALUE_PLACES)) for value in VALUES],
}


def main():
    [target] = [target for target in SEEDS if target.__name__ == sys.argv[1]]

    def run(data):
        target(data[0] if data else 0, data[1:].decode(errors="surrogateescape"), random.Random(data))

    with tempfile.TemporaryDirectory() as folder:
        for n, (choice, text) in enumerate(SEEDS[target]()):
            Path(folder, str(n)).write_bytes(bytes([choice]) + text.encode())
        atheris.Setup([sys.argv[0], "-timeout=30", "-max_len=2000", *sys.argv[2:], folder], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
