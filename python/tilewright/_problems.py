"""Reads what `tune` and `explain` are asked about."""

from collections.abc import Iterable

from tilewright._devices import default_device, open_device
from tilewright._errors import ArgumentError, ArgumentTypeError
from tilewright._plans import Plan, plans_in_use

Problems = Plan | str | Iterable[Plan | str] | None


def lines_by_device(function: str, problems: Problems, device: str | None) -> dict[str, list[str]]:
    """The distinct problem lines of each device."""
    if device is not None and not isinstance(device, str):
        raise ArgumentTypeError(f"{function}: device is of type {type(device).__name__}; expected its name")
    named = None if device is None else open_device(device).name
    if problems is None:
        problems = [plan for plan in plans_in_use() if named in (None, plan.device)]
        if not problems:
            where = "" if named is None else f" on {named}"
            raise ArgumentError(f"{function}: this process has no plan{where} yet; run something, or give a problem")
    lines: dict[str, list[str]] = {}
    for each in [problems] if isinstance(problems, str) or not isinstance(problems, Iterable) else problems:
        if isinstance(each, Plan):
            lines.setdefault(named or each.device, []).append(each.problem)
        elif isinstance(each, str):
            lines.setdefault(named or default_device().name, []).append(each)
        else:
            fault = f"a problem is of type {type(each).__name__}; expected a Plan or a problem line"
            raise ArgumentTypeError(f"{function}: {fault}")
    return {name: list(dict.fromkeys(each)) for name, each in lines.items()}
