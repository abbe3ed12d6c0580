"""The `configs` command."""

import json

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
    assert f"{damaged}: parse error" in errors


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
    assert f"{newer}: it is in format 2" in tilewright("configs", "merge", tmp_path, status=1).stderr
    assert newer.read_text() == '{"format": 2}'
    assert (config_folder / "sm_90a-78cu-96gb/gemm.json").exists()
