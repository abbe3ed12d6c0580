"""The `configs` command."""

import json

import pytest

H100 = "sm_90a-132cu-80gb"
GEMM = "gemm:m=16,n=512,k=512"
GOOD = (GEMM, "gemm_matrix", {})
STALE = ("gemm:m=32,n=512,k=512", "gemm_future", {"width": 3})


def test_list_shows_the_entries_of_a_card_that_is_not_present(tilewright, write_configs):
    path = write_configs(H100, GOOD, STALE)
    rows = [row for row in tilewright.json("configs", "list") if row["file"] == str(path)]
    assert [(row["key"], row["problem"], row["status"]) for row in rows] == [
        (H100, GEMM, "ok"),
        (H100, STALE[0], "stale"),
    ]
    assert "gemm has no kernel 'gemm_future'" in tilewright("configs", "list").stdout


def test_validate_lists_a_stale_entry_without_failing(tilewright, write_configs, config_folder):
    write_configs(H100, GOOD, STALE)
    result = tilewright("configs", "validate", config_folder)
    assert STALE[0] in result.stdout
    assert GEMM not in result.stdout
    assert "1 ok, 1 stale, 0 invalid" in result.stderr


def test_validate_fails_entries_that_could_not_have_been_tuned(tilewright, write_configs, config_folder):
    cases = {
        "gemm:m=1,n=512": ({}, "k is required"),
        "rmsnorm:tokens=1,hidden=8": ({}, "it is in the file of gemm"),
        GEMM + ",deterministic=1": ({}, "tuned entries don't apply"),
        GEMM: ({"stages": 99}, "stages is 99"),
    }
    write_configs(H100, *((problem, "gemm_matrix", params) for problem, (params, _) in cases.items()))
    rows = tilewright.json("configs", "validate", config_folder, status=1)
    assert [row["status"] for row in rows] == ["invalid"] * len(cases)
    for row in rows:
        assert cases[row["problem"]][1] in row["reason"]


def test_validate_names_every_damaged_or_unreachable_file(tilewright, write_configs, config_folder):
    by_name = write_configs("NVIDIA_H100_80GB_HBM3", GOOD)
    damaged = write_configs(H100, GOOD)
    damaged.write_text("{")
    errors = tilewright("configs", "validate", config_folder, status=1).stderr
    assert f"{by_name}: no lookup can reach it: 'NVIDIA_H100_80GB_HBM3' is not a device key" in errors
    assert f"{damaged}, line 1: syntax error" in errors


def test_a_folder_may_be_named_with_a_slash_or_a_dot(tilewright, write_configs, config_folder):
    write_configs(H100, GOOD)
    for name in (".", "./", f"{config_folder}/", f"{config_folder}//"):
        assert [row["key"] for row in tilewright.json("configs", "list", name, cwd=config_folder)] == [H100]


def test_merge_keeps_the_faster_entry_and_the_stale_ones(tilewright, write_configs, config_folder, tmp_path):
    mine = write_configs(H100, GOOD, time_us=5)
    write_configs(H100, GOOD, STALE, folder=tmp_path / "a", time_us=4)
    write_configs(H100, GOOD, folder=tmp_path / "b", time_us=4.5)
    rows = tilewright.json("configs", "merge", tmp_path / "a", tmp_path / "b")
    assert [(row["added"], row["replaced"], row["kept"]) for row in rows] == [(1, 1, 0), (0, 0, 1)]
    entries = json.loads(mine.read_text())["entries"]
    assert [(entry["problem"], entry["time_us"]) for entry in entries] == [(GEMM, 4), (STALE[0], 4)]

    tilewright("configs", "merge", config_folder, "--into", tmp_path / "new")
    assert (tmp_path / "new" / H100 / "gemm.json").read_text() == mine.read_text()


def test_merge_goes_on_after_a_file_that_it_must_not_overwrite(tilewright, write_configs, config_folder, tmp_path):
    newer = write_configs(H100)
    newer.write_text('{"format": 2}')
    write_configs(H100, GOOD, folder=tmp_path)
    write_configs("sm_90a-78cu-96gb", GOOD, folder=tmp_path)
    assert f"{newer}, line 1: it is in format 2" in tilewright("configs", "merge", tmp_path, status=1).stderr
    assert newer.read_text() == '{"format": 2}'
    assert (config_folder / "sm_90a-78cu-96gb/gemm.json").exists()


def test_merge_knows_a_problem_however_it_is_spelled(tilewright, write_configs, tmp_path):
    mine = write_configs(H100, GOOD, time_us=4)
    write_configs(H100, ("GEMM: k=512, dtype=fp8, n=512, m=16", *GOOD[1:]), folder=tmp_path, time_us=5)
    before = mine.read_text()
    assert tilewright.json("configs", "merge", tmp_path)[0]["kept"] == 1
    assert mine.read_text() == before


def test_merge_never_gives_up_a_usable_entry_for_one_that_lookup_would_pass_over(tilewright, write_configs, tmp_path):
    write_configs(H100, GOOD, time_us=4)
    write_configs(H100, (GEMM, "gemm_matrix", {"stages": 99}), (GEMM, *STALE[1:]), folder=tmp_path, time_us=1)
    for _ in range(2):
        tilewright("configs", "merge", tmp_path)
    rows = [row for row in tilewright.json("configs", "list") if "built in" not in row["file"]]
    assert [(row["status"], row["time_us"]) for row in rows] == [("ok", 4), ("invalid", 1), ("stale", 1)]


def test_one_file_may_stand_for_a_folder(tilewright, write_configs, config_folder, tmp_path):
    path = write_configs(H100, GOOD, folder=tmp_path)
    assert [row["key"] for row in tilewright.json("configs", "list", path.name, cwd=path.parent)] == [H100]
    tilewright("configs", "merge", path)
    assert (config_folder / H100 / "gemm.json").exists()
    renamed = path.rename(path.with_suffix(".txt"))
    assert "no lookup can reach it" in tilewright("configs", "validate", renamed, status=1).stderr


CLEAN = """{
  "format": 1,
  "entries": [
    {
      "problem": "gemm:m=16,n=512,k=512",
      "kernel": "gemm_simd",
      "params": {
        "tile_m": 32
      }
    }
  ]
}
"""


@pytest.mark.parametrize(
    "edited",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", " \t\r\n\r\n").encode(),
        CLEAN.replace(GEMM, " GEMM : K = 512, N = 512, M = 16 ").replace("tile_m", "TILE_M").encode(),
    ],
    ids=["bom", "spaces and crlf", "upper case"],
)
def test_lookup_reads_a_file_edited_by_hand_as_a_clean_one(tilewright, write_configs, cpu_key, edited):
    write_configs(cpu_key).write_bytes(edited)
    [row] = tilewright.json("explain", GEMM, "--device", "cpu")
    assert row["source"] == "exact"
    assert "tile_m=32" in row["config"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("32\n", '32,\n"tile_m": 64\n', "line 9: 'tile_m' is given twice, first on line 8"),
        ("32\n", '32,\n"TILE_M": 64\n', "line 8: entries[0].params.tile_m is 32; it is given twice"),
        ("32\n", "3.5\n", "line 8: entries[0].params.tile_m is 3.5; expected an integer"),
        ("32\n", "32,\n", "line 9: syntax error"),
        ("32\n", "1e999\n", "line 8: number overflow"),
        ('"kernel"', '"kernal"', "line 4: entries[0].kernel is missing"),
        ("]\n}\n", "]\n}\n\0more", "line 13: it has a zero byte"),
        (CLEAN, CLEAN.encode("utf-16-le").decode(), "line 1: it has a zero byte, so it is damaged, or is UTF-16"),
    ],
    ids=lambda text: text[:20].replace("\0", ""),
)
def test_a_fault_is_named_by_file_and_line_and_cause(tilewright, write_configs, old, new, cause):
    path = write_configs(H100)
    path.write_text(CLEAN.replace(old, new), newline="\r\n")
    assert f"{path}, {cause}" in tilewright("configs", "validate", status=1).stderr


def test_validate_gives_the_lines_of_a_problem_that_is_listed_twice(tilewright, write_configs):
    path = write_configs(H100, GOOD, (GEMM + ",dtype=fp8", "gemm_matrix", {"stages": 2}))
    path.write_text(path.read_text().replace('{"problem', '\n{"problem'))
    [row] = tilewright.json("configs", "validate", path)
    assert (row["line"], row["status"]) == (2, "stale")
    assert "line 3 gives the same problem again" in row["reason"]
