"""format_1/ is a user's folder from the first release. Every later version must open it whole, so never edit it.

Nothing in it was measured.
"""

import json
import shutil
from pathlib import Path

FOLDER = Path(__file__).parent / "format_1"
LATER_KERNEL = "gemm_from_a_later_version"


def entries_in(folder):
    return {path.relative_to(folder): json.loads(path.read_text()) for path in sorted(folder.glob("*/*.json"), key=str)}


def test_every_entry_is_read_with_its_values(tilewright):
    expected = [
        {
            "key": path.parent.name,
            "problem": entry["problem"],
            "config": f"{entry['kernel']}:{','.join(f'{k}={v}' for k, v in sorted(entry['params'].items()))}",
            "time_us": entry.get("time_us", 0),
            "default_us": entry.get("default_us", 0),
            "status": "stale" if entry["kernel"] == LATER_KERNEL else "ok",
        }
        for path, document in entries_in(FOLDER).items()
        for entry in document["entries"]
    ]
    assert len(expected) == 10
    rows = tilewright.json("configs", "list", FOLDER)
    assert [{name: row[name] for name in expected[0]} for row in rows] == expected


def test_a_merge_carries_every_field_over(tilewright, config_folder):
    tilewright("configs", "merge", FOLDER)
    assert entries_in(config_folder) == entries_in(FOLDER)


def test_lookup_takes_its_entries(tilewright, config_folder):
    shutil.copytree(FOLDER, config_folder, dirs_exist_ok=True)
    [row] = tilewright.json("explain", "gemm:m=7,n=2112,k=7168", "--device", "emu:sm_80")
    assert row["source"] == "exact"
    assert {"stages=3", "tile_n=64"} <= set(row["config"].split(":")[1].split(","))


def test_its_entry_for_unaligned_operands_on_cpu_serves_those_and_aligned_ones(tilewright, config_folder):
    [key] = {device["key"] for device in tilewright.json("devices") if device["device"] == "cpu"}
    shutil.copytree(FOLDER / "avx2-some_processor-8t", config_folder / key)
    problem = "gemm:m=512,n=576,k=1536,block=64,scales=column,out_dtype=fp32"
    rows = tilewright.json("explain", f"{problem},align=4", problem, "--device", "cpu")
    assert [row["source"] for row in rows] == ["exact", "exact"]
    assert all("stream_rows=24,tile_k=256" in row["config"] for row in rows)
