"""`tune --report`."""

import json
import re

import pytest

from tests.cli.report_page import Page

SHAPE = "gemm:m={},n=72,k=256,dtype=bf16"
ON_CPU = ("--device", "cpu")


def test_the_page_holds_the_table_and_charts_to_scale_and_needs_nothing_else(tilewright, tmp_path):
    report = tmp_path / "new folder" / "report.html"
    rows = tilewright.json("tune", SHAPE.format(2), "--all-buckets", "--report", report, *ON_CPU)
    page = Page(report)
    for row in rows:
        assert {row["problem"], row["config"]} <= set(page.texts("code"))
        assert f"{row['default_us'] / row['time_us']:.2f}x" in page.texts("td")

    assert len(page.bars("height")) == len(rows) == 2
    fractions = [int(cell[:-1]) / 100 for cell in page.texts("td") if cell.endswith("%")]
    rows.sort(key=lambda row: row["problem"])
    assert page.bars("width", ["after"]) == pytest.approx(fractions, abs=0.01)
    for fraction, row in zip(fractions, rows, strict=True):
        # A problem that ended after this one's line may have raised the roofline.
        assert fraction <= row["roofline_fraction"] + 0.005 <= 1.005
    assert any(
        fraction == pytest.approx(row["roofline_fraction"], abs=0.005)
        for fraction, row in zip(fractions, rows, strict=True)
    )

    assert not any(tag == "script" or {"src", "href"} & set(found) for tag, found, _ in page.elements)
    assert "url(" not in report.read_text()


def test_reports_on_earlier_results_even_if_their_times_are_unknown(tilewright, config_folder, cpu_key, tmp_path):
    tilewright("tune", SHAPE.format(2), "--all-buckets", *ON_CPU)
    path = config_folder / cpu_key / "gemm.json"
    file = json.loads(path.read_text())
    file["entries"].sort(key=lambda entry: entry["problem"])
    for entry, times in zip(file["entries"], [(10, 25), (0, 0)], strict=True):
        entry["time_us"], entry["default_us"] = times
    path.write_text(json.dumps(file))
    tilewright("tune", SHAPE.format(2), "--all-buckets", "--report", tmp_path / "report.html", *ON_CPU)
    page = Page(tmp_path / "report.html")
    cells = page.texts("td")
    assert cells[1:4] == ["25.0 us", "10.0 us", "2.50x"]
    assert cells[9:13] == ["-"] * 4
    assert page.texts("span")[:6] == ["1.00x", "1.30x", "1.60x", "1.90x", "2.20x", "2.50x"]
    assert page.bars("height") == [1]


def test_a_result_that_beats_the_measured_rates_raises_the_roofline_of_all(
    tilewright, config_folder, cpu_key, tmp_path
):
    command = ["tune", SHAPE.format(2), "--all-buckets", *ON_CPU]
    tilewright(*command)
    path = config_folder / cpu_key / "gemm.json"
    file = json.loads(path.read_text())
    file["entries"].sort(key=lambda entry: entry["problem"])
    # Far beyond any processor. The first has half the second's arithmetic, and 98% of its bytes.
    for entry, times in zip(file["entries"], [(4e-3, 8e-3), (1e-3, 2e-3)], strict=True):
        entry["time_us"], entry["default_us"] = times
    path.write_text(json.dumps(file))

    table = tilewright(*command, "--report", tmp_path / "report.html").stdout
    assert re.findall(r"\d+%", table) == ["25%", "100%"]
    assert [cell for cell in Page(tmp_path / "report.html").texts("td") if cell.endswith("%")] == ["25%", "100%"]
    assert Page(tmp_path / "report.html").bars("width") == pytest.approx([0.125, 0.25, 0.5, 1], abs=0.01)
    assert max(row["roofline_fraction"] for row in tilewright.json(*command)) == 1


def test_what_a_compiler_says_stays_text(tilewright, tmp_path):
    markup = "<script>alert('x')</script>"
    compiler = tmp_path / "compiler"
    compiler.write_text(f'#!/bin/bash\ngrep -qs gemm_matrix kernel.cpp && echo "{markup}" && exit 1\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    env = {"TILEWRIGHT_CXX": compiler, "TILEWRIGHT_CACHE_DIR": tmp_path / "cache"}
    report = tmp_path / "report.html"
    tilewright("tune", SHAPE.format(1), "--device", "emu:sm_80", "--budget", 0, "--report", report, env=env, status=1)
    assert Page(report).texts("script") == []
    assert markup in Page(report).texts("small")[-1]


@pytest.mark.parametrize(("name", "status"), [(".", 2), ("", 2), ("/dev/null", 2), ("file/report.html", 1)])
def test_a_report_that_could_not_be_written_is_refused_before_any_tuning(
    tilewright, config_folder, tmp_path, name, status
):
    (tmp_path / "file").touch()
    result = tilewright("tune", SHAPE.format(1), "--report", name, *ON_CPU, status=status, cwd=tmp_path)
    assert "report" in result.stderr
    assert list(config_folder.iterdir()) == []
