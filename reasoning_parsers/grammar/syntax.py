"""Reads the text of one grammar file into statements. The only importer of lark.

`end = "<e>" if strict` becomes a `Statement` of the kind "rule", with a `Text` as its body and a `Condition`. Nothing
is looked up here: names of rules, holes and settings are checked later. The text must have LF line ends and no BOM.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import lark

from .. import limits
from .expressions import (
    Ahead,
    Choice,
    Dialect,
    Exact,
    Expr,
    Hole,
    Implied,
    Location,
    Record,
    Reference,
    Repeat,
    Sequence,
    Source,
    Splice,
    Text,
    Unless,
    written,
)

VERSION = 1

_SYNTAX = r"""
start: ((use | rule | dialect | setting)? _NEWLINE)*
use: USE (WORD | STRING) ("," (WORD | STRING))*
rule: RULE "=" choice condition?
dialect: "%dialect" RULE "=" choice condition?
setting: SETTING (WORD | STRING | ",")* condition?
condition: "if" WORD ("=" (WORD | STRING))?
?choice: sequence ("|" (sequence | marked))*
marked: BANG sequence
?sequence: item+
?item: atom | atom REPEAT -> repeat | atom SLASH atom -> separated | TILDE atom -> tolerated
     | TILDE marked_atom -> tolerated | UNLESS atom -> unless
marked_atom: BANG atom -> marked
?atom: STRING | HOLE | RULE | AHEAD | "(" choice ")" | BRACE member ("," member)* "}" -> record
     | AT STRING -> exact | PEEK choice ")" -> ahead | HOLE "=" (STRING | RULE) -> implied
member: STRING ("|" (STRING | marked_key))* COLON HOLE
marked_key: "!" STRING

USE: "use"
SLASH: "/"
TILDE: "~"
BANG: "!"
UNLESS: "&!"
PEEK: "&("
AT: "@"
BRACE: "{"
COLON: ":"
REPEAT: /\?!|[?*+]/
SETTING: /%\w+/
WORD: /[\w.\-]+/
RULE: /[a-z_][a-z0-9_]*/
AHEAD: /&[a-z_]+/
HOLE: /[A-Z][A-Z_]*|\^/
STRING: /"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'/
_NEWLINE: /\n(?![ \t]*\|)/
%ignore /[ \t]+|#[^\n]*|\n(?=[ \t]*\|)/
"""
_OPERATORS = ("REPEAT", "SLASH", "TILDE", "BANG", "UNLESS", "PEEK")
_GROUPS = {"choice": Choice, "sequence": Sequence, "marked": Dialect, "unless": Unless, "ahead": Ahead}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "'": "'", "$": "$"}
_WRITTEN_ESCAPES = {_ESCAPES[letter]: "\\" + letter for letter in 'n\\"$'}
_LITERAL_PIECE = re.compile(r"\\u([0-9a-fA-F]{4})|\\(.)|\$\{([a-z_]\w*)\}|\$([a-z_][a-z0-9_]*)|(.)")
_EXPECTED = {
    "STRING": "a quoted literal",
    "HOLE": "a hole",
    "RULE": "a rule's name",
    "WORD": "a word",
    "COMMA": "`,`",
    "EQUAL": "`=`",
    "RPAR": "`)`",
    "RBRACE": "`}`",
    "COLON": "`:`",
    "_NEWLINE": "the end of the line",
}


class Condition(NamedTuple):
    """`if key`, or `if key = value`, on a request's `chat_template_kwargs`."""

    key: str
    value: str | None

    def holds(self, kwargs: Mapping[str, Any]) -> bool:
        given = kwargs.get(self.key)
        if self.value is None:
            return bool(given)
        return (str(given).lower() if isinstance(given, bool) else str(given)) == self.value


@dataclass(frozen=True, eq=False)
class Statement:
    kind: Literal["use", "rule", "dialect", "setting"]
    name: str
    at: Location
    body: Expr | None = None
    words: tuple[str, ...] = ()
    condition: Condition | None = None


def as_literal(text: str) -> str:
    """`text` as a literal of the grammar language, in which none of its characters has a meaning."""
    escaped = (_WRITTEN_ESCAPES.get(c) or (c if c.isprintable() or c > "\uffff" else f"\\u{ord(c):04x}") for c in text)
    return f'"{"".join(escaped)}"'


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_SYNTAX, parser="lalr")


@functools.lru_cache(maxsize=256)
def read_statements(source: Source) -> tuple[Statement, ...]:
    if len(source.text) > limits.GRAMMAR_CHARACTERS:
        fault = f"the grammar is longer than {limits.GRAMMAR_CHARACTERS} characters"
        raise Location(source, 1, 1).error(fault, "A format takes a few lines: is this a grammar file?")
    _check_version(source)
    try:
        tree = _parser().parse(source.text + "\n")
    except (lark.UnexpectedCharacters, lark.UnexpectedToken) as error:
        at = Location(source, error.line, error.column)
        options = error.allowed if isinstance(error, lark.UnexpectedCharacters) else error.accepts
        if source.text[error.pos_in_stream :].startswith(("'", '"')) and "STRING" in options:
            raise at.error("this literal does not end", "Close it on the same line; write a newline as \\n.") from None
        raise at.error("this is not grammar syntax", _fix(source.text[error.pos_in_stream :], set(options))) from None
    return tuple(statement for child in tree.children for statement in _TreeReader(source).statements(child))


def _fix(rest: str, options: set[str]) -> str:
    """Answers the habits of other notations, and otherwise lists what may come."""
    if rest.startswith(("//", "/*")):
        return "Begin a comment with #."
    if rest.startswith("!"):
        return 'Mark a dialect as "a" | !"b", as ~!"a" or as "a"?!. The first alternative cannot be one.'
    if options == {"HOLE"}:
        return "Write NAME, ID or ARGS here. A record does not nest, and skips the keys that it does not list."
    if "SETTING" in options:
        return "Begin a line with a rule's name in lower case, `use`, a %setting, or `|` to go on with a rule."
    if "HOLE" in options and rest.startswith(tuple("<[`“”‘’")):
        return 'Put a literal in straight quotes, as in "<opener>".'
    expected = ", or ".join(words for name, words in _EXPECTED.items() if name in options)
    return f"Write {expected or 'something else'} here."


def _check_version(source: Source) -> None:
    """Comes before parsing, since a newer file may use syntax that this release cannot read."""
    for found in re.finditer(r"(?m)^[ \t]*%version[ \t]+[\"']?(\d[\w.]*)", source.text):
        if found[1] != str(VERSION):
            at = Location(source, source.text.count("\n", 0, found.start()) + 1, found.start(1) - found.start() + 1)
            fault = f"the file is in format version {found[1][:20]!r}, and this release reads version {VERSION}"
            raise at.error(fault, "Upgrade reasoning-parsers to read a newer version.")


class _TreeReader:
    def __init__(self, source: Source) -> None:
        self.source = source

    def at(self, node: Any) -> Location:
        while isinstance(node, lark.Tree):
            node = node.children[0]
        return Location(self.source, node.line, node.column)

    def statements(self, tree: Any) -> list[Statement]:
        head, *rest = tree.children
        if tree.data == "use":
            return [Statement("use", self.word(token), self.at(token)) for token in rest]
        condition = None
        if rest and getattr(rest[-1], "data", None) == "condition":
            key, *value = rest.pop().children
            condition = Condition(str(key), self.word(value[0]) if value else None)
        if tree.data in ("rule", "dialect"):
            kind: Literal["rule", "dialect"] = "rule" if tree.data == "rule" else "dialect"
            return [Statement(kind, str(head), self.at(head), self.expr(rest[0], 0), (), condition)]
        return [Statement("setting", head[1:], self.at(head), None, tuple(map(self.word, rest)), condition)]

    def word(self, token: Any) -> str:
        if token.type != "STRING":
            return str(token)
        literal = self.literal(token)
        if not isinstance(literal, Text):
            raise literal.at.error("nothing can be spliced in here", "Write a dollar sign as \\$.")
        return literal.text

    def literal(self, token: Any) -> Expr:
        at = self.at(token)
        parts: list[Expr] = []
        text = ""
        for piece in _LITERAL_PIECE.finditer(token[1:-1]):
            code, escape, braced, name, character = piece.groups()
            here = at._replace(column=at.column + 1 + piece.start())
            if braced or name:
                parts += [Text(text, at=at), Reference(braced or name, at=here)]
                text = ""
            elif escape in _ESCAPES:
                text += _ESCAPES[escape]
            elif escape:
                raise here.error(f"unknown escape \\{escape}", "Write a backslash as \\\\.")
            else:
                text += chr(int(code, 16)) if code else character
        if re.search("[\0\ud800-\udfff]", "".join(p.text for p in parts if isinstance(p, Text)) + text):
            raise at.error("a literal cannot hold NUL or a surrogate", "Write the character itself.")
        return Splice((*parts, Text(text, at=at)), at=at) if parts else Text(text, at=at)

    def exact(self, node: Any) -> Splice:
        """Whitespace inside a splice is required, so this is one that goes on after the literal's last character."""
        at, literal = self.at(node), self.literal(node.children[1])
        *parts, last = literal.items if isinstance(literal, Splice) else (literal,)
        assert isinstance(last, Text)
        if written(literal)[:1].isspace() or not (parts or last.text):
            fix = "Only the whitespace at its end can be required. For a marker that begins a line, put LINE before it."
            raise at.error("an exact literal must begin with a visible character", fix)
        if last.text.endswith("\n"):  # as models and editors end a line
            blanks = (Repeat((Text(c, at=at),), optional=True, many=False, written=False, at=at) for c in " \r")
            parts += [Text(last.text[:-1], at=at), *blanks]
            last = Text("\n", at=at)
        return Splice((*parts, last, Exact((), at=at), Text("", at=at)), at=at)

    def implied(self, node: Any) -> Implied:
        hole, word = node.children
        at = self.at(node)
        if hole in ("NAME", "KEY") and word.type == "STRING" and self.word(word).strip():
            return Implied(str(hole), text=self.word(word), at=at)
        if hole == "KEY" and word in ("next", "only"):
            return Implied("KEY", choice="next" if word == "next" else "only", at=at)
        raise at.error(f"{hole} cannot be given this", 'Write NAME="tool", KEY="parameter", KEY=next or KEY=only.')

    def check_keys(self, keys: list[str], at: Location) -> None:
        if len(set(keys)) < len(keys):
            raise at.error("this record has one key twice", "Give each hole keys of its own.")
        if sum(map(len, keys)) > limits.LITERAL_LENGTH:
            fault = f"the keys of this record are longer than {limits.LITERAL_LENGTH} characters in all"
            raise at.error(fault, "List only the keys of NAME, ID and ARGS.")

    def leaf(self, token: lark.Token) -> Expr:
        if token.type == "STRING":
            return self.literal(token)
        if token.type == "HOLE":
            return Hole(str(token), at=self.at(token))
        return Reference(token.lstrip("&"), ahead=token.type == "AHEAD", at=self.at(token))

    def key(self, node: Any) -> str:
        return self.word(node.children[-1] if isinstance(node, lark.Tree) else node)

    def record(self, node: Any, depth: int) -> Record:
        at = self.at(node)
        members = [member.children for member in node.children[1:]]  # each is its keys, a colon and a hole
        keys = tuple(tuple(map(self.key, member[:-2])) for member in members)
        dialect_keys = frozenset(map(self.key, node.find_data("marked_key")))
        self.check_keys([key for spellings in keys for key in spellings], at)
        *_, colon, hole = members[0]
        items = tuple(self.expr(member[-1], depth) for member in members)
        return Record(items, keys, compact=colon.end_pos == hole.start_pos, dialect_keys=dialect_keys, at=at)

    def expr(self, node: Any, depth: int) -> Expr:
        at = self.at(node)
        if depth > limits.GRAMMAR_NESTING:
            raise at.error(f"this nests more than {limits.GRAMMAR_NESTING} deep", "Flatten it.")
        if isinstance(node, lark.Token):
            return self.leaf(node)
        if node.data == "record":
            return self.record(node, depth)
        if node.data in ("exact", "implied"):
            return self.exact(node) if node.data == "exact" else self.implied(node)
        operands = [child for child in node.children if getattr(child, "type", "") not in _OPERATORS]
        items = tuple(self.expr(child, depth + 1) for child in operands)
        if node.data == "repeat":
            sign = node.children[1]
            return Repeat(items, optional=sign != "+", many=sign in ("*", "+"), omission_is_dialect=sign == "?!", at=at)
        if node.data == "separated":
            return Repeat(items, optional=False, many=True, at=at)
        if node.data == "tolerated":
            return Repeat(items, optional=True, many=False, written=False, at=at)
        return _GROUPS[node.data](items, at=at)
