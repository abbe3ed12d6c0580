"""Checks problems on an emulated matrix tier, where each must also be nearly free of bank conflicts."""


def check(tilewright, target, *problems, config=None):
    options = ["--config", config] if config else ["--tier", "matrix"]
    results = tilewright.json("check", *problems, "--device", f"emu:{target}", *options)
    assert len(results) == len(problems)
    for result in results:
        assert (result["ok"], result["tier"]) == (True, "matrix"), result
        assert result["bank_conflict_ratio"] <= 1.1, result
    return results
