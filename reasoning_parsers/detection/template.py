"""A chat template, from wherever a model keeps it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from ..errors import InvalidRequestError

GGUF_SUFFIX = ".gguf"


class Template(NamedTuple):
    """A chat template, with the tokens that it may print and the variables that it is given."""

    text: str
    bos_token: str = ""
    eos_token: str = ""
    variables_json: str = "{}"  # as text, so that a template can be the key of a cache

    @classmethod
    def of(cls, source: Any) -> Template:
        """From a template's text, a tokenizer or a GGUF file. Of several named templates, the one that takes tools."""
        if isinstance(source, cls):
            return source
        if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(GGUF_SUFFIX):
            return cls.from_gguf(source)
        if isinstance(source, bytes | os.PathLike | None):
            kind = type(source).__name__
            raise TypeError(f"give a tokenizer or the text of a chat template, or a {GGUF_SUFFIX} file, not {kind}")
        text = source if isinstance(source, str) else getattr(source, "chat_template", None)
        if isinstance(text, dict):
            text = text.get("tool_use") or text.get("default")
        bos_token, eos_token = (str(getattr(source, name, None) or "") for name in ("bos_token", "eos_token"))
        return cls(text if isinstance(text, str) else "", bos_token, eos_token)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Template:
        """From the content of a `tokenizer_config.json`, in which a token may be an object and templates a list."""
        text = config.get("chat_template")
        if isinstance(text, list):
            text = {str(entry.get("name")): entry.get("template") for entry in text if isinstance(entry, dict)}
        tokens = {name: config.get(name) for name in ("bos_token", "eos_token")}
        tokens = {name: token.get("content") if isinstance(token, dict) else token for name, token in tokens.items()}
        return cls.of(SimpleNamespace(chat_template=text, **tokens))

    @classmethod
    def from_gguf(cls, path: str | os.PathLike[str]) -> Template:
        """From the file's metadata. The weights are mapped, and never read."""
        try:
            import gguf
        except ImportError:
            raise ModuleNotFoundError('a GGUF file needs gguf. In a clone: pip install ".[gguf]"') from None
        keys = gguf.Keys.Tokenizer
        try:
            fields = gguf.GGUFReader(path).fields
            names = (keys.CHAT_TEMPLATE_N.format(name="tool_use"), keys.CHAT_TEMPLATE)
            text = next((fields[name].contents() for name in names if name in fields), "")
            bos_token, eos_token = (
                str(fields[keys.LIST].contents(fields[key].contents())) if key in fields and keys.LIST in fields else ""
                for key in (keys.BOS_ID, keys.EOS_ID)
            )
        except (OSError, ValueError, LookupError, TypeError) as error:  # a file that is cut off gives any of these
            raise InvalidRequestError(f"cannot read {os.fspath(path)!r} as a GGUF file: {error}") from None
        return cls(str(text), bos_token, eos_token)

    @property
    def variables(self) -> dict[str, Any]:
        return dict(json.loads(self.variables_json))

    def given(self, variables: Mapping[str, Any] | None) -> Template:
        """This template with more variables."""
        if variables is None:
            return self
        try:
            return self._replace(variables_json=json.dumps({**self.variables, **variables}))
        except (TypeError, ValueError):
            raise InvalidRequestError("chat_template_kwargs must be a JSON object", "chat_template_kwargs") from None
