"""Whether a place in a field stands in Markdown code (rule 29).

Nothing here runs as text arrives. A reader asks when it meets a marker, and only then is the field's text read, from
where the last question left off. Every question is put at a marker, so the answers do not depend on the deltas.

This is CommonMark, made to fit a stream and what models write: a span is open from its first backticks, whether or
not they are ever matched, and a fence may have any indentation.
"""

from __future__ import annotations

import re

from .fields import Field

BLANK = "\0"  # stands in for each character of a quoted call, whose backticks open and close nothing
SPAN_OPENINGS = ("`", "` ")  # how a span of one word can begin. It ends as the mirror image.

_INDENT = rf"[ \t>{BLANK}]*"
_LIST_MARKER = r"(?:[-*+]|\d{1,9}[.)])[ \t]+"
_DELIMITER = rf"(?P<line>\n{_INDENT}(?P<item>{_LIST_MARKER})?(?=```|~~~))?(?P<run>`+|(?(line)~+|(?!)))"
_find_delimiter = re.compile(_DELIMITER).search
_find_delimiter_or_escape = re.compile(rf"\\[\\`]|{_DELIMITER}").search  # outside code
_is_indent = re.compile(_INDENT).fullmatch
_ends_line = re.compile(r"[ \t\r]*(?:\n|\Z)").match
_find_blank_line = re.compile(r"\n[ \t\r]*\n").search


class Code:
    """The state of Markdown code after the text that it has read."""

    __slots__ = ("_at_line_start", "_on_first_line", "delimiter", "is_fence", "lead")

    def __init__(self) -> None:
        self.delimiter = ""  # what opened the code that is open
        self.is_fence = False
        self.lead = ""  # the first two characters after the delimiter
        self._on_first_line = False  # of a fence, where more backticks show that it was a span
        self._at_line_start = True

    def read(self, text: str) -> list[tuple[int, int]]:
        """Reads on, and returns the ranges of the text that are code."""
        text = ("\n" if self._at_line_start else BLANK) + text
        line_start = text.rfind("\n") + 1
        self._at_line_start = bool(line_start and _is_indent(text, line_start))
        if not self.delimiter and "`" not in text and "~~~" not in text:
            return []
        ranges, opened_at, position = [], 1, 0
        while True:
            found = (_find_delimiter if self.delimiter else _find_delimiter_or_escape)(text, position)
            stop = found.start("run") if found and found["run"] else len(text)
            if self.delimiter and (blank_line := self._pass(text, position, stop)):
                ranges.append((opened_at - 1, blank_line - 1))
            if not found:
                return [*ranges, (opened_at - 1, len(text) - 1)] if self.delimiter else ranges
            position, was_open = found.end(), bool(self.delimiter)
            if found["run"]:
                self._meet(found)
                if not was_open:
                    opened_at = stop
                elif not self.delimiter:
                    ranges.append((opened_at - 1, position - 1))

    def _pass(self, text: str, start: int, stop: int) -> int:
        """Reads code that holds no delimiter. Returns where a blank line ends it, or 0."""
        first = max(start, 1)
        self.lead = (self.lead + text[first : first + 2])[:2]
        if self.is_fence:
            self._on_first_line = self._on_first_line and text.find("\n", first, stop) < 0
        elif blank_line := _find_blank_line(text, start, stop):
            self.delimiter = ""
            return blank_line.end()
        return 0

    def _meet(self, found: re.Match[str]) -> None:
        run, begins_line = found["run"], found["line"] is not None
        if self._on_first_line:
            self.is_fence = self._on_first_line = False
        if self.is_fence:
            is_alone = begins_line and not found["item"] and _ends_line(found.string, found.end())
            if is_alone and run.startswith(self.delimiter):
                self.delimiter, self.is_fence = "", False
        elif run == self.delimiter:
            self.delimiter = ""
        elif begins_line or not self.delimiter:
            self.delimiter, self.is_fence, self.lead = run, begins_line, ""
            self._on_first_line = begins_line and run[0] == "`"

    def end_in(self, text: str, start: int, stop: int) -> int | None:
        """Where in `text[start:stop]` the delimiter stands that would close the open code."""
        closer = rf"(?<!`){self.delimiter}(?!`)"
        if self.is_fence:
            closer = rf"\n[ \t>]*{self.delimiter}+[ \t\r]*(?:\n|\Z)"
        found = re.compile(closer).search(text, start, stop)
        return found.start() if found else None


class FieldCode:
    """The code in one field, whose text includes what the prompt has written of it."""

    __slots__ = ("_code", "_field", "_parts_read", "_prefill_read", "_quoted")

    def __init__(self, field: Field) -> None:
        self._field = field
        self._code: Code | None = None  # until there is a question
        self._prefill_read = self._parts_read = 0
        self._quoted: set[int] = set()  # the indexes of the parts that are calls

    def open_code(self) -> Code | None:
        """The code that is open after all that has been written."""
        field = self._field
        code = self._code = self._code or Code()
        unread = "".join(field.prefill[self._prefill_read :] + self._parts(self._parts_read))
        self._prefill_read, self._parts_read = len(field.prefill), len(field.parts)
        if unread:
            code.read(unread)
        if code.delimiter and not code.is_fence and _find_blank_line(self._withheld()):
            code.delimiter = ""
        return code if code.delimiter else None

    def awaited_span_end(self) -> str:
        """Where a span has only just opened, what would end it after one more word. Otherwise nothing."""
        code = self.open_code()
        if code is None or code.delimiter[0] != "`" or len(self._field.pending) > 1:
            return ""
        padding = code.lead + self._withheld()
        return padding + code.delimiter if "`" + padding in SPAN_OPENINGS else ""

    def quote(self, call: str, start: int) -> None:
        """Writes a call as text."""
        field, body = self._field, call.rstrip()
        field.write(body, start)
        self._quoted.add(len(field.parts) - 1)
        if start < 0:
            field.prefill[-1] = BLANK
        field.write(call[len(body) :], start + len(body))

    @property
    def has_quoted_call(self) -> bool:
        return bool(self._quoted)

    def end(self) -> None:
        """Code ends with its block or message."""
        self._code = None
        self._prefill_read, self._parts_read = len(self._field.prefill), len(self._field.parts)

    def prose(self) -> str:
        """The field's text, with its code and its quoted calls blanked out."""
        code, text = Code(), "".join(self._parts(0))
        code.read("".join(self._field.prefill))
        pieces, position = [], 0
        for start, end in code.read(text):
            pieces += [text[position:start], BLANK * (end - start)]
            position = end
        return "".join(pieces) + text[position:]

    def _withheld(self) -> str:
        return "".join([text for _, _, text in self._field.pending])

    def _parts(self, first: int) -> list[str]:
        parts = self._field.parts[first:]
        if not self._quoted:
            return parts
        return [BLANK * len(part) if index in self._quoted else part for index, part in enumerate(parts, first)]
