import shutil
from pathlib import Path

import pytest

from tests.support.compilers import NVRTC_12, require_compiler
from tests.support.environment import require

PROBLEM = "gemm:m=1,n=64,k=128,dtype=bf16"
NO_COMPILER = {"TILEWRIGHT_NVRTC": "/no/such/libnvrtc.so"}


@pytest.fixture
def nvrtc(tilewright):
    require_compiler(tilewright, "sm_80")


@pytest.mark.parametrize(("target", "suffix"), [("sm_80", ".cubin"), ("gfx942-228cu-128gb", ".hsaco")])
def test_writes_a_file_and_reports_its_resources(tilewright, tmp_path, target, suffix):
    require_compiler(tilewright, target.split("-")[0])
    out = tmp_path / "new folder"
    binaries = tilewright.json("compile", PROBLEM, "--target", target, "--out", out)
    assert {Path(binary["file"]) for binary in binaries} == set(out.iterdir()) - {out / "binaries"}
    first = binaries[0]
    assert (first["problem"], first["tier"], first["spill_bytes"]) == (PROBLEM, "matrix", 0)
    assert first["warnings"] == []
    assert min(first["registers"], first["shared_bytes"], first["seconds"]) > 0
    assert Path(first["file"]).suffix == suffix
    assert Path(first["file"]).read_bytes().startswith(b"\x7fELF")


def test_reports_a_binary_once_however_many_buckets_share_it(tilewright, nvrtc, tmp_path):
    problem = PROBLEM.replace("m=1", "m=8")
    files = [binary["file"] for binary in tilewright.json("compile", problem, "--target", "sm_80", "--out", tmp_path)]
    assert 0 < len(files) == len(set(files)) < 4


def test_the_table_names_entry_tier_and_problem(tilewright, nvrtc):
    titles, row = tilewright("compile", PROBLEM, "--target", "sm_80", "--tier", "portable").stdout.splitlines()[:2]
    assert titles.split()[:3] == ["entry", "tier", "registers"]
    assert [*row.split()[:2], row.split()[-1]] == ["gemm_portable", "portable", PROBLEM]


def test_a_cache_made_elsewhere_serves_a_machine_with_no_compiler(tilewright, nvrtc, tmp_path):
    command = ("compile", PROBLEM, "--target", "sm_80")
    cold = tilewright.json(*command, env={"TILEWRIGHT_CACHE_DIR": tmp_path / "here"})
    shutil.move(tmp_path / "here", tmp_path / "there")
    warm = tilewright.json(*command, env={"TILEWRIGHT_CACHE_DIR": tmp_path / "there", **NO_COMPILER})
    assert [binary["cached"] for binary in (cold[0], warm[0])] == [False, True]
    assert warm[0]["compiler"] == cold[0]["compiler"]

    error = tilewright(*command, env={"TILEWRIGHT_CACHE_DIR": tmp_path / "here", **NO_COMPILER}, status=1).stderr
    assert "TILEWRIGHT_NVRTC" in error
    assert PROBLEM in error


def test_a_warm_cache_loads_no_compiler(tilewright, nvrtc, tmp_path):
    environment = {"TILEWRIGHT_CACHE_DIR": tmp_path, "LD_DEBUG": "files"}
    cold, warm = (tilewright("compile", PROBLEM, "--target", "sm_80", env=environment).stderr for _ in range(2))
    assert "libnvrtc" in cold
    assert "libnvrtc" not in warm


def test_a_compiler_that_lacks_the_target_gives_way_to_the_next(tilewright, tmp_path):
    require(NVRTC_12.exists(), "NVRTC 12")
    newest = require_compiler(tilewright, "sm_120")
    search_path = f"{NVRTC_12.parent}:{Path(newest['path']).parent}"
    environment = {"TILEWRIGHT_CACHE_DIR": tmp_path, "TILEWRIGHT_NVRTC": None, "LD_LIBRARY_PATH": search_path}
    for target, compiler in [("sm_80", "NVRTC 12.2"), ("sm_120", newest["compiler"])]:
        assert tilewright.json("compile", PROBLEM, "--target", target, env=environment)[0]["compiler"] == compiler


def test_a_target_that_hiprtc_does_not_know_is_an_error_not_a_crash(tilewright):
    require_compiler(tilewright, "gfx942")
    assert "doesn't know gfx999" in tilewright("compile", PROBLEM, "--target", "gfx999", status=1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ([], 2, "--target"),
        (["--target", "volta"], 2, "known ones are sm_75"),
        (["--target", "sm_80-many-80gb"], 2, "is not a device key"),
        (["--target", "sm_75", "--tier", "matrix"], 1, "has no matrix-tier kernel for sm_75"),
        (["--target", "sm_80", "--config", "gemm_matrix:stages=99"], 2, "stages is 99"),
    ],
)
def test_a_refusal_names_its_cause(tilewright, flags, status, cause):
    result = tilewright("compile", PROBLEM, *flags, status=status)
    assert cause in result.stderr
    assert result.stdout == ""


def test_an_unwritable_folder_is_named(tilewright, nvrtc, tmp_path):
    (tmp_path / "file").touch()
    result = tilewright("compile", PROBLEM, "--target", "sm_80", "--out", tmp_path / "file", status=1)
    assert f"cannot write {tmp_path / 'file'}" in result.stderr
