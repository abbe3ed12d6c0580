"""A script tunes what it has just run, and asks why a config serves."""

import pytest

from tests.support.environment import require_module

tw = require_module("tilewright")


def test_a_script_tunes_what_it_ran_and_then_runs_the_winners(run_python, tilewright):
    script = """
        import numpy as np
        import pytest
        import tilewright as tw

        with pytest.raises(ValueError, match="tune: this process has no plan yet"):
            tw.tune()
        a, b = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float16)
        out = np.empty((2, 64), np.float32)
        step = lambda: tw.gemm(tw.rmsnorm(a[:2], np.ones(64, a.dtype), out=a[2:4]), b, out=out)
        expected = step().copy()
        assert [each.rung for each in tw.explain()] == ["default", "default"]

        tuned = tw.tune(budget=2, all_buckets=False)
        (result,), (_, explained) = tuned, tw.explain()
        assert (explained.problem, explained.rung, explained.config) == (result.problem, "exact", result.config)
        assert result.time_us > 0 and not result.already_tuned

        plans = tw.plans()
        (norm, gemm) = tw.warmup(step)
        assert gemm.buckets[-1][2:] == ("exact", result.config)
        out[:] = 0
        np.testing.assert_allclose(step(), expected, atol=1e-4)
        assert tw.plans() == plans
        assert tw.tune(gemm, budget=2, all_buckets=False)[0].already_tuned
        assert tw.tune(norm) == []
        print(result.problem, result.config)
    """
    problem, config = run_python(script).split()
    assert f'"source":"exact","config":"{config}"' in tilewright("explain", problem, "--json").stdout.replace(" ", "")


def test_cached_calls_ask_for_their_plans_again_once_those_are_replaced(monkeypatch):
    np = require_module("numpy")
    x, asked, plan = np.ones((1, 8), np.float32), [], tw._plans.Family.plan
    tw.softcap(x, 1)
    monkeypatch.setattr(tw._plans.Family, "plan", lambda *given: asked.append(plan(*given)) or asked[-1])
    tw.softcap(x, 1)
    assert asked == []
    before = len(tw.plans())
    tw._plans.prepare_again("cpu")
    tw.softcap(x, 1)
    (prepared,) = asked
    assert any(prepared.public is each for each in tw.plans()[before:])


def test_an_explanation_is_the_commands(tilewright):
    line = "gemm:m=3,n=200,k=300,dtype=bf16"
    theirs = tilewright.json("explain", line, "--device", "cpu", "--all-buckets")
    ours = tw.explain(line, device="cpu", all_buckets=True)
    assert len(ours) > 1
    for explanation, row in zip(ours, theirs, strict=True):
        assert (explanation.problem, explanation.tier, explanation.rung) == (row["problem"], row["tier"], row["source"])
        rungs = [*explanation.skipped, (explanation.rung, explanation.config, None)]
        assert rungs == [(each["source"], each["config"], each["passed_over"]) for each in row["rungs"]]
    assert str(ours[-1]).splitlines()[1:] == tilewright("explain", line, "--device", "cpu").stdout.splitlines()[1:]


@pytest.mark.parametrize("function", [tw.tune, tw.explain])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"problems": "gemm:m=1,n=8"}, r"\bk\b"),
        ({"problems": [7]}, "a problem is of type int"),
        ({"problems": "gemm:m=1,n=8,k=8", "device": "tpu"}, "unknown device"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(tw.ArgumentError, match=message):
        function(**arguments)


def test_a_budget_is_positive():
    with pytest.raises(tw.ArgumentError, match="budget is 0"):
        tw.tune("gemm:m=1,n=8,k=8", budget=0)
