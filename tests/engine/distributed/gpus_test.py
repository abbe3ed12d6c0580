"""Real MPI processes over the mocks for the drivers and for NCCL and RCCL, which run no kernel."""

import collections

import pytest

from tests.engine.folders import edit_config
from tests.support.environment import BUILD_FOLDER
from tests.support.ranks import mpiexec


@pytest.fixture
def rehearse(built_program, model, tmp_path):
    edit_config(model, num_attention_heads=4, head_dim=16, vocab_size=259)
    journals = tmp_path / "journals"
    journals.mkdir()

    def run(platform, cards, ranks, groups=1, **variables):
        """Gives each rank's device, sharers and replays; the standard error; and by communicator, each rank's calls."""
        machine = {"LD_LIBRARY_PATH": BUILD_FOLDER / "tests/mocks", "TW_MOCK_NCCL_JOURNALS": journals}
        machine |= {"TILEWRIGHT_NCCL": None, "TILEWRIGHT_RCCL": None} | variables
        program = built_program("ranks_on_mock").path
        result = mpiexec(ranks, program, model, platform, cards, ranks, groups, **machine)
        rows = [line.split()[1:] for line in sorted(result.stdout.splitlines())]
        calls = collections.defaultdict(list)
        for journal in sorted(journals.iterdir()):
            calls[journal.stem].append([line.split("\t") for line in journal.read_text().splitlines()])
        return [(device, int(sharers), int(replays)) for device, sharers, replays in rows], result.stderr, calls

    return run


def assert_calls_match(ranks):
    def terms(rank, call, peer):
        return [text for name, other, text in ranks[rank] if (name, int(other)) == (call, peer)]

    collectives = [[text for name, _, text in calls if name not in ("ncclSend", "ncclRecv")] for calls in ranks]
    assert all(each == collectives[0] for each in collectives)
    assert any(text.endswith("in a graph") for text in collectives[0])
    for rank in range(len(ranks)):
        for peer in range(len(ranks)):
            assert terms(rank, "ncclSend", peer) == terms(peer, "ncclRecv", rank)


@pytest.mark.parametrize(
    ("platform", "ranks", "groups", "sizes"), [("cuda", 2, 1, [2]), ("hip", 4, 2, [2, 2, 4]), ("cuda", 4, 4, [4])]
)
def test_each_rank_takes_a_card_and_all_make_matching_calls(rehearse, platform, ranks, groups, sizes):
    rows, errors, communicators = rehearse(platform, 4, ranks, groups)
    replays = rows[0][2]
    assert replays > 0
    assert (rows, errors) == ([(f"{platform}:{rank}", 1, replays) for rank in range(ranks)], "")
    assert sorted(map(len, communicators.values())) == sizes
    for calls in communicators.values():
        assert_calls_match(calls)


def test_ranks_that_share_cards_pass_tensors_through_the_host(rehearse):
    rows, errors, communicators = rehearse("cuda", 3, 4)
    assert rows == [("cuda:0", 2, 0), ("cuda:1", 1, 0), ("cuda:2", 1, 0), ("cuda:0", 2, 0)]
    assert errors.count("through the host, slowly: some ranks share a GPU") == 1
    assert not communicators


def test_slices_of_one_card_have_their_own_memory_but_no_nccl(rehearse):
    rows, errors, communicators = rehearse("cuda", 2, 2, TW_MOCK_SLICES=1)
    assert rows == [("cuda:0", 1, 0), ("cuda:1", 1, 0)]
    assert "through the host, slowly" in errors
    assert not communicators


@pytest.mark.parametrize(("users", "seen"), [(None, "1"), ("0", "0")])
def test_hip_starts_with_the_setting_that_rccl_needs(tilewright, model, tmp_path, users, seen):
    machine = {"LD_LIBRARY_PATH": BUILD_FOLDER / "tests/mocks", "TW_MOCK_HSA_JOURNAL": tmp_path / "journal"}
    # With no compiler, the ranks end once they have opened their cards.
    machine |= {"HSA_NO_SCRATCH_RECLAIM": users, "TILEWRIGHT_HIPRTC": tmp_path, "TILEWRIGHT_CACHE_DIR": tmp_path}
    tilewright("generate", "--model", model, "--prompt-ids", 1, "--tp", 2, "--device", "hip", env=machine, status=1)
    tilewright("collectives", "--device", "hip", env=machine, status=None)
    assert set((tmp_path / "journal").read_text().split()) == {seen}


def test_ranks_without_nccl_use_the_host_too(rehearse):
    rows, errors, _ = rehearse("cuda", 2, 2, TILEWRIGHT_NCCL="/no/such/libnccl.so")
    assert rows == [("cuda:0", 1, 0), ("cuda:1", 1, 0)]
    assert "through the host, slowly" in errors
    assert "/no/such/libnccl.so" in errors


@pytest.mark.parametrize("rank", [0, 1])
def test_a_failed_step_is_told_before_its_rank_waits_for_the_device(built_program, model, rank):
    program = built_program("ranks_on_mock").path
    told_by_the_watchdog = 3
    machine = {"LD_LIBRARY_PATH": BUILD_FOLDER / "tests/mocks", "TILEWRIGHT_NCCL": "/no/such/libnccl.so"}
    errors = mpiexec(2, program, model, "cuda", 2, 2, 1, rank, status=told_by_the_watchdog, **machine).stderr
    assert "cuLaunchKernel" in errors
    assert ("rank 1: " in errors) == (rank == 1)
