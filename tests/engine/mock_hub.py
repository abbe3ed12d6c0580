"""A model hub on loopback. Like the real one, it serves weights from another origin."""

import hashlib
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

REPOSITORY = "owner/tiny"
COMMIT = "0123456789abcdef0123456789abcdef01234567"


@dataclass(frozen=True)
class Visit:
    server: str
    method: str
    file: str
    authorization: str | None
    range: str | None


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
        if self.server.role == "storage":
            self.send_weights(hub.files[file])
        elif hub.token and authorization != f"Bearer {hub.token}":
            self.reply(401, {})
        elif path.startswith("/moved/"):
            self.reply(200, {"ETag": f'W/"{hub.etag(file)}"'}, hub.files[file])
        elif path not in (f"/{REPOSITORY}/resolve/{revision}/{file}" for revision in ("main", COMMIT)):
            self.reply(404, {})
        elif file not in hub.files:
            self.reply(404, {"X-Repo-Commit": COMMIT})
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
        sent = hub.cuts.pop(0) if hub.cuts else len(contents)
        self.reply(206 if ranged else 200, headers, contents[first : first + sent])


class Server(ThreadingHTTPServer):
    def __init__(self, hub: "MockHub", role: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.role = hub, role
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class MockHub:
    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self.token: str | None = None  # if set, the model is private
        self.knows_ranges = True
        self.cuts: list[int] = []  # the next downloads of weights break off after this many bytes each
        self.visits: list[Visit] = []
        self.front, self.storage = Server(self, "hub"), Server(self, "storage")

    def etag(self, file: str) -> str:
        return hashlib.sha256(self.files[file]).hexdigest()

    def downloads(self) -> set[str]:
        return {visit.file for visit in self.visits if visit.method == "GET"}

    def close(self) -> None:
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()
