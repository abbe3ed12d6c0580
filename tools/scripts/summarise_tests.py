"""Joins the JUnit reports of CTest and pytest into the summary that ends tools/test."""

import argparse
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

NAMES_SHOWN_PER_REASON = 8
GOOGLETEST_SKIP = re.compile(r": Skipped\n(.*?)\s*\[  SKIPPED \]", re.DOTALL)
PYTEST_FILE_SKIP = re.compile(r"Skipped: (.*)['\"]\)$", re.DOTALL)


@dataclass(frozen=True)
class Result:
    name: str
    outcome: Literal["passed", "failed", "skipped"]
    reason: str = ""


def ctest_result(case: ElementTree.Element) -> Result:
    name = case.attrib["name"]
    status = case.get("status")
    if status == "run":
        return Result(name, "passed")
    if status == "disabled":
        return Result(name, "skipped", "disabled")
    # CTest also reports as skipped a test whose program is missing.
    skipped = case.find("skipped")
    if skipped is None or not skipped.get("message", "").startswith("SKIP_"):
        return Result(name, "failed")
    reason = GOOGLETEST_SKIP.search(case.findtext("system-out", ""))
    return Result(name, "skipped", reason[1] if reason else "")


def pytest_result(case: ElementTree.Element) -> Result:
    name = "::".join(filter(None, [case.get("classname"), case.get("name")]))
    if case.find("failure") is not None or case.find("error") is not None:
        return Result(name, "failed")
    skipped = case.find("skipped")
    if skipped is None:
        return Result(name, "passed")
    whole_file = PYTEST_FILE_SKIP.search(skipped.text or "")
    return Result(name, "skipped", whole_file[1] if whole_file else skipped.get("message", ""))


def step_results(name: str, status: int, reports: Path) -> list[Result]:
    """A step's tests. If it failed and none of them did, the step itself counts as a failure."""
    results = []
    read_case = {"ctest": ctest_result, "pytest": pytest_result}.get(name)
    if read_case:
        try:
            results = [read_case(case) for case in ElementTree.parse(reports / f"{name}.xml").iter("testcase")]
        except (OSError, ElementTree.ParseError) as error:
            return [Result(f"{name} (exit status {status}) left no readable report: {error}", "failed")]
    if status != 0 and all(result.outcome != "failed" for result in results):
        results.append(Result(f"{name} (exit status {status})", "failed"))
    return results


def print_skips(skipped: list[Result]) -> None:
    names_by_reason = defaultdict(list)
    for result in skipped:
        names_by_reason[" ".join(result.reason.split()) or "no reason given"].append(result.name)
    for reason, names in sorted(names_by_reason.items()):
        print(f"Skipped {len(names)}: {reason}")
        for name in names[:NAMES_SHOWN_PER_REASON]:
            print(f"  {name}")
        if len(names) > NAMES_SHOWN_PER_REASON:
            print(f"  and {len(names) - NAMES_SHOWN_PER_REASON} more")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, help="the folder of ctest.xml and pytest.xml")
    parser.add_argument("--step", nargs=2, action="append", default=[], metavar=("NAME", "EXIT_STATUS"))
    parser.add_argument("--skipped", nargs=2, action="append", default=[], metavar=("NAME", "REASON"))
    arguments = parser.parse_args()

    results = [
        result for name, status in arguments.step for result in step_results(name, int(status), arguments.reports)
    ]
    results += [Result(name, "skipped", reason) for name, reason in arguments.skipped]
    failed = [result for result in results if result.outcome == "failed"]
    skipped = [result for result in results if result.outcome == "skipped"]

    print()
    print_skips(skipped)
    for result in failed:
        print(f"Failed: {result.name}")
    print(f"{len(results) - len(failed) - len(skipped)} passed, {len(failed)} failed, {len(skipped)} skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
