"""The hopper tier under the emulator's sanitizer: each form of its kernels, its counts, and when it is chosen.

Each check starts with the config's self-check, in which two clusters serve all of the tiles.
"""

import json

import pytest

from tests.support.planted_bugs import editing_compiler

DEVICE = "emu:sm_90a"
KEY = "sm_90a-132cu-80gb"
MLA = "kv_heads=1,head_dim=576,v_dim=512,v_in_k=1"


def gemm(tile_m, tile_n, **others):
    """Complete, since the defaults that would fill it in belong to another tile."""
    params = {"swap": 0, "stages": 3, "out_slots": 0, "cluster_m": 1, "cluster_n": 1, "blocks_per_unit": 0} | others
    return {"tile_m": tile_m, "tile_n": tile_n} | params


def check(tilewright, problem, params, **options):
    config = problem.partition(":")[0] + "_hopper:" + ",".join(f"{name}={value}" for name, value in params.items())
    return tilewright("check", problem, "--device", DEVICE, "--config", config, "--json", **options)


FORMS = {
    "fp8_cluster_shares_a": ("gemm:m=300,n=280,k=400", gemm(256, 128, cluster_n=2)),
    "fp8_cluster_shares_b": ("gemm:m=200,n=300,k=272,scales=column", gemm(128, 144, cluster_m=2, stages=5)),
    "stored_by_tma": ("gemm:m=300,n=280,k=144", gemm(256, 128, stages=2, out_slots=2)),
    "stored_in_narrow_boxes": ("gemm:m=260,n=200,k=72,dtype=fp16", gemm(256, 48, stages=2, out_slots=1)),
    "unaligned_rows_of_out": ("gemm:m=70,n=99,k=144", gemm(64, 96, stages=2, out_slots=1)),
    "masked_rows_stored_by_tma": (
        "grouped_gemm:rows=100/0/16,max_rows=128,n=104,k=144,layout=masked",
        gemm(128, 96, stages=2, out_slots=1),
    ),
    "fp8_small_blocks": ("gemm:m=70,n=100,k=176,block=32,out_dtype=fp32", gemm(64, 48, stages=2)),
    "fp8_swapped_and_split": ("gemm:m=20,n=300,k=1040,block=64", gemm(32, 256, swap=1, blocks_per_unit=1, stages=2)),
    "bf16_widest": ("gemm:m=140,n=530,k=200,dtype=bf16", gemm(128, 256, cluster_m=2)),
    "fp16_split": ("gemm:m=70,n=67,k=776,dtype=fp16", gemm(64, 64, blocks_per_unit=1, stages=2)),
    "gathered_rows": ("grouped_gemm:rows=150/0/3,n=200,k=256", gemm(64, 96, cluster_m=2)),
    "masked_cluster": ("grouped_gemm:rows=20/0/3,n=200,k=256,layout=masked", gemm(16, 64, swap=1, cluster_n=2)),
    "moe": ("moe:tokens=40,experts=4,top_k=2,hidden=256,inter=144", gemm(64, 80, cluster_m=2)),
    "prefill_ping_pong": (
        "attention:heads=5,kv_heads=1,head_dim=128,q_lens=60/1,kv_lens=400/130",
        {"tile_rows": 128, "tile_keys": 128, "stages": 2, "overlap": 2},
    ),
    "prefill_gathered": (
        "attention:heads=7,kv_heads=1,head_dim=80,window=150,q_lens=30/3,kv_lens=300/3",
        {"tile_rows": 128, "tile_keys": 96, "stages": 3, "overlap": 1, "tma": 0, "persistent": 0},
    ),
    "values_in_keys_overlapped": (
        "decode:heads=8,kv_heads=1,head_dim=192,v_dim=128,v_in_k=1,page=8,kv_lens=333/1",
        {"tile_rows": 64, "tile_keys": 32, "stages": 2, "overlap": 1},
    ),
    "wide_values_of_their_own": (
        "decode:heads=3,kv_heads=1,head_dim=64,v_dim=328,sinks=1,lse=1,kv_lens=300/0/33",
        {"tile_rows": 64, "tile_keys": 64, "stages": 2, "overlap": 0},
    ),
    "mla": (f"decode:heads=70,{MLA},page=64,kv_lens=200", {"tile_keys": 32, "stages": 4, "prefetch": 1}),
}


@pytest.mark.parametrize(("problem", "params"), FORMS.values(), ids=FORMS)
def test_each_form_passes_with_ragged_edges_and_no_bank_conflicts(tilewright, problem, params):
    result = json.loads(check(tilewright, problem, params).stdout)
    assert (result["ok"], result["tier"]) == (True, "hopper")
    assert result["bank_conflict_ratio"] <= 1.1


@pytest.mark.parametrize(
    "problem",
    [
        "gemm:m=1,n=2112,k=7168",
        "decode:heads=8,kv_heads=1,head_dim=64,kv_lens=32768",
        pytest.param("gemm:m=16,n=2112,k=7168,dtype=bf16", marks=pytest.mark.long),
        pytest.param(f"decode:heads=64,{MLA},page=64,kv_lens=32768", marks=pytest.mark.long),
    ],
)
def test_a_narrow_problem_reads_its_operand_once_and_fills_half_of_the_card(tilewright, problem):
    [result] = tilewright.json("check", problem, "--device", DEVICE, "--tier", "hopper")
    assert result["ok"]
    assert result["operand_bytes_ratio"] <= 1.05
    assert result["bank_conflict_ratio"] <= 1.1
    assert result["blocks"] >= 132 / 2


def test_a_cluster_reads_the_operand_that_it_shares_once(tilewright):
    def ratio(cluster_m):
        params = gemm(64, 64, cluster_m=cluster_m)
        return json.loads(check(tilewright, "gemm:m=128,n=64,k=128", params).stdout)["operand_bytes_ratio"]

    assert (ratio(1), ratio(2)) == (2, 1)


@pytest.mark.parametrize(
    ("problem", "params", "cause"),
    [
        ("gemm:m=9,n=64,k=128", gemm(16, 64), "without swap, tile_m is 16; expected 64, 128 or 256"),
        ("gemm:m=9,n=64,k=128", gemm(16, 192, swap=1), "with swap, tile_n is 192; expected 64, 128 or 256"),
        ("gemm:m=9,n=64,k=128", gemm(128, 256), "a thread would hold 258 values"),
        ("gemm:m=9,n=64,k=100", gemm(64, 64, cluster_m=2), "a cluster can multicast only an operand that TMA loads"),
        ("gemm:m=9,n=64,k=128,out_dtype=fp32", gemm(64, 64, out_slots=1), "needs 16-bit output rows"),
        ("decode:heads=1,kv_heads=1,head_dim=576,kv_lens=9", {"stages": 2}, "576 values would need 3 warpgroups"),
        ("decode:heads=1,kv_heads=1,head_dim=64,index=slots,kv_lens=9", {"tma": 1}, "TMA needs a block table"),
    ],
)
def test_a_config_that_cannot_work_is_refused_with_its_cause(tilewright, problem, params, cause):
    result = check(tilewright, problem, params, status=None)
    assert result.returncode != 0
    assert cause in result.stdout + result.stderr


@pytest.mark.parametrize("change", [{}, {"revision": 1}, {"params": {"stages": 4}}], ids=["whole", "older", "partial"])
def test_a_tuned_entry_serves_whatever_its_revision(tilewright, config_folder, change):
    problem = "gemm:m=1,n=64,k=128"
    entry = {"problem": problem, "kernel": "gemm_hopper", "revision": 3, "time_us": 1, "default_us": 2}
    entry |= {"params": gemm(8, 64, swap=1)} | change
    (config_folder / KEY).mkdir()
    (config_folder / KEY / "gemm.json").write_text(json.dumps({"format": 1, "entries": [entry]}))
    [explained] = tilewright.json("explain", problem, "--device", DEVICE)
    assert (explained["tier"], explained["source"]) == ("hopper", "exact")


# A clean run means something only if the sanitizer notices when one of these lines is taken out or changed.
@pytest.mark.parametrize(
    ("form", "edit", "report"),
    [
        ("gathered_rows", "/if constexpr (ForWgmma) fence_proxy_async/d", "made no fence_proxy_async"),
        ("fp8_small_blocks", "/^    pipeline.producer_acquire();/d", "the end of the phase of the cp_async"),
        ("fp8_small_blocks", "/^  wave_barrier();/d", "a race with a read"),
        ("stored_in_narrow_boxes", "/tma_store_wait<Spec::kEpilogueStages - 1>/d", "a race with a TMA store"),
        ("fp16_split", "/^  pdl_wait();/d", "before pdl_wait"),
        ("fp16_split", "s/wgmma_wait<1>/wgmma_wait<2>/", "a race with a wgmma"),
        ("bf16_widest", "/if constexpr (kClusterBlocks > 1) cluster_barrier/d", "a block that may have ended"),
        ("values_in_keys_overlapped", "/queries_.consumer_release/d", "is in a deadlock"),
        ("values_in_keys_overlapped", "s/finish_qk<1>/finish_qk<2>/", "before it has waited for its group"),
    ],
)
def test_a_planted_bug_is_reported(tilewright, tmp_path, form, edit, report):
    env = editing_compiler(tmp_path, edit)
    result = check(tilewright, *FORMS[form], env=env, status=1)
    assert report in result.stdout + result.stderr
