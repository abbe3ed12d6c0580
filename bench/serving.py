#!/usr/bin/env python3
"""Times `tilewright serve` over loopback, beside `tilewright generate` on the same prompts. Other flags go to both."""

import argparse
import bisect
import itertools
import json
import random
import re
import selectors
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
# Each client sends so many requests, one after another.
TURNS = 2
# Every vocabulary has these ids.
TOKEN_IDS = range(32, 256)

# When a request was sent, with no bytes, and then each piece of its reply with the time that it came.
Pieces = list[tuple[float, bytes]]


@dataclass(frozen=True)
class Load:
    program: str
    flags: list[str]
    clients: int
    prompts: list[list[int]]
    output_tokens: int


@dataclass(frozen=True)
class Served:
    tokens_per_s: float
    first_token_s: list[float]
    between_tokens_s: list[float]


def offline_rate(load: Load) -> float:
    command = [load.program, "generate", *load.flags, "--prompts", "-", "--max-tokens", str(load.output_tokens)]
    lines = "\n".join(map(json.dumps, load.prompts))
    result = subprocess.run([*command, "--ignore-eos", "--json"], input=lines, capture_output=True, encoding="utf-8")
    rate = re.search(r"([\d.]+) tokens/s", result.stderr)
    if result.returncode != 0 or not rate:
        sys.exit(f"generate failed:\n{result.stderr}")
    return float(rate[1])


@contextmanager
def running_server(load: Load) -> Iterator[int]:
    """Gives its port, once it is ready."""
    command = [load.program, "serve", *load.flags, "--host", HOST, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            log = ""
            for line in server.stderr or []:
                log += line
                if ready := re.match(r"Ready on \S+:(\d+)", line):
                    yield int(ready[1])
                    return
            sys.exit(f"serve failed:\n{log}")
        finally:
            server.terminate()


def send_request(port: int, prompt: list[int], tokens: int) -> socket.socket:
    body = json.dumps({"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, "stream": True})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    connection = socket.create_connection((HOST, port))
    connection.sendall((head + body).encode())
    return connection


def token_times(pieces: Pieces, tokens: int) -> list[float]:
    """When the request was sent, and when each token's event began to arrive."""
    reply = b"".join(data for _, data in pieces)
    ends = list(itertools.accumulate(len(data) for _, data in pieces))
    events = [event.start() for event in re.finditer(rb'^data: \{.*"choices"', reply, re.MULTILINE)]
    if len(events) != tokens:
        sys.exit(f"a request got {len(events)} of its {tokens} tokens, and ended with {reply[-500:]!r}")
    return [pieces[0][0], *(pieces[bisect.bisect(ends, start)][0] for start in events)]


def run_clients(port: int, load: Load) -> list[Pieces]:
    """On one thread, and parsing nothing yet, since on `cpu` the clients' time is taken from the kernels."""
    requests: list[Pieces] = []
    with selectors.DefaultSelector() as streams:
        while len(requests) < len(load.prompts) or streams.get_map():
            while len(requests) < len(load.prompts) and len(streams.get_map()) < load.clients:
                prompt = load.prompts[len(requests)]
                requests.append([(time.perf_counter(), b"")])
                connection = send_request(port, prompt, load.output_tokens)
                streams.register(connection, selectors.EVENT_READ, (connection, requests[-1]))
            for key, _ in streams.select():
                connection, pieces = key.data
                if data := connection.recv(1 << 16):
                    pieces.append((time.perf_counter(), data))
                else:
                    streams.unregister(connection)
                    connection.close()
    return requests


def serve(load: Load) -> Served:
    """With a new server, which is then as cold as `generate` is."""
    with running_server(load) as port:
        requests = [token_times(pieces, load.output_tokens) for pieces in run_clients(port, load)]
    seconds = max(times[-1] for times in requests) - min(times[0] for times in requests)
    return Served(
        tokens_per_s=len(requests) * load.output_tokens / seconds,
        first_token_s=[times[1] - times[0] for times in requests],
        between_tokens_s=[later - earlier for times in requests for earlier, later in itertools.pairwise(times[1:])],
    )


def median_and_99th(seconds: Sequence[float]) -> list[float]:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return [round(1000 * cuts[49], 1), round(1000 * cuts[98], 1)]


def compare(load: Load, rounds: int) -> dict[str, object]:
    offline: list[float] = []
    served: list[Served] = []
    for turn in range(2 * rounds):
        # Offline, served, served, offline, and so on, so that a drift of the machine's speed favours neither.
        if turn % 4 in (0, 3):
            offline.append(offline_rate(load))
        else:
            served.append(serve(load))
    ratios = [run.tokens_per_s / rate for run, rate in zip(served, offline, strict=True)]
    return {
        "clients": load.clients,
        "offline_tokens_per_s": round(statistics.median(offline), 1),
        "served_tokens_per_s": round(statistics.median(run.tokens_per_s for run in served), 1),
        "ratio": round(statistics.median(ratios), 3),
        "ratio_range": [round(min(ratios), 3), round(max(ratios), 3)],
        "first_token_ms": median_and_99th([time for run in served for time in run.first_token_s]),
        "between_tokens_ms": median_and_99th([time for run in served for time in run.between_tokens_s]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--program", default=str(Path(__file__).resolve().parents[1] / "build/bin/tilewright"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 16], help="how many stream at once")
    parser.add_argument("--prompt-tokens", type=int, default=32)
    parser.add_argument("--output-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    options, other_flags = parser.parse_known_args()
    if min(*options.clients, options.prompt_tokens, options.output_tokens - 1, options.rounds) < 1:
        parser.error("every count must be at least 1, and --output-tokens at least 2")

    generator = random.Random(0)
    context = options.prompt_tokens + options.output_tokens
    for clients in options.clients:
        flags = ["--model", options.model, "--sequences", str(clients), "--context", str(context), *other_flags]
        prompts = [generator.choices(TOKEN_IDS, k=options.prompt_tokens) for _ in range(TURNS * clients)]
        load = Load(options.program, flags, clients, prompts, options.output_tokens)
        print(json.dumps(compare(load, options.rounds)), flush=True)


if __name__ == "__main__":
    main()
