"""Quantisers leave Llama 4's experts fused or make modules of them, and only the tensors tell which."""

from functools import partial

import pytest

from tests.engine.families import rewrite, tensors_of
from tests.engine.oracle import CROWDED, MIXED, Oracle
from tests.engine.quantised import fp8, nvfp4, write_quantised, write_source
from tests.engine.schemes import compressed, floats, fp8_group, modelopt


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("bf16"), "llama4")


def test_modules_with_a_scale_for_each_tensor_match(engine_logits, source, tmp_path):
    scheme = compressed(fp8_group(floats("tensor")))
    stored, exact = write_quantised(source, tmp_path / "forms", scheme, partial(fp8, by="tensor"))
    Oracle(exact, MIXED).assert_matched_by(engine_logits(stored, MIXED, "cpu", CROWDED))


@pytest.mark.parametrize("split", [{}, pytest.param({"ranks": {"count": 2}}, marks=pytest.mark.long)])
def test_modelopts_fused_nvfp4_matches(engine_logits, source, tmp_path, split):
    stored, exact = tensors_of(source), tensors_of(source)
    for name in [name for name in exact if exact[name].ndim == 3]:
        experts = len(exact[name])
        tensors, weights = nvfp4(exact[name].float().mT.flatten(0, 1), "modelopt")
        for leaf, value in (tensors | {"exact": weights}).items():
            turned = value.unflatten(0, (experts, -1)).mT.contiguous() if value.ndim == 2 else value
            (exact if leaf == "exact" else stored)[name if leaf in ("weight", "exact") else f"{name}_{leaf}"] = turned
    folder = rewrite(source, tmp_path / "stored", stored, quantization_config=modelopt("NVFP4"))
    logits = engine_logits(folder, MIXED, "cpu", CROWDED, **split)
    Oracle(rewrite(source, tmp_path / "exact", exact), MIXED).assert_matched_by(logits)
