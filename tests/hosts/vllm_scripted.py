"""vLLM's command line, with an engine that plays back the token ids in a request's `vllm_xargs`."""

import asyncio
import json
import os
from pathlib import Path
from types import SimpleNamespace

from vllm.entrypoints.cli.main import main
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.engine.core_client import EngineCoreClient


class ScriptedEngine:
    resources = SimpleNamespace(engine_dead=False, stop_requested=False)

    def __init__(self, **_):
        self._outputs = asyncio.Queue()
        self._playing = {}

    async def add_request_async(self, request):
        params = request.sampling_params
        received = {
            "structural_tag": params.structured_outputs and params.structured_outputs.structural_tag,
            "reasoning_ended": request.reasoning_ended,
            "thinking_token_budget": params.thinking_token_budget,
        }
        Path(os.environ["LAST_REQUEST"]).write_text(json.dumps(received))
        script = json.loads(params.extra_args["script"])
        choice = int(request.request_id.partition("_")[0]) if len(script["choices"]) > 1 else 0
        playing = self._play(request.request_id, script["choices"][choice], script["step"], params)
        self._playing[request.request_id] = asyncio.create_task(playing)

    async def _play(self, request_id, ids, step, params):
        ids = ids[: params.max_tokens]
        reason = FinishReason.STOP if ids[-1] in params.all_stop_token_ids else FinishReason.LENGTH
        for start in range(0, len(ids), step):
            finish = reason if start + step >= len(ids) else None
            self._outputs.put_nowait(EngineCoreOutput(request_id, ids[start : start + step], finish_reason=finish))
            await asyncio.sleep(0.002)  # else the server merges the chunks

    async def get_output_async(self):
        return EngineCoreOutputs(outputs=[await self._outputs.get()])

    async def abort_requests_async(self, request_ids):
        for request_id in self._playing.keys() & request_ids:
            self._playing.pop(request_id).cancel()

    async def get_supported_tasks_async(self):
        return ("generate",)

    async def reset_mm_cache_async(self):
        pass

    def shutdown(self, **_):
        pass


if __name__ == "__main__":
    EngineCoreClient.make_async_mp_client = ScriptedEngine
    main()
