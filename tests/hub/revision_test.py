"""--revision, against a mock of the hub."""

import json

import pytest

from tests.engine.folders import model_files, write_model
from tests.hub.mock_hub import COMMIT, FOLDER, REPOSITORY
from tests.support.environment import require_module

OLD_COMMIT = "f" * 40


@pytest.fixture
def old_main(cache):
    """The same model, with another chat template."""
    (cache / FOLDER / "snapshots").mkdir(parents=True)
    folder = write_model(cache / FOLDER / "snapshots" / OLD_COMMIT)
    (folder / "chat_template.jinja").write_text("{{ 'old' }}")
    (cache / FOLDER / "refs").mkdir()
    (cache / FOLDER / "refs/main").write_text(OLD_COMMIT)


def prompt_of(result):
    return bytes(json.loads(result.stdout)["prompt_ids"])


@pytest.mark.usefixtures("old_main")
@pytest.mark.parametrize("revision", ["v2.0", "refs/pr/7", COMMIT])
def test_a_revision_is_fetched_and_cached_as_the_hubs_own_client_does(generate, hub, cache, revision):
    hub.revisions = [revision.replace("/", "%2F"), COMMIT]
    offline = {"env": {"HF_HUB_OFFLINE": 1}}
    for options in ({}, offline):
        assert prompt_of(generate("--chat", "--json", "--revision", revision, **options)) == b"<user>hi<bot>"
    assert prompt_of(generate("--chat", "--json", **offline)) == b"old"
    assert prompt_of(generate("--chat", "--json", "--tokenizer-revision", revision, **offline)) == b"<user>hi<bot>"
    found = require_module("huggingface_hub").try_to_load_from_cache(REPOSITORY, "config.json", cache, revision)
    assert found == str(cache / FOLDER / "snapshots" / COMMIT / "config.json")


def test_every_command_and_rank_takes_it(tilewright, generate, serve, hub):
    hub.revisions = ["v2", COMMIT]
    flags = ["--revision", "v2", "--device", "cpu"]
    assert "gemm:" in tilewright("tune", "--list", "--model", REPOSITORY, *flags).stdout
    assert tilewright.json("serve", REPOSITORY, "--dry-run", *flags)[0]["fits"]
    assert generate("--revision", "v2", "--tp", 2).stdout
    with serve(REPOSITORY, *flags) as server:
        server.wait_for_log("To tune the rest: .* --revision v2")


def test_a_revision_that_the_hub_lacks_or_replaces_is_refused(generate, hub):
    assert "at the revision v3" in generate("--revision", "v3", status=2).stderr
    assert "is not the name of a branch" in generate("--revision", "../v2", status=2).stderr
    hub.revisions.append(OLD_COMMIT)
    assert f"from commit {COMMIT}, and not {OLD_COMMIT}" in generate("--revision", OLD_COMMIT, status=1).stderr
    assert hub.downloads() == set()


def test_shards_of_another_commit_are_refused_too(generate, hub, cache):
    hub.files = model_files(shards=3)
    hub.revisions.append(OLD_COMMIT)
    (cache / FOLDER / "snapshots").mkdir(parents=True)
    for shard in write_model(cache / FOLDER / "snapshots" / OLD_COMMIT, shards=3).glob("*.safetensors"):
        shard.unlink()
    assert f"from commit {COMMIT}, and not {OLD_COMMIT}" in generate("--revision", OLD_COMMIT, status=1).stderr
    assert hub.downloads() == set()


def test_the_tuning_report_names_it(tilewright, hub, tmp_path):
    hub.revisions = ["v2", COMMIT]
    flags = ["--revision", "v2", "--device", "cpu", "--context", 1, "--sequences", 1, "--budget", 0]
    tilewright("tune", "--model", REPOSITORY, *flags, "--report", tmp_path / "report.html")
    assert f"Tuning report for {REPOSITORY} at v2<" in (tmp_path / "report.html").read_text()
