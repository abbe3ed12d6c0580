"""Models named as on the hub, against a mock of it."""

import email.utils
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.engine.folders import model_files
from tests.engine.schemes import GPTQ
from tests.hub.mock_hub import COMMIT, FOLDER, REPOSITORY, assert_sound
from tests.server.wire import wait_until
from tests.support.environment import require_module, require_tool
from tests.support.program import Program

SECRET = "made-up-token"
ADVICE = "--model /path/to/folder"
WEIGHTS = "model.safetensors"
AT_ONCE = {"Retry-After": 0}


@pytest.fixture
def dead_endpoint():
    """A port that this test holds, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


def ranges_asked(hub):
    return [visit.range for visit in hub.visits if visit.server == "storage"]


def drafts(hub, cache):
    return list((cache / FOLDER / "blobs").glob(f"{hub.etag(WEIGHTS)}.*"))


def cached(cache, file):
    return cache / FOLDER / "snapshots" / COMMIT / file


def test_downloads_only_the_files_that_it_needs(generate, hub, model):
    result = generate()
    assert result.stdout == generate(model=model).stdout
    assert "downloading model.safetensors: 100%" in result.stderr
    assert hub.downloads() == {"config.json", "tokenizer.json", "model.safetensors", "tokenizer_config.json"}


def test_the_problems_of_a_model_need_only_its_config(tilewright, hub):
    assert "gemm:" in tilewright("explain", "--model", REPOSITORY, "--device", "cpu").stdout
    assert {visit.file for visit in hub.visits} == {
        "config.json",
        "hf_quant_config.json",
        "quantize_config.json",
        "quant_config.json",
    }


@pytest.mark.parametrize(
    ("file", "keys", "cause"),
    [
        ("config.json", {"quantization_config": GPTQ | {"desc_act": True}}, "desc_act is true"),
        ("config.json", {"quantization_config": GPTQ | {"novelty": 1}}, "novelty is 1"),
        ("config.json", {"quantization_config": GPTQ | {"dynamic": {r"-:(.*)*(.*)*\d\d": {}}}}, "backtracks"),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "W4A8_AWQ"}}, "quant_algo is 'W4A8_AWQ'"),
        ("quantize_config.json", {"bits": 3, "group_size": 128}, "bits is 3"),
    ],
)
def test_an_unsupported_quantisation_costs_no_download_of_weights(generate, hub, file, keys, cause):
    hub.files[file] = json.dumps(json.loads(hub.files.get(file, "{}")) | keys).encode()
    assert cause in generate(status=1).stderr
    assert WEIGHTS not in {visit.file for visit in hub.visits}


def test_downloads_every_shard(generate, hub, model):
    hub.files = model_files(shards=3)
    assert generate().stdout == generate(model=model).stdout


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(generate, hub):
    hub.files["config.json"] = hub.files["config.json"].replace(b"{", b'{"hidden_act": "relu2", ')
    assert "hidden_act" in generate(status=1).stderr
    assert "model.safetensors" not in hub.downloads()


def test_hugging_faces_own_client_reads_the_cache(generate, hub, cache):
    client = require_module("huggingface_hub")
    generate()
    found = client.try_to_load_from_cache(REPOSITORY, "model.safetensors", cache_dir=cache)
    assert found == str(cache / FOLDER / "snapshots" / COMMIT / "model.safetensors")
    (repository,) = client.scan_cache_dir(cache).repos
    (revision,) = repository.revisions
    assert revision.refs == {"main"}
    assert revision.files
    for file in revision.files:
        assert file.blob_path.name == hub.etag(file.file_name)
        assert file.blob_path.read_bytes() == hub.files[file.file_name]


def test_hf_hub_cache_comes_before_hf_home(generate, cache, tmp_path):
    generate(env={"HF_HUB_CACHE": "~/elsewhere", "HOME": tmp_path})
    assert (tmp_path / "elsewhere" / FOLDER / "refs/main").read_text() == COMMIT
    assert not cache.exists()


def test_a_cached_model_asks_the_hub_nothing(generate, hub):
    expected = generate("--chat").stdout
    hub.visits.clear()
    assert generate("--chat").stdout == expected
    assert hub.visits == []


def test_a_model_that_another_client_cached_works_in_offline_mode(generate, cache, model, dead_endpoint):
    expected = generate("--chat", model=model).stdout
    for part in ("snapshots", "refs"):
        (cache / FOLDER / part).mkdir(parents=True)
    (cache / FOLDER / "refs/main").write_text(COMMIT)
    model.rename(cache / FOLDER / "snapshots" / COMMIT)
    # Only the hub could say that the model has no other template, and no more end tokens.
    assert "HF_HUB_OFFLINE=1 runs it" in generate("--chat", env={"HF_ENDPOINT": dead_endpoint}, status=1).stderr
    assert generate("--chat", env={"HF_HUB_OFFLINE": 1}).stdout == expected


def test_a_mirrors_404_stands_while_it_is_down_but_not_once_it_has_the_file(generate, hub, cache, dead_endpoint):
    hub.is_mirror = True
    expected = generate("--chat").stdout
    assert not (cache / FOLDER / ".no_exist").exists()
    assert generate("--chat", env={"HF_ENDPOINT": dead_endpoint}).stdout == expected
    assert generate("--chat", env={"TILEWRIGHT_LIBCURL": cache / "absent.so"}).stdout == expected
    hub.files["chat_template.jinja"] = b"new"
    assert bytes(json.loads(generate("--chat", "--json").stdout)["prompt_ids"]) == b"new"


def test_with_no_hub_and_no_cache_the_error_says_how_to_name_a_folder(generate, dead_endpoint):
    message = generate(env={"HF_ENDPOINT": dead_endpoint}, status=1).stderr
    assert f"cannot be downloaded: {dead_endpoint}" in message
    assert ADVICE in message


def test_a_hub_that_never_answers_is_given_up(generate):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_ETAG_TIMEOUT": 1}
        assert ADVICE in generate(env=env, status=1, timeout=60).stderr


def test_offline_mode_never_asks_the_hub(generate, hub):
    assert "HF_HUB_OFFLINE is set" in generate(env={"HF_HUB_OFFLINE": "1"}, status=1).stderr
    assert "TRANSFORMERS_OFFLINE is set" in generate(env={"TRANSFORMERS_OFFLINE": "1"}, status=1).stderr
    assert hub.visits == []
    expected = generate().stdout
    assert generate(env={"HF_HUB_OFFLINE": "true"}).stdout == expected


@pytest.mark.parametrize(("library", "package"), [("LIBCURL", "libcurl4"), ("LIBCRYPTO", "libssl3")])
def test_only_a_download_needs_libcurl_and_libcrypto(generate, hub, model, tmp_path, library, package):
    without = {f"TILEWRIGHT_{library}": tmp_path / "absent.so"}
    message = generate(env=without, status=1).stderr
    assert f"cannot load {tmp_path}/absent.so" in message
    assert f"install the package {package}" in message
    assert hub.downloads() == set()
    expected = generate().stdout
    assert generate(env=without).stdout == generate(model=model, env=without).stdout == expected


def test_an_unknown_name_leaves_nothing_in_the_cache(generate, cache):
    message = generate(model="owner/typo", status=2).stderr
    assert "owner/typo is not a folder, and the hub has no model of that name" in message
    assert not cache.exists()


def test_a_broken_connection_is_resumed(generate, hub, model):
    hub.cuts = [1000, 0, 2000]
    assert generate().stdout == generate(model=model).stdout
    assert ranges_asked(hub) == [None, "bytes=1000-", "bytes=1000-", "bytes=3000-"]


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_the_next_run_resumes_a_download_that_was_given_up(generate, hub, cache, knows_ranges):
    weights = cache / FOLDER / "snapshots" / COMMIT / "model.safetensors"
    hub.cuts = [5000]
    hub.refusals["storage", "GET", WEIGHTS] = [None, (403, {})]
    assert "the next run resumes from byte 5000" in generate(status=1).stderr
    assert not weights.exists()
    hub.visits.clear()
    hub.knows_ranges = knows_ranges
    generate()
    assert ranges_asked(hub) == ["bytes=5000-"]
    assert weights.read_bytes() == hub.files["model.safetensors"]
    assert_sound(hub, cache)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_draft_of_a_killed_run_is_resumed_only_if_it_is_sound(tilewright, generate, hub, cache, is_damaged):
    hub.cuts, hub.stalls = [5000], True
    with subprocess.Popen(
        [tilewright.path, "generate", "--model", REPOSITORY, "--prompt", "a", "--device", "cpu"]
    ) as run:
        wait_until(lambda: [draft.stat().st_size for draft in drafts(hub, cache)] == [5000])
        run.kill()
    if is_damaged:
        drafts(hub, cache)[0].write_bytes(bytes(5000))
    generate()
    assert ranges_asked(hub) == [None, "bytes=5000-", *[None] * is_damaged]
    assert cached(cache, WEIGHTS).read_bytes() == hub.files[WEIGHTS]
    assert_sound(hub, cache)


@pytest.mark.parametrize("missing", [0, 100])
def test_another_clients_sparse_draft_is_neither_used_nor_touched(generate, hub, cache, missing):
    draft = cache / FOLDER / "blobs" / f"{hub.etag(WEIGHTS)}.incomplete"
    draft.parent.mkdir(parents=True)
    holes = hub.files[WEIGHTS][:4000].ljust(len(hub.files[WEIGHTS]) - missing, b"\0")
    draft.write_bytes(holes)
    generate()
    assert ranges_asked(hub) == [None]
    assert cached(cache, WEIGHTS).read_bytes() == hub.files[WEIGHTS]
    assert draft.read_bytes() == holes


def test_a_flipped_bit_never_enters_the_cache(generate, hub, cache):
    hub.flips = 3
    assert f"its {WEIGHTS} is not cached and cannot be downloaded: it arrived damaged" in generate(status=1).stderr
    assert not cached(cache, WEIGHTS).exists()
    assert_sound(hub, cache)
    generate()
    assert cached(cache, WEIGHTS).read_bytes() == hub.files[WEIGHTS]
    assert_sound(hub, cache)


def test_a_small_file_is_checked_by_the_hash_that_git_gives_it(generate, hub, cache, model):
    assert Program(require_tool("git"))("hash-object", model / "config.json").stdout.strip() == hub.etag("config.json")
    hub.damaged["config.json"] = hub.files["config.json"].replace(b"128", b"129")
    assert "it arrived damaged" in generate(status=1).stderr
    assert list((cache / FOLDER / "blobs").iterdir()) == []


def test_a_file_that_nothing_can_be_checked_by_is_refused(generate, hub, cache):
    hub.etag = lambda file: "5f3a-1c2"
    assert "'5f3a-1c2', which is no SHA-256 or git hash" in generate(status=1).stderr
    assert not cache.exists()


@pytest.mark.parametrize("body", ["errno = ENOSYS; return -1;", "errno = EOPNOTSUPP; return -1;", "return 0;"])
def test_eight_ranks_with_no_working_flock_all_get_the_right_file(generate, hub, cache, model, tmp_path, body):
    source = f"#include <errno.h>\nint flock(int file, int operation) {{ {body} }}"
    Program(require_tool("cc"))("-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "flock.so", stdin=source)
    # All eight are in the middle of the file at once, and one of them is sent a wrong bit.
    hub.cuts, hub.stalls, hub.flips = [1] * 8, True, 1
    with ThreadPoolExecutor(8) as pool:
        runs = [pool.submit(generate, env={"LD_PRELOAD": tmp_path / "flock.so"}) for _ in range(8)]
        wait_until(lambda: not hub.cuts or any(run.done() for run in runs))
        hub.resumes.set()
    assert {run.result().stdout for run in runs} == {generate(model=model).stdout}
    assert not hub.cuts
    assert cached(cache, WEIGHTS).read_bytes() == hub.files[WEIGHTS]
    assert_sound(hub, cache)


def test_a_download_that_stalls_is_resumed(generate, hub, cache):
    hub.cuts, hub.stalls = [1], True
    generate(env={"HF_HUB_DOWNLOAD_TIMEOUT": 1})
    assert ranges_asked(hub) == [None, "bytes=1-"]
    assert cached(cache, WEIGHTS).read_bytes() == hub.files[WEIGHTS]


@pytest.mark.parametrize("form", ["seconds", "date", "ratelimit"])
def test_a_429_is_tried_again_no_sooner_than_it_says(generate, hub, form):
    date = int(time.time()) + 3
    headers = {
        "seconds": {"Retry-After": 1},
        "date": {"Retry-After": email.utils.formatdate(date, usegmt=True)},
        "ratelimit": {"RateLimit": '"resolvers";r=0;t=1'},
    }
    hub.refusals["hub", "HEAD", "config.json"] = [(429, headers[form])]
    generate()
    assert hub.visits[1].time >= (date if form == "date" else hub.visits[0].time + 1)


def test_a_wait_of_hours_is_an_error_at_once(generate, hub):
    hub.refusals["hub", "HEAD", "config.json"] = [(429, {"Retry-After": 7200})]
    assert "HTTP 429, and asks to come back in 7200 s" in generate(status=1).stderr


def test_every_request_outlasts_a_busy_hub_with_growing_waits(generate, hub, model):
    for file in hub.files:
        for method in ("HEAD", "GET"):
            hub.refusals["hub", method, file] = [(status, AT_ONCE) for status in (408, 429, 500, 502, 504)]
    hub.refusals["hub", "GET", WEIGHTS] = []
    hub.refusals["storage", "GET", WEIGHTS] = [(503, {})] * 2
    assert generate("--chat").stdout == generate("--chat", model=model).stdout
    first, second, third = (visit.time for visit in hub.visits if visit.server == "storage")
    assert second - first >= 0.5
    assert third - second >= 1


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize(
    "refusal", [(503, AT_ONCE), (403, {}), (404, {"X-Error-Code": "RevisionNotFound"})], ids=lambda each: each[0]
)
def test_only_no_such_file_means_that_a_model_has_no_end_tokens_or_template(tilewright, generate, hub, method, refusal):
    hub.files["generation_config.json"] = json.dumps({"eos_token_id": list(range(256))}).encode()
    hub.files["chat_template.jinja"] = b"new"
    for file in ("chat_template.jinja", "generation_config.json"):
        hub.refusals["hub", method, file] = [refusal] * 12
        served = tilewright("serve", REPOSITORY, "--port", 0, "--device", "cpu", status=1, timeout=120)
        for result in (served, generate("--chat", status=1)):
            assert f"its {file} is not cached and cannot be downloaded" in result.stderr
            assert f"HTTP {refusal[0]}" in result.stderr
        hub.refusals.clear()
    answer = json.loads(generate("--chat", "--json", "--logit-bias", "7=100").stdout)
    assert (bytes(answer["prompt_ids"]), answer["output_ids"], answer["finish_reason"]) == (b"new", [7], "stop")


@pytest.mark.parametrize(
    "variables",
    [
        {"HUGGINGFACE_HUB_CACHE": "~/old", "HUGGING_FACE_HUB_TOKEN": "old"},
        {
            "HUGGINGFACE_HUB_CACHE": "~/old",
            "HF_HUB_CACHE": "$HOME/new",
            "HUGGING_FACE_HUB_TOKEN": "old",
            "HF_TOKEN": "new",
        },
        {"HF_HOME": "${HOME}/$NOT_SET_AT_ALL", "HF_TOKEN_PATH": "~/token"},
        {"HF_HOME": "~", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"},
    ],
    ids="+".join,
)
def test_the_variables_mean_what_they_do_to_hugging_faces_own_client(generate, hub, tmp_path, variables):
    require_module("huggingface_hub")
    (tmp_path / "token").write_text("stored\n")
    env = variables | {"HOME": tmp_path}
    ask = "from huggingface_hub import constants, utils; print(constants.HF_HUB_CACHE, utils.get_token_to_send(None))"
    folder, token = Program(Path(sys.executable))("-c", ask, env=env).stdout.split()
    generate(env=env)
    assert cached(Path(folder), WEIGHTS).exists()
    sent = {visit.authorization for visit in hub.visits if visit.server == "hub"}
    assert sent == {None if token == "None" else f"Bearer {token}"}


def test_links_and_progress_can_be_turned_off(generate, hub, cache):
    assert "downloading" not in generate(env={"HF_HUB_DISABLE_SYMLINKS": 1, "HF_HUB_DISABLE_PROGRESS_BARS": 1}).stderr
    assert not cached(cache, WEIGHTS).is_symlink()
    assert cached(cache, WEIGHTS).read_bytes() == hub.files[WEIGHTS]


def test_processes_that_start_together_download_once(generate, hub):
    with ThreadPoolExecutor(4) as pool:
        outputs = set(pool.map(lambda _: generate().stdout, range(4)))
    assert len(outputs) == 1
    assert ranges_asked(hub) == [None]


def test_the_token_goes_to_the_hub_alone_and_is_never_shown(generate, hub):
    hub.token = SECRET
    assert "needs HF_TOKEN" in generate(status=1).stderr
    for wrong in (f"{SECRET}-2", f"{SECRET}\nX-Header: 1"):
        result = generate(env={"HF_TOKEN": wrong, "TILEWRIGHT_LOG": "debug"}, status=None)
        assert result.returncode != 0
        assert SECRET not in result.stderr
    hub.visits.clear()
    assert SECRET not in generate(env={"HF_TOKEN": SECRET, "TILEWRIGHT_LOG": "debug"}).stderr
    seen = {(visit.server, visit.authorization) for visit in hub.visits}
    assert seen == {("hub", f"Bearer {SECRET}"), ("storage", None)}


def test_the_token_of_a_login_is_used(generate, hub, cache):
    hub.token = SECRET
    cache.parent.mkdir()
    (cache.parent / "token").write_text(SECRET + "\n")
    assert generate().stdout


def test_a_proxy_carries_the_requests(tilewright, hub, dead_endpoint):
    env = {"HF_ENDPOINT": dead_endpoint, "http_proxy": hub.front.url}
    tilewright("explain", "--model", REPOSITORY, "--device", "cpu", env=env)
    assert hub.downloads() == {"config.json"}


def test_an_etag_that_is_no_file_name_is_refused(generate, hub, cache):
    hub.etag = lambda file: "../../outside"
    assert "no valid commit, ETag and size" in generate(status=1).stderr
    assert not cache.exists()


def test_a_cache_that_cannot_be_written_is_named(generate, tmp_path):
    (tmp_path / "file").touch()
    assert f"cannot write {tmp_path}/file/" in generate(env={"HF_HUB_CACHE": tmp_path / "file"}, status=1).stderr
