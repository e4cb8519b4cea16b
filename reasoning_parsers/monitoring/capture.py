"""The capture file: one JSON line for each turn that had a problem, in the form that `parse --jsonl` reads.

The file is opened for each record, so an operator may move or delete it at any time. Processes take turns by a lock on
the file, under which the size is checked and a half-written record is taken back.
"""

from __future__ import annotations

import errno
import json
import os
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from ..engine.tokens.vocabulary import Vocabulary
from ..message import Message

PATH_VARIABLE = "REASONING_PARSERS_CAPTURE"
SIZE_VARIABLE = "REASONING_PARSERS_CAPTURE_MB"

_DEFAULT_MEGABYTES = 100
_PROMPT_CHARACTERS = 1_024
_OWNER_ONLY = 0o600


@dataclass(frozen=True)
class RawTurn:
    """What a parser was given, so that the turn can be parsed again. A server leaves out what it does not know.

    Args:
        output: All that the model wrote, with its special tokens.
        prompt: The rendered prompt or its token ids. Only its end is kept.
        tools: The request's tools, as they were given to the parser.
        tool_choice: The request's `tool_choice`.
        chat_template_kwargs: The template's variables.
        tokenizer: The model's tokenizer, which a prompt of token ids needs.
    """

    output: str
    prompt: str | Sequence[int] | None = None
    tools: Sequence[Any] | None = None
    tool_choice: Any = None
    chat_template_kwargs: Mapping[str, Any] | None = None
    tokenizer: Any = None


@dataclass(frozen=True)
class CaptureFile:
    """The file at `path`, which never grows past `max_bytes`."""

    path: str
    max_bytes: int

    @classmethod
    def from_environment(cls) -> CaptureFile | None:
        """The file that the operator asked for, if any. A size that is no number raises `ValueError`."""
        path = os.environ.get(PATH_VARIABLE, "").strip()
        if not path:
            return None
        megabytes = os.environ.get(SIZE_VARIABLE, "").strip() or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal() or int(megabytes) == 0:
            raise ValueError(f"{SIZE_VARIABLE} must be a whole number of megabytes, 1 or more, not {megabytes!r}")
        return cls(os.path.abspath(os.path.expanduser(path)), int(megabytes) * 1_000_000)

    def append(self, turn: RawTurn, message: Message, request_id: str | None) -> None:
        """Writes the record of `turn`, whole or not at all, with the problems of `message` and the `request_id`."""
        import fcntl  # Windows lacks it, and can still count and log

        line = _json_line(turn, message, request_id)
        # A link could lead the text anywhere, and opening a pipe that nobody reads would wait.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(self.path, flags, _OWNER_ONLY), "ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
                raise OSError(errno.EPERM, "it is not a regular file of this user's")
            if status.st_size + len(line) > self.max_bytes:
                raise OSError(errno.EFBIG, f"it would grow past {SIZE_VARIABLE}")
            os.fchmod(file.fileno(), _OWNER_ONLY)
            if file.write(line) != len(line):
                file.truncate(status.st_size)
                raise OSError(errno.ENOSPC, "the disk is full")


def _json_line(turn: RawTurn, message: Message, request_id: str | None) -> bytes:
    record = {
        "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "request_id": request_id,
        "problem_codes": [problem.code for problem in message.problems],
        "prompt": _end_of_prompt(turn),
        "tools": turn.tools,
        "tool_choice": turn.tool_choice,
        "chat_template_kwargs": turn.chat_template_kwargs,
        "output": turn.output,
    }
    known = {key: value for key, value in record.items() if value is not None}
    return json.dumps(known, default=_as_plain_data).encode() + b"\n"


def _end_of_prompt(turn: RawTurn) -> str | None:
    if turn.prompt is None or not len(turn.prompt):
        return None
    end = turn.prompt[-_PROMPT_CHARACTERS:]
    if isinstance(end, str):
        return end
    pieces = map(Vocabulary.of(turn.tokenizer).bytes_of, map(int, end))
    return b"".join(pieces).decode(errors="replace")[-_PROMPT_CHARACTERS:]


def _as_plain_data(value: Any) -> Any:
    """Hosts keep tools in pydantic models, and may put any object among a template's variables."""
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    return dict(value) if isinstance(value, Mapping) else str(value)
