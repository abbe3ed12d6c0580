"""Stored entries of kinds that gave wrong numbers in other libraries, checked against the reference."""

import pytest

A100 = "sm_80-108cu-80gb"
TILE = {"tile_m": 16, "tile_n": 32, "waves_m": 1, "waves_n": 2, "stages": 2}


@pytest.mark.parametrize(("tile_k", "block"), [(256, 128), (32, 128), (128, 32)])
def test_a_k_tile_that_disagrees_with_the_scale_block_gives_the_right_result(tilewright, write_configs, tile_k, block):
    problem = f"gemm:m=5,n=72,k=640,block={block}"
    write_configs(A100, (problem, "gemm_matrix", TILE | {"tile_k": tile_k}))
    [row] = tilewright.json("check", problem, "--device", "emu:sm_80")
    assert (row["ok"], row["source"]) == (True, "exact")


def test_an_entry_is_right_for_any_m_that_finds_it(tilewright, write_configs):
    write_configs(A100, ("gemm:m=16,n=72,k=640", "gemm_matrix", TILE | {"tile_k": 256}))
    rows = tilewright.json("check", *(f"gemm:m={m},n=72,k=640" for m in (9, 3, 33)), "--device", "emu:sm_80")
    assert [(row["ok"], row["source"]) for row in rows] == [(True, "exact"), *[(True, "nearest_shape")] * 2]


def test_a_buckets_entry_that_does_not_fit_gives_way_to_a_neighbours(tilewright, write_configs):
    too_large = {"tile_m": 128, "tile_n": 128, "tile_k": 256, "waves_m": 2, "waves_n": 4, "stages": 5}
    write_configs(
        A100,
        ("gemm:m=16,n=72,k=640", "gemm_matrix", too_large),
        ("gemm:m=8,n=72,k=640", "gemm_matrix", TILE | {"tile_k": 256}),
    )
    [row] = tilewright.json("check", "gemm:m=13,n=72,k=640", "--device", "emu:sm_80")
    assert (row["ok"], row["source"]) == (True, "nearest_shape")


@pytest.mark.parametrize(
    "problem",
    [
        "gemm:m=3,n=72,k=64,dtype=bf16",
        "grouped_gemm:rows=3/1,n=72,k=64,dtype=bf16",
        "moe:tokens=3,experts=4,top_k=2,hidden=64,inter=32,dtype=bf16",
        "attention:heads=2,kv_heads=1,head_dim=32,q_lens=3,kv_lens=40",
        "decode:heads=2,kv_heads=1,head_dim=32,kv_lens=40",
        "delta_rule:k_heads=1,heads=2,head_dim=32,v_dim=32,q_lens=3",
        "indexer:heads=2,head_dim=32,top=8,q_lens=3,kv_lens=40",
    ],
    ids=lambda problem: problem.split(":")[0],
)
@pytest.mark.parametrize("tuned_at", [8, 16])
def test_on_cpu_an_entry_serves_every_alignment(tilewright, write_configs, cpu_key, problem, tuned_at):
    [default] = tilewright.json("explain", problem, "--device", "cpu")
    kernel = default["config"].split(":")[0]
    write_configs(cpu_key, (f"{problem},align={tuned_at}", kernel, {}), op=problem.split(":")[0])
    rows = tilewright.json("check", problem, f"{problem},align=8", f"{problem},align=2", "--device", "cpu")
    assert [(row["ok"], row["source"]) for row in rows] == [(True, "exact")] * 3


def test_on_cpu_an_entry_of_the_callers_own_alignment_comes_first(tilewright, write_configs, cpu_key):
    lines = {256: "gemm:m=3,n=72,k=64,dtype=bf16", 512: "gemm:m=3,n=72,k=64,dtype=bf16,align=8"}
    write_configs(cpu_key, *((line, "gemm_simd", {"tile_k": tile_k}) for tile_k, line in lines.items()))
    for tile_k, line in lines.items():
        assert f"tile_k={tile_k}," in tilewright.json("explain", line, "--device", "cpu")[0]["config"]


def test_on_cpu_tuning_for_one_alignment_leaves_nothing_to_tune_for_another(tilewright):
    problem = "gemm:m=3,n=72,k=64,dtype=bf16"
    [tuned] = tilewright.json("tune", f"{problem},align=8", problem, "--device", "cpu")
    [again] = tilewright.json("tune", problem, "--device", "cpu")
    assert (again["already_tuned"], again["config"]) == (True, tuned["config"])


def test_a_gpus_entry_keeps_to_its_alignment_for_which_the_kernel_has_other_loads(tilewright, write_configs):
    write_configs(A100, ("gemm:m=16,n=72,k=640,align=8", "gemm_matrix", TILE | {"tile_k": 256}))
    assert tilewright.json("explain", "gemm:m=16,n=72,k=640", "--device", "emu:sm_80")[0]["source"] == "default"
