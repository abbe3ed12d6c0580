"""A made-up machine for the scripts: a copy of them, and a PATH of basic utilities and mock programs."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.environment import SOURCE_FOLDER
from tests.support.program import Program

UTILITIES = """awk bash cat cp date dirname env grep head mkdir mktemp mv nproc rm sed sleep sort tail tee timeout
    touch tr true uname wc yes"""

# The compiler and pkg-config find everything but what $HOME/lacks names.
BUILD_TOOLS = {
    "c++": 'if [[ $1 == -print* ]]; then echo /lib/found.so; else ! grep -qFf "$HOME/lacks"; fi',
    "pkg-config": '! grep -qFx -- "$2" "$HOME/lacks"',
    "cmake": "echo cmake version 3.25.1",
    "ninja": "",
    "mpicc": "",
    "mpiexec": "",
    "ldconfig": "",
    "id": "echo 1000",
}


class Machine:
    def __init__(self, folder: Path):
        self.home = folder
        self.bin = folder / "bin"
        self.dev = folder / ".cache/tilewright-dev"
        self.checkout = folder / "a checkout"
        self.bin.mkdir()
        for name in UTILITIES.split():
            self.use_real(name)
        for name, body in BUILD_TOOLS.items():
            self.mock(name, body)
        self.lacks()
        (folder / "calls").touch()
        for name in ("tools", ".ci"):
            shutil.copytree(
                SOURCE_FOLDER / name, self.checkout / name, ignore=shutil.ignore_patterns("cli", "__pycache__")
            )

    def use_real(self, name):
        (self.bin / name).unlink(missing_ok=True)
        (self.bin / name).symlink_to(shutil.which(name))

    def mock(self, name, body=""):
        """A program that logs its call and runs `body`. `name` is on PATH, unless it is a path."""
        path = self.bin / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(f'#!{self.bin}/bash\necho "${{0##*/}} $*" >>"$HOME/calls"\n{body}\n')
        path.chmod(0o755)

    def lacks(self, *names):
        (self.home / "lacks").write_text("".join(f"{name}\n" for name in names))

    def calls(self, prefix):
        return [line for line in (self.home / "calls").read_text().splitlines() if line.startswith(prefix)]

    def run(self, script, *arguments, env=None, **options):
        blank = dict.fromkeys(os.environ)
        variables = {**blank, "HOME": self.home, "PATH": self.bin, "CUDA_HOME": self.home / "cuda", **(env or {})}
        return Program(self.checkout / script)(*arguments, env=variables, cwd=self.home, **options)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
