"""Requests as a browser makes them for a web page, with the headers that the Fetch standard prescribes."""

import pytest

from tests.engine.folders import write_model
from tests.server.wire import completion, metrics

PAGE, STRANGER = "http://localhost:3000", "https://stranger.example"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("browser") / "model")


@pytest.fixture(scope="module")
def default(serve, model):
    with serve(model, "--device", "cpu") as server:
        yield server


@pytest.fixture(scope="module")
def opened(serve, model):
    allowed = [
        "--allowed-origins",
        f'["{PAGE}/", "HTTPS://Chat.example:443"]',
        "--allowed-hosts",
        "a.example,b.example",
    ]
    with serve(model, "--device", "cpu", "--api-key", "sesame", *allowed) as server:
        yield server


@pytest.mark.parametrize(
    ("headers", "flag"),
    [
        # A form or a plain fetch, neither of which has a preflight.
        ({"Origin": STRANGER, "Content-Type": "text/plain"}, "--allowed-origins"),
        ({"Origin": PAGE}, "--allowed-origins"),
        ({"Origin": "null"}, "--allowed-origins"),
        # An image or a link.
        ({"Sec-Fetch-Site": "cross-site"}, "--allowed-origins"),
        ({"Sec-Fetch-Site": "same-site"}, "--allowed-origins"),
        # A page whose own name now leads to this machine.
        ({"Host": "stranger.example:30000"}, "--allowed-hosts"),
        ({"Host": "127.0.0.1.stranger.example"}, "--allowed-hosts"),
        ({"Host": "localhost.stranger.example."}, "--allowed-hosts"),
    ],
    ids=str,
)
def test_a_page_can_neither_drive_nor_read_a_server_on_loopback(default, headers, flag):
    steps = metrics(default)["steps_total"]
    for method, path in [("POST", "/v1/completions"), ("GET", "/flush_cache"), ("GET", "/metrics"), ("OPTIONS", "/")]:
        reply = default.request(method, path, completion(1) if method == "POST" else None, headers)
        assert reply.status == 403
        assert flag in reply.json()["error"]["message"]
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert metrics(default)["steps_total"] == steps


@pytest.mark.parametrize("host", ["localhost", "LocalHost:1", "127.0.0.1:1", "[::1]:1", "llm.localhost", "my-machine"])
def test_a_name_that_no_stranger_can_own_is_served(default, host):
    assert default.request("GET", "/v1/models", headers={"Host": host, "Sec-Fetch-Site": "none"}).status == 200


@pytest.mark.parametrize("origin", [PAGE, "https://chat.example"])
def test_an_allowed_page_passes_its_preflight_and_can_read_answers_and_refusals(opened, origin):
    page = {"Origin": origin, "Sec-Fetch-Site": "cross-site"}
    preflight = opened.request("OPTIONS", "/v1/completions", headers=page | PREFLIGHT)
    assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,content-type"
    stream = opened.request(
        "POST", "/v1/completions", completion(2, stream=True), page | {"Authorization": "Bearer sesame"}
    )
    assert len(stream.events()) == 2
    keyless = opened.request("POST", "/v1/completions", completion(2), page)
    for reply, status in [(preflight, 200), (stream, 200), (keyless, 401)]:
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, origin)


def test_only_the_listed_origins_and_hosts_are_allowed(opened):
    def statuses(name, *values):
        return {opened.request("GET", "/health", headers={name: value}).status for value in values}

    assert statuses("Origin", STRANGER, PAGE + "0", "http://chat.example", "https://a.example") == {403}
    assert statuses("Host", "a.example:8080", "b.example", "chat.example") == {200}
    assert statuses("Host", "c.example", "x.a.example") == {403}


def test_a_star_allows_every_page(serve, model):
    with serve(model, "--device", "cpu", "--allowed-origins", "*", "--allowed-hosts", "*") as server:
        reply = server.request("GET", "/v1/models", headers={"Origin": STRANGER, "Host": "stranger.example"})
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, STRANGER)
