"""HTTP itself, and clients that are slow, wrong or gone."""

import json
import re
import select
import socket
import time

import pytest

from tests.server.wire import (
    ENDLESS,
    Client,
    completion,
    message,
    metrics,
    resident_bytes,
    streaming,
    wait_until,
    wait_until_idle,
    write_long_model,
)
from tests.support.server import PATIENCE_SECONDS

LARGEST_BODY = 100_000
CANCELLED = 'requests_total{reason="cancelled"}'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_long_model(tmp_path_factory.mktemp("long") / "model")


@pytest.fixture(scope="module")
def running(serve, model):
    limits = ["--context", 2 * ENDLESS, "--sequences", 2, "--max-queued-requests", 2, "--max-body-bytes", LARGEST_BODY]
    with serve(model, "--device", "cpu", *limits) as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    wait_until_idle(running)
    assert running.post("/v1/completions", completion(2))["usage"]["completion_tokens"] == 2


@pytest.fixture(scope="module")
def impatient(serve, model):
    with serve(model, "--device", "cpu", "--context", 2 * ENDLESS, "--sequences", 1, "--idle-timeout", 1) as server:
        yield server


def error_of(reply, status):
    assert reply.status == status
    return reply.json()["error"]["message"]


def test_one_connection_serves_answers_streams_and_refusals_in_turn(server):
    with Client(server) as client:

        def ask(body):
            client.socket.sendall(message("/v1/completions", body))
            return client.reply()

        text = ask(completion(5)).json()["choices"][0]["text"]
        assert "".join(event["choices"][0]["text"] for event in ask(completion(5, stream=True)).events()) == text
        assert ask(b"{").status == 400
        assert ask(completion(5)).json()["choices"][0]["text"] == text


def test_pipelined_requests_are_answered_in_order(server):
    requests = [message("/v1/completions", completion(tokens)) for tokens in (30, 2, 9)]
    with Client(server, b"\r\n".join(requests) + b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n") as client:
        answers = client.read_until_closed()
    assert re.findall(rb'"completion_tokens":(\d+)', answers) == [b"30", b"2", b"9"]
    assert answers.endswith(b'{"status":"ok"}')


def test_a_request_may_come_in_chunks_and_a_byte_at_a_time(server):
    pieces = [b'{"prompt"', b': "ab"}', b""]
    body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
    with Client(server) as client:
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in b"POST /tok%65nize?x=1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + body:
            client.socket.sendall(bytes([byte]))
            server.get("/health")
        assert client.reply().json()["tokens"] == [97, 98]


def test_a_client_that_asks_is_told_to_continue(server):
    head, body = message("/tokenize", {"prompt": "a"}, "Expect: 100-continue").split(b"\r\n\r\n")
    with Client(server, head + b"\r\n\r\n") as client:
        assert client.socket.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.socket.sendall(body)
        assert client.reply().json()["tokens"] == [97]


def test_http_1_0_gets_a_stream_without_chunks(server):
    request = message("/v1/completions", completion(3, stream=True)).replace(b"HTTP/1.1", b"HTTP/1.0")
    with Client(server, request) as client:
        reply = client.reply()
    assert "Transfer-Encoding" not in reply.headers
    assert len(reply.events()) == 3


def test_head_gets_no_body(server):
    with Client(server, b"HEAD /health HTTP/1.1\r\nConnection: close\r\n\r\n") as client:
        answer = client.read_until_closed()
    assert re.fullmatch(rb"HTTP/1.1 200 OK\r\n.*Content-Length: 15.*\r\n\r\n", answer, re.DOTALL)


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (b"\x16\x03\x01\x02\x00\r\n\r\n", 400, "not valid HTTP"),
        (b"POST /generate HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400, "not valid HTTP"),
        (b"POST /generate HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400, "not valid HTTP"),
        (b"GET /no/\xff HTTP/1.1\r\n\r\n", 404, "there is no route /no/"),
        (b"GET /v1/completions HTTP/1.1\r\n\r\n", 405, "takes POST"),
        (b"POST /generate HTTP/1.1\r\nContent-Length: 99999999999999\r\n\r\n", 413, f"over {LARGEST_BODY} bytes"),
        (b"POST /generate HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + b"4\r\nabcd\r\n" * 30_000, 413, "over"),
        (message("/generate", b" " * 10_000_000), 413, "--max-body-bytes"),
        (b"GET /health HTTP/1.1\r\n" + b"Field: value\r\n" * 10_000, 431, "over 32768 bytes"),
        (b"POST /generate HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;" + b"x" * 100_000, 431, "over"),
        (message("/generate", b"[" * 50_000), 400, "deep"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_refused_with_its_cause(server, data, status, words):
    with Client(server, data) as client:
        assert words in error_of(client.reply(), status)


def test_a_refusal_before_the_body_is_in_the_format_of_its_route(server):
    body = b" " * (LARGEST_BODY + 1)
    assert set(server.post("/generate", body, 413)["error"]) == {"message"}
    assert server.post("/v1/completions", body, 413)["error"]["type"] == "invalid_request_error"
    assert server.post("/tokenize", b'{"prompt": "a"}'.ljust(LARGEST_BODY))["tokens"] == [97]


def test_only_so_many_large_bodies_are_held_at_once(server):
    request = message("/tokenize", b'{"prompt": "a"}'.ljust(LARGEST_BODY))
    unfinished = [Client(server, request[:-1]) for _ in range(17)]
    answered, _, _ = select.select([client.socket for client in unfinished], [], [], PATIENCE_SECONDS)
    assert [sock.recv(12) for sock in answered] == [b"HTTP/1.1 429"]
    assert server.post("/tokenize", {"prompt": "a"})["tokens"] == [97]
    for client in unfinished:
        client.close()
    wait_until(lambda: server.request("POST", "/tokenize", request[-LARGEST_BODY:]).status == 200)


@pytest.mark.parametrize("stream", [True, False])
def test_a_disconnect_cancels_requests_that_run_and_those_that_wait(server, stream):
    before = metrics(server)[CANCELLED]
    with Client(server, message("/v1/completions", completion(ENDLESS, stream=stream, n=3))):
        wait_until(lambda: metrics(server)["requests_running"] == 2)
        now = metrics(server)
        assert now["requests_waiting"] == 1
        assert now["cache_pages_free"] < now["cache_pages"]
    wait_until_idle(server)
    assert metrics(server)[CANCELLED] == before + 3


def test_a_full_queue_admits_nothing_of_a_request_and_says_when_to_retry(server):
    with streaming(server, n=3):
        reply = server.request("POST", "/v1/completions", completion(1, n=2))
        assert "the queue is full" in error_of(reply, 429)
        assert reply.headers["Retry-After"] == "1"
        now = metrics(server)
        assert now["requests_running"] + now["requests_waiting"] == 3
        last = Client(server, message("/v1/completions", completion(1)))
        wait_until(lambda: metrics(server)["requests_waiting"] == 2)
    with last:
        assert last.reply().status == 200


def test_a_reader_that_stalls_holds_up_nobody_costs_little_and_loses_nothing(server):
    tokens = 6000
    body = {"input_ids": [1], "return_logprob": True, "stream": True}
    body["sampling_params"] = {"max_new_tokens": tokens, "ignore_eos": True}
    before, memory = metrics(server)["output_tokens_total"], resident_bytes(server)
    # Each event repeats all that came before it, so one for each token would make 500 MB.
    with Client(server, message("/generate", body), receive_buffer=4096) as client:
        assert len(server.stream("/v1/completions", completion(20))) == 20
        wait_until(lambda: metrics(server)["output_tokens_total"] == before + tokens + 20)
        wait_until_idle(server)
        assert resident_bytes(server) - memory < 30e6
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        assert len(client.reply().events()[-1]["output_ids"]) == tokens


def test_streams_go_on_while_a_huge_text_is_tokenised(serve, model):
    with serve(model, "--device", "cpu", "--context", 2 * ENDLESS) as server:
        huge = message("/v1/completions", {"prompt": "a b " * 1_000_000})
        with Client(server, huge) as first, Client(server, huge) as second:
            assert len(server.stream("/v1/completions", completion(20, prompt="a"))) == 20
            assert 'http_responses_total{route="/v1/completions",status="400"}' not in metrics(server)
            assert all("4000000 tokens" in error_of(client.reply(), 400) for client in (first, second))


def test_an_idle_connection_is_closed_and_an_unfinished_request_is_told_why(impatient):
    request = message("/generate", {"text": "a"})
    with Client(impatient) as idle, Client(impatient, request[:9]) as head, Client(impatient, request[:-1]) as body:
        assert idle.read_until_closed() == b""
        assert all("--idle-timeout" in error_of(client.reply(), 408) for client in (head, body))


def test_a_reader_that_takes_nothing_is_dropped_but_a_client_that_waits_its_turn_is_not(impatient):
    before = metrics(impatient)[CANCELLED]
    with streaming(impatient, receive_buffer=4096, logprobs=20):
        with Client(impatient, message("/v1/completions", completion(1))) as waiting:
            assert json.loads(waiting.reply().body)["usage"]["completion_tokens"] == 1
        assert metrics(impatient)[CANCELLED] == before + 1


def test_a_reader_that_is_far_behind_but_still_reading_is_kept(impatient):
    before = metrics(impatient)[CANCELLED]
    with streaming(impatient, receive_buffer=4096, logprobs=20) as client:
        for _ in range(80):
            assert client.response.read(8192)
            time.sleep(0.05)
        assert metrics(impatient)[CANCELLED] == before
    wait_until_idle(impatient)
