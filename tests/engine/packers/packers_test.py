"""Checkpoints that the makers' own code writes, against transformers. The first run downloads that code."""

import functools
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.engine.families import PROJECTION, tensors_of
from tests.engine.fp8_oracle import QuantisedInputs, assert_as_near_as_the_oracle, by_token
from tests.engine.oracle import CROWDED, MIXED, Oracle
from tests.support.environment import DEV_FOLDER, SOURCE_FOLDER, require
from tests.support.program import Program

pytestmark = pytest.mark.long

DENSE, MOE = "qwen2", "qwen3 moe with a dense block"
ATTENTION = re.compile(r"self_attn\.._proj\.weight")
# With the weights whose inputs are FP8, if there are any. FP8 has the same precision under any scale that fits.
CASES = {
    f"autoawq:128:{MOE}": None,
    f"gptqmodel:gptq:{MOE}": None,
    f"gptqmodel:gptq asymmetric:{DENSE}": None,
    f"gptqmodel:gptq_v2 asymmetric:{DENSE}": None,
    "compressed_tensors:W4A16:deepseek v3": None,
    f"compressed_tensors:W4A16_ASYM:{MOE}": None,
    f"compressed_tensors:MXFP4A16:{MOE}": None,
    f"compressed_tensors:NVFP4+FP8_BLOCK:{MOE}": ATTENTION,
    f"compressed_tensors:FP8:{DENSE}": PROJECTION,
    "compressed_tensors:FP8_DYNAMIC:llama4": PROJECTION,
    f"modelopt:NVFP4_DEFAULT:{MOE}": None,
    f"modelopt:FP8_DEFAULT:{MOE}": PROJECTION,
    "modelopt:FP8_DEFAULT:llama4": PROJECTION,
    f"modelopt:FP8_PER_CHANNEL_PER_TOKEN:{DENSE}": PROJECTION,
}


def install_packers(python):
    folder, requirements = DEV_FOLDER / "packers", Path(__file__).with_name("requirements.txt")
    stamp = folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != requirements.read_text():
        shutil.rmtree(folder, ignore_errors=True)
        # AutoAWQ and GPTQModel have only sources, and an isolated build would fetch another PyTorch.
        options = ["--quiet", "--no-deps", "--no-compile", "--no-build-isolation", "--target", folder]
        result = python("-m", "pip", "install", *options, "--requirement", requirements, status=None)
        require(result.returncode == 0, f"the makers' packers from PyPI ({result.stderr.strip()[-300:]})")
        stamp.write_text(requirements.read_text())
    return folder


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """In a process of their own, since the packers patch transformers."""
    python, folder = Program(Path(sys.executable)), tmp_path_factory.mktemp("packers")
    # They must fetch nothing, and leave nothing in the user's home.
    variables = {"PYTHONPATH": install_packers(python), "HF_HUB_OFFLINE": 1, "HOME": folder, "XDG_CACHE_HOME": None}
    python("-m", "tests.engine.packers.write", folder, *CASES, env=variables, cwd=SOURCE_FOLDER)
    return folder


@pytest.mark.parametrize("case", CASES)
def test_matches_on_one_rank_and_two(engine_logits, written, case):
    stored, exact = written / case / "forms" / "stored", written / case / "forms" / "exact"
    before, after = tensors_of(written / case / "source"), tensors_of(exact)
    changes = [(after[name].float() - value).norm() / value.norm() for name, value in before.items()]
    assert 0.01 < max(changes) < 0.15, "the dequantised weights are not the model's, rounded"
    for split in ({}, {"ranks": {"count": 2}}):
        logits = engine_logits(stored, MIXED, "cpu", CROWDED, **split)
        if CASES[case]:
            rounding = functools.partial(QuantisedInputs, rounding=by_token, weights=CASES[case])
            assert_as_near_as_the_oracle(logits, exact, MIXED, rounding)
        else:
            Oracle(exact, MIXED).assert_matched_by(logits)
