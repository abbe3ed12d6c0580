"""The problems of a model, on each rank, from config.json alone. The shapes here are worked out by hand."""

import json
import shlex

import pytest

from tests.engine.published import FP8, LLAMA4_COMMAND, MODELS, R1_COMMAND, V2_COMMAND
from tests.support.environment import SOURCE_FOLDER, require_module


class Listing:
    def __init__(self, lines):
        self.lines = lines
        self.problems = [
            (op, dict(key.split("=") for key in keys.split(","))) for op, keys in (line.split(":") for line in lines)
        ]

    def values(self, op, *keys, **having):
        """The distinct values of `keys` among an op's problems. A key at its default is None."""

        def read(text):
            return int(text) if text and text.isdigit() else text

        rows = [
            row for name, row in self.problems if name == op and all(read(row.get(k)) == v for k, v in having.items())
        ]
        return {tuple(read(row.get(key)) for key in keys) if len(keys) > 1 else read(row.get(keys[0])) for row in rows}


@pytest.fixture
def run(tilewright, tmp_path):
    def command(model, flags="", device="emu:gfx942", status=0):
        (tmp_path / "config.json").write_text(json.dumps(MODELS[model] if isinstance(model, str) else model))
        arguments = ["tune", "--list", "--device", device, "--model", tmp_path, *shlex.split(flags)]
        return tilewright(*arguments, status=status)

    return command


@pytest.fixture
def listing(run):
    return lambda *arguments, **options: Listing(run(*arguments, **options).stdout.splitlines())


@pytest.mark.parametrize("device", ["cpu", "emu:gfx942"])
def test_r1_on_eight_ranks(listing, device):
    found = listing("r1", "--tp 8", device)
    attention = {(1536 + 576, 7168), (16 * 192, 1536), (16 * 256, 512), (7168, 16 * 128)}
    mlps = {(2304, 7168), (7168, 2304), (256, 7168), (7168, 256)}
    assert found.values("gemm", "n", "k", dtype=None, block=None) == attention | mlps
    assert found.values("gemm", "n", "act", out_dtype="fp8") == {(2304, "silu"), (256, "silu")}
    assert found.values("grouped_gemm", "n", out_dtype="fp8") == {128}
    assert found.values("gemm", "n", "k", dtype="bf16") == {(256, 7168), (129280 // 8, 7168)}
    assert found.values("gemm", "m", n=2112) == {2**power for power in range(10)}
    assert "gemm:m=1,n=2112,k=7168" in found.lines
    assert found.values("decode", "heads", "kv_heads", "head_dim", "v_dim", "v_in_k") == {(16, 1, 576, 512, 1)}
    assert found.values("attention", "heads", "kv_heads", "head_dim") == {(16, 1, 576), (16, 16, 192)}
    assert found.values("attention", "out_dtype", "lse", head_dim=192) == {("fp8", None), ("fp32", 1)}
    assert found.values("grouped_gemm", "n", "k") == {(512, 128), (128, 512)}
    assert found.values("moe", "experts", "top_k", "hidden", "inter", "local_experts") == {(256, 8, 7168, 256, None)}


def test_the_list_says_how_many_layers_use_each_problem(tilewright, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(MODELS["r1"]))
    rows = tilewright.json("tune", "--list", "--model", tmp_path, "--tp", 8, "--ep", 8, "--device", "cpu")
    uses = {row["problem"]: row["uses"] for row in rows}
    assert (uses["gemm:m=8,n=2112,k=7168"], uses["gemm:m=8,n=2304,k=7168,out_dtype=fp8,act=silu"]) == (4, 1)
    assert {count for problem, count in uses.items() if problem.startswith("moe:")} == {3}


def test_attention_groups_keep_their_own_tokens_and_experts_see_them_all(listing):
    found = listing("r1", R1_COMMAND)
    local = {(2112, 7168), (128 * 192, 1536), (128 * 256, 512), (7168, 128 * 128), (18432, 7168), (7168, 18432)}
    gathered = {(256, 7168), (7168, 256)}
    assert found.values("gemm", "n", "k", m=16384) == local | gathered
    assert found.values("gemm", "n", "k", m=131072) == gathered
    assert found.values("decode", "heads") == {128}
    assert found.values("moe", "inter", "local_experts") == {(2048, 32)}
    assert max(found.values("moe", "tokens")) == 131072


def test_an_attention_group_of_several_ranks_splits_the_heads(listing):
    flags = "--tp 8 --dp 2 --enable-dp-attention --max-num-seqs 8 --max-num-batched-tokens 64 --context 4096"
    found = listing("llama", flags)
    assert found.values("gemm", "n", "k", m=64) == {(1792, 4096), (4096, 1792)}
    assert found.values("gemm", "n", "k", m=32) >= {((8 + 2 * 2) * 128, 4096), (4096, 8 * 128)}
    assert max(found.values("gemm", "m", n=128256 // 8)) == 8
    assert found.values("decode", "kv_lens") == {4096, "4096/4096", "4x4096"}


def test_deepseek_v2_takes_its_launch_command(listing):
    found = listing("v2", V2_COMMAND)
    assert found.values("gemm", "dtype") == {"bf16"}
    assert found.values("gemm", "n", "k") >= {(2112, 5120), (2 * 192, 5120), (5120, 2 * 192), (160, 5120)}
    assert found.values("decode", "heads", "head_dim") == {(16, 576)}
    assert found.values("moe", "inter", "router") == {(192, "given")}


def test_llama4_takes_its_launch_command(listing):
    found = listing("llama4", LLAMA4_COMMAND)
    assert found.values("gemm", "n", "k", m=10000) == {
        (3584, 5120),
        (5120, 2560),
        (16, 5120),
        (4096, 5120),
        (5120, 4096),
    }
    assert found.values("decode", "heads", "kv_heads", "chunk") == {(20, 4, 8192), (20, 4, None)}
    assert found.values("moe", "experts", "top_k", "inter") == {(16, 1, 4096)}


def test_too_few_kv_heads_are_repeated_and_a_cut_block_gets_smaller(listing):
    found = listing("qwen3 moe fp8", "--tp 8")
    assert found.values("decode", "heads", "kv_heads") == {(4, 1)}
    assert found.values("gemm", "n", "k", "block", dtype=None) == {(6 * 128, 2048, None), (2048, 4 * 128, None)}
    assert found.values("moe", "inter", "block") == {(96, 32)}
    assert listing("qwen3 moe fp8", "--tp 4").values("moe", "inter", "block") == {(192, 64)}
    assert listing("qwen3 moe fp8", "--tp 8 --ep 8").values("moe", "inter", "block") == {(768, None)}


def test_modules_that_a_checkpoint_leaves_in_16_bits_stay_so(listing):
    exempt = {"quantization_config": FP8["quantization_config"] | {"modules_to_not_convert": ["o_proj", "mlp.gate"]}}
    found = listing(MODELS["llama"] | exempt)
    assert found.values("gemm", "n", "k", dtype=None) == {(6144, 4096), (14336, 4096), (4096, 14336)}
    assert found.values("gemm", "n", "k", dtype="bf16") == {(4096, 4096), (128256, 4096)}


def test_a_module_in_16_bits_takes_along_those_that_share_its_gemm(listing):
    exempt = {"quantization_config": FP8["quantization_config"] | {"modules_to_not_convert": ["k_proj", "up_proj"]}}
    found = listing(MODELS["llama"] | exempt)
    assert found.values("gemm", "n", "out_dtype", dtype="bf16") == {(6144, None), (14336, "fp8"), (128256, "fp32")}


def test_flags_set_the_types_and_the_page(listing):
    found = listing("mixtral", "--quantization fp8 --kv-cache-dtype fp8_e4m3 --page-size 64 --dtype half")
    assert found.values("gemm", "n", "out_dtype", dtype=None) == {(6144, "fp16"), (4096, "fp16")}
    assert found.values("moe", "dtype", "out_dtype") == {(None, "fp16")}
    assert found.values("decode", "dtype", "kv_dtype", "page") == {("fp16", "fp8", 64)}


def test_a_window_applies_only_where_the_model_uses_it(listing):
    assert listing("mistral").values("decode", "window") == {4096}
    assert listing(MODELS["mistral"] | {"sliding_window": None}).values("decode", "window") == {None}
    assert listing("qwen2").values("decode", "window") == {None}


def test_every_spelling_gives_the_same_problems(run):
    spellings = [
        "--tp-size 2 --context 900 --sequences 3 --step-tokens 40 --page-size 8 --quantization fp8 --enable-ep-moe",
        "--tp 2 --context-length 900 --max-running-requests 3 --chunked-prefill-size 40 --page-size=8 -q FP8 --ep 2",
        "-tp 2 --max_model_len=900 --max-num-seqs 3 --max-num-batched-tokens 40 --block-size 8 -q fp8 "
        "--ep-size 2 --dp 4",
        "--tensor-parallel-size 2 --max-model-len 900 --sequences 3 --step-tokens 40 --block_size 8 -q fp8 "
        "--enable-expert-parallel --host 0.0.0.0 --port 1 --served-model-name -tp --max_seq_len_to_capture 9",
    ]
    results = [run("mixtral", flags) for flags in spellings]
    assert len({result.stdout for result in results}) == 1
    assert results[0].stdout != run("mixtral").stdout
    assert "change nothing" not in results[0].stderr
    assert "change nothing here: --host --port --served-model-name --max-seq-len-to-capture" in results[-1].stderr
    assert run("llama", "--chunked-prefill-size -1").stdout == run("llama", "--no-enable-chunked-prefill").stdout


@pytest.mark.parametrize(
    ("model", "flags", "cause", "nearest"),
    [
        ("llama", "--tp 6", "32 attention heads cannot be split evenly among 6 ranks", "--tp-size 4"),
        ("llama", "--tp 7", "32 attention heads", "--tp-size 8"),
        ("qwen2", "--tp 7", "4 KV heads", "--tp-size 4"),
        ("small llama", "--tp 4", "9 attention heads", "--tp-size 3"),
        ("llama", "--tp 2 --enable-ep-moe", "has no experts", "--tp-size 2"),
        ("mixtral", "--tp 16 --enable-ep-moe", "8 experts", "--tp-size 16"),
        ("r1", "--tp 8 --ep-size 4", "--ep-size (4) must equal --tp-size (8)", "--tp-size 8 --ep-size 8"),
        ("r1", "--tp 8 --dp 3 --enable-dp-attention", "must divide", "--tp-size 8 --dp-size 2 --enable-dp-attention"),
        (
            "small llama",
            "--tp 3 --dp 2 --enable-dp-attention",
            "must divide",
            "--tp-size 3 --dp-size 3 --enable-dp-attention",
        ),
        ("r1", "--dp 8 --enable-dp-attention", "must divide", "--tp-size 8 --dp-size 8 --enable-dp-attention"),
        ("r1", "--tp 8 --moe-dense-tp-size 2", "must be 1", "--tp-size 8 --moe-dense-tp-size 1"),
        (
            "llama",
            "--no-enable-chunked-prefill --context 90 --step-tokens 8",
            "whole prompt",
            "--max-num-batched-tokens 90",
        ),
    ],
)
def test_invalid_flags_are_refused_with_the_nearest_valid_ones(run, model, flags, cause, nearest):
    result = run(model, flags, status=2)
    assert result.stdout == ""
    assert cause in result.stderr
    assert result.stderr.endswith(f" {nearest}\n")
    assert run(model, nearest).stdout != ""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tp 0", "--tp-size is '0'"),
        ("--tp 2 -tp 2", "--tp-size is given more than once"),
        ("--quantization gguf", "--quantization is 'gguf'; expected one of int4, fp8, awq"),
        ("--kv-cache-dtype fp8_e5m2", "expected one of fp8, fp8_e4m3"),
        ("--gpu-memory-utilization 95", "from 0 to 1"),
    ],
)
def test_a_bad_value_is_named(run, flags, cause):
    assert cause in run("llama", flags, status=2).stderr


@pytest.mark.parametrize(
    ("changes", "cause", "status"),
    [
        ({"n_group": 7}, "n_group is 7; it must divide n_routed_experts", 2),
        ({"num_experts_per_tok": 300}, "num_experts_per_tok is 300", 2),
        ({"kv_lora_rank": None}, "kv_lora_rank is missing", 2),
        ({"scoring_func": "softmax"}, "scoring_func is 'softmax'", 1),
        ({"quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 128]}}, "square blocks", 1),
    ],
)
def test_a_wrong_setting_is_named(run, changes, cause, status):
    assert cause in run(MODELS["r1"] | changes, status=status).stderr


@pytest.mark.parametrize("flags", ["--tp 3", "--ep-size 2", "--dp 2 --enable-dp-attention", "--tp 2 --enable-ep-moe"])
def test_generate_refuses_such_flags_before_it_starts_a_rank(tilewright, model, flags):
    arguments = ["generate", "--model-path", model, "--prompt-ids", "1", *flags.split()]
    errors = tilewright(*arguments, status=2, env={"TILEWRIGHT_MPIEXEC": "/no/such/launcher"}).stderr
    assert "the nearest valid flags are --tp-size" in errors


def test_speed_refuses_more_than_one_device(tilewright, model):
    assert "speed runs on one device" in tilewright("speed", "--model", model, "--tp", "2", status=1).stderr


def test_a_shard_that_cuts_every_fp8_block_is_upcast(listing):
    assert listing("qwen3 moe fp8", "--tp 16").values("moe", "inter", "dtype") == {(48, "bf16")}


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if "quantization_config" not in model])
def test_the_gemms_on_cpu_are_the_matrices_of_transformers(listing, name):
    torch, transformers = require_module("torch"), require_module("transformers")
    settings = transformers.AutoConfig.for_model(**MODELS[name].get("text_config", MODELS[name]))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(settings)
    shapes = [tuple(weight.shape) for weight in model.parameters()]
    found = listing(name, device="cpu")
    assert found.values("gemm", "n", "k") == {shape for shape in shapes if len(shape) == 2}
    experts = found.values("moe", "experts", "hidden", "inter")
    assert {count * hidden * inter * parts for count, hidden, inter in experts for parts in (1, 2)} == {
        shape[0] * shape[1] * shape[2] for shape in shapes if len(shape) == 3
    }


def test_published_configs_are_read(tilewright):
    folder = SOURCE_FOLDER.parent / "shared/data/model_configs"
    if not folder.is_dir():
        pytest.skip(f"the published configs are not in {folder}")
    models = list(folder.iterdir())
    assert models
    for model in models:
        assert "decode:" in tilewright("tune", "--list", "--model", model, "--tp", 8, "--device", "cpu").stdout


def test_an_unknown_architecture_is_named_with_the_commands_that_tune_for_it(run):
    lines = run({"architectures": ["MambaForCausalLM"], "model_type": "mamba"}, status=1).stderr.splitlines()
    assert "'MambaForCausalLM'; the supported architectures are " in lines[0]
    assert "LlamaForCausalLM" in lines[0]
    assert [line.strip() for line in lines[2:]] == [
        "TILEWRIGHT_RECORD_MISSES=misses.txt your-engine ...",
        "tilewright tune --file misses.txt",
    ]
