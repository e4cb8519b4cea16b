"""What the commands write: whole records, with nothing in them that a terminal would obey."""

from __future__ import annotations

import contextlib
import json
import re
import signal
import sys
from collections.abc import Iterator
from typing import Any

from ..completion import ending
from ..message import Message

# C0 but for the newline, DEL, C1, bidi controls, line separators, and the lone surrogates that UTF-8 cannot hold.
_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Text with its control characters as JSON escapes, so that a JSON string keeps its value."""
    return _UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n")


def json_text(value: Any, indent: int | None = None) -> str:
    return visible(json.dumps(value, ensure_ascii=False, indent=indent))


def result(message: Message, reasoning_key: str) -> dict[str, Any]:
    return message.to_openai(reasoning_key) | ending(message)


def write_line(text: str, end: str = "\n") -> None:
    """Writes at once and in full, as UTF-8 whatever the locale."""
    rest = memoryview((text + end).encode("utf-8", "surrogatepass"))
    with interrupt_deferred():
        while rest:  # an unbuffered stdout may take only a part
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()


@contextlib.contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect after the block. A second one does not wait, in case the block never ends."""
    interrupted = False

    def defer(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, usual)

    usual = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if interrupted:
            signal.raise_signal(signal.SIGINT)
