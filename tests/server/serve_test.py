"""The `serve` command, from its flags to its exit."""

import collections
import re
import shlex
import signal
import socket
import time
from pathlib import Path

import pytest

from tests.engine.folders import edit_config
from tests.server.wire import (
    ENDLESS,
    Client,
    completion,
    message,
    metrics,
    process_status,
    streaming,
    wait_until,
    write_long_model,
)
from tests.support.server import HOST, PATIENCE_SECONDS

CPU = ["--device", "cpu"]


@pytest.fixture
def model(tmp_path):
    return write_long_model(tmp_path / "it's a model")


def kernel_rungs(server):
    labels = [dict(re.findall(r'(\w+)="([^"]*)"', name)) for name in metrics(server) if name.startswith("kernel_info")]
    return {label["problem"]: label["rung"] for label in labels}


@pytest.mark.parametrize(
    "pasted",
    [
        "--tp-size 1 --mem-fraction-static 0.8 --context-length 96 --chunked-prefill-size 32 --max-running-requests 3 "
        "--max-total-tokens 160 --disable-cuda-graph --trust-remote-code --enable-mla --host localhost",
        "-tp 1 --gpu_memory_utilization 0.8 --max-model-len 96 --max-num-batched-tokens 96 --max-num-seqs 3 "
        "--cache-tokens 150 --no-enable-prefix-caching --no-enable-chunked-prefill --max_seq_len_to_capture 96",
    ],
)
def test_a_pasted_launch_command_works(serve, model, pasted):
    with serve(model, *CPU, *pasted.split(), "--served-model-name", "mine") as server:
        server.wait_for_log("context of 96 tokens, 3 sequences at once and a cache of 160 tokens")
        notice = server.wait_for_log("These flags change nothing here: (.*)")[1]
        assert notice in ("--trust-remote-code --enable-mla", "--max-seq-len-to-capture")
        assert [listed["id"] for listed in server.get("/v1/models")["data"]] == ["mine"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--api-key", " "], 2, "the API key is empty"),
        (["--host", " "], 2, "--host is empty"),
        (["--allowed-origins", "example.com"], 2, "expected * or an origin such as"),
        (["--allowed-hosts", "http://example.com"], 2, "expected * or a name such as"),
        (["--generation-config", "folder"], 2, "expected model (or auto), openai (or vllm), or a folder"),
        (["--port", 65536], 2, "--port"),
        (["--model", "another"], 2, "name one model"),
        (["--tp", 3], 2, "the nearest valid flags are --tp-size 2"),
        (["--device-memory", 80], 2, "applies only with --dry-run"),
        (["--port", 0, "--device", "abacus"], 2, "abacus"),
    ],
)
def test_a_bad_flag_is_refused(tilewright, model, flags, status, words):
    assert words in tilewright("serve", model, *flags, status=status).stderr


def test_a_port_in_use_is_reported_before_the_model_is_read(tilewright, tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        errors = tilewright("serve", "--model", tmp_path, "--port", port, status=1).stderr
    assert f"cannot listen on http://{HOST}:{port}: Address already in use" in errors


def test_the_default_address_is_loopback_at_port_30000(tilewright, tmp_path):
    """It names the address whether or not it is free, and then ends, having no model."""
    assert " on http://127.0.0.1:30000" in tilewright("serve", tmp_path, *CPU, status=None).stderr


def test_a_model_that_fails_to_load_ends_the_server(tilewright, model):
    edit_config(model, hidden_size=64)
    assert "model.embed_tokens.weight" in tilewright("serve", model, "--port", 0, *CPU, status=2).stderr


def test_a_tokenizer_that_cannot_be_used_ends_the_server(tilewright, model):
    (model / "tokenizer.json").write_text("{")
    assert "tokenizer.json" in tilewright("serve", model, "--port", 0, *CPU, status=2, timeout=120).stderr


def test_while_the_model_loads_only_metrics_are_served_and_a_signal_stops_it(serve, tmp_path):
    with socket.create_server((HOST, 0)) as silent_hub:
        hub = {"HF_ENDPOINT": f"http://{HOST}:{silent_hub.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        hub |= {"HF_HUB_OFFLINE": "0", "HF_HUB_ETAG_TIMEOUT": str(PATIENCE_SECONDS), "no_proxy": "*"}
        with serve("some/model", *CPU, env=hub, wait=False) as server:
            for method, path in [("GET", "/health"), ("GET", "/v1/models"), ("POST", "/generate")]:
                reply = server.request(method, path)
                assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
                assert "still loading" in reply.json()["error"]["message"]
            assert metrics(server)['http_responses_total{route="/generate",status="503"}'] == 1
            server.process.terminate()
            assert server.process.wait(PATIENCE_SECONDS) == 0


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--context 40 --sequences 2 --step-tokens 8 --kv-cache-dtype fp8 -q fp8 --dtype half --block-size 4",
        "--no-enable-chunked-prefill --cache-tokens 40",
    ],
)
def test_the_start_up_line_counts_the_rungs_and_its_command_names_the_same_kernels(serve, tilewright, model, flags):
    with serve(model, *CPU, *flags.split()) as server:
        line = server.wait_for_log(r"(\d+) kernels: (.*)\. To tune the rest: tilewright tune (.*)\n")
        rungs = kernel_rungs(server)
        assert "preparing operations: " in server.log()
        assert "loading tensors: " in server.log()
    tunable = sum(problem.startswith(("gemm:", "attention:", "decode:")) for problem in rungs)
    assert (int(line[1]), line[2]) == (len(rungs), f"{tunable} default, {len(rungs) - tunable} with nothing to tune")
    explained = tilewright.json("explain", *shlex.split(line[3]), "--all-buckets")
    assert {row["problem"] for row in explained} == set(rungs)


def assert_the_advice_ends_itself(serve, tilewright, model, *flags):
    flags = [*CPU, "--context", 4, "--sequences", 1, "--step-tokens", 2, *flags]
    with serve(model, *flags) as server:
        command = server.wait_for_log(r"To tune the rest: tilewright (.*)\n")[1]
    tilewright(*shlex.split(command))
    with serve(model, *flags) as server:
        server.wait_for_log("Ready on")
        assert re.search(r"kernels: \d+ exact, \d+ with nothing to tune\.\n", server.log())
        assert "To tune the rest" not in server.log()
    return command


def test_the_advice_to_tune_goes_once_its_command_has_run(serve, tilewright, model):
    assert_the_advice_ends_itself(serve, tilewright, model)


def test_the_advice_covers_modules_that_a_quantised_checkpoint_holds_in_16_bits(serve, tilewright, model):
    edit_config(model, quantization_config={"quant_method": "fp8", "activation_scheme": "dynamic"})
    assert assert_the_advice_ends_itself(serve, tilewright, model).startswith("tune gemm:")


@pytest.mark.long
@pytest.mark.parametrize("flags", ["-q fp8 --kv-cache-dtype fp8", "--tp 2", "--tp 2 --dp 2 --enable-dp-attention"])
def test_the_advice_to_tune_goes_for_other_deployments(serve, tilewright, model, flags):
    assert_the_advice_ends_itself(serve, tilewright, model, *flags.split())


@pytest.mark.parametrize(
    "flags", [[*CPU, "--deterministic"], pytest.param(["--device", "emu:sm_80"], marks=pytest.mark.long)]
)
def test_there_is_no_advice_to_tune_where_nothing_would_be_stored(serve, model, flags):
    with serve(model, *flags, "--context", 4, "--sequences", 1, "--step-tokens", 1) as server:
        server.wait_for_log("Ready on")
        assert "with nothing to tune.\n" in server.log()


def test_a_tuned_kernel_shows_its_rung(serve, tilewright, model):
    limits = [*CPU, "--context", 40, "--sequences", 1, "--step-tokens", 1]
    with serve(model, *limits) as server:
        problem = next(problem for problem in kernel_rungs(server) if problem.startswith("gemm"))
    tilewright("tune", problem, *CPU, "--budget", 1)
    with serve(model, *limits) as server:
        rungs, now = kernel_rungs(server), metrics(server)
        server.wait_for_log("kernels: 1 exact, ")
    assert rungs[problem] == "exact"
    assert all(now[f'kernels{{rung="{rung}"}}'] == n for rung, n in collections.Counter(rungs.values()).items())


@pytest.mark.long
def test_nothing_is_compiled_after_it_is_ready(serve, model, tmp_path):
    """With an empty cache of binaries, so that any kernel that was left for later would have to be compiled."""
    env = {"TILEWRIGHT_LOG": "info", "TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache")}
    limits = ["--context", 16, "--sequences", 2, "--step-tokens", 4]
    with serve(model, "--device", "emu:sm_80", *limits, env=env) as server:
        varied = completion(3, prompt=list(range(9)), n=3, temperature=1, top_p=0.5, frequency_penalty=1)
        for body in (completion(2), varied, varied | {"echo": True, "logprobs": 2}):
            server.post("/v1/completions", body)
        before, after = server.log().split("Ready on")
    assert all(words in before for words in ("info: compiled ", "capturing graphs: "))
    assert "compil" not in after


@pytest.mark.parametrize(("flags", "env"), [(["--api-key", "sesame"], {}), ([], {"TILEWRIGHT_API_KEY": "sesame"})])
def test_a_key_guards_every_route_but_the_probes(serve, model, flags, env):
    with serve(model, *CPU, *flags, env=env) as server:

        def status(path, authorization):
            return server.request("GET", path, headers={"Authorization": authorization}).status

        assert [status("/v1/models", given) for given in ("Bearer sesame", "bearer  sesame")] == [200, 200]
        for wrong in ("", "sesame", "Basic sesame", "Bearer ", "Bearer sesam", "Bearer sesamesesame", "Bearer Sesame"):
            assert [status(path, wrong) for path in ("/v1/models", "/flush_cache", "/nowhere")] == [401] * 3
        assert server.request("POST", "/generate", {"text": "a"}).headers["WWW-Authenticate"] == "Bearer"
        assert [status(path, "") for path in ("/health", "/metrics")] == [200, 200]
        assert "sesame" not in server.log()


def test_metrics_count_tokens_and_endings(serve, model):
    with serve(model, *CPU) as server:
        for _ in range(2):
            server.post("/v1/completions", completion(5, prompt=list(range(40))))
        server.get("/nowhere", 404)
        now = metrics(server)
    expected = {
        "prompt_tokens_total": 80,
        "cached_tokens_total": 32,
        "output_tokens_total": 10,
        "time_to_first_token_seconds_count": 2,
        "time_between_tokens_seconds_count": 8,
        'requests_total{reason="length"}': 2,
        'http_responses_total{route="/v1/completions",status="200"}': 2,
        'http_responses_total{route="",status="404"}': 1,
    }
    assert {name: now[name] for name in expected} == expected


def test_an_idle_server_never_wakes(serve, model):
    with serve(model, *CPU, env={"OMP_NUM_THREADS": "2"}) as server:
        server.stream("/v1/completions", completion(5, prompt=[1] * 500))

        def activity():
            threads = Path(f"/proc/{server.process.pid}/task").iterdir()
            kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
            return [process_status(thread / "status", kind) for thread in threads for kind in kinds]

        def is_still():
            before = activity()
            time.sleep(1.5)
            return activity() == before

        assert any(is_still() for _ in range(5))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_the_requests_in_flight_and_takes_no_more(serve, model, number):
    request = message("/v1/completions", completion(7))
    with serve(model, *CPU, "--context", 2 * ENDLESS, "--sequences", 2) as server:
        blocker, running = streaming(server), streaming(server, 3000)
        waiting, arriving, idle = Client(server, request), Client(server, request[:-1]), Client(server)
        server.get("/health")
        server.process.send_signal(number)
        with idle:
            assert idle.read_until_closed() == b""
        with pytest.raises(ConnectionRefusedError):
            server.get("/health")
        arriving.socket.sendall(request[-1:])
        with running, waiting, arriving:
            assert len(running.reply().events()) == 3000
            assert [client.reply().json()["usage"]["completion_tokens"] for client in (waiting, arriving)] == [7, 7]
        assert server.process.poll() is None
        blocker.close()
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_a_second_signal_stops_it_at_once(serve, model):
    with serve(model, *CPU, "--context", 2 * ENDLESS) as server, streaming(server):
        server.process.terminate()
        wait_until(lambda: "Stopping" in server.log())
        server.process.terminate()
        assert server.process.wait(PATIENCE_SECONDS) == 128 + signal.SIGTERM
