"""Tensors on a GPU, over the mock drivers, which record kernels and run none."""

import shutil

import pytest

from tests.support.environment import BUILD_FOLDER, DEV_FOLDER, require, require_module

require_module("tilewright")
require_module("torch")

# Where PyTorch's wheels have each compiler, what the dev folder has for it, and a file that must get loaded from there.
COMPILERS = {
    "cuda": ("nvidia/cuda_nvrtc/lib", "nvrtc12/nvidia/cuda_nvrtc/lib", "libnvrtc-builtins"),
    "hip": ("torch/lib", "hip/lib", "libhiprtc"),
}


@pytest.mark.parametrize("platform", COMPILERS)
def test_pytorchs_compiler_builds_kernels_that_run_on_the_callers_stream_and_memory(platform, run_python, tmp_path):
    in_wheel, in_dev_folder, library = COMPILERS[platform]
    require((DEV_FOLDER / in_dev_folder).exists(), f"the compiler for {platform}")
    site, notes = tmp_path / "site", tmp_path / "cache/notes"
    (site / in_wheel).parent.mkdir(parents=True)
    (site / in_wheel).symlink_to(DEV_FOLDER / in_dev_folder)
    variables = {
        "TILEWRIGHT_CACHE_DIR": str(notes.parent),
        "LD_LIBRARY_PATH": str(BUILD_FOLDER / "tests/mocks"),
        **dict.fromkeys(["TILEWRIGHT_NVRTC", "TILEWRIGHT_HIPRTC", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH"], ""),
    }

    def run_step(step):
        arguments = [platform, str(site), step]
        return run_python(f"import sys; sys.argv[1:] = {arguments}; import tests.python.on_mock", **variables)

    assert f"{(DEV_FOLDER / in_dev_folder).resolve()}/{library}" in run_step("compile")
    # No kernel ran, so every self-check failed. The next step repeats them, with a decode that the host computes.
    shutil.rmtree(notes)
    assert run_step("launch") == "launched\n"
