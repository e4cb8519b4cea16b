"""Keeps end-of-turn tokens back from the readers, since one is markup only at the end of the output (rule 13)."""

from __future__ import annotations

from ..compile.end_tokens import EndTokens, visible_end


class EndFilter:
    __slots__ = ("_ending", "_last", "_run", "holding")

    def __init__(self, ending: EndTokens) -> None:
        self._ending = ending
        self._run: list[str] = []  # end tokens and whitespace: never read again, so a flood of them stays linear
        self._last = ""
        self.holding = False

    def withheld(self) -> str:
        return "".join(self._run) + self._last

    def feed(self, text: str) -> str:
        """What of the text so far cannot be the end of the turn."""
        if not self.holding and not self._ending.may_begin_in(text):
            return text
        passed = self._split(self._last + text)
        self.holding = bool(self._last or self._run)
        return passed

    def _split(self, text: str) -> str:
        last = self._ending.last_start(text)
        run = self._ending.run_start(text, last)
        self._last = text[last:]
        if self._run and not visible_end(text, run):
            self._run.append(text[:last])
            return ""
        passed = "".join(self._run) + text[:run]
        self._run = [text[run:last]] if run < last else []
        return passed

    def finish(self, text: str) -> tuple[str, str]:
        """The rest of the output, and the end tokens after it."""
        text = self.withheld() + text
        self._run, self._last = [], ""
        run = self._ending.run_start(text, len(text)) if text else 0
        return text[:run], text[run:]
