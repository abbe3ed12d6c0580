"""A client that says exactly what goes over the connection, and when."""

import http.client
import json
import re
import socket
import time
from pathlib import Path

from tests.engine.folders import edit_config, write_model
from tests.support.server import HOST, PATIENCE_SECONDS, POLL_SECONDS, Reply

# Even the small model would need minutes for so many tokens.
ENDLESS = 200_000


def write_long_model(folder):
    edit_config(write_model(folder), max_position_embeddings=2 * ENDLESS)
    return folder


def completion(tokens, **fields):
    return {"prompt": [1, 2, 3], "max_tokens": tokens, "ignore_eos": True, "temperature": 0} | fields


def message(path, body, *headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return "\r\n".join([f"POST {path} HTTP/1.1", f"Content-Length: {len(data)}", *headers, "", ""]).encode() + data


class Client:
    def __init__(self, server, data=b"", receive_buffer=None):
        self.socket = socket.socket()
        if receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.connect((HOST, server.port))
        self.socket.sendall(data)
        self.response = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        if self.response:
            self.response.close()
        self.socket.close()

    def begin(self):
        """Reads as far as the end of the headers, which a stream sends with its first token."""
        self.response = http.client.HTTPResponse(self.socket)
        self.response.begin()
        return self

    def reply(self):
        if not self.response:
            self.begin()
        response, self.response = self.response, None
        return Reply(response.status, response.headers, response.read())

    def read_until_closed(self):
        return b"".join(iter(lambda: self.socket.recv(1 << 16), b""))


def streaming(server, tokens=ENDLESS, receive_buffer=None, **fields):
    """A client whose request is running."""
    request = message("/v1/completions", completion(tokens, stream=True, **fields))
    client = Client(server, request, receive_buffer).begin()
    assert client.response.status == 200
    return client


def metrics(server):
    """By name and labels, without the prefix."""
    reply = server.request("GET", "/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    samples = [line.rsplit(" ", 1) for line in reply.body.decode().splitlines() if not line.startswith("#")]
    return {name.removeprefix("tilewright_"): float(value) for name, value in samples}


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(POLL_SECONDS)


def wait_until_idle(server):
    """Until every page is back."""

    def is_idle():
        now = metrics(server)
        return now["requests_running"] == now["requests_waiting"] == now["cache_pages"] - now["cache_pages_free"] == 0

    wait_until(is_idle)


def process_status(path, field):
    return int(re.search(rf"^{field}:\s*(\d+)", Path(path).read_text(), re.MULTILINE)[1])


def resident_bytes(server):
    return 1024 * process_status(f"/proc/{server.process.pid}/status", "VmRSS")
