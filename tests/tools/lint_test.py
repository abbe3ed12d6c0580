import pytest

from tests.support.environment import DEV_FOLDER, SOURCE_FOLDER, require_tool
from tests.support.program import Program


@pytest.fixture
def lint():
    for tool in ("clang-format-19", "clang-tidy-19", "shellcheck", DEV_FOLDER / "python/bin/ruff"):
        require_tool(tool)
    return Program(SOURCE_FOLDER / "tools/lint")


def test_each_linter_reports_its_planted_fault(lint, tmp_path):
    files = {
        "moved.cpp": "#include <string>\nstd::string twice(std::string a){auto b = std::move(a); return a + b;}\n",
        "untyped.py": "import os\ndef f(x): return x\n",
        "unquoted": "#!/bin/bash\nrm $1\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = lint(*files, cwd=tmp_path, status=1)
    for finding in ("bugprone-use-after-move", "clang-format-violations", "F401", "no-untyped-def", "SC2086"):
        assert finding in result.stdout
    assert "== ruff format" in result.stdout


def test_fix_rewrites_a_file_so_that_it_passes(lint, tmp_path):
    file = tmp_path / "cramped.cpp"
    file.write_text("int one(){return 1;}\n")
    lint("--fix", file)
    assert file.read_text() == "int one() { return 1; }\n"


def test_a_missing_file_is_refused(lint):
    assert "there is no file 'absent.cpp'" in lint("absent.cpp", status=2).stderr
