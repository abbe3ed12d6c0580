"""The flags of vLLM's and SGLang's launch commands: each works, is accepted with a notice, or is refused by name."""

import collections
import json
import re
import shlex

import pytest

from tests.engine.folders import edit_config, write_model
from tests.support.environment import SOURCE_FOLDER

RECIPE_FLAGS = SOURCE_FOLDER.parent / "shared/data/recipe_flags.tsv"
COMMANDS = {
    "dry-run": "serve --dry-run --card H100",
    "tune": "tune --list --device cpu",
    "generate": "generate --prompt a --max-tokens 1 --device cpu",
}
# What follows a flag, where it isn't a 1.
VALUES = {
    **dict.fromkeys(
        shlex.split("""
            --enable-auto-tool-choice --trust-remote-code --enable-expert-parallel --async-scheduling
            --enforce-eager --enable-prefix-caching --no-enable-prefix-caching --enable-chunked-prefill
            --language-model-only --disable-log-requests --disable-cascade-attn --enable-flashinfer-autotune
        """),
        "",
    ),
    "--reasoning-parser": "qwen3",
    "--tool-call-parser": "hermes",
    "--kv-cache-dtype": "fp8",
    "--quantization": "fp8",
    "--dtype": "bfloat16",
    "--load-format": "safetensors",
    "--generation-config": "vllm",
    "--chat-template": "{{messages}}",
    "--hf-overrides": "{}",
    "--host": "127.0.0.1",
    "--distributed-executor-backend": "mp",
    "--mamba-ssm-cache-dtype": "float32",
    "--chat-template-content-format": "string",
    "--tokenizer-mode": "mistral",
    "--config-format": "mistral",
    "--pipeline-parallel-size": "2",
    "--runner": "pooling",
}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def run(tilewright, model):
    return lambda flags, command="dry-run", **options: tilewright(
        *COMMANDS[command].split(), "--model", model, *shlex.split(flags), **options
    )


@pytest.fixture
def plan(run):
    return lambda flags: json.loads(run(f"{flags} --json").stdout.splitlines()[0])


def accepted_in(result):
    notices = re.findall(r"^These flags change nothing here: (.*)", result.stderr, re.MULTILINE)
    assert len(notices) <= 1
    return "".join(notices).split()


@pytest.mark.skipif(not RECIPE_FLAGS.exists(), reason="needs the counts of published flags in ../shared/data")
def test_every_published_flag_gets_one_of_three_answers(run, model):
    edit_config(model, model_type="mixtral", architectures=["MixtralForCausalLM"], num_local_experts=2)
    flags, uses = collections.Counter(), collections.Counter()
    refused = []
    for count, flag in (line.split("\t") for line in RECIPE_FLAGS.read_text().splitlines()[1:]):
        result = run(f"{flag} {VALUES.get(flag, 1)}", status=None)
        if result.returncode == 0:
            assert accepted_in(result) in ([], [flag])
            answer = "accepted" if accepted_in(result) else "works"
        else:
            assert result.returncode == 2
            assert re.fullmatch(rf"tilewright: error: {flag}( is '\w+')?: \w.{{15,}}\n", result.stderr)
            answer = "refused"
            refused.append(flag)
        flags[answer] += 1
        uses[answer] += int(count)
    print(f"flags: {dict(flags)}, uses: {dict(uses)}, refused: {refused}")
    assert uses["refused"] < 0.03 * uses.total()


@pytest.mark.parametrize("command", COMMANDS)
def test_harmless_flags_get_one_notice_and_change_no_result(run, command):
    pasted = """--trust_remote_code --speculative-config '{"method": "mtp"}' -cc.pass_config.fuse_norm=true -O3
        --cuda-graph-bs 1 2 4 --pp-size=1 --no-enable-flashinfer-autotune --load-format fastsafetensors
        --limit-mm-per-prompt.video 0 --limit-mm-per-prompt.image 0 --no-enable-lora --mamba-ssm-dtype FLOAT32"""
    result = run(pasted, command)
    assert result.stdout == run("", command).stdout != ""
    assert sorted(accepted_in(result)) == sorted(
        shlex.split("""
            --trust-remote-code --speculative-config --compilation-config -O3 --cuda-graph-bs --pp-size
            --load-format --no-enable-flashinfer-autotune --limit-mm-per-prompt --no-enable-lora --mamba-ssm-dtype
        """)
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_all_refusals_come_in_one_message(run, command):
    reasons = {
        "-pp 2": "-pp is '2': there is no pipeline parallelism",
        "--tokenizer_mode mistral": "--tokenizer-mode is 'mistral': prompts are built from",
        "--lora-modules a=b c=d": "--lora-modules: LoRA is not supported",
        "--mamba-ssm-cache-dtype=float16": "--mamba-ssm-cache-dtype is 'float16': recurrent states are",
        "--kv-cache-dtype fp8_e5m2": "--kv-cache-dtype is 'fp8_e5m2'; expected one of",
        "--load-format gguf": "--load-format is 'gguf'; expected one of",
        "--warp-speed 9": "--warp-speed is not a known flag",
        "--async-scheduling=false": "--async-scheduling takes no value",
        "--dtype.kind half": "--dtype takes no JSON",
    }
    result = run("--trust-remote-code " + " ".join(reasons), command, status=2)
    head, *lines = result.stderr.splitlines()
    assert (head, result.stdout) == (f"tilewright: error: {len(reasons)} flags are refused:", "")
    for line, reason in zip(lines, reasons.values(), strict=True):
        assert line.strip().startswith(reason)


def test_a_guard_that_the_server_lacks_is_refused_and_its_secret_is_not_shown(run):
    guards = shlex.split("""
            --ssl-keyfile --ssl-certfile --ssl-ca-certs --ssl-cert-reqs --ssl-keyfile-password --admin-api-key --uds
            --allowed-methods --allowed-headers --allowed-local-media-path --allowed-media-domains --middleware
            --hf-token
        """)
    errors = run(" ".join(f"{flag} made-up-secret" for flag in guards), status=2).stderr
    assert re.findall(r"^  (\S+): ", errors, re.MULTILINE) == guards
    assert "made-up-secret" not in errors


@pytest.mark.parametrize("flag", ["--swap-space", "--served-model-name"])
def test_a_flag_with_no_value_does_not_swallow_the_key(run, flag):
    assert f"{flag} needs a value" in run(f"{flag} --api-key=made-up", status=2).stderr


def test_a_template_with_no_chat_to_render_is_in_the_notice(run):
    result = run("--chat-template '{{ 1 }}' --default-chat-template-kwargs {} --port 1", "generate")
    assert accepted_in(result) == ["--port", "--chat-template", "--default-chat-template-kwargs"]


def test_a_list_of_names_ends_at_a_problem_line(tilewright):
    listed = tilewright("tune", "--list", "--device", "cpu", "--served-model-name", "a", "b", "gemm:m=1,n=8,k=32")
    assert (listed.stdout, accepted_in(listed)) == ("gemm:m=1,n=8,k=32\n", ["--served-model-name"])


def test_the_model_may_be_positional(tilewright, run, model):
    assert tilewright(*COMMANDS["generate"].split(), model).stdout == run("", "generate").stdout
    assert tilewright(*COMMANDS["dry-run"].split(), "--served-model-name", "a", model).stdout == run("").stdout
    assert "name one model" in tilewright(*COMMANDS["generate"].split(), status=2).stderr


def test_dotted_keys_make_one_object(run):
    whole = {"max_position_embeddings": 2000, "rope_scaling": {"rope_type": "linear", "factor": 2.5}}
    whole["architectures"] = ["LlamaForCausalLM"]
    dotted = """--hf_overrides.max_position_embeddings 2k --hf-overrides.rope_scaling.rope_type=linear
        --hf-overrides.rope_scaling.factor 2.5 --hf-overrides.architectures+ LlamaForCausalLM"""
    assert (
        run(dotted, "tune").stdout
        == run(f"--hf-overrides '{json.dumps(whole)}'", "tune").stdout
        != run("", "tune").stdout
    )
    assert "factor is 'x'" in run(f"{dotted} --hf-overrides.rope_scaling.factor x", "tune", status=2).stderr


@pytest.mark.parametrize(
    ("flags", "tokens"),
    [
        ("--max-model-len 32K", 32768),
        ("--max-model-len 32k", 32000),
        ("--max_model_len=25.6k", 25600),
        ("--max-model-len 1M", 2**20),
        ("--context-length 1M", 10**6),
        ("--context-length 32Ki", 32768),
        ("--max-model-len auto", 2**21),
        ("--max-model-len -1", 2**21),
        ("--max-model-len auto --max-total-tokens 64K", 65536),
        ("--no-enable-chunked-prefill --max-num-batched-tokens 1K", 1024),
    ],
)
def test_lengths_are_read_as_each_peer_reads_them(plan, model, flags, tokens):
    edit_config(model, max_position_embeddings=2**21)
    assert plan(flags)["context"] == tokens


@pytest.mark.parametrize("length", ["1.5K", "K", "0k", "-2", "-1k", "1e3k", "32KB", "9999999M", "''"])
def test_a_bad_length_is_refused(run, length):
    assert "such as 32768, 32K or 32.768k, or auto" in run(f"--max-model-len {length}", status=2).stderr


def test_auto_is_about_the_longest_context_that_fits(run, plan, model):
    edit_config(model, max_position_embeddings=2**21, num_hidden_layers=64)
    context = plan("--device-memory 2 --context auto")["context"]
    assert plan(f"--device-memory 2 --context {context}")["fits"]
    assert "would fit" in run(f"--device-memory 2 --context {int(1.04 * context)}", status=1).stderr


@pytest.mark.parametrize(
    ("flags", "key", "gigabytes"),
    [
        ("--card H200", "sm_90a-132cu-144gb", 144),
        ("--card h100", "sm_90a-132cu-80gb", 80),
        ("--card H100-PCIe", "sm_90a-114cu-80gb", 80),
        ("--card mi300x --device-memory 100", "gfx942-304cu-192gb", 100),
        ("--card sm_100", "sm_100-148cu-180gb", 180),
        ("--card sm_89-58cu-24gb", "sm_89-58cu-24gb", 24),
    ],
)
def test_a_dry_run_plans_for_the_named_card(tilewright, model, flags, key, gigabytes):
    (row,) = tilewright.json("serve", model, "--dry-run", *flags.split())
    assert (row["device_key"], row["budget_bytes"]) == (key, round(0.9 * gigabytes * 1e9))


def test_a_guessed_card_is_told_and_a_bad_name_lists_the_others(tilewright, model):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
    assert "Assuming the H200" in tilewright("serve", model, "--dry-run", "--device-memory", 141, env=hidden).stderr
    for flags, words in {
        "--dry-run --card RTX": "H100 PCIe, H200, H20, ",
        "--dry-run --card H200 --device cpu": "--card",
        "--port 0 --card H200": "--card applies only with --dry-run",
    }.items():
        assert words in tilewright("serve", model, *flags.split(), status=2).stderr
