"""`Monitor`: where a server reports each finished turn."""

from __future__ import annotations

import importlib
import logging
import threading
import time
from collections import Counter
from typing import Any

from ..grammar.files import Grammar
from ..message import Message, Problem
from ..selection import GrammarLike, select
from .capture import CaptureFile, RawTurn

_LINES_PER_WINDOW = 10  # for each problem code
_WINDOW_SECONDS = 60
_ID_CHARACTERS = 128
_FLAGS = ("--reasoning-parser", "--tool-call-parser")


class Monitor:
    """Counts, logs and captures the problems of a server's turns. One serves a whole process, from any thread.

    Args:
        logger: Where the lines go. The default is the logger `reasoning_parsers.monitoring`.

    Raises:
        ValueError: `REASONING_PARSERS_CAPTURE_MB` is not a size.
    """

    def __init__(self, logger: logging.Logger | None = None) -> None:
        self._logger = logger or logging.getLogger(__package__)
        self._capture_file = CaptureFile.from_environment()
        self._rate_limit = _RateLimit()

    @property
    def captures(self) -> bool:
        """Whether turns are captured. If not, a server need not keep the text of a stream."""
        return self._capture_file is not None

    def register_metrics(self) -> None:
        """Shows every code with a count of 0 in Prometheus' default registry. Otherwise the first problem does that."""
        importlib.import_module(".counter", __package__)

    def report(self, message: Message, request_id: str | None = None, turn: RawTurn | None = None) -> None:
        """Counts and logs the problems of a finished turn, and captures it if it has any. This never fails a request.

        Args:
            message: The turn as it was parsed.
            request_id: The id that the client sees, where the server knows it.
            turn: What the parser was given. Without it, nothing is captured.
        """
        if not message.problems:
            return
        from .counter import PROBLEMS

        by_code: dict[str, list[Problem]] = {}
        for problem in message.problems:
            by_code.setdefault(problem.code, []).append(problem)
        for code, problems in by_code.items():
            PROBLEMS.labels(code).inc(len(problems))
            self._warn(code, "Request %s: %s%s.", _printable(request_id), code, _details(problems))
        if self._capture_file and turn:
            try:
                self._capture_file.append(turn, message, request_id)
            except Exception as error:  # whatever a request holds or the disk does, the client gets its answer
                cause = error.strerror if isinstance(error, OSError) else type(error).__name__
                path = self._capture_file.path
                self._warn("capture", "Request %s was not captured in %s: %s.", _printable(request_id), path, cause)

    def check_template(
        self,
        tokenizer_or_template: Any,
        reasoning_parser: GrammarLike | None,
        tool_parser: GrammarLike | None,
        *,
        name_prefix: str = "",
        flags: tuple[str, str] = _FLAGS,
    ) -> None:
        """Warns where the chat template clearly writes another format than the chosen parsers read. It takes seconds.

        Args:
            tokenizer_or_template: A tokenizer that has a `chat_template`, or the text of a chat template.
            reasoning_parser: The chosen name, without a prefix, or None.
            tool_parser: The same for calls.
            name_prefix: What this server puts before our names.
            flags: This server's flags for the two parsers.
        """
        from ..detection.ranking import corrections

        selection = select(reasoning_parser, tool_parser)
        # A hand-written parser cannot be probed, and a name that follows the tokenizer cannot be wrong.
        grammars = [half if isinstance(half, Grammar) else None for half in (selection.reasoning, selection.tool)]
        if not any(grammars):
            return
        try:
            better_names = corrections(tokenizer_or_template, *grammars)
        except ImportError:  # transformers renders the template, and advice is no reason to need it
            return
        except Exception:  # nor is advice a reason for a server not to start
            self._logger.warning("The chat template could not be compared with the selected parsers.", exc_info=True)
            return
        advice = [f"{flag} {name_prefix}{name}" for flag, name in zip(flags, better_names, strict=True) if name]
        if advice:
            text = "The chat template writes another format than the selected parsers read. Use %s"
            self._logger.warning(text, " ".join(advice))

    def _warn(self, kind: str, text: str, *args: object) -> None:
        left_out = self._rate_limit.admit(kind)
        if left_out is None:
            return
        if left_out:
            text += f" {left_out} earlier lines of this kind were left out."
        self._logger.warning(text, *args)


class _RateLimit:
    """Admits a few lines of each kind in each window of time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._window_start = time.monotonic()
        self._admitted: Counter[str] = Counter()
        self._left_out: Counter[str] = Counter()

    def admit(self, kind: str) -> int | None:
        """None where a line of this `kind` must be left out. Otherwise, how many were since the last one."""
        with self._lock:
            now = time.monotonic()
            if now - self._window_start >= _WINDOW_SECONDS:
                self._window_start = now
                self._admitted.clear()
            if self._admitted[kind] >= _LINES_PER_WINDOW:
                self._left_out[kind] += 1
                return None
            self._admitted[kind] += 1
            return self._left_out.pop(kind, 0)


def _printable(request_id: str | None) -> str:
    """A client can choose its id, so a line break or an escape code in it must not reach the log."""
    if request_id is None:
        return "without id"
    return request_id[:_ID_CHARACTERS].encode("unicode_escape").decode()


def _details(problems: list[Problem]) -> str:
    """Only numbers: a problem's message can quote what the model wrote."""
    first = problems[0]
    details = []
    if first.call is not None:
        details.append(f" in call {first.call}")
    if first.position is not None:
        details.append(f" at character {first.position}")
    if len(problems) > 1:
        details.append(f", and {len(problems) - 1} more")
    return "".join(details)
