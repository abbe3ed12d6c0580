"""tools/test and .ci/run, with the real CTest and pytest over a few made-up tests."""

import sys

import pytest

CTEST_FILE = r"""
add_test(Passes true)
add_test(Skips bash -c "printf 'a_test.cpp:3: Skipped\nneeds a GPU\n\n[  SKIPPED ] Skips\n'")
set_tests_properties(Skips PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
"""
PYTEST_FILE = """
import os, pytest
def test_passes(): assert os.environ["HOME"]
@pytest.mark.skipif("TILEWRIGHT_TEST_LONG" not in os.environ, reason="is long")
def test_long(): assert os.environ["HOME"]
"""


def append(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as stream:
        stream.write(text)


@pytest.fixture
def project(machine):
    machine.use_real("ctest")
    machine.mock(machine.checkout / "tools/setup")
    machine.mock(machine.dev / "python/bin/python", f'exec "{sys.executable}" "$@"')
    append(machine.checkout / "build/CTestTestfile.cmake", CTEST_FILE)
    append(machine.checkout / "a_test.py", PYTEST_FILE)
    return machine


def test_counts_both_runners_and_shows_why_tests_were_skipped(project):
    append(project.checkout / "b_test.py", "import pytest; pytest.skip('needs torch', allow_module_level=True)")
    output = project.run("tools/test").stdout
    assert "Skipped 1: needs a GPU\n  Skips\n" in output
    assert "Skipped 1: is long\n  a_test::test_long\n" in output
    assert "Skipped 1: needs torch\n  b_test\n" in output
    assert output.endswith("\n2 passed, 0 failed, 3 skipped\n")
    assert project.calls("setup") == ["setup --dev"]


def test_goes_on_after_each_kind_of_failure_and_counts_it(project):
    project.mock(project.checkout / "tools/setup", "exit 1")
    append(project.checkout / "build/CTestTestfile.cmake", "add_test(Fails bash -c false)\nadd_test(NotBuilt absent)")
    append(project.checkout / "a_test.py", "def test_fails(): assert not os.environ")
    assert project.run("tools/test", "--long", status=1).stdout.splitlines()[-5:] == [
        "Failed: setup (exit status 1)",
        "Failed: Fails",
        "Failed: NotBuilt",
        "Failed: a_test::test_fails",
        "3 passed, 4 failed, 1 skipped",
    ]


def test_without_pytest_the_python_tests_skip_and_a_crashed_runner_fails(project):
    project.mock(project.dev / "python/bin/python", f'exec "{sys.executable}" -S "$@"')
    project.mock("ctest", "exit 139")
    output = project.run("tools/test", status=1).stdout
    assert "Skipped 1: needs pytest" in output
    assert "Failed: ctest (exit status 139) left no readable report" in output


@pytest.mark.parametrize(("test_status", "lint_status"), [(0, 0), (1, 0), (0, 1)])
def test_ci_runs_tests_and_linters_and_fails_if_either_does(machine, test_status, lint_status):
    machine.mock(machine.checkout / "tools/test", f"[[ $CI ]] && exit {test_status}")
    machine.mock(machine.checkout / "tools/lint", f"exit {lint_status}")
    machine.run(".ci/run", status=test_status | lint_status)
    assert machine.calls(("test", "lint")) == ["test ", "lint "]
