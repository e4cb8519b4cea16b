"""`reasoning-parsers serve`."""

from __future__ import annotations

import functools
import ipaddress
import logging
import pkgutil
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from .options import (
    FORMAT_OPTIONS,
    TURN_OPTIONS,
    MakeParser,
    load_tokenizer,
    parser_factory,
    plugin_options,
    reasoning_key_option,
    refuse_mixed_formats,
)
from .reading import json_or_file
from .writing import visible

if TYPE_CHECKING:
    from ..serve.engine import Engine

logger = logging.getLogger("reasoning_parsers.serve")

_ENGINES = {"llama.cpp": "llama_cpp:LlamaCppEngine", "vllm": "vllm:VllmEngine", "openai": "openai:OpenAIEngine"}
_POSITIVE = click.FloatRange(0, 1e6, min_open=True)


def _root_url(value: str) -> str:
    url = urlsplit(value)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.query or url.fragment:
        raise ValueError("give the engine's address, such as http://127.0.0.1:8080")
    if url.username is not None:
        raise ValueError("it cannot hold a user or a password. Clients' Authorization headers are passed on.")
    return value.rstrip("/").removesuffix("/v1")


def _json_object(context: click.Context, flag: click.Parameter, value: Any) -> Any:
    if not isinstance(value, dict | None):
        raise click.BadParameter("it must be a JSON object")
    return value or {}


def _api_key(value: str) -> str:
    if not (value and value.isascii() and value.isprintable()):  # an unset shell variable must not open the server
        raise ValueError("it must be printable ASCII, and not empty")
    return value


def _parser_flags(command: Any) -> Any:
    for option in reversed((*FORMAT_OPTIONS, *TURN_OPTIONS, reasoning_key_option, plugin_options)):
        command = option(command)
    return command


@click.command(context_settings={"show_default": True})
@click.option("--upstream", required=True, type=_root_url, metavar="URL", help="The engine's address.")
@click.option("--engine", "kind", required=True, type=click.Choice(list(_ENGINES)), help="What runs there.")
@click.option("--model", metavar="NAME|PATH", help="The model's tokenizer, and for openai its template and name.")
@_parser_flags
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535), metavar="PORT", help="The port to listen on.")
@click.option(
    "--api-key",
    type=_api_key,
    envvar="REASONING_PARSERS_API_KEY",
    show_envvar=True,
    metavar="KEY",
    help="The key that clients must send.",
)
@click.option("--stream-arguments", is_flag=True, help="Stream calls as they are written, complete or not.")
@click.option(
    "--extra-body", type=json_or_file, callback=_json_object, metavar="FILE|JSON", help="More fields for the engine."
)
@click.option("--timeout", default=600, type=_POSITIVE, metavar="SECONDS", help="How long the engine may be silent.")
@click.option("--keep-alive", default=5, type=_POSITIVE, metavar="SECONDS", help="Between a quiet stream's comments.")
@click.option(
    "--shutdown-timeout",
    default=120,
    type=click.IntRange(1),
    metavar="SECONDS",
    help="How long running requests may go on after SIGTERM.",
)
@click.option("--max-body-mb", default=16, type=_POSITIVE, metavar="MB", help="The largest body of a request.")
def serve(
    kind: str,
    model: str | None,
    reasoning_parser: str | None,
    tool_call_parser: str | None,
    grammar: str | None,
    whitespace: str,
    chat_template_kwargs: Any,
    host: str,
    port: int,
    extra_body: dict[str, Any],
    shutdown_timeout: int,
    max_body_mb: float,
    **flags: Any,
) -> None:
    """Serve chat completions in front of an engine.

    The engine continues a prompt as raw text, and this parses it. With no parser named, the format is detected from
    the chat template.
    """
    refuse_mixed_formats(reasoning_parser, tool_call_parser, grammar)
    if not all(map(find_spec, ("starlette", "uvicorn", "aiohttp"))):
        raise click.ClickException('serve needs its extra. In a clone: pip install ".[serve]"')
    import uvicorn

    from ..serve.app import ServerSettings, create_app

    logging.basicConfig(format="%(levelname)s: %(message)s")
    logger.setLevel(logging.INFO)
    variables = {} if chat_template_kwargs is None else chat_template_kwargs
    settings = ServerSettings(max_body_bytes=int(max_body_mb * 1_000_000), chat_template_kwargs=variables, **flags)
    if not settings.api_key and not _is_loopback(host):
        logger.warning("Anyone who reaches %s can use the model. Guard it with --api-key.", visible(host))

    engine = _connect(kind, settings.upstream, model, settings.timeout, settings.api_key)
    engine.extra_body = extra_body
    if not (reasoning_parser or tool_call_parser or grammar):
        reasoning_parser, tool_call_parser = _detected(engine, variables)
    factory = parser_factory(reasoning_parser, tool_call_parser, grammar, engine.tokenizer)
    make_parser: MakeParser = functools.partial(factory, whitespace=whitespace)
    parser = make_parser(chat_template_kwargs=variables)  # a bad flag fails the start, and not each request
    if engine.tokenizer is not None:
        parser.count_reasoning_tokens([])  # and so does a tokenizer whose ids cannot be read
    try:
        app = create_app(engine, make_parser, settings)
    except ValueError as error:  # of the capture file's variables
        raise click.ClickException(visible(str(error))) from None
    uvicorn.run(app, host=host, port=port, access_log=False, ws="none", timeout_graceful_shutdown=shutdown_timeout)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _connect(kind: str, url: str, model: str | None, timeout: float, api_key: str | None) -> Engine:
    import asyncio

    from ..serve.upstream import Upstream, UpstreamError

    engine_class: type[Engine] = pkgutil.resolve_name(f"reasoning_parsers.serve.{_ENGINES[kind]}")

    def load(source: str) -> Any:
        try:
            return load_tokenizer(source)
        except click.ClickException as error:
            raise click.ClickException(visible(error.message) + ("" if model else " Name it with --model.")) from None

    async def connect() -> Engine:
        async with Upstream.open(url, timeout, api_key and f"Bearer {api_key}") as upstream:
            return await engine_class.connect(upstream, model, load)

    try:
        return asyncio.run(connect())
    except UpstreamError as error:
        raise click.ClickException(visible(f"cannot use {url} as {kind}. {error}")) from None


def _detected(engine: Engine, variables: dict[str, Any]) -> tuple[str | None, str | None]:
    from ..detection.ranking import detect

    found = detect(engine.template, variables)
    if not (found.reasoning_parser or found.tool_parser):
        fault = f"the chat template shows neither reasoning nor tool calls ({'; '.join(found.reasons)})"
        raise click.ClickException(visible(f"{fault}. Name the format with --reasoning-parser or --tool-call-parser."))
    logger.info("Detected the reasoning parser %s and the tool parser %s.", found.reasoning_parser, found.tool_parser)
    return found.reasoning_parser, found.tool_parser
