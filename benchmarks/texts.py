"""Texts for the benchmarks. Each call gives one that this process has not had before, in the same order every run."""

import ast
import random
import re
import sysconfig
from pathlib import Path

_MODULES = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
_CHARACTERS_A_TOKEN = 4.6  # in English


def _documentation():
    from pydoc_data.topics import topics

    yield from topics.values()
    for path in _MODULES:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                yield ast.get_docstring(node) or ""


def _paragraphs():
    """Python's language reference, then the docstrings of its modules, without code, tables and repeats."""
    seen = set()
    for page in _documentation():
        for paragraph in page.split("\n\n"):
            text = " ".join(paragraph.split())
            if re.fullmatch(r"[A-Z].{60,}[.:]", text) and not re.search(">>>|::=|---|===", text) and text not in seen:
                seen.add(text)
                yield text + "\n\n"


def _lines_of_code():
    for path in _MODULES:
        yield from path.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)


def _chinese_sentences():
    """The standard library has no Chinese, so these are drawn from the 3,755 common characters of GB 2312."""
    codes = [bytes([row, cell]) for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF)]
    characters, rng = b"".join(codes[:3755]).decode("gb2312"), random.Random(0)
    while True:
        clauses = ("".join(rng.choices(characters, k=rng.randint(5, 12))) for _ in range(2))
        yield "\N{FULLWIDTH COMMA}".join(clauses) + "。" + chr(rng.randrange(0x1F600, 0x1F650))


def _take(pieces, length):
    text = ""
    while len(text) < length:
        text += next(pieces)
    return text.strip()


_PROSE, _CODE, _CHINESE = _paragraphs(), _lines_of_code(), _chinese_sentences()


def prose(tokens):
    """Whole paragraphs of English, of at least about so many tokens."""
    return _take(_PROSE, tokens * _CHARACTERS_A_TOKEN)


def code(characters):
    return _take(_CODE, characters)


def chinese(characters):
    return _take(_CHINESE, characters)


def module_path(rng):
    return f"Lib/{rng.choice(_MODULES).name}"
