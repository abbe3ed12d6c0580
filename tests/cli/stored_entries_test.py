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
