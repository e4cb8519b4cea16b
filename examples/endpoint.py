"""A small OpenAI-compatible chat endpoint over transformers. It has no authentication."""

import argparse
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from jinja2 import TemplateError
from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer

from reasoning_parsers import CompletionWriter, InvalidRequestError, Message, ParserManager, Usage
from reasoning_parsers.adapters.transformers import DeltaStreamer, GateLogitsProcessor
from reasoning_parsers.structured_output import StructuredOutputManager, StructuredOutputsParams


class Chat(BaseModel, extra="allow"):  # `response_format` and `guided_choice` are among the extras
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}
    max_tokens: int = Field(512, gt=0)
    max_completion_tokens: int | None = Field(None, gt=0)
    temperature: float = Field(1.0, ge=0)
    stream: bool = False


def create_app(name: str, reasoning_parser: str | None, tool_parser: str | None) -> FastAPI:
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model: Any = AutoModelForCausalLM.from_pretrained(name)
    make_parser = ParserManager.get_parser(reasoning_parser, tool_parser)
    end_ids = model.generation_config.eos_token_id
    manager = StructuredOutputManager(tokenizer, "guidance", reasoning_parser, eos_token_ids=end_ids)
    worker, app = ThreadPoolExecutor(1), FastAPI()

    @app.exception_handler(RequestValidationError)
    @app.exception_handler(InvalidRequestError)
    def refuse(_: Any, error: Exception) -> JSONResponse:
        fault = error if isinstance(error, InvalidRequestError) else InvalidRequestError(str(error))
        return JSONResponse(fault.body, fault.status_code)

    def render(chat: Chat) -> Any:
        if "chat_template" in chat.chat_template_kwargs:
            raise InvalidRequestError("A request cannot bring its own chat template.", "chat_template_kwargs")
        try:
            for call in (call for message in chat.messages for call in message.get("tool_calls") or ()):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])  # as templates expect them
            options = {"add_generation_prompt": True, "tokenize": False, **chat.chat_template_kwargs}
            prompt = tokenizer.apply_chat_template(chat.messages, chat.tools, **options)
            return tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
        except (TemplateError, KeyError, TypeError, ValueError) as error:
            raise InvalidRequestError(f"The messages cannot be rendered: {error!r}", "messages") from error

    @app.post("/v1/chat/completions")
    def complete(chat: Chat) -> Any:
        inputs, kwargs = render(chat), chat.chat_template_kwargs
        prompt = inputs.input_ids[0].tolist()
        parser = make_parser(tokenizer, chat.tools or [], chat.tool_choice, prompt, kwargs)
        constraint = StructuredOutputsParams.from_openai(chat.model_extra or {})
        if chat.tool_choice not in ("auto", "none", None):
            if constraint:
                raise InvalidRequestError("A forced call cannot have another constraint.", "tool_choice")
            constraint = parser.tool_constraint("guidance", chat.parallel_tool_calls)

        gates = []
        if constraint:  # A bad one raises here, while the status can still be 400.
            reasoner = {"chat_template_kwargs": kwargs}
            gates.append(GateLogitsProcessor(manager, constraint, inputs.input_ids, reasoning_parser_kwargs=reasoner))
        limit, streamer = chat.max_completion_tokens or chat.max_tokens, DeltaStreamer(parser, tokenizer)
        sampling = {"do_sample": True, "temperature": chat.temperature} if chat.temperature else {"do_sample": False}
        job = worker.submit(
            model.generate, **inputs, **sampling, max_new_tokens=limit, logits_processor=gates, streamer=streamer
        )
        job.add_done_callback(lambda job: job.exception() and streamer.end())
        writer = CompletionWriter(name)

        def ending() -> tuple[Message, Usage, str | None]:
            output = job.result()[0, len(prompt) :]
            usage = Usage(len(prompt), len(output), parser.count_reasoning_tokens(output))
            return parser.message, usage, "length" if len(output) == limit else None

        def events() -> Iterator[str]:
            yield from map(writer.event, streamer)
            message, _, reason = ending()
            yield writer.last_events(message, finish_reason=reason)

        if chat.stream:
            return StreamingResponse(events(), media_type="text/event-stream")
        return writer.whole(*ending())

    return app


if __name__ == "__main__":
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("model")
    command.add_argument("--reasoning-parser")
    command.add_argument("--tool-call-parser")
    command.add_argument("--host", default="127.0.0.1")
    command.add_argument("--port", type=int, default=8000)
    given = command.parse_args()
    app = create_app(given.model, given.reasoning_parser, given.tool_call_parser)
    uvicorn.run(app, host=given.host, port=given.port)
