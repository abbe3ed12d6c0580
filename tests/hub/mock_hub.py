"""A model hub on loopback. Like the real one, it serves weights from another origin."""

import contextlib
import hashlib
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

REPOSITORY = "owner/tiny"
FOLDER = "models--owner--tiny"
COMMIT = "0123456789abcdef0123456789abcdef01234567"


@dataclass(frozen=True)
class Visit:
    server: str
    method: str
    file: str
    authorization: str | None
    range: str | None
    time: float = field(default_factory=time.time)


class Handler(BaseHTTPRequestHandler):
    server: "Server"

    def log_message(self, *arguments: Any) -> None:
        pass

    def reply(self, status: int, headers: dict[str, object], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self) -> None:
        hub = self.server.hub
        path = urlsplit(self.path).path
        file = path.rsplit("/", 1)[1]
        authorization = self.headers["Authorization"]
        hub.visits.append(Visit(self.server.role, self.command, file, authorization, self.headers["Range"]))
        refusals = hub.refusals[self.server.role, self.command, file]
        if refusals and (refusal := refusals.pop(0)):
            self.reply(*refusal)
        elif self.server.role == "storage":
            self.send_weights(hub.files[file])
        elif hub.token and authorization != f"Bearer {hub.token}":
            self.reply(401, {})
        elif path.startswith("/moved/"):
            self.reply(200, {"ETag": f'W/"{hub.etag(file)}"'}, hub.damaged.get(file, hub.files[file]))
        elif path not in (f"/{REPOSITORY}/resolve/{revision}/{file}" for revision in hub.revisions):
            self.reply(404, {})
        elif file not in hub.files:
            self.reply(404, {} if hub.is_mirror else {"X-Repo-Commit": COMMIT, "X-Error-Code": "EntryNotFound"})
        elif file.endswith(".safetensors"):
            linked = {"X-Linked-ETag": f'"{hub.etag(file)}"', "X-Linked-Size": len(hub.files[file])}
            self.reply(302, {"X-Repo-Commit": COMMIT, "Location": f"{hub.storage.url}/{file}", **linked})
        else:
            self.reply(307, {"X-Repo-Commit": COMMIT, "Location": f"/moved/{file}"}, b"moved")

    do_HEAD = do_GET

    def send_weights(self, contents: bytes) -> None:
        hub = self.server.hub
        ranged = self.headers["Range"] and hub.knows_ranges
        first = int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if ranged else 0
        headers: dict[str, object] = {"Content-Length": len(contents) - first}
        if ranged:
            headers["Content-Range"] = f"bytes {first}-{len(contents) - 1}/{len(contents)}"
        with hub.lock:
            sent = hub.cuts.pop(0) if hub.cuts else len(contents)
            if hub.flips > 0:
                hub.flips -= 1
                contents = contents[:-1] + bytes([contents[-1] ^ 1])
        self.reply(206 if ranged else 200, headers, contents[first : first + sent])
        if hub.stalls and first + sent < len(contents):
            hub.resumes.wait()
            with contextlib.suppress(OSError):
                self.wfile.write(contents[first + sent :])


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, hub: "MockHub", role: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.role = hub, role
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class MockHub:
    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self.revisions = ["main", COMMIT]  # as URLs spell them; all stand for COMMIT
        self.token: str | None = None  # if set, the model is private
        self.knows_ranges = True
        self.cuts: list[int] = []  # the next downloads of weights break off after this many bytes each
        self.stalls = False  # if set, they only pause there, until `resumes` is set
        self.resumes = threading.Event()
        self.flips = 0  # so many of the next downloads of weights have one wrong bit
        self.damaged: dict[str, bytes] = {}  # what is sent in place of a small file
        self.is_mirror = False  # then a 404 has no headers
        # By server, method and file: the status and the headers of the next answers, or None for the usual one.
        self.refusals: dict[tuple[str, str, str], list[tuple[int, dict[str, object]] | None]] = defaultdict(list)
        self.lock = threading.Lock()
        self.visits: list[Visit] = []
        self.front, self.storage = Server(self, "hub"), Server(self, "storage")

    def etag(self, file: str) -> str:
        contents = self.files[file]
        if file.endswith(".safetensors"):
            return hashlib.sha256(contents).hexdigest()
        return hashlib.sha1(b"blob %d\0%s" % (len(contents), contents)).hexdigest()

    def downloads(self) -> set[str]:
        return {visit.file for visit in self.visits if visit.method == "GET"}

    def close(self) -> None:
        self.resumes.set()
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()


def assert_sound(hub: MockHub, cache: Path) -> None:
    """Nothing but the hub's own files is among the blobs: no wrong one, and no draft."""
    sound = {hub.etag(file): contents for file, contents in hub.files.items()}
    blobs = list((cache / FOLDER / "blobs").iterdir())
    assert blobs
    for blob in blobs:
        assert blob.read_bytes() == sound.get(blob.name), blob
