"""Hundreds of streams at once, among clients that leave or send nonsense, with a cache that forces preemption."""

import json
import random
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.engine.folders import write_model
from tests.server.wire import Client, completion, message, metrics, resident_bytes, wait_until_idle
from tests.support.environment import BUILD_FOLDER, require_tool
from tests.support.program import Program
from tests.support.server import PATIENCE_SECONDS, Server

# In deterministic mode a stream must have the very tokens of its prompt alone, whatever happened beside it.
ENGINE = ["--device", "cpu", "--deterministic", "--page-size", 4]
CROWDED = [*ENGINE, "--sequences", 32, "--cache-tokens", 128]
MALFORMED = [
    b"\x00\x01 nonsense\r\n\r\n",
    b"GET /nowhere HTTP/1.1\r\n\r\n",
    b"POST /generate HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n",
    message("/generate", b'{"text": "a'),
    message("/generate", b"[" * 100_000),
    message("/generate", {"input_ids": [1, 10**9]}),
    message("/v1/completions", {"prompt": [1] * 200, "stream": True}),
    message("/v1/completions", {"prompt": "a", "temperature": -1}),
    message("/v1/chat/completions", {"messages": 7}),
]


def expected_answers(tilewright, model, longest):
    """From the offline engine, one prompt at a time, with room to spare."""
    generator = random.Random(0)
    requests = [
        {"prompt": f"{'So ' * (i % 5)}{i} is", "max_tokens": generator.randint(longest // 2, longest), "seed": i}
        | {"temperature": i % 2, "ignore_eos": True}
        for i in range(16)
    ]
    lines = "\n".join(map(json.dumps, requests))
    rows = tilewright.json("generate", "--model", model, "--prompts", "-", "--sequences", 1, *ENGINE, stdin=lines)
    return list(zip(requests, rows, strict=True))


def openai_stream(request, row):
    def finish(client):
        events = client.reply().events()
        assert "".join(event["choices"][0]["text"] for event in events) == row["text"]
        assert events[-1]["choices"][0]["finish_reason"] == "length"

    return message("/v1/completions", request | {"stream": True}), finish


def sglang_request(request, row, stream=True):
    def finish(client):
        reply = client.reply()
        assert (reply.events()[-1] if stream else reply.json())["output_ids"] == row["output_ids"]

    params = {key: request[key] for key in ("temperature", "seed", "ignore_eos")}
    params["max_new_tokens"] = request["max_tokens"]
    return message("/generate", {"text": request["prompt"], "sampling_params": params, "stream": stream}), finish


def reset(client):
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def expect_refusal(client):
    reply = client.reply()
    assert 400 <= reply.status < 429
    assert reply.json()["error"]["message"]


def make_visits(answers, streams, generator):
    """What each client sends, and what it does then."""
    visits = [generator.choice([openai_stream, sglang_request])(*generator.choice(answers)) for _ in range(streams)]
    for _ in range(streams // 16):
        whole = sglang_request(*generator.choice(answers), stream=False)
        data, _ = openai_stream(*generator.choice(answers))
        visits += [whole, (whole[0], Client.close), (data, Client.close), (data, reset), (data[:-9], reset)]
        # It leaves after its first token, with much still to come.
        visits.append((message("/v1/completions", completion(60, n=2, stream=True)), Client.begin))
    visits += [(MALFORMED[i % len(MALFORMED)], expect_refusal) for i in range(streams // 4)]
    generator.shuffle(visits)
    return visits


def run_round(server, visits):
    def conclude(client, finish):
        with client:
            finish(client)

    # The server is paused while they connect and the first ones leave, so that a quick model cannot get ahead of them.
    server.process.send_signal(signal.SIGSTOP)
    clients = [Client(server, data[:1000]) for data, _ in visits]
    for client, (_, finish) in zip(clients, visits, strict=True):
        if finish is Client.close:
            client.close()
    server.process.send_signal(signal.SIGCONT)
    for client, (data, _) in zip(clients, visits, strict=True):
        if data[1000:]:
            client.socket.sendall(data[1000:])
    with ThreadPoolExecutor(len(visits)) as pool:
        list(pool.map(conclude, clients, [finish for _, finish in visits]))
    wait_until_idle(server)


def stress(server, answers, streams, rounds):
    """Gives the resident memory after each round."""
    generator, memory = random.Random(1), []
    for _ in range(rounds):
        before = metrics(server)
        run_round(server, make_visits(answers, streams, generator))
        after = metrics(server)
        for name in ("preemptions_total", 'requests_total{reason="cancelled"}'):
            assert after[name] > before[name]
        assert server.request("POST", "/flush_cache").status == 200
        memory.append(resident_bytes(server))
    assert after['requests_total{reason="error"}'] == 0
    assert len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) < 32
    server.process.terminate()
    assert server.process.wait(PATIENCE_SECONDS) == 0, server.log()
    print(f"{after['preemptions_total']:.0f} preemptions; resident MB: {[round(size / 1e6, 1) for size in memory]}")
    return memory


def test_256_streams_of_a_small_model_complete_and_leave_nothing_behind(serve, tilewright, tmp_path):
    model = write_model(tmp_path / "model")
    with serve(model, *CROWDED) as server:
        memory = stress(server, expected_answers(tilewright, model, 40), streams=256, rounds=20)
    # The allocator takes some rounds to reach its peak, and then wavers.
    assert min(memory[-5:]) - max(memory[5:10]) < 1e6


@pytest.mark.long
def test_256_streams_of_the_real_model_complete_and_leave_nothing_behind(serve, tilewright, real_model):
    with serve(real_model, *CROWDED) as server:
        memory = stress(server, expected_answers(tilewright, real_model, 10), streams=256, rounds=2)
    assert memory[1] - memory[0] < 3e6


@pytest.mark.long
@pytest.mark.parametrize("sanitizer", ["thread", "address"])
def test_the_sanitizer_finds_nothing_under_stress(tilewright, tmp_path, sanitizer):
    require_tool("clang++-19")
    program = BUILD_FOLDER / f"tests/bin/tilewright_{sanitizer}_sanitizer"
    Program(require_tool("cmake"))("--build", BUILD_FOLDER, "--target", program.name)
    model = write_model(tmp_path / "model")
    # ThreadSanitizer cannot see how GCC's OpenMP synchronises, so the kernels stay on the engine's thread.
    with Server(program, model, *CROWDED, env={"OMP_NUM_THREADS": "1", "TSAN_OPTIONS": "halt_on_error=1"}) as server:
        try:
            stress(server, expected_answers(tilewright, model, 40), streams=64, rounds=3)
        finally:
            assert "Sanitizer" not in server.log(), server.log()
