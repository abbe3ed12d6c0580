"""The drop-ins and the plug-ins against the named releases of vLLM and SGLang. The first run downloads them."""

import ast
import functools
import inspect
import json
import re
import sys
from pathlib import Path

import pytest

from tests.plugins import releases
from tests.support.environment import BUILD_FOLDER, SOURCE_FOLDER, require_module
from tests.support.program import Program

torch = require_module("torch")
compat = require_module("tilewright.compat")
tomllib = require_module("tomllib")

from tilewright.plugins import _sglang, _vllm  # noqa: E402

pytestmark = pytest.mark.long

ENGINES = {engine.package: engine for engine in (_vllm.ENGINE, _sglang.ENGINE)}
ROUTES = [route for engine in ENGINES.values() for route in engine.routes]
DEEP_GEMM = "vllm.third_party.deep_gemm._C"
# vLLM's wrappers of DeepGEMM take any arguments, and pass them on to these.
FORWARDED = {
    "m_grouped_fp8_gemm_nt_contiguous": "m_grouped_fp8_fp4_gemm_nt_contiguous",
    "fp8_m_grouped_gemm_nt_masked": "m_grouped_fp8_fp4_gemm_nt_masked",
}
PEERS = [
    *[
        (
            route.drop_in,
            *((DEEP_GEMM, FORWARDED[route.name]) if route.name in FORWARDED else (route.module, route.name)),
        )
        for route in ROUTES
    ],
    *[
        (getattr(compat.deep_gemm, name), DEEP_GEMM, name)
        for name in (
            *(f"{kind}_gemm_{layout}" for kind in ("fp8_fp4", "bf16") for layout in ("nt", "nn", "tn", "tt")),
            *("fp8_fp4_mqa_logits", "fp8_fp4_paged_mqa_logits", "get_mqa_logits_metadata"),
            "set_mk_alignment_for_contiguous_layout",
        )
    ],
    *[
        (getattr(compat.deep_gemm, name), "vllm.third_party.deep_gemm.utils.math", name)
        for name in ("align", "ceil_div", "per_token_cast_to_fp8", "per_block_cast_to_fp8")
    ],
    (compat.fused_experts, "vllm.model_executor.layers.fused_moe.fused_moe", "fused_experts"),
    (compat.decode_attention_fwd, "sglang.kernels.ops.attention.decode_attention", "decode_attention_fwd"),
    (compat.per_token_group_quant_fp8, _vllm._FP8_UTILS, "per_token_group_quant_fp8"),
]
# Defaults that are the peers' own objects, and what stands for them in a drop-in.
MOCKS = {"KVQuantMode.NONE": "0", "MoEActivation.SILU": "'silu'", "fp8_dtype": "None"}
# The sites whose kernels are all Triton's, so that the engine can run them too, in the interpreter.
# SGLang's FP8 decode is too coarse to compare: it rounds the queries and the softmax weights to FP8.
INTERPRETED = {"vllm": ["attention", "mla", "quantize"], "sglang": ["decode", "extend", "tree"]}
LEFT = {
    "vllm": "leaving unified_attention to the engine: chunk_lookback=1 is not supported",
    "sglang": "leaving extend_attention_fwd to the engine: xai_temperature_len is not supported",
}
# These have results in bf16, or activations in FP8.
LIMITS = {"fp8_experts_layer": 2e-2, "experts_layer": 8e-3, "fused_experts": 8e-3, "deep_gemm": 8e-3}
LIMITS |= {"int4_experts_layer": 8e-3, "configs": 2e-2, "fp8_output": 3e-2}
USUAL_LIMIT = 2e-3


@pytest.fixture(scope="module")
def installed():
    return releases.install({name: engine.release for name, engine in ENGINES.items()})


@functools.cache
def definitions(path):
    tree = ast.parse(path.read_text())
    found = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for owner in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        found |= {f"{owner.name}.{node.name}": node for node in owner.body if isinstance(node, ast.FunctionDef)}
    return found


def definition(installed, module, name):
    return definitions(installed / f"{module.replace('.', '/')}.py")[name]


def their_parameters(function):
    """For each one, its name, whether it is keyword-only, and its default as a drop-in would spell it."""
    arguments = function.args
    assert not any((arguments.posonlyargs, arguments.vararg, arguments.kwarg))
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    for parameter, default in zip(arguments.args + arguments.kwonlyargs, defaults, strict=True):
        spelled = None if default is None else ast.unparse(default)
        yield parameter.arg, parameter in arguments.kwonlyargs, MOCKS.get(spelled, spelled)


@pytest.mark.parametrize(("drop_in", "module", "name"), PEERS, ids=[f"{module}.{name}" for _, module, name in PEERS])
def test_a_drop_in_has_its_peers_parameters_and_defaults(installed, drop_in, module, name):
    ours = [
        (each.name, each.kind is each.KEYWORD_ONLY, None if each.default is each.empty else repr(each.default))
        for each in inspect.signature(drop_in).parameters.values()
    ]
    assert ours == list(their_parameters(definition(installed, module, name)))


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_a_replaced_name_is_defined_in_the_release_and_used_there(installed, route):
    assert definition(installed, route.module, route.name)
    name = route.name.partition(".")[0].encode()
    files = (installed / route.module.partition(".")[0]).rglob("*.py")
    assert any(path.read_bytes().count(name) > path.read_bytes().count(b"def " + name) for path in files)


def run_sites(installed, folder, package, route, *sites):
    """With the entry points of pyproject.toml installed."""
    groups = tomllib.loads((SOURCE_FOLDER / "pyproject.toml").read_text())["project"]["entry-points"]
    metadata = folder / "tilewright-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tilewright\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(
        "".join(f"[{group}]\n{name} = {value}\n" for group in groups for name, value in groups[group].items())
    )
    variables = {
        "PYTHONPATH": ":".join(map(str, (installed, folder, BUILD_FOLDER / "python"))),
        "TILEWRIGHT_ROUTE": route,
        "TILEWRIGHT_DEVICE": "cpu",
        "TRITON_INTERPRET": 1,
        # With no GPU, vLLM keeps Triton only if this is empty.
        "CUDA_VISIBLE_DEVICES": "",
        # The engines must report nothing, fetch nothing, and leave nothing in the user's home.
        **{"VLLM_NO_USAGE_STATS": 1, "DO_NOT_TRACK": 1, "HF_HUB_OFFLINE": 1, "HOME": folder, "XDG_CACHE_HOME": None},
        **{"VLLM_PLUGINS": None, "SGLANG_PLUGINS": None},
    }
    results = folder / "results.json"
    script = ("-m", "tests.plugins.call_sites", f"tests.plugins.{package}_sites", results)
    printed = Program(Path(sys.executable))(*script, *sites, env=variables, cwd=SOURCE_FOLDER)
    outcome = json.loads(results.read_text())
    outcome["log"] = re.findall("Tilewright: (.*)", printed.stderr)
    assert outcome["sites"]
    for name, site in outcome["sites"].items():
        assert "failure" not in site, f"{name}: {site['failure']}"
        assert site["error"] < LIMITS.get(name, USUAL_LIMIT), name
    return outcome


@pytest.mark.parametrize("package", ENGINES)
def test_the_engines_loader_routes_its_call_sites(installed, tmp_path, package):
    outcome = run_sites(installed, tmp_path, package, "all,moe_4bit")
    assert outcome["imported_early"] == []
    assert [name for name, site in outcome["sites"].items() if site["triton_launches"]] == ["refused_attention"]
    assert outcome["log"][0].startswith("routing attention, gemm, moe, moe_4bit, quantize")
    replaced = [f"replaced {route}" for route in ENGINES[package].routes]
    assert sorted(outcome["log"][1:]) == sorted([*replaced, LEFT[package]])


@pytest.mark.parametrize("package", ENGINES)
def test_without_opting_in_the_engines_own_kernels_run_and_match_the_same_references(installed, tmp_path, package):
    outcome = run_sites(installed, tmp_path, package, None, *INTERPRETED[package])
    assert [name for name, site in outcome["sites"].items() if site["triton_launches"]] == INTERPRETED[package]
    assert outcome["log"] == []
