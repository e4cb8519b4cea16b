"""Lets MkDocs build pages that are written for the repository.

The README becomes the home page. Any other file outside docs/ that a page links to is copied into the site under
repository/, as a page if it is Markdown and otherwise as plain text. A link to a folder becomes its label. A link to
a missing file is left as it is, so that the strict build fails on it.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
CODE_OR_LINK = re.compile(
    r"(?ms)^(`{3,}).*?^\1$|\[(?P<label>[^\[\]]*)\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>[^)\s]*)\)"
)


def place_in_site(source):
    if source == ROOT / "README.md":
        return "index.md"
    if source.is_relative_to(DOCS) and source.suffix != ".py":
        return source.relative_to(DOCS).as_posix()
    return f"repository/{source.relative_to(ROOT).as_posix()}{'' if source.suffix == '.md' else '.txt'}"


def with_site_links(page, linked):
    """The page's text for the site. The files that it links to are appended to `linked`."""

    def rewrite(found):
        target = found["path"] and (page.parent / found["path"]).resolve()
        if not target or not target.exists():
            return found[0]
        if target.is_dir():
            return found["label"]
        linked.append(target)
        path = posixpath.relpath(place_in_site(target), posixpath.dirname(place_in_site(page)) or ".")
        return f"[{found['label']}]({path}{found['anchor']})"

    return CODE_OR_LINK.sub(rewrite, page.read_text(encoding="utf-8"))


def with_plain_bars(markdown):
    """In a table, GitHub needs a backslash before a `|` even inside code. MkDocs would show that backslash."""

    def in_row(row):
        return re.sub(r"(`+).*?\1", lambda code: code[0].replace("\\|", "|"), row[0])

    return re.sub(r"(?m)^\|.*", in_row, markdown)


def on_files(files, config):
    waiting, done = [ROOT / "README.md", *DOCS.glob("*.md")], set()
    while waiting:
        if (source := waiting.pop()) not in done:
            done.add(source)
            is_page = source.suffix == ".md"
            content = with_plain_bars(with_site_links(source, waiting)) if is_page else source.read_bytes()
            if original := files.get_file_from_path(place_in_site(source)):
                files.remove(original)
            files.append(File.generated(config, place_in_site(source), content=content))
    return files
