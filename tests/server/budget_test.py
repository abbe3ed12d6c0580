"""Clients that ask for large answers and don't read them."""

import contextlib
import http.client
import json

import pytest

from tests.server.wire import (
    Client,
    completion,
    message,
    metrics,
    process_status,
    resident_bytes,
    wait_until,
    wait_until_idle,
    write_long_model,
)

BUDGET = 32 << 20
# For what the budget leaves out: the requests that the six workers are parsing, and what the allocator keeps back.
SLACK = 32 << 20
CLIENTS = 64
LONG_ID, LONG_TOKEN = 256, 'a"é' * 1000
# Those of one request are 5 MB or more, which is more than the kernel takes off the server's hands.
REQUESTS = {
    "detokenize": ("/detokenize", {"tokens": [LONG_ID] * 20_000}),
    "echo": ("/v1/completions", completion(1, prompt=[LONG_ID] * 250, echo=True, n=8)),
    "streamed echo": ("/v1/completions", completion(1, prompt=[LONG_ID] * 250, echo=True, n=8, stream=True)),
    "output": ("/v1/completions", completion(250, logit_bias={LONG_ID: 100}, n=5)),
    "streamed output": ("/v1/completions", completion(1200, logit_bias={LONG_ID: 100}, stream=True)),
}


@pytest.fixture
def server(serve, tmp_path):
    model = write_long_model(tmp_path / "model")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"]["".join(map(chr, LONG_TOKEN.encode()))] = LONG_ID
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    with serve(model, "--device", "cpu", "--context", 4096, "--max-answer-bytes", BUDGET) as running:
        yield running


def responses(server, path):
    return sum(count for name, count in metrics(server).items() if f'route="{path}"' in name)


def texts_of(reply):
    if reply.headers["Content-Type"] != "text/event-stream":
        return [choice["text"] for choice in reply.json()["choices"]]
    texts = {}
    for event in reply.events():
        texts.setdefault(event["choices"][0]["index"], []).append(event["choices"][0]["text"])
    return ["".join(texts[index]) for index in sorted(texts)]


@pytest.mark.parametrize("kind", REQUESTS)
def test_64_clients_that_never_read_stay_within_the_budget_and_others_are_served(server, kind):
    path, body = REQUESTS[kind]
    expected = server.post("/v1/completions", completion(20))["choices"]
    before, answered = resident_bytes(server), responses(server, path)
    with contextlib.ExitStack() as stack:
        for _ in range(CLIENTS):
            stack.enter_context(Client(server, message(path, body), receive_buffer=4096))
        wait_until(lambda: responses(server, path) == answered + CLIENTS)
        wait_until_idle(server)
        assert server.post("/v1/completions", completion(20))["choices"] == expected
        assert len(server.stream("/v1/completions", completion(20))) == 20
        assert server.post("/detokenize", {"tokens": [LONG_ID]})["text"] == LONG_TOKEN
        peak = 1024 * process_status(f"/proc/{server.process.pid}/status", "VmHWM")
        print(f"{kind}: the peak is {(peak - before) / 2**20:.0f} MiB above the idle server")
        assert peak - before < BUDGET + SLACK
    # Once they have gone, all of the budget is back.
    wait_until(lambda: server.request("POST", "/v1/completions", REQUESTS["echo"][1]).status == 200)


def test_answers_larger_than_the_budget_reach_a_client_that_reads(server):
    text = LONG_TOKEN * 5000
    assert server.post("/detokenize", {"tokens": [LONG_ID] * 5000}) == {"prompt": text, "text": text}
    # The two bytes of one character are in two tokens, wherever a piece ends.
    lists = [[], [LONG_ID] * 100, [97, *"é".encode() * 100_000, 0xC3], []]
    texts = ["", LONG_TOKEN * 100, "a" + "é" * 100_000 + "\ufffd", ""]
    assert server.post("/detokenize", {"tokens": lists}) == {"prompt": texts, "text": texts}
    for stream in (False, True):
        body = completion(2, prompt=[LONG_ID] * 100, echo=True, n=100, logit_bias={98: 100}, stream=stream)
        assert texts_of(server.request("POST", "/v1/completions", body)) == [LONG_TOKEN * 100 + "bb"] * 100


def test_an_answer_that_could_never_fit_is_refused_before_it_is_computed(server):
    body = completion(1, prompt=[1] * 4000, echo=True, logprobs=1, n=128)
    assert (
        f"over {BUDGET} bytes, the server's --max-answer-bytes"
        in server.post("/v1/completions", body, 400)["error"]["message"]
    )
    assert metrics(server)["steps_total"] == 0


def test_the_largest_answers_give_way_and_none_passes_for_complete(server):
    def ask(tokens):
        body = completion(1, prompt=[LONG_ID] * tokens, echo=True, n=3, logit_bias={98: 100})
        return stack.enter_context(Client(server, message("/v1/completions", body), receive_buffer=1 << 16)).begin()

    def outcome(client, tokens):
        try:
            reply = client.reply()
        except http.client.IncompleteRead:
            return "cut"
        if reply.status == 200:
            assert texts_of(reply) == [LONG_TOKEN * tokens + "b"] * 3
            return "whole"
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert "--max-answer-bytes" in reply.json()["error"]["message"]
        return "refused"

    with contextlib.ExitStack() as stack:
        large = [ask(700) for _ in range(8)]
        small = [ask(50) for _ in range(32)]
        assert {outcome(client, 50) for client in small} == {"whole"}
        outcomes = [outcome(client, 700) for client in large]
    assert "refused" in outcomes
    assert "whole" in outcomes
