"""What `tune --model` says that the model gains. Entries get made-up times, which are added up here by hand."""

import json
import os
import re

import pytest

from tests.cli.report_page import Page
from tests.engine.folders import edit_config

LIMITS = ("--device", "cpu", "--context", 32, "--sequences", 2, "--step-tokens", 16)
LAYERS = 2


def keys_of(problem):
    op, settings = problem.split(":")
    return {"op": op} | dict(setting.split("=") for setting in settings.split(","))


def size_of(keys):
    if keys["op"] in ("gemm", "moe"):
        return int(keys.get("m") or keys["tokens"])
    if keys["op"] == "grouped_gemm":
        return int(keys["rows"].split("x")[-1])
    runs = [run.split("x") for run in keys.get("q_lens", keys.get("kv_lens")).split("/")]
    counts = [int(run[0]) if len(run) == 2 else 1 for run in runs]
    return sum(counts) if keys["op"] == "decode" else sum(n * int(run[-1]) for n, run in zip(counts, runs, strict=True))


@pytest.fixture(scope="module")
def revisions(tilewright, tmp_path_factory):
    """Of the kernels on `cpu`, as `tune` stores them, so that it takes made-up entries for its own."""
    folder = tmp_path_factory.mktemp("revisions")
    problems = [
        "gemm:m=1,n=8,k=8,dtype=bf16",
        "grouped_gemm:rows=1,n=8,k=8,dtype=bf16",
        "moe:tokens=1,experts=2,top_k=1,hidden=16,inter=16,dtype=bf16",
        "attention:heads=1,kv_heads=1,head_dim=16,q_lens=1,kv_lens=1",
        "decode:heads=1,kv_heads=1,head_dim=16,kv_lens=1",
    ]
    tilewright("tune", *problems, "--device", "cpu", env={"TILEWRIGHT_CONFIG_DIR": folder})
    entries = {path.stem: json.loads(path.read_text())["entries"][0] for path in folder.glob("*/*.json")}
    return {op: {"kernel": entry["kernel"], "revision": entry["revision"]} for op, entry in entries.items()}


@pytest.fixture
def report(tilewright, config_folder, cpu_key, revisions, tmp_path):
    """Gives each of the model's buckets the (default, tuned) times of `times(keys, size)`, and tunes."""

    def run(model, times, *flags):
        files = {}
        for problem in tilewright("tune", "--list", "--model", model, *LIMITS, *flags).stdout.split():
            keys = keys_of(problem)
            default_us, time_us = times(keys, size_of(keys))
            entry = {"problem": problem, "params": {}, "default_us": default_us, "time_us": time_us}
            files.setdefault(keys["op"], []).append(entry | revisions[keys["op"]])
        (config_folder / cpu_key).mkdir()
        for op, entries in files.items():
            (config_folder / cpu_key / f"{op}.json").write_text(json.dumps({"format": 1, "entries": entries}))
        result = tilewright("tune", "--model", model, *LIMITS, *flags, "--report", tmp_path / "report.html")
        assert "Tuned 0 of" in result.stderr
        return Page(tmp_path / "report.html"), result.stderr

    return run


def step_row(page, name, cells=5):
    texts = page.texts("td")
    return texts[texts.index(name) + 1 :][:cells]


def llama_times(keys, size):
    if keys["op"] == "gemm":
        return (100 * size, 50 * size) if keys["n"] == "304" else (2 * size, size)
    return (7 * size, 7 * size) if keys["op"] == "attention" else (30 * size, 10 * size)


def test_each_step_adds_up_the_launches_that_it_has_at_their_sizes(report, model_folder):
    page, notes = report(model_folder, llama_times)
    # A layer has q, k, v, o, the gated GEMM and down, and one kind of attention. A prompt has one row of logits.
    launches = str(7 * LAYERS + 1)
    assert (LAYERS * (6 * 2 + 30) + 100, LAYERS * (6 + 10) + 50) == (184, 82)
    assert step_row(page, "Decode of 1 sequence") == [launches, "184 us", "82.0 us", "102 us", "2.24x"]
    assert step_row(page, "Decode of 2 sequences") == [launches, "368 us", "164 us", "204 us", "2.24x"]
    assert (16 * LAYERS * (6 * 2 + 7) + 100, 16 * LAYERS * (6 + 7) + 50) == (708, 466)
    assert step_row(page, "Prefill of 16 tokens") == [launches, "708 us", "466 us", "242 us", "1.52x"]
    assert "from 184 us to 82.0 us (2.24x) in decode of 1 sequence" in notes
    assert "(1.52x) in prefill of 16 tokens" in notes
    assert re.search(r"leave out the ops that have nothing to tune \(.*rmsnorm, rope", " ".join(page.texts("p")))


def test_a_step_with_an_untimed_problem_gets_no_figure(report, model_folder):
    page, notes = report(model_folder, lambda keys, _: (0, 0) if keys["op"] == "decode" else (2, 1))
    assert step_row(page, "Decode of 1 sequence", 2)[1] == "1 of its 6 problems not timed yet"
    assert step_row(page, "Prefill of 16 tokens")[-1] == "2.00x"
    assert "decode of" not in notes


def test_charts_are_titled_with_the_models_weights(report, model_folder):
    edit_config(model_folder, tie_word_embeddings=True)
    page, _ = report(model_folder, llama_times)
    titles = dict(zip(page.texts("b"), page.texts("small"), strict=False))
    assert set(titles) == {
        "Prefill attention",
        "Decode attention",
        "GEMM: o_proj, q_proj",
        "GEMM: k_proj, v_proj",
        "GEMM: gate_proj+up_proj",
        "GEMM: down_proj",
        "GEMM: lm_head",
    }
    assert titles["GEMM: down_proj"] == "N 64, K 160, bf16, 8-byte aligned"
    assert titles["Decode attention"] == "4 heads, 2 for KV, head size 16, context 32, bf16"


def test_mlas_decode_leaves_out_the_gemm_that_only_prefill_has(report, model_folder):
    mla = {"q_lora_rank": None, "kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32}
    experts = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "n_shared_experts": 1}
    routing = {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1, "num_key_value_heads": 4}
    family = {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3"}
    edit_config(model_folder, **family, **mla, **experts, **routing)
    page, notes = report(model_folder, lambda keys, _: (900, 900) if keys.get("n") == "256" else (2, 1))
    # q, kv_a, two grouped GEMMs, decode and o; a dense MLP; a router, a shared expert and the experts; the head.
    launches = LAYERS * 6 + 2 + (1 + 2 + 1) + 1
    assert step_row(page, "Decode of 1 sequence")[:3] == [str(launches), f"{2 * launches}.0 us", f"{launches}.0 us"]
    assert "GEMM: kv_b_proj" in page.texts("b")
    assert "Prefill is not added up" in " ".join(page.texts("p"))
    assert "prefill of" not in notes


def test_dp_attention_gets_its_reason_and_no_figure(report, model_folder):
    page, notes = report(model_folder, llama_times, "--tp", 2, "--dp", 2, "--enable-dp-attention")
    assert "No step is added up" in " ".join(page.texts("p"))
    assert "--enable-dp-attention" in page.texts("code")[0]
    assert "tuned kernels" not in notes


def test_the_models_name_stays_text(report, model_folder):
    folder = model_folder / os.fsdecode(b"<img src=x onerror='a'>&amp;\"{}\x1b\n\xe9 \xc3\xa9<") / "title><script>"
    folder.mkdir(parents=True)
    (model_folder / "config.json").rename(folder / "config.json")
    page, _ = report(folder, llama_times)
    shown = f"Tuning report for {model_folder}/<img src=x onerror='a'>&amp;\"{{}}\\x1b\\x0a\\xe9 é</title><script>"
    assert page.texts("h1") == [shown]
    assert page.texts("title") == [f"{shown} - Tilewright"]
    assert not {tag for tag, _, _ in page.elements} & {"img", "script"}
