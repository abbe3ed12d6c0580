"""Tunes through the package's own `tilewright` program, whose workers keep a bad candidate from this process."""

import math
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from tilewright import _core
from tilewright._errors import ArgumentError, DeviceError, UnsupportedError
from tilewright._logs import logger
from tilewright._plans import prepare_again
from tilewright._problems import Problems, lines_by_device
from tilewright._search import search_environment

_BAD_INPUT_STATUS = 2


@dataclass(frozen=True)
class Tuned:
    """The result for one bucket. The emulator gives no times.

    Attributes:
        device: the name of its device.
        problem: the bucket's problem line.
        config: the one that is stored.
        time_us: its time.
        default_us: that of the untuned config.
        already_tuned: whether it comes from an earlier run.
    """

    device: str
    problem: str
    config: str
    time_us: float | None
    default_us: float | None
    already_tuned: bool


def tune(
    problems: Problems = None,
    *,
    device: str | None = None,
    budget: float = 600,
    all_buckets: bool = True,
    retune: bool = False,
) -> list[Tuned]:
    """Tunes as `tilewright tune` does, and stores the winners. This process's next calls use them too.

    Its plans are prepared again, so their workspaces may change. A graph that is already captured stays valid, and
    keeps its old kernels. Keep the device idle meanwhile. The progress is logged at INFO.

    Args:
        problems: a plan or a problem line, or several. By default, the plans that serve this process.
        device: a name from `devices`. By default a plan has its own, and a line the first GPU, or else the device that
            runs host tensors.
        budget: in seconds, for all. What it leaves undone, the next call takes up.
        all_buckets: whether to tune the buckets of smaller sizes too, and not just that of each problem's own.
        retune: whether to search the buckets that have an entry again.

    Returns:
        The buckets that were finished. Small ops and deterministic problems have nothing to tune.
    """
    if not isinstance(budget, numbers.Real) or not 0 < float(budget) < math.inf:
        raise ArgumentError(f"tune: budget is {budget!r}; expected a positive number of seconds")
    by_device = lines_by_device("tune", problems, device)
    flags = ["--all-buckets"] * bool(all_buckets) + ["--retune"] * bool(retune)
    results = []
    for name, lines in by_device.items():
        try:
            results += _run_tuner(["--device", name, "--budget", str(float(budget) / len(by_device)), *flags], lines)
        finally:
            # A run that fails or is interrupted has still stored its winners so far.
            prepare_again(name)
    return results


def _run_tuner(flags: Sequence[str], lines: Sequence[str]) -> list[Tuned]:
    # Here, since importing the package should not pay for them.
    import json
    import subprocess
    import tempfile

    program = Path(_core.__file__).with_name("tilewright")
    if not program.exists():
        raise UnsupportedError(f"tune: {program} is missing; a package built with TILEWRIGHT_ENGINE=OFF has no tuner")
    with tempfile.TemporaryFile("w+") as problems, tempfile.TemporaryFile("w+") as results:
        problems.write("\n".join(lines))
        problems.seek(0)
        command = [str(program), "tune", "--json", "--file", "-", *flags]
        environment = os.environ | search_environment()
        notes = []
        with subprocess.Popen(
            command, stdin=problems, stdout=results, stderr=subprocess.PIPE, env=environment, errors="replace"
        ) as tuner:
            try:
                for note in tuner.stderr or ():
                    notes.append(note)
                    logger.info("%s", note.rstrip())
            except BaseException:
                tuner.terminate()
                raise
        if tuner.returncode != 0:
            error = ArgumentError if tuner.returncode == _BAD_INPUT_STATUS else DeviceError
            raise error(f"tune: the tuner ended with status {tuner.returncode}\n{''.join(notes).rstrip()}")
        results.seek(0)
        return [Tuned(*(row[field.name] for field in fields(Tuned))) for row in map(json.loads, results)]
