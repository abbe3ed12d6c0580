"""Writes a table of ratios (.md) and a chart (.svg) beside the peers.json of tilewright_peers."""

import argparse
import sys
from pathlib import Path

from bench.peers.report.chart import chart
from bench.peers.report.results import Results
from bench.peers.report.tables import markdown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    path = parser.parse_args().results
    try:
        results = Results.read(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"{path} is not a result of tilewright_peers: {type(error).__name__}: {error}")
    path.with_suffix(".svg").write_text(chart(results), encoding="utf-8")
    path.with_suffix(".md").write_text(markdown(results, path.with_suffix(".svg").name), encoding="utf-8")


if __name__ == "__main__":
    main()
