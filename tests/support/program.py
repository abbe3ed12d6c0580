"""Runs a program or a script as its user would."""

import json
import os
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Program:
    path: Path

    def __call__(
        self,
        *arguments: object,
        status: int | None = 0,
        env: Mapping[str, object] | None = None,
        stdin: str = "",
        cwd: Path | None = None,
        timeout: float = 1500,
    ) -> subprocess.CompletedProcess[str]:
        """Asserts the exit `status`, unless that is None. `env` adds variables, and a value of None removes one."""
        command = [str(word) for word in (self.path, *arguments)]
        variables = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        result = subprocess.run(
            command,
            env=variables,
            input=stdin,
            cwd=cwd,
            timeout=timeout,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
        assert status in (None, result.returncode), (
            f"{shlex.join(command)} exited with {result.returncode}, not {status}\n{result.stdout}{result.stderr}"
        )
        return result

    def json(self, *arguments: object, **options: Any) -> list[dict[str, Any]]:
        """Adds --json, and gives the object on each line of the output."""
        # Not splitlines: a JSON string may hold U+2028.
        return [json.loads(line) for line in self(*arguments, "--json", **options).stdout.split("\n") if line]
