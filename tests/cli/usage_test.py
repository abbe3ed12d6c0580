"""What every command shares: help, bad usage, exit status, and the ways to name problems."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.environment import SOURCE_FOLDER

GEMM = "gemm:m=3,n=40,k=64"
OTHER = "gemm:m=1,n=8,k=32,dtype=bf16"
COMMANDS = sorted(path.stem for path in SOURCE_FOLDER.glob("tools/cli/commands/*.cpp"))


def listed(tilewright, *arguments, **options):
    return tilewright("tune", "--list", "--device", "cpu", *arguments, **options).stdout.splitlines()


def test_prints_its_version(tilewright):
    assert re.fullmatch(r"tilewright \d+\.\d+\.\d+\n", tilewright("--version").stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_every_option_is_in_the_manual(tilewright, command):
    assert f"\n  {command} " in tilewright("--help").stdout
    text = tilewright(command, "--help").stdout
    assert f"Usage: tilewright {command}" in text
    assert tilewright("help", command).stdout == text
    manual = "".join(page.read_text() for page in SOURCE_FOLDER.glob("docs/**/*.md"))
    options = re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE)
    assert options
    assert [option for option in options if option not in manual] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a command"),
        (["chekc"], "unknown command 'chekc'; the commands are bench, check"),
        (["check"], "no problem is named"),
        (["check", GEMM, "--devise=cpu"], "--devise"),
        (["check", GEMM, "--seed"], "--seed needs a value"),
        (["check", GEMM, "--json=false"], "json was given a disallowed flag override"),
        (["check", GEMM, "--max_model_len", "1", "--context=2"], "--context is given more than once"),
        (["check", GEMM, "-q=gguf"], "--quantization is 'gguf'"),
        (["check", GEMM, "--seed", "0x10"], "--seed is '0x10'"),
        (["serve", "model", "--api-key", ""], "the API key is empty"),
        (["check", GEMM, "--seed", "1", "--seed", "2"], "--seed is given more than once"),
        (["check", GEMM, "--seed", "one"], "--seed is 'one'; expected a whole number"),
        (["check", GEMM, "--device", "tpu"], "'tpu'"),
        (["check", GEMM, "--tier", "fast"], "unknown tier 'fast'"),
        (["check", GEMM, "--config", "gemm_simd:tile_m"], "cannot read 'tile_m'"),
        (["check", GEMM, "gemm:m=3,n=40"], "k is required"),
        (["check", "matmul:m=3"], "unknown op 'matmul'"),
        (["check", "--file", "/no/such/file"], "cannot read /no/such/file"),
        (["check", "--file", "/dev/null"], "there is no problem line in /dev/null"),
        (["check", "--model", "/no/such/model"], "/no/such/model"),
        (["tune", GEMM, "--budget", "-1"], "--budget is '-1'"),
        (["tune", GEMM, "--budget", "nan"], "--budget is 'nan'"),
        (["bench", GEMM, "--device", "emu:sm_80"], "emu:sm_80 gives no timings"),
        (["configs"], "ACTION is required"),
        (["configs", "show"], "unknown action 'show'"),
        (["configs", "merge"], "name the folders to merge from"),
        (["configs", "list", "--into", "x"], "--into is for `configs merge`"),
        (["configs", "validate", "/no/such/folder"], "'/no/such/folder' is not a folder"),
    ],
)
def test_bad_usage_is_one_error_and_status_2(tilewright, arguments, cause):
    result = tilewright(*arguments, status=2)
    assert result.stdout == ""
    assert result.stderr.count("tilewright: error:") == 1
    assert cause in result.stderr


def test_an_error_cannot_drive_the_terminal(tilewright):
    for arguments in (["\x1b[2J"], ["check", "--\x1b[2J"], ["check", "gemm:\x1b[2J"], ["check", "--file", "\x1b[2J"]):
        assert "\x1b" not in tilewright(*arguments, status=2).stderr


def test_output_that_cannot_be_written_is_a_failure(tilewright):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([tilewright.path, "check", GEMM], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert "cannot write to standard output" in result.stderr


@pytest.mark.parametrize(
    "contents",
    [
        f"{GEMM}\n{OTHER}".encode(),
        f"# shapes\n\n  {GEMM}  # the first\n\t\n{OTHER}\n\n".encode(),
        f"{GEMM}\r\n{OTHER}\r\n".encode("utf-8-sig"),
        f"{GEMM}\r{OTHER}\r".encode(),
        f"# shapes\r{GEMM}\r{OTHER}\n".encode(),
        f"GEMM : M = 3, K = 64, N = 40,\n{OTHER.upper()}\n".encode(),
        f"{GEMM} # größer\xa0\n{OTHER}".encode(),
    ],
    ids=["plain", "comments", "windows", "mac", "mixed-ends", "case-and-spaces", "accents"],
)
def test_a_file_edited_by_hand_reads_as_a_clean_one(tilewright, tmp_path, contents):
    (tmp_path / "problems.txt").write_bytes(contents)
    assert listed(tilewright, "--file", tmp_path / "problems.txt") == [GEMM, OTHER]


def test_lines_and_files_combine(tilewright):
    assert listed(tilewright, "--file", "-", GEMM, stdin=OTHER) == [GEMM, OTHER]


def test_a_flag_that_takes_a_list_may_be_repeated(tilewright, tmp_path):
    (tmp_path / "one.txt").write_text(GEMM)
    assert listed(tilewright, "--file", tmp_path / "one.txt", "--file", "-", stdin=OTHER) == [GEMM, OTHER]


def test_a_bad_line_is_named_before_anything_runs(tilewright, tmp_path):
    path = tmp_path / "problems.txt"
    path.write_bytes(f"{GEMM}\r\n# comment\r\n\r\ngemm:m=1,n=x,k=1\r\n".encode())
    result = tilewright("check", "--file", path, status=2)
    assert result.stdout == ""
    assert f"{path}, line 4: gemm: n is 'x'" in result.stderr


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (f"{GEMM}\n{GEMM},M=4".encode(), "line 2: gemm: m is given twice"),
        (f"{GEMM}\ngemm:m=1,024,n=8,k=8".encode(), "line 2: gemm: expected key=value but found '024'"),
        (f"{GEMM}\ngemm:m=1.024,n=8,k=8".encode(), "line 2: gemm: m is '1.024'"),
        (f"{GEMM} {OTHER}".encode(), "line 1: gemm: "),
        (GEMM.encode("utf-16-le"), "line 1: it has a zero byte, so it is damaged, or is UTF-16"),
        (GEMM.encode("utf-16"), "line 1: it has a zero byte, so it is damaged, or is UTF-16; save it as UTF-8"),
        (f"{GEMM}\n".encode("utf-8-sig") * 2, "line 2: it has the character U+FEFF"),
        (GEMM.replace(",", ",\xa0").encode(), "line 1: it has the character U+00A0"),
        (GEMM.replace(",", ",\xa0").encode("latin-1"), "line 1: it is not UTF-8 text"),
    ],
    ids=[
        "repeated key",
        "thousands",
        "point",
        "two problems",
        "utf-16 with no mark",
        "utf-16",
        "joined",
        "pasted",
        "latin-1",
    ],
)
def test_an_ambiguous_file_is_named_with_the_line_and_the_cause(tilewright, tmp_path, contents, cause):
    path = tmp_path / "problems.txt"
    path.write_bytes(contents)
    assert f"{path}, {cause}" in tilewright("tune", "--list", "--file", path, status=2).stderr


def test_a_model_gives_every_bucket_within_its_limits(tilewright, model_folder):
    lines = listed(tilewright, "--model", model_folder, "--step-tokens", 24, "--sequences", 2)
    assert len(set(lines)) == len(lines)

    def sizes(shape):
        return [int(found[1]) for line in lines if (found := re.match(rf"gemm:m=(\d+),{shape},", line))]

    assert sizes("n=64,k=160") == [1, 2, 4, 8, 16, 24]
    assert sizes("n=304,k=64") == [1, 2]
