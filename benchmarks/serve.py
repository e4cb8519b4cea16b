"""What `reasoning-parsers serve` adds for each token, and its memory, at 20 and 200 streams at once. It needs Linux.

    pip install ".[serve]" && python benchmarks/serve.py

This process is both the clients and the engine, which plays llama.cpp. Each stream has one token under way at a time:
the engine writes the next when the client has the last. So `serve` reads, parses and writes every token by itself, as
it does behind a real engine, and gains nothing from batches. Its CPU time and peak memory are read from /proc.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import sys
import time
from pathlib import Path

import aiohttp
from aiohttp import web

WORDS = [" the", " tide", " turns", " at", " noon", ",", " so", " we", " wait", "."]


class Bench:
    def __init__(self):
        self.received = {}  # by a stream's name: released for each token that its client gets
        self.delays = []

    async def props(self, request):
        return web.json_response({"chat_template": "-", "model_path": "bench", "tokens": []})

    async def render(self, request):
        name = (await request.json())["messages"][0]["content"]
        return web.json_response({"prompt": f"{name} <|im_start|>assistant\n"})

    async def complete(self, request):
        body = await request.json()
        received, count = self.received[body["prompt"].split()[0]], body["n_predict"]
        response = web.StreamResponse()
        await response.prepare(request)

        async def write(text, number, **fields):
            event = {"content": text, "stop": False, "tokens_evaluated": 9, "tokens_predicted": number, **fields}
            await response.write(f"data: {json.dumps(event)}\n\n".encode())

        markers = {0: "<think>", count // 2: "</think>"}
        for number in range(count):
            start = time.perf_counter()
            await write(markers.get(number) or WORDS[number % len(WORDS)], number + 1)
            if number not in markers:
                await received.acquire()
                self.delays.append(time.perf_counter() - start)
        await write("", count, stop=True, stop_type="eos")
        return response

    async def stream(self, session, url, name, tokens, *, direct):
        received = self.received[name] = asyncio.Semaphore(0)
        chat = {"messages": [{"role": "user", "content": name}], "stream": True, "max_tokens": tokens}
        async with session.post(url, json={"prompt": name, "n_predict": tokens} if direct else chat) as response:
            response.raise_for_status()
            async for line in response.content:
                if (b'"content"' in line or b'"reasoning"' in line) and b"think>" not in line:
                    received.release()

    async def run(self, url, streams, tokens, *, direct=False):
        """The median time from the engine's write to the client's read."""
        self.delays = []
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(self.stream(session, url, f"s{n}", tokens, direct=direct) for n in range(streams)))
        assert len(self.delays) == streams * (tokens - 2)
        return statistics.median(self.delays)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


async def main(tokens):
    bench, app = Bench(), web.Application()
    app.add_routes([web.get("/props", bench.props), web.post("/tokenize", bench.props)])
    app.add_routes([web.post("/apply-template", bench.render), web.post("/completion", bench.complete)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    engine = f"http://127.0.0.1:{runner.addresses[0][1]}"
    flags = f"--upstream={engine}", "--engine=llama.cpp", "--grammar=qwen3", "--port=0"
    server = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "reasoning_parsers", "serve", *flags, stderr=asyncio.subprocess.PIPE
    )
    try:
        await server.stderr.readuntil(b"running on ")
        url = (await server.stderr.readline()).split()[0].decode() + "/v1/chat/completions"
        await bench.run(url, 1, 100)
        added = await bench.run(url, 1, tokens) - await bench.run(f"{engine}/completion", 1, tokens, direct=True)
        print(f"One stream: a token arrives {added * 1e6:.0f} µs later. Memory: {peak_megabytes(server.pid):.0f} MB.\n")
        print("| streams | tokens in each | CPU for each token | peak memory |\n| --- | --- | --- | --- |")
        for streams, length in ((20, tokens), (20, 4 * tokens), (200, tokens)):
            before = cpu_seconds(server.pid)
            await bench.run(url, streams, length)
            cost = (cpu_seconds(server.pid) - before) / (streams * length)
            print(f"| {streams} | {length:,} | {cost * 1e6:.0f} µs | {peak_megabytes(server.pid):.0f} MB |")
    finally:
        server.terminate()
        await server.wait()
        await runner.cleanup()


if __name__ == "__main__":
    command = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    command.add_argument("--tokens", type=int, default=1000, help="in each stream")
    asyncio.run(main(command.parse_args().tokens))
