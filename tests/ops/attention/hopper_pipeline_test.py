"""The hopper tier's attention under the emulator's sanitizer: MLA's ping-pong, and the loads that TMA can't make."""

import json

import pytest

from tests.support.planted_bugs import editing_compiler

DEVICE = "emu:sm_90a"
MLA = "kv_heads=1,head_dim=576,v_dim=512,v_in_k=1"
# As MLA, but quicker to emulate. Its second part has an odd count of panels, of which the last is not full.
WIDE = "kv_heads=1,head_dim=400,v_dim=384,v_in_k=1"

FORMS = {
    "mla_of_1_to_5_tiles": (
        f"attention:heads=16,{MLA},page=64,sinks=1,lse=1,q_lens=5x1,kv_lens=64/65/192/250/300",
        "tile_keys=64,stages=2,overlap=2,prefetch=1",
    ),
    "only_pairs_of_tiles": (f"attention:heads=3,{WIDE},q_lens=2,kv_lens=128", "tile_keys=32,stages=2,overlap=0"),
    "mla_fp8_slots_in_splits": (
        f"decode:heads=16,{MLA},kv_dtype=fp8,index=slots,page=1,sinks=1,lse=1,kv_lens=700/0/130",
        "tile_keys=64,stages=2,overlap=2,prefetch=1",
    ),
    "window_over_three_stages": (
        f"attention:heads=3,{WIDE},window=70,softcap=30,alibi=1,page=3,q_lens=50/1,kv_lens=200/97",
        "tile_keys=32,stages=3,overlap=2,prefetch=0",
    ),
    "wide_fp8_values_of_their_own": (
        "attention:heads=3,kv_heads=1,head_dim=64,v_dim=336,kv_dtype=e4m3fnuz,chunk=96,q_lens=30/1,kv_lens=200/33",
        "tile_keys=32,stages=2,overlap=1",
    ),
    "fp8_prefill": (
        "attention:heads=5,kv_heads=1,head_dim=128,kv_dtype=fp8,q_lens=60/1,kv_lens=400/130",
        "tile_rows=128,tile_keys=128,stages=2,overlap=2",
    ),
    "fp8_to_fp16_in_one_panel": (
        "decode:heads=8,kv_heads=2,head_dim=48,dtype=fp16,kv_dtype=fp8,page=5,kv_lens=500/3",
        "tile_rows=64,tile_keys=96,stages=4,overlap=1,prefetch=1",
    ),
    "fp8_in_folded_rows": (
        "attention:heads=4,kv_heads=2,head_dim=64,v_dim=48,kv_dtype=fp8,index=slots,q_lens=3/20,kv_lens=300/70",
        "tile_rows=64,tile_keys=128,stages=2,overlap=1",
    ),
    "slots": (
        "attention:heads=2,kv_heads=1,head_dim=64,index=slots,index_dtype=int64,page=1,q_lens=3/40,kv_lens=300/40",
        "tile_rows=64,tile_keys=32,stages=4,overlap=1",
    ),
}


def check(tilewright, problem, params, **options):
    config = f"{problem.partition(':')[0]}_hopper:{params}"
    return tilewright("check", problem, "--device", DEVICE, "--config", config, "--json", **options)


@pytest.mark.parametrize(("problem", "params"), FORMS.values(), ids=FORMS)
def test_each_form_passes_with_no_bank_conflicts(tilewright, problem, params):
    result = json.loads(check(tilewright, problem, params).stdout)
    assert (result["ok"], result["tier"]) == (True, "hopper")
    assert result["bank_conflict_ratio"] <= 1.05


@pytest.mark.parametrize("align", [8, *(pytest.param(each, marks=pytest.mark.long) for each in (4, 1))])
def test_an_fp8_cache_of_any_alignment_is_upcast(tilewright, align):
    problem = f"attention:heads=2,kv_heads=1,head_dim=72,kv_dtype=fp8,align={align},q_lens=3,kv_lens=100"
    assert json.loads(check(tilewright, problem, "tile_keys=32,stages=2").stdout)["ok"]


# A clean run means something only if the sanitizer notices when one of these lines is taken out or changed.
@pytest.mark.parametrize(
    ("form", "edit", "report"),
    [
        ("slots", "/^    fence_proxy_async();/d", "made no fence_proxy_async"),
        # Only with a later load in flight does this wait leave the oldest unfinished.
        ("slots", "s/if (count_ <= Later) cp_async_wait/if (count_ == 0) cp_async_wait/", "starts a wgmma that reads"),
        # Only the self-check has an odd count of tiles.
        pytest.param(
            "only_pairs_of_tiles",
            "s/if (tile.steps() % 2 == 0) return;/return;/",
            "is in a deadlock",
            marks=pytest.mark.long,
        ),
        pytest.param("slots", "s/ && .pipeline.is_free()/ \\&\\& false/", "is in a deadlock", marks=pytest.mark.long),
        pytest.param(
            "window_over_three_stages",
            "/if constexpr (Group == 0) pipeline_.producer_acquire/d",
            "a race with a read",
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_planted_bug_is_reported(tilewright, tmp_path, form, edit, report):
    env = editing_compiler(tmp_path, edit)
    result = check(tilewright, *FORMS[form], env=env, status=1)
    assert report in result.stdout + result.stderr
