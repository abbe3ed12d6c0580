"""Shards, which download several at once."""

import re
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engine.folders import model_files
from tests.hub.mock_hub import FOLDER, REPOSITORY, assert_sound
from tests.server.wire import wait_until

AT_ONCE = 8
HELD = 20


def use_shards(hub, count):
    hub.files = model_files(shards=count)
    return sorted(name for name in hub.files if name.endswith(".safetensors"))


def draft_sizes(cache):
    return [draft.stat().st_size for draft in (cache / FOLDER / "blobs").glob("?" * 64 + ".*.incomplete")]


def asked(hub):
    return sorted((visit.file, visit.range or "all") for visit in hub.visits if visit.server == "storage")


def test_eight_download_at_once_and_the_rest_wait(generate, hub, cache, model):
    shards = use_shards(hub, 12)
    hub.cuts, hub.stalls = [HELD] * 12, True
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(generate)
        wait_until(lambda: run.done() or draft_sizes(cache).count(HELD) >= AT_ONCE)
        under_way = len(asked(hub))
        hub.resumes.set()
    assert under_way == AT_ONCE
    assert run.result().stdout == generate(model=model).stdout
    assert asked(hub) == [(shard, "all") for shard in shards]
    assert_sound(hub, cache)


def test_each_resumes_after_an_interruption(tilewright, generate, hub, cache, model):
    shards = use_shards(hub, 3)
    hub.cuts, hub.stalls = [HELD] * 3, True
    command = [tilewright.path, "generate", "--model", REPOSITORY, "--prompt", "a", "--device", "cpu"]
    with subprocess.Popen(command) as run:
        wait_until(lambda: run.poll() is not None or draft_sizes(cache) == [HELD] * 3)
        run.terminate()
    hub.visits.clear()
    assert generate().stdout == generate(model=model).stdout
    assert asked(hub) == [(shard, f"bytes={HELD}-") for shard in shards]
    assert_sound(hub, cache)


def test_one_that_is_refused_is_named_and_stops_those_that_stall_or_wait(generate, hub, cache):
    stalled, waiting, refused = use_shards(hub, 3)
    hub.cuts, hub.stalls = [HELD], True
    hub.refusals["storage", "GET", waiting] = [(429, {"Retry-After": 500})]
    # Its first answer gives the others time to get that far.
    hub.refusals["storage", "GET", refused] = [(503, {"Retry-After": 1}), (403, {})]
    message = generate(env={"HF_HUB_DOWNLOAD_TIMEOUT": 500}, status=1, timeout=120).stderr
    assert re.findall(r"its (\S+) is not cached and cannot be downloaded: .* HTTP (\d+)", message) == [(refused, "403")]
    hub.visits.clear()
    generate()
    assert asked(hub) == [(stalled, f"bytes={HELD}-"), (waiting, "all"), (refused, "all")]
    assert_sound(hub, cache)


def test_one_that_the_hub_lacks_costs_no_download(generate, hub):
    last = use_shards(hub, 12)[-1]
    del hub.files[last]
    assert f"{REPOSITORY} has no {last}" in generate(status=2).stderr
    assert asked(hub) == []


def test_only_those_that_the_cache_lacks_are_asked_for(generate, hub, cache):
    lost = use_shards(hub, 3)[1]
    expected = generate().stdout
    (cache / FOLDER / "blobs" / hub.etag(lost)).unlink()
    hub.visits.clear()
    offline = generate(env={"HF_HUB_OFFLINE": 1}, status=1).stderr
    assert f"its {lost} is not cached and cannot be downloaded: HF_HUB_OFFLINE is set" in offline
    assert hub.visits == []
    result = generate()
    assert result.stdout == expected
    assert f"downloading {lost}: 100%" in result.stderr
    assert {visit.file for visit in hub.visits} == {lost}


def test_one_with_a_flipped_bit_is_downloaded_again(generate, hub, cache):
    use_shards(hub, 3)
    hub.flips = 1
    generate()
    assert len(asked(hub)) == 4
    assert_sound(hub, cache)


def test_processes_that_start_together_download_each_once(generate, hub, cache):
    shards = use_shards(hub, 12)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: generate(), range(4)))
    assert len({result.stdout for result in results}) == 1
    assert asked(hub) == [(shard, "all") for shard in shards]
    assert_sound(hub, cache)


def padded(shard, spaces):
    (length,) = struct.unpack_from("<Q", shard)
    return struct.pack("<Q", length + spaces) + shard[8 : 8 + length] + b" " * spaces + shard[8 + length :]


@pytest.mark.parametrize("cuts", [[], [1_000_000, 2_000_000]])
def test_one_meter_counts_the_bytes_of_all(generate, hub, cuts):
    for shard in use_shards(hub, 3):
        hub.files[shard] = padded(hub.files[shard], 4_000_000)
    hub.cuts = list(cuts)
    lines = [line for line in generate().stderr.splitlines() if line.startswith("downloading") and ".json" not in line]
    found = [re.fullmatch(r"downloading 3 files \((\d) done\): (\d+)% of 12 MB", line) for line in lines]
    assert all(found), lines
    readings = [(int(each[1]), int(each[2])) for each in found]
    assert readings == sorted(set(readings))
    assert {percent for _, percent in readings} == set(range(0, 101, 10))
    assert [reading for reading in readings if reading[0] == 3 or reading[1] == 100] == [(3, 100)]
