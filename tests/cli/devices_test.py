import pytest

from tests.support.compilers import NVRTC_12
from tests.support.environment import BUILD_FOLDER, DEV_FOLDER, require

# Two cards of each vendor, behind a CUDA 12.2 driver; see tests/backends/gpu/mock.cpp.
MOCKS = {"LD_LIBRARY_PATH": BUILD_FOLDER / "tests/mocks"}
PROBLEM = "gemm:m=1,n=64,k=128,dtype=bf16"


def devices(tilewright, **environment):
    return {row["device"]: row for row in tilewright.json("devices", env=environment)}


def test_lists_the_cpu_and_an_emulator_for_each_target(tilewright):
    rows = devices(tilewright)
    assert rows["cpu"]["key"].startswith(rows["cpu"]["arch"] + "-")
    assert rows["emu:gfx942"]["key"] == "gfx942-304cu-192gb"
    assert all(bool(row["key"]) != bool(row["unusable"]) for row in rows.values())


def test_lists_each_card_of_each_vendor_first(tilewright):
    keys = [(name, row["key"]) for name, row in devices(tilewright, **MOCKS).items()]
    assert keys[:4] == [
        ("cuda:0", "sm_90a-132cu-80gb"),
        ("cuda:1", "sm_87-132cu-80gb"),
        ("hip:0", "gfx942-304cu-192gb"),
        ("hip:1", "gfx90a-104cu-64gb"),
    ]


def test_says_why_a_driver_is_unusable_and_goes_on(tilewright):
    rows = devices(tilewright, **MOCKS, TW_MOCK_FAILS="cuInit")
    assert "cuInit failed with INVALID_VALUE" in rows["cuda"]["unusable"]
    assert rows["hip:0"]["unusable"] is None


def test_the_real_hip_runtime_gives_a_card_or_says_that_there_is_none(tilewright):
    require((DEV_FOLDER / "hip/lib/libamdhip64.so").exists(), "the HIP runtime")
    rows = devices(tilewright, LD_LIBRARY_PATH=DEV_FOLDER / "hip/lib")
    assert "hip:0" in rows or rows["hip"]["unusable"] == "the driver finds no hip device"


def test_pairs_a_card_with_an_nvrtc_that_suits_its_driver(tilewright):
    new = [each["path"] for each in tilewright.json("devices", "--compilers") if "NVRTC 13" in each["compiler"]]
    require(NVRTC_12.exists() and new, "NVRTC 12 and 13")
    assert devices(tilewright, **MOCKS, TILEWRIGHT_NVRTC=NVRTC_12)["cuda:0"]["compiler"] == "NVRTC 12.2"
    card = devices(tilewright, **MOCKS, TILEWRIGHT_NVRTC=new[0])["cuda:0"]
    assert card["compiler"] is None
    assert "is newer than the driver, which supports CUDA 12.2" in card["why_no_compiler"]


def test_says_why_a_compiler_is_unusable(tilewright, tmp_path):
    library = tmp_path / "libhiprtc.so"
    library.write_text("not a library")
    environment = {"TILEWRIGHT_HIPRTC": library, "TILEWRIGHT_NVRTC": tmp_path}
    rows = {row["platform"]: row for row in tilewright.json("devices", "--compilers", env=environment)}
    assert f"cannot load {library}" in rows["hip"]["unusable"]
    assert "TILEWRIGHT_NVRTC" in rows["cuda"]["unusable"]
    assert f"unusable: cannot load {library}" in tilewright("devices", env=environment).stdout


def test_a_card_that_is_not_there_is_named(tilewright):
    result = tilewright("check", PROBLEM, "--device", "hip:2", env=MOCKS, status=1)
    assert "cannot open hip:2: the last device is hip:1" in result.stderr


@pytest.mark.parametrize(("broken", "device"), [("", "cuda:0"), ("cuInit", "hip:0")])
def test_the_default_device_is_the_first_gpu_that_works(tilewright, tmp_path, broken, device):
    # With no compiler and no cache, the refusal names the device that was opened.
    absent = dict.fromkeys(["TILEWRIGHT_NVRTC", "TILEWRIGHT_HIPRTC", "TILEWRIGHT_CACHE_DIR"], tmp_path)
    environment = {**MOCKS, **absent, "TW_MOCK_FAILS": broken, "TILEWRIGHT_DEVICE": None}
    errors = tilewright("check", PROBLEM, env=environment, status=1).stderr
    assert f"no kernel can run on {device}" in errors
    assert ("cannot open cuda:0" in errors) == bool(broken)
