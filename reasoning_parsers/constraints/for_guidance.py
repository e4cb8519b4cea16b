"""Writes a constraint in llguidance's Lark. Its lexer is greedy and never goes back, so where a lexeme ends matters.

>>> print(lark_grammar(("<call>", Run("[a-z]+", then="</call>")), {"<call>": 7, "</call>": 8}))
start: <[7]> T0  <[8]>
ANY: /(?s:.*)/
T0: /[a-z]+/
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from ..schema.regexes import exactly, regex_text
from .form import CountedText, Data, Either, Json, LimitedText, Loop, Node, OtherWord, Run, tokens_and_text

_ANY_STRING = '{"type": "string"}'
_STRING_PATTERN = r'/"([^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00[01][0-9a-f])*"/'
# Free whitespace would let a model stall, and llguidance would take the layout after a value for a part of it.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_ANY_CHARACTER = "(?s:.)"
_LAZY = "lazy"  # begins the name of each lazy rule
_REGEX_ESCAPES = {"/": r"\/", "\n": r"\n"}


def lark_grammar(node: Node, added: Mapping[str, int]) -> str:
    """The grammar for the tree `node`. `added` has the id of each added token that is to be matched by id."""
    writer = _LarkWriter(added)
    start = writer.write(node)
    definitions = [f"{name}{'[lazy]' if name.startswith(_LAZY) else ''}: {body}" for body, name in writer.names.items()]
    return "\n".join([f"start: {start}", "ANY: /(?s:.*)/", *definitions])


class _LarkWriter:
    def __init__(self, added: Mapping[str, int]) -> None:
        self._added = added
        self.names: dict[str, str] = {}  # of rules and lexemes, by their bodies, so that equal ones are shared

    def write(self, node: Node) -> str:
        if isinstance(node, str):
            return " ".join(map(_words, tokens_and_text(node, self._added)))
        if isinstance(node, Data):
            return lark_string(node.text) if node.undivided else _words(node.text)
        if isinstance(node, Json):
            return self._json(node)
        if isinstance(node, Run):
            return self._run(node)
        if isinstance(node, LimitedText):
            return self._limited(node)
        if isinstance(node, CountedText):
            return self._counted(node)
        if isinstance(node, OtherWord):
            ways = "|".join(regex_text(exactly(start)) + rest for start, rest in node.ways())
            return self._lexeme(_regex(f"{node.quote}(?:{ways}){node.quote}"))
        if isinstance(node, Loop):
            return self._rule(f"({self.write(node.item)}){{{node.least},{node.most or ''}}}")
        if isinstance(node, Either):
            return self._rule(" | ".join(self.write(option).strip() or '""' for option in node.options))
        return " ".join(map(self.write, node))

    def _rule(self, body: str) -> str:
        return self.names.setdefault(body, f"r{len(self.names)}")

    def _lexeme(self, body: str) -> str:
        return self.names.setdefault(body, f"T{len(self.names)}")

    def _json(self, node: Json) -> str:
        if node.schema == _ANY_STRING:  # only a lexeme of our own can bar a marker
            return self._lexeme(_without(_STRING_PATTERN, node.barred))
        return self._rule("%json " + json.dumps({**json.loads(node.schema), "x-guidance": _SPACING}))

    def _run(self, node: Run) -> str:
        parts = []
        if node.pattern:
            parts.append(_regex(node.pattern))
        if node.free:
            parts.append(_without("ANY", node.barred))
        return self._text(parts, node)

    def _limited(self, node: LimitedText) -> str:
        lexeme = _regex(regex_text(node.pattern))
        if node.least or node.most is not None:
            lexeme = f"({lexeme} & {_repeated(_ANY_CHARACTER, node.least, node.most)})"
        whole = Run("", (node.then.strip(),), then=node.then)  # only the start of the closer may be barred
        return self._text([_without(lexeme, node.followed)], whole)

    def _counted(self, node: CountedText) -> str:
        """A lazy lexeme ends at its first closer. To bar the closer from long text would use up llguidance's fuel."""
        text = _repeated(node.character, node.least, node.most)
        lead = tokens_and_text(node.then, self._added)[0]
        if not (isinstance(lead, str) and node.closer in lead):  # an added token ends the text
            return self._text([text], Run("", then=node.then))
        through, _, rest = node.then.partition(node.closer)
        lexeme = f"({text} {lark_string(through + node.closer)})"
        if node.least:
            too_soon = _repeated(_ANY_CHARACTER, 0, node.least + len(through) - 1)
            lexeme += f" & ~({too_soon} {lark_string(node.closer)} ANY)"
        name = self.names.setdefault(self._lexeme(lexeme), f"{_LAZY}{len(self.names)}")
        return f"{name} {self.write(rest)}"

    def _text(self, parts: list[str], node: Run) -> str:
        """Text cannot end before a marker that it might begin, so the lexeme of its `parts` takes that marker in."""
        after = tokens_and_text(node.then, self._added)
        lead = ""
        if after and isinstance(after[0], str):
            lead, after = after[0], after[1:]
        cut = min((lead.index(marker) + len(marker) for marker in node.barred if marker in lead), default=len(lead))
        if cut:
            parts = [*parts, lark_string(lead[:cut])]
        lexeme = self._lexeme(" ".join(parts)) if parts else ""
        return " ".join([lexeme, *map(_words, [lead[cut:], *after])])


def _words(piece: str | int) -> str:
    """A lexeme for each word and each other character, so that none runs on past the end of a rival."""
    if isinstance(piece, int):
        return f"<[{piece}]>"
    return " ".join(map(lark_string, re.findall(r"(?s)\w+|.", piece)))


def lark_string(text: str) -> str:
    """`text` as a string literal of llguidance's Lark."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _regex(pattern: str) -> str:
    escaped = re.sub(r"(?s)\\.|[/\n]", lambda found: _REGEX_ESCAPES.get(found[0], found[0]), pattern)
    return f"/{escaped}/"


def _repeated(character: str, least: int, most: int | None) -> str:
    return _regex(f"{character}{{{least},{'' if most is None else most}}}")


def _without(lexeme: str, barred: tuple[str, ...]) -> str:
    if not barred:
        return lexeme
    return f"({lexeme} & ~(ANY ({' | '.join(map(lark_string, barred))}) ANY))"
