"""gpu-check: rehearsed with the real program, and then with a stand-in that fails as a GPU might."""

import re
import signal
import subprocess
import time

import pytest

from tests.support.environment import SOURCE_FOLDER, require_tool
from tests.support.program import Program

GPU_CHECK = Program(SOURCE_FOLDER / "tools/gpu-check")
LISTS = sorted((SOURCE_FOLDER / "tools/scripts/gpu_check/problems").glob("*.txt"))
STAGES = ["probes", "checks", "sanitizer", "tuning", "benchmarks"]
SANITIZER = 'while [[ $1 == --* ]]; do shift 2; done; exec "$@"'
HEALTHY_GPU = """
case $1 in
  devices) echo '{"device":"cuda:0","key":null}'; echo '{"device":"cuda:1","key":"sm_90a-132cu-80gb"}' ;;
  check) if [[ $* == *hopper* ]]; then echo "gemm has no hopper-tier kernel"; exit 2; fi; echo '{"ok":true}' ;;
  tune) echo '{"time_us":1.25e1,"default_us":20,"rejected":0}' ;;
  bench) echo '{"time_us":12.5,"roofline_fraction":0.5}' ;;
esac
"""


def outcomes(report):
    """The (outcome, stage, label) of each step."""
    return re.findall(r"^(\S+|\w+ \w+) +\d+ s  (\w+): (.*)$", report.read_text().split("== Summary")[0], re.MULTILINE)


@pytest.fixture(scope="module")
def packed(tmp_path_factory, tilewright):
    require_tool("patchelf")
    folder = tmp_path_factory.mktemp("pack")
    GPU_CHECK("pack", folder / "first")
    return (folder / "first").rename(folder / "moved elsewhere")


def test_the_packed_folder_is_small_and_needs_only_the_c_and_cpp_runtimes(packed):
    files = list(packed.rglob("*"))
    assert sum(file.stat().st_size for file in files) < 50e6
    assert [file for file in files if file.is_symlink()] == []
    libraries = re.findall(r"(\S+) => (.*)", Program(require_tool("ldd"))(packed / "bin/tilewright").stdout)
    outside = {name.split(".")[0] for name, path in libraries if not path.startswith(str(packed))}
    assert outside <= {"libc", "libm", "libdl", "libpthread", "librt", "libresolv", "libstdc++", "libgcc_s"}
    assert list((packed / "lib/runtime").glob("libstdc++.so*"))


def test_rehearsal_on_the_emulator_passes_every_stage(packed, machine):
    machine.stand_in("sanitizer", SANITIZER)
    out = machine.home / "the results"
    variables = {"TILEWRIGHT_SANITIZER": machine.bin / "sanitizer", "HOME": machine.home}
    result = Program(packed / "gpu-check")("run", "--device", "emu:sm_90a", "--quick", "--out", out, env=variables)

    steps = outcomes(out / "report.txt")
    assert {(outcome, stage) for outcome, stage, _ in steps} == {("ok", stage) for stage in STAGES}
    assert {label.split()[0] for _, stage, label in steps if stage == "checks"} == {"matrix", "portable"}
    assert (out / "probes.json").stat().st_size > 0
    assert len(list(out.glob("tuned_configs/*/gemm.json"))) == 1
    assert re.search(r"^timed .* of the roofline  gemm:", result.stdout, re.MULTILINE)


@pytest.mark.long
def test_kernels_packed_for_a_target_need_no_compiler_there(tilewright, tmp_path):
    require_tool("patchelf")
    GPU_CHECK("pack", "--target", "sm_90a", tmp_path)
    variables = {"TILEWRIGHT_CACHE_DIR": tmp_path / "cache", "TILEWRIGHT_NVRTC": tmp_path / "absent"}
    large = tmp_path / "scripts/gpu_check/problems/large.txt"
    rows = Program(tmp_path / "bin/tilewright").json("compile", "--target", "sm_90a", "--file", large, env=variables)
    assert {row["cached"] for row in rows} == {True}


@pytest.mark.parametrize("problems", LISTS, ids=lambda path: path.stem)
def test_every_listed_problem_is_well_formed(tilewright, problems):
    assert tilewright("tune", "--list", "--file", problems, "--device", "emu:sm_90a").stdout


def test_pack_refuses_a_folder_that_holds_something_else(tilewright, tmp_path):
    require_tool("patchelf")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mine").write_text("kept")
    assert "neither empty nor an earlier pack" in GPU_CHECK("pack", tmp_path, status=2).stderr
    assert (tmp_path / "bin/mine").read_text() == "kept"


@pytest.fixture
def gpu(machine):
    """Runs gpu-check --quick over a stand-in program that runs `fault` first."""

    def run(*arguments, fault="", status=0):
        machine.stand_in(machine.checkout / "build/bin/tilewright", fault + HEALTHY_GPU)
        machine.run("tools/gpu-check", "run", "--quick", *arguments, status=status)
        return outcomes(run.report)

    run.report = machine.home / "gpu-check-results/report.txt"
    return run


def test_it_picks_the_first_usable_gpu_and_passes_over_tiers_with_no_kernel(gpu, machine):
    steps = gpu()
    assert ("skipped", "sanitizer", "compute-sanitizer is not installed") in steps
    assert all("--device cuda:1" in call for call in machine.calls(("tilewright check", "tilewright tune")))
    assert not any("hopper" in label for _, _, label in steps)
    assert re.search(r"tuned +12.5 us, from +20.0; 0 rejected  gemm:", gpu.report.read_text())


def test_with_no_gpu_it_says_how_to_rehearse(machine):
    machine.stand_in(machine.checkout / "build/bin/tilewright", """echo '{"device":"cpu","key":"avx2"}'""")
    assert "no usable GPU" in machine.run("tools/gpu-check", "run", status=1).stderr


def test_it_goes_on_after_a_crash_and_reports_what_was_said(gpu):
    steps = gpu(fault='if [[ $* == *matrix* ]]; then echo "illegal address" >&2; kill -SEGV $$; fi', status=1)
    assert {label.split()[0] for outcome, _, label in steps if outcome == "FAILED"} == {"matrix"}
    assert steps[-1][:2] == ("ok", "benchmarks")
    assert "    illegal address\n" in gpu.report.read_text()


def test_a_hang_that_ignores_signals_costs_only_its_own_stage(gpu):
    hang = 'if [[ $1 == probe ]]; then trap "" TERM; exec sleep 600; fi'
    steps = gpu("probes", "benchmarks", "--seconds", 18, fault=hang, status=1)
    assert [step[:2] for step in steps] == [("TIMED OUT", "probes"), ("ok", "benchmarks"), ("ok", "benchmarks")]


def test_steps_that_find_no_time_left_are_listed_and_fail_the_run(gpu):
    assert {outcome for outcome, _, _ in gpu("checks", "--seconds", 1, status=1)} == {"NOT RUN"}


@pytest.mark.parametrize(
    ("sanitizer", "expected"),
    [
        (SANITIZER, {"ok"}),
        ('echo "Error: Device not supported"; exit 1', {"skipped"}),
        ('echo "terminated before first instrumented API call"', {"FAILED"}),
        (f"if [[ $* == *racecheck* ]]; then echo '\"ok\":true'; exit 1; fi; {SANITIZER}", {"ok", "FAILED"}),
    ],
    ids=["clean", "unsupported", "never ran the program", "a race"],
)
def test_the_sanitizer_passes_only_what_it_really_checked(gpu, machine, sanitizer, expected):
    machine.stand_in("compute-sanitizer", sanitizer)
    assert {outcome for outcome, _, _ in gpu("sanitizer", status=int("FAILED" in expected))} == expected


def test_stages_run_alone_add_to_one_report(gpu):
    gpu("probes")
    gpu("benchmarks")
    assert re.findall(r"^== gpu-check of .*: (.*)$", gpu.report.read_text(), re.MULTILINE) == ["probes", "benchmarks"]


def test_an_interrupted_run_stops_its_step_and_still_summarises(gpu, machine):
    hang = 'if [[ $1 == tune ]]; then touch "$HOME/started"; exec sleep 600; fi'
    machine.stand_in(machine.checkout / "build/bin/tilewright", hang + HEALTHY_GPU)
    command = [machine.checkout / "tools/gpu-check", "run", "--quick", "probes", "tuning"]
    with subprocess.Popen(command, cwd=machine.home, env={"HOME": machine.home, "PATH": machine.bin}) as process:
        while not (machine.home / "started").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=30) == 1
    assert "when it was interrupted" in gpu.report.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a command"),
        (["run", "tunning"], "unknown stage 'tunning'"),
        (["run", "--seconds", "9m"], "--seconds is '9m'"),
        (["run", "--seconds", "2000"], "from 1 to 1070"),
        (["run", "--out"], "--out needs a value"),
        (["pack", "a", "b"], "one folder"),
    ],
)
def test_bad_usage_is_refused(machine, arguments, message):
    assert message in machine.run("tools/gpu-check", *arguments, status=2).stderr
