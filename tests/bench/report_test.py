"""The table and the chart, from made-up results whose ratios are known."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench.peers.report.targets import FP8_MOES, R1_GEMMS, TARGETS, decode, mla, prefill
from tests.support.environment import SOURCE_FOLDER
from tests.support.program import Program

PYTHON = Program(Path(sys.executable))
PEERS = ["cublaslt", "torch-flash", "torch-cudnn", "deepgemm", "flashmla"]


def figure(median):
    return {"median": median, "low": median * 0.99, "high": median * 1.01}


def problem(line, ours_us, flops=1e9, bytes=1e9, **peers_us):
    """The copy moves 2 GB in a millisecond, and the hopper tier is twice as fast as what is selected."""
    others = {"copy": 1000, **{name.replace("_", "-"): time for name, time in peers_us.items()}}
    outcomes = {name: {"status": "ok", "time_us": figure(time)} for name, time in others.items()}
    outcomes["copy"]["copied_bytes"] = 2e9
    for name, time in {"selected": ours_us, "hopper": ours_us / 2}.items():
        speedups = {other: figure(theirs / time) for other, theirs in others.items()}
        outcomes[name] = {"status": "ok", "time_us": figure(time), "speedup": speedups}
    return {
        "problem": line,
        "lists": ["targets"],
        "flops": flops,
        "bytes": bytes,
        "multiplied": "bf16",
        "outcomes": outcomes,
    }


@pytest.fixture
def results():
    sides = {"selected": "ours", "hopper": "ours", "copy": "ceiling", **dict.fromkeys(PEERS, "peer")}
    return {
        "format": 1,
        "version": "0.0",
        "rehearsal": False,
        "device": {"name": "cuda:0", "label": "a made-up card", "key": "sm_90a-1cu-1gb", "arch": "sm_90a"},
        "contenders": {name: {"side": side, "version": "1"} for name, side in sides.items()},
        "problems": [
            problem(decode(32, 8), 500),
            problem(decode(40, 8), 625),
            problem(decode(28, 4), 250, bytes=0.5e9),
            problem(mla(16), 1000),
            problem(mla(128), 200, flashmla=211),
            problem(prefill(32, 8), 100, torch_cudnn=95, torch_flash=140),
            problem(prefill(40, 8), 125, flops=1.25e9),
            *(problem(line, 10, cublaslt=[40, 5][index % 2], deepgemm=20) for index, line in enumerate(R1_GEMMS)),
        ],
    }


@pytest.fixture
def report(tmp_path):
    def write(results):
        (tmp_path / "peers.json").write_text(json.dumps(results))
        PYTHON("-m", "bench.peers.report.main", tmp_path / "peers.json", cwd=SOURCE_FOLDER)
        return (tmp_path / "peers.md").read_text(), ElementTree.parse(tmp_path / "peers.svg")

    return write


def target_rows(table):
    """The figure, the verdict and the hopper tier's figure."""
    rows = [line.strip("| ").split(" | ") for line in table.split("## ")[1].splitlines()[4:-1]]
    return [(figure.split()[0], verdict, hopper) for _, _, figure, verdict, hopper in rows]


def test_each_target_has_its_figure_and_its_verdict(report, results):
    table, chart = report(results)
    assert target_rows(table) == [
        ("1.00", "met", "2.00"),
        ("-", "not measured", "-"),
        ("0.500", "missed", "1.00"),
        ("-", "not measured", "-"),
        ("1.05", "met, within noise", "2.11"),
        ("-", "not measured", "-"),
        ("0.950", "met", "1.90"),
        ("1.40", "missed", "2.80"),
        ("1.41", "met", "2.83"),
        ("1.00", "missed", "2.00"),
        ("-", "not measured", "-"),
        ("0.800", "missed", "0.800"),
        ("1.00", "met", "1.00"),
        ("1.00", "met", "1.00"),
        *[("-", "not measured", "-")] * 3,
    ]
    assert "| Copy, the median | 2000 GB/s |" in table
    assert re.search(r"\*\*Geometric mean\*\*.*\| 1.41 \[1.40, 1.43\] of 30 \|", table)
    assert "0.500, missed" in [text.text for text in chart.iterfind("{*}text")]


def test_a_mean_of_only_some_shapes_meets_nothing(report, results):
    results["problems"].pop()
    assert target_rows(report(results)[0])[8][1] == "incomplete: 29 of 30"


def test_another_card_gets_figures_but_no_verdicts(report, results):
    results["device"]["arch"] = "gfx942"
    assert target_rows(report(results)[0])[0] == ("1.00", "not for this card", "2.00")


def test_a_dry_run_has_no_figure_for_a_target_even_on_its_problems(report, results):
    table, chart = report({**results, "rehearsal": True})
    assert not re.search(r"\b(met|missed)\b", table + ElementTree.tostring(chart.getroot(), encoding="unicode"))


def test_a_ceiling_is_the_best_rate_of_any_implementation_on_any_problem(report, results):
    results["problems"] = [
        {**problem("gemm:big", 4000, flops=1e12, cublaslt=1250), "lists": ["ceilings"]},
        {**problem("gemm:fp8", 4000, flops=1e12, cublaslt=625), "multiplied": "e4m3fn"},
    ]
    table = report(results)[0]
    assert "| Matrix ceiling, bf16 | 800 TFLOP/s | cublaslt | `gemm:big` |" in table
    assert "| Memory ceiling | 2000 GB/s | copy |" in table

    results["problems"] += [problem("attention:fast", 2000, flops=0.9e12), problem("decode:fast", 800)]
    table = report(results)[0]
    assert "| Matrix ceiling, bf16 | 900 TFLOP/s | hopper | `attention:fast` |" in table
    assert "| Matrix ceiling, e4m3fn | 1600 TFLOP/s | cublaslt | `gemm:fp8` |" in table
    assert "| Memory ceiling | 2500 GB/s | hopper | `decode:fast` |" in table


def test_a_row_names_the_kernel_and_the_rung_that_lookup_took(report, results):
    results["problems"][0]["outcomes"]["selected"]["detail"] = "plain:rows=4,stages=2, portable"
    assert f"| `{decode(32, 8)}` | plain, portable | 500 | 250 |" in report(results)[0]


def test_messages_and_names_stay_text(report, results):
    results["device"]["label"] = "<script>&\x1b"
    results["problems"][0]["outcomes"]["cublaslt"] = {"status": "crashed", "reason": "a | b\n<img src=x> [c](d)"}
    table, chart = report(results)
    assert r"| a \| b \<img src=x\> \[c\](d) |" in table
    assert chart.find("{*}text").text.endswith("on <script>&")


def test_a_file_that_is_no_result_is_refused_by_name(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    result = PYTHON("-m", "bench.peers.report.main", tmp_path / "other.json", cwd=SOURCE_FOLDER, status=1)
    assert "other.json is not a result of tilewright_peers" in result.stderr


def listed(tilewright_peers, *lists):
    names = tilewright_peers("--device", "cpu", "--benchmark_list_tests", *lists).stdout
    return set(re.findall(r"^cpu/(.*)/iterations", names, re.MULTILINE))


def test_the_list_of_targets_has_their_problems_in_the_spelling_of_the_results(tilewright_peers):
    problems = {line for target in TARGETS for line in target.problems}
    assert listed(tilewright_peers, "targets") == problems - set(FP8_MOES)
    assert listed(tilewright_peers, "moe") >= set(FP8_MOES)


def test_every_list_is_well_formed_and_named_in_the_help(tilewright_peers):
    usage = tilewright_peers("--help").stdout
    lists = list((SOURCE_FOLDER / "bench/peers/problems").iterdir())
    assert lists
    for path in lists:
        assert path.stem in usage
        assert listed(tilewright_peers, path.stem)
