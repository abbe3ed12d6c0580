"""tuned_configs/ in the source tree, and the copy of it that is built in."""

import shutil
from pathlib import Path

import pytest

from tests.support.environment import SOURCE_FOLDER

SHIPPED = SOURCE_FOLDER / "tuned_configs"
SAMPLE = Path(__file__).parent / "format_1"
CARD = "sm_80-108cu-80gb"


def files_in(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    assert files
    return files


def faults_in(tilewright, folder):
    """Names each file from which lookup would get nothing, or an invalid entry."""
    rows = tilewright.json("configs", "list", folder)
    serving = {row["file"] for row in rows if row["status"] == "ok"}
    invalid = {row["file"] for row in rows if row["status"] == "invalid"}
    return [path for path in files_in(folder) if str(path) not in serving - invalid]


def test_every_shipped_file_is_valid_and_within_lookups_reach(tilewright):
    assert faults_in(tilewright, SHIPPED) == [], "`tilewright configs validate tuned_configs` gives the causes"


def test_every_shipped_file_is_built_in(tilewright):
    built_in = {row["file"] for row in tilewright.json("configs", "list")}
    assert built_in == {f"{path.relative_to(SOURCE_FOLDER)} (built in)" for path in files_in(SHIPPED)}


@pytest.mark.parametrize(
    "place",
    [
        "NVIDIA_A100/gemm.json",
        "sm_80/gemm.json",
        "sm_80-108cu-79gb/gemm.json",
        "sm_90-132cu-80gb/gemm.json",
        "SM_80-108CU-80GB/gemm.json",
        "sm_75-40cu-16gb/gemm.json",
        f"{CARD}/matmul.json",
        f"{CARD}/moe.json",
        f"{CARD}/gemm.json.txt",
        f"{CARD}/.gemm.json",
        f"new/{CARD}/gemm.json",
        f"far/too/deep/{CARD}/gemm.json",
        "gemm.json",
    ],
)
def test_a_planted_file_that_lookup_cannot_use_is_found(tilewright, tmp_path, place):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(SAMPLE / CARD / "gemm.json", tmp_path / place)
    assert faults_in(tilewright, tmp_path) == [tmp_path / place]
