"""TensorRT-LLM's keys for reasoning parsers: what each means, and which one a model gets.

Some keys mean something else than our names of the same spelling. Each of those has a file in `grammars/`, beside this
one. Only this adapter reads them: they are no parser names.
"""

from __future__ import annotations

import functools
import json
import os
from pathlib import Path
from typing import Any

from reasoning_parsers import Grammar
from reasoning_parsers.grammar.files import name_key

# TensorRT-LLM gives its parsers no tokenizer.
NEED_A_TOKENIZER = frozenset({"auto", "hf", "response_template"})

_QWEN3_TYPES = ("qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_moe", "qwen3_next")
_DEEPSEEK_V3_TYPES = ("deepseek_v3", "deepseek_v32")
_KEY_BY_MODEL_TYPE = {
    **{key: key for key in ("deepseek_v4", "gemma4", "glm_moe_dsa", "kimi_k2", "kimi_k25", "kimi_k3")},
    **dict.fromkeys(("deepseek_v41", "deepseek_v41_text"), "deepseek_v41"),
    **dict.fromkeys(("minimax_m3", "minimax_m3_vl"), "minimax_m3"),
    **dict.fromkeys(("nemotron_h", "nemotron_h_omni", "nemotron_h_puzzle"), "nemotron-v3"),
    "exaone_moe": "k-exaone",
    "laguna": "poolside_v1",
}


@functools.cache
def _grammar_files() -> dict[str, Path]:
    return {path.stem: path for path in Path(__file__).with_name("grammars").glob("*.grammar")}


@functools.cache
def own_meaning(key: str) -> Grammar | None:
    """The grammar of `key`, where TensorRT-LLM means something else by it than we do by that name."""
    path = _grammar_files().get(name_key(key))
    return Grammar.load(path) if path else None


def resolve_auto_reasoning_parser(model: str | os.PathLike[str]) -> str | None:
    """The key for the model in the folder `model`, or None where it does not reason or is not known."""
    folder = Path(model)
    model_type = (_read_json(folder / "config.json") or {}).get("model_type", "")
    if model_type in _DEEPSEEK_V3_TYPES:  # only the folder's name tells R1 from V3
        return "deepseek-r1" if "r1" in folder.name.lower() else None
    if model_type not in _QWEN3_TYPES:
        return _KEY_BY_MODEL_TYPE.get(model_type)
    template = _chat_template(folder)
    if template is None or "enable_thinking" in template:
        return "qwen3"
    return "deepseek-r1" if "<think>" in template else None  # with no switch, it always thinks or never does


def _chat_template(folder: Path) -> str | None:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8")
    config = _read_json(folder / "tokenizer_config.json")
    return None if config is None else str(config.get("chat_template", ""))


def _read_json(path: Path) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    try:
        found = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return found
